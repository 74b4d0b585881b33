//! What .npz and safetensors both promise.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ndarray::{Array1, Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use treepack::ErrorKind::{Limit, Malformed, Mismatch};
use treepack::{Array, Dict, Limits, LoadOptions, Placement, Targets, Value, bf16};
use treepack_tests::files::{containers, replaced};
use treepack_tests::{array_of, assert_fails, every_node, native, noise};

use crate::{Folder, rows};

fn names(file: &[u8]) -> Vec<String> {
    let flat: Value = LoadOptions::new().flat(true).from_slice(file).unwrap();
    flat.as_dict().unwrap().iter().map(|(name, _)| name.to_owned()).collect()
}

fn has_structure(file: &[u8]) -> bool {
    file.windows(12).any(|window| window == b"__treepack__")
}

#[test]
fn any_tree_comes_back_exactly() {
    let odd_dtypes =
        ["bfloat16", "int4", "float8_e5m2", "float4_e2m1fn", ">f8", "complex128", "U0", "M8[s]", "V3"]
            .into_iter()
            .chain([
                "{'names': ['a', 'b'], 'formats': ['i4', 'u1'], 'offsets': [0, 1], 'itemsize': 4}",
                "[('a', 'bfloat16')]",
            ])
            .map(|dtype| {
                array_of(
                    dtype,
                    &[2, 3],
                    noise(6 * dtype.parse::<treepack::DType>().unwrap().item_size().unwrap(), 1),
                )
            });
    let odd_names = [
        "",
        "/",
        "a",
        "a.npy",
        "../up",
        "a\0b",
        "é😀",
        "__metadata__",
        "__treepack__.json",
        &"k".repeat(70_000),
    ];
    let trees = [
        every_node(),
        Value::Null,
        Dict::new().into(),
        rows(0..2).into(),
        Value::dict(odd_dtypes.map(|array| (array.dtype().to_string(), array))),
        Value::dict(odd_names.into_iter().zip(0..).map(|(name, row)| (name, rows(row..row + 1)))),
        Value::dict([
            ("a", Value::dict([("b", rows(0..1))])),
            ("a/b", rows(1..2).into()),
            ("a.b", rows(2..3).into()),
        ]),
        Dict::from_entries([(1, rows(0..1))]).unwrap().into(),
        Value::dict([("w", rows(0..1).with_placement(Placement::Device))]),
        Value::list([rows(0..0), array_of("float7_later", &[0], Vec::new())]),
    ];
    for options in containers() {
        for tree in &trees {
            let file = options.to_vec(tree).unwrap();
            assert!(native(&treepack::from_slice(&file).unwrap()) == native(tree), "{tree:?}");
        }
    }
}

