//! Whether saved tensors fit a module. burn itself would let a parameter take on the saved dtype without a word.

use std::collections::BTreeSet;

use burn_core::module::{Module, ModuleVisitor, Param};
use burn_core::tensor::{Bool, DType as BurnType, Int, Shape, Tensor};
use burn_store::bridge::data_len;

use super::dtypes::{canonical, describe};
use super::saved::{Saved, SavedTensors};
use crate::ext::child_path;
use crate::{Difference, DifferenceKind};

/// Every way in which they differ. It reads no tensor. `root` is where the tensors are in their tree.
pub(super) fn differences(module: &impl Module, saved: &SavedTensors, root: &str) -> Vec<Difference> {
    let mut check = Check { saved, root, keys: Vec::new(), seen: BTreeSet::new(), differences: Vec::new() };
    module.visit(&mut check);
    let unexpected = saved.iter().filter(|(name, _)| !check.seen.contains(*name)).map(|(_, saved)| {
        let description = format!("the module has no place for this {}", saved.describe());
        Difference::new(&saved.path, DifferenceKind::Unexpected, description)
    });
    check.differences.into_iter().chain(unexpected).collect()
}

struct Check<'a> {
    saved: &'a SavedTensors,
    root: &'a str,
    keys: Vec<String>,
    seen: BTreeSet<String>,
    differences: Vec<Difference>,
}

impl<'a> Check<'a> {
    /// What was saved for the parameter that is being visited.
    fn find(&mut self) -> Option<&'a Saved> {
        let name = self.keys.join(".");
        let saved = self.saved.get(&name);
        if saved.is_none() {
            let path = child_path(self.root, &name);
            self.differences.push(Difference::new(path, DifferenceKind::Missing, "it was not saved"));
        }
        self.seen.insert(name);
        saved
    }

    /// `dtype` and `shape` are those that the parameter is saved with, and `loads` is the shape that burn would take.
    fn compare(&mut self, saved: &Saved, dtype: BurnType, shape: &Shape, loads: &Shape) {
        let expected = |found| format!("expected {}, found {found}", describe(dtype, &shape.to_vec()));
        let (kind, description) = if saved.dtype != Some(canonical(dtype)) {
            (DifferenceKind::DType, expected(saved.describe()))
        } else if saved.shape != shape.to_vec() {
            (DifferenceKind::Shape, expected(saved.describe()))
        } else if saved.array.byte_len() != data_len(canonical(dtype), shape) {
            (DifferenceKind::Shape, expected(format!("{} bytes of it", saved.array.byte_len())))
        } else if shape != loads {
            let cause = "burn cannot load a parameter that it transposes once that has a value; load into a new module";
            (DifferenceKind::Shape, cause.to_owned())
        } else {
            return;
        };
        self.differences.push(Difference::new(&saved.path, kind, description));
    }
}

/// burn tells a parameter's dtype only by initializing it, which costs its memory and its random numbers. So one that
/// is not initialized yet is taken to have its device's default, unless that would be a mismatch.
macro_rules! visit {
    ($method:ident, $tensor:ty, $setting:ident) => {
        fn $method<const D: usize>(&mut self, param: &Param<$tensor>) {
            let Some(saved) = self.find() else { return };
            let default = canonical(param.lazy_device().settings().$setting.into());
            if param.is_initialized() || saved.dtype != Some(default) {
                let tensor = param.transform_for_save().val();
                self.compare(saved, tensor.dtype(), &tensor.shape(), &param.lazy_shape());
            } else {
                self.compare(saved, default, &param.lazy_shape(), &param.lazy_shape());
            }
        }
    };
}

impl ModuleVisitor for Check<'_> {
    fn enter_module(&mut self, name: &str, _container_type: &str) {
        self.keys.push(name.to_owned());
    }

    fn exit_module(&mut self, _name: &str, _container_type: &str) {
        self.keys.pop();
    }

    visit!(visit_float, Tensor<D>, float_dtype);
    visit!(visit_int, Tensor<D, Int>, int_dtype);
    visit!(visit_bool, Tensor<D, Bool>, bool_dtype);
}
