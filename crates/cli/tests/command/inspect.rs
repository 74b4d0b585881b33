use serde_json::json;
use treepack::{Array, Value};
use treepack_codec::format::Tie;

use crate::shell::Shell;

#[test]
fn the_table_has_paths_dtypes_shapes_sizes_and_stats() {
    let expected = "\
PATH     VALUE          SIZE  PARAMS  MIN  MAX  MEAN  NAN  INF
/step    7
/w       float32[2, 2]  16 B       4  1.0  3.0   2.0    1    1
/pair    tuple of 1      2 B       2
/pair/0  uint8[2]        2 B       2    1    2   1.5    0    0
2 arrays, 18 B, 6 parameters
";
    assert_eq!(Shell::new().run("inspect a.json --stats").success(), expected);
}

#[test]
fn json_is_for_programs() {
    let out = Shell::new().run_with_input("inspect - --json --stats --select w", "a.json").success();
    let array = json!({
        "path": "/w", "kind": "array", "dtype": "float32", "shape": [2, 2], "bytes": 16, "placement": "host",
        "stats": {"min": 1.0, "max": 3.0, "mean": 2.0, "nan": 1, "inf": 1},
    });
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&out).unwrap(),
        json!({"arrays": 1, "bytes": 16, "nodes": [{"path": "", "kind": "dict", "len": 1}, array]})
    );
}

#[test]
fn only_stats_read_the_data() {
    let shell = Shell::new();
    shell.damage_as("bad.json");
    assert_eq!(shell.run("inspect bad.json").success(), shell.run("inspect a.json").success());
    shell.run("inspect bad.json --stats").assert_fails(1, "checksum");
}

#[test]
fn control_characters_are_shown_escaped() {
    let shell = Shell::new();
    shell.save("keys.json", &Value::dict([("\u{1b}[2J\n", "\u{7}")]));
    for out in [shell.run("inspect keys.json").out, shell.run("diff a.json keys.json").out] {
        assert!(out.contains(r"/\u{1b}[2J\n") && !out.contains(['\u{1b}', '\u{7}']), "{out}");
    }
}

fn table(tree: &Value, options: &str) -> Vec<String> {
    let shell = Shell::new();
    shell.save("tree.json", tree);
    let out = shell.run(&format!("inspect tree.json {options}")).success();
    out.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn filled(value: f32, len: usize) -> Value {
    Array::from(vec![value; len]).into()
}

#[test]
fn layers_are_folded_however_they_are_named() {
    let layer = || Value::dict([("w", filled(1.0, 4)), ("b", filled(1.0, 2))]);
    let flat = |n| ["w", "b"].map(|name| (format!("h.{n}.{name}"), layer()[name].clone()));
    for (tree, expected) in [
        (Value::list((0..12).map(|_| layer())), ["/{0..11}", "/{0..11}/w"]),
        (
            Value::dict((0..12).map(|n| (format!("conv2d_{n}"), layer()))),
            ["/conv2d_{0..11}", "/conv2d_{0..11}/w"],
        ),
        (Value::dict([0, 1, 10, 11].into_iter().chain(2..10).flat_map(flat)), ["/h.*", "/h.{0..11}.w"]),
    ] {
        let rows = table(&tree, "");
        assert!(rows[0].starts_with(expected[0]) && rows[0].ends_with("arrays 288 B 72"), "{rows:?}");
        assert_eq!((rows.len(), &rows[1]), (4, &format!("{} 12 x float32[4] 192 B 48", expected[1])));
        assert_eq!(table(&tree, "--all").iter().filter(|row| row.contains("float32")).count(), 24);
    }
}

#[test]
fn a_layer_that_differs_has_its_own_rows() {
    let mut layers = Vec::from_iter((0..16).map(|n| filled(n as f32, 2)));
    (layers[3], layers[5], layers[7]) =
        (filled(0.0, 3), Array::from(vec![0f64; 2]).into(), filled(f32::NAN, 2));
    let tree = Value::dict(layers.into_iter().enumerate().map(|(n, layer)| (format!("h.{n}.w"), layer)));
    assert_eq!(
        table(&tree, "--stats")[1..5],
        [
            "/h.{0..2,4..8..2,9..15}.w 13 x float32[2] 104 B 26 0.0 15.0 8.07692 0 0",
            "/h.3.w float32[3] 12 B 3 0.0 0.0 0.0 0 0",
            "/h.5.w float64[2] 16 B 2 0.0 0.0 0.0 0 0",
            "/h.7.w float32[2] 8 B 2 - - - 2 0",
        ]
    );
}

#[test]
fn long_lists_are_folded_and_short_ones_are_not() {
    let losses = (0..20).map(|n| if n == 19 { f64::NAN } else { f64::from(n) });
    let tree = Value::dict([
        ("rng", Value::list(0..625)),
        ("loss", Value::list(losses)),
        ("ids", Value::list(4..7)),
    ]);
    let expected = [
        "/rng/{0..624} 625 values: 0, 1, 2, ...",
        "/loss/{0..18} 19 values: 0.0, 1.0, 2.0, ...",
        "/loss/19 NaN",
        "/ids/0 4",
        "/ids/1 5",
        "/ids/2 6",
    ];
    assert_eq!(table(&tree, "")[..6], expected);
    assert_eq!(table(&tree, "--all").len(), 625 + 20 + 3 + 1);
}

#[test]
fn tied_arrays_count_once() {
    let (mut tied, mut marks) = (filled(1.0, 5), Value::Null.marks().clone());
    marks.tie = Some(Tie::unique());
    tied.set_marks(marks);
    let rows = table(&Value::dict([("wte", tied.clone()), ("head", tied), ("equal", filled(1.0, 5))]), "");
    assert_eq!(
        (&*rows[1], &*rows[3]),
        ("/head float32[5], tied to /wte 20 B 5", "3 arrays, 60 B, 10 parameters")
    );
}

#[test]
fn odd_names_are_shown_whole() {
    let names =
        ["a.".repeat(100_000), ".".into(), "é1~/*2é".into(), "9".repeat(30), "a".into(), String::new()];
    let rows = table(&Value::dict(names.iter().map(|name| (name, 1))), "");
    assert_eq!((rows.len(), rows[0].len(), &*rows[2]), (7, 200_003, "/é1~0~1~22é 1"));
}
