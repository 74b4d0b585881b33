use treepack::ErrorKind::{Limit, Malformed, Truncated, Unsupported};
use treepack::{Limits, LoadOptions, Value, npy};
use treepack_tests::files::{npy_file, npy_of};
use treepack_tests::{assert_fails, assert_mentions};

use crate::{Folder, rows};

#[test]
fn a_bad_file_is_named_with_its_cause_by_every_reader() {
    let deep = format!(
        "{{'descr': {}'u1'{}, 'fortran_order': False, 'shape': ()}}",
        "[('a',".repeat(5000),
        ")]".repeat(5000)
    );
    let cases = [
        (npy_of("<f4", false, "3,", &[0; 11]), Truncated, "needs 12 bytes, but 11"),
        (npy_of("<f4", false, "1000000,", &[]), Truncated, "cut off"),
        (npy_of("<f4", false, "4294967296, 4294967296", &[]), Malformed, "too large"),
        (npy_of("<f4", false, "-1,", &[0; 4]), Malformed, "header"),
        (npy_of("<f4", false, "1.0,", &[0; 4]), Malformed, "header"),
        (npy_of("<f3", false, "1,", &[0; 3]), Malformed, "<f3"),
        (npy_of("float7", false, "1,", &[0; 3]), Malformed, "is not a dtype"),
        (npy_of("u1", false, &"1,".repeat(65), &[0]), Limit, "64 dimensions"),
        (npy_file("{'descr': 'u1', 'shape': ()}", &[0]), Malformed, "just the keys"),
        (npy_file("{'descr': 'u1', 'shape': (), 'fortran_order': 1}", &[0]), Malformed, "True or False"),
        (npy_file("__import__('os').system('true')", &[]), Malformed, "header"),
        (
            npy_file("{'descr': 'u1', 'shape': (), 'fortran_order': True}\r", b"\n7"),
            Malformed,
            "copied as text",
        ),
        (npy_file(&deep, &[0]), Limit, "nested"),
        (b"\x93NUMPY\x04\0\0\0\0\0".to_vec(), Unsupported, "version 4.0"),
        (b"\x93NUMPY\x02\0\x01\0\x10\0{".to_vec(), Limit, "1 MiB"),
        (b"\x93NUMPY\x03\0\x01\0\0\0\xff".to_vec(), Malformed, "UTF-8"),
    ];
    let folder = Folder::new();
    for (bytes, kind, words) in cases {
        let file = folder.write("bad.npy", &bytes);
        assert_fails(treepack::open(&file), kind, words);
        assert_fails(npy::open(&file), kind, words);
        assert_fails(npy::reader(&bytes[..]).next().unwrap(), kind, words);
        assert_mentions(&treepack::load::<Value>(&file).unwrap_err(), "bad.npy: ");
    }
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let mut whole = Vec::new();
    npy::write(&mut whole, &rows(0..2)).unwrap();
    for len in 0..whole.len() {
        assert_eq!(treepack::from_slice::<Value>(&whole[..len]).unwrap_err().kind(), Truncated, "{len}");
    }
}

#[test]
fn damaged_first_bytes_are_not_reported_as_bad_json_alone() {
    let folder = Folder::new();
    let file = folder.write("a.npy", "\u{fffd}NUMPY\x01\0");
    assert_fails(treepack::open(&file), Malformed, "does not start as a .npy file does");
    assert_fails(npy::open(&file), Malformed, "not a .npy array");
}

#[test]
fn the_limit_on_bytes_holds_for_every_reader() {
    let folder = Folder::new();
    let (file, careful) = (
        folder.save("a.npy", &rows(0..200_000)),
        LoadOptions::new().limits(Limits::new().max_bytes(1 << 20)),
    );
    assert_fails(careful.load::<Value>(&file), Limit, "a.npy");
    assert_fails(careful.open_npy(&file).unwrap().into_array(), Limit, "a.npy");
    assert_fails(careful.npy_reader(&folder.read("a.npy")[..]).next().unwrap(), Limit, "over the limit");
    assert_fails(careful.dataset(&[&file]).blocks().unwrap().next().unwrap(), Limit, "a.npy");
    assert_eq!(careful.open_npy(&file).unwrap().rows(..9).unwrap().into_array().unwrap().len(), 18);

    // A stream with no end is refused on its header's word.
    let header = npy_of("u1", false, "1000000000000000,", &[]);
    assert_fails(
        careful.from_reader::<Value>(std::io::Read::chain(&header[..], std::io::repeat(0))),
        Limit,
        "over the limit",
    );
}
