use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ndarray::{Array1, Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use treepack::ErrorKind::{Io, Unsupported};
use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack::{CheckpointManager, Compression, SaveOptions, Value};
use treepack_tests::{assert_fails, every_node, native};

use crate::faults::{FOLDER, options};
use crate::model::Model;
use crate::{folder_with, numbers, save_all, state};

#[test]
fn the_tree_is_an_ordinary_document_and_the_metrics_are_exact() {
    let folder = tempfile::tempdir().unwrap();
    let mut manager = CheckpointManager::new(folder.path().join("new/run")).unwrap();
    manager.save_with_metrics(u64::MAX, &every_node(), [("type", f64::NEG_INFINITY), ("é\n", 0.1)]).unwrap();
    let step = manager.open(Pick::Latest).unwrap().unwrap().step;
    let text = std::fs::read_to_string(step.path().join("tree.json")).unwrap();
    assert_eq!(
        (step.number(), step.bytes(), text.clone()),
        (u64::MAX, text.len() as u64, native(&every_node()))
    );
    assert_eq!(Vec::from_iter(step.metrics().values().copied()), [f64::NEG_INFINITY, 0.1]);
    assert!(step.saved_at().elapsed().unwrap() < Duration::from_secs(3600));
    assert_fails(treepack::open(folder.path().join("new/run")), Io, "give one of its steps");
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Training {
    #[serde(with = "treepack::ndarray")]
    weights: Array2<f32>,
    #[serde(with = "treepack::ndarray")]
    history: Vec<Array1<u8>>,
    from_a_file: Value,
}

#[test]
fn the_state_may_be_overwritten_as_soon_as_save_returns() {
    let (model, folder) = (Model::new(), tempfile::tempdir().unwrap());
    let mut manager = options(&model).keep_last(9).saves_in_flight(2).manager(FOLDER).unwrap();
    let mut training =
        Training { weights: Array2::zeros((600, 500).f()), history: Vec::new(), from_a_file: Value::Null };
    let mut saved = Vec::new();
    // In pairs that are both waiting, so that the later ones use the memory of the earlier.
    for pair in [[0, 1], [2, 3]] {
        let _gate = model.gate.lock();
        for step in pair {
            training.weights.fill(step as f32);
            training.history.insert(0, Array1::from_elem(20_000 * step as usize, step as u8));
            treepack::save(folder.path().join("a.json"), &state(step)).unwrap();
            training.from_a_file = treepack::open(folder.path().join("a.json")).unwrap();
            manager.save(step, &training).unwrap();
            saved.push(Training { from_a_file: state(step), ..training.clone() });
            std::fs::write(folder.path().join("a.json"), "").unwrap();
        }
        assert_eq!(manager.steps().unwrap().len() as u64, pair[0]);
        drop(_gate);
        manager.wait().unwrap();
    }
    assert!(
        (0..)
            .zip(saved)
            .all(|(step, saved)| manager.restore::<Training>(step).unwrap().unwrap().tree == saved)
    );
}

#[test]
fn a_save_waits_when_too_many_are_in_flight() {
    for in_flight in [0, 1, 3] {
        let model = Model::new();
        let (mut manager, gate) =
            (options(&model).saves_in_flight(in_flight).manager(FOLDER).unwrap(), model.gate.lock());
        let (report, returned) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || (0..5).for_each(|step| report.send(manager.save(step, &0).is_ok()).unwrap()));
            assert!(returned.iter().take(in_flight).all(|is_ok| is_ok));
            assert_eq!(
                returned.recv_timeout(Duration::from_millis(50)),
                Err(mpsc::RecvTimeoutError::Timeout)
            );
            drop(gate);
        });
        assert_eq!(returned.iter().count(), 5 - in_flight);
    }
}

