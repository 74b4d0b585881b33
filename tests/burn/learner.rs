use std::path::Path;
use std::sync::Arc;

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::lr_scheduler::LrSchedulerRecord;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, OptimizerRecord};
use burn::prelude::*;
use burn::store::burn_pack::{self, Scalar, Writer};
use burn::store::{ModuleRecord, ModuleSnapshot, bridge};
use burn::train::checkpoint::{
    AsyncCheckpointer, Checkpoint, Checkpointer, CheckpointerError, KeepLastNCheckpoints,
};
use burn::train::metric::LossMetric;
use burn::train::{InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep};
use treepack::burn::{LearnerCheckpointer, TreepackStore};
use treepack::checkpoint::{CheckpointOptions, CheckpointReader, Pick};
use treepack::{CheckpointManager, ErrorKind, Limits, LoadOptions, SaveOptions, Value};
use treepack_tests::assert_fails;

use crate::{contents, damage};

fn checkpointer(folder: impl AsRef<Path>) -> LearnerCheckpointer {
    LearnerCheckpointer::new(CheckpointManager::new(folder).unwrap())
}

/// A record of any of the three kinds, in which everything is `value`.
fn record<R: Checkpoint>(value: f32) -> R {
    let tensor = bridge::from_data([value; 2000].into(), "w".into(), Some(u64::MAX));
    let writer = Writer::new(vec![tensor]).with_scalar("value", value.into()).with_metadata("path", "a.b");
    let writer = writer.with_scalar("int", Scalar::Int(3)).with_scalar("uint", Scalar::UInt(u64::MAX));
    R::checkpoint_from_bytes(writer.with_scalar("flag", true.into()).into_bytes().unwrap()).unwrap()
}

fn bytes(record: impl Checkpoint) -> Vec<u8> {
    record.checkpoint_into_bytes().unwrap().to_vec()
}

fn save(to: &LearnerCheckpointer, epoch: usize, value: f32) -> Result<(), CheckpointerError> {
    to.save(epoch, record::<ModuleRecord>(value))?;
    to.save(epoch, record::<OptimizerRecord>(value))?;
    to.save(epoch, record::<LrSchedulerRecord>(value))
}

fn delete(from: &LearnerCheckpointer, epoch: usize) {
    Checkpointer::<ModuleRecord>::delete(from, epoch).unwrap();
    Checkpointer::<OptimizerRecord>::delete(from, epoch).unwrap();
    Checkpointer::<LrSchedulerRecord>::delete(from, epoch).unwrap();
}

#[track_caller]
fn assert_holds(from: &LearnerCheckpointer, epoch: usize, value: f32) {
    assert_eq!(
        bytes(Checkpointer::<ModuleRecord>::restore(from, epoch).unwrap()),
        bytes(record::<ModuleRecord>(value))
    );
    assert_eq!(
        bytes(Checkpointer::<OptimizerRecord>::restore(from, epoch).unwrap()),
        bytes(record::<OptimizerRecord>(value))
    );
    assert_eq!(
        bytes(Checkpointer::<LrSchedulerRecord>::restore(from, epoch).unwrap()),
        bytes(record::<LrSchedulerRecord>(value))
    );
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, CheckpointerError>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{words:?} is not in: {error}");
}

/// Each step's number and epoch.
fn steps(folder: impl AsRef<Path>) -> Vec<(u64, usize)> {
    let steps = CheckpointReader::new(folder).steps().unwrap();
    steps.iter().map(|step| (step.number(), step.metrics()["epoch"] as usize)).collect()
}

pub fn step_of_model(tensors: Vec<burn_pack::Tensor>) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let (to, model) = (checkpointer(&folder), Writer::new(tensors).into_bytes().unwrap());
    to.save(1, ModuleRecord::from_bytes(model).unwrap()).unwrap();
    to.save(1, OptimizerRecord::default()).and_then(|()| to.save(1, LrSchedulerRecord::new())).unwrap();
    CheckpointReader::new(&folder).restore(Pick::Latest).unwrap().unwrap().tree
}

