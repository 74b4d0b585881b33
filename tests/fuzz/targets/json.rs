//! Tagged JSON, with serde_json as the judge of what is JSON and what it holds.

#![no_main]

use serde_json::Value as Json;
use treepack::{Dialect, ErrorKind, Format, SaveOptions, Value};
use treepack_tests::json::agrees;

fn has_tag(json: &Json) -> bool {
    match json {
        Json::Array(items) => items.iter().any(has_tag),
        Json::Object(members) => {
            members.get("type").and_then(Json::as_str).is_some_and(|tag| tag.starts_with("__"))
                || members.values().any(has_tag)
        }
        _ => false,
    }
}

/// Whether it may have something that we take and serde_json does not.
fn is_lenient(text: &[u8], refusal: &serde_json::Error) -> bool {
    let has = |word: &str| text.windows(word.len()).any(|window| window == word.as_bytes());
    let is_json_in_utf8 =
        text.trim_ascii_start().first().is_some_and(|first| b"{[\"-0123456789".contains(first))
            && !text.iter().take(8).any(|&byte| byte == 0);
    !is_json_in_utf8
        || ["NaN", "Infinity"].into_iter().any(has)
        || ["recursion limit", "out of range"].iter().any(|cause| refusal.to_string().contains(cause))
        || (["__data__", "treedef"].into_iter().any(has) && refusal.to_string().contains("control character"))
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let ours = treepack_fuzz::load(text, Format::Npz);
    match (&ours, serde_json::from_slice::<Json>(text)) {
        (_, Ok(theirs)) if has_tag(&theirs) => {}
        // jaxns 3's results are read as the tree that they stand for.
        (_, Ok(theirs)) if theirs.get("treedef").is_some() && theirs.get("leaves").is_some() => {}
        (Ok(ours), Ok(theirs)) => assert!(agrees(ours, &theirs), "{ours:?} against {theirs}"),
        // Of a repeated key, serde_json has only the last value, so the fault may be in one that it dropped.
        (Err(ours), Ok(_)) => assert!(
            ours.kind() == ErrorKind::Limit
                || ours.to_string().contains("repeated")
                || String::from_utf8_lossy(text).contains("__"),
            "{ours}"
        ),
        (Ok(ours), Err(theirs)) => assert!(is_lenient(text, &theirs), "{ours:?} against {theirs}"),
        (Err(_), Err(_)) => {}
    }
    // In jaxns's dialect, a dict with the fields of such results is the very file that jaxns writes.
    if let Ok(tree) = ours
        && tree.get("/treedef").is_none()
        && let Ok(text) = SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&tree)
    {
        treepack::from_slice::<Value>(&text).unwrap();
    }
});
