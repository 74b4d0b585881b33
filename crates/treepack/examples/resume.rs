//! A training run that can be interrupted at any moment and started again, and still ends with the same bits
//! as one that was never stopped. It also stops itself half way.
//!
//! `cargo run --release -p treepack --example resume [FOLDER] [STEPS]`
//!
//! With `--features cuda` and a GPU, the state lives on the GPU, and is saved from there and loaded to
//! there. The arithmetic stays on the CPU, so that the example needs no kernels.

use std::path::Path;

use ndarray::{Array2, Axis, Zip};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::checkpoint::{Best, CheckpointOptions, Pick};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const STEPS: u32 = 3000;
const CHECKPOINTS: u32 = 20;
const BATCH: usize = 64;
const WIDTHS: [usize; 4] = [2, 320, 320, 1];

/// Everything that the next step depends on.
#[derive(Serialize, Deserialize)]
#[serde(rename = "example.TrainState")]
struct State<M> {
    step: u32,
    learning_rate: f32,
    random: Random,
    layers: Vec<Layer<M>>,
}

#[derive(Serialize, Deserialize)]
struct Layer<M> {
    weights: Parameter<M>,
    bias: Parameter<M>,
}

/// An array with Adam's two moments.
#[derive(Serialize, Deserialize)]
struct Parameter<M> {
    value: M,
    moments: [M; 2],
}

/// Where the state keeps a matrix between steps.
trait Matrix: Serialize + DeserializeOwned {
    fn keep(values: Array2<f32>) -> Result<Self>;
    fn fetch(&self) -> Result<Array2<f32>>;
}

