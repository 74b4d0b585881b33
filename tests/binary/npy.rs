use std::io::Read;

use ndarray::{Array2, Array3, ArrayD, ArrayView2, ShapeBuilder, s};
use proptest::prelude::*;
use treepack::ErrorKind::{Invalid, Mismatch, Truncated};
use treepack::{Array, DType, Format, LoadOptions, SaveOptions, Targets, Value, bf16, npy};
use treepack_tests::files::{npy_file, npy_of};
use treepack_tests::{array_of, assert_fails, noise};

use crate::{Folder, rows, unsynced};

#[test]
fn the_header_is_numpys() {
    let text = format!("{:117}\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (1, 2), }");
    let written = SaveOptions::new().format(Format::Npy).to_vec(&rows(1..2)).unwrap();
    assert_eq!(written, npy_file(&text, &[1, 0, 0, 0, 255, 255, 255, 255]));
}

#[test]
fn the_headers_of_python_2_and_other_writers_are_read() {
    for text in [
        "{'descr': '<u2', 'fortran_order': False, 'shape': (1L, 2L), }\n",
        "{u'descr': u'<u2', u'fortran_order': False, u'shape': (1, 2)}",
        "{\"shape\":(1,2,),\"fortran_order\":True,\"descr\":\"=H\"}   \r\n",
        " {'descr': 'uint16',\n 'fortran_order': False,\n 'shape': (1, 2)}",
    ] {
        let array: Array = treepack::from_slice(&npy_file(text, &[1, 0, 2, 0, 9])).unwrap();
        assert_eq!((array.shape(), array.to_vec::<u16>().unwrap()), (&[1, 2][..], vec![1, 2]), "{text}");
    }
}

#[test]
fn a_header_may_be_nearly_1_mib() {
    let fields: Vec<_> = (0..40_000).map(|index| format!("('field{index}', 'u1')")).collect();
    let wide = Value::from(array_of(&format!("[{}]", fields.join(",")), &[1], noise(40_000, 1)));
    let file = SaveOptions::new().format(Format::Npy).to_vec(&wide).unwrap();
    assert!(file[6] == 2 && file.len() > 900_000);
    assert_eq!(treepack::from_slice::<Value>(&file).unwrap(), wide);
}

#[test]
fn an_ndarray_keeps_its_order_both_ways() {
    let folder = Folder::new();
    let (file, at) = (folder.path("a.npy"), |(a, b, c)| (a * 100 + b * 10 + c) as f32);
    for is_fortran in [false, true] {
        let cube = Array3::from_shape_fn((2, 3, 4).set_f(is_fortran), at);
        npy::save(&file, &cube).unwrap();
        assert!(
            folder
                .read("a.npy")
                .ends_with(&Array::from(cube.as_slice_memory_order().unwrap().to_vec()).bytes().unwrap())
        );
        let loaded: Array3<f32> = npy::open(&file).unwrap().into_ndarray().unwrap();
        assert_eq!((&loaded, loaded.strides()), (&cube, cube.strides()));
        assert_eq!(treepack::load::<Value>(&file).unwrap(), Array::from(&cube).into());

        let strided = cube.slice(s![.., ..;-1, 1..3]);
        npy::save(&file, &strided).unwrap();
        assert_eq!(treepack::load::<Value>(&file).unwrap(), Array::from(&strided).into());
    }
    let wrong_rank = npy::open(&file).unwrap().into_ndarray::<f32, ndarray::Ix2>();
    assert_fails(wrong_rank, Mismatch, "a.npy: expected a 2-d array");
}

/// The bytes in Fortran order, the slow way.
fn in_fortran_order(array: &Array) -> Vec<u8> {
    let (bytes, size) = (array.bytes().unwrap(), array.dtype().item_size().unwrap());
    let places = ArrayD::from_shape_vec(array.shape(), (0..array.len()).collect()).unwrap();
    places.t().iter().flat_map(|place| bytes[place * size..][..size].to_vec()).collect()
}

fn check_fortran_file(shape: &[usize], size: usize, wanted: std::ops::Range<usize>) {
    let (descr, len) = (format!("|S{size}"), shape.iter().product::<usize>() * size);
    let (array, lens) = (array_of(&descr, shape, noise(len, 1)), shape.iter().map(|len| format!("{len},")));
    let folder = Folder::new();
    let file =
        folder.write("f.npy", npy_of(&descr, true, &lens.collect::<String>(), &in_fortran_order(&array)));
    let expected = Value::from(array.clone());
    assert_eq!(treepack::load::<Value>(&file).unwrap(), expected);
    assert!(
        treepack::to_vec(&treepack::open(&file).unwrap()).unwrap() == treepack::to_vec(&expected).unwrap()
    );

    let (some, row_len) = (npy::open(&file).unwrap().rows(wanted.clone()).unwrap(), len / shape[0].max(1));
    let bytes = some.into_array().unwrap().into_bytes().unwrap();
    assert!(bytes == array.bytes().unwrap()[wanted.start * row_len..wanted.end * row_len]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]
    #[test]
    fn fortran_order_gives_the_same_elements(
        shape in prop::collection::vec(0..14usize, 1..5),
        size in prop::sample::select(vec![1, 2, 3, 4, 8, 16]),
    ) {
        check_fortran_file(&shape, size, shape[0] / 3..shape[0] * 3 / 4);
    }
}

