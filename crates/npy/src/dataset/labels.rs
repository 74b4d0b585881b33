//! The text columns that a file's path gives its rows: hive partitions, and the path itself.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_codec::{Array, Error, Result};
use treepack_core::shape::byte_len;
use treepack_core::source::{Integrity, Source};

use super::Dataset;
use super::block::Block;

pub(super) struct Labels {
    has_partitions: bool,
    includes_paths: bool,
    /// The longest value of each column in the whole dataset, so that every block has the same dtype.
    widths: HashMap<String, usize>,
}

impl Labels {
    pub fn new(dataset: &Dataset, all_files: &[PathBuf]) -> Self {
        let Dataset { has_partitions, includes_paths, .. } = *dataset;
        let mut labels = Self { has_partitions, includes_paths, widths: HashMap::new() };
        for file in all_files {
            // A path that gives none fails when its file is read.
            for (name, value) in labels.of(file).unwrap_or_default() {
                let width = labels.widths.entry(name).or_insert(1);
                *width = value.chars().count().max(*width);
            }
        }
        labels
    }

    fn of(&self, file: &Path) -> Result<Vec<(String, String)>> {
        let not_text = || Error::invalid("the path is not UTF-8, so it cannot go in a text column");
        let mut labels = Vec::new();
        for folder in file.parent().filter(|_| self.has_partitions).into_iter().flatten() {
            if let [key, value] =
                folder.as_encoded_bytes().split(|&byte| byte == b'=').collect::<Vec<_>>()[..]
                && !key.is_empty()
            {
                let text = |bytes| String::from_utf8(unescape(bytes)).map_err(|_| not_text());
                labels.push((text(key)?, text(value)?));
            }
        }
        if self.includes_paths {
            labels.push(("path".to_owned(), file.to_str().ok_or_else(not_text)?.to_owned()));
        }
        Ok(labels)
    }

    /// The columns take no memory until they are read.
    pub fn add(&self, file: &Path, block: &mut Block) -> Result<()> {
        for (name, value) in self.of(file)? {
            let (width, shape) = (self.widths[&name], [block.rows()]);
            let mut item: Vec<u8> =
                value.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
            item.resize(4 * width, 0);
            let source = Repeated { len: byte_len(&shape, item.len())?, item };
            block
                .push(&name, Array::from_source(format!("<U{width}").parse()?, &shape, Arc::new(source))?)?;
        }
        Ok(())
    }
}

/// Hive writes `%2F` for a slash, and so on.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((&first, after)) = rest.split_first() {
        let escaped =
            after.first().and_then(digit).zip(after.get(1).and_then(digit)).filter(|_| first == b'%');
        bytes.push(escaped.map_or(first, |(high, low)| (high * 16 + low) as u8));
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
    }
    bytes
}

struct Repeated {
    item: Vec<u8>,
    len: usize,
}

impl Source for Repeated {
    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut item = self.item.clone();
        item.rotate_left(offset % self.item.len());
        out.chunks_mut(item.len()).for_each(|chunk| chunk.copy_from_slice(&item[..chunk.len()]));
        Ok(())
    }
}
