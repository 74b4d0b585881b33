//! The checkpoint manager, against a plain copy of the state and a plain durable save.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::Path;

use serde::Serialize;
use treepack::checkpoint::CheckpointOptions;
use treepack::{Array, CheckpointManager};

use crate::Result;
use crate::large::{ROUNDS, timed};
use crate::measure::{Contender, bytes_read, duration, medians, resident, time};
use crate::workloads::{Weights, small_arrays};

/// Both sides replace their last save, so that both pay for freeing it.
pub fn compare(state: &impl Serialize, bytes: u64, copy: (&str, Contender<'_>), folder: &Path) -> Result<()> {
    let (file, run) = (folder.join("plain.json"), folder.join("run"));
    let (manager, steps) = (RefCell::new(CheckpointOptions::new().keep_last(1).manager(&run)?), Cell::new(0));
    let save = || manager.borrow_mut().save(steps.replace(steps.get() + 1), state);
    let wait = || manager.borrow_mut().wait();
    let [copied, paused, plain, step] = medians(
        ROUNDS,
        [
            copy.1,
            &mut || time(save).and_then(|seconds| Ok(wait().map(|()| seconds)?)),
            &mut || timed(bytes, || treepack::save(&file, state)),
            &mut || timed(bytes, || save().and_then(|()| wait())),
        ],
    )?;
    println!("| Work | Time | Its peer | Time | Ratio of times |\n|---|---|---|---|---|");
    for (work, ours, peer, theirs) in
        [("The pause in `save`", paused, copy.0, copied), ("A whole step", step, "A durable `save`", plain)]
    {
        println!("| {work} | {} | {peer} | {} | {:.2}x |", duration(ours), duration(theirs), ours / theirs);
    }
    drop(manager);
    Ok(fs::remove_file(file).and_then(|()| fs::remove_dir_all(run))?)
}

pub fn run(title: &str, weights: &Weights, folder: &Path) -> Result<()> {
    println!("\n### Checkpoints of {title}\n");
    let mut copies = weights.0.clone();
    let mut copy = || {
        time(|| {
            for (copy, array) in copies.values_mut().zip(weights.0.values()) {
                let (copy, array) =
                    copy.as_slice_mut().zip(array.as_slice()).ok_or("the array is not in C order")?;
                copy.copy_from_slice(array);
            }
            Result::Ok(())
        })
    };
    compare(weights, weights.bytes(), ("A copy to memory in use", &mut copy), folder)?;
    memory_over_200_saves(&folder.join("long"))?;
    many_steps(&folder.join("many"))
}

fn memory_over_200_saves(folder: &Path) -> Result<()> {
    let large = Weights([("large".to_owned(), crate::workloads::random(&[8 << 20], 1))].into());
    let (state, mut manager) =
        ((large, small_arrays(1000)), CheckpointOptions::new().keep_last(2).manager(folder)?);
    let mut after = |steps: std::ops::Range<u64>| -> Result<_> {
        steps.into_iter().try_for_each(|step| manager.save(step, &state))?;
        Ok(manager.wait().map(|()| resident())?)
    };
    if let Some((early, late)) = after(0..10)?.zip(after(10..200)?) {
        let rise = (late as i64 - early as i64) >> 10;
        println!("\nFrom the 10th to the 200th save of 34 MB, resident memory rose by {rise} KiB.");
    }
    Ok(fs::remove_dir_all(folder)?)
}

fn many_steps(folder: &Path) -> Result<()> {
    let (mut manager, state) = (CheckpointManager::new(folder)?, Array::from(vec![0u8; 50_000]));
    (0..10_000).try_for_each(|step| manager.save_with_metrics(step, &state, [("loss", 0.5)]))?;
    manager.wait()?;
    drop(manager);
    let [seconds] = medians(5, [&mut || time(|| CheckpointManager::new(folder))])?;
    let read = bytes_read(|| CheckpointManager::new(folder))?
        .map_or("an unknown number of".to_owned(), |bytes| (bytes / 10_000).to_string());
    println!("Opening 10,000 steps of 67 KB takes {}, and reads {read} bytes of each.", duration(seconds));
    Ok(fs::remove_dir_all(folder)?)
}
