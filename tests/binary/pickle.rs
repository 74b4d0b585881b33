use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ShapeBuilder};
use serde::{Deserialize, Serialize};
use treepack::ErrorKind::{Checksum, Invalid, Mismatch, Unsupported};
use treepack::pickle::{dumps, loads};
use treepack::{Array, Callable, Dict, Format, LoadOptions, Objects, Record, Tuple, Value, npy};
use treepack_tests::files::{replaced, zip_file};
use treepack_tests::frozen::most_nodes;
use treepack_tests::{array_of, assert_fails, every_node, native, parse};

use crate::{Folder, fixture, rows, unsynced};

#[test]
fn python_2_is_read_in_each_of_its_protocols() {
    let classic = Record::new("__main__.Classic", Dict::from_iter([("size", 3)])).with_hint("object");
    let fortran = Array2::from_shape_fn((30, 30), |(row, column)| (column * 30 + row) as u16);
    let others = [
        array_of("<U2", &[1], b"a\0\0\0b\0\0\0".to_vec()),
        array_of("M8[D]", &[1], 1i64.to_le_bytes().to_vec()),
        Array::from_scalar(2f32).with_hint("scalar").unwrap(),
    ];
    let attribute = r#""__attrs__": {"__class__": "builtins.bytearray"}, "__data__""#;
    let bytearray = parse(&native(&Value::bytes(*b"ab")).replace("\"__data__\"", attribute));
    let expected = Dict::from_iter([
        ("strings", Value::list(["it's \"a\"\n".into(), Value::bytes([255, 0]), "é".into(), bytearray])),
        (
            "numbers",
            Value::list([
                true.into(),
                Value::from(1i128 << 70),
                (-0.5).into(),
                Tuple::new([1]).with_hint("set").into(),
            ]),
        ),
        (
            "objects",
            Value::list([Value::from(Tuple::new([1, 2]).with_class("__main__.Point")), classic.into()]),
        ),
        ("fortran", Array::from(fortran).into()),
        ("ascii", Array::from(vec![65u8, 66]).into()),
        ("others", Value::list(others)),
    ]);
    let expected = native(&Record::new("collections.OrderedDict", expected).into());
    for protocol in 0..3 {
        let bytes = std::fs::read(fixture(&format!("python2_{protocol}.pkl"))).unwrap();
        assert_eq!(native(&treepack::from_slice(&bytes).unwrap()), expected, "protocol {protocol}");
    }
}

#[test]
fn a_tree_comes_back_from_its_own_pickle() {
    let tree = most_nodes();
    assert_eq!(native(&loads(&dumps(&tree).unwrap()).unwrap()), native(&tree));
    let folder = Folder::new();
    for name in ["a.pkl", "a.pickle", "a.pkl.gz"] {
        assert_eq!(treepack::open(folder.save(name, &tree)).unwrap(), tree);
    }
}

#[test]
fn a_struct_is_streamed_out_and_read_when_asked_for() {
    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(rename = "pkg.State")]
    struct State {
        #[serde(with = "treepack::ndarray")]
        layers: BTreeMap<i8, Array2<f32>>,
    }
    let layer = |rows: usize| Array2::from_shape_fn((rows, 9).f(), |(row, column)| (row * 9 + column) as f32);
    let (folder, state) = (
        Folder::new(),
        State { layers: BTreeMap::from([(-1, layer(90_000)), (0, layer(0)), (1, layer(9))]) },
    );
    let file = folder.save("a.pkl", &state);
    assert!(treepack::load::<State>(&file).unwrap() == state);
    let large = treepack::open(&file).unwrap()["layers/-1"].clone().into_array().unwrap();
    std::fs::File::options().write(true).open(&file).unwrap().set_len(1000).unwrap();
    assert_fails(large.to_vec::<f32>(), treepack::ErrorKind::Truncated, "a.pkl: at /layers/-1");
}

#[test]
fn what_python_could_not_load_or_would_change_is_not_written() {
    let keyed = |keys: [Value; 2]| Value::from(Dict::from_entries(keys.into_iter().zip(0..)).unwrap());
    let cases = [
        (every_node(), Unsupported, "at /unknown: "),
        (Record::new("NoModule", Dict::new()).into(), Invalid, "could not import"),
        (Callable::new("pkg.f.<locals>.g", Value::Null).into(), Invalid, "could not import"),
        (Callable::new(&format!("pkg.{}", "f".repeat(600)), Value::Null).into(), Invalid, "could not import"),
        (
            array_of(&format!("[('{}', 'u1')]", "n".repeat(600)), &[0], vec![]).into(),
            Unsupported,
            "field's name",
        ),
        (keyed([1.into(), 1.0.into()]), Invalid, "would drop one"),
        (keyed([0.into(), (-0.0).into()]), Invalid, "would drop one"),
        (keyed([Tuple::new([0]).into(), Tuple::new([false]).into()]), Invalid, "would drop one"),
        (keyed([1.into(), Value::list([1])]), Invalid, "cannot hash"),
        (Tuple::new([Value::from(1), true.into()]).with_hint("set").into(), Invalid, "at /1: "),
    ];
    for (tree, kind, words) in cases {
        assert_fails(dumps(&tree), kind, words);
    }
}

