//! A store's errors: what each calls for, and its text without the credentials that they may quote.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::Duration;

use object_store::client::HttpError;

use super::settings::environment;

/// A store's error with its secrets redacted. The original is dropped, since its `Debug` would show them.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    /// Whether the same request may work later.
    pub is_transient: bool,
    pub redirect: Option<Redirect>,
}

/// S3's word that the bucket is in another region.
#[derive(Clone, Debug)]
pub(super) enum Redirect {
    Region(String),
    Unnamed,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: &str) -> Self {
        Self { kind, message: message.to_owned(), is_transient: false, redirect: None }
    }

    /// Some servers say so of an object that is being removed too. As on NFS, a reader then looks for another step.
    pub fn replaced() -> Self {
        Self::new(ErrorKind::StaleNetworkFileHandle, "the object was replaced while it was open")
    }

    pub fn timed_out(after: Duration) -> Self {
        let message = format!("the request timed out after {after:.0?}");
        Self { is_transient: true, ..Self::new(ErrorKind::TimedOut, &message) }
    }
}

/// The text of an XML element that holds a plain name.
fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (content, _) = text.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    content.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-').then_some(content)
}

/// The library keeps the type of its errors private, so most of this comes from their text.
impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Precondition, Unauthenticated};
        let text = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        let (cause, code) = (causes().last().map(ToString::to_string), element(&text, "Code"));
        let status =
            text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
        let has_cause = |words| cause.as_ref().is_some_and(|cause| cause.contains(words));
        let kind = match (&error, status, code) {
            // A listing's errors have no kinds.
            (NotFound { .. }, ..) | (_, _, Some("NoSuchBucket" | "ContainerNotFound")) => ErrorKind::NotFound,
            (AlreadyExists { .. }, ..) => ErrorKind::AlreadyExists,
            (PermissionDenied { .. } | Unauthenticated { .. }, ..)
            | (_, Some(401 | 403), _)
            | (_, _, Some("ExpiredToken")) => ErrorKind::PermissionDenied,
            (Precondition { .. }, ..) => return Self::replaced(),
            _ if has_cause("timed out") => ErrorKind::TimedOut,
            _ => ErrorKind::Other,
        };
        let is_transient = match status {
            _ if matches!(
                code,
                Some("InternalError" | "SlowDown" | "RequestTimeout" | "ConditionalRequestConflict")
            ) =>
            {
                true
            }
            Some(status) => matches!(status, 408 | 429 | 500 | 502..),
            None => {
                causes().any(|cause| cause.is::<HttpError>())
                    && !has_cause("scheme is not allowed")
                    && !has_cause("certificate")
            }
        };
        let redirect = match element(&text, "Region") {
            Some(region) if status == Some(400) => Some(Redirect::Region(region.to_owned())),
            _ => text.contains("redirect without LOCATION").then_some(Redirect::Unnamed),
        };
        let text = match cause.as_ref().filter(|cause| !text.contains(*cause)) {
            Some(_) if has_cause("scheme is not allowed") => {
                "the endpoint is not HTTPS; to allow that, set AWS_ALLOW_HTTP=true or its like".to_owned()
            }
            Some(cause) => format!("{text}: {cause}"),
            None => text,
        };
        Self { kind, message: redact(&text, &environment()), is_transient, redirect }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind, failure.message)
    }
}

/// A response's body may echo the signed request, so only its code is kept. URLs keep only their hosts.
fn redact(text: &str, settings: &BTreeMap<String, String>) -> String {
    // A service account's variable should name its file, but is often given the key's JSON instead.
    let is_secret = |(name, value): &(&String, &String)| {
        let is_named_so = ["KEY", "SECRET", "TOKEN", "SAS", "HEADER"].iter().any(|word| name.contains(word));
        value.len() > 3 && (is_named_so || value.contains("private_key") || value.contains('{'))
    };
    let hide = |text: String, (_, secret): (_, &String)| text.replace(secret, "[hidden]");
    let text = settings.iter().filter(is_secret).fold(text.to_owned(), hide);
    let body_start = ["status code: ", "error response"].iter().find_map(|mark| {
        let after = text.find(mark)? + mark.len();
        Some(after + text[after..].find(':')?)
    });
    let (head, body) = text.split_at(body_start.unwrap_or(text.len()));
    let host_only = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split(['/', '?']).next().unwrap_or_default();
            format!("{scheme}://{}", authority.rsplit('@').next().unwrap_or_default())
        }
        None => word.to_owned(),
    };
    let mut message = head.split_whitespace().map(host_only).collect::<Vec<_>>().join(" ");
    message.extend(element(body, "Code").map(|code| format!(" ({code})")));
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_place_of_its_file_is_hidden() {
        let key = "{\n  \"private_key\": \"a b\"\n}";
        let settings = BTreeMap::from([("GOOGLE_SERVICE_ACCOUNT".into(), key.into())]);
        assert_eq!(
            redact(&format!("Unable to open {key}: no file"), &settings),
            "Unable to open [hidden]: no file"
        );
    }

    #[test]
    fn a_message_keeps_its_cause_and_no_credential() {
        let text = "Error performing PUT https://me:pass@host/b/key?sig=abc in 2s - hunter2 - Server returned non-2xx \
                    status code: 403 Forbidden: <Error><Code>Denied</Code><Token>xyz</Token></Error>";
        assert_eq!(
            redact(text, &BTreeMap::from([("AWS_SESSION_TOKEN".into(), "hunter2".into())])),
            "Error performing PUT https://host in 2s - [hidden] - Server returned non-2xx status code: 403 Forbidden (Denied)"
        );
    }
}
