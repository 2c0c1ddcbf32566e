//! What the search over faults keeps beside the corpus: the cases that only faults make new, and its remarks.

use super::log::Log;
use super::{Corpus, TargetFolder};
use crate::model::{Fault, Remark, content_name};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
struct Entry {
    file: String,
    faults: Vec<Fault>,
}

pub struct FaultCorpus {
    pub inputs: Corpus,
    log: Log<Entry>,
}

impl FaultCorpus {
    pub fn add(&mut self, input: &[u8], faults: Vec<Fault>) -> Result<()> {
        self.inputs.add(input)?;
        self.log.append(&[Entry { file: content_name(input), faults }], false)
    }
}

impl TargetFolder {
    fn fault_log(&self) -> Log<Entry> {
        Log::at(self.path.join("faults.log"))
    }

    pub fn fault_corpus(&self) -> Result<FaultCorpus> {
        Ok(FaultCorpus { inputs: Corpus::open(self.path.join("faults"), self.partial_file())?, log: self.fault_log() })
    }

    /// Each input's file, with its faults.
    pub fn fault_cases(&self) -> Result<Vec<(PathBuf, Vec<Fault>)>> {
        Ok(self
            .fault_log()
            .read()?
            .into_iter()
            .map(|Entry { file, faults }| (self.fault_file(&file), faults))
            .collect())
    }

    pub fn fault_file(&self, name: &str) -> PathBuf {
        self.path.join("faults").join(std::path::Path::new(name).file_name().unwrap_or_default())
    }

    pub fn remarks(&self) -> Log<Remark> {
        Log::at(self.path.join("remarks.log"))
    }
}
