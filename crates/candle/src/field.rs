//! The types that `#[serde(with = "treepack::candle")]` takes.

use std::collections::{BTreeMap, HashMap};
use std::sync::PoisonError;

use candle_core::op::BackpropOp;
use candle_core::{Device, Storage, Tensor, Var};
use candle_nn::VarMap;
use serde::{Deserializer, Serialize, Serializer};
use treepack_codec::ext::{ArrayRef, LoadArrays, Receiver, SaveArrays, receive};
use treepack_codec::{Array, Error, Placement, Result};

use crate::elements::{candle_type_of, dtype_of, host_bytes, into_storage};
use crate::from_candle;

#[derive(Debug)]
pub enum Candle {}

/// A tensor, a variable or a `VarMap`, or a container of them, that can be saved. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot save a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::candle` takes the `Tensor`, `Var` and `VarMap` of candle 0.11",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait SaveField: SaveArrays<Candle> {}
#[diagnostic::do_not_recommend]
impl<T: SaveArrays<Candle> + ?Sized> SaveField for T {}

/// The same, that can be loaded. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot load a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::candle` takes the `Tensor`, `Var` and `VarMap` of candle 0.11",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait LoadField: LoadArrays<Candle> {}
#[diagnostic::do_not_recommend]
impl<T: LoadArrays<Candle>> LoadField for T {}

impl SaveArrays<Candle> for Tensor {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lend(self, |array| array.serialize(serializer)).map_err(Error::into_serde)?
    }
}

fn lend<R>(tensor: &Tensor, take: impl FnOnce(ArrayRef<'_>) -> R) -> Result<R> {
    let (dtype, shape) = (dtype_of(tensor.dtype())?, tensor.dims());
    let placement = if tensor.device().is_cpu() { Placement::Host } else { Placement::Device };
    if tensor.elem_count() == 0 {
        return Ok(take(ArrayRef::new(dtype, shape, &[])?.with_placement(placement)));
    }
    #[cfg(feature = "cuda")]
    if tensor.device().is_cuda() {
        return ArrayRef::remote(dtype, shape, &crate::cuda::CudaTensor::new(tensor.clone())).map(take);
    }
    let on_host = tensor
        .detach()
        .contiguous()
        .and_then(|tensor| tensor.to_device(&Device::Cpu))
        .map_err(from_candle)?;
    let (storage, layout) = on_host.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { unreachable!("it has just been moved to the CPU") };
    Ok(take(
        ArrayRef::new(dtype, shape, host_bytes(storage, layout, tensor.dtype())?)?.with_placement(placement),
    ))
}

impl SaveArrays<Candle> for Var {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_tensor().save_arrays(serializer)
    }
}

impl SaveArrays<Candle> for VarMap {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        sorted(self).save_arrays(serializer)
    }
}

pub(crate) fn sorted(variables: &VarMap) -> BTreeMap<String, Var> {
    variables.data().lock().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect()
}

fn load_tensor(array: Array, receiver: Receiver<'_>, is_variable: bool) -> Result<Tensor> {
    let (device, dtype) = (receiver.setting().unwrap_or(&Device::Cpu), candle_type_of(&array)?);
    let shape = array.shape().to_vec();
    #[cfg(feature = "cuda")]
    if device.is_cuda() {
        receiver.reserve(array.byte_len(), Placement::Device)?;
        let zeros = match is_variable {
            true => Var::zeros(shape, dtype, device).map(Var::into_inner),
            false => Tensor::zeros(shape, dtype, device),
        };
        let tensor = zeros.map_err(from_candle)?;
        return receiver.read_into(&array, crate::cuda::target(tensor.clone())?).map(|()| tensor);
    }
    let storage = Storage::Cpu(into_storage(receiver.read(array)?, dtype)?);
    let on_host = Tensor::from_storage(storage, shape, BackpropOp::none(), is_variable && device.is_cpu());
    on_host.to_device(device).map_err(from_candle)
}

impl LoadArrays<Candle> for Tensor {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        receive(deserializer, |array, receiver| load_tensor(array, receiver, false))
    }
}

impl LoadArrays<Candle> for Var {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // It copies only a tensor that is not a variable yet.
        receive(deserializer, |array, receiver| {
            Var::from_tensor(&load_tensor(array, receiver, true)?).map_err(from_candle)
        })
    }
}

impl LoadArrays<Candle> for VarMap {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (loaded, variables) = (HashMap::<String, Var>::load_arrays(deserializer)?, VarMap::new());
        *variables.data().lock().unwrap_or_else(PoisonError::into_inner) = loaded;
        Ok(variables)
    }
}
