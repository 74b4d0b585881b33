//! Mounted buckets, NFS, overlayfs and file systems with no locks, by their rules.

use std::path::Path;
use std::sync::{Arc, Barrier, Once};
use std::time::Duration;

use treepack::ErrorKind::{Invalid, Io};
use treepack::checkpoint::{CheckpointOptions, Pick, Rank};
use treepack::{CheckpointManager, LoadOptions, SaveOptions, Value};
use treepack_store::Storage;
use treepack_tests::{assert_fails, partly_frozen_at};

use crate::faults::FOLDER;
use crate::model::Model;
use crate::mount::{Mount, Rules};

fn state(step: u64) -> Value {
    partly_frozen_at(step, 4096)
}

/// Each call is another host.
fn host(model: &Arc<Model>, rules: Rules) -> CheckpointOptions {
    CheckpointOptions::new()
        .keep_last(1)
        .storage(Mount::new(model, rules))
        .on_warning(|problem| panic!("{problem}"))
}

fn save(manager: &mut CheckpointManager, step: u64) -> treepack::Result<()> {
    manager.save(step, &state(step)).and_then(|()| manager.wait())
}

fn latest(options: &CheckpointOptions) -> Value {
    options.reader(FOLDER).restore(Pick::Latest).unwrap().unwrap().tree
}

fn names(model: &Model) -> Vec<String> {
    let names = model.list(Path::new(FOLDER)).unwrap().into_iter().map(|entry| entry.name);
    names.filter(|name| name != ".treepack-writers").collect()
}

#[test]
fn a_process_and_a_job_save_and_resume_under_each_set_of_rules() {
    for rules in [Rules::Bucket, Rules::BucketWithRenames, Rules::Nfs, Rules::NoLocks] {
        let (model, timeout) = (Model::new(), Duration::from_secs(20));
        let mut alone = host(&model, rules.clone()).manager(FOLDER).unwrap();
        (1..=3).try_for_each(|step| save(&mut alone, step)).unwrap();
        drop(alone);
        std::thread::scope(|scope| {
            for rank in 0..2 {
                let options = host(&model, rules.clone()).rank(Rank::new(rank, 2, "a")).rank_timeout(timeout);
                scope.spawn(move || {
                    // So that each has looked for the other's messages before they are there.
                    let lag =
                        |step: u64| std::thread::sleep(Duration::from_millis((step + rank as u64) % 2 * 50));
                    let mut manager = options.manager(FOLDER).unwrap();
                    lag(3);
                    assert_eq!(manager.restore::<Value>(Pick::Latest).unwrap().unwrap().tree, state(3));
                    (4..=6).inspect(|&step| lag(step)).try_for_each(|step| save(&mut manager, step)).unwrap();
                });
            }
        });
        assert_eq!(latest(&host(&model, rules.clone())), state(6));
        assert_eq!(names(&model), ["step-00000006"], "{rules:?}");
    }
}

#[test]
fn ranks_on_one_mount_wait_for_the_files_that_are_still_open() {
    let options = host(&Model::new(), Rules::Bucket);
    let mut team =
        [0, 1, 2].map(|rank| options.clone().rank(Rank::new(rank, 3, "a")).manager(FOLDER).unwrap());
    for step in 1..=5 {
        team.iter_mut().for_each(|manager| manager.save(step, &state(step)).unwrap());
        team.iter_mut().for_each(|manager| manager.wait().unwrap());
    }
    assert_eq!(latest(&options), state(5));
}

#[test]
fn on_a_mounted_bucket_an_attempt_that_is_used_again_is_refused() {
    let options = host(&Model::new(), Rules::BucketWithRenames).rank_timeout(Duration::from_millis(20));
    let start = || save(&mut options.clone().rank(Rank::new(0, 2, "a")).manager(FOLDER).unwrap(), 1);
    assert_fails(start(), Io, "no shard from rank 1");
    assert_fails(start(), Invalid, "the same attempt");
}

#[test]
fn on_a_mounted_bucket_a_kill_at_any_moment_leaves_a_whole_step() {
    let model = Model::new();
    let mut manager = host(&model, Rules::Bucket).manager(FOLDER).unwrap();
    save(&mut manager, 1).unwrap();
    model.log().history = Some(Vec::new());
    save(&mut manager, 2).unwrap();
    let history = model.log().history.take().unwrap();
    for model in history.into_iter().map(Model::of) {
        let mut manager = host(&model, Rules::Bucket).manager(FOLDER).unwrap();
        let restored = manager.restore::<Value>(Pick::Latest).unwrap().unwrap();
        assert_eq!((restored.tree, restored.skipped.len()), (state(restored.step.number()), 0));
        (restored.step.number() + 1..=4).try_for_each(|step| save(&mut manager, step)).unwrap();
        assert_eq!(names(&model), ["step-00000004"]);
    }
}

