use ndarray::{Array2, ShapeBuilder};
use treepack::ErrorKind::{Invalid, Mismatch, Unsupported};
use treepack::{Array, DType, LoadOptions, bf16, npy};
use treepack_tests::assert_fails;
use treepack_tests::files::npy_of;

use crate::{Folder, rows};

#[test]
fn appended_rows_make_the_file_that_one_save_would() {
    let folder = Folder::new();
    for count in [0, 3, 100_000] {
        let mut appender = npy::create(folder.path("grown.npy"), DType::INT32, &[2]).unwrap();
        appender.append(&rows(0..count / 3)).unwrap();
        assert_fails(
            appender.append(&Array::from(vec![1i32, 2])),
            Mismatch,
            "grown.npy: expected rows of int32",
        );
        assert_fails(appender.append(&Array2::<f32>::eye(2)), Mismatch, "found float32");
        let mut fortran = Array2::<i32>::zeros(((count - count / 3) as usize, 2).f());
        fortran.assign(&rows(count / 3..count).into_ndarray::<i32, ndarray::Ix2>().unwrap());
        appender.append(&fortran).unwrap();
        appender.finish().unwrap();
        folder.save("whole.npy", &rows(0..count));
        assert!(folder.read("grown.npy") == folder.read("whole.npy"));
    }
}

#[test]
fn the_old_file_stands_until_the_finish() {
    let folder = Folder::new();
    let (file, before) = (folder.save("a.npy", &rows(0..2)), folder.read("a.npy"));
    let extended = || {
        let mut appender = npy::extend(&file).unwrap();
        appender.append(&rows(2..100_000)).map(|()| appender).unwrap()
    };
    drop(extended());
    assert_eq!((folder.read("a.npy"), folder.len()), (before, 1));
    extended().finish().unwrap();
    assert_eq!(treepack::open(&file).unwrap(), rows(0..100_000).into());
}

#[test]
fn a_file_in_fortran_order_or_of_raw_bytes_can_be_extended() {
    let folder = Folder::new();
    let file = folder.write("a.npy", npy_of("u1", true, "2, 2", &[1, 3, 2, 4]));
    let mut appender = npy::extend(&file).unwrap();
    appender.append(&ndarray::array![[5u8, 6]]).and_then(|()| appender.finish()).unwrap();
    assert_eq!(treepack::load::<Array>(&file).unwrap().to_vec::<u8>().unwrap(), [1, 2, 3, 4, 5, 6]);

    let mut appender = npy::extend(folder.save("a.npy", &Array::from(vec![bf16::ONE]))).unwrap();
    appender.append(&Array::from(vec![bf16::MAX])).and_then(|()| appender.finish()).unwrap();
    let both: Array = LoadOptions::new().void_dtype(DType::BFLOAT16).load(&file).unwrap();
    assert_eq!(both.to_vec::<bf16>().unwrap(), [bf16::ONE, bf16::MAX]);
}

#[test]
fn what_cannot_grow_is_refused() {
    let folder = Folder::new();
    assert_fails(npy::extend(folder.save("a.npy", &Array::from_scalar(1u8))), Mismatch, "a.npy: a 0-d");
    assert_fails(
        npy::extend(folder.write("b.npy", folder.read("a.npy").repeat(2))),
        Invalid,
        "would lose the rest",
    );
    assert_fails(npy::create(folder.path("a.npy.gz"), DType::BOOL, &[]), Unsupported, "cannot be compressed");
}

#[test]
fn after_a_failed_append_the_file_cannot_be_finished() {
    let folder = Folder::new();
    let shrunk = npy::open(folder.save("source.npy", &rows(0..400_000))).unwrap();
    std::fs::File::options().write(true).open(folder.path("source.npy")).unwrap().set_len(2 << 20).unwrap();
    let mut appender = npy::create(folder.path("a.npy"), DType::INT32, &[2]).unwrap();
    assert_fails(appender.append(&shrunk), treepack::ErrorKind::Truncated, "source.npy");
    assert_fails(appender.finish(), Invalid, "an earlier append failed");
    assert_eq!(folder.len(), 1);
}

#[test]
fn rows_that_another_writer_has_added_are_not_undone() {
    let folder = Folder::new();
    let file = folder.save("a.npy", &rows(0..1));
    let [mut first, second] = [(); 2].map(|()| npy::extend(&file).unwrap());
    first.append(&rows(1..2)).and_then(|()| first.finish()).unwrap();
    assert_fails(second.finish(), Invalid, "was changed");
    assert_eq!(treepack::open(&file).unwrap(), rows(0..2).into());
}