#[test]
fn a_large_fortran_array_is_reordered_across_bands_and_threads() {
    check_fortran_file(&[701, 3, 157], 53, 5..699);
    check_fortran_file(&[3, 70_001], 16, 1..2);
}

#[test]
fn rows_are_read_without_the_rest_of_the_file() {
    let folder = Folder::new();
    let opened = npy::open(folder.save("a.npy", &rows(0..1000))).unwrap();
    let file = std::fs::File::options().write(true).open(folder.path("a.npy")).unwrap();
    file.set_len(128 + 8 * 20).unwrap();
    let some = opened.rows(5..).unwrap().rows(5..=14).unwrap();
    assert_eq!(Value::from(some.into_array().unwrap()), rows(10..20).into());
    assert_fails(opened.rows(..1001), Mismatch, "a.npy: the rows 0..1001");
    assert_fails(opened.into_array(), Truncated, "a.npy");
    assert_eq!(npy::read_header(folder.path("a.npy")).unwrap().shape(), [1000, 2]);
}

#[test]
#[allow(unsafe_code)]
fn only_a_mapped_file_can_be_viewed() {
    let folder = Folder::new();
    let (file, matrix) =
        (folder.path("a.npy"), Array2::from_shape_fn((3, 2).f(), |(a, b)| (a * 2 + b) as i64));
    npy::save(&file, &matrix).unwrap();
    assert_fails(npy::open(&file).unwrap().stored().as_slice::<i64>(), Mismatch, "mapped");

    // SAFETY: the files are this test's, and only saves replace them.
    let options = unsafe { LoadOptions::new().mapped() };
    let mapped = options.open_npy(&file).unwrap();
    folder.save("a.npy", &rows(0..4));
    let view: ArrayView2<i64> = mapped.as_ndarray().unwrap();
    assert_eq!((view, view.strides()), (matrix.view(), matrix.strides()));
    let some = options.open_npy(&file).unwrap().rows(1..2).unwrap();
    assert_eq!(some.stored().as_slice::<i32>().unwrap(), [1, -1]);
    assert!(options.load::<Array>(&file).unwrap().is_loaded());

    let odd = options.open_npy(folder.write("odd.npy", npy_of("<i4", false, "1, ", &[1, 0, 0, 0]))).unwrap();
    assert_fails(odd.stored().as_slice::<i32>(), Mismatch, "not aligned");
    assert_eq!(odd.into_array().unwrap().to_vec::<i32>().unwrap(), [1]);
}

#[test]
fn a_stream_gives_its_arrays_one_by_one_and_takes_no_more() {
    let (mut stream, arrays) = (Vec::new(), [rows(0..2), rows(0..0), rows(0..400_000)]);
    arrays.iter().for_each(|array| npy::write(&mut stream, array).unwrap());
    let read = npy::reader(&stream[..]).map(|array| array.unwrap().into_array().unwrap());
    assert_eq!(Value::list(read), Value::list(arrays.clone()));
    assert_eq!(treepack::from_reader::<Value>(&stream[..]).unwrap(), arrays[0].clone().into());

    let mut reader = npy::reader(stream[..144].chain(&b"the rest"[..]));
    reader.next().unwrap().unwrap();
    assert_eq!(std::io::read_to_string(reader.into_inner()).unwrap(), "the rest");

    let mut cut = npy::reader(&stream[..stream.len() - 1]).skip(2);
    assert_fails(cut.next().unwrap(), Truncated, "array 3 of the stream");
    assert!(cut.next().is_none());
}

#[test]
fn raw_bytes_become_bfloat16_only_when_asked() {
    let folder = Folder::new();
    let (file, mut buffer) = (folder.save("a.npy", &Array::from(vec![bf16::ONE])), vec![bf16::ZERO]);
    assert_fails(treepack::load::<Array>(&file).unwrap().to_vec::<bf16>(), Mismatch, "void_dtype");
    assert_fails(treepack::restore_into(&file, Targets::new().with("", &mut buffer)), Mismatch, "void_dtype");

    let options = LoadOptions::new().void_dtype(DType::BFLOAT16).void_dtype("int4".parse().unwrap());
    options.restore_into(&file, Targets::new().with("", &mut buffer)).unwrap();
    assert_eq!(buffer, [bf16::ONE]);
    let streamed = options.npy_reader(&folder.read("a.npy")[..]).next().unwrap().unwrap();
    for header in [
        streamed.header(),
        options.open_npy(&file).unwrap().header(),
        &options.read_npy_header(&file).unwrap(),
    ] {
        assert_eq!(header.dtype(), &DType::BFLOAT16);
    }
    let halves: Array = options.load(folder.save("a.npy", &Array::from(vec![1u16]))).unwrap();
    assert_eq!(halves.dtype(), &DType::UINT16);
}

#[test]
fn a_tree_that_is_not_one_array_leaves_the_old_file() {
    let folder = Folder::new();
    let (file, before) = (folder.save("a.npy", &rows(0..1)), folder.read("a.npy"));
    assert_fails(unsynced().save(&file, &[rows(0..1)]), Invalid, "an .npz holds any tree");
    assert_fails(unsynced().save(&file, &Array2::<f32>::eye(2)), Invalid, "npy::save");
    assert_eq!((folder.read("a.npy"), folder.len()), (before, 1));
}
