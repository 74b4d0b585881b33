use treepack::Value;

use crate::shell::{Shell, state};

#[test]
fn it_shows_structure_and_the_largest_error() {
    let shell = Shell::new();
    let mut other = state([1.25, 3.5, f32::NAN, f32::INFINITY]);
    other.as_dict_mut().unwrap().remove("step");
    shell.save("b.json", &other);
    let ran = shell.run("diff a.json b.json");
    let lines: Vec<_> = ran.out.lines().collect();
    assert_eq!((ran.status, lines[0], lines[2]), (Some(1), "/step: only in the first: 7", "2 differences"));
    assert_eq!(lines[1], "/w: 2 of 4 elements differ, largest error 0.5 at [0, 1]");

    assert_eq!(shell.run("diff a.json b.json --values-only").out, ran.out);
    assert_eq!(shell.run("diff a.json a.json").success(), "the trees are the same\n");
    assert!(shell.run("diff a.json b.json --select w --atol 0.5").success().contains("within the tolerance"));
    assert_eq!(shell.run("diff a.json b.json --select w --rtol 0.19").status, Some(1));
    assert_eq!(shell.run("diff a.json b.json --select w --rtol 0.2").status, Some(0));
}

#[test]
fn a_selection_that_only_one_file_has_is_a_difference() {
    let shell = Shell::new();
    shell.save("b.json", &Value::dict([("other", 1)]));
    let ran = shell.run("diff a.json b.json --select step");
    assert_eq!((ran.status, ran.out.as_str()), (Some(1), "/step: only in the first: 7\n1 difference\n"));
    shell.run("diff a.json b.json --select neither").assert_fails(2, "nothing in the tree matches");
}

#[test]
fn an_unreadable_file_is_not_a_difference() {
    let shell = Shell::new();
    shell.damage_as("bad.json");
    shell.run("diff a.json missing.json").assert_fails(2, "missing.json");
    shell.run("diff a.json bad.json").assert_fails(2, "checksum");
}
