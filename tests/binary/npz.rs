use treepack::ErrorKind::{Checksum, Limit, Malformed, Truncated, Unsupported};
use treepack::{Array, DType, Limits, LoadOptions, Value, bf16};
use treepack_tests::files::{containers, npy_of, replaced, zip_file};
use treepack_tests::{assert_fails, native, noise};

use crate::{Folder, rows, unsynced};

fn byte(value: u8) -> Vec<u8> {
    npy_of("u1", false, "1,", &[value])
}

#[test]
fn members_become_a_flat_dict_in_their_order() {
    let members: [(&str, &[u8]); 6] = [
        ("b.npy", &byte(1)),
        ("folder/", &[]),
        ("folder/a.npy", &byte(2)),
        ("../../etc/up", &byte(3)),
        ("b", &byte(4)),
        ("notes.txt", b"hi"),
    ];
    let arrays = [("b.npy", 1u8), ("folder/a", 2), ("../../etc/up", 3), ("b", 4)]
        .map(|(key, byte)| (key, Array::from(vec![byte]).into()));
    let expected = Value::dict(arrays.into_iter().chain([("notes.txt", Value::bytes(*b"hi"))]));
    assert_eq!(native(&treepack::from_slice(&zip_file(&members)).unwrap()), native(&expected));
    assert_eq!(native(&treepack::from_slice(&zip_file(&[])).unwrap()), "{}\n");
}

#[test]
fn a_bad_member_does_not_stop_the_selection_of_another() {
    let file = zip_file(&[
        ("bad.npy", &npy_of("|O", false, "1,", b"\x80\x06")),
        ("good.npy", &npy_of("<V2", false, "", &[128, 63])),
    ]);
    assert_fails(treepack::from_slice::<Value>(&file), Unsupported, "at /bad: ");
    let good: Value =
        LoadOptions::new().select(["good"]).void_dtype(DType::BFLOAT16).from_slice(&file).unwrap();
    assert_eq!(good, Value::dict([("good", Array::from_scalar(bf16::ONE))]));
}

#[test]
fn no_changed_bit_gives_another_tree() {
    let plain = Value::dict([("a", rows(0..3)), ("b", rows(0..0))]);
    for options in &containers()[..2] {
        for tree in [plain.clone(), Value::list([7.into(), plain.clone()])] {
            let whole = options.to_vec(&tree).unwrap();
            for bit in 0..8 * whole.len() {
                let mut damaged = whole.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                if let Ok(loaded) = treepack::from_slice::<Value>(&damaged) {
                    assert_eq!(loaded, tree, "with bit {bit}");
                }
            }
        }
    }
}

#[test]
fn damage_is_found_however_a_member_is_read() {
    let folder = Folder::new();
    for is_fortran in [false, true] {
        let mut bytes = zip_file(&[("w.npy", &npy_of("u1", is_fortran, "3000, 1000", &noise(3_000_000, 1)))]);
        bytes[2_999_000] ^= 1;
        let file = folder.write("a.npz", bytes);
        let opened = treepack::open(&file).unwrap();
        assert_fails(treepack::load::<Value>(&file), Checksum, "a.npz: at /w");
        assert_fails(opened.verify(), Checksum, "a.npz: at /w");
        assert_fails(opened["w"].as_array().unwrap().stats(), Checksum, "a.npz: at /w");
        assert_fails(treepack::to_vec(&opened), Checksum, "a.npz: at /w");
        for options in containers() {
            assert_fails(options.to_vec(&opened), Checksum, "a.npz: at /w");
        }
        assert_fails(
            treepack::npy::dataset(&[&file]).rows(..1).blocks().unwrap().next().unwrap(),
            Checksum,
            "a.npz",
        );
        LoadOptions::new().checksums(false).load::<Value>(&file).unwrap();
    }
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    let (one, stored) = (byte(1), zip_file(&[("a.npy", &byte(1))]));
    let in_directory = |offset: usize, new: &[u8]| {
        let (mut file, at) = (stored.clone(), 35 + one.len() + offset);
        file[at..at + new.len()].copy_from_slice(new);
        file
    };
    let cases = [
        (stored[..stored.len() - 1].to_vec(), Truncated, "cut off"),
        (zip_file(&[("a.npy", &one), ("a.npy", &one)]), Malformed, "two members"),
        (zip_file(&[("a.npy", &one[..one.len() - 1])]), Truncated, "at /a: the data is cut off"),
        (zip_file(&[("a.npy", &npy_of("u1", false, "999999999999,", &[]))]), Truncated, "cut off"),
        (in_directory(8, &[1]), Unsupported, "encrypted"),
        (in_directory(10, &[12]), Unsupported, "not stored or deflated"),
        (in_directory(20, &[0, 0, 0, 64, 0, 0, 0, 64]), Malformed, "more than the archive holds"),
        (in_directory(46, b"b"), Malformed, "not where its directory says"),
    ];
    for (file, kind, words) in cases {
        assert_fails(treepack::from_slice::<Value>(&file), kind, words);
    }
}

#[test]
fn an_archive_that_expands_past_the_limit_is_refused_unread() {
    let zeros = Value::dict((0..3).map(|key| (key.to_string(), Array::from(vec![0u8; 4 << 20]))));
    let (file, careful) = (
        containers()[1].to_vec(&zeros).unwrap(),
        LoadOptions::new().limits(Limits::new().max_bytes(10 << 20)),
    );
    assert!(file.len() < 20_000);
    let watched = careful.progress(|done, _| assert_eq!(done, 0));
    assert_fails(watched.from_slice::<Value>(&file), Limit, "over the limit");
}

#[test]
fn an_array_that_the_structure_does_not_name_is_not_dropped() {
    let file = zip_file(&[("added.npy", &byte(1)), ("__treepack__.json", b"[]")]);
    assert_fails(treepack::from_slice::<Value>(&file), Malformed, "\"added\" has no place");
    let hidden = replaced(&containers()[0].to_vec(&[1]).unwrap(), b"  1\n", b"  2\n");
    assert_fails(treepack::from_slice::<Value>(&hidden), Checksum, "__treepack__.json");
}

#[test]
fn there_may_be_more_than_65535_members() {
    let tree = Value::dict((0..66_000u32).map(|key| (key.to_string(), Array::from_scalar(key))));
    assert!(treepack::from_slice::<Value>(&containers()[0].to_vec(&tree).unwrap()).unwrap() == tree);
}

#[test]
#[ignore = "needs 10 GB of memory and of disk; tests/run --full runs it where they are free"]
fn a_member_may_be_over_4_gib_or_start_after_it() {
    let mut bytes = vec![0u8; (4 << 30) + 1001];
    (bytes[1 << 31], bytes[4 << 30]) = (1, 2);
    let (folder, tree) = (Folder::new(), Value::dict([("huge", Array::from(bytes)), ("after", rows(0..2))]));
    for (name, deflate) in [("a.npz", false), ("a.npz", true), ("a.safetensors", false)] {
        unsynced().deflate(deflate).save(folder.path(name), &tree).unwrap();
        assert_eq!(treepack::open(folder.path(name)).unwrap(), tree);
        std::fs::remove_file(folder.path(name)).unwrap();
    }
    assert_eq!(treepack::open(folder.save("a.npy", &tree["huge"])).unwrap(), tree["huge"]);
}

#[test]
fn a_cut_archive_is_not_taken_for_one_that_it_holds() {
    let whole = zip_file(&[("inner", &zip_file(&[("w.npy", &byte(1))])), ("after", &[0; 500])]);
    assert_fails(treepack::from_slice::<Value>(&whole[..whole.len() - 400]), Truncated, "cut off");
}