#[test]
fn a_plain_dict_has_no_structure_and_keeps_its_order() {
    let tree = Value::dict([
        ("z", Array::from(vec![1u8])),
        ("a/b.c", rows(0..2)),
        ("m", Array::from_scalar(1.5f64)),
    ]);
    for options in containers() {
        let file = options.to_vec(&tree).unwrap();
        assert!(!has_structure(&file) && has_structure(&options.to_vec(&[&tree]).unwrap()));
        assert_eq!(native(&treepack::from_slice(&file).unwrap()), native(&tree));
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct State {
    step: u64,
    #[serde(with = "treepack::ndarray")]
    mask: Array1<bool>,
    #[serde(with = "treepack::ndarray")]
    layers: Vec<Array2<f64>>,
    #[serde(with = "treepack::ndarray")]
    moments: BTreeMap<String, Array1<bf16>>,
}

fn state() -> State {
    let layer = |rows: usize| Array2::from_shape_fn((rows, 7).f(), |(row, column)| (row * 7 + column) as f64);
    let moments = BTreeMap::from([("mu".to_owned(), Array1::from_elem(700_001, bf16::PI))]);
    State {
        step: 3,
        mask: Array1::from_elem(3, true),
        layers: vec![layer(1), layer(60_000), layer(0), layer(900)],
        moments,
    }
}

#[test]
fn a_struct_is_saved_under_readable_names() {
    let (folder, state) = (Folder::new(), state());
    for (options, separator) in containers().into_iter().zip(["/", "/", "."]) {
        let file = options.to_vec(&state).unwrap();
        assert_eq!(
            names(&file).join(" "),
            "mask layers/0 layers/1 layers/2 layers/3 moments/mu".replace('/', separator)
        );
        assert!(treepack::from_reader::<State>(&file[..]).unwrap() == state);

        let mut streamed = Vec::new();
        options.to_writer(&mut streamed, &treepack::to_value(&state).unwrap()).unwrap();
        options.save(folder.path("state"), &state).unwrap();
        options.save(folder.path("state"), &treepack::open(folder.path("state")).unwrap()).unwrap();
        assert!(streamed == file && folder.read("state") == file);
    }
}

#[test]
fn opening_selecting_and_restoring_work_as_for_json() {
    let (folder, state) = (Folder::new(), state());
    for options in containers() {
        let file = folder.write("state", options.to_vec(&state).unwrap());
        assert!(treepack::open(&file).unwrap().arrays().all(|(_, array)| !array.is_loaded()));
        let some: Value = LoadOptions::new().select(["step", "mask"]).load(&file).unwrap();
        assert_eq!(format!("{some:?}"), r#"{"step": 3, "mask": bool[3]}"#);

        let mut layer = Array2::<f64>::zeros((60_000, 7));
        treepack::restore_into(&file, Targets::new().with("/layers/1", &mut layer)).unwrap();
        assert!(layer == state.layers[1]);
        let mask = treepack::open(&file).unwrap()["mask"].clone().into_array().unwrap();
        assert_fails(mask.to_vec::<f32>(), Mismatch, "state: at /mask");
        assert_fails(
            LoadOptions::new().limits(Limits::new().max_bytes(1 << 20)).load::<Value>(&file),
            Limit,
            "state: ",
        );
    }
}

#[test]
fn progress_ends_at_the_size_of_the_arrays() {
    let (last, tree) = (Arc::new(Mutex::new((0, 0))), Value::list([rows(0..300_000), rows(0..1)]));
    let report = || {
        let last = last.clone();
        move |done, total| *last.lock().unwrap() = (done, total)
    };
    for options in containers() {
        let file = options.progress(report()).to_vec(&tree).unwrap();
        assert_eq!(std::mem::take(&mut *last.lock().unwrap()), (2_400_008, 2_400_008));
        LoadOptions::new().progress(report()).open_reader(&file[..]).unwrap().verify().unwrap();
        assert_eq!(std::mem::take(&mut *last.lock().unwrap()), (2_400_008, 2_400_008));
    }
}

#[test]
fn a_structure_that_no_longer_fits_its_arrays_is_refused_and_a_flat_load_works() {
    let ([npz, _, safetensors], tree) =
        (containers(), Value::dict([("step", Value::from(1)), ("kernel", rows(0..3).into())]));
    let renamed = replaced(&npz.to_vec(&tree).unwrap(), b"kernel.npy", b"colonl.npy");
    // As when another program has rewritten the header, so that our checksums no longer count.
    let file = replaced(&safetensors.to_vec(&tree).unwrap(), b"\" :", b"\": ");
    let [reshaped, retyped] = [("[3,2]", "[2,3]"), ("I32", "F32")]
        .map(|(old, new)| replaced(&file, old.as_bytes(), new.as_bytes()));
    for (file, words) in
        [(renamed, "which the file lacks"), (reshaped, "is now int32[2, 3]"), (retyped, "is now float32")]
    {
        assert_fails(treepack::from_slice::<Value>(&file), Malformed, words);
        assert_eq!(names(&file).len(), 1);
    }
}

#[test]
fn a_file_cut_anywhere_is_an_error_and_no_changed_byte_panics() {
    for options in containers() {
        let whole = options.to_vec(&Value::list([rows(0..2).into(), Value::bytes([1])])).unwrap();
        for at in 0..whole.len() {
            let error = treepack::from_slice::<Value>(&whole[..at]).unwrap_err();
            // The first few bytes are not yet the mark of any format.
            assert!(
                error.kind() == treepack::ErrorKind::Truncated
                    || (at < 9 && error.kind() == treepack::ErrorKind::Malformed),
                "cut at {at}: {error}"
            );
            for byte in [0, b'9', 0x7f, 0xff] {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                let _ = treepack::from_slice::<Value>(&damaged);
            }
        }
    }
}

#[test]
fn a_json_file_cannot_refer_to_an_array_outside_itself() {
    let node = br#"{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [1], "__needs__": ["external"], "__name__": "a"}"#;
    assert_fails(
        treepack::from_slice::<Value>(node),
        treepack::ErrorKind::Unsupported,
        "the .npz or safetensors file",
    );
}
