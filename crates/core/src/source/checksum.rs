//! Checking an array that is read in chunks against the checksum of the whole.

use crc32fast::Hasher;

use super::Source;
use crate::error::{Error, ErrorKind, Result};

/// The one error for damaged data.
pub fn check_crc(found: u32, saved: u32) -> Result<()> {
    if found == saved {
        return Ok(());
    }
    let message = format!("the data is damaged: its checksum is {found:08x}, but {saved:08x} was saved");
    Err(Error::new(ErrorKind::Checksum, message))
}

/// Joins the checksums of an array's chunks, which arrive in order.
#[derive(Default)]
pub struct RunningChecksum(Option<Hasher>);

impl RunningChecksum {
    /// Takes the chunk of `source` that ends at `end`. After the last one, checks the whole and returns its CRC-32.
    pub fn add(&mut self, chunk: Hasher, source: &dyn Source, end: usize) -> Result<Option<u32>> {
        match &mut self.0 {
            Some(so_far) => so_far.combine(&chunk),
            None => self.0 = Some(chunk),
        }
        let whole = self.0.take_if(|_| end == source.len()).map(Hasher::finalize);
        whole.map_or(Ok(()), |crc| source.check(crc))?;
        Ok(whole)
    }
}
