use std::fs;

use treepack::{Array, SaveOptions, Value, bf16};

use crate::shell::Shell;

#[test]
fn every_command_works_on_every_format() {
    let shell = Shell::new();
    for output in [
        "b.npz",
        "b.npz --deflate",
        "b.safetensors",
        "b.pkl",
        "b.json.gz",
        "b.json.zst",
        "b.bin --format npz",
    ] {
        let name = output.split(' ').next().unwrap_or_default();
        shell.run(&format!("convert a.json {output}")).success();
        assert_eq!(shell.run_with_input("convert - -", name).success(), shell.read("a.json"));
        assert_eq!(
            shell.run(&format!("inspect {name} --stats")).success(),
            shell.run("inspect a.json --stats").success()
        );
        assert_eq!(shell.run(&format!("diff a.json {name}")).success(), "the trees are the same\n");
        let verdict = shell.run(&format!("verify {name}")).success();
        assert_eq!(verdict.contains("no checksum"), name == "b.pkl", "{verdict}");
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
    shell.run("convert half.npy raw.safetensors").assert_fails(0, "|V2 is written as bytes");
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
    shell.run("diff one.npy two.npy").assert_fails(2, "only a file of one tree");
    fs::write(shell.path("more.npy"), &both[..both.len() / 2 + 1]).unwrap();
    shell.run("convert more.npy more.npy").assert_fails(2, "would lose");
    fs::write(shell.path("two.pkl"), b"\x80\x04N.".repeat(2)).unwrap();
    shell.run("convert two.pkl two.pkl").assert_fails(2, "would lose");
}

#[test]
fn metadata_is_kept_where_it_has_a_place() {
    let shell = Shell::new();
    SaveOptions::new().metadata([("run", "7")]).save(shell.path("a.safetensors"), &Value::Null).unwrap();
    shell.run_with_input("convert - b.safetensors", "a.safetensors").success();
    assert_eq!(treepack::safetensors::metadata(shell.path("b.safetensors")).unwrap()["run"], "7");
    shell.run("convert a.safetensors b.npz").assert_fails(0, r#"["format", "run"] is left out"#);
    shell.run("convert a.json c.safetensors").success();
    shell.run("convert c.safetensors c.npz").success();
}

#[test]
fn names_start_below_the_root() {
    let (shell, weights) =
        (Shell::new(), Value::dict([("head", Value::dict([("w", Array::from(vec![1u8]))]))]));
    shell.save("state.json", &Value::dict([("model", weights), ("step", 1.into())]));
    shell.run("convert state.json model.safetensors --root /model").success();
    let names = shell.run("inspect model.safetensors --flat").success();
    assert!(names.contains("/head.w ") && !names.contains("model."), "{names}");
    assert_eq!(
        shell.run("inspect state.json --root /model").success(),
        shell.run("inspect model.safetensors").success()
    );
    shell.run("convert state.json part.json --select /model").success();
    assert_eq!(shell.run("diff state.json part.json --root /model").success(), "the trees are the same\n");
    shell.run("convert state.json out.json --root /modle").assert_fails(1, "/modle");
}

#[test]
fn a_flag_for_another_format_is_bad_usage() {
    let shell = Shell::new();
    shell.run("convert a.json b.npz --dialect jaxns").assert_fails(2, "for JSON");
    shell.run("convert a.json b.json --deflate").assert_fails(2, "for .npz");
}

#[test]
fn the_limit_of_bytes_can_be_set() {
    let shell = Shell::new();
    fs::write(shell.path("shared.pkl"), [&b"\x80\x04N"[..], &b"2\x86".repeat(12), b"."].concat()).unwrap();
    shell.run("verify shared.pkl").success();
    shell.run("verify shared.pkl --max-bytes 9999").assert_fails(1, "limit of 9999");
    shell.run("convert shared.pkl b.json --max-bytes 9999").assert_fails(1, "limit of 9999");
}

/// Resident memory, since the heap can keep room that no count of allocations shows.
#[test]
#[cfg(target_os = "linux")]
fn a_deflated_member_takes_no_memory_of_its_own() {
    let (shell, tree) =
        (Shell::new(), Value::dict((0..5000).map(|key| (key.to_string(), Array::from(vec![0u8; 400])))));
    SaveOptions::new().deflate(true).save(shell.path("many.npz"), &tree).unwrap();
    let mut capped = std::process::Command::new("sh");
    capped
        .args(["-c", r#"ulimit -d 65536 && exec "$0" inspect "$1""#, crate::shell::TREEPACK])
        .arg(shell.path("many.npz"));
    assert!(crate::shell::Ran::of(&mut capped).success().contains("5000 arrays"));
}

#[test]
fn inspect_shows_the_rest_of_a_tree_that_has_a_node_it_cannot_read() {
    let shell = Shell::new();
    fs::write(shell.path("loop.pkl"), b"\x80\x02}(Vloop\n]q\0h\0aVstep\nK\x07u.").unwrap();
    let ran = shell.run("inspect loop.pkl --stats");
    ran.assert_fails(1, "at /loop/0: there is a cycle");
    assert!(ran.out.contains("/step") && ran.out.contains("(cannot be read)"), "{ran:?}");
}
