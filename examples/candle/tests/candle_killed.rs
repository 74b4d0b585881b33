//! The example resumes bit for bit, and its optimizer is needed for that.

#[path = "../src/adamw.rs"]
mod adamw;

use std::path::Path;
use std::process::Command;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{Init, Optimizer, ParamsAdamW, VarMap};
use treepack::checkpoint::{CheckpointReader, Pick};
use treepack_tests::kills::{finish, kill_repeatedly};
use treepack_tests::short_or_full;

fn example(folder: &Path, steps: u64) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_candle_run"));
    command.arg(folder).arg(steps.to_string());
    command
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_bits_of_an_unbroken_one() {
    let [killed, unbroken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let done = kill_repeatedly(&mut example(killed.path(), u64::MAX), killed.path(), short_or_full(8, 100));
    let printed = finish(&mut example(killed.path(), done + 7));
    assert!(printed.starts_with(&format!("starting after step {done}\n")), "{printed}");
    finish(&mut example(unbroken.path(), done + 7));

    let [killed, unbroken] = [killed, unbroken].map(|folder| {
        CheckpointReader::new(&folder).restore::<treepack::Value>(Pick::Latest).unwrap().unwrap().tree
    });
    assert_eq!(killed["/optimizer/steps"].as_u64(), Some(done + 7));
    assert_eq!(killed.arrays().count(), 12);
    assert_eq!(treepack::to_vec(&killed).unwrap(), treepack::to_vec(&unbroken).unwrap());
}

#[test]
fn the_optimizer_agrees_with_candles_unless_that_is_restarted() -> Result<()> {
    let config = ParamsAdamW { lr: 0.1, weight_decay: 0.1, ..Default::default() };
    let maps = [(); 3].map(|()| VarMap::new());
    let weight = |index: usize| maps[index].get((), "w", Init::Const(1.0), DType::F64, &Device::Cpu);
    let weights = [weight(0)?, weight(1)?, weight(2)?];
    let grads = |weight: &Tensor| weight.sqr()?.backward();
    let candles = |index: usize| candle_nn::AdamW::new(maps[index].all_vars(), config.clone());

    let (mut own, mut unbroken, mut restarted) = (adamw::AdamW::new(&maps[0])?, candles(1)?, candles(2)?);
    for step in 0..20 {
        if step == 10 {
            restarted = candles(2)?;
        }
        own.step(&maps[0], &grads(&weights[0])?, &config)?;
        unbroken.step(&grads(&weights[1])?)?;
        restarted.step(&grads(&weights[2])?)?;
    }
    let [own, unbroken, restarted] = weights.map(|weight| weight.to_scalar::<f64>().unwrap());
    assert!(
        (own - unbroken).abs() < 1e-12 && (restarted - unbroken).abs() > 0.01,
        "{own} {unbroken} {restarted}"
    );
    Ok(())
}
