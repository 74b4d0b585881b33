//! A DCP folder of two ranks. The first byte says whether the rest replaces its metadata or a shard.

#![no_main]

macro_rules! fixture {
    ($name:literal) => {
        ($name, &include_bytes!(concat!("../../fixtures/other_tools/dcp/", $name))[..])
    };
}

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    let mut files = [fixture!(".metadata"), fixture!("__1_0.distcp"), fixture!("__0_0.distcp")];
    files[usize::from(input.0)].1 = input.1;
    treepack_fuzz::load_folder(&files, treepack_fuzz::options());
});
