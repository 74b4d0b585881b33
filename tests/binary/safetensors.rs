use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use treepack::ErrorKind::{Checksum, Invalid, Malformed, Truncated, Unsupported};
use treepack::{Array, Format, LoadOptions, SaveOptions, Value};
use treepack_tests::files::safetensors_file;
use treepack_tests::{array_of, assert_fails, every_node, noise};

use crate::{Folder, rows, unsynced};

fn to_vec(tree: &Value) -> Vec<u8> {
    SaveOptions::new().format(Format::Safetensors).to_vec(tree).unwrap()
}

#[test]
fn each_shared_dtype_is_exchanged_with_the_crate() {
    use Dtype::*;
    let theirs = [BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64];
    let theirs = theirs.into_iter().chain([F8_E4M3, F8_E4M3FNUZ, F8_E5M2, F8_E5M2FNUZ, F8_E8M0]);
    let ours = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 bfloat16 f4 f8 c8 \
                float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu";
    for (dtype, name) in theirs.zip(ours.split(' ')) {
        let data = noise(6 * dtype.bitsize() / 8, 1);
        let file = safetensors::serialize([("é", TensorView::new(dtype, vec![2, 3], &data).unwrap())], None)
            .unwrap();
        let tree = Value::dict([("é", array_of(name, &[2, 3], data))]);
        assert_eq!(treepack::from_slice::<Value>(&file).unwrap(), tree);
        let tensors = |file| SafeTensors::deserialize(file).unwrap().tensors();
        let ours = to_vec(&tree);
        assert_eq!(tensors(&ours), tensors(&file));
    }
}

#[test]
fn no_flipped_bit_loads_as_another_value() {
    let tree = Value::dict([
        ("a", Value::from(rows(0..2))),
        ("b", Array::from(vec![1u8]).into()),
        ("step", 7.into()),
    ]);
    let good = to_vec(&tree);
    for (at, bit) in (0..good.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut bad = good.clone();
        bad[at] ^= 1 << bit;
        let found = treepack::from_slice::<Value>(&bad).ok();
        assert!(found.is_none_or(|found| found == tree), "bit {bit} of byte {at}");
    }
}

#[test]
#[allow(unsafe_code)]
fn damaged_data_is_an_error_however_it_is_read() {
    let (folder, tree) = (Folder::new(), Value::dict([("w", rows(0..300_000))]));
    let mut file = std::fs::read(folder.save("good.safetensors", &tree)).unwrap();
    let mut streamed = Vec::new();
    SaveOptions::new().format(Format::Safetensors).to_writer(&mut streamed, &tree).unwrap();
    assert!(streamed == file && to_vec(&tree) == file);

    *file.last_mut().unwrap() ^= 1;
    let bad = folder.write("bad.safetensors", file);
    assert_fails(treepack::load::<Value>(&bad), Checksum, "at /w");
    // SAFETY: nothing changes the file.
    let mapped = unsafe { LoadOptions::new().mapped() }.open(&bad).unwrap();
    assert_fails(mapped["w"].as_array().unwrap().as_slice::<i32>().map(drop), Checksum, "damaged");
    let opened = treepack::open(&bad).unwrap();
    assert_fails(
        opened["w"].as_array().unwrap().slice(&[0..1, 0..2]).unwrap().to_vec::<i32>(),
        Checksum,
        "damaged",
    );
    assert_ne!(LoadOptions::new().checksums(false).load::<Value>(&bad).unwrap(), tree);
}

#[test]
fn checksums_that_another_program_has_copied_do_not_count() {
    let ours = to_vec(&Value::dict([("w", Array::from(vec![1u8]))]));
    let metadata = SafeTensors::read_metadata(&ours).unwrap().1.metadata().clone();
    assert_eq!(metadata.as_ref().unwrap()["format"], "pt");
    let tuned = safetensors::serialize([("w", TensorView::new(Dtype::U8, vec![1], &[2]).unwrap())], metadata);
    let found: Value = treepack::from_slice(&tuned.unwrap()).unwrap();
    assert_eq!(found, Value::dict([("w", Array::from(vec![2u8]))]));
}

#[test]
#[allow(unsafe_code)]
fn every_array_is_aligned_for_other_readers_and_for_views() {
    let file = to_vec(&every_node());
    let tensors = SafeTensors::deserialize(&file).unwrap();
    assert_eq!(tensors.tensor("structured").unwrap().shape(), [1, 4]);
    for (name, view) in tensors.iter() {
        assert_eq!(
            (view.data().as_ptr().addr() - file.as_ptr().addr()) % (view.dtype().bitsize() / 8),
            0,
            "{name}"
        );
    }
    let folder = Folder::new();
    // SAFETY: nothing changes the file.
    let tree = unsafe { LoadOptions::new().mapped() }.open(folder.write("a", file)).unwrap();
    assert_eq!(tree["host"].as_array().unwrap().as_slice::<f32>().unwrap(), [1.0, 2.0]);
}

