//! Removing steps and leftovers, and setting damaged steps aside. Only the holder of the lock does these.

use std::path::{Path, PathBuf};

use treepack_store::FolderEntry;

use super::files::unless_missing;
use super::folder::{Folder, MOST_MANIFEST_BYTES, State, cannot, is_damage};
use super::names::{
    MANIFEST, REMOVED_MANIFEST, REMOVING_PREFIX, SET_ASIDE_PREFIX, STAGING, is_data_file, is_message,
    is_of_a_step, set_aside_number, step_name, step_number,
};
use super::step::Step;
use crate::Result;

impl Folder {
    /// Clears what a kill has left, and returns the steps that may be removed, in order.
    ///
    /// A link to a step is someone else's step, and is not among them.
    pub fn tidy(&self) -> Result<Vec<Step>> {
        self.survey().map(|(steps, _)| steps)
    }

    /// Like `tidy`, and in a bucket it also removes what failed saves have left before the newest step.
    pub fn tidy_and_sweep(&self) -> Result<Vec<Step>> {
        let (steps, absent) = self.survey()?;
        // With no lock, a later one may be another process's, and about to be committed.
        let is_passed = |number: &u64| steps.last().is_some_and(|newest| *number < newest.number());
        absent.into_iter().filter(is_passed).try_for_each(|number| self.sweep(number, |_| false))?;
        Ok(steps)
    }

    /// The steps, and the numbers of a bucket's folders that have no manifest.
    fn survey(&self) -> Result<(Vec<Step>, Vec<u64>)> {
        let (mut numbers, mut steps, mut absent) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.entries()?.iter().filter(|entry| entry.is_folder) {
            numbers.extend(step_number(&entry.name));
            if entry.name == STAGING || entry.name.starts_with(REMOVING_PREFIX) {
                self.clear(&self.path.join(&entry.name))?;
            }
        }
        numbers.sort_unstable();
        for (state, number) in self.each(&numbers, |&number| self.state(number))?.into_iter().zip(numbers) {
            match state {
                State::Whole(step) => steps.push(step),
                State::Damaged(_) => {}
                State::Absent if self.storage.has_renames() => self.finish_removal(number)?,
                State::Absent => absent.push(number),
            }
        }
        Ok((steps, absent))
    }

    /// Clears the folders of the sharded saves that have failed. No rank may still be waiting in one.
    pub fn clear_rounds(&self) -> Result<()> {
        let is_of_a_round =
            |entry: &FolderEntry| entry.is_folder && entry.name.starts_with(&format!("{STAGING}-"));
        self.entries()?
            .into_iter()
            .filter(is_of_a_round)
            .try_for_each(|entry| self.clear(&self.path.join(entry.name)))
    }

    /// In a bucket: removes what tries at this step have left. The data stays if one of them was set aside.
    pub fn sweep(&self, number: u64, is_kept: impl Fn(&str) -> bool) -> Result<()> {
        let is_set_aside = self.entries()?.iter().any(|entry| set_aside_number(&entry.name) == Some(number));
        let is_left =
            |name: &str| is_message(name) || (is_data_file(name) && !is_set_aside && !is_kept(name));
        self.remove_files(&self.step_path(number), is_left)
    }

    /// Removes a hidden folder of ours. It stays if someone else has put a file in it.
    pub fn clear(&self, folder: &Path) -> Result<()> {
        let Some(entries) = self.list_unless_missing(folder)? else { return Ok(()) };
        let (ours, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_of_a_step(&entry.name));
        ours.iter().try_for_each(|entry| self.remove_file(&folder.join(&entry.name)))?;
        if others.is_empty() {
            self.storage.remove_folder(folder).map_err(cannot("remove", folder))
        } else {
            Ok(())
        }
    }

    /// The step is gone for good before any of its bytes are.
    pub fn remove(&self, number: u64) -> Result<()> {
        let path = self.step_path(number);
        if !self.storage.has_renames() {
            let State::Whole(step) = self.state(number)? else { return Ok(()) };
            self.remove_file(&path.join(MANIFEST))?;
            return self.remove_files(&path, |name| step.manifest.has_file(name));
        }
        let renamed = self.storage.rename(&path.join(MANIFEST), &path.join(REMOVED_MANIFEST));
        unless_missing(renamed).map_err(cannot("remove", &path))?;
        self.finish_removal(number)
    }

    /// The manifest stays as long as the folder has the step's name: without it, that is a damaged step.
    fn finish_removal(&self, number: u64) -> Result<()> {
        let path = self.step_path(number);
        let manifest = match self.manifest(&path.join(REMOVED_MANIFEST)) {
            Err(error) if is_damage(&error) => return Ok(()),
            manifest => manifest?,
        };
        let entries = self.list(&path)?;
        if entries.iter().all(|entry| manifest.has_file(&entry.name) || entry.name == REMOVED_MANIFEST) {
            let hidden = self.path.join(format!("{REMOVING_PREFIX}{number}"));
            self.storage.rename(&path, &hidden).map_err(cannot("remove", &path))?;
            return self.sync(&self.path).and_then(|()| self.clear(&hidden));
        }
        if entries.iter().any(|entry| manifest.has_file(&entry.name)) {
            self.sync(&path)?;
            self.remove_files(&path, |name| manifest.has_file(name))?;
        }
        Ok(())
    }

    /// Moves a damaged step out of the way, and returns where it is. One that has only others' files stays.
    pub fn set_aside(&self, number: u64) -> Result<PathBuf> {
        let (from, base) = (self.step_path(number), format!("{SET_ASIDE_PREFIX}{}", step_name(number)));
        let inside = self.list_unless_missing(&from)?.unwrap_or_default();
        if !inside.is_empty() && !inside.iter().any(|entry| is_of_a_step(&entry.name)) {
            return Ok(from);
        }
        let (entries, mut names) = (
            self.entries()?,
            std::iter::once(base.clone()).chain((2u64..).map(|count| format!("{base}-{count}"))),
        );
        let to = self
            .path
            .join(names.find(|name| entries.iter().all(|entry| entry.name != *name)).unwrap_or_default());
        if !self.storage.has_renames() {
            // Only the manifest moves, since a move is a copy.
            self.write_file(&to.join(MANIFEST), &self.read_file(&from.join(MANIFEST), MOST_MANIFEST_BYTES)?)?;
            return self.remove_file(&from.join(MANIFEST)).map(|()| from);
        }
        self.storage.rename(&from, &to).map_err(cannot("set the damaged step aside", &from))?;
        self.sync(&self.path).map(|()| to)
    }
}
