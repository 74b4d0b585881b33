//! Running a test on the stand-in in both of its modes, or on a GPU.

#[path = "../driver/src/control.rs"]
mod control;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use libloading::Library;
use treepack::cuda::cudarc::driver::{CudaContext, CudaStream};
use treepack::cuda::{DeviceElement, release_buffers};
use treepack::{Array, DeviceArray, Placement};

pub use self::control::{Counts, Report, Settings};

/// The size of a pinned slot, which the tests' arrays straddle.
pub const SLOT: usize = 16 << 20;

/// Whether the driver is the one that the system has. In a rehearsal, that is the stand-in too.
pub fn is_real() -> bool {
    std::env::var_os("TREEPACK_TEST_GPU").is_some()
}

/// A context on GPU 0 in which cudarc orders no stream after another.
pub fn untracked_context() -> Arc<CudaContext> {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: the tests wait for their streams before they free anything.
    unsafe { context.disable_event_tracking() };
    context
}

static STAND_IN: LazyLock<Library> = LazyLock::new(|| {
    assert!(!is_real(), "this test needs the stand-in: leave it out with `--skip stand_in`");
    let file = std::env::current_exe().unwrap().with_file_name("libtreepack_stand_in.so");
    // SAFETY: it is our own library, which runs nothing when it loads.
    unsafe { Library::new(&file) }.unwrap()
});

pub fn configure(settings: Settings) {
    // SAFETY: both sides compile the same `Settings`.
    unsafe { STAND_IN.get::<extern "C" fn(Settings)>("stand_in_configure") }.unwrap()(settings);
}

/// With `finishes`, all queued work runs first.
pub fn report(finishes: bool) -> Report {
    // SAFETY: both sides compile the same `Report`.
    unsafe { STAND_IN.get::<extern "C" fn(bool) -> Report>("stand_in_report") }.unwrap()(finishes)
}

/// What earlier tests have left pinned: a GPU that has stopped for good cannot give memory back.
static LOST_PINNED: AtomicUsize = AtomicUsize::new(0);

/// What `work` asks of the stand-in under these settings, which last only as long as it does.
pub fn counting<T>(settings: Settings, work: impl FnOnce() -> T) -> (T, Counts) {
    assert_eq!(report(false).counts.violations, 0);
    configure(settings);
    let (result, mut counts) = (work(), report(false).counts);
    counts.peak_pinned_bytes = counts.peak_pinned_bytes.saturating_sub(LOST_PINNED.load(Relaxed));
    configure(Settings { is_eager: settings.is_eager, ..Settings::default() });
    (result, counts)
}

/// Has the driver to itself, on a thread that has no context yet.
pub fn alone<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    std::thread::scope(|scope| scope.spawn(test).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Fails if the test leaks anything, or makes a call that the stand-in refuses.
pub fn on_stand_in(settings: Settings, test: impl FnOnce() + Send) {
    alone(|| {
        configure(settings);
        release_buffers();
        let before = report(true).live;
        LOST_PINNED.store(before.pinned_bytes, Relaxed);
        configure(settings);
        test();
        release_buffers();
        let after = report(true);
        assert_eq!((after.live, after.counts.violations), (before, 0), "with {settings:?}");
    });
}

pub fn in_both_modes(test: impl Fn(Settings) + Sync) {
    for is_eager in [false, true] {
        let settings = Settings { is_eager, ..Settings::default() };
        on_stand_in(settings, || test(settings));
    }
}

pub fn on_every_driver(test: impl Fn() + Sync) {
    if is_real() { alone(&test) } else { in_both_modes(|_| test()) }
}

pub fn new_stream(ordinal: usize) -> Arc<CudaStream> {
    CudaContext::new(ordinal).unwrap().new_stream().unwrap()
}

/// One of each kind on GPU 0, with cudarc's tracking on and off.
pub fn every_stream() -> Vec<Arc<CudaStream>> {
    let of_kind = |kind, is_tracking: bool| {
        let context = CudaContext::new(0).unwrap();
        if !is_tracking {
            // SAFETY: the tests use each of its slices on one stream.
            unsafe { context.disable_event_tracking() };
        }
        match kind {
            0 => context.default_stream(),
            1 => context.per_thread_stream(),
            _ => context.new_stream().unwrap(),
        }
    };
    (0..6).map(|case| of_kind(case / 2, case % 2 == 0)).collect()
}

/// GPU 1, or GPU 0 again if there is no other.
pub fn second_gpu() -> usize {
    let ordinal = treepack::cuda::device_count().unwrap().min(2) - 1;
    if ordinal == 0 {
        eprintln!("SKIPPED: the part of a test that needs a second GPU uses the first.");
    }
    ordinal
}

/// An array made by cudarc alone.
pub fn upload<T: DeviceElement>(stream: &Arc<CudaStream>, elements: &[T]) -> DeviceArray<T> {
    stream.clone_htod(elements).unwrap().into()
}

/// The elements, read by cudarc alone.
pub fn download<T: DeviceElement>(array: &DeviceArray<T>) -> Vec<T> {
    let (slice, stream) = (array.as_slice(), array.as_slice().stream());
    let elements = if slice.is_empty() { Vec::new() } else { stream.clone_dtoh(slice).unwrap() };
    stream.synchronize().map(|()| elements).unwrap()
}

/// What a device array with these elements must be saved as.
pub fn marked(elements: impl Into<Array>) -> Array {
    elements.into().with_placement(Placement::Device)
}

/// Compares without printing megabytes.
#[track_caller]
pub fn assert_saves_as(saved: &impl serde::Serialize, expected: &impl serde::Serialize) {
    assert!(treepack::to_vec(saved).unwrap() == treepack::to_vec(expected).unwrap(), "the documents differ");
}
