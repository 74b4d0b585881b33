//! From a URL to a client and a key.

use std::collections::VecDeque;
use std::io;
use std::path::{MAIN_SEPARATOR_STR, Path};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use treepack_core::parallel::lock;
use treepack_core::{Error, Result};

use super::connection::Connection;
use super::failure::Failure;
use super::settings::{Settings, settings_for};

const MAX_CLIENTS: usize = 16;

pub(crate) struct Bucket {
    scheme: String,
    name: String,
    /// What the path of everything in the bucket starts with.
    url: String,
    /// Found at the first request, so that a manager goes on with the settings that it started with.
    client: Mutex<Option<Arc<Client>>>,
}

/// What the requests to one bucket share.
pub(super) struct Client {
    pub scheme: String,
    pub bucket: String,
    process: u32,
    first_settings: Settings,
    /// Replaced when the bucket turns out to be in another region, or the credentials have been renewed.
    pub connection: Mutex<Arc<Connection>>,
    /// The timeout that uploads have come to need on this link, in milliseconds.
    pub upload_timeout: AtomicU64,
}

#[derive(Clone)]
pub(super) struct Object {
    pub client: Arc<Client>,
    pub key: object_store::path::Path,
}

impl Bucket {
    /// The bucket of the URL `scheme://rest`.
    pub fn new(scheme: &str, rest: &str) -> Result<Self> {
        let name = rest.split(['/', std::path::MAIN_SEPARATOR]).next().unwrap_or_default();
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._$".contains(&byte))
        {
            return Err(Error::invalid(format_args!("{name:?} is not the name of a bucket")));
        }
        let url = format!("{scheme}://{name}");
        Ok(Self { scheme: scheme.to_owned(), name: name.to_owned(), url, client: Mutex::default() })
    }

    pub(super) fn object(&self, path: &Path) -> io::Result<Object> {
        let key = self.key(path, MAIN_SEPARATOR_STR)?;
        let mut kept = lock(&self.client);
        // A parent's connections are not the child's to use, or to close.
        std::mem::forget(kept.take_if(|client| client.process != std::process::id()));
        let client = kept.clone().map_or_else(|| client(&self.scheme, &self.name), Ok)?;
        Ok(Object { client: kept.insert(client).clone(), key })
    }

    /// It is taken as it is spelled, with no percent escapes, as the clouds' own commands take it.
    ///
    /// `separator` is what the system joins paths with.
    fn key(&self, path: &Path, separator: &str) -> io::Result<object_store::path::Path> {
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
        let rest = path
            .to_str()
            .and_then(|path| path.strip_prefix(&self.url))
            .map(|rest| rest.replace(separator, "/"));
        let key = rest.as_ref().and_then(|rest| rest.strip_prefix('/').or(rest.is_empty().then_some("")));
        let key = key.ok_or_else(|| invalid(format!("this is not a key in {}", self.url)))?;
        object_store::path::Path::parse(key).map_err(|cause| invalid(cause.to_string()))
    }
}

/// Its client has credentials.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Bucket").field(&self.url).finish()
    }
}

/// Clients are kept for their connections and credentials, until the settings change or the process forks.
fn client(scheme: &str, bucket: &str) -> Result<Arc<Client>, Failure> {
    static KEPT: Mutex<VecDeque<Arc<Client>>> = Mutex::new(VecDeque::new());
    let (first_settings, process) = (settings_for(scheme)?, std::process::id());
    let is_wanted = |kept: &&Arc<Client>| {
        (&*kept.scheme, &*kept.bucket, &kept.first_settings, kept.process)
            == (scheme, bucket, &first_settings, process)
    };
    if let Some(client) = lock(&KEPT).iter().find(is_wanted) {
        return Ok(client.clone());
    }
    let connection = Mutex::new(Arc::new(Connection::new(scheme, bucket, first_settings.clone(), None)?));
    let (scheme, bucket, upload_timeout) = (scheme.to_owned(), bucket.to_owned(), AtomicU64::new(0));
    let client = Arc::new(Client { scheme, bucket, process, first_settings, connection, upload_timeout });
    let mut kept = lock(&KEPT);
    if kept.front().is_some_and(|kept| kept.process != process) {
        std::mem::forget(std::mem::take(&mut *kept));
    }
    kept.push_front(client.clone());
    kept.truncate(MAX_CLIENTS);
    Ok(client)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_slashes_however_the_system_joins_paths() {
        let (bucket, path) =
            (Bucket::new("s3", "b/run").unwrap(), Path::new(r"s3://b/run\step-1\manifest.json"));
        assert_eq!(bucket.key(path, r"\").unwrap().as_ref(), "run/step-1/manifest.json");
        assert_eq!(bucket.key(path, "/").unwrap().as_ref(), r"run\step-1\manifest.json");
    }
}
