use std::fs;
use std::path::Path;

use treepack::ErrorKind::Malformed;
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick};
use treepack_tests::assert_fails;

use crate::{folder_with, names, numbers, save_all};

pub fn sealed(text: &str) -> String {
    let covered = &text[..text.len() - 12];
    format!("{covered}{:08x}\"\n}}\n", crc32fast::hash(covered.as_bytes()))
}

#[test]
fn a_bad_field_is_damage_and_is_named() {
    for (old, new, words) in [
        ("\"saved_at\"", "\"other\"", "saved_at"),
        ("\"bytes\": ", "\"bytes\": -", "/tree/bytes"),
        ("tree.json", "notes.txt", "/tree/file"),
        ("1.0", "\"low\"", "/metrics/loss"),
        ("checkpoint\": 3", "checkpoint\": 2", "does not fit its list of shards"),
        ("checkpoint\": 3", "checkpoint\": 1", "does not fit its list of arrays"),
    ] {
        let folder = folder_with([1]);
        let file = folder.path().join("step-00000001/manifest.json");
        fs::write(&file, sealed(&fs::read_to_string(&file).unwrap().replace(old, new))).unwrap();
        assert_fails(CheckpointReader::new(&folder).open(1), Malformed, words);
    }
}

#[test]
fn a_manager_goes_on_from_a_folder_of_version_1_and_its_leftovers() {
    let (old, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/version-1/run"), tempfile::tempdir().unwrap());
    for (from, to) in [
        ("step-00000001", "step-00000001"),
        ("step-00000002", "step-00000002"),
        ("step-00000003", "step-00000003"),
        ("step-00000004", "step-00000004"),
        ("step-00000001", "damaged-step-00000001"),
        ("step-00000001", ".treepack-saving"),
        ("step-00000002", ".treepack-removing-0"),
        ("step-00000003", ".treepack-saving-87e0dfc1cd328d63"),
    ] {
        fs::create_dir(folder.path().join(to)).unwrap();
        for file in fs::read_dir(old.join(from)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(to).join(file.file_name())).unwrap();
        }
    }
    let half_removed = folder.path().join("step-00000002");
    fs::rename(half_removed.join("manifest.json"), half_removed.join(".removed-manifest.json")).unwrap();

    let mut manager = CheckpointOptions::new().keep_last(2).manager(&folder).unwrap();
    assert_eq!(names(&folder), "damaged-step-00000001 step-00000001 step-00000003 step-00000004");
    assert_eq!(manager.open(Pick::Latest).unwrap().unwrap().step.number(), 4);
    save_all(&mut manager, [5]);
    assert_eq!((numbers(&folder), names(&folder).split(' ').count()), (vec![4, 5], 3));
}
