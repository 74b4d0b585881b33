//! A step's data, checked and ready to be parsed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_codec::internal::{Document, Input};

use super::folder::{Folder, State};
use super::names::{is_of_a_step, step_name, step_number};
use super::sharded::Shards;
use super::step::Step;
use crate::load::Purpose;
use crate::{Error, LoadOptions, Result};

pub(crate) enum Contents {
    /// With its file. Every byte has been checked.
    Tree(Arc<dyn Input>, PathBuf),
    /// The index and the shards' sizes have been checked. Each piece is checked as it is read.
    Sharded(Shards),
}

impl Contents {
    pub(super) fn of(folder: &Folder, step: &Step, options: &LoadOptions) -> Result<Self> {
        if !step.manifest.shards.is_empty() {
            return Shards::open(folder, step, options).map(Self::Sharded);
        }
        let input = folder.open_checked(&step.path, &step.manifest.main, options, true)?;
        Ok(Self::Tree(input, step.path.join(&step.manifest.main.name)))
    }

    /// For a load that was given a folder, whatever its name.
    pub fn of_folder(path: &Path, options: &LoadOptions) -> Result<Self> {
        let folder = Folder::new(path.to_owned(), None);
        let entries = folder.entries()?;
        let is_a_step = entries.iter().any(|entry| is_of_a_step(&entry.name));
        let state = if is_a_step { folder.state_at(path)? } else { State::Absent };
        let message = match (state, entries.iter().filter_map(|entry| step_number(&entry.name)).max()) {
            (State::Whole(step), _) => return Self::of(&folder, &step, options),
            (State::Damaged(error), _) => return Err(error),
            (State::Absent, Some(newest)) => {
                format!(
                    "this is a folder of checkpoints; give one of its steps, such as {}",
                    step_name(newest)
                )
            }
            (State::Absent, None) => "there is no checkpoint's step here".to_owned(),
        };
        Err(Error::io(message, io::ErrorKind::IsADirectory.into()).in_file(Some(path)))
    }

    pub fn parse(self, options: &LoadOptions, purpose: Purpose, span: &tracing::Span) -> Result<Document> {
        match self {
            Self::Tree(input, file) => options.parse(input, None, Some(&file), purpose, span),
            Self::Sharded(shards) => shards.into_document(&options.settings),
        }
    }
}
