use std::collections::BTreeMap;

use proptest::prelude::*;
use treepack::ErrorKind::{Checksum, Malformed, Unsupported};
use treepack::{Array, LoadOptions, Placement, Value};
use treepack_tests::files::zip_file;
use treepack_tests::{assert_fails, noise};

use crate::{Folder, fixture};

#[test]
fn every_dtype_and_view_has_the_bytes_that_torch_gives() {
    let expected: BTreeMap<String, (String, Vec<usize>, Vec<u8>)> =
        treepack::load(fixture("tensors.expected.json")).unwrap();
    let opened = treepack::open(fixture("tensors.pt")).unwrap();
    assert!(
        opened
            .arrays()
            .all(|(_, array)| array.hint() == Some("torch") && (array.has_checksum() && !array.is_loaded()))
    );
    let converted = treepack::open(Folder::new().save("a.safetensors", &opened)).unwrap();
    for tree in [treepack::load(fixture("tensors.pt")).unwrap(), converted] {
        let describe = |(path, array): (String, &Array)| {
            (
                path[1..].to_owned(),
                (array.dtype().to_string(), array.shape().to_vec(), array.bytes().unwrap().to_vec()),
            )
        };
        assert_eq!(tree.arrays().map(describe).collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn a_model_and_its_optimizer_are_reachable() {
    let tree: Value = treepack::load(fixture("training.pt")).unwrap();
    let floats = |path: &str| tree[path].as_array().unwrap().to_vec::<f32>().unwrap();
    assert_eq!(floats("optimizer/state/0/exp_avg"), [0.1, 0.2]);
    assert_eq!(tree["optimizer/param_groups/0/lr"].as_f64(), Some(0.001));
    assert_eq!(floats("model/weight"), floats("module/_parameters/weight"));
    let note = tree["noted"].marks().attributes().unwrap().get("note");
    assert_eq!((floats("noted"), note), (vec![1.0], Some(&Value::from("kept"))));
    let opened = treepack::open(fixture("training.pt")).unwrap();
    let by_parameter = &opened["whole_optimizer/state/__items__/0/0"];
    assert!(!by_parameter["0"].as_array().unwrap().is_loaded());
    assert_eq!((&by_parameter["0"], &by_parameter["1"]), (&tree["model/weight"], &tree["optimizer/state/0"]));
    let unchecked = treepack::open(fixture("no_checksums.pt")).unwrap().into_array().unwrap();
    assert!(!unchecked.has_checksum() && unchecked.to_vec::<f32>().unwrap() == [1.0]);
}

#[test]
fn sparse_and_quantized_tensors_are_records_and_what_else_is_not_dense_can_be_left_out() {
    let only = |name| LoadOptions::new().select([name]).open(fixture("not_dense.pt"));
    let sparse = only("sparse").unwrap();
    assert_eq!(sparse["sparse/indices"].as_array().unwrap().to_vec::<i64>().unwrap(), [0, 1, 0, 1]);
    assert_eq!(sparse["sparse/values"].as_array().unwrap().to_vec::<f32>().unwrap(), [1.0, 1.0]);
    assert_eq!(only("quantized").unwrap()["quantized/dtype"].as_str(), Some("qint8"));
    assert_fails(only("meta"), Unsupported, "not_dense.pt: at /meta: this is a meta tensor");
    assert_eq!(only("dense").unwrap().arrays().count(), 1);
    let program = zip_file(&[("m/data.pkl", b"N."), ("m/constants.pkl", b")."), ("m/version", b"3")]);
    assert_fails(treepack::from_slice::<Value>(&program), Unsupported, "TorchScript");
}

/// A list of one int16 tensor on a GPU.
fn torch_file(storage: &[u8], count: usize, start: usize, axes: &[(usize, usize)], order: &str) -> Vec<u8> {
    let [shape, strides] = [0, 1].map(|part| {
        String::from_iter(axes.iter().map(|&(len, stride)| format!("I{}\n", [len, stride][part])))
    });
    let pickle = format!(
        "(ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nShortStorage\nV0\nVcuda:1\nI{count}\ntQ\
         I{start}\n({shape}t({strides}tI00\nNtRl."
    );
    zip_file(&[
        ("m/data/0", storage),
        ("m/data.pkl", pickle.as_bytes()),
        ("m/byteorder", order.as_bytes()),
        ("m/version", b"3"),
    ])
}

fn check_view(start: usize, axes: &[(usize, usize)]) {
    let further = |places: Vec<usize>, &(len, stride): &(usize, usize)| {
        places.iter().flat_map(|place| (0..len).map(move |index| place + index * stride)).collect()
    };
    let places = axes.iter().fold(vec![start], further);
    let count = places.iter().max().map_or(0, |last| last + 1);
    let storage = noise(2 * count, 1);
    let file = torch_file(&storage, count, start, axes, "little");
    let expected: Vec<_> =
        places.iter().flat_map(|place| [storage[2 * place], storage[2 * place + 1]]).collect();
    let opened = LoadOptions::new().open_reader(&file[..]).unwrap();
    let streamed: Value = treepack::from_slice(&treepack::to_vec(&opened).unwrap()).unwrap();
    if count > 0 && !axes.is_empty() {
        // The storage is the archive's first member.
        let (mut damaged, data_start) = (file.clone(), 30 + "m/data/0".len());
        assert!(damaged[data_start..].starts_with(&storage));
        damaged[data_start + storage.len() - 1] ^= 1;
        let damaged = LoadOptions::new().open_reader(&damaged[..]).unwrap();
        check_slices(opened["0"].as_array().unwrap(), damaged["0"].as_array().unwrap(), &expected);
    }
    for tree in [opened, streamed] {
        assert!(*tree["0"].as_array().unwrap().bytes().unwrap() == expected, "{start} {axes:?}");
    }
    if count > 0 {
        let short = torch_file(&storage[2..], count - 1, start, axes, "little");
        assert_fails(treepack::from_slice::<Value>(&short), Malformed, "do not fit a storage");
    }
}

/// The second half of each axis, and then the first element of that.
fn check_slices(tensor: &Array, damaged: &Array, bytes: &[u8]) {
    let in_memory = Array::from_bytes(tensor.dtype().clone(), tensor.shape(), bytes.to_vec()).unwrap();
    let mut arrays = [in_memory, tensor.clone(), damaged.clone()];
    let halves = Vec::from_iter(tensor.shape().iter().map(|&len| len / 2..len));
    for window in [halves, vec![0..1; tensor.shape().len()]] {
        arrays = arrays.map(|array| array.slice(&window).unwrap());
        let [expected, found, damaged] = &arrays;
        assert!(found.bytes().unwrap() == expected.bytes().unwrap());
        assert_fails(damaged.bytes().map(drop), Checksum, "the data is damaged");
        assert_fails(treepack::to_vec(damaged), Checksum, "the data is damaged");
    }
}

proptest! {
    #[test]
    fn any_strides_give_the_elements_that_they_lead_to(
        start in 0..5usize,
        axes in prop::collection::vec((0..9usize, prop::sample::select(vec![0, 1, 1, 2, 3, 8, 64, 3000])), 0..5),
    ) {
        check_view(start, &axes);
    }
}

#[test]
fn large_views_are_read_across_blocks_and_bands() {
    check_view(7, &[(90_000, 5), (3, 1)]);
    check_view(0, &[(300, 2), (2, 0), (700, 601)]);
    check_view(1, &[(5000, 0), (3, 0)]);
    check_view(0, &[(4, 100), (200_000, 2)]);
}

#[test]
fn the_storage_decides_the_place_and_the_byte_order() {
    let tree: Value = treepack::from_slice(&torch_file(&[1, 2], 1, 0, &[], "big")).unwrap();
    let array = tree["0"].as_array().unwrap();
    assert_eq!((array.placement(), array.to_scalar::<i16>().unwrap()), (Placement::Device, 0x102));
}

#[test]
fn a_storage_that_is_damaged_or_too_short_is_refused() {
    let load = |file: &[u8]| treepack::from_slice::<Value>(file);
    assert_fails(
        load(&torch_file(&[0; 6], 4, 0, &[], "little")),
        Malformed,
        "should have 8 bytes, but has 6",
    );
    assert_fails(
        load(&torch_file(&[0; 8], 4, 1, &[(3, usize::MAX / 2 + 1)], "little")),
        Malformed,
        "do not fit",
    );
    assert_fails(
        load(&torch_file(&[0; 8], 4, 0, &[(1 << 40, 0)], "little")),
        treepack::ErrorKind::Limit,
        "over the limit",
    );
    for axes in [&[(4, 1)][..], &[(1, 1)], &[(2, 1), (2, 2)]] {
        let mut file = torch_file(&[0; 8], 4, 0, axes, "little");
        file[30 + "m/data/0".len() + 7] = 1;
        assert_fails(load(&file), Checksum, "at /0: ");
        assert_fails(LoadOptions::new().open_reader(&file[..]).unwrap().verify(), Checksum, "at /0: ");
        LoadOptions::new().checksums(false).from_slice::<Value>(&file).unwrap();
    }
}
