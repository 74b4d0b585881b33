//! Choosing the files that a step takes from an earlier one, in place of writing them again.
//!
//! Sharing must not weaken the fallback, so a step never takes a file that the newest other kept step has. Nor must it
//! carry damage forward, so shared files are read back.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use treepack_core::source::read_in_order;
use treepack_step::{ArrayFile, Encoding, Entry, header_hash};
use treepack_store::{Location, Region, WriteMode, map_requests};

use super::files::is_damage;
use super::manifest::ArrayFileEntry;
use super::step::Step;
use crate::{Error, Result};

/// Each save reads back one in this many of the bytes that it shares.
const READ_BACK_SHARE: u64 = 16;
/// Arrays that stop changing one at a time would each keep a file. Past this many, the smallest are written again.
const MAX_LINKS: usize = 192;

/// The name and the hash of each of a file's arrays.
type Table = Arc<[(String, u128)]>;

/// What a manager remembers from one save to the next. Losing it only costs reads.
#[derive(Default)]
pub(super) struct Sharing {
    /// By the file's hash.
    tables: HashMap<u128, Table>,
    /// The step whose save last read a file back, by the file's identity.
    read_at: HashMap<(u64, u128), u64>,
    /// For how many saves each array had not changed, at the last.
    ages: HashMap<String, u32>,
}

/// A file of an earlier step that has just what the new step would write.
pub(super) struct Link {
    pub donor: Step,
    pub file: ArrayFileEntry,
    pub reads_back: bool,
}

impl Link {
    pub fn source(&self) -> Location {
        self.donor.folder.join(&self.file.name)
    }
}

