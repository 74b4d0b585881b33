use treepack::{Dialect, SaveOptions, Value};

use crate::shell::Shell;

#[test]
fn it_reads_and_writes_the_standard_streams() {
    let shell = Shell::new();
    assert_eq!(shell.run_with_input("convert - -", "a.json").success(), shell.read("a.json"));
    let tree = treepack::open(shell.path("a.json")).unwrap();
    let jaxns = SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&tree).unwrap();
    assert_eq!(shell.run("convert a.json - --dialect jaxns").success().into_bytes(), jaxns);
}

#[test]
fn it_selects_in_place() {
    let shell = Shell::new();
    shell.run("convert a.json a.json --select /nothing").assert_fails(1, "nothing in the tree matches");
    shell.run("convert a.json a.json --select st* --no-sync").success();
    assert_eq!(treepack::open(shell.path("a.json")).unwrap(), Value::dict([("step", 7)]));
}

#[test]
fn damage_is_not_given_a_new_checksum() {
    let shell = Shell::new();
    shell.damage_as("bad.json");
    let before = shell.read("a.json");
    shell.run("convert bad.json a.json").assert_fails(1, "bad.json: at /w");
    assert_eq!(shell.read("a.json"), before);
}

#[test]
fn an_unknown_extension_needs_a_format() {
    let shell = Shell::new();
    shell.run("convert a.json out.txt").assert_fails(2, "--format");
    shell.run("convert a.json out.txt --format json").success();
    assert_eq!(shell.read("out.txt"), shell.read("a.json"));
}