#[test]
fn a_step_appears_with_the_last_of_its_three_records() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    run.save(1, record::<LrSchedulerRecord>(0.1)).unwrap();
    run.save(1, record::<ModuleRecord>(0.1)).unwrap();
    assert_eq!((steps(&folder), run.latest_epoch().unwrap()), (vec![], None));
    run.save(1, record::<OptimizerRecord>(0.1)).unwrap();
    assert_eq!((steps(&folder), run.latest_epoch().unwrap()), (vec![(1, 1)], Some(1)));
    drop(run);
    assert_holds(&checkpointer(&folder), 1, 0.1);
}

#[test]
fn a_record_keeps_the_dtypes_that_only_burn_has() {
    let folder = tempfile::tempdir().unwrap();
    let device = Device::flex();
    let quantized =
        Tensor::<2>::random([4, 8], Default::default(), &device).quantize_dynamic(&Default::default());
    let flexible = TensorData::from_bytes_vec(vec![7; 8], [2], burn::tensor::DType::Flex32);
    let tensors = [("a", flexible), ("b", quantized.into_data())]
        .map(|(name, data)| bridge::from_data(data, name.into(), Some(1)));
    let model = ModuleRecord::from_bytes(Writer::new(tensors.into()).into_bytes().unwrap()).unwrap();
    let run = checkpointer(&folder);
    run.save(1, model.clone()).unwrap();
    run.save(1, OptimizerRecord::default()).and_then(|()| run.save(1, LrSchedulerRecord::new())).unwrap();
    assert_eq!(bytes(Checkpointer::<ModuleRecord>::restore(&run, 1).unwrap()), bytes(model));
}

#[test]
fn a_deleted_epoch_stays_until_a_later_one_is_durable() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    delete(&run, 1);
    save(&run, 1, 1.0).unwrap();
    delete(&run, 1);
    delete(&run, 2);
    assert_eq!(steps(&folder), [(1, 1)]);
    save(&run, 2, 2.0).unwrap();
    assert_eq!(steps(&folder), [(2, 2)]);

    // The newest stays even if an older one is there, and an older one goes at once.
    save(&run, 3, 3.0).unwrap();
    delete(&run, 3);
    assert_eq!(steps(&folder), [(2, 2), (3, 3)]);
    delete(&run, 2);
    assert_eq!(steps(&folder), [(3, 3)]);
}

#[test]
fn an_epoch_is_saved_again_and_no_other_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    save(&run, 1, 1.0).unwrap();
    assert_holds(&run, 1, 1.0);
    delete(&run, 1);
    save(&run, 1, 1.5).unwrap();
    assert_holds(&run, 1, 1.5);
    assert_eq!(steps(&folder), [(2, 1)]);

    save(&run, 5, 5.0).and_then(|()| save(&run, 1, 1.75)).unwrap();
    assert_eq!(steps(&folder), [(5, 5), (6, 1)]);
    assert_holds(&run, 5, 5.0);
    assert_eq!(run.latest_epoch().unwrap(), Some(1));
    assert_holds(&run, 1, 1.75);
    assert_refused(
        Checkpointer::<ModuleRecord>::restore(&run, 2),
        "no step has epoch 2; the folder has the epochs [5, 1]",
    );
}

#[test]
fn the_last_healthy_step_outlives_its_deletion() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    for (epoch, value) in [(1, 1.0), (2, f32::NAN), (3, f32::NAN)] {
        save(&run, epoch, value).unwrap();
        delete(&run, epoch - 1);
    }
    assert_eq!(steps(&folder), [(1, 1), (3, 3)]);
    save(&run, 4, 4.0).unwrap();
    assert_eq!(steps(&folder), [(3, 3), (4, 4)]);
}

/// A manager that cannot save a tensor of two dimensions.
fn picky(folder: impl AsRef<Path>) -> LearnerCheckpointer {
    let options = SaveOptions::new().limits(Limits::new().max_dimensions(1));
    LearnerCheckpointer::new(CheckpointOptions::new().save_options(options).manager(folder).unwrap())
}

