//! What `coverage` and `mutants` are asked to assess, and how they share their work among workers.

use crate::exec::Sandbox;
use crate::store::TargetFolder;
use crate::sys::Stop;
use anyhow::{Context, Result};
use std::path::Path;

pub struct Assessment<'a> {
    pub folder: &'a TargetFolder,
    /// Unless this is empty, only source files with one of these texts in their paths are assessed.
    pub only: &'a [String],
    pub sandbox: Sandbox,
    pub workers: usize,
    pub stop: &'a Stop,
    /// Called with the name of the current phase, the number of its steps that are done, and the number of all its steps.
    pub show_progress: &'a (dyn Fn(&'static str, usize, usize) + Sync),
}

impl Assessment<'_> {
    pub(super) fn wants(&self, path: &Path) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| path.to_string_lossy().contains(part))
    }

    /// Works through the items in order on all workers, until `work` returns `None`. Each worker has its own state.
    pub(super) fn share_out<S: Default + Send, I: Sync, T: Send>(
        &self,
        phase: &'static str,
        items: &[I],
        work: impl Fn(&mut S, &I) -> Result<Option<T>> + Sync,
    ) -> Result<Vec<T>> {
        let mut states = Vec::from_iter((0..self.workers.min(items.len())).map(|_| S::default()));
        crate::sys::share_out(&mut states, items.len(), self.stop, |state, index| {
            (self.show_progress)(phase, index, items.len());
            work(state, &items[index])
        })
    }

    pub(super) fn map<I: Sync, T: Send>(
        &self,
        phase: &'static str,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.share_out(phase, items, |(), item| work(item).map(Some))
    }
}

/// Returns `None` if the file has gone, which happens when a running campaign prunes its corpus.
pub(super) fn read_input(path: &Path) -> Result<Option<Vec<u8>>> {
    match crate::sys::read_file(path, crate::abi::MAX_INPUT as u64) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        input => input.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
