//! What all of a target's workers file their findings with.

use super::confirmer::{Confirmer, TRIES};
use super::minimize::{is_slow, measure, minimize};
use crate::exec::Target;
use crate::model::{Evidence, Finding, Remark};
use crate::store::Findings;
use anyhow::Result;
use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// For minimising one finding without being asked.
pub const MINIMIZING_TIME: Duration = Duration::from_secs(10);

pub enum News {
    /// Seen for the first time, or back after a fix.
    Finding(Box<Finding>),
    Fixed(Box<Finding>),
    /// Something about the target that the user should know. The same note may come many times.
    Note(String),
    /// The same one may come many times too.
    Remark(Remark),
}

pub struct Recorder {
    findings: Mutex<Findings>,
    /// The ids of those that wait to be minimised, each with whether that is slow.
    rough: Mutex<VecDeque<(String, bool)>>,
    news: Sender<News>,
}

impl Recorder {
    pub fn new(findings: Findings, news: Sender<News>) -> Self {
        let recorder = Self { rough: Mutex::default(), findings: Mutex::new(findings), news };
        recorder.findings().all().filter(|finding| !finding.minimized).for_each(|finding| recorder.queue(finding));
        recorder
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap()
    }

    pub fn note(&self, note: impl Into<String>) {
        let _ = self.news.send(News::Note(note.into()));
    }

    pub fn remark(&self, remark: Remark) {
        let _ = self.news.send(News::Remark(remark));
    }

    /// Records a bug, and returns its finding's id.
    pub fn file(&self, target: &mut Target, confirmer: &mut Confirmer, mut bug: Evidence) -> Result<String> {
        if !self.findings().with_key(&bug.diagnosis.key).is_some_and(Finding::is_live) {
            bug = confirmer.simplify(target, bug)?;
        }
        // A case has to prove itself before it replaces one that has been measured.
        if self.findings().would_replace(&bug) {
            match measure(target, confirmer, &bug, TRIES)? {
                Some(measured) => bug = measured,
                None => bug.reproduction.tries += 1,
            }
        }
        let (finding, is_news) = self.findings().record(bug)?;
        let id = finding.id.clone();
        if is_news {
            self.queue(&finding);
            let _ = self.news.send(News::Finding(Box::new(finding)));
        }
        Ok(id)
    }

    /// The slow ones wait behind the others.
    fn queue(&self, finding: &Finding) {
        let (mut rough, is_slow) = (self.rough.lock().unwrap(), is_slow(finding.diagnosis.kind));
        let place = rough.partition_point(|(_, other)| *other <= is_slow);
        rough.insert(place, (finding.id.clone(), is_slow));
    }

    /// Whether each step of minimising the next finding takes a timeout. None if none waits.
    pub fn next_is_slow(&self) -> Option<bool> {
        self.rough.lock().unwrap().front().map(|(_, is_slow)| *is_slow)
    }

    pub fn waiting(&self) -> usize {
        self.rough.lock().unwrap().len()
    }

    /// Minimises one finding that has not been, and measures how often it fails. Returns whether there was one.
    /// One that needs longer than a `time` that is less than the usual waits for another turn.
    pub fn minimize_next(&self, target: &mut Target, confirmer: &mut Confirmer, time: Duration) -> Result<bool> {
        let Some((id, _)) = self.rough.lock().unwrap().pop_front() else { return Ok(false) };
        if !self.findings().can_replay(&id) {
            return Ok(true);
        }
        let evidence = self.findings().evidence(&id)?;
        let minimized = minimize(target, confirmer, &evidence, time.min(MINIMIZING_TIME), TRIES)?;
        let has_shrunk =
            minimized.evidence.as_ref().is_some_and(|smaller| smaller.case.weight() < evidence.case.weight());
        let goes_on = minimized.ran_out_of_time && has_shrunk && time < MINIMIZING_TIME;
        self.findings().get(&id).filter(|_| goes_on).into_iter().for_each(|finding| self.queue(finding));
        self.findings().finish(&id, minimized.evidence, !goes_on)?;
        for other in minimized.others {
            if !self.findings().with_key(&other.diagnosis.key).is_some_and(Finding::is_live) {
                self.file(target, confirmer, other)?;
            }
        }
        Ok(true)
    }

    /// Replays the findings on a new build, and marks those that have gone.
    pub fn recheck(&self, target: &mut Target, confirmer: &mut Confirmer) -> Result<()> {
        let findings = self.findings();
        let live: Vec<_> = findings.all().filter(|finding| findings.can_replay(&finding.id)).cloned().collect();
        drop(findings);
        if !live.is_empty() {
            self.note("the target has changed, so its open findings are replayed first");
        }
        for finding in live {
            let case = self.findings().case(&finding.id)?;
            let replayed = confirmer.replay(target, &case, Some(&finding))?;
            match replayed.same {
                Some(evidence) => self.findings().redescribe(&finding.id, evidence)?,
                None if !replayed.is_tested => {
                    self.note(format!("{} is not tested, because {}", finding.id, finding.diagnosis.why_untested()))
                }
                // One that does not always fail cannot be shown to be fixed.
                None if !finding.reproducible => {}
                None => {
                    self.findings().mark_fixed(&finding.id)?;
                    let _ = self.news.send(News::Fixed(Box::new(finding)));
                }
            }
            replayed.others.into_iter().try_for_each(|bug| self.file(target, confirmer, bug).map(drop))?;
        }
        Ok(())
    }
}
