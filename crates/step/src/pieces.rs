//! The files of a step that several ranks have written. A piece is found by its rank and its name.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use treepack_core::io::ReadPlan;
use treepack_core::parallel::lock;
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::text::Excerpt;
use treepack_core::{Error, Result};
use treepack_store::{Location, map_requests};

use crate::blocks::BLOCK;
use crate::header::Summary;
use crate::source::{Blocks, LazyFile, blames_the_step};

/// A rank, its piece's name and size, and which bytes of that.
type PieceRead = (usize, String, usize, Range<usize>);

/// No file is opened until a piece of its rank is read, or it is asked to be.
pub struct RankFiles {
    folder: Location,
    by_rank: HashMap<usize, Vec<Arc<LazyFile>>>,
    checks: bool,
    /// The first read that met damage.
    damaged: Mutex<Option<PieceRead>>,
}

impl RankFiles {
    /// Each file comes with its rank, its name and what the manifest keeps of it.
    pub fn new<'a>(
        folder: &Location,
        files: impl Iterator<Item = (usize, &'a str, Summary)>,
        checks: bool,
    ) -> Arc<Self> {
        let mut by_rank = HashMap::<_, Vec<_>>::new();
        for (rank, name, summary) in files {
            by_rank.entry(rank).or_default().push(Arc::new(LazyFile::new(
                folder.join(name),
                Some(summary),
                checks,
            )));
        }
        Arc::new(Self { folder: folder.clone(), by_rank, checks, damaged: Mutex::default() })
    }

    /// Opens every file and checks its size. On a disk, they then stay readable if the step is removed.
    pub fn hold(&self) -> Result<()> {
        self.by_rank.values().flatten().try_for_each(|file| file.hold())
    }

    /// Reads the headers of these ranks' files, at once if they are remote. A failure is left for the reads to report.
    pub fn open(&self, ranks: impl Iterator<Item = usize>) {
        let files = ranks.filter_map(|rank| self.by_rank.get(&rank)).flatten().filter(|file| !file.is_open());
        if self.folder.is_remote() {
            let _ = map_requests(&self.folder, &Vec::from_iter(files), |file| file.get().map(drop));
        }
    }

    /// The piece's bytes, unread.
    pub fn piece(self: &Arc<Self>, rank: usize, name: String, len: usize) -> Arc<dyn Source> {
        Arc::new(Piece { files: self.clone(), rank, name, len, blocks: OnceLock::new() })
    }

    /// Fails as the first read that met damage did, whatever has become of that error.
    pub fn check_reads(self: &Arc<Self>) -> Result<()> {
        let Some((rank, name, len, range)) = lock(&self.damaged).clone() else { return Ok(()) };
        self.piece(rank, name, len).with_bytes(range, |_| ())
    }
}

struct Piece {
    files: Arc<RankFiles>,
    rank: usize,
    name: String,
    len: usize,
    blocks: OnceLock<Blocks>,
}

impl Piece {
    fn blocks(&self) -> Result<&Blocks> {
        if let Some(blocks) = self.blocks.get() {
            return Ok(blocks);
        }
        // It may be in a file that is whole, even if another is not.
        let mut failure = None;
        for file in self.files.by_rank.get(&self.rank).into_iter().flatten() {
            let found = file.get().map_err(|error| _ = failure.get_or_insert(error));
            if let Some(hash) = found.ok().and_then(|found| found.hash_of(&self.name)) {
                return Ok(self
                    .blocks
                    .get_or_init(|| Blocks::new(file.clone(), self.name.clone(), self.len, hash)));
            }
        }
        Err(failure.unwrap_or_else(|| {
            Error::malformed(format_args!(
                "no file of rank {} has the piece {}",
                self.rank,
                Excerpt(&self.name)
            ))
        }))
    }
}

impl Source for Piece {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.blocks().and_then(|blocks| blocks.read_at(offset, out)).inspect_err(|error| {
            if blames_the_step(error) {
                let read = (self.rank, self.name.clone(), self.len, offset..offset + out.len());
                lock(&self.files.damaged).get_or_insert(read);
            }
        })
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.files.checks { Integrity::EachRead } else { Integrity::Unchecked }
    }

    fn access(&self) -> Access<'_> {
        Access::Blocks(BLOCK)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.blocks().iter().for_each(|blocks| blocks.plan(range.clone(), plan));
    }
}
