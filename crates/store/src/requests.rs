//! Many small operations on one storage.

use std::thread;

use treepack_core::Result;

use crate::location::Location;

/// How many small requests a bucket gets at once.
const MAX_REQUESTS: usize = 96;

/// Maps `items` in order. If `folder` is remote, several run at once, since each mostly waits.
pub fn map_requests<T: Sync, R: Send>(
    folder: &Location,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work_on = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<_>>>();
    if !folder.is_remote() || items.len() < 2 {
        return work_on(items);
    }
    thread::scope(|scope| {
        let start = |items| (items, thread::Builder::new().spawn_scoped(scope, move || work_on(items)));
        let started: Vec<_> = items.chunks(items.len().div_ceil(MAX_REQUESTS)).map(start).collect();
        let results = started.into_iter().map(|(items, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work_on(items),
        });
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