#[test]
#[allow(unsafe_code)]
fn a_slice_of_a_mapped_tensor_is_a_view_unless_the_tensor_is_damaged() {
    let (folder, mut file) = (
        Folder::new(),
        to_vec(&Value::dict([("w", Array::from_vec(&[3, 2], vec![0u8, 1, 2, 3, 4, 5]).unwrap())])),
    );
    let slice_of = |name, file: &[u8]| {
        // SAFETY: nothing changes the file.
        let tree = unsafe { LoadOptions::new().mapped() }.open(folder.write(name, file)).unwrap();
        tree["w"].as_array().unwrap().slice(&[1..2, 0..2]).unwrap()
    };
    assert_eq!(slice_of("a", &file).as_slice::<u8>().unwrap(), [2, 3]);
    *file.last_mut().unwrap() ^= 1;
    let damaged = slice_of("b", &file);
    assert_fails(damaged.as_slice::<u8>(), Checksum, "the data is damaged");
    assert_fails(damaged.to_vec::<u8>(), Checksum, "the data is damaged");
}

#[test]
fn metadata_sits_beside_the_structure() {
    let (folder, options, tree) =
        (Folder::new(), unsynced().metadata([("format", "flax")]), Value::list([rows(0..1)]));
    let file = folder.path("a.safetensors");
    options.save(&file, &tree).unwrap();
    assert_eq!(treepack::open(&file).unwrap(), tree);
    assert_eq!(
        Vec::from_iter(treepack::safetensors::metadata(&file).unwrap()),
        [("format".into(), "flax".into())]
    );
    assert_fails(options.save(folder.path("a.npz"), &tree), Invalid, "no place for metadata");
    assert_fails(options.metadata([("__treepack__", "")]).save(&file, &tree), Invalid, "kept for");
    assert_fails(treepack::safetensors::metadata(folder.write("b", "{}")), Malformed, "b: this is not");
}

fn tensor(name: &str, dtype: &str, shape: &str, offsets: &str) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}"#)
}

#[test]
fn packed_float4_is_unpacked_low_half_first() {
    let header = format!(r#"{{"__metadata__":null,{}}}"#, tensor("a", "F4", "2,3", "0,3"));
    let file = safetensors_file(&header, &[0x21, 0x43, 0xf5]);
    let expected = Value::dict([("a", array_of("float4_e2m1fn", &[2, 3], vec![1, 2, 3, 4, 5, 15]))]);
    assert_eq!(treepack::from_slice::<Value>(&file).unwrap(), expected);
    let folder = Folder::new();
    let second = treepack::npy::dataset(&[folder.write("a", file)])
        .rows(1..)
        .blocks()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(second.into_column("a").and_then(Array::into_bytes).unwrap(), [4, 5, 15]);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let a = tensor("a", "U8", "2", "0,2");
    let cases = [
        (a.clone(), 1, Truncated, "should have 2 bytes, but has 1"),
        (a.clone(), 3, Malformed, "1 bytes after its last tensor"),
        (format!("{a},{}", tensor("a", "U8", "2", "2,4")), 4, Malformed, "two tensors are named \"a\""),
        (format!("{a},{}", tensor("b", "U8", "2", "1,3")), 3, Malformed, "\"b\" has the bytes 1..3"),
        (format!("{a},{}", tensor("b", "U8", "2", "3,5")), 5, Malformed, "ends at 2"),
        (tensor("a", "F32", "2", "0,2"), 2, Malformed, "do not fit F32"),
        (tensor("a", "U8", "4294967296,4294967296", "0,0"), 0, Malformed, "do not fit"),
        (tensor("a", "U8", "0,4294967296,4294967296", "0,0"), 0, Malformed, "too large"),
        (tensor("a", "F12", "2", "0,3"), 3, Malformed, "F12"),
        (tensor("a", "F6_E2M3", "4", "0,3"), 3, Unsupported, "at /a: the dtype F6_E2M3"),
        (r#""__metadata__":{"step":1}"#.to_owned(), 0, Malformed, "expected a string"),
        (r#""__metadata__":{"__treepack__":"[1"}"#.to_owned(), 0, Truncated, "cut off"),
    ];
    let folder = Folder::new();
    for (entries, len, kind, words) in cases {
        let file = folder.write("bad", safetensors_file(&format!("{{{entries}}}"), &vec![0; len]));
        assert_fails(treepack::open(&file), kind, words);
        assert_eq!(treepack::open(&file).unwrap_err().file(), Some(&*file));
    }
    assert_fails(treepack::from_slice::<Value>(b"\0\0\0\x05\0\0\0\0{}"), Truncated, "its header should have");
}
