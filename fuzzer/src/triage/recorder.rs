//! Stores what all of a target's workers find, and changes the state of its findings. It runs nothing itself.

use crate::model::{Case, Evidence, Finding, Remark};
use crate::store::Findings;
use crate::triage::rules::{self, Recheck, Replayed};
use anyhow::Result;
use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard};

pub enum News {
    /// A finding has been seen for the first time, or is back after a fix.
    Finding(Box<Finding>),
    Fixed(Box<Finding>),
    /// Something about the target that the user should know. The same note may come many times.
    Note(String),
    /// The same remark may come many times too.
    Remark(Remark),
}

pub struct Recorder {
    findings: Mutex<Findings>,
    /// The ids of the findings that wait to be minimised, each with whether that is slow. The slow ones come last.
    unminimized: Mutex<VecDeque<(String, bool)>>,
    news: Sender<News>,
}

impl Recorder {
    pub fn new(findings: Findings, news: Sender<News>) -> Self {
        let recorder = Self { findings: Mutex::new(findings), unminimized: Mutex::default(), news };
        recorder.findings().all().filter(|finding| !finding.minimized).for_each(|finding| recorder.queue(finding));
        recorder
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap()
    }

    /// Sending fails only once the campaign has stopped listening, and the news is then of no use.
    fn announce(&self, news: News) {
        let _ = self.news.send(news);
    }

    pub fn note(&self, note: impl Into<String>) {
        self.announce(News::Note(note.into()));
    }

    pub fn remark(&self, remark: Remark) {
        self.announce(News::Remark(remark));
    }

    /// Whether a finding that is not fixed has this key.
    pub fn is_live(&self, key: &str) -> bool {
        self.findings().with_key(key).is_some_and(Finding::is_live)
    }

    /// Counts a failure towards the live finding with this key, and returns that finding's id.
    pub fn count_if_live(&self, key: &str) -> Option<String> {
        let mut findings = self.findings();
        let id = findings.with_key(key).filter(|finding| finding.is_live())?.id.clone();
        findings.seen(&id);
        Some(id)
    }

    /// Stores a confirmed bug, and returns its finding's id.
    pub fn record(&self, bug: Evidence) -> Result<String> {
        let (finding, is_news) = self.findings().record(bug)?;
        let id = finding.id.clone();
        if is_news {
            self.queue(&finding);
            self.announce(News::Finding(Box::new(finding)));
        }
        Ok(id)
    }

    /// Saves the input of a failure that could not be confirmed, unless enough such inputs have been saved. `what` tells
    /// the user what happened.
    pub fn record_unconfirmed(&self, input: &[u8], what: &str) -> Result<()> {
        if let Some(path) = self.findings().keep_unconfirmed(input)? {
            self.note(format!("{what}, so it is not a finding: {}", path.display()));
        }
        Ok(())
    }

    /// Replays each finding that `is_due`, and updates it. `replay` gets the finding's stored case.
    pub fn recheck(
        &self,
        is_due: impl Fn(&Findings, &Finding) -> bool,
        mut replay: impl FnMut(Case, &Finding) -> Result<Replayed>,
    ) -> Result<()> {
        let findings = self.findings();
        let due = Vec::from_iter(findings.all().filter(|finding| is_due(&findings, finding)).cloned());
        drop(findings);
        for finding in due {
            let case = self.findings().case(&finding.id)?;
            let replayed = replay(case, &finding)?;
            if replayed.closes(&finding) {
                self.findings().mark_fixed(&finding.id)?;
                self.announce(News::Fixed(Box::new(finding)));
            } else if replayed.verdict(&finding) == Recheck::NotTested {
                self.note(format!("{} is not tested, because {}", finding.id, replayed.why_untested(&finding)));
            } else if let Some(evidence) = replayed.same {
                // An edit may have changed the key. It must not be taken from another finding that has just shown it.
                let mut findings = self.findings();
                let owner = findings.with_key(&evidence.diagnosis.key).filter(|owner| owner.id != finding.id);
                if !owner.is_some_and(|owner| findings.is_confirmed(&owner.id)) {
                    findings.redescribe(&finding.id, evidence)?;
                }
            }
        }
        Ok(())
    }

    fn queue(&self, finding: &Finding) {
        let (mut queue, is_slow) = (self.unminimized.lock().unwrap(), rules::is_slow(finding.diagnosis.kind));
        let place = queue.partition_point(|(_, other)| *other <= is_slow);
        queue.insert(place, (finding.id.clone(), is_slow));
    }

    /// Whether each step of minimising the next finding takes a timeout. None if no finding waits.
    pub fn next_is_slow(&self) -> Option<bool> {
        self.unminimized.lock().unwrap().front().map(|(_, is_slow)| *is_slow)
    }

    /// How many findings wait to be minimised.
    pub fn waiting(&self) -> usize {
        self.unminimized.lock().unwrap().len()
    }

    /// Takes the id of the next finding to minimise out of the queue.
    pub(super) fn take_unminimized(&self) -> Option<String> {
        Some(self.unminimized.lock().unwrap().pop_front()?.0)
    }

    /// Stores the result of minimising. None means that the case did not fail again. A finding that is not done is queued
    /// again.
    pub(super) fn record_minimized(&self, id: &str, evidence: Option<Evidence>, is_done: bool) -> Result<()> {
        let mut findings = self.findings();
        if let Some(finding) = findings.get(id).filter(|_| !is_done) {
            self.queue(finding);
        }
        findings.finish(id, evidence, is_done)
    }
}