#[test]
fn pythons_own_containers_load_as_their_contents() {
    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Config {
        rate: u8,
        steps: u8,
    }
    // A subclass of dict with the entry `rate` and the attribute `steps`.
    let subclass = b"\x80\x02cpkg\nConfig\n)\x81Vrate\nK\x01s}Vsteps\nK\x02sb.";
    assert_eq!(loads::<Config>(subclass).unwrap(), Config { rate: 1, steps: 2 });
    let defaults = b"\x80\x02ccollections\ndefaultdict\nc__builtin__\nint\n\x85RVrate\nK\x01s.";
    let counter = b"\x80\x02ccollections\nCounter\n}Vrate\nK\x01s\x85R.";
    for bytes in [&subclass[..], defaults, counter] {
        assert_eq!(loads::<BTreeMap<String, u8>>(bytes).unwrap(), [("rate".to_owned(), 1)].into());
    }
    assert_eq!(loads::<Vec<u8>>(b"\x80\x02ccollections\ndeque\n)RK\x07a.").unwrap(), [7]);
}

#[test]
fn a_dict_whose_keys_differ_only_by_identity_is_a_list_of_pairs() {
    let tree: Value = loads(b"\x80\x02}(cpkg\nKey\n)\x81K\x01cpkg\nKey\n)\x81K\x02u.").unwrap();
    let pair =
        |number: u8| Tuple::new([Tuple::new([0; 0]).with_class("pkg.Key").into(), Value::from(number)]);
    assert_eq!(tree, Tuple::new([Value::list([pair(1), pair(2)])]).with_class("builtins.dict").into());
}

fn objects_file(shape: &[usize], items: impl IntoIterator<Item = impl Into<Value>>) -> Vec<u8> {
    let objects = Objects::new(shape, items.into_iter().map(Into::into).collect()).unwrap();
    unsynced().format(Format::Npy).to_vec(&Value::from(objects)).unwrap()
}

#[test]
fn the_results_of_jaxns_2_2_load_into_a_struct() {
    #[derive(Deserialize)]
    struct Results {
        log_z: f64,
        #[serde(with = "treepack::ndarray")]
        samples: BTreeMap<String, Array1<f32>>,
        slices: Option<u32>,
    }
    let log_z = unsynced().format(Format::Npy).to_vec(&Array::from_scalar(-1.5f32)).unwrap();
    let samples = objects_file(
        &[],
        [Value::dict([("x", Array::from(vec![1f32, 2.0])), ("y", Array::from(vec![3f32]))])],
    );
    let file = zip_file(&[
        ("log_z.npy", &log_z),
        ("samples.npy", &samples),
        ("slices.npy", &objects_file(&[], [Value::Null])),
    ]);
    let results: Results = treepack::from_slice(&file).unwrap();
    assert_eq!((results.log_z, results.samples["x"][1], results.slices), (-1.5, 2.0, None));

    let some: Value = LoadOptions::new().select(["samples/0/y"]).from_slice(&file).unwrap();
    assert_eq!(Vec::from_iter(some.arrays().map(|(path, _)| path)), ["/samples/0/y"]);
    assert_fails(
        treepack::from_slice::<Value>(&replaced(&file, &3f32.to_le_bytes(), &[1; 4])),
        Checksum,
        "at /samples",
    );
}

#[test]
fn a_dataset_has_columns_of_objects() {
    let folder = Folder::new();
    folder.write("a.npy", objects_file(&[3, 1], ["a", "b", "c"]));
    folder.write("b.npy", objects_file(&[1, 1], [rows(0..2)]));
    let blocks = crate::dataset::blocks(&npy::dataset(&folder.root()).batch_size(2)).unwrap();
    assert_eq!(blocks[0].strings("data").unwrap(), ["a", "b"]);
    let second = blocks[1].objects("data").unwrap();
    assert_eq!((second.shape(), second.items()), (&[2, 1][..], &["c".into(), rows(0..2).into()][..]));
    assert!(second.items()[1].as_array().unwrap().is_loaded());
    assert_fails(blocks[1].column("data"), Mismatch, "holds objects");
    assert_fails(npy::open(folder.path("a.npy")), Unsupported, "array of Python objects");

    let mut writer = unsynced().dataset_writer(folder.path("out")).rows_per_file(4);
    blocks.iter().for_each(|block| writer.write(block.clone()).unwrap());
    assert_eq!(treepack::open(&writer.finish().unwrap()[0]).unwrap()["data/3"], rows(0..2).into());
    folder.save("c.npy", &Array::from_vec(&[1, 1], vec![1u8]).unwrap());
    assert_fails(crate::dataset::blocks(&npy::dataset(&folder.root())), Mismatch, "dtype uint8, not object");
}
