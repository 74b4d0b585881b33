use std::fs;
use std::path::Path;

use treepack::ErrorKind::{Checksum, Invalid, Malformed, Mismatch, Unsupported};
use treepack::checkpoint::{Best, CheckpointOptions, CheckpointReader, Pick};
use treepack::{CheckpointManager, Format, LoadOptions, SaveOptions, Value};
use treepack_tests::assert_fails;
use treepack_tests::files::replaced;

use crate::{folder_with, names, numbers, save_all, state};

fn change(folder: &Path, name: &str, old: &str, new: &str) {
    let file = folder.join(name);
    fs::write(&file, replaced(&fs::read(&file).unwrap(), old.as_bytes(), new.as_bytes())).unwrap();
}

#[test]
fn a_change_to_any_byte_of_a_step_is_detected() {
    for (format, tree) in [(Format::Json, "tree.json"), (Format::Safetensors, "tree.safetensors")] {
        let folder = tempfile::tempdir().unwrap();
        let options = CheckpointOptions::new().save_options(SaveOptions::new().format(format));
        save_all(&mut options.manager(&folder).unwrap(), [1, 2]);
        let step = folder.path().join("step-00000002");
        assert_eq!(names(&step), format!("manifest.json {tree}"));
        for file in [step.join("manifest.json"), step.join(tree)] {
            let whole = fs::read(&file).unwrap();
            let flipped =
                (0..whole.len()).flat_map(|at| [1, 0x20, 0xff].map(|bits| (at, bits))).map(|(at, bits)| {
                    let mut bytes = whole.clone();
                    bytes[at] ^= bits;
                    bytes
                });
            let resized =
                (0..whole.len())
                    .step_by(7)
                    .map(|len| whole[..len].to_vec())
                    .chain([[&whole[..], b"\n"].concat()]);
            for damaged in flipped.chain(resized) {
                fs::write(&file, damaged).unwrap();
                let restored = options.reader(&folder).restore::<Value>(Pick::Latest).unwrap().unwrap();
                assert_eq!((restored.tree, restored.skipped[0].cause.file()), (state(1), Some(&*file)));
                let (error, cause) = (treepack::open(&step).unwrap_err(), &restored.skipped[0].cause);
                assert_eq!((error.kind(), error.message()), (cause.kind(), cause.message()));
            }
            fs::write(&file, whole).unwrap();
        }
        assert_eq!(treepack::load::<Value>(&step).unwrap(), state(2));
    }
}

#[test]
fn damaged_steps_are_skipped_set_aside_and_can_be_saved_again() {
    let folder = folder_with(1..=5);
    change(folder.path(), "step-00000005/tree.json", "\"step\": 5", "\"step\": 6");
    fs::remove_file(folder.path().join("step-00000004/manifest.json")).unwrap();
    fs::remove_file(folder.path().join("step-00000003/tree.json")).unwrap();
    let mut manager = CheckpointManager::new(&folder).unwrap();
    assert_fails(manager.restore::<Value>(5), Checksum, "step-00000005/tree.json");

    let restored = manager.restore::<Value>(Pick::Latest).unwrap().unwrap();
    assert_eq!(
        (restored.tree, Vec::from_iter(restored.skipped.iter().map(|skipped| skipped.step))),
        (state(2), vec![5, 4, 3])
    );
    let salvaged: Value = LoadOptions::new().checksums(false).load(&restored.skipped[0].path).unwrap();
    assert_eq!(salvaged["weights"], state(5)["weights"]);

    save_all(&mut manager, [3]);
    change(folder.path(), "step-00000003/manifest.json", "loss", "lost");
    save_all(&mut manager, [3]);
    let set_aside =
        "damaged-step-00000003 damaged-step-00000003-2 damaged-step-00000004 damaged-step-00000005";
    assert_eq!(names(&folder), format!("{set_aside} step-00000001 step-00000002 step-00000003"));
}

#[test]
fn a_damaged_best_step_gives_way_to_the_next_best() {
    let folder = folder_with(1..=4);
    change(folder.path(), "step-00000001/tree.json", "step", "stop");
    change(folder.path(), "step-00000003/manifest.json", "3.0", "0.0");
    let restored = CheckpointReader::new(&folder).open(Best::lowest("loss")).unwrap().unwrap();
    assert_eq!(
        (restored.step.number(), Vec::from_iter(restored.skipped.iter().map(|skipped| skipped.step))),
        (2, vec![3, 1])
    );
    assert!(!names(&folder).contains("damaged"));
}

