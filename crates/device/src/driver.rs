//! Reaching the driver with no panic, and with the caller's current context left as it was.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{CUcontext, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use libloading::Library;
use treepack_codec::{Error, ErrorKind, Result};

/// cudarc panics on any call if it finds no driver, so this looks first. It keeps the libraries loaded.
static DRIVER: LazyLock<Libraries> = LazyLock::new(|| {
    // SAFETY: they are the libraries that cudarc and the frameworks load themselves.
    let load = |name| unsafe { Library::new(name) }.ok();
    // The installed one first. The toolkit's stub has its name inside, and would be taken for it from then on.
    let installed = load(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" });
    Libraries { installed, preferred: if cfg!(windows) { None } else { load("libcuda.so") } }
});

struct Libraries {
    installed: Option<Library>,
    /// What cudarc takes if it is there. Usually it is a link to the installed one.
    preferred: Option<Library>,
}

/// Fails if the driver that cudarc takes is not the installed one, which other libraries use.
pub(crate) fn check_is_shared() -> Result<()> {
    // SAFETY: the symbol is only looked for, never called.
    let address =
        |library: &Library| unsafe { library.get::<*const ()>("cuInit") }.ok().map(|symbol| *symbol);
    match (&DRIVER.installed, &DRIVER.preferred) {
        (Some(installed), Some(preferred)) if address(installed) != address(preferred) => Err(device_error(
            "the libcuda.so on the library path is not the installed driver, libcuda.so.1; take its folder, which is \
             usually the toolkit's `stubs`, out of LD_LIBRARY_PATH",
        )),
        _ => Ok(()),
    }
}

pub(crate) fn device_error(message: impl Display) -> Error {
    Error::new(ErrorKind::Device, message)
}

pub(crate) trait OrFail<T> {
    /// `action` completes "cannot ...".
    fn or_cannot(self, action: impl Display) -> Result<T>;
}

impl<T> OrFail<T> for Result<T, DriverError> {
    fn or_cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| device_error(format_args!("cannot {action}: {}", describe(error))))
    }
}

fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}

/// The number of GPUs, or why there are none. A driver that is there but broken is an error.
pub(crate) fn count_gpus() -> Result<Result<usize, String>> {
    let Some(driver) = DRIVER.preferred.as_ref().or(DRIVER.installed.as_ref()) else {
        return Ok(Err("no CUDA driver is installed".to_owned()));
    };
    // SAFETY: the symbol is only looked for, never called.
    if unsafe { driver.get::<*const ()>("cuMemAllocAsync") }.is_err() {
        check_is_shared()?;
        return Err(device_error("the CUDA driver is too old: treepack needs one for CUDA 11.2 or later"));
    }
    match CudaContext::device_count() {
        Err(error @ DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(Err(describe(error))),
        Err(error @ DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            check_is_shared().map(|()| Err(describe(error)))
        }
        count => Ok(Ok(count.or_cannot("start the CUDA driver")?.try_into().unwrap_or(0))),
    }
}

/// Runs `work`, which may bind any context to this thread, as cudarc's calls and destructors do.
pub(crate) fn keeping_context<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Restore(CUcontext);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = bind(self.0);
        }
    }
    let before = result::ctx::get_current().or_cannot("find the thread's CUDA context")?;
    let restore = Restore(before.unwrap_or(std::ptr::null_mut()));
    // On any failure the guard runs last, after the destructor of the value, which may bind a context too.
    let value = work()?;
    bind(restore.0)?;
    std::mem::forget(restore);
    Ok(value)
}

/// Runs `work` with `context` current, which cudarc's `result` functions do not see to.
pub(crate) fn in_context<T>(context: &CudaContext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // cudarc keeps a destructor's error for the next call. That is no reason to lose a checkpoint, so
    // it waits for the caller's own next call.
    let earlier = context.check_err();
    let outcome = keeping_context(|| bind(context.cu_ctx()).and_then(|()| work()));
    context.record_err(earlier);
    outcome
}

/// The stream for copies that have to come after the work on `stream`.
///
/// The per-thread handle means another stream on each thread. The default stream comes after all of them.
pub(crate) fn copy_stream(stream: &Arc<CudaStream>) -> Arc<CudaStream> {
    const PER_THREAD: usize = 2;
    if stream.cu_stream().addr() == PER_THREAD { stream.context().default_stream() } else { stream.clone() }
}

/// Drops `resource`, whose destructor needs `context` or may bind it, and which keeps that context alive.
pub(crate) fn drop_in_context<T>(context: CUcontext, resource: T) {
    // There is nothing to restore then, and the resource may be the last thing that keeps the context.
    if result::ctx::get_current() == Ok(Some(context)) {
        return drop(resource);
    }
    let mut resource = Some(resource);
    // A destructor has nobody to tell. If the driver refuses the context, it is dropped without.
    let _ = keeping_context(|| bind(context).map(|()| resource = None));
}

fn bind(context: CUcontext) -> Result<()> {
    // SAFETY: it is null, or a context that the caller holds or that was current a moment ago.
    unsafe { result::ctx::set_current(context) }.or_cannot("set the thread's CUDA context")
}
