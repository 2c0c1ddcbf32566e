//! Says how good a campaign's testing was: what its corpus covers, and which mistakes it would notice.
//!
//! Each builds the target again from the commands recorded in it, and runs that build as any target is run.

pub mod coverage;
pub mod mutants;
mod rebuilt;

use crate::exec::Sandbox;
use crate::store::TargetFolder;
use crate::sys::Stop;
use anyhow::{Context, Result};
use std::path::Path;

pub struct Job<'a> {
    pub folder: &'a TargetFolder,
    /// Only the source files whose paths hold one of these, if there are any.
    pub only: &'a [String],
    pub sandbox: Sandbox,
    pub workers: usize,
    pub stop: &'a Stop,
    /// Gets what is being done, how many steps of it are, and how many there are.
    pub tell: &'a (dyn Fn(&'static str, usize, usize) + Sync),
}

impl Job<'_> {
    fn wants(&self, path: &Path) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| path.to_string_lossy().contains(part))
    }

    /// Does the items in order on all workers, each with a state of its own, until one gives none.
    fn share_out<S: Default + Send, I: Sync, T: Send>(
        &self,
        what: &'static str,
        items: &[I],
        work: impl Fn(&mut S, &I) -> Result<Option<T>> + Sync,
    ) -> Result<Vec<T>> {
        let mut states = Vec::from_iter((0..self.workers.min(items.len())).map(|_| S::default()));
        crate::sys::share_out(&mut states, items.len(), self.stop, |state, index| {
            (self.tell)(what, index, items.len());
            work(state, &items[index])
        })
    }

    fn map<I: Sync, T: Send>(
        &self,
        what: &'static str,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.share_out(what, items, |(), item| work(item).map(Some))
    }
}

/// None if it has gone, as one does when a running campaign prunes its corpus.
fn read_input(path: &Path) -> Result<Option<Vec<u8>>> {
    match crate::sys::read_file(path, crate::abi::MAX_INPUT as u64) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        input => input.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