#[test]
fn a_folder_with_only_damaged_steps_is_never_a_fresh_start() {
    let folder = folder_with([]);
    assert!(CheckpointReader::new(&folder).open(Pick::Latest).unwrap().is_none());
    save_all(&mut CheckpointManager::new(&folder).unwrap(), [1, 2]);
    ["step-00000001/tree.json", "step-00000002/tree.json"]
        .iter()
        .for_each(|name| change(folder.path(), name, "step", "stop"));
    for pick in [Pick::Latest, Pick::Latest, Best::highest("loss").into()] {
        assert_fails(
            CheckpointManager::new(&folder).unwrap().open(pick),
            Checksum,
            "no good step is left, since [2, 1]",
        );
    }
    // A save that fails has still set them aside.
    let mut manager = CheckpointManager::new(&folder).unwrap();
    assert_fails(manager.save(0, &Some(())), Invalid, "saving step 0 failed");
    assert_fails(manager.open(Pick::Latest), Malformed, "set aside");
}

#[test]
fn a_tree_that_does_not_fit_is_no_reason_to_go_back() {
    let folder = folder_with([]);
    let mut manager = CheckpointManager::new(&folder).unwrap();
    manager.save(1, &7).and_then(|()| manager.save(2, "seven")).unwrap();
    assert_fails(manager.restore::<u8>(Pick::Latest), Mismatch, "step-00000002");
    assert_fails(manager.restore::<u8>(3), Mismatch, "there is no step 3");
    assert_fails(manager.restore::<u8>(Best::lowest("loss")), Mismatch, "no step has a value");
    assert_eq!(numbers(&folder), [1, 2]);
}

/// Changes a manifest as another writer might, with a checksum that is right.
fn rewrite_manifest(folder: &Path, old: &str, new: &str) {
    let file = folder.join("step-00000002/manifest.json");
    let text = fs::read_to_string(&file).unwrap().replace(old, new);
    let covered = &text[..text.len() - 12];
    fs::write(file, format!("{covered}{:08x}\"\n}}\n", crc32fast::hash(covered.as_bytes()))).unwrap();
}

#[test]
fn a_later_version_is_an_error_and_not_damage() {
    let folder = folder_with([1, 2]);
    rewrite_manifest(folder.path(), "checkpoint\": 3", "checkpoint\": 4");
    assert_fails(CheckpointReader::new(&folder).open(Pick::Latest), Unsupported, "version 4");
    assert_fails(CheckpointManager::new(&folder), Unsupported, "version 4");
}

#[test]
fn a_manifest_cannot_name_another_file_or_another_step() {
    for (old, new) in [("tree.json", "tree./../../other"), ("\"step\": 2", "\"step\": 9")] {
        let folder = folder_with([1, 2]);
        rewrite_manifest(folder.path(), old, new);
        assert_fails(CheckpointReader::new(&folder).open(2), Malformed, "manifest");
    }
}

#[test]
fn a_step_that_has_lost_every_file_is_still_a_damaged_step() {
    let folder = folder_with([1, 2]);
    let empty = |name: &str| {
        fs::remove_dir_all(folder.path().join(name))
            .and_then(|()| fs::create_dir(folder.path().join(name)))
            .unwrap()
    };
    empty("step-00000002");
    #[cfg(unix)]
    std::os::unix::fs::symlink("gone", folder.path().join("step-00000003")).unwrap();
    let skipped = CheckpointManager::new(&folder).unwrap().open(Pick::Latest).unwrap().unwrap().skipped;
    assert_eq!(skipped.len(), 1 + usize::from(cfg!(unix)));

    let purged = folder_with([]);
    fs::create_dir(purged.path().join("step-00000001")).unwrap();
    assert_fails(
        CheckpointManager::new(&purged).unwrap().open(Pick::Latest),
        treepack::ErrorKind::Io,
        "no good step is left",
    );
}

#[test]
fn a_step_that_was_copied_as_text_says_so() {
    let folder = tempfile::tempdir().unwrap();
    save_all(&mut CheckpointManager::new(&folder).unwrap(), [1]);
    let manifest = folder.path().join("step-00000001/manifest.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace('\n', "\r\n")).unwrap();
    assert_fails(CheckpointReader::new(&folder).verify(1), Malformed, "CRLF");
}