#[test]
fn a_failed_save_removes_nothing_even_if_a_deletion_overtakes_it() {
    let folder = tempfile::tempdir().unwrap();
    let run = picky(&folder);
    save(&run, 1, 1.0).and_then(|()| save(&run, 2, 2.0)).unwrap();
    run.save(3, model(2).into_record()).and_then(|()| run.save(3, record::<OptimizerRecord>(3.0))).unwrap();
    Checkpointer::<ModuleRecord>::delete(&run, 1).unwrap();
    assert_refused(run.save(3, record::<LrSchedulerRecord>(3.0)), "saving step 3 failed");
    delete(&run, 1);
    assert_eq!(steps(&folder), [(1, 1), (2, 2)]);
    save(&run, 3, 3.0).unwrap();
    assert_eq!(steps(&folder), [(2, 2), (3, 3)]);
}

#[test]
fn records_of_different_saves_never_make_a_step() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    let model = |epoch, value| run.save(epoch, record::<ModuleRecord>(value));
    model(1, 1.0).and_then(|()| model(2, 2.0)).unwrap();
    assert_refused(model(3, 3.0), "no step was saved of the model's epochs [1, 2, 3], the optimizer's []");
    model(4, 4.0).unwrap();
    assert_refused(run.save(5, record::<OptimizerRecord>(5.0)), "epochs [4], the optimizer's [5]");
    assert_eq!(steps(&folder), []);

    // The model's thread is a whole save ahead, and both saves are of one epoch.
    model(6, 6.0).and_then(|()| model(6, 6.5)).unwrap();
    for value in [6.0, 6.5] {
        run.save(6, record::<OptimizerRecord>(value)).unwrap();
        run.save(6, record::<LrSchedulerRecord>(value)).unwrap();
        assert_holds(&run, 6, value);
    }
}

#[test]
fn on_burns_threads_a_reader_always_finds_a_whole_step() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    save(&run, 0, 0.0).unwrap();
    std::thread::scope(|scope| {
        let learner = scope.spawn(|| {
            let model = AsyncCheckpointer::<ModuleRecord>::new(run.clone());
            let optimizer = AsyncCheckpointer::<OptimizerRecord>::new(run.clone());
            let scheduler = AsyncCheckpointer::<LrSchedulerRecord>::new(run.clone());
            // Each epoch is saved twice, and the only step is deleted before the next.
            for (epoch, value) in (2..80).map(|turn| (turn / 2, turn as f32)) {
                model
                    .delete(epoch - 1)
                    .and(optimizer.delete(epoch - 1))
                    .and(scheduler.delete(epoch - 1))
                    .unwrap();
                model.save(epoch, record(value)).unwrap();
                optimizer.save(epoch, record(value)).unwrap();
                scheduler.save(epoch, record(value)).unwrap();
            }
        });
        while !learner.is_finished() {
            let tree: Value = CheckpointReader::new(&folder).restore(Pick::Latest).unwrap().unwrap().tree;
            assert_eq!(tree["/model/tensors"], tree["/optimizer/tensors"]);
            assert_eq!(tree["/optimizer/scalars"], tree["/scheduler/scalars"]);
        }
    });
    assert_eq!(steps(&folder), [(78, 39)]);
    assert_holds(&run, 39, 79.0);
}

#[test]
fn damage_to_one_record_takes_all_three_back_an_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let run = checkpointer(&folder);
    save(&run, 1, 1.0).and_then(|()| save(&run, 2, 2.0)).unwrap();
    damage(&folder.path().join("step-00000002/arrays-00000.safetensors"));
    assert_refused(Checkpointer::<LrSchedulerRecord>::restore(&run, 2), "arrays-00000.safetensors");
    assert_eq!(run.latest_epoch().unwrap(), Some(1));
    assert_holds(&run, 1, 1.0);
    save(&run, 2, 2.5).unwrap();
    assert_eq!(steps(&folder), [(1, 1), (2, 2)]);
}

