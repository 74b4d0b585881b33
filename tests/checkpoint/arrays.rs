//! The default step: a tree, and its large arrays in files beside it.

use std::fs;
use std::path::Path;

use ndarray::{Array1, Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use treepack::ErrorKind::{Checksum, Invalid, Io, Malformed, Unsupported};
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick};
use treepack::{Array, CheckpointManager, Format, LoadOptions, Placement, SaveOptions, Targets, Value};
use treepack_tests::{array_of, assert_fails, every_node, noise, short_or_full, state_at};

use crate::{flip, names};

const BLOCK: usize = 128 << 10;

fn every_way() -> [CheckpointOptions; 4] {
    let of = |in_flight, compress| CheckpointOptions::new().saves_in_flight(in_flight).compress(compress);
    [of(1, false), of(0, false), of(1, true), of(0, true)]
}

fn saved(options: &CheckpointOptions, trees: &[Value]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut manager = options.manager(&folder).unwrap();
    (1..)
        .zip(trees)
        .try_for_each(|(step, tree)| manager.save(step, tree))
        .and_then(|()| manager.wait())
        .unwrap();
    folder
}

fn file_of(folder: &Path, step: u64) -> std::path::PathBuf {
    let step = folder.join(format!("step-{step:08}"));
    step.join(names(&step).split(' ').next().unwrap())
}

