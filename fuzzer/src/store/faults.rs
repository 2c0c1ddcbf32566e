//! The files of the search over faults: the cases that reach new coverage only with faults, and the remarks.

use super::log::Log;
use super::{Corpus, TargetFolder};
use crate::model::{Case, CaseFile, Fault, Remark, content_name};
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
    pub fn add(&mut self, case: &Case) -> Result<()> {
        self.inputs.add(&case.input)?;
        self.log.append(&[Entry { file: content_name(&case.input), faults: case.faults.clone() }], false)
    }
}

impl TargetFolder {
    fn fault_log(&self) -> Log<Entry> {
        Log::at(self.path.join("faults.log"))
    }

    pub fn fault_corpus(&self) -> Result<FaultCorpus> {
        Ok(FaultCorpus { inputs: Corpus::open(self.path.join("faults"), self.partial_file())?, log: self.fault_log() })
    }

    pub fn fault_cases(&self) -> Result<Vec<CaseFile>> {
        Ok(self
            .fault_log()
            .read()?
            .into_iter()
            .map(|Entry { file, faults }| CaseFile { path: self.fault_file(&file), faults })
            .collect())
    }

    pub fn fault_file(&self, name: &str) -> PathBuf {
        self.path.join("faults").join(std::path::Path::new(name).file_name().unwrap_or_default())
    }

    pub fn remarks(&self) -> Log<Remark> {
        Log::at(self.path.join("remarks.log"))
    }
}
