//! Writing a step as a tree and files of arrays.
//!
//! One thread hashes the arrays in order, and hands each file of changed ones to the writers as soon as it is full.
//! The unchanged ones wait for the end, when the step's health says which steps will be kept and so may be shared.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use treepack_codec::format::{Feed, Reference, flat_name, write_with_references};
use treepack_core::progress::Meter;
use treepack_step::{Digest, Encoding, Entry, RESERVED_NAME, Reader, sort_for_writing};

use super::file_jobs::{Done, FileJobs, with_file_jobs};
use super::files::write_checksummed;
use super::health::Health;
use super::manifest::{FileEntry, Manifest};
use super::sharing::Sharing;
use super::step::Step;
use super::step_store::Staging;
use super::writer::Writer;
use crate::{Array, Error, Result, Value};

/// Smaller arrays stay in the tree's text.
const MIN_STORED: usize = 4 << 10;
/// A file is full at this size. A larger array has one to itself.
const MIN_FILE_LEN: usize = 32 << 20;
/// Files grow with the state, to about this many, since a reader keeps them all open.
const FILES: usize = 96;

/// An array of the tree.
struct Leaf<'a> {
    array: &'a Array,
    /// `None` if it stays in the text.
    name: Option<String>,
    /// Equal for arrays that may be one object: all that are tied or inside a tied node, and a `Value`'s clones.
    family: usize,
}

fn leaves_of<'a>(tree: &'a Value, feed: Feed<'_>) -> Result<Vec<Leaf<'a>>> {
    let (mut leaves, mut tied_depth) = (Vec::new(), None);
    let mut uses = HashMap::from([(RESERVED_NAME.to_owned(), 1)]);
    tree.visit(|trail, node| {
        node.children().next().map_or(Ok(()), |_| feed.limits.check_depth(trail.depth))?;
        tied_depth =
            tied_depth.filter(|&depth| depth < trail.depth).or(node.marks().tie.map(|_| trail.depth));
        let Value::Array(array) = node else { return Ok(()) };
        let name = (array.byte_len() >= MIN_STORED).then(|| unique(flat_name(trail, '.'), &mut uses));
        let family = if tied_depth.is_some() { 0 } else { std::ptr::from_ref(array.source()).addr() };
        leaves.push(Leaf { array, name, family });
        feed.limits.check_array(array.dtype(), array.shape())
    })?;
    Ok(leaves)
}

/// Two paths can give one name, as `a.b` and `a` with `b` do.
fn unique(mut name: String, uses: &mut HashMap<String, usize>) -> String {
    while let Some(count) = uses.get_mut(&name) {
        *count += 1;
        name = format!("{name}#{count}");
    }
    uses.insert(name.clone(), 1);
    name
}

/// Gathers arrays into files.
struct Grouper<'a> {
    file_len: usize,
    entries: Vec<Entry<'a>>,
    len: usize,
}

impl<'a> Grouper<'a> {
    fn add(&mut self, entry: Entry<'a>, jobs: &mut FileJobs<'_, 'a>) {
        if entry.array.byte_len() >= self.file_len {
            return jobs.start(vec![entry], None);
        }
        self.len += entry.array.byte_len();
        self.entries.push(entry);
        if self.len >= self.file_len {
            self.close(jobs);
        }
    }

    fn close(&mut self, jobs: &mut FileJobs<'_, 'a>) {
        if std::mem::take(&mut self.len) > 0 {
            sort_for_writing(&mut self.entries);
            jobs.start(std::mem::take(&mut self.entries), None);
        }
    }
}

/// One try at a step.
pub(super) struct Saving<'a> {
    pub writer: &'a Writer,
    pub staging: &'a Staging,
    /// The newest steps in the folder, in order.
    pub steps: &'a [Step],
    /// What the step's health is judged by.
    pub previous: Option<&'a Step>,
    pub tree: &'a Value,
    pub feed: Feed<'a>,
    pub reader: Reader<'a>,
}

