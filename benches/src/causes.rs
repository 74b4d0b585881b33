//! Where the lead in loading comes from, and what is left of it when the disk is the limit.

use std::fs::{self, File};
use std::path::Path;

use treepack::Value;

use crate::large::{ROUNDS, timed, timed_save};
use crate::measure::{duration, medians, time, wake_free_memory, without_huge_pages};
use crate::workloads::Weights;
use crate::{Result, peers};

pub fn run(title: &str, weights: &Weights, folder: &Path) -> Result<()> {
    let ([ours, binary], bytes) =
        (["a.json", "a.safetensors"].map(|name| folder.join(name)), weights.bytes());
    let save_binary = || -> Result<()> {
        peers::save_safetensors(&binary, weights)?;
        Ok(File::open(&binary)?.sync_all()?)
    };
    let saves = medians(
        ROUNDS,
        [
            &mut || timed_save(&binary, bytes, save_binary),
            &mut || {
                timed_save(&binary, bytes, || Result::Ok(peers::plain_write(&binary, weights)?.sync_all()?))
            },
            &mut || timed_save(&ours, bytes, || treepack::save(&ours, weights)),
        ],
    )?;

    treepack::save(&ours, weights)?;
    save_binary()?;
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    let load = || treepack::load::<Value>(&ours);
    let load_alone = || one_thread.install(load);
    let in_small_pages = |load: &dyn Fn() -> treepack::Result<Value>| {
        wake_free_memory(2 * bytes)?;
        without_huge_pages(|| time(load))
    };
    let loads = medians(
        ROUNDS,
        [
            &mut || timed(bytes, || peers::load_safetensors(&binary)),
            &mut || timed(bytes, load),
            &mut || timed(bytes, load_alone),
            &mut || in_small_pages(&load),
            &mut || in_small_pages(&load_alone),
            &mut || timed(bytes, || peers::view_safetensors(&binary)),
            &mut || timed(bytes, || treepack::open(&ours)),
        ],
    )?;

    println!("\n### {title}: causes\n\n| Work | Time | Against safetensors |\n|---|---|---|");
    let save_names = ["Synced save: safetensors", "Synced save: plain `write`", "Synced save: treepack"];
    let load_names = [
        "Load: safetensors",
        "Load: treepack",
        "The same on one thread",
        "The same with no huge pages",
        "The same with neither",
        "Open: safetensors' mapped views",
        "Open: treepack",
    ];
    for (names, times) in [(&save_names[..], &saves[..]), (&load_names[..], &loads[..])] {
        for (name, &seconds) in names.iter().zip(times) {
            println!("| {name} | {} | {:.2}x |", duration(seconds), times[0] / seconds);
        }
    }
    Ok([ours, binary].iter().try_for_each(fs::remove_file)?)
}
