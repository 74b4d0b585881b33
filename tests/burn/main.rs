//! The feature `burn`, with real modules and learners on burn's CPU back end.

mod learner;
mod store;

// The adapter's source compiles here too, where `crate::` is only what treepack makes public.
pub use treepack::{
    Array, CheckpointManager, DType, Difference, DifferenceKind, Element, Error, ErrorKind, LoadOptions,
    Result, SaveOptions, Value, bf16, checkpoint, ext, f16, from_value,
};
#[allow(dead_code, unused_imports)]
#[path = "../../crates/treepack/src/burn/mod.rs"]
mod as_an_outsider;

/// Changes the last byte of a file.
fn damage(file: &std::path::Path) {
    let mut bytes = std::fs::read(file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(file, bytes).unwrap();
}

/// The name, dtype, shape and bytes of each tensor, as burn gives them.
fn contents(module: &impl burn::module::Module) -> Vec<(String, burn::tensor::DType, Vec<usize>, Vec<u8>)> {
    let tensors = burn::store::ModuleSnapshot::collect(module, None, None, false).into_iter();
    tensors
        .map(|own| (own.name.clone(), own.dtype, own.shape.to_vec(), own.to_bytes().unwrap().to_vec()))
        .collect()
}
