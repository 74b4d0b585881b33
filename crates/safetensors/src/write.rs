//! Writing a tree as a safetensors file.

use std::cmp::Reverse;
use std::collections::HashSet;

use treepack_codec::format::{Feed, Flat, Framing, Naming};
use treepack_codec::{Array, Error, Result, Value};
use treepack_core::io::{Sink, Written};

use crate::header::{Header, LENGTH_SIZE, METADATA_KEY, STRUCTURE_KEY};
use crate::{Metadata, checksums, dtypes};

/// Writes any tree, with `metadata` in the header. Fails if a key of that is one of treepack's own.
pub fn write(tree: &Value, feed: Feed<'_>, metadata: &Metadata, sink: &mut dyn Sink) -> Result<Written> {
    for (key, purpose) in [(STRUCTURE_KEY, "the tree's structure"), (checksums::KEY, "the checksums")] {
        if metadata.contains_key(key) {
            return Err(Error::invalid(format_args!("the metadata key {key} is kept for {purpose}")));
        }
    }
    // Hugging Face's loaders refuse a file that has metadata and no format.
    let mut metadata = metadata.clone();
    metadata.entry("format".into()).or_insert_with(|| "pt".into());
    let names = Names(HashSet::from([METADATA_KEY.to_owned()]));
    let Flat { arrays, structure } = Flat::of(tree, names, feed.limits)?;
    let (names, arrays): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
    let order = data_order(&arrays);
    let (mut starts, mut end) = (vec![0; arrays.len()], 0usize);
    for &index in &order {
        starts[index] = end;
        end = end
            .checked_add(arrays[index].byte_len())
            .ok_or_else(|| Error::invalid("the arrays are too large"))?;
    }
    let infos = arrays.iter().zip(starts).map(|(array, start)| dtypes::info(array, start));
    let tensors = names.into_iter().zip(infos).collect();
    let structure = structure.map(String::from_utf8).transpose().map_err(Error::invalid)?;
    let header = Header { tensors, metadata, structure, crcs: Vec::new() }.to_bytes()?;

    let bytes = (header.len() as u64).saturating_add(end as u64);
    sink.reserve(bytes)?;
    Ok(Written { bytes, array_bytes: send(header, &arrays, &order, &feed, sink)? })
}

/// The header has the arrays' checksums, so it is written again after them, or else they are read twice.
fn send(
    mut header: Vec<u8>,
    arrays: &[&Array],
    order: &[usize],
    feed: &Feed<'_>,
    sink: &mut dyn Sink,
) -> Result<u64> {
    let in_order: Vec<_> = order.iter().map(|&index| arrays[index]).collect();
    let mut summing = Summing { order, crcs: vec![0; arrays.len()] };
    if sink.can_rewrite_start() {
        sink.write(&header)?;
        let sent = feed.send(&in_order, &mut summing, sink)?;
        checksums::fill_in(&mut header[LENGTH_SIZE..], &summing.crcs);
        return sink.rewrite_start(&header).map(|()| sent);
    }
    feed.scan(&in_order, &mut summing)?;
    let promised = summing.crcs.clone();
    checksums::fill_in(&mut header[LENGTH_SIZE..], &promised);
    sink.write(&header)?;
    let sent = feed.send(&in_order, &mut summing, sink)?;
    match summing.crcs == promised {
        true => Ok(sent),
        false => {
            Err(Error::invalid("an array changed during the save; save again, while nothing writes to it"))
        }
    }
}

/// Notes each array's checksum, in the header's order.
struct Summing<'a> {
    order: &'a [usize],
    crcs: Vec<u32>,
}

impl Framing for Summing<'_> {
    fn needs_checksums(&self) -> bool {
        true
    }

    fn end(&mut self, index: usize, crc: u32, _: &mut dyn Sink) -> Result<()> {
        self.crcs[self.order[index]] = crc;
        Ok(())
    }
}

/// The format allows no padding, so the wider dtypes go first if the tree's order would misalign an array.
fn data_order(arrays: &[&Array]) -> Vec<usize> {
    let alignment = |array: &Array| 1 << array.dtype().item_size().unwrap_or(1).trailing_zeros().min(3);
    let follow = |start: usize, array: &&Array| {
        start.is_multiple_of(alignment(array)).then(|| start.wrapping_add(array.byte_len()))
    };
    let mut order: Vec<_> = (0..arrays.len()).collect();
    if arrays.iter().try_fold(0, follow).is_none() {
        order.sort_by_key(|&index| Reverse(alignment(arrays[index])));
    }
    order
}

/// Those that are taken.
struct Names(HashSet<String>);

impl Naming for Names {
    const SEPARATOR: char = '.';

    fn fit(name: String) -> String {
        name
    }

    fn claim(&mut self, name: &str) -> bool {
        self.0.insert(name.to_owned())
    }

    fn keeps_dtype(array: &Array) -> bool {
        dtypes::theirs(array.dtype()).is_some()
    }
}