#[test]
fn a_wait_with_a_timeout_gives_up_and_keeps_the_errors() {
    let model = Model::new();
    let (mut manager, gate) =
        (options(&model).saves_in_flight(2).manager(FOLDER).unwrap(), model.gate.lock());
    let next = model.log().operations;
    model.log().failing = Some((next + 3..next + 4, io::ErrorKind::StorageFull));
    manager.save(1, &0).and_then(|()| manager.save(2, &0)).unwrap();
    assert!(!manager.wait_for_in_flight(1, Duration::from_millis(10)).unwrap());
    assert!(manager.wait_for_in_flight(2, Duration::ZERO).unwrap());
    drop(gate);
    assert!(manager.wait_for_in_flight(0, Duration::MAX).unwrap());
    assert_fails(manager.wait(), Io, "saving step 1 failed");
    assert_eq!(manager.last_durable(), Some(2));
}

#[test]
fn an_error_comes_out_of_the_next_save_or_wait_or_is_reported() {
    let (model, reported) = (Model::new(), Arc::new(Mutex::new(Vec::new())));
    let report = reported.clone();
    let mut manager = options(&model)
        .on_uncollected_error(move |error| report.lock().unwrap().push(error.to_string()))
        .manager(FOLDER)
        .unwrap();
    let fail_once = || {
        let next = model.log().operations;
        model.log().failing = Some((next..next + 1, io::ErrorKind::StorageFull));
    };
    fail_once();
    manager.save(1, &0).unwrap();
    assert_fails(manager.save(2, &0), Io, "saving step 1 failed");
    manager.wait().unwrap();
    assert_eq!(manager.steps().unwrap()[0].number(), 2);

    fail_once();
    manager.save(3, &0).unwrap();
    assert_eq!(manager.open(Pick::Latest).unwrap().unwrap().step.number(), 2);
    assert_fails(manager.wait(), Io, "saving step 3 failed");
    assert_eq!(manager.last_durable(), Some(2));
    save_all(&mut manager, [3]);

    fail_once();
    manager.save(4, &0).unwrap();
    drop(manager);
    assert!(matches!(&reported.lock().unwrap()[..], [only] if only.contains("saving step 4 failed")));
}

#[test]
fn a_second_manager_is_refused_until_the_first_is_dropped() {
    let folder = folder_with([]);
    let mut first = CheckpointManager::new(&folder).unwrap();
    first.save(1, &state(1)).unwrap();
    assert_fails(CheckpointManager::new(&folder), Io, "another manager is writing to this folder");
    drop(first);
    assert_eq!(CheckpointManager::new(&folder).unwrap().steps().unwrap().len(), 1);
    let compressed = SaveOptions::new().compression(Compression::Gzip);
    assert_fails(
        CheckpointOptions::new().save_options(compressed).manager(&folder),
        Unsupported,
        "compressed",
    );
}

#[test]
fn the_only_thread_of_a_pool_may_save_and_wait() {
    let (folder, pool) = (folder_with([]), rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let mut manager = CheckpointManager::new(&folder).unwrap();
    pool.install(|| manager.save(1, &treepack_tests::state_at(1, 3 << 20)).and_then(|()| manager.wait()))
        .unwrap();
    assert_eq!(numbers(&folder), [1]);
}

#[test]
fn opening_listing_and_saving_read_no_tree() {
    let model = Model::new();
    save_all(&mut options(&model).keep_last(20).manager(FOLDER).unwrap(), 0..25);
    assert_eq!(options(&model).manager(FOLDER).unwrap().steps().unwrap().len(), 20);
    assert!(model.log().opened.iter().all(|name| name.ends_with("manifest.json")));
}

#[test]
fn others_files_in_the_way_stop_no_save() {
    let folder = folder_with([1, 2]);
    let theirs = ["step-00000002/eval.txt", "step-00000003/sample.png", ".treepack-saving/.nfs0001"]
        .map(|name| folder.path().join(name));
    for file in &theirs {
        std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, "")).unwrap();
    }
    let mut manager = CheckpointManager::new(&folder).unwrap();
    manager.remove(2).unwrap();
    save_all(&mut manager, [2, 3]);
    assert!((1..=3).all(|step| manager.open(step).unwrap().unwrap().tree == state(step)));
    assert!(theirs.iter().all(|file| file.exists()));
    assert_fails(
        CheckpointManager::new(theirs[0].parent().unwrap()),
        treepack::ErrorKind::Invalid,
        "this is a step",
    );
}
