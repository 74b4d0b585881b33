//! `convert --format huggingface`.
#![expect(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use treepack::{Array, SaveOptions, Value};

use crate::shell::Shell;

const INDEX: &str = "model.safetensors.index.json";
/// One file, three shards and two.
const SIZES: [&str; 3] = ["1GB", "4KB", "8KB"];

fn model(value: f32, last: f32) -> Value {
    Value::dict(
        [("a.w", value), ("type", value), ("z", last)]
            .map(|(name, value)| (name, Array::from(vec![value; 1000]))),
    )
}

fn export(input: &str, size: &str) -> String {
    format!("convert {input} out --format huggingface --no-sync --max-shard-size {size}")
}

fn with_models() -> Shell {
    let shell = Shell::new();
    shell.save("old.json", &model(1.0, 1.0));
    shell.save("new.json", &model(2.0, 1e6));
    shell
}

fn files(shell: &Shell) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(shell.path("out")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

fn loaded(shell: &Shell) -> Value {
    treepack::load(shell.path("out")).unwrap()
}

#[test]
fn shards_have_the_usual_names_and_a_plain_index() {
    let shell = with_models();
    shell.run(&export("old.json", "8KB")).success();
    let [first, second] = [1, 2].map(|number| format!("model-0000{number}-of-00002.safetensors"));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&shell.read(&format!("out/{INDEX}"))).unwrap(),
        serde_json::json!({"metadata": {"total_size": 12000}, "weight_map": {"a.w": first, "type": first, "z": second}})
    );
}

#[test]
fn an_export_replaces_any_other_whole_or_not_at_all() {
    let others =
        ["config.json", "model.fp16-00001-of-00002.safetensors", "model-best-00001-of-00002.safetensors"];
    for (old, (new, count)) in
        SIZES.into_iter().flat_map(|old| SIZES.into_iter().zip([1, 4, 3]).map(move |new| (old, new)))
    {
        let shell = with_models();
        shell.run(&export("old.json", old)).success();
        others.iter().for_each(|name| fs::write(shell.path("out").join(name), name).unwrap());
        let before = files(&shell);

        let halved = export("new.json", &new.replace("4KB", "2KB")) + " --dtype float16";
        shell.run(&halved).assert_fails(1, "new.json: at /z: 1e6 is out of the range of float16");
        assert_eq!(files(&shell), before);

        fs::write(shell.path("out/model-0123abcd-00001-of-00009.safetensors"), "of a killed export").unwrap();
        shell.run(&export("new.json", new)).success();
        let after = files(&shell);
        assert_eq!(
            (loaded(&shell), after.len()),
            (model(2.0, 1e6), count + others.len()),
            "{:?}",
            after.keys()
        );
        assert!(others.iter().all(|&name| after[name] == name.as_bytes()));
        // A reader that has the old index must not find new weights under its names.
        assert!(
            !after
                .keys()
                .any(|name| name.contains("-of-") && !others.contains(&&**name) && before.contains_key(name))
        );

        shell.run(&(export("out", old) + " --rename z=y")).success();
        assert_eq!(loaded(&shell), model(2.0, 1e6).renamed(&[("z", "y")]).unwrap());
    }
}

#[test]
fn a_kill_leaves_the_old_weights_or_the_new() {
    let (shell, models) = (with_models(), [("old.json", model(1.0, 1.0)), ("new.json", model(2.0, 1e6))]);
    let start = Instant::now();
    shell.run(&export("new.json", "4KB")).success();
    let duration = start.elapsed();
    for round in 0..120 {
        let mut child = shell.command(&export(models[round % 2].0, SIZES[round / 2 % 3])).spawn().unwrap();
        std::thread::sleep(duration.mul_f64(0.3 + (round * 7 % 40) as f64 / 40.0));
        child.kill().and_then(|()| child.wait()).unwrap();
        let found = loaded(&shell);
        assert!(models.iter().any(|(_, model)| *model == found));
    }
    shell.run(&export("new.json", "4KB")).success();
    assert_eq!(files(&shell).keys().filter(|name| !name.starts_with('.')).count(), 4);
}

