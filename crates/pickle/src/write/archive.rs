//! Writing the zip archive of `torch.save`.

use treepack_codec::format::{Feed, Framing, View};
use treepack_codec::{Array, DType, Result, Value};
use treepack_core::io::{Sink, Written};
use treepack_core::shape::c_strides;
use treepack_store::zip::Writer;

use super::Pickler;
use super::tensors::{Storage, Tensors};
use crate::opcodes::{BINUNICODE, BINUNICODE8};

const FOLDER: &str = "archive";
/// As in torch's own files, so that a mapped tensor is aligned.
const ALIGNMENT: u64 = 64;

/// Writes a tree as `torch.save` would.
pub fn write_torch(tree: &Value, feed: Feed<'_>, sink: &mut dyn Sink) -> Result<Written> {
    let Pickler { opcodes, holes, tensors, .. } =
        Pickler::run(tree, Vec::new(), *feed.limits, Some(Tensors::for_tree(tree)))?;
    let mut filling =
        Filling { opcodes: &opcodes, holes: &holes, done: 0, text: String::new(), pickle: Vec::new() };
    feed.scan(&Vec::from_iter(holes.iter().map(|(_, array)| array)), &mut filling)?;
    filling.pickle.extend_from_slice(&opcodes[filling.done..]);
    write(&filling.pickle, &tensors.map(|tensors| tensors.storages).unwrap_or_default(), feed, sink)
}

/// Writes the archive for a pickle that Python has made, in which each storage's key is its position.
pub fn write_torch_archive(
    pickle: &[u8],
    storages: &[&Array],
    feed: Feed<'_>,
    sink: &mut dyn Sink,
) -> Result<Written> {
    write(pickle, &Vec::from_iter(storages.iter().map(|&array| (array.clone(), None))), feed, sink)
}

fn write(pickle: &[u8], storages: &[Storage], feed: Feed<'_>, sink: &mut dyn Sink) -> Result<Written> {
    let small = [("data.pkl", pickle), ("byteorder", b"little"), ("version", b"3\n")];
    let small = small.map(|(name, content)| (format!("{FOLDER}/{name}"), content));
    let names = Vec::from_iter((0..storages.len()).map(|key| format!("{FOLDER}/data/{key}")));
    let arrays = Vec::from_iter(storages.iter().map(|(array, _)| array));
    let sizes = small.iter().map(|(name, content)| (name, content.len()));
    let sizes = sizes.chain(names.iter().zip(arrays.iter().map(|array| array.byte_len())));
    let new_writer = || Writer::new(false).aligned_to(ALIGNMENT);
    sink.reserve(new_writer().stored_len(sizes.map(|(name, size)| (&**name, size as u64))))?;

    let mut members = Members { writer: new_writer(), names: &names, storages, held: None };
    for (name, content) in &small {
        members.writer.begin(name, content.len() as u64, sink)?;
        members.whole(content, sink)?;
    }
    let array_bytes = feed.send(&arrays, &mut members, sink)?;
    Ok(Written { bytes: members.writer.finish(sink)?, array_bytes })
}

/// Puts the arrays that are no tensors into the pickle, as text.
struct Filling<'a> {
    opcodes: &'a [u8],
    holes: &'a [(usize, Array)],
    done: usize,
    text: String,
    pickle: Vec<u8>,
}

impl Framing for Filling<'_> {
    fn data(&mut self, bytes: &[u8], _: &mut dyn Sink) -> Result<()> {
        self.text.extend(bytes.iter().copied().map(char::from));
        Ok(())
    }

    fn end(&mut self, index: usize, _: u32, _: &mut dyn Sink) -> Result<()> {
        let (start, text) =
            (std::mem::replace(&mut self.done, self.holes[index].0), std::mem::take(&mut self.text));
        let (opcode, len) =
            if u32::try_from(text.len()).is_ok() { (BINUNICODE, 4) } else { (BINUNICODE8, 8) };
        for part in [
            &self.opcodes[start..self.done],
            &[opcode],
            &(text.len() as u64).to_le_bytes()[..len],
            text.as_bytes(),
        ] {
            self.pickle.extend_from_slice(part);
        }
        Ok(())
    }
}

struct Members<'a> {
    writer: Writer,
    names: &'a [String],
    storages: &'a [Storage],
    /// The bytes so far of an array that is stored in another order.
    held: Option<Vec<u8>>,
}

impl Members<'_> {
    fn whole(&mut self, content: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.writer.data(content, sink).and_then(|()| self.writer.end(content, 0, sink))
    }
}

impl Framing for Members<'_> {
    fn needs_checksums(&self) -> bool {
        true
    }

    fn begin(&mut self, index: usize, sink: &mut dyn Sink) -> Result<()> {
        let (array, order) = &self.storages[index];
        self.held = order.as_ref().map(|_| Vec::new());
        self.writer.begin(&self.names[index], array.byte_len() as u64, sink)
    }

    fn data(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        let Some(held) = &mut self.held else { return self.writer.data(bytes, sink) };
        held.extend_from_slice(bytes);
        Ok(())
    }

    fn end(&mut self, index: usize, crc: u32, sink: &mut dyn Sink) -> Result<()> {
        let (Some(held), (array, Some(order))) = (self.held.take(), &self.storages[index]) else {
            return self.writer.end(&[], crc, sink);
        };
        let in_order = |numbers: &[usize]| Vec::from_iter(order.iter().map(|&axis| numbers[axis]));
        let (shape, strides) = (in_order(array.shape()), in_order(&c_strides(array.shape())));
        let (dtype, item_size) = (array.dtype().clone(), held.len() / array.len());
        let view = View { dtype, item_size, start: 0, shape: &shape, strides: &strides };
        self.whole(&view.of(&Array::from_bytes(DType::UINT8, &[held.len()], held)?)?.bytes()?, sink)
    }
}
