use std::fs;
use std::sync::mpsc;

use treepack::ErrorKind::{Checksum, Invalid, Mismatch};
use treepack::Value;
use treepack::checkpoint::{Best, CheckpointOptions};
use treepack_tests::assert_fails;

use crate::faults::FOLDER;
use crate::model::Model;
use crate::{folder_with, names, numbers, save_all, state};

#[test]
fn a_step_stays_if_any_rule_keeps_it() {
    let losses = [0.5, f64::NAN, 0.1, f64::INFINITY, 0.1, -f64::NAN, 0.3, 0.9];
    let new = CheckpointOptions::new;
    for (options, kept) in [
        (new(), &[0, 1, 2, 3, 4, 5, 6, 7][..]),
        (new().keep_last(2), &[6, 7]),
        (new().keep_last(0), &[7]),
        (new().keep_every(3), &[0, 3, 6, 7]),
        (new().keep_best(1, Best::lowest("loss")), &[4, 7]),
        (new().keep_best(7, Best::highest("loss")), &[0, 2, 3, 4, 6, 7]),
        (
            new()
                .keep_best(2, Best::lowest("loss"))
                .keep_best(1, Best::highest("loss"))
                .keep_last(2)
                .keep_every(5),
            &[0, 2, 3, 4, 5, 6, 7],
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        // A new manager each time, so that the rules hold across restarts.
        for (step, loss) in (0..).zip(losses) {
            options
                .manager(&folder)
                .unwrap()
                .save_with_metrics(step, &state(step), [("loss", loss)])
                .unwrap();
        }
        assert_eq!(numbers(&folder), kept, "{options:?}");
        assert_eq!(names(&folder).split(' ').count(), kept.len());
    }
}

#[test]
fn a_misspelt_metric_costs_no_step() {
    let folder = folder_with([1, 2]);
    let mut manager = CheckpointOptions::new().keep_best(1, Best::lowest("Loss")).manager(&folder).unwrap();
    assert_fails(
        manager.save_with_metrics(3, &state(3), [("loss", 0.0)]),
        Invalid,
        "\"Loss\", which this save lacks",
    );
    manager.save_with_metrics(3, &state(3), [("Loss", 0f32)]).and_then(|()| manager.wait()).unwrap();
    assert_eq!(numbers(&folder), [1, 2, 3]);
}

#[test]
fn what_others_have_put_in_the_folder_is_never_touched() {
    let (folder, other_run) = (folder_with([2, 3]), folder_with([1]));
    let theirs = [
        "notes.txt",
        "step-00000000",
        "step-7/tree.json",
        "step-00000002/tree.npz",
        "step-00000002/eval/a",
        "step-00000099/log",
    ];
    for file in theirs.map(|name| folder.path().join(name)) {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "theirs")).unwrap();
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(other_run.path().join("step-00000001"), folder.path().join("step-00000001"))
        .unwrap();
    for step in [4, 5] {
        save_all(&mut CheckpointOptions::new().keep_last(1).manager(&folder).unwrap(), [step]);
    }
    assert!(theirs.iter().all(|name| fs::read(folder.path().join(name)).unwrap() == b"theirs"));
    assert_eq!(
        (names(folder.path().join("step-00000002")), numbers(&other_run)),
        (".removed-manifest.json eval tree.npz".to_owned(), vec![1])
    );
    let reader = CheckpointOptions::new().reader(&folder);
    assert!(
        reader.open(Best::highest("loss")).unwrap().unwrap().skipped.iter().all(|skipped| skipped.step == 99)
    );
}

#[test]
fn a_best_step_that_has_since_been_lost_does_not_take_the_place_of_the_next() {
    let folder = folder_with([]);
    let mut manager = CheckpointOptions::new().keep_best(1, Best::lowest("loss")).manager(&folder).unwrap();
    save_all(&mut manager, [1, 2]);
    fs::write(folder.path().join("step-00000001/manifest.json"), "").unwrap();
    save_all(&mut manager, [3]);
    assert_eq!(numbers(&folder), [2, 3]);
}

#[test]
fn a_step_that_is_damaged_does_not_take_the_place_of_a_good_one() {
    let folder = folder_with([1, 2]);
    fs::write(folder.path().join("step-00000002/manifest.json"), "").unwrap();
    save_all(&mut CheckpointOptions::new().keep_last(2).manager(&folder).unwrap(), [3]);
    assert_eq!(names(&folder), "step-00000001 step-00000002 step-00000003");
}

