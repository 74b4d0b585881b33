//! The driver's functions. Handles are small numbers, and a context's is its GPU's ordinal plus one.
#![allow(non_snake_case)]

use std::cell::Cell;
use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::streams::{Stream, Work};
use crate::{CURRENT, GPUS, LAUNCH_FAILED, NO_DEVICE, OUT_OF_MEMORY, Outcome, Refusal, STUB_LIBRARY, call};

type Out<'a, T> = &'a mut MaybeUninit<T>;

const NON_BLOCKING: u32 = 1;
const PORTABLE: u32 = 1;
const WRITE_COMBINED: u32 = 4;
const MEMORY_POOLS_SUPPORTED: u32 = 115;

const HOST: u32 = 1;
const DEVICE: u32 = 2;

thread_local!(static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) });

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side {
    corner: [usize; 2],
    kind: u32,
    host: usize,
    device: u64,
    array: usize,
    pitch: usize,
}

#[repr(C)]
struct Rectangle {
    from: Side,
    to: Side,
    width: usize,
    height: usize,
}

fn give<T>(out: Out<'_, T>, value: T) -> Outcome {
    out.write(value);
    Ok(())
}

fn require(holds: bool, otherwise: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Refusal::Violation(otherwise)) }
}

fn gpu_of(device: i32) -> Outcome<usize> {
    usize::try_from(device).ok().filter(|&gpu| gpu < GPUS).ok_or(Refusal::Violation("there is no such GPU"))
}

const NO_SUCH_EVENT: Refusal = Refusal::Violation("there is no such event");

macro_rules! api {
    (|$driver:ident| $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            call(stringify!($name), |#[allow(unused_variables)] $driver| $body)
        }
    )*};
}

/// Not counted as a call, and never made to fail.
#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, text: Out<'_, *const c_char>) -> u32 {
    let words = match code {
        OUT_OF_MEMORY => c"out of memory",
        STUB_LIBRARY => c"CUDA driver is a stub library",
        NO_DEVICE => c"no CUDA-capable device is detected",
        LAUNCH_FAILED => c"the failure that the test asked for",
        _ => c"invalid argument",
    };
    text.write(words.as_ptr());
    0
}