#[derive(Serialize, Deserialize)]
struct OnHost(#[serde(with = "treepack::ndarray")] Array2<f32>);

impl Matrix for OnHost {
    fn keep(values: Array2<f32>) -> Result<Self> {
        Ok(Self(values))
    }

    fn fetch(&self) -> Result<Array2<f32>> {
        Ok(self.0.clone())
    }
}

#[cfg(feature = "cuda")]
impl Matrix for treepack::DeviceArray<f32> {
    fn keep(values: Array2<f32>) -> Result<Self> {
        Ok(Self::from_array(values.into(), treepack::cuda::Device::Gpu(0))?)
    }

    fn fetch(&self) -> Result<Array2<f32>> {
        Ok(ndarray::ArrayD::from_shape_vec(self.shape(), self.to_vec()?)?.into_dimensionality()?)
    }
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

impl<M: Matrix> Parameter<M> {
    fn new(value: Array2<f32>) -> Result<Self> {
        let zeros = || M::keep(Array2::zeros(value.raw_dim()));
        Ok(Self { moments: [zeros()?, zeros()?], value: M::keep(value)? })
    }

    fn update(&mut self, gradient: &Array2<f32>, rate: f32) -> Result<()> {
        let (mut value, mut mean, mut variance) =
            (self.value.fetch()?, self.moments[0].fetch()?, self.moments[1].fetch()?);
        Zip::from(&mut value).and(&mut mean).and(&mut variance).and(gradient).for_each(
            |value, mean, variance, &slope| {
                *mean = 0.9 * *mean + 0.1 * slope;
                *variance = 0.99 * *variance + 0.01 * slope * slope;
                *value -= rate * *mean / (variance.sqrt() + 1e-8);
            },
        );
        *self = Self { value: M::keep(value)?, moments: [M::keep(mean)?, M::keep(variance)?] };
        Ok(())
    }
}

impl<M: Matrix> State<M> {
    fn new() -> Result<Self> {
        let mut random = Random(0x2545_f491_4f6c_dd1d_9e37_79b9_7f4a_7c15);
        let layer = |pair: &[usize]| {
            let scale = (3.0 / pair[0] as f32).sqrt();
            let weights = Array2::from_shape_simple_fn((pair[0], pair[1]), || random.next() * scale);
            Ok(Layer {
                weights: Parameter::new(weights)?,
                bias: Parameter::new(Array2::zeros((1, pair[1])))?,
            })
        };
        let layers = WIDTHS.windows(2).map(layer).collect::<Result<_>>()?;
        Ok(Self { step: 0, learning_rate: 1e-3, random, layers })
    }

    /// Fits `sin(3x) * y` on a fresh batch, and returns the loss.
    fn train_step(&mut self) -> Result<f32> {
        let inputs = Array2::from_shape_simple_fn((BATCH, 2), || self.random.next());
        let targets =
            inputs.map_axis(Axis(1), |point| (3.0 * point[0]).sin() * point[1]).insert_axis(Axis(1));

        let (mut passed, mut output) = (Vec::new(), inputs);
        for (index, layer) in self.layers.iter().enumerate() {
            let input = if index == 0 { output } else { output.mapv(f32::tanh) };
            let weights = layer.weights.value.fetch()?;
            output = input.dot(&weights) + layer.bias.value.fetch()?;
            passed.push((input, weights));
        }
        let errors = output - targets;
        let loss = errors.pow2().sum() / BATCH as f32;

        let mut gradient = errors * (2.0 / BATCH as f32);
        for (layer, (input, weights)) in self.layers.iter_mut().zip(passed).rev() {
            layer.weights.update(&input.t().dot(&gradient), self.learning_rate)?;
            layer.bias.update(&gradient.sum_axis(Axis(0)).insert_axis(Axis(0)), self.learning_rate)?;
            gradient = gradient.dot(&weights.t()) * input.mapv(|tanh| 1.0 - tanh * tanh);
        }
        self.learning_rate *= 0.999;
        self.step += 1;
        Ok(loss)
    }

    fn train_until(&mut self, step: u32) -> Result<f32> {
        (self.step..step).try_fold(f32::NAN, |_, _| self.train_step())
    }
}

/// Goes on from the folder's newest good step, as a new process would.
fn resume<M: Matrix>(folder: &Path, until: u32, interval: u32) -> Result<State<M>> {
    let mut manager =
        CheckpointOptions::new().keep_last(2).keep_best(1, Best::lowest("loss")).manager(folder)?;
    let mut state = match manager.restore::<State<M>>(Pick::Latest)? {
        Some(restored) => {
            restored.skipped.iter().for_each(|damaged| println!("skipped {:#}", damaged.cause));
            println!("resumed from step {}", restored.step.number());
            restored.tree
        }
        None => State::new()?,
    };
    while state.step < until {
        let loss = state.train_until(until.min(state.step + interval))?;
        manager.save_with_metrics(state.step.into(), &state, [("loss", loss)])?;
        println!("step {:4}: loss {loss}", state.step);
    }
    manager.wait()?;
    Ok(state)
}

fn run<M: Matrix>(folder: &Path, steps: u32, place: &str) -> Result<()> {
    println!(
        "the state is {place}, and the checkpoints are in {}; interrupt this and run it again",
        folder.display()
    );
    let interval = steps.div_ceil(CHECKPOINTS);
    resume::<M>(folder, steps / 2, interval)?;
    let resumed = resume::<M>(folder, steps, interval)?;

    println!("training again with no stop, to compare");
    let mut unbroken = State::<M>::new()?;
    unbroken.train_until(resumed.step)?;
    let comparison = treepack::to_value(&resumed)?.compare(&treepack::to_value(&unbroken)?)?;
    if let Some(difference) = comparison.differences().first() {
        return Err(format!("the runs differ at {difference}").into());
    }
    println!("the two runs are bit-identical");
    Ok(())
}

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).unwrap_or_else(|| "checkpoints".into());
    let steps = std::env::args_os().nth(2).map_or(Ok(STEPS), |steps| steps.to_string_lossy().parse())?;
    #[cfg(feature = "cuda")]
    if treepack::cuda::device_count()? > 0 {
        return run::<treepack::DeviceArray<f32>>(folder.as_ref(), steps, "on GPU 0");
    }
    run::<OnHost>(folder.as_ref(), steps, "in host memory")
}