#[test]
fn going_back_takes_removing_the_later_steps_and_the_last_good_one_never_goes() {
    let folder = folder_with([1, 2, 3]);
    let mut manager = CheckpointOptions::new().manager(&folder).unwrap();
    for step in [2, 3] {
        assert_fails(manager.save(step, &0), Invalid, "since there is a step 3");
    }
    manager.remove(3).and_then(|()| manager.remove(2)).unwrap();
    assert_fails(manager.remove(2), Mismatch, "no step 2");
    save_all(&mut manager, [2]);
    fs::write(folder.path().join("step-00000001/tree.json"), "").unwrap();
    assert_fails(manager.remove(2), Invalid, "no good step would be left");
}

#[test]
fn a_save_costs_as_many_operations_among_many_steps_as_among_few() {
    let new = CheckpointOptions::new;
    for options in [
        new().keep_last(2).keep_every(2),
        new().keep_last(1000),
        new().keep_best(2, Best::highest("loss")).keep_every(2),
    ] {
        let model = Model::new();
        let mut manager = options.storage(model.clone()).manager(FOLDER).unwrap();
        let operations = |step| {
            let before = model.log().operations;
            save_all(&mut manager, [step]);
            model.log().operations - before
        };
        let counts = Vec::from_iter((0..42).map(operations));
        assert_eq!(counts[10..12], counts[40..42]);
        assert!(manager.steps().unwrap().len() > 20);
    }
}

#[test]
fn a_step_that_a_restore_has_found_damaged_does_not_take_the_place_of_a_good_one() {
    let folder = folder_with([]);
    let mut manager = CheckpointOptions::new().keep_last(2).manager(&folder).unwrap();
    save_all(&mut manager, [1, 2]);
    let tree = folder.path().join("step-00000002/tree.json");
    fs::write(&tree, vec![b' '; fs::read(&tree).unwrap().len()]).unwrap();
    assert_fails(manager.restore::<Value>(2), Checksum, "the data is damaged");
    save_all(&mut manager, [3]);
    assert_eq!(numbers(&folder), [1, 2, 3]);
    save_all(&mut manager, [4]);
    assert_eq!(numbers(&folder), [2, 3, 4]);
}

#[test]
fn a_save_without_the_metric_is_kept_only_by_the_other_rules() {
    let (folder, options) =
        (folder_with([]), CheckpointOptions::new().keep_best(1, Best::lowest("score")).keep_every(5));
    CheckpointOptions::new().manager(&folder).unwrap().save(1, &"from before the rule").unwrap();
    for step in 2..=8 {
        let metrics = match step {
            3 => &[("score", 0.5)][..],
            6 => &[("loss", 0.1)],
            _ => &[],
        };
        options.manager(&folder).unwrap().save_with_metrics(step, &0, metrics.iter().copied()).unwrap();
    }
    assert_eq!(numbers(&folder), [1, 3, 5, 8]);
    assert!(options.reader(&folder).steps().unwrap()[3].metrics().is_empty());
}

#[test]
#[cfg(unix)]
fn what_cannot_be_read_or_removed_is_reported_once_and_stops_nothing() {
    let (folder, (warn, warnings)) = (folder_with([1, 2, 3]), mpsc::channel());
    let [manifest, obstacle] = ["step-00000001/manifest.json", "step-00000002/.removed-manifest.json"]
        .map(|name| folder.path().join(name));
    fs::remove_file(&manifest).and_then(|()| std::os::unix::fs::symlink(&manifest, &manifest)).unwrap();
    fs::create_dir(&obstacle).unwrap();
    let options =
        CheckpointOptions::new().keep_last(1).on_warning(move |problem| warn.send(problem).unwrap());
    let mut manager = options.manager(&folder).unwrap();
    save_all(&mut manager, [4, 5, 6]);
    assert_eq!(names(&folder), "step-00000001 step-00000002 step-00000006");
    let reported = Vec::from_iter(warnings.try_iter().map(|problem| problem.to_string()));
    assert!(
        reported.len() == 2 && reported[0].contains("step-00000001/manifest.json: an old step is left"),
        "{reported:?}"
    );
    assert!(reported[1].contains("step-00000002/manifest.json: removing old steps failed"), "{reported:?}");

    let listed = options.reader(&folder).all_steps().unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|(number, step)| (*number, step.is_ok()))),
        [(1, false), (2, true), (6, true)]
    );

    fs::remove_dir(obstacle).unwrap();
    save_all(&mut manager, [7]);
    assert_eq!(names(&folder), "step-00000001 step-00000007");
}
