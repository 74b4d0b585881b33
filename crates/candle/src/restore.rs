//! Filling variables in place.

use std::cell::{Cell, RefCell};

use candle_core::{CpuStorage, CudaStorage, InplaceOp1, Layout, Tensor, Var};
use candle_nn::VarMap;
use treepack_codec::ext::child_path;
use treepack_codec::{Error, ErrorKind, Result, Target, Targets};

use crate::elements::{dtype_of, host_bytes_mut, outside_its_storage};
use crate::field::sorted;
use crate::from_candle;

/// A variable for `restore_into` to fill, on whatever device it is.
pub fn target(variable: &Var) -> Result<Target<'static>> {
    let (tensor, dtype) = (variable.as_tensor().clone(), dtype_of(variable.dtype())?);
    if !tensor.is_contiguous() {
        return Err(Error::new(ErrorKind::Invalid, "a variable that is not contiguous cannot be restored"));
    }
    #[cfg(feature = "cuda")]
    if tensor.device().is_cuda() {
        return crate::cuda::target(tensor);
    }
    let (variable, shape) = (variable.clone(), tensor.dims().to_vec());
    let (mut done, mut on_host) = (0, None);
    Ok(Target::from_fn(dtype, &shape, move |bytes| {
        if tensor.device().is_cpu() {
            return write_on_host(&tensor, &mut done, bytes);
        }
        let whole = match on_host.take() {
            Some(whole) => whole,
            None => Tensor::zeros(tensor.shape(), tensor.dtype(), &candle_core::Device::Cpu)
                .map_err(from_candle)?,
        };
        write_on_host(&whole, &mut done, bytes)?;
        if done < tensor.elem_count() * tensor.dtype().size_in_bytes() {
            on_host = Some(whole);
            return Ok(());
        }
        whole.to_device(tensor.device()).and_then(|whole| variable.set(&whole)).map_err(from_candle)
    })
    .native())
}

/// Every variable of the map, for the dict at `path` that a `VarMap` field was saved as.
///
/// Add other buffers to the result to have them all checked at once.
///
/// Build the model first, since that is what puts its variables in the map. An empty map is
/// an error. To get a new `VarMap` of what was saved, load a field of that type instead.
pub fn targets<'a>(path: &str, variables: &VarMap) -> Result<Targets<'a>> {
    let (path, variables) = (path.strip_suffix('/').unwrap_or(path), sorted(variables));
    if variables.is_empty() {
        let message = "the `VarMap` is empty, so nothing would be restored; build the model from it first";
        return Err(Error::mismatch(message).at(path));
    }
    variables.iter().map(|(name, variable)| Ok((child_path(path, name), target(variable)?))).collect()
}

fn write_on_host(tensor: &Tensor, done: &mut usize, bytes: &[u8]) -> Result<()> {
    let range = *done..*done + bytes.len();
    *done = range.end;
    change(tensor, &mut |storage, layout| match storage {
        StorageMut::Cpu(storage) => {
            host_bytes_mut(storage, layout)?
                .get_mut(range.clone())
                .ok_or_else(outside_its_storage)?
                .copy_from_slice(bytes);
            Ok(())
        }
        StorageMut::Cuda(_) => Err(outside_its_storage()),
    })
}

pub(crate) enum StorageMut<'a> {
    Cpu(&'a mut CpuStorage),
    Cuda(#[cfg_attr(not(feature = "cuda"), expect(dead_code))] &'a mut CudaStorage),
}

type Change<'a> = &'a mut dyn FnMut(StorageMut<'_>, &Layout) -> Result<()>;

/// candle lends a tensor's storage for writing only to an operation.
pub(crate) fn change(tensor: &Tensor, change: Change<'_>) -> Result<()> {
    let operation = Operation { change: RefCell::new(change), failure: Cell::new(None) };
    tensor.inplace_op1(&operation).map_err(from_candle)?;
    operation.failure.take().map_or(Ok(()), Err)
}

struct Operation<'a> {
    change: RefCell<Change<'a>>,
    failure: Cell<Option<Error>>,
}

impl Operation<'_> {
    fn run(&self, storage: StorageMut<'_>, layout: &Layout) -> candle_core::Result<()> {
        self.failure.set(self.change.borrow_mut()(storage, layout).err());
        Ok(())
    }
}

impl InplaceOp1 for Operation<'_> {
    fn name(&self) -> &'static str {
        "treepack-restore"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        self.run(StorageMut::Cpu(storage), layout)
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, layout: &Layout) -> candle_core::Result<()> {
        self.run(StorageMut::Cuda(storage), layout)
    }
}
