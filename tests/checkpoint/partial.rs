use treepack::DifferenceKind::{DType, Missing, Node, Shape, Unexpected};
use treepack::ErrorKind::{Checksum, Invalid, Mismatch};
use treepack::checkpoint::PartialRestore;
use treepack::{Array, Difference, LoadOptions, Placement, Targets, Value, bf16, f16};
use treepack_tests::files::replaced;
use treepack_tests::{array_of, assert_fails};

fn floats(values: &[f32]) -> Value {
    Array::from(values.to_vec()).into()
}

fn paths(differences: &[Difference]) -> Vec<&str> {
    differences.iter().map(Difference::path).collect()
}

fn saved() -> Value {
    Value::dict([
        ("step", Value::from(9)),
        ("body", Value::list([floats(&[1.0]), floats(&[2.0])])),
        ("head", floats(&[3.0; 5])),
        ("half", Array::from(vec![bf16::ONE]).into()),
        ("kind", "text".into()),
        ("extra", floats(&[4.0])),
    ])
}

fn model() -> Value {
    let on_device = Array::from(vec![0f32]).with_placement(Placement::Device);
    Value::dict([
        ("step", Value::from(0)),
        ("body", Value::list([on_device.into(), floats(&[0.0])])),
        ("head", floats(&[0.0; 2])),
        ("half", floats(&[0.0])),
        ("kind", 1.into()),
        ("new", floats(&[0.0])),
    ])
}

#[test]
fn what_is_not_allowed_is_listed_at_once_and_nothing_changes() {
    let mut target = model();
    let mut refused = |restore: PartialRestore| {
        let error = restore.restore_value(&saved(), &mut target).unwrap_err();
        Vec::from_iter(
            error.mismatches().iter().map(|mismatch| (mismatch.path().to_owned(), mismatch.kind())),
        )
    };
    let all =
        [("/new", Missing), ("/extra", Unexpected), ("/head", Shape), ("/half", DType), ("/kind", Node)]
            .map(|(path, kind)| (path.to_owned(), kind));
    assert_eq!(refused(PartialRestore::new()), all);
    assert_eq!(refused(PartialRestore::new().allow_missing(true)), all[1..]);
    assert_eq!(refused(PartialRestore::new().allow_unexpected(true).allow_mismatched(true)), all[..1]);
    assert_eq!(target, model());
}

#[test]
fn the_report_accounts_for_every_leaf() {
    let (lenient, mut target) =
        (PartialRestore::new().allow_missing(true).allow_unexpected(true).allow_mismatched(true), model());
    let opened = LoadOptions::new().open_reader(&treepack::to_vec(&saved()).unwrap()[..]).unwrap();
    let report = lenient.clone().cast_floats(true).restore_value(&opened, &mut target).unwrap();
    assert_eq!(
        (report.restored().join(" "), report.cast().join(" ")),
        ("/step /body/0 /body/1 /half".into(), "/half".into())
    );
    assert_eq!(
        [report.missing(), report.unexpected(), report.mismatched()].map(paths),
        [&["/new"][..], &["/extra"], &["/head", "/kind"]]
    );
    assert!(
        report.to_string().starts_with("4 restored (1 cast), 1 missing, 1 unexpected, 2 mismatched\n  /new")
    );

    let mut expected = model();
    expected["body"] =
        Value::list([Array::from(vec![1f32]).with_placement(Placement::Device).into(), floats(&[2.0])]);
    (expected["step"], expected["half"]) = (9.into(), floats(&[1.0]));
    assert!(target == expected && target.arrays().all(|(_, array)| array.is_loaded()));
    assert_fails(
        lenient.rename("", "/wrong").restore_value(&saved(), &mut target),
        Mismatch,
        "nothing of the saved tree fits",
    );
}

#[test]
fn a_selection_is_strict_inside_and_blind_outside() {
    let select = |pattern| PartialRestore::new().select([pattern]).restore_value(&saved(), &mut model());
    assert_eq!(select("b*/1").unwrap().restored(), ["/body/1"]);
    assert_fails(select("new"), Mismatch, "/new: it was not saved");
    assert_fails(select("bodies"), Mismatch, "nothing in the tree matches");

    let exclude = |pattern| {
        PartialRestore::new().select(["body"]).exclude([pattern]).restore_value(&saved(), &mut model())
    };
    let report = exclude("body/0").unwrap();
    assert!(report.restored() == ["/body/1"] && report.unselected().contains(&"/body/0".to_owned()));
    assert_fails(exclude("bodies"), Mismatch, "nothing in the tree matches");
}

