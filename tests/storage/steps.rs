use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick};
use treepack::{CheckpointManager, ErrorKind, Value};
use treepack_tests::{assert_fails, partly_frozen_at, state_at};

use crate::{damage, files_in, named, numbers, read, write};

on_disk_and_in_a_bucket!(
    steps_are_kept_by_the_rules,
    a_damaged_step_is_set_aside_and_its_data_stays,
    a_reader_always_finds_a_whole_step,
    of_two_writers_only_one_has_a_step,
    of_two_managers_one_fails_and_no_durable_step_is_lost,
    unchanged_arrays_are_shared_and_damage_to_them_is_not,
);

fn state(step: u64) -> Value {
    state_at(step, 20_000)
}

fn steps_are_kept_by_the_rules(folder: &Path) {
    let mut manager =
        CheckpointOptions::new().keep_last(1).keep_best(1, Best::lowest("loss")).manager(folder).unwrap();
    assert!(manager.open(Pick::Latest).unwrap().is_none());
    for (step, loss) in [(1, 3.0), (2, 1.0), (3, 2.0), (4, 5.0)] {
        manager.save_with_metrics(step, &state(step), [("loss", loss)]).unwrap();
    }
    assert_eq!(manager.restore::<Value>(Best::lowest("loss")).unwrap().unwrap().tree, state(2));
    assert_eq!((numbers(folder), files_in(folder).len()), (vec![2, 4], 6));
    assert_eq!(treepack::load::<Value>(folder.join("step-00000004")).unwrap(), state(4));
    assert_fails(manager.save_with_metrics(3, &0, [("loss", 0.0)]), ErrorKind::Invalid, "there is a step 4");

    write(&folder.join("step-00000004/notes.txt"), b"mine");
    manager.remove(4).unwrap();
    assert_eq!((numbers(folder), named(folder, "notes").len(), named(folder, "tree").len()), (vec![2], 1, 1));
}

fn a_damaged_step_is_set_aside_and_its_data_stays(folder: &Path) {
    let mut manager = CheckpointOptions::new().keep_last(2).manager(folder).unwrap();
    (1..=2).try_for_each(|step| manager.save(step, &state(step))).and_then(|()| manager.wait()).unwrap();
    damage(&named(folder, "tree")[1]);
    let restored = manager.restore::<Value>(Pick::Latest).unwrap().unwrap();
    assert_eq!((restored.tree, restored.skipped[0].step), (state(1), 2));
    (2..=5).try_for_each(|step| manager.save(step, &state(step))).and_then(|()| manager.wait()).unwrap();
    assert_eq!((numbers(folder), named(folder, "tree").len()), (vec![4, 5], 3));
    assert_eq!(named(&restored.skipped[0].path, "tree").len(), 1);
}

fn a_reader_always_finds_a_whole_step(folder: &Path) {
    let mut manager = CheckpointOptions::new().keep_last(1).saves_in_flight(0).manager(folder).unwrap();
    manager.save(0, &state(0)).unwrap();
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended.load(Ordering::Relaxed) {
                let restored = CheckpointReader::new(folder).restore::<Value>(Pick::Latest).unwrap().unwrap();
                assert_eq!((restored.tree, restored.skipped.len()), (state(restored.step.number()), 0));
            }
        });
        let saved = (1..60).try_for_each(|step| manager.save(step, &state(step)));
        has_ended.store(true, Ordering::Relaxed);
        saved.unwrap();
    });
}

fn of_two_writers_only_one_has_a_step(folder: &Path) {
    let unlocked = || CheckpointOptions::new().lock(false).saves_in_flight(0).manager(folder).unwrap();
    let (mut first, mut second): (CheckpointManager, _) = (unlocked(), unlocked());
    first.save(1, &state(1)).unwrap();
    assert_fails(second.save(1, &state(2)), ErrorKind::Io, "saving step 1 failed");
    assert_eq!(second.restore::<Value>(Pick::Latest).unwrap().unwrap().tree, state(1));
}

fn of_two_managers_one_fails_and_no_durable_step_is_lost(folder: &Path) {
    let start = || CheckpointOptions::new().keep_last(2).saves_in_flight(0).manager(folder);
    let mut ahead = start().unwrap();
    let behind = start();
    (10..=12).try_for_each(|step| ahead.save(step, &state(step))).unwrap();
    assert_fails(behind.and_then(|mut behind| behind.save(1, &state(1))), ErrorKind::Io, "another manager");
    ahead.save(13, &state(13)).unwrap();
    drop(ahead);

    // Each saves numbers of its own, until it is stopped.
    let race = |first: u64| {
        let (mut durable, steps) = (Vec::new(), (first..60).step_by(2));
        let saved = start().and_then(|mut manager| {
            steps
                .into_iter()
                .try_for_each(|step| manager.save(step, &state(step)).map(|()| durable.push(step)))
        });
        (durable, saved)
    };
    let (one, other) = std::thread::scope(|scope| {
        let other = scope.spawn(|| race(21));
        (race(20), other.join().unwrap())
    });
    assert!(one.1.is_err() || other.1.is_err());
    let restored = CheckpointReader::new(folder).restore::<Value>(Pick::Latest).unwrap().unwrap();
    assert!(Some(&restored.step.number()) >= one.0.last().max(other.0.last()) && restored.skipped.is_empty());
    assert!(numbers(folder).into_iter().all(|step| CheckpointReader::new(folder).verify(step).unwrap()));
}

fn unchanged_arrays_are_shared_and_damage_to_them_is_not(folder: &Path) {
    let options = CheckpointOptions::new().keep_last(2).on_warning(drop);
    let save = |step| {
        let (mut manager, state) = (options.manager(folder).unwrap(), partly_frozen_at(step, 300_000));
        manager.save(step, &state).unwrap();
        let restored = manager.restore::<Value>(step).unwrap().unwrap();
        assert_eq!(restored.tree, state);
        let manifest: Value =
            treepack::from_slice(&read(&restored.step.path().join("manifest.json"))).unwrap();
        manifest["/arrays/1/written_at"].as_u64().unwrap()
    };
    options.manager(folder).unwrap().save(1, &partly_frozen_at(1, 300_000)).unwrap();
    assert_eq!([2, 3, 4, 5].map(save), [2, 3, 2, 3]);
    damage(&named(&folder.join("step-00000004"), "arrays")[1]);
    assert_eq!(save(6), 6);
}
