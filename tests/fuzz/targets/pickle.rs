//! A pickle, alone and as the `data.pkl` of a `torch.save` file.

#![no_main]

use treepack::{Format, Value};
use treepack_tests::files::zip_file;

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| {
    let _ = treepack_fuzz::load(pickle, Format::Pickle);
    let storage: Vec<u8> = (0..96).collect();
    let members =
        [("a/data.pkl", pickle), ("a/version", b"3\n"), ("a/data/0", &storage[..24]), ("a/data/1", &storage)];
    if let Ok(tree) = treepack_fuzz::options().from_slice::<Value>(&zip_file(&members)) {
        treepack_fuzz::survives_a_save(&tree, Format::Json);
    }
});
