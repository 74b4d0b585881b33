//! An Orbax checkpoint's folder: each file's name, a line break and its bytes, with `\n--\n` between any two files.

#![no_main]

use std::fs;

use treepack::{Format, Value};
use treepack_store::Location;

const SEPARATOR: &[u8] = b"\n--\n";

libfuzzer_sys::fuzz_target!(|archive: &[u8]| {
    let (folder, mut rest) = (tempfile::tempdir().unwrap(), archive);
    let root = Location::parse(folder.path()).unwrap();
    while let Some(line_end) = rest.iter().position(|&byte| byte == b'\n') {
        let (name, after) = (String::from_utf8_lossy(&rest[..line_end]), &rest[line_end + 1..]);
        let len =
            after.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(after.len());
        if let Ok(file) = root.inside(&name) {
            let _ =
                fs::create_dir_all(file.parent().path()).and_then(|()| fs::write(file.path(), &after[..len]));
        }
        rest = after.get(len + SEPARATOR.len()..).unwrap_or_default();
    }
    if let Ok(tree) = treepack_fuzz::options().load::<Value>(folder.path()) {
        assert_eq!(treepack_fuzz::options().open(folder.path()).unwrap(), tree);
        treepack_fuzz::survives_a_save(&tree, Format::Json);
    }
});
