//! A job of 1,000 ranks, each with 8 pieces of each of 1,000 arrays, as threads of one process. The pieces are tiny,
//! so what is timed is everything but the data.

use std::path::Path;
use std::time::{Duration, Instant};

use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, CheckpointManager, LoadOptions, Value};

use crate::Result;
use crate::measure::{duration, extra_memory, in_new_process, medians, time};

const RANKS: usize = 1000;
const PIECES: usize = 8;
const ARRAYS: usize = 1000;
const READER: usize = 617;

/// Each element of an array is its own index, plus the array's number.
fn element(array: usize, rank: usize, piece: usize) -> u32 {
    (array + rank * PIECES + piece) as u32
}

fn state(rank: usize) -> Value {
    let shard = |array| {
        (0..PIECES).fold(Shard::new(&[RANKS * PIECES]), |shard, piece| {
            shard.with_piece(&[rank * PIECES + piece], Array::from(vec![element(array, rank, piece)]))
        })
    };
    Value::dict((0..ARRAYS).map(|array| (format!("layers.{array}.weight"), shard(array))))
}

fn restore_own(run: &Path) -> treepack::Result<()> {
    let mut manager = CheckpointOptions::new().rank(Rank::new(READER, RANKS, "reading")).manager(run)?;
    let restored = manager.restore_with(1, LoadOptions::new(), |tree, _| {
        for (array, (_, whole)) in tree.arrays().enumerate() {
            for piece in 0..PIECES {
                let at = READER * PIECES + piece;
                let found = whole.slice(std::slice::from_ref(&(at..at + 1)))?.to_vec::<u32>()?;
                assert_eq!(found, [element(array, READER, piece)]);
            }
        }
        Ok(tree.arrays().count())
    });
    restored.map(|restored| assert_eq!(restored.map(|restored| restored.tree), Some(ARRAYS)))
}

pub fn restore_once(run: &Path) -> Result<()> {
    println!("{}", extra_memory(|| restore_own(run), 0)?.ok_or("memory cannot be measured here")?);
    Ok(())
}

pub fn run(folder: &Path) -> Result<()> {
    let (run, start) = (folder.join("many"), Instant::now());
    let options = CheckpointOptions::new().rank_timeout(Duration::from_secs(3600));
    let save = |rank| {
        let mut manager = options.clone().rank(Rank::new(rank, RANKS, "saving")).manager(&run)?;
        manager.save(1, &state(rank)).map(|()| manager)
    };
    (0..RANKS)
        .map(save)
        .collect::<treepack::Result<Vec<_>>>()?
        .iter_mut()
        .try_for_each(CheckpointManager::wait)?;
    let saving = start.elapsed().as_secs_f64();
    let [restoring] = medians(5, [&mut || time(|| restore_own(&run))])?;
    let memory = in_new_process("--restore-own-once", &[&run])?;

    println!("\n### 1,000 ranks, with 8 pieces of each of 1,000 arrays\n\n| What | Size |\n|---|---|");
    let step = CheckpointReader::new(&run).open(Pick::Latest)?.ok_or("there is no step")?.step;
    for entry in std::fs::read_dir(step.path())? {
        let (name, bytes) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?.len())))?;
        if !name.to_string_lossy().starts_with("arrays") {
            println!("| {} | {bytes} bytes |", name.display());
        }
    }
    println!(
        "| The whole step, for each piece | {} bytes |",
        step.bytes() / (RANKS * PIECES * ARRAYS) as u64
    );
    println!("| The save of all ranks, on these cores | {} |", duration(saving));
    println!("| One rank's restore of its own pieces | {}, {} MiB |", duration(restoring), memory >> 20);
    Ok(())
}