#[test]
#[cfg(unix)]
fn the_blobs_behind_symlinks_stay_as_they_are() {
    for (old, new) in [("1GB", "1GB"), ("4KB", "4KB"), ("1GB", "4KB"), ("4KB", "1GB")] {
        let shell = with_models();
        shell.run(&export("old.json", old)).success();
        let blobs = files(&shell);
        for name in blobs.keys() {
            fs::rename(shell.path("out").join(name), shell.path(name)).unwrap();
            std::os::unix::fs::symlink(shell.path(name), shell.path("out").join(name)).unwrap();
        }
        shell.run(&export("new.json", new)).success();
        assert_eq!(
            (loaded(&shell), files(&shell).len()),
            (model(2.0, 1e6), if new == "1GB" { 1 } else { 4 })
        );
        assert!(blobs.iter().all(|(name, bytes)| fs::read(shell.path(name)).unwrap() == *bytes));
    }
}

#[test]
fn older_weights_of_another_kind_stay_with_a_warning() {
    let shell = with_models();
    fs::create_dir(shell.path("out")).unwrap();
    shell.run("convert old.json out/pytorch_model.bin --format torch").success();
    shell.run(&export("new.json", "4KB")).assert_fails(0, "pytorch_model.bin still has its old weights");
    assert_eq!((loaded(&shell), files(&shell).len()), (model(2.0, 1e6), 5));
    fs::write(shell.path("out/config.json"), r#"{"transformers_weights": "other.safetensors"}"#).unwrap();
    shell.run(&export("new.json", "4KB")).assert_fails(0, "remove its `transformers_weights`");
}

#[test]
fn nothing_is_left_out_in_silence() {
    let (shell, one) = (Shell::new(), Value::from(Array::from(vec![1f32])));
    shell.run(&export("a.json", "1GB")).assert_fails(1, "/step: 7 is not an array");
    let nested = Value::dict([("b", one.clone())]);
    for (tree, words) in [
        (Value::dict([("a.b", one.clone()), ("a", nested)]), r#"its name "a.b" is also that of "/a.b""#),
        (Value::dict([("a", Value::bytes(*b"text"))]), "as bytes is not an array of weights"),
        (
            Value::dict([("a", Array::from_bytes("int4".parse().unwrap(), &[1], vec![1]).unwrap())]),
            "has no int4",
        ),
        (Value::dict([("__metadata__", one.clone())]), "keeps the name"),
        (Value::List(Vec::new()), "no arrays"),
        (one.clone(), "has no name"),
    ] {
        shell.save("bad.json", &tree);
        shell.run(&export("bad.json", "1GB")).assert_fails(1, words);
    }
    assert!(!shell.path("out").exists());
    shell.save("holes.json", &Value::dict([("layers", Value::list([Value::Null, one.clone()]))]));
    shell.run(&export("holes.json", "1GB")).assert_fails(0, r#"nulls are left out: 1, from "/layers/0""#);
    assert_eq!(loaded(&shell), Value::dict([("layers.1", one)]));
}

#[test]
fn the_tied_names_in_a_files_metadata_get_their_weights_back() {
    let (shell, one) = (Shell::new(), Array::from(vec![1f32]));
    let options = SaveOptions::new().metadata([("wte", "head"), ("format", "np"), ("run", "7")]);
    options.save(shell.path("a.safetensors"), &Value::dict([("head", one.clone())])).unwrap();
    shell.run("convert a.safetensors deep/er/out --format huggingface").success();
    let file = shell.path("deep/er/out/model.safetensors");
    assert_eq!(treepack::open(&file).unwrap(), Value::dict([("head", one.clone()), ("wte", one)]));
    shell.run("convert a.safetensors a.pt");
    assert_eq!(shell.run("diff a.pt deep/er/out").status, Some(1));
    assert_eq!(shell.run("diff a.pt deep/er/out --values-only").success(), "the values are the same\n");
    assert_eq!(
        format!("{:?}", treepack::safetensors::metadata(file).unwrap()),
        r#"{"format": "pt", "run": "7"}"#
    );
}
