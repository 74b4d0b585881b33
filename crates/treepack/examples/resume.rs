//! Trains a small network, saves it half way, loads it, and shows that the resumed run ends with the
//! same bits as one that was never stopped.
//!
//! `cargo run --release --example resume [FILE]`

use std::error::Error;

use ndarray::{Array2, Axis, Zip};
use serde::{Deserialize, Serialize};

const STEPS: u32 = 400;
const BATCH: usize = 64;
const WIDTHS: [usize; 4] = [2, 320, 320, 1];

/// Everything that the next step depends on.
#[derive(Serialize, Deserialize)]
#[serde(rename = "example.TrainState")]
struct State {
    step: u32,
    learning_rate: f32,
    random: Random,
    layers: Vec<Layer>,
}

#[derive(Serialize, Deserialize)]
struct Layer {
    weights: Parameter,
    bias: Parameter,
}

/// An array with Adam's two moments.
#[derive(Serialize, Deserialize)]
struct Parameter {
    #[serde(with = "treepack::ndarray")]
    value: Array2<f32>,
    #[serde(with = "treepack::ndarray")]
    moments: [Array2<f32>; 2],
}

/// A 128-bit multiplicative generator, whose state comes back exactly like any other number.
#[derive(Serialize, Deserialize)]
struct Random(u128);

impl Random {
    /// Uniform in -1..1.
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(0xda94_2042_e4dd_58b5);
        (self.0 >> 104) as f32 / (1 << 23) as f32 - 1.0
    }
}

impl Parameter {
    fn new(value: Array2<f32>) -> Self {
        Self { moments: [(); 2].map(|()| Array2::zeros(value.raw_dim())), value }
    }

    fn update(&mut self, gradient: &Array2<f32>, rate: f32) {
        let [mean, variance] = &mut self.moments;
        Zip::from(&mut self.value).and(mean).and(variance).and(gradient).for_each(
            |value, mean, variance, &slope| {
                *mean = 0.9 * *mean + 0.1 * slope;
                *variance = 0.99 * *variance + 0.01 * slope * slope;
                *value -= rate * *mean / (variance.sqrt() + 1e-8);
            },
        );
    }
}

impl State {
    fn new() -> Self {
        let mut random = Random(0x2545_f491_4f6c_dd1d_9e37_79b9_7f4a_7c15);
        let layer = |pair: &[usize]| {
            let scale = (3.0 / pair[0] as f32).sqrt();
            let weights = Array2::from_shape_simple_fn((pair[0], pair[1]), || random.next() * scale);
            Layer { weights: Parameter::new(weights), bias: Parameter::new(Array2::zeros((1, pair[1]))) }
        };
        let layers = WIDTHS.windows(2).map(layer).collect();
        Self { step: 0, learning_rate: 1e-3, random, layers }
    }

    /// Fits `sin(3x) * y` on a fresh batch, and returns the loss.
    fn train_step(&mut self) -> f32 {
        let inputs = Array2::from_shape_simple_fn((BATCH, 2), || self.random.next());
        let targets =
            inputs.map_axis(Axis(1), |point| (3.0 * point[0]).sin() * point[1]).insert_axis(Axis(1));

        let (mut activations, mut output) = (Vec::new(), inputs);
        for (index, layer) in self.layers.iter().enumerate() {
            let input = if index == 0 { output } else { output.mapv(f32::tanh) };
            output = input.dot(&layer.weights.value) + &layer.bias.value;
            activations.push(input);
        }
        let errors = output - targets;
        let loss = errors.pow2().sum() / BATCH as f32;

        let mut gradient = errors * (2.0 / BATCH as f32);
        for (layer, input) in self.layers.iter_mut().zip(activations).rev() {
            let earlier = gradient.dot(&layer.weights.value.t()) * input.mapv(|tanh| 1.0 - tanh * tanh);
            layer.weights.update(&input.t().dot(&gradient), self.learning_rate);
            layer.bias.update(&gradient.sum_axis(Axis(0)).insert_axis(Axis(0)), self.learning_rate);
            gradient = earlier;
        }
        self.learning_rate *= 0.995;
        self.step += 1;
        loss
    }

    fn train_until(&mut self, step: u32) -> f32 {
        (self.step..step).fold(f32::NAN, |_, _| self.train_step())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let file = std::env::args_os().nth(1).unwrap_or_else(|| "state.json".into());

    let mut unbroken = State::new();
    println!("step   1: loss {}", unbroken.train_until(1));
    println!("step {}: loss {}", STEPS / 2, unbroken.train_until(STEPS / 2));
    treepack::save(&file, &unbroken)?;
    println!("saved {} ({} bytes)", file.display(), std::fs::metadata(&file)?.len());
    println!("step {STEPS}: loss {}, never stopped", unbroken.train_until(STEPS));

    let mut resumed: State = treepack::load(&file)?;
    println!("step {STEPS}: loss {}, resumed from the file", resumed.train_until(STEPS));

    let comparison = treepack::to_value(&resumed)?.compare(&treepack::to_value(&unbroken)?)?;
    if let Some(difference) = comparison.differences().first() {
        return Err(format!("the runs differ at {difference}").into());
    }
    println!("the two runs are bit-identical");
    Ok(())
}
