//! The library's client for one set of settings. It makes each request once, with no timeout.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::failure::Failure;
use super::settings::Settings;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Store: ObjectStore + MultipartStore {}
impl<S: ObjectStore + MultipartStore> Store for S {}

type Credentials = Box<dyn Fn() -> BoxFuture<'static, object_store::Result<()>> + Send + Sync>;

pub(super) struct Connection {
    pub settings: Settings,
    /// The bucket's own, if it is not that of the settings.
    pub region: Option<String>,
    pub store: Arc<dyn Store>,
    /// How long a request may go with no sign of life.
    pub timeout: Duration,
    pub max_attempts: u32,
    /// Fetches them, unless they are still good. `None` if requests are not signed.
    credentials: Option<Credentials>,
    has_had_credentials: AtomicBool,
}

impl Connection {
    pub fn new(
        scheme: &str,
        bucket: &str,
        settings: Settings,
        region: Option<String>,
    ) -> Result<Self, Failure> {
        let prefix = match scheme {
            "s3" => "AWS_",
            "gs" => "GOOGLE_",
            _ => "AZURE_",
        };
        let setting = |name: &str| settings.get(&format!("{prefix}{name}"));
        let is_on = |name: &str| {
            setting(name).is_some_and(|text| ["1", "true", "on", "yes", "y"].contains(&&*text.to_lowercase()))
        };
        let invalid = |name| Failure::new(ErrorKind::InvalidInput, &format!("{prefix}{name} is not valid"));
        let timeout = setting("TIMEOUT").map_or(Ok(TIMEOUT), |text| humantime::parse_duration(text));
        let max_attempts = setting("MAX_ATTEMPTS").map_or(Ok(u32::MAX), |text| text.parse());
        let (timeout, max_attempts) =
            (timeout.map_err(|_| invalid("TIMEOUT"))?, max_attempts.map_err(|_| invalid("MAX_ATTEMPTS"))?);
        let sources = [
            "ACCESS_KEY_ID",
            "WEB_IDENTITY_TOKEN_FILE",
            "CONTAINER_CREDENTIALS_RELATIVE_URI",
            "CONTAINER_CREDENTIALS_FULL_URI",
        ];
        if is_on("EC2_METADATA_DISABLED")
            && !is_on("SKIP_SIGNATURE")
            && sources.iter().all(|name| setting(name).is_none())
        {
            return Err(no_credentials("AWS_EC2_METADATA_DISABLED is set"));
        }

        // The library could not retry a conditional write, and its timeout would cut off a slow one.
        let (options, retry) = (
            ClientOptions::new().with_timeout_disabled(),
            RetryConfig { max_retries: 0, ..RetryConfig::default() },
        );
        macro_rules! build {
            ($builder:expr) => {{
                let builder = $builder.with_client_options(options).with_retry(retry);
                let own = settings
                    .iter()
                    .filter(|(name, _)| name.strip_prefix(prefix).is_some_and(|rest| rest != "TIMEOUT"));
                let known = own.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)));
                known.fold(builder, |builder, (key, value)| builder.with_config(key, value))
            }};
        }
        macro_rules! with_credentials {
            ($builder:expr) => {{
                let store = $builder.build()?;
                let provider = store.credentials().clone();
                let fetch: Credentials = Box::new(move || {
                    let provider = provider.clone();
                    Box::pin(async move { provider.get_credential().await.map(drop) })
                });
                (Arc::new(store) as Arc<dyn Store>, fetch)
            }};
        }
        let (store, credentials) = match scheme {
            "s3" => {
                let builder =
                    region.iter().fold(build!(AmazonS3Builder::new()), AmazonS3Builder::with_region);
                with_credentials!(builder.with_bucket_name(bucket))
            }
            "gs" => with_credentials!(build!(GoogleCloudStorageBuilder::from_env()).with_bucket_name(bucket)),
            _ => with_credentials!(build!(MicrosoftAzureBuilder::from_env()).with_container_name(bucket)),
        };
        let (credentials, has_had_credentials) =
            ((!is_on("SKIP_SIGNATURE")).then_some(credentials), false.into());
        Ok(Self { settings, region, store, timeout, max_attempts, credentials, has_had_credentials })
    }

    /// Apart from the request, so that an answer about the credentials never passes for one about the object.
    ///
    /// A machine that has never given any most likely has none, so that is not waited out as an outage is.
    pub async fn check_credentials(&self, attempt: u32) -> Result<(), Failure> {
        let Some(fetch) = &self.credentials else { return Ok(()) };
        let fetched =
            tokio::time::timeout(self.timeout, fetch()).await.map_err(|_| Failure::timed_out(self.timeout));
        let Err(cause) = fetched.and_then(|fetched| Ok(fetched?)) else {
            self.has_had_credentials.store(true, Relaxed);
            return Ok(());
        };
        let is_transient = self.has_had_credentials.load(Relaxed) || (cause.is_transient && attempt < 3);
        Err(Failure { is_transient, ..no_credentials(&cause.message) })
    }
}

fn no_credentials(cause: &str) -> Failure {
    let advice = "give them in the store's environment variables or, for S3, in a profile";
    Failure::new(ErrorKind::PermissionDenied, &format!("there are no credentials: {cause}; {advice}"))
}
