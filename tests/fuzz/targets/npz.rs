//! A zip archive: an .npz or a `torch.save` file.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if file.starts_with(b"PK") {
        let _ = treepack_fuzz::load(file, treepack::Format::Npz);
    }
});
