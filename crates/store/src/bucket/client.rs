//! From a URL and the environment to a client and a key.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};
use treepack_core::parallel::lock;
use treepack_core::{Error, Result};

use super::failure::{Failure, settings};

const MAX_CLIENTS: usize = 16;

#[derive(Debug)]
pub(crate) struct Bucket {
    scheme: String,
    name: String,
    /// What the path of everything in the bucket starts with.
    url: String,
}

#[derive(Clone)]
pub(super) struct Object {
    pub store: Arc<dyn ObjectStore>,
    pub key: object_store::path::Path,
}

impl Bucket {
    /// The bucket of the URL `scheme://rest`.
    pub fn new(scheme: &str, rest: &str) -> Result<Self> {
        let name = rest.split('/').next().unwrap_or_default();
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$".contains(&byte))
        {
            return Err(Error::invalid(format_args!("{name:?} is not the name of a bucket")));
        }
        Ok(Self { scheme: scheme.to_owned(), name: name.to_owned(), url: format!("{scheme}://{name}") })
    }

    /// The key is taken as it is spelled, with no percent escapes, as the clouds' own commands take it.
    pub(super) fn object(&self, path: &Path) -> io::Result<Object> {
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
        let rest = path.to_str().and_then(|path| path.strip_prefix(&self.url));
        let key = rest.and_then(|rest| rest.strip_prefix('/').or(rest.is_empty().then_some("")));
        let key = key.ok_or_else(|| invalid(format!("this is not a key in {}", self.url)))?;
        let key = object_store::path::Path::parse(key).map_err(|cause| invalid(cause.to_string()))?;
        Ok(Object { store: client(&self.scheme, &self.name).map_err(Failure::from)?, key })
    }
}

/// Clients are kept for their connections and credentials, until the environment changes or the process forks.
fn client(scheme: &str, bucket: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    /// The hash of a client's settings, the id of its process, and the client.
    type Kept = (u64, u32, Arc<dyn ObjectStore>);
    static KEPT: Mutex<VecDeque<Kept>> = Mutex::new(VecDeque::new());
    let mut hasher = DefaultHasher::new();
    (scheme, bucket, settings()).hash(&mut hasher);
    let wanted = (hasher.finish(), std::process::id());
    if let Some((.., store)) = lock(&KEPT).iter().find(|kept| (kept.0, kept.1) == wanted) {
        return Ok(store.clone());
    }
    let store = build(scheme, bucket)?;
    let mut kept = lock(&KEPT);
    // A parent's connections are not the child's to close.
    if kept.front().is_some_and(|kept| kept.1 != wanted.1) {
        std::mem::forget(std::mem::take(&mut *kept));
    }
    kept.push_front((wanted.0, wanted.1, store.clone()));
    kept.truncate(MAX_CLIENTS);
    Ok(store)
}

fn build(scheme: &str, bucket: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    Ok(match scheme {
        "s3" => {
            let mut retry = RetryConfig::default();
            // AWS's own tools read it, and `object_store` does not.
            if let Some(attempts) =
                std::env::var("AWS_MAX_ATTEMPTS").ok().and_then(|text| text.parse::<usize>().ok())
            {
                retry.max_retries = attempts.saturating_sub(1);
            }
            Arc::new(AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?)
        }
        "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).build()?),
        _ => Arc::new(MicrosoftAzureBuilder::from_env().with_container_name(bucket).build()?),
    })
}
