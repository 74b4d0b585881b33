//! The example resumes bit for bit.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use treepack::Value;
use treepack::checkpoint::{CheckpointReader, Pick};
use treepack_tests::kills::{finish, kill_repeatedly};
use treepack_tests::short_or_full;

fn example(folder: &Path, epochs: u64) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_burn_run"));
    command.arg(folder).arg(epochs.to_string());
    command
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_bits_of_an_unbroken_one() {
    let [killed, unbroken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let steps = killed.path().join("checkpoints");
    let done = kill_repeatedly(&mut example(killed.path(), 1_000_000), &steps, short_or_full(20, 300));
    let printed = finish(&mut example(killed.path(), done + 2));
    assert!(printed.starts_with(&format!("starting after epoch {done}\n")), "{printed}");
    finish(&mut example(unbroken.path(), done + 2));

    // Each new model has random parameter ids, so its optimizer's state is compared by the parameters' names.
    let [killed, unbroken] = [killed, unbroken].map(|folder| {
        let reader = CheckpointReader::new(folder.path().join("checkpoints"));
        let restored = reader.restore::<Value>(Pick::Latest).unwrap().unwrap();
        assert_eq!((restored.step.number(), restored.tree["/epoch"].as_u64()), (done + 2, Some(done + 2)));
        let ids = restored.tree["/model/param_ids"].as_dict().unwrap();
        let by_name =
            |path| ids.iter().fold(path, |path: String, (name, id)| path.replace(&format!("{id:?}"), name));
        let leaves = restored
            .tree
            .walk()
            .filter(|(path, node)| node.children().next().is_none() && !path.contains("/param_ids/"));
        BTreeMap::from_iter(leaves.map(|(path, leaf)| (by_name(path), treepack::to_vec(leaf).unwrap())))
    });
    for part in
        ["/model/tensors/norm.running_var", "/optimizer/tensors/hidden.weight.", "/scheduler/scalars/"]
    {
        assert!(killed.keys().any(|path| path.starts_with(part)), "{part} is not in {:?}", killed.keys());
    }
    assert!(killed.keys().eq(unbroken.keys()));
    let different = Vec::from_iter(killed.keys().filter(|path| killed[*path] != unbroken[*path]));
    assert!(different.is_empty(), "{different:?}");
}
