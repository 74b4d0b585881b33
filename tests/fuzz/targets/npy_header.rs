//! The literal in a .npy file's header, always with the right length before it.

#![no_main]

use treepack::Format;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // Version 3 is UTF-8, and version 2 is Latin-1.
    for version in [2, 3] {
        let start = [&b"\x93NUMPY"[..], &[version, 0], &(text.len() as u32).to_le_bytes(), text].concat();
        let _ = treepack_fuzz::load(&[start, (0..64).collect()].concat(), Format::Npy);
    }
});
