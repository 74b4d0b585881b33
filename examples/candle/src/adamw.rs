//! AdamW with a state that can be saved.
//!
//! `candle_nn::AdamW` keeps its moments and its count of steps private. A run that resumes with a new one starts them
//! from zero, and ends with other weights than an unbroken run.

use candle_core::backprop::GradStore;
use candle_core::{Result, Var};
use candle_nn::{ParamsAdamW, VarMap};
use serde::Serialize;

#[derive(Serialize)]
pub struct AdamW {
    pub steps: i32,
    /// The moments have their parameters' names.
    #[serde(with = "treepack::candle")]
    pub means: VarMap,
    #[serde(with = "treepack::candle")]
    pub variances: VarMap,
}

impl AdamW {
    pub fn new(params: &VarMap) -> Result<Self> {
        let (means, variances) = (VarMap::new(), VarMap::new());
        for (name, param) in named(params) {
            for moments in [&means, &variances] {
                moments.get(param.shape(), &name, candle_nn::init::ZERO, param.dtype(), param.device())?;
            }
        }
        Ok(Self { steps: 0, means, variances })
    }

    pub fn step(&mut self, params: &VarMap, grads: &GradStore, config: &ParamsAdamW) -> Result<()> {
        self.steps += 1;
        let (means, variances) = (named(&self.means), named(&self.variances));
        // Updates a running average, and returns it without its bias towards zero.
        let average = |moment: &Var, sample: &candle_core::Tensor, beta: f64| {
            moment.set(&moment.affine(beta, 0.0)?.add(&sample.affine(1.0 - beta, 0.0)?)?)?;
            moment.affine(1.0 / (1.0 - beta.powi(self.steps)), 0.0)
        };
        for (name, param) in named(params) {
            let Some(grad) = grads.get(&param) else { continue };
            let mean = average(&means[&name], grad, config.beta1)?;
            let variance = average(&variances[&name], &grad.sqr()?, config.beta2)?;
            let change = mean.div(&(variance.sqrt()? + config.eps)?)?.affine(config.lr, 0.0)?;
            param.set(&param.affine(1.0 - config.lr * config.weight_decay, 0.0)?.sub(&change)?)?;
        }
        Ok(())
    }
}

/// Sorted, since the order of a `VarMap` differs from one process to the next.
pub fn named(variables: &VarMap) -> std::collections::BTreeMap<String, Var> {
    variables.data().lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clone().into_iter().collect()
}
