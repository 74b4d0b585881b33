//! An OCDBT database: its manifest, which says how long it is, and then its one data file.

#![no_main]

use std::fs;

use treepack::Value;

const METADATA: &str = include_str!("../../fixtures/orbax/0.12.13/deep/_METADATA");
const STRINGS: &str = include_str!("../../fixtures/orbax/0.12.13/deep/_strings.json");

libfuzzer_sys::fuzz_target!(|files: &[u8]| {
    let Some((manifest, data)) = files.get(4).and_then(|&len| files.split_at_checked(len.into())) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    fs::create_dir(folder.path().join("d")).unwrap();
    write("_METADATA", METADATA.as_bytes());
    write("_strings.json", STRINGS.as_bytes());
    write("manifest.ocdbt", manifest);
    for name in manifest.windows(34).filter(|name| name.starts_with(b"d/")) {
        if name[2..].iter().all(u8::is_ascii_hexdigit) {
            write(&String::from_utf8_lossy(name), data);
        }
    }
    if let Ok(tree) = treepack_fuzz::options().load::<Value>(folder.path()) {
        assert_eq!(treepack_fuzz::options().open(folder.path()).unwrap(), tree);
    }
});
