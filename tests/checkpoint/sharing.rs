//! Unchanged arrays, which steps share.
#![cfg(unix)]

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick, Step};
use treepack::{Array, Value};
use treepack_tests::noise;

use crate::faults::FOLDER;
use crate::model::Model;
use crate::{flip, numbers};

const FROZEN: usize = 200_000;

fn state(step: u64) -> Value {
    let [first, last] = [1, 2].map(|seed| Array::from(noise(FROZEN / 2, seed)));
    Value::dict([("first", first), ("head", Array::from(noise(5000, step + 10))), ("last", last)])
}

fn save(options: &CheckpointOptions, folder: impl AsRef<Path>, steps: std::ops::Range<u64>) {
    let mut manager = options.manager(folder).unwrap();
    steps
        .into_iter()
        .try_for_each(|step| manager.save(step, &state(step)))
        .and_then(|()| manager.wait())
        .unwrap();
}

fn inodes(step: &Step) -> HashSet<u64> {
    fs::read_dir(step.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().ino()).collect()
}

fn frozen_file(folder: &Path, step: u64) -> PathBuf {
    let files =
        fs::read_dir(folder.join(format!("step-{step:08}"))).unwrap().map(|entry| entry.unwrap().path());
    files.max_by_key(|file| file.metadata().unwrap().len()).unwrap()
}

#[test]
fn from_the_fifth_step_on_only_what_changed_is_written_even_after_a_restart() {
    let new = CheckpointOptions::new;
    for options in
        [new(), new().keep_last(1), new().keep_last(2).saves_in_flight(0), new().keep_last(3).compress(true)]
    {
        let model = Model::new();
        let options = options.storage(model.clone());
        save(&options, FOLDER, 1..5);
        model.log().bytes_written = 0;
        [5..8, 8..9, 9..10].into_iter().for_each(|steps| save(&options, FOLDER, steps));
        let written = model.log().bytes_written;
        assert!(written < 5 * 12_000, "{written} bytes with {options:?}");
        let reader = options.reader(FOLDER);
        for step in reader.steps().unwrap().iter().map(Step::number) {
            assert_eq!(reader.restore::<Value>(step).unwrap().unwrap().tree, state(step));
        }
    }
}

#[test]
fn the_two_newest_steps_never_share_a_file_whatever_the_rules() {
    let new = CheckpointOptions::new;
    let best = || new().keep_best(1, Best::lowest("loss"));
    for options in
        [new(), new().keep_last(1), new().keep_last(2), new().keep_every(4), best(), best().keep_last(2)]
    {
        let (folder, mut shared) = (tempfile::tempdir().unwrap(), 0);
        let mut manager = options.manager(&folder).unwrap();
        for (step, loss) in (1..).zip([9, 8, 9, 9, 7, 6, 9, 9, 9, 5, 9, 9, 9, 9]) {
            let before = HashSet::<_>::from_iter(manager.steps().unwrap().iter().flat_map(inodes));
            // The run diverges, which makes retention keep the step before.
            let scale = Array::from_scalar(if step < 12 { 1.0 } else { f32::NAN });
            let state = Value::list([state(step), scale.into()]);
            manager.save_with_metrics(step, &state, [("loss", loss)]).and_then(|()| manager.wait()).unwrap();
            let steps = Vec::from_iter(manager.steps().unwrap().iter().rev().take(2).map(inodes));
            assert!(steps.len() < 2 || steps[0].is_disjoint(&steps[1]), "step {step} with {options:?}");
            shared += steps[0].intersection(&before).count();
        }
        assert!(shared >= 3, "{shared} with {options:?}");
    }
}

#[test]
fn each_step_is_a_whole_folder() {
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    save(&CheckpointOptions::new(), &folder, 1..7);
    assert!(frozen_file(folder.path(), 6).metadata().unwrap().nlink() > 1);
    fs::rename(folder.path().join("step-00000006"), elsewhere.path().join("best")).unwrap();
    drop(folder);
    assert_eq!(treepack::load::<Value>(elsewhere.path().join("best")).unwrap(), state(6));
}

