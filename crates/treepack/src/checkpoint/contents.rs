//! A step's data, checked and ready to be parsed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use treepack_codec::format::{Document, byte_array};
use treepack_core::io::Input;
use treepack_step::{ArrayFiles, Wanted};
use treepack_store::{HEAD_LEN, Location, Region};

use super::files::open_checked;
use super::manifest::{ArrayFileEntry, Manifest};
use super::names::{MANIFEST, is_array_file, is_step_file, is_tree_file, step_name, step_number};
use super::sharded::{Opened, Reads, Shards, open_index};
use super::step::Step;
use super::step_store::{self, State};
use crate::formats::row_starting;
use crate::load::Purpose;
use crate::{Error, LoadOptions, Result};

pub(crate) enum Contents {
    /// The tree's bytes and its path. Every byte has been checked.
    Tree(Arc<dyn Input>, PathBuf),
    /// A tree that may refer to arrays in the files beside it. Each block of those is checked as it is read.
    WithArrays {
        tree: Arc<dyn Input>,
        path: PathBuf,
        folder: Location,
        /// `None` if there is no manifest to read. The tree's own hashes then vouch for the arrays.
        files: Option<Vec<ArrayFileEntry>>,
    },
    /// The index has been checked, and every file is there. Each block of those is checked as it is read.
    Sharded(Opened),
    /// The same for manifest 2.
    Version2(Shards),
}

/// What is still to be checked of a step whose tree has been parsed.
pub(crate) enum Unread {
    Arrays(Wanted),
    Pieces(Arc<Reads>),
    Version2,
}

impl Contents {
    pub(super) fn of(step: &Step, options: &LoadOptions) -> Result<Self> {
        if !step.manifest.shards.is_empty() {
            return Shards::open(step, options).map(Self::Version2);
        }
        let input = open_checked(&step.folder, &step.manifest.main, options, true)?;
        if step.manifest.is_sharded() {
            let text = byte_array(Region::whole(input)?)?.into_bytes()?;
            return open_index(step, text, options).map(Self::Sharded);
        }
        let (path, folder) = (step.path().join(&step.manifest.main.name), step.folder.clone());
        Ok(match step.manifest.arrays.clone() {
            None => Self::Tree(input, path),
            files => Self::WithArrays { tree: input, path, folder, files },
        })
    }

    /// For a load that was given a file, if that is JSON and is named like a step's tree.
    ///
    /// A manifest that lists it with files of arrays vouches for it. A tree in one file is an ordinary document.
    pub fn of_tree_file(
        file: &Location,
        tree: &Arc<dyn Input>,
        options: &LoadOptions,
    ) -> Option<Result<Self>> {
        let (path, head) = (file.path(), &mut [0; HEAD_LEN]);
        let name = path.file_name()?.to_str().filter(|name| is_tree_file(name))?;
        if row_starting(tree.head(head).ok()?).is_some() {
            return None;
        }
        let folder = Location::new(file.storage().clone(), path.parent()?);
        let manifest =
            (!options.settings.skip_checksums).then(|| Manifest::read(&folder.join(MANIFEST)).ok()).flatten();
        Some(match manifest.filter(|manifest| manifest.arrays.is_some() && manifest.main.name == name) {
            Some(manifest) => Self::of(&Step { folder, manifest: manifest.into() }, options),
            None => Ok(Self::WithArrays { tree: tree.clone(), path: path.to_owned(), folder, files: None }),
        })
    }

    /// For a load that was given a folder. The folder need not be named like a step.
    pub fn of_folder(folder: &Location, options: &LoadOptions) -> Result<Self> {
        Self::of(&step_in(folder)?, options)
    }

    /// The tree, and those of its arrays that are in files of their own.
    pub fn parse(
        self,
        options: &LoadOptions,
        purpose: Purpose,
        span: &tracing::Span,
    ) -> Result<(Document, Unread)> {
        let settings = &options.settings;
        let document = match self {
            Self::Tree(input, file) => options.parse(input, None, Some(&file), purpose, span),
            Self::Version2(shards) => return Ok((shards.into_document(settings)?, Unread::Version2)),
            Self::Sharded(opened) => {
                opened.hold(options, purpose)?;
                return opened
                    .into_document(options)
                    .map(|(document, reads)| (document, Unread::Pieces(reads)));
            }
            Self::WithArrays { tree, path, folder, files } => {
                let lookup = |name: &str| match &files {
                    Some(files) => {
                        files.iter().find(|file| file.name == name).map(|file| Some(file.summary()))
                    }
                    None => is_array_file(name).then_some(None),
                };
                let mut arrays = ArrayFiles::new(&folder, &lookup, !settings.skip_checksums);
                let bytes =
                    files.iter().flatten().fold(tree.size(), |sum, file| sum.saturating_add(file.bytes));
                let will_load = options.will_load(purpose);
                let document =
                    Document::parse_with(tree, None, Some(&path), settings, will_load, Some(&mut arrays))?;
                span.record("bytes", bytes).record("array_bytes", document.array_bytes());
                return Ok((document, Unread::Arrays(arrays.into_wanted())));
            }
        };
        document.map(|document| (document, Unread::Arrays(Wanted::default())))
    }

    /// For a load that has no other step to go back to.
    pub fn into_document(
        self,
        options: &LoadOptions,
        purpose: Purpose,
        span: &tracing::Span,
    ) -> Result<Document> {
        match self.parse(options, purpose, span)? {
            (document, Unread::Arrays(arrays)) => arrays.open().map(|()| document),
            (document, _) => Ok(document),
        }
    }
}

/// Whether the error says that a folder is no step at all, and so may be another tool's. A damaged step is one.
pub fn is_no_step(error: &Error) -> bool {
    error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::IsADirectory)
}

/// The step that this folder is.
pub(super) fn step_in(folder: &Location) -> Result<Step> {
    let entries = folder.list()?;
    let is_a_step = entries.iter().any(|entry| is_step_file(&entry.name));
    let state = if is_a_step { step_store::open(folder.clone()).state_at(folder)? } else { State::Absent };
    let message = match (state, entries.iter().filter_map(|entry| step_number(&entry.name)).max()) {
        (State::Whole(step), _) => return Ok(step),
        (State::Damaged(error), _) => return Err(error),
        (State::Absent, Some(newest)) => {
            format!("this is a folder of checkpoints; give one of its steps, such as {}", step_name(newest))
        }
        (State::Absent, None) => "there is no checkpoint's step here".to_owned(),
    };
    Err(Error::io(message, io::ErrorKind::IsADirectory.into()).in_file(Some(folder.path())))
}