#[test]
fn on_nfs_a_step_that_is_open_goes_once_it_is_closed() {
    let model = Model::new();
    let mut manager = host(&model, Rules::Nfs).manager(FOLDER).unwrap();
    save(&mut manager, 1).unwrap();
    let opened = manager.open(1).unwrap().unwrap().tree;
    save(&mut manager, 2).unwrap();
    assert_eq!((&opened, names(&model).len()), (&state(1), 2));
    drop(opened);
    save(&mut manager, 3).unwrap();
    assert_eq!(names(&model), ["step-00000003"]);
}

#[test]
fn on_nfs_a_reader_whose_step_another_host_removes_takes_the_next() {
    let model = Model::new();
    let mut manager = host(&model, Rules::Nfs).manager(FOLDER).unwrap();
    save(&mut manager, 1).unwrap();
    let reader = host(&model, Rules::Nfs).reader(FOLDER);
    let restored = reader.restore_with(Pick::Latest, LoadOptions::new(), |tree, step| {
        if step.number() == 1 {
            save(&mut manager, 2).unwrap();
        }
        treepack::to_vec(&tree)
    });
    let restored = restored.unwrap().unwrap();
    assert!(restored.tree == treepack::to_vec(&state(2)).unwrap() && restored.skipped.is_empty());
}

#[test]
fn with_no_locks_a_second_writer_is_still_kept_out() {
    let model = Model::new();
    let mut first = host(&model, Rules::NoLocks).manager(FOLDER).unwrap();
    assert_fails(host(&model, Rules::NoLocks).manager(FOLDER), Io, "another manager is writing");
    save(&mut first, 1).unwrap();
    drop(first);
    save(&mut host(&model, Rules::NoLocks).manager(FOLDER).unwrap(), 2).unwrap();
}

#[test]
fn with_no_locks_a_displaced_writer_leaves_the_new_ones_files() {
    let model = Model::new();
    // Its save stops in the middle, from one wait at the barrier until the next.
    let stalling = || {
        let (barrier, once) = (Arc::new(Barrier::new(2)), Once::new());
        let own = barrier.clone();
        let stall = move |done, _| {
            if done > 0 {
                once.call_once(|| _ = (own.wait(), own.wait()));
            }
        };
        let options = host(&model, Rules::NoLocks).save_options(SaveOptions::new().progress(stall));
        let mut manager = options.manager(FOLDER).unwrap();
        manager.save(1, &state(1)).unwrap();
        barrier.wait();
        (manager, barrier)
    };
    let (mut old, old_barrier) = stalling();
    let claims = Path::new(FOLDER).join(".treepack-writers");
    model
        .list(&claims)
        .unwrap()
        .iter()
        .for_each(|claim| model.remove_file(&claims.join(&claim.name)).unwrap());
    let (mut new, new_barrier) = stalling();
    old_barrier.wait();
    let displaced = old.wait();
    new_barrier.wait();
    new.wait().unwrap();
    assert!(displaced.is_err());
    assert_eq!(latest(&host(&model, Rules::NoLocks)), state(1));
}

#[test]
#[ignore = "a long check, for tests/run --full"]
fn with_no_locks_a_writer_that_has_died_is_waited_out() {
    let model = Model::new();
    let mut first = host(&model, Rules::NoLocks).manager(FOLDER).unwrap();
    save(&mut first, 1).unwrap();
    let after_a_kill = host(&Model::of(model.image()), Rules::NoLocks);
    save(&mut after_a_kill.manager(FOLDER).unwrap(), 2).unwrap();
    assert_eq!(latest(&after_a_kill), state(2));
}

#[test]
fn steps_from_an_overlays_image_are_set_aside_and_removed() {
    let model = Model::new();
    let mut builder = host(&model, Rules::NoLocks).keep_last(2).manager(FOLDER).unwrap();
    (1..=2).try_for_each(|step| save(&mut builder, step)).unwrap();
    drop(builder);
    model.remove_file(&Path::new(FOLDER).join("step-00000002/tree.json")).unwrap();

    let mut manager = host(&model, Rules::Overlay(model.image())).manager(FOLDER).unwrap();
    assert_eq!(manager.restore::<Value>(Pick::Latest).unwrap().unwrap().tree, state(1));
    (2..=3).try_for_each(|step| save(&mut manager, step)).unwrap();
    assert_eq!(names(&model), ["damaged-step-00000002", "step-00000003"]);
}
