//! What a test tells the stand-in, and what it hears back. Both sides compile this file.

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Settings {
    /// Work runs as soon as it is queued, which finds a slot that is used again too early. Otherwise it
    /// runs only when it is waited for, which finds a missing wait.
    pub is_eager: bool,
    pub has_no_gpu: bool,
    /// Like an older or a virtual GPU, which has no stream-ordered allocator.
    pub has_no_pools: bool,
    /// Like the toolkit's stub library, which starts nothing.
    pub is_stub: bool,
    /// As under a limit on locked memory.
    pub refuses_pinning: bool,
    /// Takes a host address for a device's too, so that a framework's CPU arrays can pass for a GPU's.
    pub shares_host_memory: bool,
    /// As if the program never called `cuCtxSynchronize`.
    pub skips_device_waits: bool,
    /// As if the program never called `cuEventSynchronize`.
    pub skips_host_waits: bool,
    /// As if the program never called `cuStreamWaitEvent`.
    pub skips_stream_waits: bool,
    /// The bytes of each GPU; 0 for no limit.
    pub capacity: usize,
    /// The number of the call that fails, from 1; 0 for none.
    pub failing_call: usize,
    /// Every later call fails too, as after a fault on the device.
    pub failure_is_sticky: bool,
}

/// What is allocated now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Live {
    pub device_bytes: usize,
    pub pinned_bytes: usize,
    pub streams: usize,
    pub events: usize,
    pub context_holds: usize,
}

/// What has happened since the settings were last given.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Counts {
    pub calls: usize,
    pub calling_threads: usize,
    /// Calls that a GPU would refuse, or might get wrong. Each is described on standard error.
    pub violations: usize,
    pub host_waits: usize,
    pub device_waits: usize,
    pub device_allocations: usize,
    pub pinned_allocations: usize,
    pub peak_pinned_bytes: usize,
    /// Copies whose address in pinned memory is not a multiple of 128.
    pub unaligned_copies: usize,
    /// The name of the call that was made to fail, padded with zeros.
    pub failed_call: [u8; 32],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Report {
    pub live: Live,
    pub counts: Counts,
    /// The bytes of copies that are queued and have not run.
    pub queued_bytes: usize,
}
