use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick};

use crate::{folder_with, save_all, state};

#[test]
fn readers_always_find_a_good_step_while_steps_come_and_go() {
    let (folder, is_over) = (folder_with([0]), AtomicBool::new(false));
    let reader = CheckpointReader::new(&folder);
    let first = reader.open(0).unwrap().unwrap().tree;
    let read = |pick: Pick| {
        let mut last = 0;
        while !is_over.load(Relaxed) {
            assert!(!reader.steps().unwrap().is_empty());
            let restored = reader.open(pick.clone()).unwrap().unwrap();
            assert!(restored.skipped.is_empty() && restored.step.number() >= last);
            last = restored.step.number();
            assert_eq!(restored.tree, state(last));
            reader.verify(last).unwrap();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| read(Pick::Latest));
        scope.spawn(|| read(Best::highest("loss").into()));
        let saving = scope
            .spawn(|| save_all(&mut CheckpointOptions::new().keep_last(1).manager(&folder).unwrap(), 1..300));
        let saved = saving.join();
        is_over.store(true, Relaxed);
        saved.unwrap();
    });
    assert!(first == state(0) && !reader.verify(0).unwrap());
}
