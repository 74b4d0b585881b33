//! When `maybe_save` saves, alone and in a job.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use treepack::ErrorKind::Mismatch;
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Due, Pick, Rank};
use treepack::{CheckpointManager, Value};
use treepack_tests::assert_fails;

use crate::team::together;

on_disk_and_in_a_bucket!(
    steps_are_due_at_multiples_and_only_once,
    ranks_agree_on_the_steps_for_a_time_and_for_one_ranks_signal,
    a_rank_does_not_wait_for_one_that_has_left,
    another_tools_checkpoints_are_no_fresh_start,
);

fn numbers(folder: &Path) -> Vec<u64> {
    CheckpointReader::new(folder).steps().unwrap().iter().map(|step| step.number()).collect()
}

fn steps_are_due_at_multiples_and_only_once(folder: &Path) {
    let flag = Arc::new(AtomicBool::new(false));
    let options = CheckpointOptions::new().every_steps(10).every_seconds(1e9).on_signal(flag.clone());
    let mut manager = options.manager(folder).unwrap();
    let not_read = || -> [(&str, f64); 0] { panic!("the metrics were read") };
    assert_eq!(manager.maybe_save_with_metrics(9, &0, not_read).unwrap(), Due::No);
    let found = [10, 10, 17, 24, 29].map(|step| manager.maybe_save(step, &step).unwrap());
    assert_eq!(found, [Due::Yes, Due::No, Due::No, Due::Yes, Due::No]);
    for step in [31, 31] {
        flag.store(true, SeqCst);
        assert_eq!(manager.maybe_save(step, &step).unwrap(), Due::Stop);
        assert_eq!((numbers(folder), flag.load(SeqCst)), (vec![10, 24, 31], false));
    }
    drop(manager);

    let mut manager = CheckpointManager::new(folder).unwrap();
    manager.restore::<u64>(Pick::Latest).unwrap();
    assert_eq!([31, 32].map(|step| manager.maybe_save(step, &step).unwrap()), [Due::No, Due::Yes]);
}

fn team(folder: &Path, options: &CheckpointOptions, flags: &[Arc<AtomicBool>]) -> Vec<CheckpointManager> {
    let options = options.clone().rank_timeout(Duration::from_secs(60));
    let rank =
        |index| options.clone().rank(Rank::new(index, flags.len(), "a")).on_signal(flags[index].clone());
    (0..flags.len()).map(|index| rank(index).manager(folder).unwrap()).collect()
}

/// The barrier stands for a collective, in which a rank's peers wait for it.
fn ranks_agree_on_the_steps_for_a_time_and_for_one_ranks_signal(folder: &Path) {
    let (flags, collective) = ([(); 3].map(|()| Arc::<AtomicBool>::default()), Barrier::new(3));
    let mut team = team(folder, &CheckpointOptions::new().every_seconds(0.1), &flags);
    let saved = together(&mut team, |rank, manager| {
        let mut saved = Vec::new();
        for step in (0..).step_by(7) {
            collective.wait();
            // The pace changes all at once, as when a queue of work drains.
            std::thread::sleep(Duration::from_millis(if saved.len() == 1 { 0 } else { 3 * rank as u64 }));
            let due = manager.maybe_save(step, &step).unwrap();
            saved.extend((due != Due::No).then_some(step));
            flags[2].fetch_or(rank == 2 && due == Due::Yes && saved.len() == 2, SeqCst);
            if due == Due::Stop {
                break;
            }
        }
        saved
    });
    assert!(saved[0].len() >= 3 && saved.iter().all(|own| *own == numbers(folder)), "{saved:?}");
    drop(team);
    assert!(
        folder.read_dir().into_iter().flatten().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .contains("agreeing"))
    );
}

fn a_rank_does_not_wait_for_one_that_has_left(folder: &Path) {
    for leaving in 0..2 {
        let flags = [(); 2].map(|()| Arc::<AtomicBool>::default());
        let mut team = team(folder, &CheckpointOptions::new(), &flags);
        drop(team.remove(leaving));
        flags[1 - leaving].store(true, SeqCst);
        for step in 0..15 {
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(team[0].maybe_save(step, &step).unwrap(), Due::No);
        }
    }
}

fn another_tools_checkpoints_are_no_fresh_start(folder: &Path) {
    for file in ["model_9.pt", "model_10.pt"] {
        treepack::save(folder.join(file), &1).unwrap();
    }
    assert_fails(
        CheckpointReader::new(folder).restore::<Value>(Pick::Latest),
        Mismatch,
        "the newest is model_10.pt",
    );
}
