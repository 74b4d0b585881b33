//! A step that two ranks save, against a step of the same array from one process.

use std::path::Path;

use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, Value};

use crate::Result;
use crate::large::timed;
use crate::measure::{bytes_read, duration, medians};

const ROUNDS: usize = 5;
const SIDE: usize = 16_384;

pub fn run(folder: &Path) -> Result<()> {
    // They take turns, or a step would only link the files of the one before.
    let random = |seed| crate::workloads::random(&[SIDE, SIDE], seed).into_raw_vec_and_offset().0;
    let wholes = [Array::from_vec(&[SIDE, SIDE], random(1))?, Array::from_vec(&[SIDE, SIDE], random(2))?];
    let (bytes, options) = (wholes[0].byte_len() as u64, CheckpointOptions::new().keep_last(1));
    let (plain_run, sharded_run) = (folder.join("plain"), folder.join("sharded"));
    let (mut plain, mut ranks) = (options.manager(&plain_run)?, Vec::new());
    for rank in 0..2 {
        let shard = |whole: &Array| {
            let mut half = Value::from(whole.slice(&[rank * SIDE / 2..(rank + 1) * SIDE / 2, 0..SIDE])?);
            half.load()?;
            Result::Ok(Value::from(
                Shard::new(whole.shape()).with_piece(&[rank * SIDE / 2, 0], half.into_array()?),
            ))
        };
        let manager = options.clone().rank(Rank::new(rank, 2, "bench")).manager(&sharded_run)?;
        ranks.push((manager, [shard(&wholes[0])?, shard(&wholes[1])?]));
    }
    let (mut plain_step, mut step) = (0, 0);
    let mut save_plain = || {
        plain_step += 1;
        plain
            .save(plain_step, &Value::from(wholes[plain_step as usize % 2].clone()))
            .and_then(|()| plain.wait())
    };
    let mut save_sharded = || {
        step += 1;
        ranks.iter_mut().try_for_each(|(manager, shards)| manager.save(step, &shards[step as usize % 2]))?;
        ranks.iter_mut().try_for_each(|(manager, _)| manager.wait())
    };
    let saves =
        medians(ROUNDS, [&mut || timed(bytes, &mut save_plain), &mut || timed(bytes, &mut save_sharded)])?;
    let whole = &wholes[step as usize % 2];
    let restore = |run| CheckpointReader::new(run).restore::<Value>(Pick::Latest);
    if restore(&sharded_run)?.map(|restored| restored.tree) != Some(whole.clone().into()) {
        return Err("a restore gave other values than were saved".into());
    }
    let loads = medians(
        ROUNDS,
        [&mut || timed(bytes, || restore(&plain_run)), &mut || timed(bytes, || restore(&sharded_run))],
    )?;

    println!("\n### One array of 1 GiB, in two shards\n");
    println!("| Work | A plain step | A sharded step | Ratio |\n|---|---|---|---|");
    for (work, [plain, sharded]) in [("Save", saves), ("Restore all", loads)] {
        println!("| {work} | {} | {} | {:.2}x |", duration(plain), duration(sharded), plain / sharded);
    }
    println!("\n| Slice | Of the step's bytes, it reads |\n|---|---|");
    let (reader, quarter, odd) =
        (CheckpointReader::new(&sharded_run), SIDE / 4..SIDE / 2, 1000..1000 + SIDE / 4);
    let stored = reader.steps()?.iter().map(|step| step.bytes()).sum::<u64>();
    for ranges in [[quarter.clone(), 0..SIDE], [odd.clone(), 0..SIDE], [0..SIDE, quarter], [0..SIDE, odd]] {
        let read = bytes_read(|| {
            let tree = reader.open(Pick::Latest)?.map(|restored| restored.tree).unwrap_or_default();
            tree.into_array()?.slice(&ranges)?.to_vec::<f32>()
        })?;
        let share =
            read.map_or("unknown".to_owned(), |read| format!("{:.1}%", 100.0 * read as f64 / stored as f64));
        println!("| `{ranges:?}` | {share} |");
    }
    drop((plain, ranks));
    Ok([plain_run, sharded_run].iter().try_for_each(std::fs::remove_dir_all)?)
}
