//! Writing an object: in one request if it is small, else in parts that go while the next are being made.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt, PutMode, PutPayload};
use treepack_core::io::Sink;
use treepack_core::{Error, Result};

use super::client::Object;
use super::failure::Failure;
use super::retry::{Attempt, Pace};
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
/// A smaller request says nothing of the link's speed.
const MIN_UPLOAD: usize = 256 << 10;

/// Cloudflare's R2 wants all parts but the last of one size. Where nothing is known of the total, they hold 312 GiB.
fn part_len(total: Option<u64>) -> u64 {
    total.map_or(4 * MIN_PART_LEN, |total| total.div_ceil(MAX_PARTS).max(MIN_PART_LEN))
}

/// Dropping it aborts the upload, and leaves the old object.
pub(super) struct Upload {
    object: Object,
    overwrite: bool,
    part_len: usize,
    part: Vec<u8>,
    bytes: u64,
    in_flight: VecDeque<Task<PartId>>,
    sent: Vec<PartId>,
    id: Option<MultipartId>,
    /// Holds the id while there is one, so that the parts can be found after a kill.
    note: Option<Object>,
}

fn cannot_write(cause: impl Into<io::Error>) -> Error {
    Error::io("cannot write", cause.into())
}

impl Upload {
    pub fn new(object: Object, overwrite: bool, note: Option<Object>) -> Self {
        let (part, in_flight, sent) = Default::default();
        Self {
            object,
            overwrite,
            part_len: part_len(None) as usize,
            part,
            bytes: 0,
            in_flight,
            sent,
            id: None,
            note,
        }
    }

