//! A step's data, checked and ready to be parsed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use treepack_codec::format::Document;
use treepack_core::io::Input;
use treepack_store::Location;

use super::files::open_checked;
use super::names::{is_step_file, step_name, step_number};
use super::sharded::Shards;
use super::step::Step;
use super::step_store::{self, State};
use crate::load::Purpose;
use crate::{Error, LoadOptions, Result};

pub(crate) enum Contents {
    /// The tree's bytes and its path. Every byte has been checked.
    Tree(Arc<dyn Input>, PathBuf),
    /// The index and the shards' sizes have been checked. Each piece is checked as it is read.
    Sharded(Shards),
}

impl Contents {
    pub(super) fn of(step: &Step, options: &LoadOptions) -> Result<Self> {
        if step.manifest.is_sharded() {
            return Shards::open(step, options).map(Self::Sharded);
        }
        let input = open_checked(&step.folder, &step.manifest.main, options, true)?;
        Ok(Self::Tree(input, step.path().join(&step.manifest.main.name)))
    }

    /// For a load that was given a folder. The folder need not be named like a step.
    pub fn of_folder(folder: &Location, options: &LoadOptions) -> Result<Self> {
        let entries = folder.list()?;
        let is_a_step = entries.iter().any(|entry| is_step_file(&entry.name));
        let state =
            if is_a_step { step_store::open(folder.clone()).state_at(folder)? } else { State::Absent };
        let message = match (state, entries.iter().filter_map(|entry| step_number(&entry.name)).max()) {
            (State::Whole(step), _) => return Self::of(&step, options),
            (State::Damaged(error), _) => return Err(error),
            (State::Absent, Some(newest)) => {
                format!(
                    "this is a folder of checkpoints; give one of its steps, such as {}",
                    step_name(newest)
                )
            }
            (State::Absent, None) => "there is no checkpoint's step here".to_owned(),
        };
        Err(Error::io(message, io::ErrorKind::IsADirectory.into()).in_file(Some(folder.path())))
    }

    pub fn parse(self, options: &LoadOptions, purpose: Purpose, span: &tracing::Span) -> Result<Document> {
        match self {
            Self::Tree(input, file) => options.parse(input, None, Some(&file), purpose, span),
            Self::Sharded(shards) => shards.into_document(&options.settings),
        }
    }
}
