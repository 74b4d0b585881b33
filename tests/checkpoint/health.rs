//! A run that diverges.

use std::fs;
use std::path::Path;
use std::sync::mpsc;

use treepack::ErrorKind::Mismatch;
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick, Step};
use treepack::{Array, Format, SaveOptions, Value, bf16};
use treepack_tests::assert_fails;

use crate::manifests::sealed;
use crate::numbers;

/// `history` always has NaNs, for what has not happened yet.
fn state(small_nans: bool, large_nans: bool) -> Value {
    let mut weights = vec![bf16::INFINITY; 200_000];
    weights[199_998..].fill(if large_nans { bf16::NAN } else { bf16::ONE });
    let scale = Array::from_scalar(if small_nans { f32::NAN } else { 1.0 });
    Value::dict([("history", Array::from(vec![f64::NAN; 9])), ("scale", scale), ("weights", weights.into())])
}

/// Each by a manager of its own, so that only the folder remembers.
fn save(options: &CheckpointOptions, folder: &Path, step: u64, state: &Value) -> Step {
    let mut manager = options.manager(folder).unwrap();
    manager.save(step, state).and_then(|()| manager.wait()).unwrap();
    manager.steps().unwrap().pop().unwrap()
}

#[test]
fn the_last_healthy_step_stays_and_can_be_picked() {
    let in_one_file = CheckpointOptions::new().save_options(SaveOptions::new().format(Format::Json));
    for options in [CheckpointOptions::new(), CheckpointOptions::new().saves_in_flight(0), in_one_file] {
        let (folder, (warn, warnings)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let options = options.keep_last(2).on_warning(move |problem| warn.send(problem.to_string()).unwrap());
        for step in 1..8 {
            assert_eq!(
                save(&options, folder.path(), step, &state(step > 3, step > 2)).is_healthy(),
                step < 3
            );
        }
        assert_eq!(numbers(&folder), [2, 6, 7]);
        let reader = options.reader(&folder);
        assert_eq!(reader.restore::<Value>(Pick::Healthy).unwrap().unwrap().tree, state(false, false));
        assert!(warnings.try_recv().is_err());

        let nans = reader.open(Pick::Latest).unwrap().unwrap().step.nans().cloned().unwrap();
        assert_eq!(
            (nans.first_step, &*nans.array, nans.count, nans.last_healthy_step),
            (3, "/weights", 2, 2)
        );
        let warning = warnings.try_recv().unwrap();
        assert!(
            warning.contains(
                "step 7 is not healthy: it has NaNs since step 3, in /weights; to go back to step 2"
            )
        );

        assert!(save(&options, folder.path(), 8, &state(false, false)).is_healthy());
        assert_eq!(numbers(&folder), [7, 8]);
    }
}

#[test]
fn a_run_stays_unhealthy_when_its_healthy_step_is_gone() {
    let (folder, options) = (tempfile::tempdir().unwrap(), CheckpointOptions::new());
    assert!(CheckpointReader::new(&folder).open(Pick::Healthy).unwrap().is_none());
    save(&options, folder.path(), 1, &state(false, false));
    assert_eq!(save(&options, folder.path(), 2, &state(true, true)).nans().unwrap().other_arrays, 1);
    fs::remove_dir_all(folder.path().join("step-00000001")).unwrap();
    assert!(!save(&options, folder.path(), 3, &state(true, true)).is_healthy());
    assert_fails(CheckpointReader::new(&folder).open(Pick::Healthy), Mismatch, "no healthy step is left");
}

#[test]
fn a_step_whose_nans_were_not_counted_is_read_to_find_them() {
    for diverges in [false, true] {
        let (folder, options) = (tempfile::tempdir().unwrap(), CheckpointOptions::new().keep_last(1));
        let manifest = save(&options, folder.path(), 1, &state(false, false)).path().join("manifest.json");
        let without = fs::read_to_string(&manifest).unwrap().replace("\"health\"", "\"other\"");
        fs::write(&manifest, sealed(&without)).unwrap();
        assert_eq!(save(&options, folder.path(), 2, &state(diverges, false)).is_healthy(), !diverges);
        assert_eq!(numbers(&folder).len(), 1 + usize::from(diverges));
    }
}

#[test]
#[cfg(unix)]
fn a_run_that_starts_from_a_link_is_judged_by_that_step() {
    let ([other, folder], options) =
        ([(); 2].map(|()| tempfile::tempdir().unwrap()), CheckpointOptions::new());
    let start = save(&options, other.path(), 1, &state(false, false));
    std::os::unix::fs::symlink(start.path(), folder.path().join("step-00000001")).unwrap();
    assert!(!save(&options, folder.path(), 2, &state(true, false)).is_healthy());
    assert_eq!(options.reader(&folder).open(Pick::Healthy).unwrap().unwrap().step.number(), 1);
}
