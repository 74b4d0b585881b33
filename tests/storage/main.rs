//! One suite for every place that a path can lead to. Those in a bucket run under a server of `tests/services`.

/// Runs each function on a new folder of a disk, and of a bucket.
macro_rules! on_disk_and_in_a_bucket {
    ($($test:ident),* $(,)?) => {
        mod disk {$(
            #[test]
            fn $test() {
                super::$test(tempfile::tempdir().unwrap().path())
            }
        )*}
        mod bucket {$(
            #[test]
            #[ignore = "needs a server"]
            fn $test() {
                super::$test(&crate::in_the_bucket(concat!(module_path!(), "-", stringify!($test))))
            }
        )*}
    };
}

mod files;
mod ranks;
mod schedule;
mod shards;
mod slices;
mod steps;
mod team;

use std::path::{Path, PathBuf};

use treepack::checkpoint::CheckpointReader;
use treepack_store::{Location, WriteMode};

fn in_the_bucket(test: &str) -> PathBuf {
    let bucket = std::env::var("TREEPACK_TEST_BUCKET").expect("start this with tests/services/s3_server.py");
    format!("{bucket}/{}-{}", std::process::id(), test.replace("::", "-")).into()
}

fn numbers(folder: &Path) -> Vec<u64> {
    CheckpointReader::new(folder).steps().unwrap().iter().map(|step| step.number()).collect()
}

/// The files at any depth, but for the lock and the claims.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = Location::parse(folder).unwrap().list().unwrap();
    let mut files = Vec::new();
    for entry in
        entries.into_iter().filter(|entry| ![".treepack-lock", ".treepack-writers"].contains(&&*entry.name))
    {
        let path = folder.join(entry.name);
        files.extend(if entry.is_folder { files_in(&path) } else { vec![path] });
    }
    files.sort();
    files
}

fn named(folder: &Path, start: &str) -> Vec<PathBuf> {
    let has_the_start = |file: &PathBuf| file.file_name().unwrap().to_str().unwrap().starts_with(start);
    files_in(folder).into_iter().filter(has_the_start).collect()
}

fn read(file: &Path) -> Vec<u8> {
    Location::parse(file).unwrap().read(u64::MAX).unwrap()
}

fn write(file: &Path, bytes: &[u8]) {
    Location::parse(file).unwrap().write(bytes, WriteMode::Atomic { sync: false, overwrite: true }).unwrap();
}

/// Swaps the middle byte, which is mostly an array's data, for another symbol of base64.
fn damage(file: &Path) {
    let mut bytes = read(file);
    let middle = bytes.len() / 2;
    bytes[middle] = if bytes[middle] == b'A' { b'B' } else { b'A' };
    write(file, &bytes);
}