#[test]
fn one_changed_element_or_dtype_or_name_is_never_missed() {
    let folder = tempfile::tempdir().unwrap();
    let (mut manager, mut bytes) =
        (CheckpointOptions::new().keep_last(1).manager(&folder).unwrap(), noise(300_000, 1));
    let mut trees = Vec::new();
    for at in [0, 131_071, 131_072, 200_001, 299_999] {
        bytes[at] ^= 0x80;
        trees.push(Value::dict([("a", Array::from(bytes.clone()))]));
    }
    let others = [("a", "int8", [300_000, 1]), ("a", "int8", [1, 300_000]), ("b", "int8", [1, 300_000])];
    trees.extend(others.map(|(name, dtype, shape)| {
        Value::dict([(name, treepack_tests::array_of(dtype, &shape, bytes.clone()))])
    }));
    for (step, tree) in (0..).zip(trees.iter().flat_map(|tree| [tree; 3])) {
        manager.save(step, tree).unwrap();
        assert_eq!(manager.restore::<Value>(step).unwrap().unwrap().tree, *tree);
        let flat = treepack::load::<Value>(frozen_file(folder.path(), step)).unwrap();
        assert_eq!(flat, *tree);
    }
}

#[test]
fn damage_to_a_shared_file_is_not_carried_into_a_new_step() {
    // After a start; where there is no fallback; and in turn.
    for (kept, restarts) in [(2, true), (1, false), (2, false)] {
        let (folder, (warn, warnings)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let options =
            CheckpointOptions::new().keep_last(kept).on_warning(move |problem| warn.send(problem).unwrap());
        let mut manager = options.manager(&folder).unwrap();
        (1..9).try_for_each(|step| manager.save(step, &state(step))).and_then(|()| manager.wait()).unwrap();
        let damaged = 9 - kept as u64;
        flip(&frozen_file(folder.path(), damaged), FROZEN);
        if restarts {
            drop(manager);
            manager = options.manager(&folder).unwrap();
        }
        for step in 9..13 {
            manager.save(step, &state(step)).unwrap();
            assert_eq!(manager.restore::<Value>(step).unwrap().unwrap().tree, state(step));
        }
        let warnings = Vec::from_iter(warnings.try_iter().map(|problem| problem.to_string()));
        assert!(
            matches!(&warnings[..], [only] if only.contains(&format!("step {damaged} is damaged"))),
            "{warnings:?}"
        );
        assert_eq!(numbers(&folder).len(), kept + 1);
    }
}

#[test]
fn many_shared_files_are_read_back_a_part_at_a_time() {
    // One more array stops changing at each step, and so gets a file of its own.
    let state = |step: u64| {
        Value::list((0..20).map(|index| Array::from(noise(4096, index * 100 + step.min(2 * index)))))
    };
    let (folder, (warn, warnings)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let options = CheckpointOptions::new().keep_last(2).saves_in_flight(0);
    let mut manager =
        options.on_warning(move |problem| warn.send(problem).unwrap()).manager(&folder).unwrap();
    (0..46).try_for_each(|step| manager.save(step, &state(step))).unwrap();
    let files = Vec::from_iter((0..20).map(|number| format!("step-00000044/arrays-{number:05}.safetensors")));
    files.iter().for_each(|file| flip(&folder.path().join(file), 5000));
    manager.save(46, &state(46)).unwrap();
    assert!((1..=3).contains(&warnings.try_iter().count()));
    // The fallback has none of them, and once damage is known every link is read back.
    assert_eq!(manager.restore::<Value>(Pick::Latest).unwrap().unwrap().step.number(), 45);
    (46..49).try_for_each(|step| manager.save(step, &state(step))).unwrap();
    assert!((47..49).all(|step| CheckpointReader::new(&folder).verify(step).unwrap()));
}

#[test]
fn where_there_are_no_links_everything_is_written() {
    let model = Model::new();
    model.log().refuses_links = true;
    let options = CheckpointOptions::new().keep_last(2).storage(model.clone());
    save(&options, FOLDER, 1..7);
    assert!(model.log().bytes_written > 6 * FROZEN);
    assert_eq!(options.reader(FOLDER).restore::<Value>(Pick::Latest).unwrap().unwrap().tree, state(6));
}

fn with_warnings(options: CheckpointOptions) -> (CheckpointOptions, mpsc::Receiver<String>) {
    let (warn, warnings) = mpsc::channel();
    (options.on_warning(move |problem| warn.send(problem.to_string()).unwrap()), warnings)
}

#[test]
fn no_good_step_goes_because_of_one_that_shares_a_damaged_file() {
    let folder = tempfile::tempdir().unwrap();
    let (options, warnings) =
        with_warnings(CheckpointOptions::new().keep_last(2).keep_best(1, Best::lowest("loss")));
    let mut manager = options.saves_in_flight(0).manager(&folder).unwrap();
    for (step, loss) in (1..).zip([9, 9, 9, 1, 9, 9, 9, 9, 9, 9, 2, 9, 9]) {
        if step == 10 {
            flip(&frozen_file(folder.path(), 4), FROZEN);
        }
        manager.save_with_metrics(step, &state(step), [("loss", loss)]).unwrap();
    }
    assert!(
        warnings.try_recv().unwrap().contains("step 8 is damaged, in a file that the steps [4, 8] share")
    );
    assert_eq!(manager.restore::<Value>(Best::lowest("loss")).unwrap().unwrap().tree, state(11));
}

#[test]
fn a_save_that_meets_damage_in_the_last_step_keeps_the_one_before() {
    for damage in [|file: PathBuf| fs::write(file, ""), fs::remove_file] {
        let folder = tempfile::tempdir().unwrap();
        let (options, warnings) = with_warnings(CheckpointOptions::new().keep_last(2));
        save(&options, &folder, 1..3);
        damage(frozen_file(folder.path(), 2)).unwrap();
        save(&options, &folder, 3..4);
        assert!(warnings.try_recv().unwrap().contains("step 2 is damaged"));
        assert_eq!(numbers(&folder), [1, 2, 3]);
    }
}

#[test]
fn the_two_newest_share_nothing_after_a_later_step_is_removed_or_moved_away() {
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut manager = CheckpointOptions::new().saves_in_flight(0).manager(&folder).unwrap();
    let check = |manager: &treepack::CheckpointManager, expected: [u64; 2]| {
        let steps = manager.steps().unwrap();
        let [.., before, newest] = &steps[..] else { panic!("{steps:?}") };
        assert_eq!([before.number(), newest.number()], expected);
        assert!(inodes(before).is_disjoint(&inodes(newest)));
        assert_eq!(treepack::load::<Value>(newest.path()).unwrap(), state(newest.number()));
    };
    (1..8).try_for_each(|step| manager.save(step, &state(step))).unwrap();
    fs::rename(folder.path().join("step-00000007"), elsewhere.path().join("7")).unwrap();
    manager.save(8, &state(8)).unwrap();
    check(&manager, [6, 8]);
    manager.remove(5).and_then(|()| manager.remove(8)).unwrap();
    check(&manager, [4, 6]);
}

#[test]
fn arrays_that_change_in_turns_do_not_spoil_the_frozen_ones() {
    for (period, restarts) in [(2, false), (2, true), (5, false)] {
        let state = |step: u64| {
            let heads =
                (0..period).map(|head| Array::from(noise(4096, 1000 * head + (step + head) / period)));
            Value::list(heads.chain([Array::from(noise(FROZEN, 1))]))
        };
        let model = Model::new();
        let options = CheckpointOptions::new().keep_last(2).saves_in_flight(0).storage(model.clone());
        let mut manager = options.manager(FOLDER).unwrap();
        for step in 1..20 {
            if step == 3 * period {
                model.log().bytes_written = 0;
            } else if restarts {
                manager = options.manager(FOLDER).unwrap();
            }
            manager.save(step, &state(step)).unwrap();
        }
        let written = model.log().bytes_written;
        assert!(
            written < (20 - 3 * period as usize) * FROZEN / 4,
            "{written} bytes, with a period of {period}"
        );
    }
}
