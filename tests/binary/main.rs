//! .npy, .npz, safetensors, pickles, compression and datasets. tests/oracles has Python check them too.

mod appending;
mod compression;
mod containers;
mod dataset;
mod dataset_files;
mod dataset_writer;
mod frozen;
mod npy;
mod npy_refused;
mod npz;
mod other_tools;
mod pickle;
mod pickle_refused;
mod safetensors;
mod torch;

use std::path::PathBuf;

use treepack::{Array, SaveOptions};

pub struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Makes the folders on the way to it.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    fn save(&self, name: &str, tree: &impl serde::Serialize) -> PathBuf {
        unsynced().save(self.path(name), tree).unwrap();
        self.path(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn root(&self) -> [&std::path::Path; 1] {
        [self.0.path()]
    }

    fn len(&self) -> usize {
        std::fs::read_dir(&self.0).unwrap().count()
    }
}

/// Written by the scripts beside them.
fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "fixtures", name].iter().collect()
}

fn unsynced() -> SaveOptions {
    SaveOptions::new().sync(false)
}

/// Row `n` is `[n, -n]`.
fn rows(numbers: std::ops::Range<i32>) -> Array {
    Array::from_vec(&[numbers.len(), 2], numbers.flat_map(|number| [number, -number]).collect()).unwrap()
}