#[test]
fn every_dtype_and_node_comes_back_by_every_way_in() {
    let dtypes = [("bool", 1), ("bfloat16", 2), (">f8", 8), ("complex128", 16), ("<U3", 12), ("M8[ns]", 8)];
    let others = [("int4", 1), ("float7_later", 3), ("[('a', '>i2'), ('b', 'u1')]", 3)];
    let large =
        |(name, size): (&'static str, usize)| (name, array_of(name, &[3, 7001], noise(21_003 * size, 1)));
    let same = Array::from(vec![0.5f32; 2000]).with_placement(Placement::Device).with_hint("torch").unwrap();
    let tree = Value::dict([
        ("nodes", every_node()),
        ("dtypes", Value::dict(dtypes.into_iter().chain(others).map(large))),
        ("a.b", Array::from(noise(BLOCK, 2)).into()),
        ("a", Value::dict([("b", Array::from(noise(2 * BLOCK + 1, 3)))])),
        ("__metadata__", Value::bytes(noise(5000, 4))),
        ("clones", Value::list([same.clone(), same])),
    ]);
    for options in every_way() {
        let folder = saved(&options, &[tree.clone(), Array::from(noise(5000, 5)).into()]);
        let (reader, step) = (CheckpointReader::new(&folder), folder.path().join("step-00000001"));
        assert_eq!(reader.restore::<Value>(1).unwrap().unwrap().tree, tree);
        assert_eq!(reader.open(1).unwrap().unwrap().tree, tree);
        assert_eq!(treepack::load::<Value>(&step).unwrap(), tree);
        assert_eq!(treepack::load::<Value>(step.join("tree.json")).unwrap(), tree);
        assert_eq!(reader.restore::<Vec<u8>>(2).unwrap().unwrap().tree, noise(5000, 5));
        assert!(reader.verify(1).unwrap());
        assert_fails(
            treepack::from_slice::<Value>(&fs::read(step.join("tree.json")).unwrap()),
            Unsupported,
            "step's folder",
        );
    }
}

#[test]
fn other_programs_open_the_files_and_a_clone_is_stored_once() {
    let (weights, odd) = (Array::from(vec![1.5f32; 300_000]), Array::from(noise(4099, 1)));
    let tree = Value::dict([
        ("odd", odd.into()),
        ("model", Value::dict([("in", weights.clone()), ("out", weights)])),
    ]);
    let folder = saved(&CheckpointOptions::new(), &[tree]);
    assert_eq!(
        names(folder.path().join("step-00000001")),
        "arrays-00000.safetensors manifest.json tree.json"
    );
    let bytes = fs::read(file_of(folder.path(), 1)).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let found = file.tensor("model.in").unwrap();
    assert_eq!((file.len(), found.dtype(), found.shape()), (2, safetensors::Dtype::F32, &[300_000][..]));
    assert!(found.data() == 1.5f32.to_le_bytes().repeat(300_000) && found.data().as_ptr().addr() % 4 == 0);
    assert_eq!(file.tensor("odd").unwrap().data(), noise(4099, 1));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Training {
    #[serde(with = "treepack::ndarray")]
    parts: Vec<Array1<u8>>,
    #[serde(with = "treepack::ndarray")]
    transposed: Array2<f32>,
}

/// The sizes fall on each side of every bound of the direct writes and reads.
#[test]
fn a_state_of_several_files_comes_back_cold_and_warm() {
    let lens =
        [33 << 20, (5 << 20) + 1, 2 << 20, 1 << 20, 4095, 4096, (3 << 20) - 4096, 600_000, 30 << 20, 70_001];
    let parts = (0..).zip(lens).map(|(seed, len)| noise(len, seed).into()).collect();
    let state = Training {
        parts,
        transposed: Array2::from_shape_fn((90, 70).f(), |(row, column)| (row * column) as f32),
    };
    for options in every_way().into_iter().take(short_or_full(2, 4)) {
        let folder = tempfile::tempdir().unwrap();
        let mut manager = options.manager(&folder).unwrap();
        manager.save(1, &state).unwrap();
        assert!(manager.restore::<Training>(1).unwrap().unwrap().tree == state);
        let step = manager.open(1).unwrap().unwrap().step;
        assert!(names(step.path()).contains("arrays-00002"));
        assert!(treepack::load::<Training>(step.path()).unwrap() == state);
    }
}

#[test]
fn a_change_to_any_byte_of_a_file_of_arrays_is_detected() {
    let state = |step| Value::list([Array::from(noise(4096, step)), Array::from(vec![step as u16; 2100])]);
    for options in [CheckpointOptions::new(), CheckpointOptions::new().compress(true)] {
        let folder = saved(&options, &[state(1), state(2)]);
        let (file, reader) = (file_of(folder.path(), 2), CheckpointReader::new(&folder));
        let whole = fs::read(&file).unwrap();
        let check = |what: &str| {
            let restored = reader.restore::<Value>(Pick::Latest).unwrap().unwrap();
            assert_eq!((restored.tree, restored.skipped[0].cause.file()), (state(1), Some(&*file)), "{what}");
            assert_eq!(reader.open(Pick::Latest).unwrap().unwrap().step.number(), 1, "{what}");
            for error in
                [reader.verify(2).unwrap_err(), treepack::load::<Value>(file.parent().unwrap()).unwrap_err()]
            {
                assert_eq!(error.file(), Some(&*file), "{what}");
            }
        };
        let is_tried =
            |at: &usize| at.is_multiple_of(short_or_full(97, 1)) || *at < 24 || *at > whole.len() - 24;
        for at in (0..whole.len()).filter(is_tried) {
            flip(&file, at);
            check(&format!("byte {at}"));
            flip(&file, at);
        }
        for len in [0, 7, 8, 100, 4096, whole.len() - 1, whole.len() + 1] {
            fs::write(&file, &[&whole[..], &[0]].concat()[..len]).unwrap();
            check(&format!("{len} bytes"));
        }
        fs::remove_file(&file).unwrap();
        check("no file");
        fs::copy(file_of(folder.path(), 1), &file).unwrap();
        check("the file of another step");
        fs::remove_file(file.with_file_name("manifest.json")).unwrap();
        assert_fails(
            treepack::load::<Value>(file.with_file_name("tree.json")),
            Checksum,
            "may be from another step",
        );
    }
}

/// In which the last block of `b` is damaged in step 2.
fn with_a_damaged_end() -> (tempfile::TempDir, impl Fn(u64) -> Value) {
    let array = |seed| array_of("uint8", &[6, BLOCK / 2], noise(3 * BLOCK, seed));
    let state = move |step: u64| Value::dict([("a", array(step)), ("b", array(step + 10))]);
    let folder = saved(&CheckpointOptions::new(), &[state(1), state(2)]);
    let file = file_of(folder.path(), 2);
    flip(&file, fs::read(&file).unwrap().len() - 1);
    (folder, state)
}

#[test]
fn a_selection_or_a_slice_reads_and_vouches_for_only_its_blocks() {
    let (folder, state) = with_a_damaged_end();
    let reader = CheckpointOptions::new().load_options(LoadOptions::new().select(["/a"])).reader(&folder);
    assert_eq!(reader.restore::<Value>(Pick::Latest).unwrap().unwrap().tree["a"], state(2)["a"]);
    let slice = |tree: &Value, window: &[_]| tree["b"].as_array().unwrap().slice(window)?.to_vec::<u8>();
    let opened = treepack::open(folder.path().join("step-00000002")).unwrap();
    for window in [[0..4, 0..BLOCK / 2], [1..4, 5..9], [3..4, 100..BLOCK / 2]] {
        assert_eq!(slice(&opened, &window).unwrap(), slice(&state(2), &window).unwrap());
    }
    assert_fails(slice(&opened, &[4..5, 0..1]), Checksum, "block 2 of the array \"b\"");
}

#[test]
fn a_file_of_a_step_that_is_loaded_alone_is_checked_too() {
    let (folder, state) = with_a_damaged_end();
    assert_fails(treepack::load::<Value>(file_of(folder.path(), 2)), Checksum, "at /b: the data is damaged");
    assert_eq!(treepack::load::<Value>(file_of(folder.path(), 1)).unwrap(), state(1));
    let tree = folder.path().join("step-00000001/tree.json");
    fs::write(&tree, fs::read_to_string(&tree).unwrap().replace("\"a\":", "\"c\":")).unwrap();
    assert_fails(treepack::load::<Value>(&tree), Checksum, "tree.json");
}

#[test]
fn what_a_type_passes_over_is_checked_too() {
    #[derive(Deserialize)]
    struct OnlyA {
        a: Array,
    }
    let (folder, state) = with_a_damaged_end();
    let restored = CheckpointReader::new(&folder).restore::<OnlyA>(Pick::Latest).unwrap().unwrap();
    assert_eq!(Value::from(restored.tree.a), state(1)["a"]);
}

#[test]
fn a_restore_in_place_falls_back_and_keeps_the_callers_own_error() {
    let (folder, mut buffer) =
        (saved(&CheckpointOptions::new(), &[1, 2].map(|step| state_at(step, 9000))), vec![0u8; 9000]);
    let mut manager = CheckpointManager::new(&folder).unwrap();
    let refuse = |_, _: &_| Err::<(), _>(treepack::Error::malformed("my own"));
    assert_fails(manager.restore_with(Pick::Latest, LoadOptions::new(), refuse), Malformed, "my own");
    flip(&file_of(folder.path(), 2), 5000);
    let fill = |tree: Value, _: &_| tree.restore_into(Targets::new().with("weights", &mut buffer));
    let restored = manager.restore_with(Pick::Latest, LoadOptions::new(), fill).unwrap().unwrap();
    assert_eq!((restored.step.number(), buffer), (1, noise(9000, 1)));
    assert_eq!(names(&folder), "damaged-step-00000002 step-00000001");
}

#[test]
fn a_damaged_step_can_be_salvaged_even_with_no_manifest() {
    let (folder, state) = with_a_damaged_end();
    let (step, file) = (folder.path().join("step-00000002"), file_of(folder.path(), 2));
    fs::remove_file(step.join("manifest.json")).unwrap();
    let unchecked = LoadOptions::new().checksums(false);
    let salvaged: Value = unchecked.load(step.join("tree.json")).unwrap();
    assert_eq!(salvaged.compare(&state(2)).unwrap().differences().len(), 1);
    fs::write(&file, &fs::read(&file).unwrap()[..4 * BLOCK]).unwrap();
    assert_eq!(unchecked.select(["/a"]).load::<Value>(step.join("tree.json")).unwrap()["a"], state(2)["a"]);
}

#[test]
fn a_tree_cannot_name_a_file_that_is_not_beside_it() {
    let folder = saved(&CheckpointOptions::new(), &[state_at(1, 9000), state_at(1, 9000)]);
    let tree = folder.path().join("step-00000002/tree.json");
    fs::write(&tree, fs::read_to_string(&tree).unwrap().replace("arrays-", "../step-00000001/arrays-"))
        .unwrap();
    fs::remove_file(tree.with_file_name("manifest.json")).unwrap();
    assert_fails(treepack::load::<Value>(&tree), Malformed, "a step has no file named");
    fs::copy(folder.path().join("step-00000001/tree.json"), folder.path().join("tree.json")).unwrap();
    assert_fails(treepack::load::<Value>(folder.path().join("tree.json")), Io, "arrays-00000.safetensors");
}

#[test]
fn comparing_two_steps_reads_no_array_whose_hashes_are_equal() {
    let folder = saved(&CheckpointOptions::new(), &[state_at(1, 9000), state_at(1, 9000), state_at(2, 9000)]);
    let open = |step: u64| treepack::open(folder.path().join(format!("step-{step:08}"))).unwrap();
    assert_eq!(open(1).compare(&open(3)).unwrap().differences().len(), 2);
    flip(&file_of(folder.path(), 2), 5000);
    assert!(open(1).compare(&open(2)).unwrap().is_same());
}

#[test]
fn an_array_that_changes_during_a_save_with_no_snapshot_fails_it() {
    struct Changing(std::cell::Cell<u64>);
    impl Serialize for Changing {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            treepack::vec::serialize(&noise(100_000, self.0.replace(self.0.get() + 1)), serializer)
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let mut manager = CheckpointOptions::new().saves_in_flight(0).manager(&folder).unwrap();
    assert_fails(manager.save(1, &Changing(0.into())), Invalid, "changed during the save");
    assert_eq!(names(&folder), "");
}

#[test]
fn compression_shrinks_weights_and_is_refused_with_a_format() {
    // The sum of a few bytes is about normal, as weights are.
    let noise = noise(400_000, 1);
    let weight = |bytes: &[u8]| bytes.iter().map(|&byte| f32::from(byte as i8)).sum::<f32>() * 1.37e-4;
    let weights = Array::from(Vec::from_iter(noise.chunks(4).map(weight).map(treepack::bf16::from_f32)));
    let options = CheckpointOptions::new().compress(true);
    let folder = saved(&options, &[weights.into()]);
    let bytes = CheckpointReader::new(&folder).steps().unwrap()[0].bytes();
    assert!(bytes < 150_000, "{bytes}");
    assert_fails(
        options.save_options(SaveOptions::new().format(Format::Json)).manager(&folder),
        Unsupported,
        "format",
    );
}
