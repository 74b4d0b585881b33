//! Checkpoints that two releases of Orbax wrote, whole and damaged.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use treepack_codec::format::{Document, Entry, ReadSettings};
use treepack_codec::{Array, ErrorKind, Limits, Placement, Result, Value};
use treepack_store::Location;

const READABLE: [&str; 5] =
    ["0.5.20/ocdbt", "0.5.20/files", "0.12.13/ocdbt", "0.12.13/files", "0.12.13/deep"];

fn expected() -> Value {
    let w = Array::from_vec(&[4, 6], (-20..4).map(|n| n.max(0) as f32).collect()).unwrap();
    let pair = Array::from(vec![1i16, 2]).with_placement(Placement::Device);
    Value::dict([("rest", Value::list([pair.into(), 7.into(), "text".into(), Value::Null])), ("w", w.into())])
}

fn load_with(folder: &Path, skip_checksums: bool) -> Result<Value> {
    let limits = Limits::new().max_bytes(8 << 20);
    let settings = ReadSettings { skip_checksums, limits, ..Default::default() };
    let tree = treepack_orbax::read_orbax(&Location::parse(folder)?, &settings)?;
    Document::of_entry(Entry::Tree(tree), Some(folder), &settings)?.deserialize()
}

fn load(folder: &TempDir) -> Result<Value> {
    load_with(folder.path(), false)
}

/// A copy of a fixture, and its files.
fn copy(name: &str) -> (TempDir, Vec<PathBuf>) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/orbax").join(name);
    let files = Location::parse(&source).unwrap().storage().walk(&source, &|_, _| true).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let copy = |file: PathBuf| {
        let target = folder.path().join(file.strip_prefix(&source).unwrap());
        fs::create_dir_all(target.parent().unwrap()).and_then(|()| fs::copy(file, &target)).unwrap();
        target
    };
    let files = files.into_iter().map(copy).collect();
    (folder, files)
}

fn replace(file: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(file).unwrap();
    let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes.splice(start..start + old.len(), new.bytes());
    fs::write(file, bytes).unwrap();
}

#[test]
fn each_layout_gives_the_tree() {
    for name in READABLE {
        assert_eq!(load(&copy(name).0).unwrap(), expected(), "{name}");
    }
}

#[test]
fn the_aggregated_form_is_named() {
    let error = load(&copy("0.5.20/aggregated").0).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("aggregated"), "{error}");
}

#[test]
fn a_lost_or_cut_file_never_gives_another_tree() {
    // In the older zarr 3, a lost shard looks like one that was all zeros.
    for name in READABLE.into_iter().filter(|&name| name != "0.5.20/files") {
        let (folder, files) = copy(name);
        for file in files {
            let bytes = fs::read(&file).unwrap();
            fs::remove_file(&file).unwrap();
            for len in (0..bytes.len()).step_by(bytes.len() / 8 + 1).chain([bytes.len() - 1, bytes.len()]) {
                assert!(
                    load(&folder).ok().is_none_or(|tree| tree == expected()),
                    "{file:?} under {len} bytes"
                );
                fs::write(&file, &bytes[..len]).unwrap();
            }
        }
    }
}

#[test]
fn a_flipped_bit_in_a_node_or_an_index_is_noticed_and_never_panics() {
    for (name, part, covered) in
        [("0.12.13/ocdbt", "", usize::MAX), ("0.12.13/deep", "", 300), ("0.12.13/files", "w/c", 20)]
    {
        let (folder, files) = copy(name);
        let is_wanted = |file: &&PathBuf| match part {
            "" => file.starts_with(folder.path().join("d")) || **file == folder.path().join("manifest.ocdbt"),
            _ => file.starts_with(folder.path().join(part)),
        };
        let files = Vec::from_iter(files.iter().filter(is_wanted));
        assert!(files.len() > 1);
        for file in files {
            let mut bytes = fs::read(file).unwrap();
            for at in 0..bytes.len() {
                bytes[at] ^= 1 << (at % 8);
                fs::write(file, &bytes).unwrap();
                assert!(load(&folder).is_err() || bytes.len() - at > covered, "{file:?} at {at}");
                let unchecked = load_with(folder.path(), true);
                assert!(bytes.len() - at > 4 || unchecked.unwrap() == expected(), "{file:?} at {at}");
                bytes[at] ^= 1 << (at % 8);
            }
            fs::write(file, bytes).unwrap();
        }
    }
}

#[test]
fn no_name_leads_out_of_the_folder() {
    let (folder, _) = copy("0.12.13/deep");
    let data = fs::read_dir(folder.path().join("d")).unwrap().next().unwrap().unwrap().file_name();
    let data = data.to_str().unwrap();
    replace(&folder.path().join("manifest.ocdbt"), &format!("d/{}", &data[..1]), "../");
    let error = load_with(folder.path(), true).unwrap_err();
    assert!(error.message().contains("is not a name inside"), "{error}");

    let ((folder, _), (other, _)) = (copy("0.12.13/files"), copy("0.12.13/files"));
    let outside = format!(r#""key": "../{}/w""#, other.path().file_name().unwrap().display());
    replace(&folder.path().join("_METADATA"), r#""key": "w""#, &outside);
    assert!(load(&folder).unwrap_err().message().contains("is missing"));
}

#[test]
fn metadata_that_does_not_fit_the_data_is_refused() {
    for (old, new, cause) in [
        (r#""shape":[4,6]"#, r#""shape":[4000000000,6000000]"#, "is missing"),
        (r#""shape":[4,6]"#, r#""shape":[4]"#, "cannot be stored in parts"),
        ("float32", "float64", "ends early"),
        ("float32", "float16", "more than its"),
        ("float32", "string", "the dtype \"string\""),
        ("zstd", "blosc", "the codecs \"bytes, blosc\""),
        ("little", "big", "big-endian"),
    ] {
        let (folder, _) = copy("0.12.13/files");
        replace(&folder.path().join("w/zarr.json"), old, new);
        let error = load(&folder).unwrap_err();
        assert!(error.message().contains(cause) && error.path() == Some("/w"), "{error}");
    }
}
