//! A .npy file, by the reader that seeks and by the one that does not.

#![no_main]

use treepack::Format;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if !file.starts_with(b"\x93NUMPY") {
        return;
    }
    let loaded = treepack_fuzz::load(file, Format::Npy);
    let streamed: Vec<_> = treepack_fuzz::options().npy_reader(file).map_while(Result::ok).collect();
    if let Some(first) = streamed.into_iter().next()
        && let Ok(loaded) = loaded
    {
        assert_eq!(loaded.as_array(), Some(&first.into_array().unwrap()));
    }
});
