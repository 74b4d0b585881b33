use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use treepack::checkpoint::{CheckpointReader, Pick};
use treepack::{CheckpointManager, ErrorKind, Value};
use treepack_tests::{assert_fails, noise, partly_frozen_at, short_or_full};

use crate::{names, numbers};

#[test]
fn a_run_that_is_killed_again_and_again_always_resumes_from_what_it_was_told_is_durable() {
    let (folder, mut durable, mut leftovers) = (tempfile::tempdir().unwrap(), None, 0);
    for (round, random) in noise(short_or_full(40, 300), 1).into_iter().enumerate() {
        let mut command = Command::new(env!("CARGO_BIN_EXE_endless_run"));
        let mut run = command.arg(folder.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut told = BufReader::new(run.stdout.take().unwrap())
            .lines()
            .map(|line| line.unwrap().parse::<u64>().unwrap());
        // Every other run is killed at full speed, however slow the machine, and the rest perhaps as they start.
        if round % 2 == 0 {
            durable = Some(told.next().unwrap());
            assert_fails(CheckpointManager::new(&folder), ErrorKind::Io, "another manager is writing");
        }
        std::thread::sleep(Duration::from_micros(u64::from(random) * 100));
        assert!(run.try_wait().unwrap().is_none());
        run.kill().and_then(|()| run.wait()).unwrap();
        durable = told.last().or(durable);

        let restored = CheckpointReader::new(&folder).restore::<Value>(Pick::Latest).unwrap().unwrap();
        assert!(restored.skipped.is_empty() && Some(restored.step.number()) >= durable, "round {round}");
        assert_eq!(restored.tree, partly_frozen_at(restored.step.number(), 300_000));
        leftovers += usize::from(names(&folder).contains("saving"));
    }
    assert!(leftovers > 0);
    drop(CheckpointManager::new(&folder).unwrap());
    let steps = numbers(&folder);
    assert_eq!(names(&folder).split(' ').count(), steps.len());
    assert!((0..=durable.unwrap()).step_by(50).all(|step| steps.contains(&step)));
}
