//! What configures a store: the environment, and for S3 also the files of the `aws` command.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::PathBuf;

use configparser::ini::Ini;

use super::failure::Failure;

/// By the names of their environment variables.
pub(super) type Settings = BTreeMap<String, String>;

/// The keys of a profile that get its credentials from somewhere else.
const INDIRECT: [&str; 7] = [
    "credential_process",
    "credential_source",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

pub(super) fn environment() -> Settings {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let prefixes = ["AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "SERVICE_ACCOUNT"];
    all.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix))).collect()
}

/// As for the `aws` command, the environment comes before the profile.
pub(super) fn settings_for(scheme: &str) -> Result<Settings, Failure> {
    let mut settings = environment();
    if scheme != "s3" {
        return Ok(settings);
    }
    let (name, mut profile) = read_profile(&settings)?;
    let has_any = |settings: &Settings, names: &[&str]| names.iter().any(|name| settings.contains_key(*name));
    let unsupported = |key: &str, advice: &str| {
        let message =
            format!("the AWS profile {name:?} has `{key}`, which treepack does not support; {advice}");
        Err(Failure::new(ErrorKind::Unsupported, &message))
    };
    let mut keys = vec![("max_attempts", "AWS_MAX_ATTEMPTS")];
    if !has_any(&settings, &["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SKIP_SIGNATURE"]) {
        // The `aws` command asks no process if the profile has keys of its own.
        if profile.contains_key("aws_access_key_id") {
            profile.remove("credential_process");
        }
        if let Some(key) = INDIRECT.iter().find(|key| profile.contains_key(**key)) {
            return unsupported(
                key,
                "set the variables that `aws configure export-credentials --format env` prints",
            );
        }
        keys.extend([
            ("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
            ("aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"),
            ("aws_session_token", "AWS_SESSION_TOKEN"),
        ]);
    }
    if !has_any(&settings, &["AWS_REGION", "AWS_DEFAULT_REGION"]) {
        keys.push(("region", "AWS_REGION"));
    }
    if !has_any(&settings, &ENDPOINTS) {
        if profile.contains_key("services") || profile.get("s3").is_some_and(|s3| s3.contains("endpoint_url"))
        {
            return unsupported("an endpoint for one service", "set AWS_ENDPOINT_URL to that of S3");
        } else if profile.get("endpoint_url").is_some_and(|url| url.starts_with("http://")) {
            settings.entry("AWS_ALLOW_HTTP".into()).or_insert("true".into());
        }
        keys.push(("endpoint_url", "AWS_ENDPOINT_URL"));
    }
    for (key, variable) in keys {
        profile
            .remove(key)
            .into_iter()
            .for_each(|value| _ = settings.entry(variable.into()).or_insert(value));
    }
    Ok(settings)
}

pub(super) const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"];

/// Its name and its keys. Those in the file of credentials come before those in the config.
fn read_profile(settings: &Settings) -> Result<(String, HashMap<String, String>), Failure> {
    let chosen = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].iter().find_map(|name| settings.get(*name));
    let chosen = chosen.filter(|name| !name.is_empty());
    let (name, mut keys, mut is_found) = (chosen.map_or("default", String::as_str), HashMap::new(), false);
    for (variable, usual) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
        let usual_file = || Some(std::env::home_dir()?.join(".aws").join(usual));
        let Some(file) =
            settings.get(variable).map(PathBuf::from).or_else(usual_file).filter(|file| file.is_file())
        else {
            continue;
        };
        let mut parser = Ini::new_cs();
        parser.set_multiline(true);
        parser.set_inline_comment_symbols(Some(&[]));
        let sections = parser.load(&file).map_err(|cause| {
            Failure::new(ErrorKind::InvalidData, &format!("cannot read {}: {cause}", file.display()))
        })?;
        let is_ours = |title: &str| match title.strip_prefix("profile ").filter(|_| usual == "config") {
            Some(own) => own.trim() == name,
            None => title == name && (usual != "config" || name == "default"),
        };
        for (_, section) in sections.into_iter().filter(|(title, _)| is_ours(title)) {
            is_found = true;
            keys.extend(section.into_iter().filter_map(|(key, value)| Some((key.to_lowercase(), value?))));
        }
    }
    if chosen.is_some() && !is_found {
        let message = format!(
            "there is no AWS profile {name:?} in ~/.aws/config or ~/.aws/credentials; check AWS_PROFILE"
        );
        return Err(Failure::new(ErrorKind::InvalidInput, &message));
    }
    Ok((name.to_owned(), keys))
}
