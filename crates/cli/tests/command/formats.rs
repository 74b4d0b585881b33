use std::fs;

use treepack::{Array, SaveOptions, Value, bf16};

use crate::shell::Shell;

#[test]
fn every_command_works_on_every_format() {
    let shell = Shell::new();
    for output in
        ["b.npz", "b.npz --deflate", "b.safetensors", "b.json.gz", "b.json.zst", "b.bin --format npz"]
    {
        let name = output.split(' ').next().unwrap_or_default();
        shell.run(&format!("convert a.json {output}")).success();
        assert_eq!(shell.run_with_input("convert - -", name).success(), shell.read("a.json"));
        assert_eq!(
            shell.run(&format!("inspect {name} --stats")).success(),
            shell.run("inspect a.json --stats").success()
        );
        assert_eq!(shell.run(&format!("diff a.json {name}")).success(), "the trees are the same\n");
        let verdict = shell.run(&format!("verify {name}")).success();
        assert_eq!(verdict.contains("no checksum"), name == "b.safetensors", "{verdict}");
    }
    assert!(shell.run("inspect b.safetensors --flat").success().contains("/pair.0 "));
}

#[test]
fn a_selection_of_one_array_can_be_a_npy() {
    let shell = Shell::new();
    shell.run("convert a.json b.npy").assert_fails(1, "holds one array");
    shell.run("convert a.json b.npy --select w --select step").assert_fails(1, "holds one array");
    shell.run("convert a.json b.npy.gz --select pair/0").success();
    assert_eq!(treepack::open(shell.path("b.npy.gz")).unwrap(), Array::from(vec![1u8, 2]).into());
}

#[test]
fn a_lost_dtype_is_warned_of_and_can_be_given_back() {
    let shell = Shell::new();
    shell.save("half.json", &Array::from(vec![bf16::ONE]).into());
    shell.run("convert half.json half.npy").assert_fails(0, "only raw bytes for bfloat16");
    assert_eq!(shell.run("diff half.json half.npy").status, Some(1));
    shell.run("diff half.json half.npy --void-dtype bfloat16").success();
    shell.run("inspect half.npy --void-dtype bflaot16").assert_fails(2, "expected a dtype");
}

#[test]
fn later_arrays_are_warned_of_and_never_overwritten() {
    let shell = Shell::new();
    shell.run("convert a.json one.npy --select w").success();
    let both = fs::read(shell.path("one.npy")).unwrap().repeat(2);
    fs::write(shell.path("two.npy"), &both).unwrap();
    shell.run("verify two.npy").assert_fails(0, "two.npy: the file has several arrays");
    shell.run("convert two.npy ./two.npy").assert_fails(2, "would lose");
    assert_eq!(fs::read(shell.path("two.npy")).unwrap(), both);
}

#[test]
fn metadata_is_kept_where_it_has_a_place() {
    let shell = Shell::new();
    SaveOptions::new().metadata([("format", "pt")]).save(shell.path("a.safetensors"), &Value::Null).unwrap();
    shell.run_with_input("convert - b.safetensors", "a.safetensors").success();
    assert_eq!(treepack::safetensors::metadata(shell.path("b.safetensors")).unwrap()["format"], "pt");
    shell.run("convert a.safetensors b.npz").assert_fails(0, r#"["format"] is left out"#);
}

#[test]
fn a_flag_for_another_format_is_bad_usage() {
    let shell = Shell::new();
    shell.run("convert a.json b.npz --dialect jaxns").assert_fails(2, "for JSON");
    shell.run("convert a.json b.json --deflate").assert_fails(2, "for .npz");
}
