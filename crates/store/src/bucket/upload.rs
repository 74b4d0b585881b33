//! Writing an object: in one request if it is small, else in parts that go while the next are being made.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::Mutex;
use treepack_core::io::Sink;
use treepack_core::{Error, Result};

use super::client::Object;
use super::runtime::{Task, run};
use crate::storage::PendingFile;

/// S3 takes up to 10,000 parts of 5 MiB to 5 GiB each; the last may be smaller.
const MIN_PART_LEN: u64 = 8 << 20;
const MAX_PART_LEN: u64 = 5 << 30;
const MAX_PARTS: u64 = 10_000;
/// How many bytes may be on their way at once. Two parts always may.
const IN_FLIGHT: usize = 96 << 20;
/// The error that stopped the upload should not wait long for a store that has gone.
const ABORT_TIMEOUT: Duration = Duration::from_secs(20);

/// Some stores want all parts of one size, so they grow only where the total is not known.
fn part_len(total: Option<u64>, index: u64) -> u64 {
    total.map_or(MIN_PART_LEN << (index / 1000).min(9), |total| total.div_ceil(MAX_PARTS).max(MIN_PART_LEN))
}

/// Dropping it aborts the upload, and leaves the old object.
pub(super) struct Upload {
    object: Object,
    overwrite: bool,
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
    pub fn new(object: Object, overwrite: bool) -> Self {
        let (part, in_flight) = Default::default();
        Self { object, overwrite, total: None, part, parts_sent: 0, in_flight, multipart: None }
    }

    fn part_len(&self) -> usize {
        part_len(self.total, self.parts_sent).try_into().unwrap_or(usize::MAX)
    }

    fn send_part(&mut self) -> io::Result<()> {
        if self.parts_sent == MAX_PARTS {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.wait_until((IN_FLIGHT / self.part_len()).max(2) - 1)?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => {
                let Object { store, key } = self.object.clone();
                none.insert(run(async move { store.put_multipart(&key).await })?)
            }
        };
        self.in_flight.push_back(Task::start(multipart.put_part(std::mem::take(&mut self.part).into()))?);
        self.parts_sent += 1;
        Ok(())
    }

    fn wait_until(&mut self, max_in_flight: usize) -> io::Result<()> {
        while self.in_flight.len() > max_in_flight {
            self.in_flight.pop_front().map_or(Ok(()), |part| part.wait())?;
        }
        Ok(())
    }

    fn put_whole(&mut self) -> io::Result<()> {
        let (Object { store, key }, payload) =
            (self.object.clone(), PutPayload::from(std::mem::take(&mut self.part)));
        let mode = if self.overwrite { PutMode::Overwrite } else { PutMode::Create };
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
        let Object { store, key } = self.object.clone();
        // Completing cannot be made conditional, so this check is the best that can be done.
        if !self.overwrite && run(async move { Ok(store.head(&key).await.is_ok()) })? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let Some(multipart) = self.multipart.take() else { return Ok(()) };
        // Shared, since an interrupt ends the request and drops what it holds.
        let multipart = Arc::new(Mutex::new(multipart));
        let shared = multipart.clone();
        run(async move { shared.lock().await.complete().await.map(drop) }).inspect_err(|_| abort(multipart))
    }
}

/// A failure here is ignored, so as not to hide the first. The bucket's lifecycle rule then removes the parts.
fn abort(multipart: Arc<Mutex<Box<dyn MultipartUpload>>>) {
    let aborted = async move { multipart.lock().await.abort().await };
    let _ = run(async move { tokio::time::timeout(ABORT_TIMEOUT, aborted).await.unwrap_or(Ok(())) });
}

impl Sink for Upload {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.total = Some(bytes);
        if part_len(self.total, 0) > MAX_PART_LEN {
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

impl PendingFile for Upload {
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
        let sizes = (5 << 20)..=MAX_PART_LEN;
        for total in [1, 80 << 30, (80 << 30) + 1, 5 << 40] {
            assert!(sizes.contains(&part_len(Some(total), 0)));
            assert!(total.div_ceil(part_len(Some(total), 0)) <= MAX_PARTS);
        }
        assert!((0..MAX_PARTS).all(|index| sizes.contains(&part_len(None, index))));
        assert!((0..MAX_PARTS).map(|index| part_len(None, index)).sum::<u64>() > 5 << 40);
    }
}
