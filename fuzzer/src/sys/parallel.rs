//! Shares work out among threads.

use super::{Stop, Stopped};
use anyhow::Result;
use std::sync::Mutex;

/// Calls `work` on the items `0..count` in order, with one thread for each worker, and returns the results in order. No
/// further item is started once a call has failed or has returned None.
pub fn share_out<W: Send, T: Send>(
    workers: &mut [W],
    count: usize,
    stop: &Stop,
    work: impl Fn(&mut W, usize) -> Result<Option<T>> + Sync,
) -> Result<Vec<T>> {
    let (left, done) = (Mutex::new(0..count), Mutex::new(Vec::new()));
    let take = || left.lock().unwrap().next();
    let take_turns = |worker: &mut W| {
        while let Some(index) = take() {
            match stop.check().map_err(Into::into).and_then(|()| work(worker, index)) {
                Ok(Some(result)) => done.lock().unwrap().push((index, result)),
                other => {
                    *left.lock().unwrap() = 0..0;
                    return other.err();
                }
            }
        }
        None
    };
    let error = std::thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter_mut().map(|worker| scope.spawn(|| take_turns(worker))));
        let errors = threads.into_iter().filter_map(|thread| thread.join().expect("a worker does not panic"));
        errors.min_by_key(anyhow::Error::is::<Stopped>)
    });
    let mut done = done.into_inner().unwrap();
    done.sort_by_key(|(index, _)| *index);
    error.map_or(Ok(done.into_iter().map(|(_, result)| result).collect()), Err)
}
