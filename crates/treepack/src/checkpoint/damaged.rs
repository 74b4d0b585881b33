//! What a manager has found to be damaged.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use super::files::is_missing;
use super::step::Step;
use crate::Error;

pub(super) type SharedDamaged = Arc<Mutex<Damaged>>;

#[derive(Default)]
pub(super) struct Damaged {
    steps: HashSet<u64>,
    /// The identities of files of arrays. Every step that shares one is damaged too.
    files: HashSet<(u64, u128)>,
    /// How often damage has been met.
    pub count: usize,
}

impl Damaged {
    /// `cause` names the file.
    pub fn insert(&mut self, step: &Step, cause: &Error) {
        // The other links to a file that is missing are as good as they were.
        let path = cause.file().filter(|_| !is_missing(cause));
        let file = step
            .manifest
            .array_files()
            .iter()
            .find(|file| path.is_some_and(|path| path.ends_with(&file.name)));
        self.files.extend(file.map(|file| file.identity()));
        self.steps.insert(step.number());
        self.count += 1;
    }

    pub fn contains(&self, step: &Step) -> bool {
        self.steps.contains(&step.number())
            || (!self.files.is_empty()
                && step.manifest.array_files().iter().any(|file| self.files.contains(&file.identity())))
    }

    /// For a number that has been saved again.
    pub fn remove(&mut self, number: u64) {
        self.steps.remove(&number);
        self.files.retain(|&(written_at, _)| written_at != number);
    }
}