impl Saving<'_> {
    /// Writes every file but the manifest, and adds them to it.
    pub fn write(
        &self,
        mut manifest: Manifest,
        encoding: Encoding,
        sharing: &mut Sharing,
    ) -> Result<Manifest> {
        let leaves = leaves_of(self.tree, self.feed)?;
        let total = leaves.iter().fold(0usize, |total, leaf| total.saturating_add(leaf.array.byte_len()));
        let meter = self.writer.options.settings.progress.clone().map(Meter::new);
        meter.iter().for_each(|meter| meter.start(0, total as u64));
        let (age_of, step) = (sharing.ages(self.steps), manifest.step);

        let (tree, done) =
            with_file_jobs(self.staging, step, encoding, self.reader, meter.as_ref(), |jobs| {
                let mut grouper =
                    Grouper { file_len: MIN_FILE_LEN.max(total / FILES), entries: Vec::new(), len: 0 };
                let (mut digests, mut unchanged) = (Vec::new(), Vec::new());
                let (mut firsts, mut stored) = (HashMap::new(), Vec::new());
                for (Leaf { array, name, family }, digest) in leaves.iter().zip(self.digests(&leaves)?) {
                    jobs.check()?;
                    let digest = Arc::new(digest?);
                    digests.push(digest.clone());
                    let Some(name) = name.as_deref() else { continue };
                    let first =
                        *firsts.entry((family, digest.hash, array.dtype(), array.shape())).or_insert(name);
                    stored.push((*array, first, digest.hash));
                    let entry = Entry { name, array, digest };
                    if first == name {
                        let age = age_of(&entry);
                        sharing.note_age(&entry, age);
                        if age > 0 { unchanged.push(entry) } else { grouper.add(entry, jobs) }
                    }
                }
                grouper.close(jobs);

                let digests = digests.iter().map(|digest| &**digest);
                manifest.health = Some(Health::judge(step, self.tree, digests, self.previous));
                let (cleanup, steps) = (&self.writer.cleanup, self.steps);
                let fallback = cleanup.fallback(steps, &manifest);
                if !unchanged.is_empty() && fallback.is_none_or(|step| cleanup.is_still_there(step)) {
                    for (link, entries) in sharing.links(&mut unchanged, encoding, steps, fallback) {
                        jobs.start(entries, Some(link));
                    }
                }
                // An array that only rests between changes must not spoil a file of frozen ones.
                let class = |entry: &Entry<'_>| Reverse(age_of(entry).ilog2());
                unchanged.sort_by_cached_key(class);
                for alike in unchanged.chunk_by(|a, b| class(a) == class(b)) {
                    alike.iter().for_each(|entry| grouper.add(entry.clone(), jobs));
                    grouper.close(jobs);
                }
                self.write_tree(&stored, jobs)
            })?;

        let mut files = Vec::new();
        for Done { file, entries, was_read, damage } in done {
            sharing.note(step, &file, &entries, was_read);
            damage.into_iter().for_each(|(step, cause)| self.writer.cleanup.note_damage(&step, cause));
            files.push(file);
        }
        meter.iter().for_each(Meter::finish);
        Ok(manifest.with_arrays(tree, files))
    }

    /// A snapshot's arrays are hashed one at a time, as they are asked for. Others take one run of `Serialize`.
    fn digests<'l>(&self, leaves: &'l [Leaf<'_>]) -> Result<Box<dyn Iterator<Item = Result<Digest>> + 'l>> {
        if let Reader::Live(_) = self.reader {
            let arrays = Vec::from_iter(leaves.iter().map(|leaf| leaf.array));
            return Ok(Box::new(self.reader.digests(&arrays)?.into_iter().map(Ok)));
        }
        Ok(Box::new(leaves.iter().map(|leaf| Ok(Reader::Fixed.digests(&[leaf.array])?.remove(0)))))
    }

    /// `stored` has each array that is in a file, with the name that it has there and its hash.
    fn write_tree(&self, stored: &[(&Array, &str, u128)], jobs: &FileJobs<'_, '_>) -> Result<FileEntry> {
        let reference = |&(array, name, hash)| {
            let file =
                jobs.file_of(name).ok_or_else(|| Error::invalid("an array was left out of the step"))?;
            Ok((array, Reference { name, file: Some((file, hash)) }))
        };
        let references = stored.iter().map(reference).collect::<Result<Vec<_>>>()?;
        write_checksummed(&self.staging.folder, format!("tree{}.json", self.staging.suffix), |sink| {
            write_with_references(self.tree, self.feed.quiet(), &references, sink).map(drop)
        })
    }
}
