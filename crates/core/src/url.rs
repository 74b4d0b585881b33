//! Paths that are URLs, as far as messages are concerned.

use std::borrow::Cow;
use std::path::Path;

/// The scheme and the rest. One slash is enough after a bucket's scheme, since path libraries drop the other.
pub fn split_url(path: &Path) -> Option<(&str, &str)> {
    let (scheme, rest) = path.to_str()?.split_once(":/")?;
    let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let bare = matches!(scheme, "s3" | "gs" | "az").then_some(rest);
    Some((scheme, rest.strip_prefix('/').or(bare).filter(|_| is_scheme)?))
}

/// The path as it may be shown: a URL loses its password and its signed query.
pub fn without_credentials(path: &Path) -> Cow<'_, Path> {
    let Some((scheme, rest)) = split_url(path) else { return path.into() };
    // A secret may have a slash, but no bucket's name has a colon.
    let has_user = rest.split('/').next().is_some_and(|host| host.contains([':', '@']));
    let shown = rest.split_once('@').filter(|_| has_user).map_or(rest, |(_, after)| after);
    let shown = shown
        .split_once('?')
        .filter(|(_, query)| query.contains("sig=") || query.contains("Signature="))
        .map_or(shown, |(before, _)| before);
    if shown.len() == rest.len() { path.into() } else { Cow::Owned(format!("{scheme}://{shown}").into()) }
}
