use std::process::Stdio;

use treepack::Value;

use crate::shell::{Ran, Shell};

#[test]
fn bad_usage_exits_with_2() {
    let shell = Shell::new();
    shell.run("").assert_fails(2, "Usage");
    shell.run("convert a.json").assert_fails(2, "<OUT>");
    shell.run("convert a.json b.json --dtype int8").assert_fails(2, "a float dtype");
    shell.run("convert a.json b.json --rename module.").assert_fails(2, "OLD=NEW");
    shell.run("convert a.json b.json --max-shard-size 5GB").assert_fails(2, "--format huggingface");
    shell.run("convert a.json b --format huggingface --max-shard-size 5XB").assert_fails(2, "not a size");
    shell.run("convert a.json - --format huggingface").assert_fails(2, "a folder");
    shell.run("diff - -").assert_fails(2, "only one");
    shell.run("diff a.json a.json --atol -1").assert_fails(2, "0 or more");
}

#[test]
fn completions_know_the_options() {
    for name in ["bash", "zsh", "fish"] {
        assert!(Shell::new().run(&format!("completions {name}")).success().contains("no-sync"));
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_keeps_the_verdict() {
    let shell = Shell::new();
    shell.save("long.json", &Value::list(0..20_000));
    for (arguments, status) in
        [("inspect long.json --all", 0), ("convert long.json -", 0), ("diff a.json long.json", 1)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(shell.command(arguments).stdout(Stdio::from(writer)));
        assert_eq!((ran.status, ran.err.as_str()), (Some(status), ""), "{arguments}");
    }
}
