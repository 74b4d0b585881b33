//! A learning-rate schedule that is saved with the state, by name, and is a function again after loading.

use std::f64::consts::PI;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treepack::{Callback, LoadOptions, Registry};

type Schedule = dyn Fn(u64) -> f64 + Send + Sync;

/// What the schedule captures.
#[derive(Serialize, Deserialize)]
struct WarmupCosine {
    peak: f64,
    warmup: u64,
    steps: u64,
}

fn warmup_cosine(WarmupCosine { peak, warmup, steps }: WarmupCosine) -> Arc<Schedule> {
    Arc::new(move |step| match step.min(steps).checked_sub(warmup) {
        None => peak * step as f64 / warmup as f64,
        Some(done) => peak * (1.0 + (PI * done as f64 / (steps - warmup) as f64).cos()) / 2.0,
    })
}

#[derive(Serialize, Deserialize)]
struct State {
    step: u64,
    schedule: Callback<Schedule>,
}

fn main() -> treepack::Result<()> {
    let registry = Registry::new()
        .callback("schedules.warmup_cosine", warmup_cosine)
        .callback("schedules.constant", |rate: f64| -> Arc<Schedule> { Arc::new(move |_| rate) });

    let captured = WarmupCosine { peak: 3e-4, warmup: 100, steps: 1000 };
    let state = State { step: 550, schedule: registry.make("schedules.warmup_cosine", &captured)? };
    let document = treepack::to_vec(&state)?;
    print!("{}", String::from_utf8_lossy(&document));

    let loaded: State = LoadOptions::new().registry(&registry).from_slice(&document)?;
    println!("The rate at step {} is {:e}.", loaded.step, (loaded.schedule)(loaded.step));
    assert_eq!((loaded.schedule)(loaded.step), (state.schedule)(state.step));
    Ok(())
}
