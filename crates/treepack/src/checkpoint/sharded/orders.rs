//! One rank's part of the plan, its writing, and the receipt for that.

use std::io;

use serde::{Deserialize, Serialize};
use treepack_core::parallel::lock;
use treepack_step::{Encoding, Entry, Reader};

use super::group::Rank;
use super::offer::Holdings;
use super::plan::Plan;
use crate::checkpoint::file_jobs::Destination;
use crate::checkpoint::files::is_missing;
use crate::checkpoint::manifest::{ArrayFileEntry, FileEntry, Manifest, Metrics};
use crate::checkpoint::packing::Packing;
use crate::checkpoint::step::Step;
use crate::checkpoint::step_store::Staging;
use crate::checkpoint::writer::{Layout, Writer};
use crate::{Array, Error, ErrorKind, Result};

/// Sharing looks no further back, but for the fallback.
const RECENT_STEPS: usize = 3;

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    names: Vec<String>,
    /// For each name: the piece, which part of it, and of how many.
    parts: Array,
    /// The rank's own files in the steps that it may share with, so that it need read no manifest.
    steps: Vec<(u64, Vec<ArrayFileEntry>)>,
    fallback: Option<u64>,
    may_share: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    files: Vec<ArrayFileEntry>,
    damage: Vec<Damage>,
}

/// In a file of an earlier step.
#[derive(Serialize, Deserialize)]
struct Damage {
    step: u64,
    file: String,
    cause: String,
    is_missing: bool,
}

impl Orders {
    pub fn new(plan: &Plan, rank: usize, steps: &[Step], fallback: Option<&Step>, may_share: bool) -> Self {
        let (names, parts): (_, Vec<_>) = plan.writes_of(rank).unzip();
        let (fallback, recent) = (fallback.map(Step::number), steps.len().saturating_sub(RECENT_STEPS));
        let own = |(_, step): (_, &Step)| {
            let files = step.manifest.array_files().iter().filter(|file| file.rank.unwrap_or(0) == rank);
            (step.number(), files.cloned().collect())
        };
        let steps = steps
            .iter()
            .enumerate()
            .filter(|(index, step)| *index >= recent || Some(step.number()) == fallback);
        Self { names, parts: parts.concat().into(), steps: steps.map(own).collect(), fallback, may_share }
    }

    /// Returns when the rank's files are durable.
    pub fn carry_out(
        self,
        writer: &Writer,
        staging: &Staging,
        step: u64,
        rank: &Rank,
        holdings: &Holdings,
    ) -> Result<Receipt> {
        let earlier = |(number, files)| {
            let manifest = Manifest::now(number, Metrics::default()).with_arrays(FileEntry::default(), files);
            Step { folder: writer.store.step_folder(number), manifest: manifest.into() }
        };
        let steps = Vec::from_iter(self.steps.into_iter().map(earlier));
        let parts = self.parts.into_vec::<u64>()?;
        let part =
            |&[piece, part, parts]: &[u64; 3]| holdings.part(piece as usize, part as usize, parts as usize);
        let parts = parts.as_chunks().0.iter().map(part).collect::<Result<Vec<_>>>()?;

        let mut sharing = lock(&writer.sharing);
        let mut damage =
            Vec::from_iter(sharing.prepare(&steps).into_iter().map(|(step, cause)| (step.clone(), cause)));
        let encoding = if let Layout::Arrays(encoding) = writer.layout { encoding } else { Encoding::Raw };
        let destination = Destination { staging, step, rank: Some(rank.index), encoding };
        let (reader, progress) = (Reader::Fixed, writer.options.settings.progress.clone());
        let packing = Packing { destination, ranks: rank.count, steps: &steps, reader, progress };
        let ((), packed) =
            packing.run(parts.iter().map(|(array, _)| array.byte_len()).sum(), &mut sharing, |packer| {
                for (name, (array, digest)) in self.names.iter().zip(&parts) {
                    packer.add(Entry { name, array, digest: digest.clone() })?;
                }
                packer.finish(steps.iter().find(|step| Some(step.number()) == self.fallback), || {
                    self.may_share
                });
                Ok(())
            })?;
        // Each host has its own view of the folder to sync.
        staging.folder.sync_folder()?;
        damage.extend(packed.damage);
        let describe = |(step, cause): (Step, Error)| Damage {
            step: step.number(),
            file: cause.file().and_then(|file| file.file_name()).unwrap_or_default().to_string_lossy().into(),
            cause: cause.message().to_owned(),
            is_missing: is_missing(&cause),
        };
        Ok(Receipt { files: packed.files, damage: damage.into_iter().map(describe).collect() })
    }
}

impl Receipt {
    /// For rank 0, which takes note of the damage. `steps` are those that the orders were made of.
    pub fn accept(self, writer: &Writer, steps: &[Step]) -> Vec<ArrayFileEntry> {
        for Damage { step, file, cause, is_missing } in self.damage {
            let Some(step) = steps.iter().find(|known| known.number() == step) else { continue };
            let cause = match is_missing {
                true => Error::io(cause, io::ErrorKind::NotFound.into()),
                false => Error::new(ErrorKind::Checksum, cause),
            };
            writer.cleanup.note_damage(step, cause.in_file(Some(step.folder.join(file).path())));
        }
        self.files
    }
}
