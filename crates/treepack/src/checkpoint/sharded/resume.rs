//! Agreeing on the step to resume from, since each rank reads only its own pieces and may alone meet damage.
//!
//! Each restores the first step that is good for it, and reports. If they differ, rank 0 tells them all which steps
//! are damaged, and those who had taken one try again.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use treepack_store::map_requests;

use super::group::Rank;
use super::messages::{Mailbox, Message, timed_out};
use crate::checkpoint::reader::Restored;
use crate::checkpoint::seal::deserialize;
use crate::{Error, Result};

pub(super) const FOLDER_PREFIX: &str = ".treepack-resuming-";
const ADVICE: &str = "before its first save, each rank's manager must make the same restores; to restore in one \
                      alone, use a `CheckpointReader`";

/// The cause of each, by its number.
pub(crate) type DamagedSteps = BTreeMap<u64, String>;

/// A rank's report, or rank 0's answer to it. That has no step unless all have agreed.
#[derive(Serialize, Deserialize)]
struct Verdict {
    step: Option<u64>,
    damaged: Vec<(u64, String)>,
}

/// One restore of all the ranks. `mailbox` gives each of its rounds its own.
pub(crate) struct Resume<M> {
    pub(super) mailbox: M,
    pub(super) rank: Rank,
    pub(super) timeout: Duration,
}

impl<M: Fn(usize) -> Mailbox> Resume<M> {
    /// `restore` passes over the steps that it is given. Rank 0 calls `conclude` before any other goes on.
    pub fn run<T>(
        &self,
        mut restore: impl FnMut(&DamagedSteps) -> Result<Option<Restored<T>>>,
        mut conclude: impl FnMut(&mut Restored<T>) -> Result<()>,
    ) -> Result<Option<Restored<T>>> {
        let (mut damaged, mut kept, mut round) = (DamagedSteps::new(), None::<Restored<T>>, 0);
        loop {
            let mailbox = (self.mailbox)(round);
            let found = kept.take().map_or_else(|| restore(&damaged), |kept| Ok(Some(kept)));
            // Every rank sees that there is no step, since none can come without them all.
            let Some(mut restored) = found.inspect_err(|error| self.give_up(&mailbox, error))? else {
                return Ok(None);
            };
            let causes = restored.skipped.iter().filter(|skipped| !damaged.contains_key(&skipped.step));
            let causes = causes
                .map(|skipped| (skipped.step, format!("rank {} says: {:#}", self.rank.index, skipped.cause)));
            let own = Verdict { step: Some(restored.step.number()), damaged: causes.collect() };
            let answer = match self.rank.index {
                0 => self
                    .lead(&mailbox, own, || conclude(&mut restored))
                    .inspect_err(|error| self.give_up(&mailbox, error)),
                _ => self.follow(&mailbox, &own),
            };
            let answer = answer.map_err(|error| error.in_file(Some(mailbox.store.root().path())))?;
            if answer.step == Some(restored.step.number()) {
                return Ok(Some(restored));
            }
            damaged.extend(answer.damaged);
            // A tree that is dropped now leaves room for the next.
            (kept, round) =
                (Some(restored).filter(|restored| !damaged.contains_key(&restored.step.number())), round + 1);
        }
    }

    fn lead(
        &self,
        mailbox: &Mailbox,
        own: Verdict,
        conclude: impl FnOnce() -> Result<()>,
    ) -> Result<Verdict> {
        let (folder, mut verdicts) = (&mailbox.staging.folder, vec![own]);
        // One that has its answer is left from an earlier manager of this attempt.
        let is_new = |rank, names: &HashSet<String>| {
            names.contains(&mailbox.name(Message::Receipt(rank)))
                && !names.contains(&mailbox.name(Message::Plan(rank)))
        };
        let gathered = mailbox.gather((self.rank.count, self.timeout, "restore"), is_new, |ranks| {
            verdicts.extend(map_requests(folder, ranks, |&rank| {
                mailbox.take::<Verdict>(Message::Receipt(rank))
            })?);
            Ok(())
        });
        gathered
            .map_err(|error| if error.io_error().is_some() { error.with_advice(ADVICE) } else { error })?;
        let step = verdicts[0].step.filter(|&step| verdicts.iter().all(|verdict| verdict.step == Some(step)));
        let damaged =
            DamagedSteps::from_iter(verdicts.iter().flat_map(|verdict| verdict.damaged.iter().cloned()));
        if step.is_some() {
            conclude()?;
        } else if !verdicts.iter().any(|verdict| verdict.step.is_some_and(|step| damaged.contains_key(&step)))
        {
            return Err(Error::invalid(
                "the ranks have chosen different steps; they must share the folder, and ask for the same",
            ));
        }
        let answer = Verdict { step, damaged: Vec::from_iter(damaged) };
        map_requests(folder, &Vec::from_iter(1..self.rank.count), |&rank| {
            mailbox.post(Message::Plan(rank), &answer)
        })?;
        Ok(answer)
    }

    fn follow(&self, mailbox: &Mailbox, own: &Verdict) -> Result<Verdict> {
        let ((report, answer), timeout) = (
            (Message::Receipt(self.rank.index), Message::Plan(self.rank.index)),
            self.timeout.saturating_mul(2),
        );
        mailbox.staging.folder.create_folder().and_then(|()| mailbox.post(report, own))?;
        let found = mailbox.wait_for(answer, timeout);
        // They are only litter now, which the next commit clears too.
        let _ = [report, answer]
            .into_iter()
            .try_for_each(|message| mailbox.staging.folder.join(mailbox.name(message)).remove_file());
        let late = || timed_out(format!("no restore from rank 0 in {timeout:?}; {ADVICE}"));
        deserialize(found?.ok_or_else(late)?, "message")
    }

    /// If this fails too, the others time out.
    fn give_up(&self, mailbox: &Mailbox, error: &Error) {
        let message = if self.rank.index == 0 { Message::Refusal } else { Message::Receipt(self.rank.index) };
        let _ = mailbox.staging.folder.create_folder().and_then(|()| mailbox.post_failure(message, error));
    }
}
