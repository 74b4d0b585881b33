//! `gpu_exchange IN OUT` loads a file of JAX's onto the GPU, checks it there, and saves it with one more
//! array that cudarc made.

use std::error::Error;

use serde::{Deserialize, Serialize};
use treepack::cuda::DynDeviceArray;
use treepack::{DeviceArray, bf16};

#[derive(Serialize, Deserialize)]
struct State {
    /// Counts from zero.
    weights: DeviceArray<f32>,
    halves: DeviceArray<bf16>,
    mask: DeviceArray<bool>,
    eighths: DynDeviceArray,
    from_rust: Option<DeviceArray<i32>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: gpu_exchange IN OUT".into());
    };
    let mut state: State = treepack::load(input)?;
    let stream = state.weights.as_slice().stream().clone();
    let weights = stream.clone_dtoh(state.weights.as_slice())?;
    if !weights.iter().zip(0..).all(|(&weight, index)| weight == index as f32) {
        return Err("the weights on the GPU are not those that JAX saved".into());
    }
    state.from_rust = Some(DeviceArray::new(&[2, 2], stream.clone_htod(&[1, 2, 3, 4])?)?);
    Ok(treepack::save(output, &state)?)
}