#[test]
fn another_programs_step_is_an_error_and_no_fresh_start() {
    let folder = tempfile::tempdir().unwrap();
    let mut manager = CheckpointManager::new(&folder).unwrap();
    manager.save(1, &Value::dict([("epoch", 1)])).unwrap();
    assert_fails(
        LearnerCheckpointer::new(manager).latest_epoch(),
        ErrorKind::Mismatch,
        "no learner saved this step",
    );

    let mut manager = CheckpointManager::new(&folder).unwrap();
    manager.save_with_metrics(2, &Value::dict([("epoch", 2)]), [("epoch", 2)]).unwrap();
    let attached = LearnerCheckpointer::new(manager).attach(training(folder.path(), 1), &learner(2));
    assert_fails(
        attached.map(drop),
        ErrorKind::Mismatch,
        "step-00000002: at /model/tensors: a learner's step has this",
    );
}

#[derive(Module, Debug)]
struct Model {
    layer: Linear,
}

impl InferenceStep for Model {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, inputs: Tensor<2>) -> RegressionOutput {
        let output = self.layer.forward(inputs.clone());
        RegressionOutput::new((output.clone() - inputs.clone()).square().mean(), output, inputs)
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

impl Batcher<[f32; 2], Tensor<2>> for Rows {
    fn batch(&self, rows: Vec<[f32; 2]>, device: &Device) -> Tensor<2> {
        Tensor::from_data(TensorData::new(rows.concat(), [rows.len(), 2]), device)
    }
}

fn model(outputs: usize) -> Model {
    Model { layer: LinearConfig::new(2, outputs).init(&Device::flex().autodiff()) }
}

fn learner(outputs: usize) -> Learner<Model> {
    Learner::new(model(outputs), AdamConfig::new().init(), 0.01)
}

fn training(folder: &Path, epochs: usize) -> SupervisedTraining<Model> {
    let loader =
        DataLoaderBuilder::new(Rows).batch_size(1).build(InMemDataset::new(vec![[1.0, 2.0], [-1.0, 0.5]]));
    let training = SupervisedTraining::new(folder.join("logs"), Arc::clone(&loader), loader);
    training.with_application_logger(None).metric_valid_numeric(LossMetric::new()).num_epochs(epochs)
}

#[test]
fn a_learner_with_burns_default_strategy_goes_back_to_an_epoch_and_repeats_its_bits() {
    let folder = tempfile::tempdir().unwrap();
    let launch = |epochs, from: Option<usize>| {
        let learner = learner(2);
        let training = checkpointer(&folder).attach(training(folder.path(), epochs), &learner).unwrap();
        let result = from.into_iter().fold(training, SupervisedTraining::checkpoint).launch(learner);
        assert!(result.error.is_none(), "{:?}", result.error);
        contents(&result.model)
    };
    let trained = launch(5, None);
    assert_eq!(steps(&folder), [(4, 4), (5, 5)]);
    assert_eq!(launch(5, Some(4)), trained);
    assert_eq!(steps(&folder), [(4, 4), (6, 5)]);
    assert_eq!(launch(5, None), trained);

    let (step, mut loaded) = (TreepackStore::from_file(folder.path().join("step-00000006")), model(2));
    loaded.load_from(&mut step.load_options(LoadOptions::new().root("/model/tensors"))).unwrap();
    assert_eq!(contents(&loaded), trained);

    let other = checkpointer(&folder).attach(training(folder.path(), 6), &learner(3)).map(drop);
    assert_fails(
        other,
        ErrorKind::Mismatch,
        "/model/tensors/layer.bias: expected float32[3], found float32[2]",
    );
}

#[test]
fn a_failed_save_is_the_error_of_the_training_even_in_its_last_epoch() {
    let (folder, learner) = (tempfile::tempdir().unwrap(), learner(2));
    let training = training(folder.path(), 1).with_checkpointing_strategy(KeepLastNCheckpoints::new(1));
    let result = picky(&folder).attach(training, &learner).unwrap().launch(learner);
    assert!(result.error.unwrap().to_string().contains("saving step 1 failed"));
}