#[test]
fn prefixes_are_renamed_at_slashes_and_dots() {
    let saved = Value::dict([("module.enc.w", 1), ("module.enc2.w", 2), ("module.a/b", 3)]);
    let mut target = Value::dict([("net", Value::dict([("w", 0)])), ("enc2.w", 0.into()), ("a/b", 0.into())]);
    let restore = PartialRestore::new().rename("/module.", "/").rename("module.enc.", "net/");
    restore.restore_value(&saved, &mut target).unwrap();
    assert_eq!(format!("{target:?}"), r#"{"net": {"w": 1}, "enc2.w": 2, "a/b": 3}"#);
    PartialRestore::new()
        .rename("module", "")
        .rename("module.enc.w", "net/w")
        .restore_value(&saved, &mut target)
        .unwrap();

    assert_fails(
        restore.clone().rename("module.en", "x").restore_value(&saved, &mut target),
        Mismatch,
        "\"/module.en\"",
    );
    assert_fails(
        restore.rename("module.enc2.", "net/").restore_value(&saved, &mut target),
        Invalid,
        "two saved leaves",
    );
}

#[test]
fn buffers_are_filled_by_the_same_rules() {
    let (mut first, mut half, mut head, mut new) = (vec![0f32], vec![0f64], vec![0f32; 2], vec![7u8]);
    let mut restore = |restore: PartialRestore| {
        let targets = Targets::new()
            .with("layers/0", &mut first)
            .with("half", &mut half)
            .with("head", &mut head)
            .with("new", &mut new);
        restore.rename("body", "layers").restore_into(&saved(), targets)
    };
    let error = restore(PartialRestore::new()).unwrap_err();
    assert_eq!(paths(error.mismatches()), ["/new", "/layers/1", "/extra", "/half", "/head"]);
    let report = restore(
        PartialRestore::new()
            .allow_missing(true)
            .allow_unexpected(true)
            .allow_mismatched(true)
            .cast_floats(true),
    );
    assert_eq!(report.unwrap().restored(), ["/layers/0", "/half"]);
    assert_eq!((first, half, head, new), (vec![1.0], vec![1.0], vec![0.0; 2], vec![7]));
}

fn cast(array: impl Into<Array>, dtype: &str) -> treepack::Result<Array> {
    let (array, size) = (array.into(), dtype.parse::<treepack::DType>()?.item_size().unwrap());
    let mut target = array_of(dtype, array.shape(), vec![0; size * array.len()]).into();
    PartialRestore::new().cast_floats(true).restore_value(&array.into(), &mut target)?;
    target.into_array()
}

#[test]
fn a_cast_rounds_once_to_the_nearest_and_never_overflows() {
    // Every bfloat16 up to 1e38, and halfway between each two.
    let singles: Vec<_> =
        (0..0xfd00u32).map(|code| f32::from_bits(code << 15)).chain([f32::INFINITY, -0.0]).collect();
    let doubles: Vec<_> = singles.iter().map(|&single| f64::from(single)).collect();
    let expected =
        Value::from(Array::from(Vec::from_iter(singles.iter().map(|&single| bf16::from_f32(single)))));
    assert_eq!(
        [cast(singles, "bfloat16"), cast(doubles, "bfloat16")].map(|array| Value::from(array.unwrap())),
        [expected.clone(), expected]
    );
    // Through an f32, this would become a tie and go down.
    assert_eq!(
        cast(vec![1.0 + 2f64.powi(-11) + 2f64.powi(-40)], "float16").unwrap().to_vec::<f16>().unwrap()[0]
            .to_bits(),
        0x3c01
    );
    assert!(cast(vec![f32::NAN], "float16").unwrap().to_vec::<f16>().unwrap()[0].is_nan());
    assert_eq!(*cast(vec![1.5f32], "float8_e4m3fn").unwrap().bytes().unwrap(), [0x3c]);

    for dtype in ["float16", "float8_e4m3fn"] {
        assert_fails(cast(vec![70_000f32], dtype), Mismatch, "7e4 is out of the range");
    }
    assert_fails(cast(vec![1i32], "float32"), Mismatch, "found int32[1]");
}

#[test]
fn a_cast_does_not_hide_damage() {
    let file = replaced(
        &treepack::to_vec(&Value::list([Array::from(vec![0f64; 300_000])])).unwrap(),
        b"AAAA\", ",
        b"AAAB\", ",
    );
    let mut target = Value::list([floats(&[1.0; 300_000])]);
    let opened = LoadOptions::new().open_reader(&file[..]).unwrap();
    assert_fails(
        PartialRestore::new().cast_floats(true).restore_value(&opened, &mut target),
        Checksum,
        "at /0",
    );
    assert_eq!(target["0"], floats(&[1.0; 300_000]));
}

#[test]
fn keys_that_are_tuples_are_matched_by_what_they_are_and_not_by_their_order() {
    let by_pair = |entries: [(u8, u8); 2]| {
        Value::from(
            treepack::Dict::from_entries(
                entries.map(|(head, number)| (treepack::Tuple::new([0, head]), number)),
            )
            .unwrap(),
        )
    };
    let (saved, mut target) = (by_pair([(1, 10), (2, 20)]), by_pair([(2, 0), (1, 0)]));
    PartialRestore::new().restore_value(&saved, &mut target).unwrap();
    assert_eq!(target, by_pair([(2, 20), (1, 10)]));
    assert_fails(
        PartialRestore::new().restore_value(&saved, &mut by_pair([(1, 0), (7, 0)])),
        Mismatch,
        "[0,7]",
    );
}

#[test]
fn objects_of_another_shape_and_a_restore_of_nothing_are_errors() {
    let objects = |len: usize| Value::from(treepack::Objects::new(&[len], vec![Value::Null; len]).unwrap());
    assert_eq!(
        PartialRestore::new().restore_value(&objects(5), &mut objects(2)).unwrap_err().mismatches()[0].kind(),
        Shape
    );
    assert_fails(
        PartialRestore::new()
            .select(["step"])
            .restore_into(&saved(), Targets::new().with("/w", &mut vec![0u8])),
        Mismatch,
        "nothing of the saved",
    );
    assert_fails(
        PartialRestore::new().restore_into(&saved(), Targets::new()),
        Mismatch,
        "there are no targets",
    );
}

#[test]
fn a_rename_leaves_one_joint_however_the_prefixes_end() {
    for (old, new, path) in [
        ("m", "/", "/w"),
        ("m.", "", "/w"),
        ("m.", "net", "/net.w"),
        ("m", "net/", "/net/w"),
        ("", "a.", "/a.m.w"),
    ] {
        let (restore, mut buffer) = (PartialRestore::new().rename(old, new), vec![0f32]);
        let report = restore
            .restore_into(&Value::dict([("m.w", floats(&[1.0]))]), Targets::new().with(path, &mut buffer));
        assert_eq!(report.unwrap().restored(), [path]);
    }
}
