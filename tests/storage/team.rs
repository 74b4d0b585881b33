//! The managers of a job, in one process.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick, Rank, Shard};
use treepack::{Array, CheckpointManager, Result, Value};
use treepack_tests::every_node;

pub const SHAPE: [usize; 2] = [600, 500];

pub fn weights(step: u64) -> Array {
    Array::from_vec(&SHAPE, (0..300_000).map(|n| n + step as u32).collect()).unwrap()
}

pub fn tree(step: u64, weights: impl Into<Value>) -> Value {
    Value::dict([("step", Value::from(step)), ("weights", weights.into()), ("same", every_node())])
}

pub fn rows(step: u64, rows: Range<usize>) -> Shard {
    Shard::new(&SHAPE).with_piece(&[rows.start, 0], weights(step).slice(&[rows]).unwrap())
}

pub fn own_part(step: u64, rank: usize, count: usize) -> Value {
    tree(step, rows(step, 600 * rank / count..600 * (rank + 1) / count))
}

pub fn team(folder: &Path, count: usize, attempt: &str, seconds: f64) -> Vec<CheckpointManager> {
    let options = CheckpointOptions::new().keep_last(2).rank_timeout(Duration::from_secs_f64(seconds));
    (0..count)
        .map(|rank| options.clone().rank(Rank::new(rank, count, attempt)).manager(folder).unwrap())
        .collect()
}

pub fn save(team: &mut [CheckpointManager], step: u64, part: impl Fn(usize) -> Value) -> Vec<Result<()>> {
    let started: Vec<_> =
        team.iter_mut().enumerate().map(|(rank, manager)| manager.save(step, &part(rank))).collect();
    team.iter_mut().zip(started).map(|(manager, started)| started.and(manager.wait())).collect()
}

pub fn save_well(team: &mut [CheckpointManager], step: u64) {
    let count = team.len();
    save(team, step, |rank| own_part(step, rank, count)).into_iter().for_each(Result::unwrap);
}

pub fn latest(folder: &Path) -> Result<Value> {
    Ok(CheckpointReader::new(folder).restore(Pick::Latest)?.unwrap().tree)
}

/// For what waits for the other ranks.
pub fn together<T: Send>(
    team: &mut [CheckpointManager],
    work: impl Fn(usize, &mut CheckpointManager) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads =
            team.iter_mut().enumerate().map(|(rank, manager)| scope.spawn(move || work(rank, manager)));
        Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
