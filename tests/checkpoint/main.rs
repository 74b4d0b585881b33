//! The checkpoint manager and partial restores.

mod arrays;
mod damage;
mod faults;
mod file_systems;
mod health;
mod killed;
mod manifests;
mod model;
mod mount;
mod partial;
mod readers;
mod retention;
mod saving;
mod sharing;

use std::path::Path;

use treepack::checkpoint::{CheckpointOptions, CheckpointReader};
use treepack::{CheckpointManager, Value};

fn state(step: u64) -> Value {
    treepack_tests::state_at(step, 30)
}

fn save_all(manager: &mut CheckpointManager, steps: impl IntoIterator<Item = u64>) {
    for step in steps {
        manager.save_with_metrics(step, &state(step), [("loss", step as f64)]).unwrap();
    }
    manager.wait().unwrap();
}

/// A folder that has these steps, and no manager.
fn folder_with(steps: impl IntoIterator<Item = u64>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    save_all(&mut CheckpointOptions::new().manager(&folder).unwrap(), steps);
    folder
}

fn numbers(folder: impl AsRef<Path>) -> Vec<u64> {
    CheckpointReader::new(folder).steps().unwrap().iter().map(|step| step.number()).collect()
}

fn flip(file: &Path, at: usize) {
    use std::io::{Seek, SeekFrom, Write};
    let byte = std::fs::read(file).unwrap()[at];
    // In place, so that it reaches every link to the file.
    let mut file = std::fs::File::options().write(true).open(file).unwrap();
    file.seek(SeekFrom::Start(at as u64)).and_then(|_| file.write_all(&[byte ^ 1])).unwrap();
}

fn names(folder: impl AsRef<Path>) -> String {
    let names =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name != ".treepack-lock").collect();
    names.sort();
    names.join(" ")
}
