//! The memory that a conversion takes, each in a new process, where no freed memory can hide it.

use std::fs;
use std::path::Path;

use treepack::{Array, SaveOptions, Value};

use crate::Result;
use crate::measure::{in_new_process, peak_resident};

const FORMATS: [&str; 8] = ["json", "npy", "npz", "deflated.npz", "safetensors", "pkl", "json.gz", "npy.zst"];

fn save(file: &Path, tree: &Value) -> treepack::Result<()> {
    SaveOptions::new().sync(false).deflate(file.to_string_lossy().ends_with("deflated.npz")).save(file, tree)
}

/// What the new process does.
pub fn once(from: &Path, to: &Path) -> Result<()> {
    save(to, &treepack::open(from)?)?;
    println!("{}", peak_resident().ok_or("this system does not report a process's peak memory")?);
    Ok(fs::remove_file(to)?)
}

pub fn peak_of(from: &Path, to: &Path) -> Result<u64> {
    in_new_process("--convert-once", &[from, to])
}

pub fn run(folder: &Path) -> Result<()> {
    // Regular enough to deflate quickly.
    let tree = Value::from(Array::from((0..64u32 << 20).map(|index| index % 1000).collect::<Vec<_>>()));
    println!(
        "\n### Converting an array of 256 MiB\n\n| From | Most resident memory, to any format |\n|---|---|"
    );
    for from in FORMATS {
        let (source, mut most) = (folder.join(format!("from.{from}")), 0u64);
        save(&source, &tree)?;
        for to in FORMATS {
            most = most.max(peak_of(&source, &folder.join(format!("to.{to}")))?);
        }
        println!("| {from} | {} MiB |", most.div_ceil(1 << 20));
        fs::remove_file(source)?;
    }
    Ok(())
}
