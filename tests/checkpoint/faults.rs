//! Every operation failed in turn, and the power cut before each.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, mpsc};

use treepack::Value;
use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack_store::{Storage, WriteMode};
use treepack_tests::{partly_frozen_at, short_or_full};

use crate::model::{Image, Model};

pub const FOLDER: &str = "/runs/a";

/// Each array is in a file of arrays, and the later steps share one.
fn state(step: u64) -> Value {
    partly_frozen_at(step, 4096)
}

pub fn options(model: &Arc<Model>) -> CheckpointOptions {
    CheckpointOptions::new().keep_last(1).storage(model.clone())
}

/// What a run has been told: each step that is durable with the number of operations by then, and the errors.
#[derive(Default)]
struct Told {
    durable: Vec<(usize, u64)>,
    errors: Vec<treepack::Error>,
}

/// In which the folder of step 3 has someone else's file already, beside step 0.
fn with_a_guest() -> Arc<Model> {
    let (model, step) = (Model::new(), Path::new(FOLDER).join("step-00000003"));
    options(&model).saves_in_flight(0).manager(FOLDER).unwrap().save(0, &state(0)).unwrap();
    model.create_folder(&step).unwrap();
    model.create(&step.join("sample.png"), WriteMode::InPlace).unwrap().commit().unwrap();
    step.ancestors().for_each(|folder| model.sync_folder(folder).unwrap());
    Model::of(model.image())
}

/// Starts twice, and carries on after any error.
fn run(model: &Arc<Model>) -> Told {
    let (mut told, (warn, warnings)) = (Told::default(), mpsc::channel());
    let options = options(model).on_warning(move |problem| warn.send(problem).unwrap());
    for steps in [1..4, 4..6] {
        let Some(mut manager) = options.manager(FOLDER).map_err(|error| told.errors.push(error)).ok() else {
            continue;
        };
        told.errors.extend(manager.restore::<Value>(Pick::Latest).err());
        for step in steps {
            match manager.save(step, &state(step)).and_then(|()| manager.wait()) {
                Ok(()) => told.durable.push((model.log().operations, step)),
                Err(error) => told.errors.push(error),
            }
        }
    }
    told.errors.extend(warnings.try_iter());
    told
}

/// What is wrong with starting again from this, when a step at least as late as `durable` must be there.
fn fault_in(image: Image, durable: Option<u64>) -> Option<String> {
    let model = Model::of(image);
    let check = || {
        let mut manager = options(&model).manager(FOLDER)?;
        let resumed = manager.restore::<Value>(Pick::Latest)?.map(|restored| restored.step.number());
        let mut is_sound = resumed >= durable;
        for step in manager.steps()? {
            is_sound &= manager.restore::<Value>(step.number())?.unwrap().tree == state(step.number());
        }
        let next = resumed.map_or(0, |step| step + 1);
        manager.save(next, &state(next)).and_then(|()| manager.wait())?;
        let mut left = model.list(Path::new(FOLDER)).unwrap();
        let has_guest =
            |name: &str| model.open(&Path::new(FOLDER).join(name).join("sample.png"), None).is_ok();
        left.retain(|entry| !has_guest(&entry.name) || entry.name == format!("step-{next:08}"));
        treepack::Result::Ok(
            (!is_sound || left.len() != 1)
                .then(|| format!("resumed from {resumed:?}, not {durable:?}, and left {left:?}")),
        )
    };
    check().unwrap_or_else(|error: treepack::Error| Some(error.to_string()))
}

/// The first fault that a power cut would show now, or before any operation of the model's history.
fn fault_after_a_power_cut(model: &Model, told: &Told) -> Option<String> {
    let history = model.log().history.take();
    let (history, now) = (history.unwrap_or_default(), model.log().operations);
    let mut tried = HashSet::new();
    history.into_iter().enumerate().chain([(now, model.image())]).find_map(|(done, image)| {
        let durable = told.durable.iter().rfind(|(operations, _)| *operations <= done).map(|(_, step)| *step);
        let images = image.after_power_cuts().into_iter();
        let fault = images
            .filter(|image| tried.insert((image.fingerprint(0), durable)))
            .find_map(|image| fault_in(image, durable))?;
        Some(format!("after {done} operations: {fault}"))
    })
}

#[test]
fn a_power_cut_at_any_moment_loses_no_durable_step_and_leaves_no_damaged_one() {
    for model in [Model::new(), with_a_guest()].into_iter().take(short_or_full(1, 2)) {
        model.log().history = Some(Vec::new());
        let told = run(&model);
        assert!(told.errors.is_empty() && told.durable.len() == 5);
        assert_eq!(fault_after_a_power_cut(&model, &told), None);
    }
}

#[test]
#[ignore = "a long check, for tests/run --full"]
fn the_model_notices_each_kind_of_sync_that_is_left_out() {
    for prefix in [".treepack-saving", "step-", "a", "runs"] {
        let model = if prefix == "step-" { with_a_guest() } else { Model::new() };
        model.log().history = Some(Vec::new());
        model.log().unsynced_prefix = Some(prefix);
        assert!(fault_after_a_power_cut(&model, &run(&model)).is_some(), "{prefix}");
    }
}

#[test]
fn each_operation_can_fail_with_an_error_for_the_caller_and_nothing_lost() {
    fail_each_operation(Model::new);
    fail_each_operation(with_a_guest);
}

fn fail_each_operation(new_model: fn() -> Arc<Model>) {
    let whole = new_model();
    run(&whole);
    let operations = whole.log().operations;
    assert!(operations > 100);
    for first in (0..operations).step_by(short_or_full(13, 1)) {
        for (kind, end) in [(ErrorKind::StorageFull, usize::MAX), (ErrorKind::Other, first + 1)] {
            let model = new_model();
            model.log().failing = Some((first..end, kind));
            let told = run(&model);
            let is_the_cause =
                |error: &treepack::Error| error.io_error().is_some_and(|cause| cause.kind() == kind);
            // A file that cannot be shared is written. The next test has the reads of a restore.
            let may_be_silent = model.log().on_arrays.contains(&first);
            let is_told = (!told.errors.is_empty() || (may_be_silent && told.durable.len() == 5))
                && told.errors.iter().all(|error| is_the_cause(error) && error.file().is_some());
            assert!(is_told, "operation {first}: {:?}", told.errors);
            // One failure costs at most the saves of one start.
            assert!(end == usize::MAX || told.durable.len() >= 2);
            assert_eq!(fault_after_a_power_cut(&model, &told), None, "operation {first}");
        }
    }
}

#[test]
fn a_step_that_is_out_of_reach_is_an_error_and_no_reason_to_go_back() {
    let model = Model::new();
    let mut manager = options(&model).keep_last(9).manager(FOLDER).unwrap();
    [1, 2]
        .into_iter()
        .try_for_each(|step| manager.save(step, &state(step)))
        .and_then(|()| manager.wait())
        .unwrap();
    let before = model.log().operations;
    manager.open(Pick::Latest).unwrap();
    let operations = model.log().operations - before;
    for failing in 0..operations {
        let at = model.log().operations + failing;
        model.log().failing = Some((at..at + 1, ErrorKind::PermissionDenied));
        assert_eq!(
            manager.open(Pick::Latest).unwrap_err().io_error().unwrap().kind(),
            ErrorKind::PermissionDenied
        );
    }
    assert_eq!(manager.steps().unwrap().len(), 2);
}
