//! A member's bytes, or a range of them, as a source that checks the member's checksum.

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;
use treepack_core::io::ReadPlan;
use treepack_core::parallel::lock;
use treepack_core::source::{Access, Checksum, Integrity, Source, check_crc};
use treepack_core::{Error, Limits, Result};

use super::inflate::Inflater;
use crate::region::Region;
use crate::spool::{sequential, spool};

const CHUNK: usize = 192 << 10;
/// One for each reader of the member at a time, so that none has to start again.
const MAX_INFLATERS: usize = 8;

/// A range of a member. Checking it also reads the rest of the member, which the checksum covers too.
#[allow(missing_debug_implementations)]
pub struct Content {
    region: Region,
    size: usize,
    is_deflated: bool,
    crc: u32,
    range: Range<usize>,
    inflaters: Mutex<Vec<Inflater>>,
}

impl Content {
    pub(super) fn new(region: Region, size: usize, is_deflated: bool, crc: u32) -> Self {
        Self { region, size, is_deflated, crc, range: 0..size, inflaters: Mutex::default() }
    }

    /// A range of the member, which the caller has checked is inside it.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { region: self.region.clone(), range, inflaters: Mutex::default(), ..*self }
    }

    /// Reads the whole member and checks it.
    pub fn verify(&self) -> Result<()> {
        self.slice(0..0).check(0)
    }

    /// The range as a [`Region`], which can be read in any order. A deflated member is expanded for that.
    ///
    /// With `checks`, the whole member is verified first.
    pub fn unpacked(&self, checks: bool, limits: &Limits) -> Result<Region> {
        if self.is_deflated {
            limits.check_bytes(self.len())?;
        }
        if checks {
            self.verify()?;
        }
        if !self.is_deflated {
            return Ok(self.region.slice(self.range.clone()));
        }
        let mut stream = sequential(self.len() as u64, |offset, out| self.read_at(offset as usize, out));
        let explain =
            |cause: io::Error| cause.downcast().unwrap_or_else(|cause| Error::io("cannot read", cause));
        Region::whole(spool(&mut stream, &explain, &|_| Ok(u64::MAX), limits)?)
    }

    fn read_member(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if !self.is_deflated || out.is_empty() {
            return self.region.read_at(offset.min(self.region.len), out);
        }
        let nearest = {
            let mut kept = lock(&self.inflaters);
            let before = (0..kept.len()).filter(|&index| kept[index].position() <= offset);
            before.max_by_key(|&index| kept[index].position()).map(|index| kept.remove(index))
        };
        let mut inflater = nearest.unwrap_or_else(Inflater::new);
        inflater.read_at(&self.region, offset, out)?;
        if inflater.position() < self.size {
            let mut kept = lock(&self.inflaters);
            kept.insert(0, inflater);
            kept.truncate(MAX_INFLATERS);
        } else {
            inflater.retire();
        }
        Ok(())
    }

    fn hash(&self, range: Range<usize>) -> Result<Hasher> {
        let (mut crc, mut buffer) = (Hasher::new(), vec![0; range.len().min(CHUNK)]);
        for offset in range.clone().step_by(CHUNK) {
            let chunk = &mut buffer[..CHUNK.min(range.end - offset)];
            self.read_member(offset, chunk)?;
            crc.update(chunk);
        }
        Ok(crc)
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        lock(&self.inflaters).drain(..).for_each(Inflater::retire);
    }
}

impl Source for Content {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.region.in_memory(self.range.clone()).filter(|_| !self.is_deflated)?.get(range)
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.read_member(self.range.start + offset, out)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        // Where a range of deflated data is stored is not known, and it is read from its start anyway.
        let stored = if self.is_deflated {
            0..self.region.len
        } else {
            self.range.start + range.start..self.range.start + range.end
        };
        self.region.plan(stored, plan);
    }

    fn access(&self) -> Access<'_> {
        if self.is_deflated { Access::Sequential(CHUNK) } else { Access::Random }
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Checksum(self)
    }
}

impl Checksum for Content {
    fn check(&self, crc: u32) -> Result<()> {
        // Through a copy, whose inflater is not kept.
        let mut whole = self.slice(0..0).hash(0..self.range.start)?;
        whole.combine(&Hasher::new_with_initial_len(crc, self.len() as u64));
        whole.combine(&self.hash(self.range.end..self.size)?);
        check_crc(whole.finalize(), self.crc)
    }
}
