//! The time and the memory for ten times the usual bytes and the usual count, to and from a file.

use std::fs::{self, File};
use std::path::Path;

use treepack::SaveOptions;

use crate::large::{timed, timed_save};
use crate::measure::{duration, extra_memory, in_new_process, medians, peak_resident};
use crate::workloads::{Weights, like_gpt2, small_arrays};
use crate::{Result, peers};

const ROUNDS: usize = 9;

pub fn run(folder: &Path) -> Result<()> {
    println!("\n### Ten times the size, to and from a file\n");
    println!("| Tree | Work | safetensors | treepack | Ratio | treepack's memory beyond the arrays |");
    println!("|---|---|---|---|---|---|");
    // First, while the heap has no free memory that would hide what they take.
    compare("500,000 arrays", small_arrays(500_000), folder)?;
    let copies = (0..10).flat_map(|copy| {
        like_gpt2().0.into_iter().map(move |(name, array)| (format!("{copy}.{name}"), array))
    });
    compare("5.5 GB", Weights(copies.collect()), folder)
}

/// What the new process does.
pub fn load_once(file: &Path) -> Result<()> {
    let bytes = treepack::load::<Weights>(file)?.bytes();
    println!("{}", peak_resident().ok_or("this system does not report a process's peak memory")? - bytes);
    Ok(())
}

fn compare(title: &str, weights: Weights, folder: &Path) -> Result<()> {
    let [ours, binary] = ["a.json", "a.safetensors"].map(|name| folder.join(name));
    let (bytes, unsynced) = (weights.bytes(), SaveOptions::new().sync(false));
    let row = |work: &str, [peer, ours]: [f64; 2], extra: Option<u64>| {
        let extra =
            extra.map_or("not measured".to_owned(), |extra| format!("{} MiB", extra.div_ceil(1 << 20)));
        println!(
            "| {title} | {work} | {} | {} | {:.2}x | {extra} |",
            duration(peer),
            duration(ours),
            peer / ours
        );
    };
    let extra = extra_memory(|| unsynced.save(&ours, &weights), 0)?;
    fs::remove_file(&ours)?;
    let saves = medians(
        ROUNDS,
        [&mut || timed_save(&binary, bytes, || peers::save_safetensors(&binary, &weights)), &mut || {
            timed_save(&ours, bytes, || unsynced.save(&ours, &weights))
        }],
    )?;
    row("Save", saves, extra);

    treepack::save(&ours, &weights)?;
    peers::save_safetensors(&binary, &weights)?;
    File::open(&binary)?.sync_all()?;
    if treepack::load::<Weights>(&ours)? != weights {
        return Err("a load gave other values than were saved".into());
    }
    // So that both files fit the page cache beside a load.
    drop(weights);
    let extra = in_new_process("--load-once", &[&ours]).ok();
    let loads = medians(
        ROUNDS,
        [&mut || timed(bytes / 2, || peers::load_safetensors(&binary)), &mut || {
            timed(bytes / 2, || treepack::load::<Weights>(&ours))
        }],
    )?;
    row("Load", loads, extra);
    Ok([ours, binary].iter().try_for_each(fs::remove_file)?)
}
