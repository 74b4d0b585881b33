//! The checkpoint manager's pause, against a plain copy of the state, and its costs in a long run.

use std::fs;
use std::path::Path;

use serde::Serialize;
use treepack::checkpoint::CheckpointOptions;
use treepack::{Array, CheckpointManager};

use crate::Result;
use crate::large::ROUNDS;
use crate::measure::{Contender, bytes_read, duration, medians, resident, time};
use crate::workloads::{Weights, small_arrays};

pub fn compare(state: &impl Serialize, (peer, copy): (&str, Contender<'_>), folder: &Path) -> Result<()> {
    let run = folder.join("run");
    let (mut manager, mut steps) = (CheckpointOptions::new().keep_last(1).manager(&run)?, 0..);
    let mut pause = || {
        let seconds = time(|| manager.save(steps.next().unwrap_or_default(), state))?;
        Ok(manager.wait().map(|()| seconds)?)
    };
    let [copied, paused] = medians(ROUNDS, [copy, &mut pause])?;
    println!("The pause in `save` is {}. {peer} takes {}.", duration(paused), duration(copied));
    drop(manager);
    Ok(fs::remove_dir_all(run)?)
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
    compare(weights, ("A copy to memory in use", &mut copy), folder)?;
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
    println!("Opening 10,000 steps takes {}, and reads {read} bytes of each.", duration(seconds));
    Ok(fs::remove_dir_all(folder)?)
}