impl Sharing {
    /// Reads the headers of the two newest steps, unless they are known. Returns the damage that it meets.
    ///
    /// A file whose header cannot be read is not shared, so its arrays are written again.
    pub fn prepare<'s>(&mut self, steps: &'s [Step]) -> Vec<(&'s Step, Error)> {
        let files = steps.iter().rev().take(3).flat_map(|step| step.manifest.array_files());
        let (identities, hashes): (HashSet<_>, HashSet<_>) =
            files.map(|file| (file.identity(), file.hash)).unzip();
        self.tables.retain(|hash, _| hashes.contains(hash));
        self.read_at.retain(|identity, _| identities.contains(identity));
        let mut damage = Vec::new();
        for step in steps.iter().rev().take(2) {
            let unread =
                step.manifest.array_files().iter().filter(|file| !self.tables.contains_key(&file.hash));
            let read = |file: &&ArrayFileEntry| {
                let opened = ArrayFile::open(&step.folder.join(&file.name), Some(file.summary()), true);
                Ok(opened.map(|opened| (file.hash, opened.hashes().into())))
            };
            for table in map_requests(&step.folder, &Vec::from_iter(unread), read).into_iter().flatten() {
                match table {
                    Ok(table) => self.tables.extend([table]),
                    Err(cause) => damage.extend(is_damage(&cause).then_some((step, cause))),
                }
            }
        }
        damage
    }

    /// Starts a save after `steps`. The result says for how many saves an array has not changed.
    pub fn ages(&mut self, steps: &[Step]) -> impl Fn(&Entry<'_>) -> u32 + use<> {
        let hashes_in = |step: Option<&Step>| {
            let tables = step.map(|step| self.tables_of(step)).unwrap_or_default();
            HashMap::<_, _>::from_iter(tables.iter().flat_map(|(_, table)| table.iter().cloned()))
        };
        let [previous, older] = [0, 1].map(|back| hashes_in(steps.iter().nth_back(back)));
        let ages = std::mem::take(&mut self.ages);
        move |entry| {
            let is_in = |hashes: &HashMap<String, u128>| hashes.get(entry.name) == Some(&entry.digest.hash);
            let before = ages.get(entry.name).copied().unwrap_or(is_in(&older).into());
            if is_in(&previous) { before.saturating_add(1) } else { 0 }
        }
    }

    pub fn note_age(&mut self, entry: &Entry<'_>, age: u32) {
        self.ages.insert(entry.name.to_owned(), age);
    }

    /// Takes out of `unchanged` the arrays of each file that can be shared. `steps` are the newest, in order, and
    /// `fallback` is the newest that stays beside the new one.
    pub fn links<'a>(
        &self,
        unchanged: &mut Vec<Entry<'a>>,
        encoding: Encoding,
        steps: &[Step],
        fallback: Option<&Step>,
    ) -> Vec<(Link, Vec<Entry<'a>>)> {
        let is_fallback = |step: &&Step| fallback.is_some_and(|fallback| fallback.number() == step.number());
        let Some(donor) = steps.iter().rfind(|step| !is_fallback(step)) else {
            return Vec::new();
        };
        let held = fallback.iter().flat_map(|step| step.manifest.array_files()).map(ArrayFileEntry::identity);
        let held = HashSet::<_>::from_iter(held);
        let by_name = HashMap::<_, _>::from_iter(unchanged.iter().map(|entry| (entry.name, entry)));
        let link = |(file, table): (&ArrayFileEntry, Table)| {
            let entries = table.iter().map(|(name, _)| by_name.get(&**name).copied().cloned());
            let entries = entries.collect::<Option<Vec<_>>>()?;
            let is_same =
                !held.contains(&file.identity()) && header_hash(&entries, encoding).ok()? == file.hash;
            is_same.then(|| (Link { donor: donor.clone(), file: file.clone(), reads_back: true }, entries))
        };
        let mut links = Vec::from_iter(self.tables_of(donor).into_iter().filter_map(link));
        links.sort_by_key(|(link, _)| Reverse(link.file.bytes));
        links.truncate(MAX_LINKS);
        // With no fallback, every link is read back.
        if fallback.is_some() {
            self.take_turns(&mut links);
        }
        let linked =
            HashSet::<_>::from_iter(links.iter().flat_map(|(_, entries)| entries).map(|entry| entry.name));
        unchanged.retain(|entry| !linked.contains(entry.name));
        links
    }

    /// Leaves to be read back those that never have been, and a part of the others, the longest unread first.
    fn take_turns<T>(&self, links: &mut [(Link, T)]) {
        let read_at = |link: &Link| self.read_at.get(&link.file.identity());
        links.sort_by_key(|(link, _)| read_at(link));
        let mut left = links.iter().map(|(link, _)| link.file.bytes).sum::<u64>().div_ceil(READ_BACK_SHARE);
        for (link, _) in links {
            link.reads_back = left > 0 || read_at(link).is_none();
            left = left.saturating_sub(link.file.bytes);
        }
    }

    /// Notes a file of the new step. `was_read` says that it has passed a read-back.
    pub fn note(&mut self, step: u64, file: &ArrayFileEntry, entries: &[Entry<'_>], was_read: bool) {
        let table = || entries.iter().map(|entry| (entry.name.to_owned(), entry.digest.hash)).collect();
        self.tables.entry(file.hash).or_insert_with(table);
        self.read_at.extend(was_read.then_some((file.identity(), step)));
    }

    fn tables_of<'s>(&self, step: &'s Step) -> Vec<(&'s ArrayFileEntry, Table)> {
        let files = step.manifest.array_files().iter();
        files.filter_map(|file| Some((file, self.tables.get(&file.hash)?.clone()))).collect()
    }
}

/// Gives `newest` its own copy of each file that it shares with `fallback`, as it may once later steps are removed.
pub(super) fn separate(newest: &Step, fallback: &Step) -> Result<()> {
    let held = HashSet::<_>::from_iter(fallback.manifest.array_files().iter().map(ArrayFileEntry::identity));
    for file in newest.manifest.array_files().iter().filter(|file| held.contains(&file.identity())) {
        let location = newest.folder.join(&file.name);
        let old = Region::whole(location.open(None)?)?;
        let mut copy = location.create(WriteMode::Atomic { sync: true, overwrite: true })?;
        let copied =
            copy.reserve(old.len as u64).and_then(|()| read_in_order(&old, |bytes| copy.write(bytes)));
        copied.and_then(|()| copy.commit()).map_err(|error| error.in_file(Some(location.path())))?;
    }
    Ok(())
}
