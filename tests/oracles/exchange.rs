//! A Rust struct on one side of jaxns: `exchange write FILE` saves it, `exchange check FILE` loads it.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, array};
use serde::{Deserialize, Serialize};
use treepack::{Complex, bf16};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "trees.State")]
struct State {
    step: u128,
    rate: f64,
    name: String,
    #[serde(with = "treepack::ndarray")]
    weights: Array2<f32>,
    #[serde(with = "treepack::ndarray")]
    moments: BTreeMap<u8, Array1<bf16>>,
    #[serde(with = "treepack::ndarray")]
    phases: Array1<Complex<f32>>,
}

fn main() -> treepack::Result<()> {
    let state = State {
        step: u128::MAX,
        rate: 3e-5,
        name: "é😀".to_owned(),
        weights: Array2::from_shape_fn((700, 900), |(row, column)| (row * 900 + column) as f32)
            .reversed_axes(),
        moments: BTreeMap::from([(0, array![bf16::ONE, bf16::NEG_ONE])]),
        phases: array![Complex::new(1.0, -2.0)],
    };
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [verb, file] if verb == "write" => treepack::save(file, &state)?,
        [verb, file] if verb == "check" => assert_eq!(treepack::load::<State>(file)?, state),
        [verb, folder] if verb == "step" => {
            let in_one_file = treepack::SaveOptions::new().format(treepack::Format::Json);
            let mut manager =
                treepack::checkpoint::CheckpointOptions::new().save_options(in_one_file).manager(folder)?;
            manager.save(7, &state).and_then(|()| manager.wait())?;
        }
        _ => panic!("usage: exchange write|check FILE, or exchange step FOLDER"),
    }
    Ok(())
}
