use serde_json::json;
use treepack::Value;

use crate::shell::Shell;

#[test]
fn the_table_has_paths_dtypes_shapes_sizes_and_stats() {
    let expected = "\
PATH     VALUE          SIZE  MIN  MAX  MEAN  NAN  INF
/step    7
/w       float32[2, 2]  16 B  1.0  3.0   2.0    1    1
/pair    tuple of 1
/pair/0  uint8[2]        2 B    1    2   1.5    0    0
2 arrays, 18 B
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
