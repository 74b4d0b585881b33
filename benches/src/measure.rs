//! Timing, and what the kernel knows of this process's memory and reads.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use memmap2::MmapMut;

use crate::Result;

/// Does its work once, and returns the seconds that the part worth timing took.
pub type Contender<'a> = &'a mut dyn FnMut() -> Result<f64>;

/// Leaves out dropping the result.
pub fn time<T, E: Into<Box<dyn std::error::Error>>>(
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<f64> {
    let start = Instant::now();
    let result = black_box(work());
    let seconds = start.elapsed().as_secs_f64();
    result.map(|_| seconds).map_err(Into::into)
}

/// Each contender's median. They take turns, so that the machine's drift falls on all alike, and in both
/// directions, so that none always meets what the same other left behind. The first round only warms up.
pub fn medians<const N: usize>(rounds: usize, contenders: [Contender<'_>; N]) -> Result<[f64; N]> {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        let step = if round % 2 == 0 { 1 } else { N - 1 };
        for turn in (0..N).map(|turn| (round / 2 + turn * step) % N) {
            let seconds = contenders[turn]()?;
            samples[turn].extend((round > 0).then_some(seconds));
        }
    }
    Ok(samples.map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        seconds[seconds.len() / 2]
    }))
}

/// Touches and frees more memory than a contender is about to take.
///
/// A virtual machine may hand idle free pages back to its host, and then the first touch of one costs
/// several times the work being measured. Who meets such pages would be luck.
pub fn wake_free_memory(bytes: u64) -> Result<()> {
    let bytes = usize::try_from(bytes)?;
    // Small pages come from fragments that huge ones never reach, and so do those of a short write.
    let (mut small, mut huge) = (MmapMut::map_anon(bytes.min(1 << 30))?, MmapMut::map_anon(bytes)?);
    #[cfg(target_os = "linux")]
    let _ = huge.advise(memmap2::Advice::HugePage);
    for memory in [&mut small, &mut huge] {
        memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        black_box(memory);
    }
    Ok(())
}

/// Runs `work` with the kernel giving this process no huge pages.
pub fn without_huge_pages<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true)?;
    let result = work();
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(false)?;
    result
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn counter(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

pub fn resident() -> Option<u64> {
    counter("/proc/self/status", "VmRSS:").map(|kib| kib << 10)
}

/// The most memory that this process has had resident. `None` without `/proc`.
pub fn peak_resident() -> Option<u64> {
    counter("/proc/self/status", "VmHWM:").map(|kib| kib << 10)
}

/// The number that this program prints with a hidden flag, in a process where no freed memory hides what it takes.
pub fn in_new_process(flag: &str, files: &[&Path]) -> Result<u64> {
    let mut process = Command::new(std::env::current_exe()?);
    let done = process.arg(flag).args(files).stderr(Stdio::inherit()).output()?;
    Ok(String::from_utf8(done.stdout)?.trim().parse()?)
}

/// How far resident memory rose during `work`, above what stayed with its result. `None` without `/proc`.
pub fn extra_memory<T>(work: impl FnOnce() -> treepack::Result<T>, result_bytes: u64) -> Result<Option<u64>> {
    let before = fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| resident());
    let _result = work()?;
    Ok(before.zip(peak_resident()).map(|(before, peak)| peak.saturating_sub(before + result_bytes)))
}

/// The bytes that `work` asked the kernel to read. `None` without `/proc`.
pub fn bytes_read<T>(work: impl FnOnce() -> treepack::Result<T>) -> Result<Option<u64>> {
    let before = counter("/proc/self/io", "rchar:");
    work()?;
    Ok(before.zip(counter("/proc/self/io", "rchar:")).map(|(before, after)| after - before))
}
