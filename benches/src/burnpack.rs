//! Loading burn's .bpk, beside burn's own reader.

use std::path::Path;

use burn_pack::{Bytes, DType, Reader, Tensor, Writer};
use treepack::Value;

use crate::Result;
use crate::convert::peak_of;
use crate::measure::{duration, medians, time, wake_free_memory};
use crate::workloads::Weights;

const ROUNDS: usize = 7;

pub fn run(title: &str, weights: &Weights, folder: &Path) -> Result<()> {
    let (file, nbytes) = (folder.join("model.bpk"), weights.bytes());
    let tensors = weights.0.iter().map(|(name, array)| {
        let bytes = Bytes::from_elems(Vec::from_iter(array.iter().copied()));
        Tensor::new(name.clone(), DType::F32, array.shape().to_vec(), None, bytes)
    });
    Writer::new(tensors.collect()).write_to_file(&file)?;
    if treepack::load::<Value>(&file)? != weights.to_tree() {
        return Err("treepack gave other values than were saved".into());
    }
    let by_burn = || {
        let all = Reader::from_file(&file)?.into_tensors()?.into_iter().map(Tensor::into_bytes);
        // Its bytes are read when they are first looked at.
        let read = |bytes: &Bytes| _ = std::hint::black_box(bytes.last());
        all.map(|bytes| bytes.inspect(read)).collect::<std::result::Result<Vec<_>, _>>()
    };
    let [theirs, ours] = medians(
        ROUNDS,
        [&mut || wake_free_memory(2 * nbytes).and_then(|()| time(by_burn)), &mut || {
            wake_free_memory(2 * nbytes).and_then(|()| time(|| treepack::load::<Value>(&file)))
        }],
    )?;
    let peak = peak_of(&file, &folder.join("model.safetensors"))?.div_ceil(1 << 20);
    println!("\n| {title} | Its own reader | treepack | Ratio | Memory to convert |\n|---|---|---|---|---|");
    println!(
        "| burn's .bpk | {} | {} | {:.2}x | {peak} MiB |",
        duration(theirs),
        duration(ours),
        theirs / ours
    );
    Ok(())
}
