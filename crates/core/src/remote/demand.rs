//! How much room in slots a snapshot is going to need.

use std::cell::RefCell;
use std::sync::Arc;

use super::{RemoteDevice, alignment};
use crate::error::Result;

thread_local!(static UPLOADED: RefCell<Option<Demand>> = const { RefCell::new(None) });

/// The room that some arrays take in slots, and a device to get those from.
#[derive(Default)]
pub struct Demand {
    /// `None` if there are no arrays.
    pub device: Option<Arc<dyn RemoteDevice>>,
    /// With the gaps between the arrays, and at the slots' ends.
    pub bytes: usize,
}

impl Demand {
    /// The room for one array.
    pub fn room_for(len: usize) -> usize {
        len.next_multiple_of(alignment(len)) + len / 40
    }

    /// Adds an array. Only the first one's device is asked for.
    pub fn add(&mut self, len: usize, device: impl FnOnce() -> Result<Arc<dyn RemoteDevice>>) -> Result<()> {
        if self.device.is_none() && len > 0 {
            self.device = Some(device()?);
        }
        self.bytes += Self::room_for(len);
        Ok(())
    }

    /// Runs `work`, and adds up the arrays that it sends to devices from this thread.
    pub fn of_uploads<R>(work: impl FnOnce() -> R) -> (R, Self) {
        struct Restore(Option<Demand>);
        impl Drop for Restore {
            fn drop(&mut self) {
                UPLOADED.set(self.0.take());
            }
        }
        let _outer = Restore(UPLOADED.replace(Some(Self::default())));
        (work(), UPLOADED.take().unwrap_or_default())
    }

    /// Tells [`of_uploads`](Self::of_uploads) of an array, if that is running. A failure only makes its sum too low.
    pub fn note_upload(len: usize, device: impl FnOnce() -> Result<Arc<dyn RemoteDevice>>) {
        UPLOADED.with_borrow_mut(|demand| drop(demand.as_mut().map(|demand| demand.add(len, device))));
    }

    /// Starts the sum of [`of_uploads`](Self::of_uploads) again, for a restore that does.
    pub fn forget_uploads() {
        UPLOADED.with_borrow_mut(|demand| demand.iter_mut().for_each(|demand| demand.bytes = 0));
    }
}
