//! A burn training run that can be killed at any moment and started again, and ends with the same bits as an
//! unbroken one.
//!
//! `cargo run --release -p treepack-burn-example --features burn [FOLDER] [EPOCHS]`

mod seeded;

use std::path::PathBuf;

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::lr_scheduler::exponential::ExponentialLrSchedulerConfig;
use burn::nn::loss::{MseLoss, Reduction};
use burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig};
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::train::checkpoint::KeepLastNCheckpoints;
use burn::train::{InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep};
use treepack::CheckpointManager;
use treepack::burn::LearnerCheckpointer;

use crate::seeded::Seeded;

#[derive(Module, Debug)]
struct Model {
    hidden: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    output: Linear,
}

impl InferenceStep for Model {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    /// Fits the mean of the inputs' sines.
    fn step(&self, inputs: Tensor<2>) -> RegressionOutput {
        let targets = inputs.clone().sin().mean_dim(1);
        let hidden = self.norm.forward(self.hidden.forward(inputs)).tanh();
        let output = self.output.forward(self.dropout.forward(hidden));
        let loss = MseLoss::new().forward(output.clone(), targets.clone(), Reduction::Mean);
        RegressionOutput::new(loss, output, targets)
    }
}

impl TrainStep for Model {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, inputs: Tensor<2>) -> TrainOutput<RegressionOutput> {
        let item = InferenceStep::step(self, inputs);
        TrainOutput::new(self, item.loss.backward(), item)
    }
}

struct Rows;

impl Batcher<[f32; 16], Tensor<2>> for Rows {
    fn batch(&self, rows: Vec<[f32; 16]>, device: &Device) -> Tensor<2> {
        Tensor::from_data(TensorData::new(rows.concat(), [rows.len(), 16]), device)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args().nth(1).unwrap_or("checkpoints/burn".into()));
    let epochs = std::env::args().nth(2).map_or(Ok(200), |epochs| epochs.parse())?;

    let device = Device::flex().autodiff();
    device.seed(0);
    let model = Model {
        hidden: LinearConfig::new(16, 64).init(&device),
        norm: BatchNormConfig::new(64).init(&device),
        dropout: DropoutConfig::new(0.1).init(),
        output: LinearConfig::new(64, 1).init(&device),
    };
    let learner =
        Learner::new(model, AdamConfig::new().init(), ExponentialLrSchedulerConfig::new(0.01, 0.999).init()?);

    let checkpointer = LearnerCheckpointer::new(CheckpointManager::new(folder.join("checkpoints"))?);
    let done = checkpointer.latest_epoch()?.unwrap_or(0);
    println!("starting after epoch {done}");

    let loader = |rows: std::ops::Range<usize>| {
        let rows = rows.map(|row| std::array::from_fn(|column| ((row * 16 + column) as f32).powi(2).cos()));
        DataLoaderBuilder::new(Rows).batch_size(16).shuffle(0).build(InMemDataset::new(rows.collect()))
    };
    let training =
        SupervisedTraining::new(&folder, Seeded::wrap(loader(0..48), &device, done), loader(48..64))
            .with_checkpointing_strategy(KeepLastNCheckpoints::new(2))
            .num_epochs(epochs);

    // A failed save stops the training, and is the result's error.
    let result = checkpointer.attach(training, &learner)?.launch(learner);
    result.error.map_or(Ok(()), |error| Err(error.into()))
}
