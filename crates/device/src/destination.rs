//! Choosing where a load goes.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, CudaStream};
use treepack_codec::{DType, Error, ErrorKind, Result};
use treepack_core::parallel::lock;
use treepack_core::remote::{Destination, Resident};

use crate::driver::{OrFail, count_gpus, device_error, keeping_context};
use crate::memory::Memory;

/// Where a load puts device arrays.
///
/// A `DeviceArray` goes there whatever its file says. In a `Value`, the arrays that are marked for a device
/// go there, and the rest stay on the host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Device {
    /// Host memory. Arrays in a `Value` keep their mark, and a `DeviceArray` is an error.
    Host,
    /// The GPU with this ordinal, on the default stream of its primary context.
    Gpu(usize),
    /// This stream, and its GPU.
    Stream(Arc<CudaStream>),
    /// GPU 0, or the host if there is no driver or no GPU. A driver that is broken is still an error.
    GpuIfAvailable,
}

impl From<Arc<CudaStream>> for Device {
    fn from(stream: Arc<CudaStream>) -> Self {
        Self::Stream(stream)
    }
}

impl From<&Arc<CudaStream>> for Device {
    fn from(stream: &Arc<CudaStream>) -> Self {
        Self::Stream(stream.clone())
    }
}

/// How many GPUs there are: 0 if there is no driver, and an error if the driver is broken.
pub fn device_count() -> Result<usize> {
    Ok(count_gpus()?.unwrap_or(0))
}

impl Device {
    /// The stream for an array that has to be on a GPU.
    pub(crate) fn stream(&self) -> Result<Arc<CudaStream>> {
        match self {
            Self::Host => Err(Error::new(ErrorKind::Invalid, "a device array cannot go to `Device::Host`")),
            Self::Gpu(ordinal) => default_stream(*ordinal),
            Self::Stream(stream) => Ok(stream.clone()),
            Self::GpuIfAvailable => default_stream(0),
        }
    }
}

impl Destination for Device {
    fn allocate(&self, dtype: &DType, bytes: usize) -> Result<Option<Box<dyn Resident>>> {
        match self {
            Self::Host => Ok(None),
            Self::GpuIfAvailable if device_count()? == 0 => Ok(None),
            _ => Ok(Some(Memory::for_dtype(&self.stream()?, dtype, bytes)?.into_resident())),
        }
    }
}

/// Our handle on a GPU's primary context.
struct Gpu {
    default_stream: Arc<CudaStream>,
    /// cudarc tracks a slice's uses only while its context object has a second stream. With this one, a
    /// save also waits for what the caller has run on a loaded array from streams of their own.
    second_stream: Arc<CudaStream>,
}

static GPUS: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());

fn default_stream(ordinal: usize) -> Result<Arc<CudaStream>> {
    let mut gpus = lock(&GPUS);
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.default_stream.context().ordinal() == ordinal) {
        return Ok(gpu.default_stream.clone());
    }
    let gpu = with_untracked_context(ordinal, |context| {
        let second_stream = context.new_stream().or_cannot(format_args!("make a stream on GPU {ordinal}"))?;
        // SAFETY: the context object has no slices yet. Had tracking been on, the line above would have
        // waited for the whole device.
        unsafe { context.enable_event_tracking() };
        Ok(Gpu { default_stream: context.default_stream(), second_stream })
    })?;
    let stream = gpu.default_stream.clone();
    gpus.push(gpu);
    Ok(stream)
}

/// Gives `build` a new handle on a GPU's primary context.
pub(crate) fn with_untracked_context<T>(
    ordinal: usize,
    build: impl FnOnce(Arc<CudaContext>) -> Result<T>,
) -> Result<T> {
    match count_gpus()? {
        Ok(count) if ordinal < count => keeping_context(|| {
            let context = CudaContext::new(ordinal).or_cannot(format_args!("open GPU {ordinal}"))?;
            // SAFETY: the object is new, so no slice counts on its tracking.
            unsafe { context.disable_event_tracking() };
            build(context)
        }),
        Ok(count) => Err(device_error(format_args!("there is no GPU {ordinal}: the driver has {count}"))),
        Err(reason) => Err(device_error(format_args!("there is no GPU {ordinal}: {reason}"))),
    }
}

pub(crate) fn release_unused_gpus() {
    let is_in_use = |gpu: &Gpu| {
        Arc::strong_count(&gpu.default_stream) > 1 || Arc::strong_count(gpu.second_stream.context()) > 2
    };
    let mut gpus = lock(&GPUS);
    // With none, there may be no driver to call.
    if !gpus.is_empty() {
        let _ = keeping_context(|| {
            gpus.retain(is_in_use);
            Ok(())
        });
    }
}
