use std::collections::HashMap;

use treepack::ErrorKind::{Limit, Malformed, Mismatch, Truncated, Unsupported};
use treepack::pickle::{dumps, loads};
use treepack::{Array, Dict, Error, Format, Limits, LoadOptions, SaveOptions, Targets, Value};
use treepack_codec::PartialRestore;
use treepack_tests::files::{npy_of, replaced, zip_file};
use treepack_tests::frozen::most_nodes;
use treepack_tests::{assert_fails, refusal};

use crate::{Folder, fixture};

#[test]
fn a_bad_pickle_is_refused_with_its_place_and_cause() {
    let array = dumps(&Value::list([Array::from(vec![1u16, 2])])).unwrap();
    let cases: [(&[u8], _, _); 18] = [
        (b"\x80\x06.", Unsupported, "protocol 6"),
        (b"\x80\x04N\xff", Malformed, "byte 3 of the pickle: 0xff is not an opcode"),
        (b"\x80\x04.", Malformed, "more values than the stack has"),
        (b"\x80\x04N(\x85.", Malformed, "more values than the stack has"),
        (b"\x80\x04Nt.", Malformed, "needs a mark"),
        (b"\x80\x04h\x07.", Malformed, "memo 7"),
        (b"\x80\x04}(Nu.", Malformed, "no value"),
        (b"\x80\x04NNa.", Malformed, "adds items"),
        (b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f.", Truncated, "cut off"),
        (b"\x80\x04]\x8c\x03\xed\xa0\x80a.", Malformed, "at /0: a string is not valid"),
        (b"\x80\x05\x97.", Unsupported, "out of band"),
        (b"\x80\x02\x82\x01.", Unsupported, "by a code"),
        (b"\x80\x02NQ.", Unsupported, "persistent id"),
        (b"(dp0\r\n.", Malformed, "CRLF"),
        (b"\x80\x02cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}b\x10..", Unsupported, "joblib"),
        (&replaced(&array, b"uint16", b"uint32"), Malformed, "at /0: uint32 of shape [2] needs 8 bytes"),
        (&replaced(&array, b"uint16", b"ui t16"), Malformed, "not a dtype"),
        (&[b"\x80\x02\x8b\x88\x13\0\0", &[1; 5000][..], b"."].concat(), Limit, "over the limit"),
    ];
    let folder = Folder::new();
    for (bytes, kind, words) in cases {
        let file = folder.write("bad", bytes);
        assert_fails(treepack::open(&file), kind, words);
        assert_eq!(treepack::open(&file).unwrap_err().file(), Some(&*file));
    }
}

#[test]
fn text_that_only_starts_like_an_old_pickle_is_not_taken_for_one() {
    assert!(!refusal("Forbidden").to_string().contains("pickle"));
    assert_eq!(treepack::from_slice::<f64>(b"Infinity").unwrap(), f64::INFINITY);
    assert_eq!(treepack::from_slice::<u8>(b"K\0.").unwrap(), 0);
}

#[test]
fn text_that_starts_with_a_whole_old_pickle_is_not_read_as_its_value() {
    let folder = Folder::new();
    for (text, start) in [
        ("]2.5]", Value::List(vec![])),
        ("]2.5, 1.0]\n", Value::List(vec![])),
        ("}.]", Value::Dict(Dict::new())),
        ("Mrs. Smith has the file.\n", 0x7372.into()),
    ] {
        let file = folder.write("a.json", text.as_bytes());
        assert_fails(treepack::load::<Value>(&file), Malformed, "a.json: this is not JSON");
        assert_fails(treepack::open(&file), Malformed, "name it .pkl");
        assert_fails(treepack::from_slice::<Value>(text.as_bytes()), Malformed, "this is not JSON");
        assert_eq!(treepack::load::<Value>(folder.write("a.pkl", text.as_bytes())).unwrap(), start);
        assert_eq!(loads::<Value>(text.as_bytes()).unwrap(), start);
    }
}

#[test]
fn no_changed_first_byte_makes_a_pickle_of_a_document() {
    for document in ["[2.5]", "[2.5, 1.0]\n", "[22.5]", "[0.5, 2.0]", "[1.5]", "{\"a\": 2.5}"] {
        for byte in (0..=255).filter(|&byte| byte != document.as_bytes()[0]) {
            let damaged = [&[byte], &document.as_bytes()[1..]].concat();
            let error = refusal(&damaged);
            let blames_the_file =
                [treepack::ErrorKind::Malformed, treepack::ErrorKind::Truncated].contains(&error.kind());
            assert!(blames_the_file, "{}: {error}", damaged.escape_ascii());
        }
    }
}

#[test]
fn whatever_follows_a_pickle_is_reported_unless_it_is_a_line_end() {
    let refusing = LoadOptions::new().on_left_out(|_| Err(Error::mismatch("more follows")));
    for whole in ["].", "].\n", "].\r\n"] {
        assert_eq!(refusing.from_slice::<Value>(whole.as_bytes()).unwrap(), Value::List(vec![]));
    }
    for several in [&b"].N."[..], b"].(dp0\n.", b"].\x80\x02N.", b"\x80\x02].N.", b"\x80\x02].x"] {
        assert_eq!(treepack::from_slice::<Value>(several).unwrap(), Value::List(vec![]));
        assert_fails(refusing.from_slice::<Value>(several), Mismatch, "more follows");
    }
}

#[test]
fn a_pickle_cut_anywhere_is_truncated_and_no_changed_byte_panics() {
    let old = |protocol| std::fs::read(fixture(&format!("python2_{protocol}.pkl"))).unwrap();
    for whole in [dumps(&most_nodes()).unwrap(), old(0), old(2)] {
        // The middle of the old ones is one array's data.
        for at in (0..whole.len())
            .filter(|at| *at < 700 || whole.len() - at < 700)
            .step_by(treepack_tests::short_or_full(7, 1))
        {
            assert_eq!(loads::<Value>(&whole[..at]).unwrap_err().kind(), Truncated, "cut at {at}");
            for byte in [0, whole[at].wrapping_add(1), b'2', 0xff] {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                let _ = loads::<Value>(&damaged);
            }
        }
    }
}

#[test]
fn a_cycle_is_refused_unless_it_is_left_out() {
    // {"loop": a list that holds itself, "step": 7}
    let file = b"\x80\x04}(\x8c\x04loop]\x94h\0a\x8c\x04stepK\x07u.";
    assert_fails(loads::<Value>(file), Unsupported, "at /loop/0: there is a cycle");
    assert_eq!(
        LoadOptions::new().select(["step"]).from_slice::<Value>(file).unwrap(),
        Value::dict([("step", 7)])
    );
}

#[test]
fn a_pattern_does_not_pass_over_damage_that_may_have_held_a_match() {
    // {"w": 1, "broken": a call whose arguments are not a tuple}
    let file = b"\x80\x02}(Vw\nK\x01Vbroken\nca\nb\nNRu.";
    let select = |pattern| LoadOptions::new().select([pattern]).from_slice::<Value>(file);
    assert_eq!(select("w").unwrap(), Value::dict([("w", 1)]));
    for pattern in ["**/w", "broken/w"] {
        assert_fails(select(pattern), Malformed, "at /broken: ");
    }
}

#[test]
fn nesting_is_bounded_and_a_deep_graph_is_dropped_with_no_recursion() {
    let small_stack = std::thread::Builder::new().stack_size(2 << 20);
    let check = || {
        // Tuples, calls, and objects with attributes.
        for (before, after) in [(&b""[..], &b"\x85"[..]), (b"h\0", b"\x85R"), (b"h\0)\x81}\x8c\x01a", b"sb")]
        {
            let nested = |depth| {
                [b"\x80\x04ca\nb\n\x940", &before.repeat(depth)[..], b"N", &after.repeat(depth), b"."]
                    .concat()
            };
            let deepest: Value = loads(&nested(256)).unwrap();
            assert_eq!(loads::<Value>(&dumps(&deepest).unwrap()).unwrap(), deepest);
            assert_fails(loads::<Value>(&nested(257)), Limit, "256 levels");
            assert_fails(loads::<Value>(&nested(100_000)), Limit, "256 levels");
        }
    };
    small_stack.spawn(check).unwrap().join().unwrap();
}

/// `leaf`, paired with itself so many times over.
fn doubled(leaf: &[u8], times: usize) -> Vec<u8> {
    [b"\x80\x04", leaf, &b"2\x86".repeat(times), b"."].concat()
}

#[test]
fn shared_references_are_copied_up_to_a_limit() {
    assert_eq!(loads::<Value>(&doubled(b"N", 10)).unwrap().walk().count(), 2047);
    for times in [23, 200] {
        assert_fails(loads::<Value>(&doubled(b"N", times)), Limit, "shared reference");
    }
    let sets =
        [&b"\x80\x04"[..], &[b'('; 251], b"N", &[0x91; 250], b"\x94", &b"h\0".repeat(12_000), b"l."].concat();
    assert_fails(loads::<Value>(&sets), Limit, "shared reference");
    let careful = LoadOptions::new().limits(Limits::new().max_bytes(1 << 20));
    assert_fails(careful.from_slice::<Value>(&doubled(b"N", 15)), Limit, "over the limit of 1048576");

    let megabyte = [&b"B\0\0\x10\0"[..], &[0; 1 << 20]].concat();
    let open = |options: LoadOptions| options.open_reader(&doubled(&megabyte, 12)[..]);
    assert_fails(open(LoadOptions::new()), Limit, "max_bytes");
    assert_eq!(
        open(LoadOptions::new().limits(Limits::new().max_bytes(5 << 30))).unwrap().arrays().count(),
        4096
    );
}

#[test]
fn the_limit_covers_shared_arguments_dtypes_and_all_of_an_archive() {
    let careful = LoadOptions::new().limits(Limits::new().max_bytes(8 << 20));
    let calls =
        [&b"\x80\x04ca\nb\n\x94("[..], &[b'N'; 20_000], b"t\x94(", &b"h\0h\x01R".repeat(20_000), b"l."]
            .concat();
    let dtype =
        [&b"\x80\x04cnumpy.core.multiarray\nscalar\nN"[..], &b"2\x86".repeat(100), b"C\0\x86R."].concat();
    let member = npy_of("|O", false, "", &doubled(b"N", 15));
    let archive = zip_file(&[("a.npy", &member), ("b.npy", &member), ("c.npy", &member)]);
    for file in [calls, dtype, archive] {
        assert_fails(careful.from_slice::<Value>(&file), Limit, "shared reference");
    }
}

#[test]
fn a_part_that_cannot_be_read_and_is_kept_is_never_passed_over() {
    let bytes = dumps(&Value::dict([("bad", Array::from(vec![1u16, 2])), ("good", Array::from(vec![3u8]))]));
    let bytes = replaced(&bytes.unwrap(), b"uint16", b"uint32");
    let options = LoadOptions::new().keep_unreadable(true);
    let (tree, cause) =
        (options.from_slice::<Value>(&bytes).unwrap(), "at /bad: uint32 of shape [2] needs 8");
    assert_fails(tree.verify(), Malformed, cause);
    assert_fails(options.from_slice::<HashMap<String, Vec<u32>>>(&bytes), Malformed, cause);
    for format in Format::all().filter(|&format| format != Format::Npy) {
        assert_fails(SaveOptions::new().format(format).to_vec(&tree), Malformed, cause);
    }
    let mut good = vec![0u8];
    let restored = PartialRestore::new().restore_into(&tree, Targets::new().with("/good", &mut good));
    assert_fails(restored, Mismatch, "/bad: the target has no place for (cannot be read)");
}
