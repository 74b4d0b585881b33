//! Writing a tree as an .npz.

use std::collections::HashSet;

use treepack_codec::format::{Feed, Flat, Framing, Naming};
use treepack_codec::{Array, Result, Value};
use treepack_core::io::{Sink, Written};
use treepack_store::zip::{MAX_NAME_LEN, Writer};

use super::{STRUCTURE_MEMBER, SUFFIX, member_header};

/// Writes any tree.
pub fn write_npz(tree: &Value, feed: Feed<'_>, is_deflated: bool, sink: &mut dyn Sink) -> Result<Written> {
    let keys = Keys(HashSet::from([STRUCTURE_MEMBER.to_owned()]));
    let Flat { arrays, structure } = Flat::of(tree, keys, feed.limits)?;
    let member = |(key, array): &(String, &Array)| {
        let (head, _) = member_header(array.dtype(), array.shape(), array.byte_len())?;
        Ok(Member { name: format!("{key}{SUFFIX}"), size: head.len() as u64 + array.byte_len() as u64, head })
    };
    let mut members = arrays.iter().map(member).collect::<Result<Vec<_>>>()?;
    members.extend(structure.map(|text| Member {
        name: STRUCTURE_MEMBER.to_owned(),
        size: text.len() as u64,
        head: text,
    }));
    let stored_len = Writer::new(false).stored_len(members.iter().map(|member| (&*member.name, member.size)));
    if is_deflated {
        // Deflate makes nothing more than a little longer.
        sink.expect_at_most(stored_len + stored_len / 8);
    } else {
        sink.reserve(stored_len)?;
    }

    let mut archive = Members { writer: Writer::new(is_deflated), members, is_deflated };
    let arrays: Vec<_> = arrays.into_iter().map(|(_, array)| array).collect();
    let array_bytes = feed.send(&arrays, &mut archive, sink)?;
    for index in arrays.len()..archive.members.len() {
        archive.begin(index, sink)?;
        archive.end(index, 0, sink)?;
    }
    Ok(Written { bytes: archive.writer.finish(sink)?, array_bytes })
}

/// The keys that are taken. NumPy also answers to a member's whole name, so those are among them.
struct Keys(HashSet<String>);

impl Naming for Keys {
    const SEPARATOR: char = '/';

    fn fit(mut name: String) -> String {
        while name.len() > MAX_NAME_LEN - 32 {
            name.pop();
        }
        // Python's `zipfile` ends a name at the first.
        name.replace('\0', "_")
    }

    fn claim(&mut self, name: &str) -> bool {
        let spellings = [name.to_owned(), format!("{name}{SUFFIX}")];
        let is_free = spellings.iter().all(|spelling| !self.0.contains(spelling));
        self.0.extend(spellings.into_iter().filter(|_| is_free));
        is_free
    }

    fn keeps_dtype(array: &Array) -> bool {
        member_header(array.dtype(), array.shape(), array.byte_len())
            .is_ok_and(|(_, seen)| seen == *array.dtype())
    }
}

struct Member {
    name: String,
    /// What comes before the array's data, if there is any.
    head: Vec<u8>,
    size: u64,
}

struct Members {
    writer: Writer,
    members: Vec<Member>,
    is_deflated: bool,
}

impl Framing for Members {
    fn needs_checksums(&self) -> bool {
        true
    }

    fn uses_threads(&self) -> bool {
        self.is_deflated
    }

    fn begin(&mut self, index: usize, sink: &mut dyn Sink) -> Result<()> {
        let Member { name, head, size } = &self.members[index];
        self.writer.begin(name, *size, sink)?;
        self.writer.data(head, sink)
    }

    fn data(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.writer.data(bytes, sink)
    }

    fn end(&mut self, index: usize, crc: u32, sink: &mut dyn Sink) -> Result<()> {
        self.writer.end(&self.members[index].head, crc, sink)
    }
}
