//! A checkpoint's step: its manifest and then the files that it lists, with a zero byte between any two.
//!
//! The manifest gets its checksum here, and each `@N` in it becomes the size of the N-th file.

#![no_main]

use std::fs;

use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack::{Format, Value};

fn with_sizes(manifest: &[u8], files: &[&[u8]]) -> String {
    let mut text = String::from_utf8_lossy(manifest).into_owned();
    for (number, file) in files.iter().enumerate() {
        text = text.replace(&format!("@{number}"), &file.len().to_string());
    }
    treepack_fuzz::sealed(&text)
}

libfuzzer_sys::fuzz_target!(|parts: &[u8]| {
    let parts: Vec<_> = parts.splitn(5, |&byte| byte == 0).collect();
    let (manifest, folder) = (with_sizes(parts[0], &parts[1..]), tempfile::tempdir().unwrap());
    let step = folder.path().join("step-00000001");
    fs::create_dir(&step).unwrap();
    fs::write(step.join("manifest.json"), &manifest).unwrap();
    let names = manifest.split("\"file\": \"").skip(1).filter_map(|rest| rest.split('"').next());
    for (name, file) in names.zip(&parts[1..]) {
        if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
            let _ = fs::write(step.join(name), file);
        }
    }

    let reader = CheckpointOptions::new().load_options(treepack_fuzz::options()).reader(folder.path());
    reader.steps().iter().flatten().for_each(|step| _ = (step.bytes(), step.saved_at()));
    if let Ok(restored) = reader.restore::<Value>(Pick::Latest) {
        let tree = restored.expect("a damaged step must not look like a fresh start").tree;
        assert_eq!(treepack_fuzz::options().open(&step).unwrap(), tree);
        treepack_fuzz::survives_a_save(&tree, Format::Json);
        let _ = reader.verify(1);
    }
});
