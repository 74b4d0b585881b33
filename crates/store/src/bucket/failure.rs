//! A store's errors, without the credentials that they may quote.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io::{self, ErrorKind};

/// The environment variables that configure the stores.
pub(super) fn settings() -> BTreeMap<String, String> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let prefixes = ["AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "SERVICE_ACCOUNT"];
    all.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix))).collect()
}

/// A store's error with its secrets redacted. The original is dropped, since its `Debug` would show them.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: &str) -> Self {
        Self { kind, message: message.to_owned() }
    }

    pub fn replaced() -> Self {
        Self::new(ErrorKind::Other, "the object was replaced while it was open")
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Precondition, Unauthenticated};
        let text = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let cause =
            std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
        let kind = match error {
            NotFound { .. } => ErrorKind::NotFound,
            AlreadyExists { .. } => ErrorKind::AlreadyExists,
            PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
            Precondition { .. } => return Self::replaced(),
            // A listing's errors have no kinds.
            _ if text.contains("status code: 404") => ErrorKind::NotFound,
            _ if ["status code: 401", "status code: 403"].iter().any(|mark| text.contains(mark)) => {
                ErrorKind::PermissionDenied
            }
            _ if cause.as_ref().is_some_and(|cause| cause.contains("timed out")) => ErrorKind::TimedOut,
            _ => ErrorKind::Other,
        };
        let text = match cause.filter(|cause| !text.contains(cause)) {
            Some(cause) if cause.contains("scheme is not allowed") => {
                "the endpoint is not HTTPS; to allow that, set AWS_ALLOW_HTTP=true or its like".to_owned()
            }
            Some(cause) => format!("{text}: {cause}"),
            None => text,
        };
        Self { kind, message: redact(&text, &settings()) }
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
    let code =
        body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
    let host_only = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split(['/', '?']).next().unwrap_or_default();
            format!("{scheme}://{}", authority.rsplit('@').next().unwrap_or_default())
        }
        None => word.to_owned(),
    };
    let mut message = head.split_whitespace().map(host_only).collect::<Vec<_>>().join(" ");
    message.extend(
        code.filter(|code| code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            .map(|code| format!(" ({code})")),
    );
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
