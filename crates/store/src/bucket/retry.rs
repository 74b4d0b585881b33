//! Making a request until it succeeds, through outages, throttling and slow links.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use object_store::ClientOptions;
use object_store::aws::resolve_bucket_region;
use tokio::time::{Instant, sleep, timeout};
use treepack_core::parallel::lock;

use super::client::{Client, Object};
use super::connection::{Connection, Store};
use super::failure::{Failure, Redirect};
use super::settings::{ENDPOINTS, settings_for};

/// How long a request is tried, from its first failure.
const OUTAGE: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(8);
/// With 30 s at first, the last try leaves 32 minutes for all the parts that are on their way.
const UPLOAD_TIMEOUTS: u32 = 4;

/// How long one try may take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// The timeout, and twice as long after each.
    Quick,
    /// As long as bytes keep coming, which the request sees to itself.
    Download,
    /// Nothing shows how far an upload has come. So each timeout makes the next four times as long, for all of them.
    Upload,
    /// The server may work for minutes, as when it joins parts or copies an object.
    Slow,
}

/// One try.
pub(super) struct Attempt {
    pub store: Arc<dyn Store>,
    pub key: object_store::path::Path,
    pub timeout: Duration,
    /// An earlier try may then have worked, with only its answer lost.
    pub is_retry: bool,
}

impl Object {
    /// `send` must be safe to repeat.
    pub async fn request<T, F>(self, pace: Pace, send: impl Fn(Attempt) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (Self { client, key }, mut first_failure) = (self, None);
        let (mut attempts, mut timeouts, mut reconnections) = (0, 0, 0);
        loop {
            let connection = lock(&client.connection).clone();
            let (limit, start) = (client.limit(pace, connection.timeout, timeouts), Instant::now());
            let (store, is_retry) = (connection.store.clone(), attempts > 0);
            let attempt = Attempt { store, key: key.clone(), timeout: connection.timeout, is_retry };
            attempts += 1;
            let sent = match connection.check_credentials(attempts).await {
                Ok(()) => timeout(limit, send(attempt)).await,
                Err(failure) => Ok(Err(failure)),
            };
            if pace == Pace::Upload && !matches!(sent, Ok(Err(_))) {
                client.note_upload(start.elapsed());
            }
            timeouts += u32::from(sent.is_err());
            let is_slow_link = pace == Pace::Upload && sent.is_err() && timeouts < UPLOAD_TIMEOUTS;
            let failure = match sent.unwrap_or_else(|_| Err(Failure::timed_out(limit))) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            if reconnections < 2 && client.reconnect(&connection, &failure).await {
                reconnections += 1;
                continue;
            }
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if !failure.is_transient || attempts >= connection.max_attempts {
                return Err(failure);
            } else if failing_for > OUTAGE && !is_slow_link {
                let message =
                    format!("{}; gave up after {attempts} tries in {failing_for:.0?}", failure.message);
                return Err(Failure { message, ..failure });
            }
            // At random, so that a job's ranks do not all come back at once.
            let share = 50 + (RandomState::new().hash_one(()) % 50) as u32;
            sleep(MAX_PAUSE.min(FIRST_PAUSE * (1 << (attempts - 1).min(10))) * share / 100).await;
        }
    }
}

impl Client {
    fn limit(&self, pace: Pace, usual: Duration, timeouts: u32) -> Duration {
        match pace {
            Pace::Quick => usual.saturating_mul(1 << timeouts.min(6)),
            Pace::Download => Duration::MAX,
            Pace::Upload => {
                let own = usual.saturating_mul(1 << (2 * timeouts.min(UPLOAD_TIMEOUTS - 1)));
                own.max(
                    Duration::from_millis(self.upload_timeout.load(Relaxed)).min(usual.saturating_mul(64)),
                )
            }
            Pace::Slow => usual.saturating_mul(30),
        }
    }

    /// The next ones may take four times as long. What a slow spell has taught wears off.
    fn note_upload(&self, took: Duration) {
        let wanted = u64::try_from(4 * took.as_millis()).unwrap_or(u64::MAX);
        let _ = self.upload_timeout.fetch_update(Relaxed, Relaxed, |old| Some(wanted.max(old - old / 16)));
    }

    /// Whether the failure has led to another connection, which may fare better.
    async fn reconnect(&self, old: &Arc<Connection>, failure: &Failure) -> bool {
        let (mut settings, mut region) = (old.settings.clone(), old.region.clone());
        match &failure.redirect {
            _ if self.scheme != "s3" => return false,
            Some(Redirect::Region(named)) => region = Some(named.clone()),
            Some(Redirect::Unnamed) if ENDPOINTS.iter().all(|name| !settings.contains_key(*name)) => {
                region = resolve_bucket_region(&self.bucket, &ClientOptions::new()).await.ok();
            }
            // Temporary keys in a profile are renewed in its file.
            None if failure.kind == ErrorKind::PermissionDenied => {
                let is_key = |name: &str| {
                    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].contains(&name)
                };
                let Ok(now) = settings_for(&self.scheme) else { return false };
                if now.keys().any(|name| is_key(name)) {
                    settings.retain(|name, _| !is_key(name));
                    settings.extend(now.into_iter().filter(|(name, _)| is_key(name)));
                }
            }
            _ => return false,
        }
        let mut current = lock(&self.connection);
        if Arc::ptr_eq(&current, old)
            && (&settings, &region) != (&old.settings, &old.region)
            && let Ok(new) = Connection::new(&self.scheme, &self.bucket, settings, region)
        {
            *current = Arc::new(new);
        }
        !Arc::ptr_eq(&current, old)
    }
}