    /// An upload whose answer is lost has no parts, and so costs nothing.
    fn start(&mut self) -> io::Result<MultipartId> {
        let create = async |Attempt { store, key, .. }| Ok(store.create_multipart(&key).await?);
        let id = self.id.insert(run(self.object.clone().request(Pace::Quick, create))?).clone();
        if let Some(note) = self.note.clone() {
            let payload = PutPayload::from(id.clone());
            run(note.request(Pace::Quick, move |attempt| put(attempt, payload.clone(), true)))?;
        }
        Ok(id)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let index = self.sent.len() + self.in_flight.len();
        if index as u64 == MAX_PARTS {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.wait_until((IN_FLIGHT / self.part_len).max(2) - 1)?;
        let id = self.id.clone().map_or_else(|| self.start(), Ok)?;
        let payload = PutPayload::from(std::mem::take(&mut self.part));
        let send = move |Attempt { store, key, .. }| {
            let (id, payload) = (id.clone(), payload.clone());
            async move { Ok(store.put_part(&key, &id, index, payload).await?) }
        };
        self.in_flight.push_back(Task::start(self.object.clone().request(Pace::Upload, send))?);
        Ok(())
    }

    fn wait_until(&mut self, max_in_flight: usize) -> io::Result<()> {
        while self.in_flight.len() > max_in_flight {
            self.sent.extend(self.in_flight.pop_front().map(|part| part.wait()).transpose()?);
        }
        Ok(())
    }

    fn put_whole(&mut self) -> io::Result<()> {
        let pace = if self.part.len() < MIN_UPLOAD { Pace::Quick } else { Pace::Upload };
        let (payload, overwrite) = (PutPayload::from(std::mem::take(&mut self.part)), self.overwrite);
        run(self.object.clone().request(pace, move |attempt| put(attempt, payload.clone(), overwrite)))
    }

    fn complete(&mut self) -> io::Result<()> {
        self.send_part()?;
        self.wait_until(0)?;
        let old = run(self.object.clone().request(Pace::Quick, async |attempt| version(&attempt).await))?;
        // Completing cannot be made conditional, so this check is the best that can be done.
        if !self.overwrite && old.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let (id, parts, bytes) =
            (self.id.clone().unwrap_or_default(), std::mem::take(&mut self.sent), self.bytes);
        let complete = move |attempt: Attempt| {
            let (id, parts, old) = (id.clone(), parts.clone(), old.clone());
            async move {
                let Err(error) = attempt.store.complete_multipart(&attempt.key, &id, parts).await else {
                    return Ok(());
                };
                // The upload is gone if an earlier try has completed it.
                let new = if attempt.is_retry { version(&attempt).await? } else { None };
                if new != old && new.is_some_and(|(size, _)| size == bytes) {
                    Ok(())
                } else {
                    Err(error.into())
                }
            }
        };
        run(self.object.clone().request(Pace::Slow, complete))?;
        self.id = None;
        // A writer need not be allowed to delete.
        let _ = self.note.take().map(|note| run(delete(note)));
        Ok(())
    }
}

pub(super) async fn delete(object: Object) -> Result<(), Failure> {
    object.request(Pace::Quick, async |Attempt { store, key, .. }| Ok(store.delete(&key).await?)).await
}

async fn abort(object: Object, id: MultipartId) -> Result<(), Failure> {
    let send = move |Attempt { store, key, .. }| {
        let id = id.clone();
        async move { Ok(store.abort_multipart(&key, &id).await?) }
    };
    object.request(Pace::Quick, send).await
}

/// Aborts the upload of `object` that a killed process has left, whose id is in `note`.
pub(super) async fn abort_noted(object: Object, note: Object) -> Result<(), Failure> {
    let read = async |Attempt { store, key, .. }| Ok(store.get(&key).await?.bytes().await?);
    let id = note.request(Pace::Quick, read).await?;
    abort(object, String::from_utf8_lossy(&id).into_owned()).await
}

/// The size and the tag of the object that is there now. A writer need not be allowed to ask.
async fn version(Attempt { store, key, .. }: &Attempt) -> Result<Option<(u64, Option<String>)>, Failure> {
    match store.head(key).await.map_err(Failure::from) {
        Ok(found) => Ok(Some((found.size, found.e_tag))),
        Err(failure) if failure.is_transient => Err(failure),
        Err(_) => Ok(None),
    }
}

async fn put(attempt: Attempt, payload: PutPayload, overwrite: bool) -> Result<(), Failure> {
    let (Attempt { store, key, .. }, mode) =
        (&attempt, if overwrite { PutMode::Overwrite } else { PutMode::Create });
    match store.put_opts(key, payload.clone(), mode.into()).await {
        Ok(_) => Ok(()),
        Err(object_store::Error::NotImplemented { .. }) if version(&attempt).await?.is_none() => {
            Ok(store.put(key, payload).await.map(drop)?)
        }
        Err(error) if overwrite => Err(error.into()),
        // This request or an earlier one may have worked, and its answer have been lost.
        Err(error) => match async { store.get(key).await?.bytes().await }.await.map_err(Failure::from) {
            Ok(found) if found.iter().eq(payload.iter().flatten()) => Ok(()),
            Err(failure) if failure.is_transient && attempt.is_retry => Err(failure),
            _ => Err(error.into()),
        },
    }
}

impl Sink for Upload {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.expect_at_most(bytes);
        if self.part_len as u64 > MAX_PART_LEN { Err(cannot_write(ErrorKind::FileTooLarge)) } else { Ok(()) }
    }

    fn expect_at_most(&mut self, bytes: u64) {
        if self.id.is_none() {
            self.part_len = part_len(Some(bytes)).try_into().unwrap_or(usize::MAX).max(self.part.len());
        }
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.part.len() == self.part_len {
                self.send_part().map_err(cannot_write)?;
                self.part.reserve_exact(self.part_len);
            }
            let room = self.part_len - self.part.len();
            self.part.extend_from_slice(bytes.split_off(..room.min(bytes.len())).unwrap_or_default());
        }
        Ok(())
    }
}

impl PendingFile for Upload {
    fn commit(mut self: Box<Self>) -> Result<()> {
        if self.id.is_some() { self.complete() } else { self.put_whole() }.map_err(cannot_write)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.in_flight.clear();
        let Some(id) = self.id.take() else { return };
        let (object, note) = (self.object.clone(), self.note.take());
        let aborted = async move {
            abort(object, id).await?;
            if let Some(note) = note { delete(note).await } else { Ok(()) }
        };
        // A failure here is ignored, so as not to hide the first.
        let _ = run(async move { tokio::time::timeout(ABORT_TIMEOUT, aborted).await.unwrap_or(Ok(())) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_within_the_limits_of_s3_up_to_five_tebibytes() {
        let sizes = (5 << 20)..=MAX_PART_LEN;
        for total in [1, 80 << 30, (80 << 30) + 1, 5 << 40] {
            assert!(sizes.contains(&part_len(Some(total))));
            assert!(total.div_ceil(part_len(Some(total))) <= MAX_PARTS);
        }
    }
}
