//! The workloads that go to disk, against safetensors and jaxns.

use std::fs::{self, File};
use std::path::Path;

use treepack::{SaveOptions, Value};

use crate::measure::{bytes_read, duration, extra_memory, medians, time, wake_free_memory};
use crate::workloads::Weights;
use crate::{Result, peers};

pub const ROUNDS: usize = 11;

pub fn timed<T, E: Into<Box<dyn std::error::Error>>>(
    bytes: u64,
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<f64> {
    wake_free_memory(2 * bytes)?;
    time(work)
}

/// Always to a new file: freeing the old one's pages would be timed too.
pub fn timed_save<T, E: Into<Box<dyn std::error::Error>>>(
    file: &Path,
    bytes: u64,
    save: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<f64> {
    let seconds = timed(bytes, save)?;
    fs::remove_file(file)?;
    Ok(seconds)
}

pub fn run(title: &str, weights: Weights, folder: &Path, python: Option<&Path>) -> Result<()> {
    let [ours, binary, jaxns, scratch] =
        ["native.json", "weights.safetensors", "jaxns.json", "scratch.json"].map(|name| folder.join(name));
    let (tree, bytes, unsynced) = (weights.to_tree(), weights.bytes(), SaveOptions::new().sync(false));
    println!("\n### {title}: {} MB in {} arrays\n", bytes / 1_000_000, weights.0.len());

    let saves = medians(
        ROUNDS,
        [
            &mut || timed_save(&scratch, bytes, || peers::save_safetensors(&scratch, &weights)),
            &mut || timed_save(&scratch, bytes, || peers::plain_write(&scratch, &weights)),
            &mut || timed_save(&scratch, bytes, || unsynced.save(&scratch, &tree)),
            &mut || timed_save(&scratch, bytes, || unsynced.save(&scratch, &weights)),
        ],
    )?;

    // Synced, so that no write-back runs during the loads.
    treepack::save(&ours, &weights)?;
    peers::save_safetensors(&binary, &weights)?;
    File::open(&binary)?.sync_all()?;
    let jaxns_times = python.map(|python| peers::time_jaxns(python, &binary, &jaxns)).transpose()?;
    if treepack::load::<Weights>(&ours)? != weights
        || (python.is_some() && treepack::load::<Value>(&jaxns)? != tree)
    {
        return Err("a load gave other values than were saved".into());
    }
    let loads = medians(
        ROUNDS,
        [
            &mut || timed(bytes, || peers::load_safetensors(&binary)),
            &mut || timed(bytes, || fs::read(&binary)),
            &mut || timed(bytes, || treepack::load::<Value>(&ours)),
            &mut || timed(bytes, || treepack::load::<Weights>(&ours)),
            &mut || python.map_or(Ok(0.0), |_| timed(bytes, || treepack::load::<Value>(&jaxns))),
        ],
    )?;

    println!("| Work | Time | GB/s | Against safetensors | Against plain | Against jaxns |");
    println!("|---|---|---|---|---|---|");
    let row = |work: &str, seconds: f64, peers: &[f64], jaxns: Option<f64>| {
        let against_jaxns = jaxns.map_or("not run".to_owned(), |jaxns| format!("{:.0}x", jaxns / seconds));
        let [speed, binary, plain] = [bytes as f64 / 1e9, peers[0], peers[1]].map(|base| base / seconds);
        println!(
            "| {work} | {} | {speed:.2} | {binary:.2}x | {plain:.2}x | {against_jaxns} |",
            duration(seconds)
        );
    };
    for (index, (verb, times)) in [("Save", &saves[..]), ("Load", &loads[..])].into_iter().enumerate() {
        let by_jaxns = jaxns_times.map(|times| times[index]);
        let names = ["safetensors", "plain", "treepack, `Value`", "treepack, serde"];
        let ran = names.into_iter().zip(times.iter().copied());
        for (who, seconds) in by_jaxns.map(|seconds| ("jaxns", seconds)).into_iter().chain(ran) {
            row(&format!("{verb}: {who}"), seconds, times, by_jaxns);
        }
    }
    if let Some([_, by_jaxns]) = jaxns_times {
        row("Load: treepack, jaxns's file", loads[4], &loads, Some(by_jaxns));
        fs::remove_file(&jaxns)?;
    }

    let memory = [
        ("save", extra_memory(|| unsynced.save(&scratch, &weights), 0)?),
        ("load", extra_memory(|| treepack::load::<Weights>(&ours), bytes)?),
        ("convert", extra_memory(|| unsynced.save(&scratch, &treepack::open(&ours)?), 0)?),
        ("verify", extra_memory(|| treepack::open(&ours)?.verify(), 0)?),
    ];
    let in_mib = |(work, extra): (&str, Option<u64>)| match extra {
        Some(extra) => format!("{work} {} MiB", extra.div_ceil(1 << 20)),
        None => format!("{work} not measured"),
    };
    println!("\nResident memory beyond the arrays: {}.", memory.map(in_mib).join(", "));
    if let Some(read) = bytes_read(|| treepack::open(&ours))? {
        let share = 100.0 * read as f64 / fs::metadata(&ours)?.len() as f64;
        println!("`open` reads {read} bytes, {share:.4}% of the file.");
    }
    Ok([ours, binary, scratch].iter().try_for_each(fs::remove_file)?)
}
