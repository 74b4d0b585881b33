//! Removing steps and leftovers, and setting damaged steps aside. Only the holder of the lock does these.

use std::io;
use std::path::{Path, PathBuf};

use super::folder::{
    Folder, MANIFEST, REMOVED_MANIFEST, SET_ASIDE_PREFIX, State, cannot, is_damage, is_missing, is_of_a_step,
    step_name, step_number,
};
use super::step::Step;
use super::writer::STAGING;
use crate::Result;

/// What a step's folder is renamed to before it is emptied.
const REMOVING_PREFIX: &str = ".treepack-removing-";

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if is_missing(&cause) { Ok(()) } else { Err(cause) })
}

impl Folder {
    /// Clears what a kill has left, and returns the steps that may be removed, in order.
    ///
    /// A link to a step is someone else's step, and is not among them.
    pub fn tidy(&self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for entry in self.entries()?.iter().filter(|entry| entry.is_folder) {
            match step_number(&entry.name) {
                Some(number) => match self.state(number)? {
                    State::Whole(step) => steps.push(step),
                    State::Damaged(_) => {}
                    State::Absent => self.finish_removal(number)?,
                },
                None if entry.name == STAGING || entry.name.starts_with(REMOVING_PREFIX) => {
                    self.clear(&self.path.join(&entry.name))?
                }
                None => {}
            }
        }
        steps.sort_by_key(Step::number);
        Ok(steps)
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
        let renamed = self.storage.rename(&path.join(MANIFEST), &path.join(REMOVED_MANIFEST));
        unless_missing(renamed).map_err(cannot("remove", &path))?;
        self.finish_removal(number)
    }

    /// The manifest stays as long as the folder has the step's name: without it, that is a damaged step.
    fn finish_removal(&self, number: u64) -> Result<()> {
        let path = self.step_path(number);
        let tree = match self.manifest(&path.join(REMOVED_MANIFEST)) {
            Err(error) if is_damage(&error) => return Ok(()),
            manifest => manifest?.tree.name,
        };
        let entries = self.list(&path)?;
        if entries.iter().all(|entry| entry.name == tree || entry.name == REMOVED_MANIFEST) {
            let hidden = self.path.join(format!("{REMOVING_PREFIX}{number}"));
            self.storage.rename(&path, &hidden).map_err(cannot("remove", &path))?;
            return self.sync(&self.path).and_then(|()| self.clear(&hidden));
        }
        if entries.iter().any(|entry| entry.name == tree) {
            self.sync(&path)?;
            self.remove_file(&path.join(tree))?;
        }
        Ok(())
    }

    fn remove_file(&self, file: &Path) -> Result<()> {
        unless_missing(self.storage.remove_file(file)).map_err(cannot("remove", file))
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
        self.storage.rename(&from, &to).map_err(cannot("set the damaged step aside", &from))?;
        self.sync(&self.path).map(|()| to)
    }
}
