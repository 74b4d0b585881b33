//! Writing an object: in one request if it is small, else in parts that go while the next are being made.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::Mutex;
use treepack_codec::internal::Sink;
use treepack_codec::{Error, Result};

use super::client::Location;
use super::runtime::{Task, run};
use crate::location::Pending;

/// S3 takes up to 10,000 parts of 5 MiB to 5 GiB each; the last may be smaller.
const SMALLEST_PART: u64 = 8 << 20;
const LARGEST_PART: u64 = 5 << 30;
const MOST_PARTS: u64 = 10_000;
/// The bytes of the parts under way, unless two parts are more.
const IN_FLIGHT: usize = 96 << 20;
/// The error that stopped the upload should not wait long for a store that has gone.
const ABORT_PATIENCE: Duration = Duration::from_secs(20);

/// Some stores want all parts of one size, so they grow only where the total is not known.
fn part_len(total: Option<u64>, index: u64) -> u64 {
    total
        .map_or(SMALLEST_PART << (index / 1000).min(9), |total| total.div_ceil(MOST_PARTS).max(SMALLEST_PART))
}

/// Dropping it aborts the upload, and leaves the old object.
pub(crate) struct Upload {
    location: Location,
    may_replace: bool,
    total: Option<u64>,
    part: Vec<u8>,
    parts_sent: u64,
    in_flight: VecDeque<Task<()>>,
    multipart: Option<Box<dyn MultipartUpload>>,
}

fn cannot_write(cause: impl Into<io::Error>) -> Error {
    Error::io("cannot write", cause.into())
}

impl Upload {
    pub fn begin(url: &Path, may_replace: bool) -> Result<Self> {
        let location = Location::of(url).map_err(|cause| Error::io("cannot create", cause))?;
        if location.key.as_ref().is_empty() || url.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::io("cannot create", ErrorKind::IsADirectory.into()));
        }
        let (part, in_flight) = Default::default();
        Ok(Self { location, may_replace, total: None, part, parts_sent: 0, in_flight, multipart: None })
    }

    fn part_len(&self) -> usize {
        part_len(self.total, self.parts_sent).try_into().unwrap_or(usize::MAX)
    }

    fn send_part(&mut self) -> io::Result<()> {
        if self.parts_sent == MOST_PARTS {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.wait_until((IN_FLIGHT / self.part_len()).max(2) - 1)?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => {
                let Location { store, key } = self.location.clone();
                none.insert(run(async move { store.put_multipart(&key).await })?)
            }
        };
        self.in_flight.push_back(Task::start(multipart.put_part(std::mem::take(&mut self.part).into()))?);
        self.parts_sent += 1;
        Ok(())
    }

    fn wait_until(&mut self, most: usize) -> io::Result<()> {
        while self.in_flight.len() > most {
            self.in_flight.pop_front().map_or(Ok(()), |part| part.wait())?;
        }
        Ok(())
    }

    fn put_whole(&mut self) -> io::Result<()> {
        let (Location { store, key }, payload) =
            (self.location.clone(), PutPayload::from(std::mem::take(&mut self.part)));
        let mode = if self.may_replace { PutMode::Overwrite } else { PutMode::Create };
        run(async move {
            let Err(error) = store.put_opts(&key, payload.clone(), mode.clone().into()).await else {
                return Ok(());
            };
            let is_ours = async || {
                store
                    .get(&key)
                    .await
                    .ok()?
                    .bytes()
                    .await
                    .ok()
                    .map(|found| found.iter().eq(payload.iter().flatten()))
            };
            match error {
                object_store::Error::NotImplemented { .. } if store.head(&key).await.is_err() => {
                    store.put(&key, payload).await.map(drop)
                }
                // The request may have worked and its answer have been lost.
                _ if mode == PutMode::Create && is_ours().await == Some(true) => Ok(()),
                _ => Err(error),
            }
        })
    }

    fn complete(&mut self) -> io::Result<()> {
        self.send_part()?;
        self.wait_until(0)?;
        let Location { store, key } = self.location.clone();
        // Completing cannot be made conditional, so this look is the best that can be done.
        if !self.may_replace && run(async move { Ok(store.head(&key).await.is_ok()) })? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let Some(multipart) = self.multipart.take() else { return Ok(()) };
        // Shared, since an interrupt ends the request and drops what it holds.
        let multipart = Arc::new(Mutex::new(multipart));
        let shared = multipart.clone();
        run(async move { shared.lock().await.complete().await.map(drop) }).inspect_err(|_| abort(multipart))
    }
}

/// Its own failure is not the one to report. The parts then wait for the bucket's lifecycle rule.
fn abort(multipart: Arc<Mutex<Box<dyn MultipartUpload>>>) {
    let aborted = async move { multipart.lock().await.abort().await };
    let _ = run(async move { tokio::time::timeout(ABORT_PATIENCE, aborted).await.unwrap_or(Ok(())) });
}

impl Sink for Upload {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.total = Some(bytes);
        if part_len(self.total, 0) > LARGEST_PART {
            Err(cannot_write(ErrorKind::FileTooLarge))
        } else {
            Ok(())
        }
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.part.len() == self.part_len() {
                self.send_part().map_err(cannot_write)?;
                self.part.reserve_exact(self.part_len());
            }
            let room = self.part_len() - self.part.len();
            self.part.extend_from_slice(bytes.split_off(..room.min(bytes.len())).unwrap_or_default());
        }
        Ok(())
    }
}

impl Pending for Upload {
    fn commit(mut self: Box<Self>) -> Result<()> {
        if self.multipart.is_some() { self.complete() } else { self.put_whole() }.map_err(cannot_write)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.in_flight.clear();
        if let Some(multipart) = self.multipart.take() {
            abort(Arc::new(Mutex::new(multipart)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_within_the_limits_of_s3_up_to_five_tebibytes() {
        let sizes = (5 << 20)..=LARGEST_PART;
        for total in [1, 80 << 30, (80 << 30) + 1, 5 << 40] {
            assert!(sizes.contains(&part_len(Some(total), 0)));
            assert!(total.div_ceil(part_len(Some(total), 0)) <= MOST_PARTS);
        }
        assert!((0..MOST_PARTS).all(|index| sizes.contains(&part_len(None, index))));
        assert!((0..MOST_PARTS).map(|index| part_len(None, index)).sum::<u64>() > 5 << 40);
    }
}
