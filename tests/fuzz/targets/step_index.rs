//! The index of a sharded step, beside the real files of three ranks.

#![no_main]

macro_rules! fixture {
    ($name:literal) => {
        ($name, &include_bytes!(concat!("../../fixtures/version-3/sharded/step-00000001/", $name))[..])
    };
}

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    let ((name, saved), (_, manifest)) = (fixture!("index-cae35dc4430db6fc.json"), fixture!("manifest.json"));
    let size = |file: &[u8]| format!("\"bytes\": {},", file.len());
    let (start, _) = str::from_utf8(manifest).unwrap().rsplit_once("\n  \"crc32\"").unwrap();
    let manifest = treepack_fuzz::sealed(&start.replacen(&size(saved), &size(index), 1));
    let files = [
        (name, index),
        ("manifest.json", manifest.as_bytes()),
        fixture!("arrays-cae35dc4430db6fc-00000-00000.safetensors"),
        fixture!("arrays-cae35dc4430db6fc-00001-00000.safetensors"),
        fixture!("arrays-cae35dc4430db6fc-00002-00000.safetensors"),
    ];
    treepack_fuzz::load_folder(&files, treepack_fuzz::options().rank(index.len() % 3));
});
