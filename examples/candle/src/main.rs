//! A candle training run that can be killed at any moment and started again, and ends with the same bits as an
//! unbroken one. `adamw.rs` says why it has its own optimizer.
//!
//! `cargo run --release -p treepack-candle-example [FOLDER] [STEPS]`

mod adamw;

use candle_core::{DType, Device, Module, Shape, Tensor};
use candle_nn::{ParamsAdamW, VarBuilder, VarMap, linear, loss};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;
use treepack::candle::targets;
use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack::{LoadOptions, Value, from_value};

use crate::adamw::{AdamW, named};

const SAVE_EVERY: u64 = 5;

/// Everything that the next step depends on.
#[derive(Serialize)]
struct State {
    #[serde(with = "treepack::candle")]
    params: VarMap,
    optimizer: AdamW,
    /// candle's own generator cannot be saved, so the first weights, the data and dropout all come from this one.
    rng: ChaCha8Rng,
}

impl State {
    /// Fills the variables in place, since the model holds on to them.
    fn restore(&mut self, tree: &Value) -> treepack::Result<()> {
        tree.restore_into(targets("/params", &self.params)?)?;
        tree.restore_into(targets("/optimizer/means", &self.optimizer.means)?)?;
        tree.restore_into(targets("/optimizer/variances", &self.optimizer.variances)?)?;
        self.optimizer.steps = from_value(tree["/optimizer/steps"].clone())?;
        self.rng = from_value(tree["/rng"].clone())?;
        Ok(())
    }
}

/// Uniform in -1..1.
fn random(rng: &mut ChaCha8Rng, shape: impl Into<Shape>, device: &Device) -> candle_core::Result<Tensor> {
    let shape = shape.into();
    Tensor::from_iter((0..shape.elem_count()).map(|_| rng.random_range(-1f32..1.0)), device)?.reshape(shape)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).unwrap_or("checkpoints/candle".into());
    let steps = std::env::args().nth(2).map_or(Ok(2000), |steps| steps.parse())?;

    let (device, params, mut rng) = (Device::Cpu, VarMap::new(), ChaCha8Rng::seed_from_u64(0));
    let builder = VarBuilder::from_varmap(&params, DType::F32, &device);
    let (hidden, output) = (linear(16, 64, builder.pp("hidden"))?, linear(64, 1, builder.pp("output"))?);
    for param in named(&params).values() {
        param.set(&(random(&mut rng, param.shape(), &device)? * 0.2)?)?;
    }
    let mut state = State { optimizer: AdamW::new(&params)?, params, rng };

    let mut manager = CheckpointOptions::new().keep_last(2).manager(folder)?;
    let restored = manager.restore_with(Pick::Latest, LoadOptions::new(), |tree, _| state.restore(&tree))?;
    restored.iter().flat_map(|found| &found.skipped).for_each(|bad| eprintln!("skipped {:#}", bad.cause));
    let done = restored.map_or(0, |restored| restored.step.number());
    println!("starting after step {done}");

    for step in done + 1..=steps {
        let inputs = random(&mut state.rng, (16, 16), &device)?;
        // Dropout of a tenth.
        let mask = (random(&mut state.rng, (16, 64), &device)?.gt(-0.8)?.to_dtype(DType::F32)? / 0.9)?;
        let outputs = output.forward(&hidden.forward(&inputs)?.tanh()?.mul(&mask)?)?;
        let loss = loss::mse(&outputs, &inputs.sin()?.mean_keepdim(1)?)?;

        let config = ParamsAdamW { lr: 0.01 / (step as f64).sqrt(), ..Default::default() };
        state.optimizer.step(&state.params, &loss.backward()?, &config)?;
        if step % SAVE_EVERY == 0 || step == steps {
            manager.save(step, &state)?;
            println!("step {step}: loss {}", loss.to_scalar::<f32>()?);
        }
    }
    Ok(manager.wait()?)
}
