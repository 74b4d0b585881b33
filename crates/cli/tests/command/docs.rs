//! The commands and the documents that the docs show.

use std::fs;
use std::path::Path;

use treepack::{Array, Value};

use crate::shell::Shell;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page));
    let (text, start) = (text.unwrap_or_default(), format!("```{language}\n"));
    text.split(&start).skip(1).filter_map(|rest| rest.split("```").next()).map(str::to_owned).collect()
}

#[test]
fn the_commands_run() {
    let (shell, weights) = (Shell::new(), Array::from(vec![1f32]));
    let tree = Value::dict([("state_dict", weights.clone()), ("weights", weights)]);
    shell.save("state.json", &tree);
    shell.save("checkpoint.pkl", &tree);
    fs::copy(shell.path("checkpoint.pkl"), shell.path("lightning.ckpt")).unwrap();
    fs::copy("../../tests/fixtures/training.pt", shell.path("model.pt")).unwrap();

    // tests/python runs those of the README and the guides.
    let text = blocks("docs/pickle.md", "sh").concat();
    let commands: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("treepack ")).collect();
    assert!(commands.len() >= 5);
    for command in commands {
        let ran = shell.run(command);
        assert_eq!((ran.status, ran.err.contains("error")), (Some(0), false), "{command}: {ran:?}");
    }
}

#[test]
fn the_nodes_of_the_format_load() {
    let nodes = blocks("docs/format.md", "json");
    assert!(nodes.len() >= 5);
    for node in nodes {
        match treepack::from_slice::<Value>(node.as_bytes()) {
            Ok(tree) => assert!(tree.get("type").is_none(), "{node}"),
            Err(error) => assert!(error.to_string().contains("the array is not in this text"), "{error}"),
        }
    }
}
