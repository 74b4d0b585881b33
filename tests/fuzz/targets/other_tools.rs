//! The single files of other tools: flax's msgpack, burn's .bpk, jaxns 3's JSON and pickles, and equinox's arrays.

#![no_main]

use treepack::{Format, Value};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = treepack_fuzz::load(file, Format::Json);
    if let Ok(leaves) = treepack_fuzz::options().for_live_tree(drop).from_slice::<Value>(file) {
        treepack_fuzz::survives_a_save(&leaves, Format::Json);
    }
});