api! { |driver|
    fn cuInit(_: u32) {
        match (driver.settings.is_stub, driver.settings.has_no_gpu) {
            (true, _) => Err(Refusal::Code(STUB_LIBRARY)),
            (_, true) => Err(Refusal::Code(NO_DEVICE)),
            _ => Ok(()),
        }
    }

    fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) {
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }

    fn cuDeviceGetCount(count: Out<'_, i32>) {
        give(count, GPUS as i32)
    }

    fn cuDeviceGet(device: Out<'_, i32>, ordinal: i32) {
        gpu_of(ordinal).and_then(|_| give(device, ordinal))
    }

    fn cuDeviceGetAttribute(value: Out<'_, i32>, attribute: u32, _: i32) {
        give(value, (attribute == MEMORY_POOLS_SUPPORTED && !driver.settings.has_no_pools).into())
    }

    fn cuDevicePrimaryCtxRetain(context: Out<'_, usize>, device: i32) {
        driver.context_holds[gpu_of(device)?] += 1;
        give(context, device as usize + 1)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let gpu = gpu_of(device)?;
        require(driver.context_holds[gpu] > 0, "the context is not held")?;
        driver.context_holds[gpu] -= 1;
        let has_pinned = driver.memory.pinned.values().any(|pinned| pinned.gpu == gpu);
        require(driver.context_holds[gpu] > 0 || !has_pinned, "pinned memory dies with its context")
    }

    fn cuCtxGetCurrent(context: Out<'_, usize>) {
        give(context, CURRENT.get().map_or(0, |gpu| gpu + 1))
    }

    fn cuCtxSetCurrent(context: usize) {
        require(context <= GPUS, "there is no such context").map(|()| CURRENT.set(context.checked_sub(1)))
    }

    fn cuCtxSynchronize() {
        driver.counts.device_waits += 1;
        if driver.settings.skips_device_waits { Ok(()) } else { driver.run_all(Some(driver.current_gpu()?)) }
    }

    fn cuStreamCreate(stream: Out<'_, usize>, flags: u32) {
        let (gpu, handle) = (driver.current_gpu()?, driver.new_handle());
        let kind = if flags == NON_BLOCKING { Stream::NonBlocking } else { Stream::Blocking };
        driver.streams.insert(handle, kind(gpu, handle));
        give(stream, handle)
    }

    fn cuStreamDestroy_v2(stream: usize) {
        require(driver.streams.remove(&stream).is_some(), "there is no such stream")
    }

    fn cuStreamSynchronize(stream: usize) {
        driver.counts.host_waits += 1;
        let end = driver.queue(driver.stream(stream)?, Work::Nothing)?;
        driver.run_until(end)
    }

    fn cuStreamWaitEvent(stream: usize, event: usize, _: u32) {
        let point = driver.events.get(&event).ok_or(NO_SUCH_EVENT)?.1;
        let wait = point.filter(|_| !driver.settings.skips_stream_waits).map_or(Work::Nothing, Work::Wait);
        driver.queue(driver.stream(stream)?, wait).map(drop)
    }

    fn cuEventCreate(event: Out<'_, usize>, _: u32) {
        let (gpu, handle) = (driver.current_gpu()?, driver.new_handle());
        driver.events.insert(handle, (gpu, None));
        give(event, handle)
    }

    fn cuEventRecord(event: usize, stream: usize) {
        let stream = driver.stream(stream)?;
        let end = driver.queue(stream, Work::Nothing)?;
        let (gpu, point) = driver.events.get_mut(&event).ok_or(NO_SUCH_EVENT)?;
        *point = Some(end);
        require(*gpu == stream.gpu(), "the event is another context's")
    }

    fn cuEventSynchronize(event: usize) {
        driver.counts.host_waits += 1;
        let point = driver.events.get(&event).ok_or(NO_SUCH_EVENT)?.1;
        point.filter(|_| !driver.settings.skips_host_waits).map_or(Ok(()), |point| driver.run_until(point))
    }

    fn cuEventDestroy_v2(event: usize) {
        driver.events.remove(&event).map(drop).ok_or(NO_SUCH_EVENT)
    }

    fn cuMemAllocAsync(address: Out<'_, u64>, len: usize, stream: usize) {
        // Drivers differ on this. It is served, for candle's sake, but counted.
        driver.counts.violations += usize::from(len == 0);
        let stream = driver.stream(stream)?;
        let allocated = driver.allocate(stream.gpu(), len)?;
        driver.memory.set_ready(allocated, false);
        driver.queue(stream, Work::Allocate(allocated)).and_then(|_| give(address, allocated))
    }

    fn cuMemFreeAsync(address: u64, stream: usize) {
        let stream = driver.stream(stream)?;
        driver.memory.retire(stream.gpu(), address)?;
        driver.queue(stream, Work::Free(address)).map(drop)
    }

    fn cuMemAlloc_v2(address: Out<'_, u64>, len: usize) {
        require(len > 0, "its length is zero")?;
        give(address, driver.allocate(driver.current_gpu()?, len)?)
    }

    fn cuMemFree_v2(address: u64) {
        driver.memory.retire(driver.current_gpu()?, address).map(|()| driver.memory.free(address))
    }

    fn cuMemHostAlloc(start: Out<'_, *mut u8>, len: usize, flags: u32) {
        require(flags & WRITE_COMBINED == 0, "the CPU reads write-combined memory very slowly")?;
        give(start, driver.pin(|memory, gpu| Ok(memory.pin(gpu, len, flags & PORTABLE != 0)))?)
    }

    fn cuMemFreeHost(start: usize) {
        driver.unpin(start, true)
    }

    fn cuMemHostRegister_v2(start: usize, len: usize, flags: u32) {
        driver.pin(|memory, gpu| memory.register(gpu, start, len, flags & PORTABLE != 0))
    }

    fn cuMemHostUnregister(start: usize) {
        driver.unpin(start, false)
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, len: usize, stream: usize) {
        driver.copy_to_host(driver.stream(stream)?, from, to, len)
    }

    fn cuMemcpy2DAsync_v2(copy: &Rectangle, stream: usize) {
        let (Rectangle { from, to, width, height }, stream) = (copy, driver.stream(stream)?);
        let is_modelled = (from.kind, from.corner, from.array, to.kind, to.corner, to.array) == (DEVICE, [0; 2], 0, HOST, [0; 2], 0);
        require(is_modelled, "only a copy from a device's corner to the host's is modelled")?;
        require([from, to].iter().all(|side| (*width..1 << 31).contains(&side.pitch)), "a pitch is out of range")?;
        (0..*height).try_for_each(|row| {
            driver.copy_to_host(stream, from.device + (row * from.pitch) as u64, to.host + row * to.pitch, *width)
        })
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, len: usize, stream: usize) {
        let stream = driver.stream(stream)?;
        driver.memory.check(stream.gpu(), to, len)?;
        let work = if driver.is_pinned(stream, from, len)? {
            Work::ToDevice { from, to, len }
        } else {
            // SAFETY: the caller gives `len` bytes. As on a GPU, ordinary memory is read at once.
            Work::Put { bytes: unsafe { std::slice::from_raw_parts(from as *const u8, len) }.to_vec(), to }
        };
        driver.queue(stream, work).map(drop)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: usize) {
        let stream = driver.stream(stream)?;
        [from, to].iter().try_for_each(|&address| driver.memory.check(stream.gpu(), address, len))?;
        driver.queue(stream, Work::Within { from, to, len }).map(drop)
    }

    fn cuMemsetD8Async(to: u64, byte: u8, len: usize, stream: usize) {
        let stream = driver.stream(stream)?;
        // candle clears even an empty tensor, and a GPU allows that.
        if len == 0 {
            return Ok(());
        }
        driver.memory.check(stream.gpu(), to, len)?;
        driver.queue(stream, Work::Fill { byte, to, len }).map(drop)
    }
}
