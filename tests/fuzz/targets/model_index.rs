//! The index of a Hugging Face model, beside two shards.

#![no_main]

use treepack_tests::files::safetensors_file;

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    let tensor = |name, start| {
        format!(r#""{name}":{{"dtype":"U8","shape":[1],"data_offsets":[{start},{}]}}"#, start + 1)
    };
    let shard = safetensors_file(
        &format!(r#"{{"__metadata__":{{"d":"b"}},{},{}}}"#, tensor("a", 0), tensor("b", 1)),
        &[1, 2],
    );
    let flax = include_bytes!("../../fixtures/other_tools/flax.msgpack");
    let files = [("model.safetensors.index.json", index), ("1.safetensors", &shard), ("2.msgpack", flax)];
    treepack_fuzz::load_folder(&files, treepack_fuzz::options().for_live_tree(drop));
});
