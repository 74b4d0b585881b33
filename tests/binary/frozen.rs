//! Every version must open what an earlier one wrote. The files are never written again.

use treepack::checkpoint::CheckpointReader;
use treepack::{LoadOptions, Value};
use treepack_tests::frozen::{files, matrix, step, step_of_rank, step_with_arrays};

use crate::fixture;

#[test]
fn the_files_of_version_1_open_whole() {
    for (name, _, tree) in files() {
        let file = fixture("version-1").join(name);
        assert_eq!(treepack::load::<Value>(&file).unwrap(), tree, "{name}");
        assert_eq!(treepack::open(&file).unwrap(), tree, "{name}");
    }
}

#[test]
fn the_plain_and_sharded_steps_of_version_1_restore_whole() {
    let reader = CheckpointReader::new(fixture("version-1/run"));
    let steps = reader.steps().unwrap();
    let listed: Vec<_> = steps.iter().map(|step| (step.number(), step.metrics()["loss"])).collect();
    assert_eq!(listed, [(1, 0.25), (2, 0.25), (3, 0.25), (4, 0.25)]);
    for (number, tree) in (1..).zip([step(matrix()), step(matrix()), step(matrix()), matrix().into()]) {
        assert!(reader.verify(number).unwrap());
        assert_eq!(reader.restore::<Value>(number).unwrap().unwrap().tree, tree, "step {number}");
    }
}

#[test]
fn the_plain_and_compressed_steps_of_version_3_restore_whole() {
    let reader = CheckpointReader::new(fixture("version-3/run"));
    for number in [1, 2] {
        assert!(reader.verify(number).unwrap());
        assert_eq!(
            reader.restore::<Value>(number).unwrap().unwrap().tree,
            step_with_arrays(),
            "step {number}"
        );
    }
}

#[test]
fn the_sharded_step_of_version_3_gives_each_rank_its_own() {
    assert!(CheckpointReader::new(fixture("version-3/sharded")).verify(1).unwrap());
    for rank in 0..3 {
        let found = LoadOptions::new().rank(rank).load::<Value>(fixture("version-3/sharded/step-00000001"));
        assert_eq!(found.unwrap(), step_of_rank(rank, false));
    }
}
