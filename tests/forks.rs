//! A manager's lock and snapshot, and the children that its process forks.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use treepack::ErrorKind;
use treepack::checkpoint::{CheckpointManager, Pick};
use treepack_tests::assert_fails;

/// Gives the child the state, and the parent its own copy back.
#[allow(unsafe_code)]
fn fork<T>(state: T, child: impl FnOnce(T)) -> (Pid, T) {
    // SAFETY: this program has one test, so no other thread is at work, and the child never returns.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    match Pid::from_raw(pid) {
        Some(pid) => (pid, state),
        None => unsafe { libc::_exit(catch_unwind(AssertUnwindSafe(|| child(state))).is_err().into()) },
    }
}

fn exit_status(pid: Pid) -> Option<i32> {
    waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap().1.exit_status()
}

#[track_caller]
fn assert_locked(folder: &Path) {
    assert_fails(CheckpointManager::new(folder).map(drop), ErrorKind::Io, "another manager");
}

fn a_killed_trainers_worker_does_not_hold_the_lock(folder: &Path) {
    let ((mut is_ready, ready), (mut is_over, over)) = (pipe().unwrap(), pipe().unwrap());
    let (trainer, (over, ready)) = fork((over, ready), |(over, mut ready)| {
        drop(over);
        let mut manager = CheckpointManager::new(folder).unwrap();
        manager.save(1, &7).and_then(|()| manager.wait()).unwrap();
        fork((), |()| {
            ready.write_all(b"!").unwrap();
            assert_eq!(is_over.read(&mut [0]).unwrap(), 0);
        });
        assert_eq!(is_over.read(&mut [0]).unwrap(), 0);
    });
    drop(ready);
    is_ready.read_exact(&mut [0]).unwrap();
    assert_locked(folder);
    kill_process(trainer, Signal::KILL).unwrap();
    assert_eq!(exit_status(trainer), None);
    let restored = CheckpointManager::new(folder).unwrap().restore::<u8>(Pick::Latest).unwrap();
    assert_eq!(restored.unwrap().tree, 7);
    drop(over);
}

fn a_child_can_neither_use_the_manager_nor_free_its_lock(folder: &Path) {
    let mut manager = CheckpointManager::new(folder).unwrap();
    // Not collected, so a child that waited for it would wait for ever.
    manager.save(2, &8).unwrap();
    while manager.last_durable().is_none() {
        std::thread::yield_now();
    }
    let (child, mut manager) = fork(manager, |mut manager| {
        assert_fails(manager.save(3, &9), ErrorKind::Invalid, "forked from");
        assert_fails(manager.remove(1), ErrorKind::Invalid, "forked from");
        let _own = CheckpointManager::new(folder.join("other")).unwrap();
        drop(manager);
        assert_locked(folder);
        assert_locked(&folder.join("other"));
    });
    assert_eq!(exit_status(child), Some(0));
    assert_locked(folder);
    manager.save(3, &9).and_then(|()| manager.wait()).unwrap();
}

/// Version 0.1.0 takes a plain `flock`.
fn it_excludes_earlier_versions_and_outlasts_a_copy_of_the_folder(folder: &Path) {
    let open = || File::open(folder.join(".treepack-lock")).unwrap();
    let manager = CheckpointManager::new(folder).unwrap();
    drop(open());
    assert_eq!(flock(open(), FlockOperation::NonBlockingLockExclusive), Err(rustix::io::Errno::WOULDBLOCK));
    drop(manager);
    let earlier = open();
    flock(&earlier, FlockOperation::NonBlockingLockExclusive).unwrap();
    assert_locked(folder);
}

fn anonymous_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = status.lines().find(|line| line.starts_with("Anonymous:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

fn a_worker_inherits_no_snapshot_and_all_else(folder: &Path) {
    #[derive(serde::Serialize)]
    struct State(#[serde(with = "treepack::vec")] Vec<Vec<u8>>);
    let (state, before) = (State(vec![vec![7; 2 << 20]; 32]), anonymous_mib());
    let mut manager = CheckpointManager::new(folder).unwrap();
    manager.save(1, &state).and_then(|()| manager.wait()).unwrap();
    assert!(anonymous_mib() >= before + 60);
    assert_eq!(exit_status(fork((), |()| assert!(anonymous_mib() < before + 24)).0), Some(0));

    // The allocator may give out the snapshot's memory again.
    drop(manager);
    let later = vec![vec![7u8; 2 << 20]; 32];
    assert_eq!(exit_status(fork((), |()| assert!(later == state.0)).0), Some(0));
}

#[test]
fn only_the_managers_own_process_holds_the_lock() {
    let folder = tempfile::tempdir().unwrap();
    a_killed_trainers_worker_does_not_hold_the_lock(folder.path());
    a_child_can_neither_use_the_manager_nor_free_its_lock(folder.path());
    it_excludes_earlier_versions_and_outlasts_a_copy_of_the_folder(folder.path());
    a_worker_inherits_no_snapshot_and_all_else(tempfile::tempdir().unwrap().path());
}
