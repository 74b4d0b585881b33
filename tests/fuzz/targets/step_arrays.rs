//! A step's file of arrays, plain and compressed: its header's text, a zero byte, and the rest.

#![no_main]

use treepack_step::ArrayFile;
use treepack_store::Location;

libfuzzer_sys::fuzz_target!(|parts: &[u8]| {
    let mut parts = parts.splitn(2, |&byte| byte == 0);
    let (text, rest) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let folder = tempfile::tempdir().unwrap();
    for (name, signature) in [("a.safetensors", &b""[..]), ("a.planes", b"TPLANES1")] {
        let file = folder.path().join(name);
        std::fs::write(&file, [signature, &(text.len() as u64).to_le_bytes(), text, rest].concat()).unwrap();
        let verify = |checks| ArrayFile::open(&Location::parse(&file)?, None, checks)?.verify();
        let (checked, unchecked) = (verify(true), verify(false));
        assert!(checked.is_err() || unchecked.is_ok());
    }
});
