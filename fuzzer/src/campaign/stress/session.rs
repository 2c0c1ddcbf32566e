//! Shares a command's cases out among the stress workers, and hands what they confirm to the recorder.

use super::summary::{SiteResult, Summary};
use crate::campaign::setup::folder_for;
use crate::exec::stress::data;
use crate::exec::{self, Sandbox, sandbox};
use crate::model::{Case, Evidence, FaultKind, Finding, PowerModel, Stress, Trial, name_of};
use crate::store::{Campaign, Findings, TargetFolder};
use crate::stress::configurations::{Configurations, Values};
use crate::stress::{CaseGroup, StressWorker, Sweep};
use crate::sys::{Stop, Stopped};
use crate::triage::{KeyIndex, News, Recorder};
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, mpsc};
use std::time::Instant;

pub struct StressSettings {
    pub stress: Stress,
    /// The command's standard input.
    pub input: Vec<u8>,
    pub configurations: Configurations,
    /// The configurations to run.
    pub rows: Vec<Values>,
    pub sweep: Sweep,
    pub model: PowerModel,
    pub sandbox: Sandbox,
    pub workers: usize,
}

pub enum Event<'a> {
    /// Work of this many steps begins.
    Begun(&'static str, usize),
    Step,
    Finding(&'a Finding),
    Fixed(&'a Finding),
}

/// No lock is taken while another is held.
struct Session<'a> {
    settings: &'a StressSettings,
    folder: &'a TargetFolder,
    stop: &'a Stop,
    tell: &'a (dyn Fn(Event) + Sync),
    recorder: Recorder,
    news: Mutex<mpsc::Receiver<News>>,
    keys: Mutex<KeyIndex>,
    summary: Mutex<Summary>,
}

/// A case that waits for a worker.
struct QueuedCase {
    case: Case,
    /// Its index in [`Summary::sites`].
    site: usize,
    /// Its position among the cases of its site, and their number.
    share: (usize, usize),
}

/// If `stop` is requested, what has been found by then is kept.
pub fn stress(
    campaign: &Campaign,
    mut settings: StressSettings,
    stop: &Stop,
    tell: &(dyn Fn(Event) + Sync),
) -> Result<(TargetFolder, Summary)> {
    let (start, mut summary) = (Instant::now(), Summary::default());
    campaign.repair(&mut summary.effort.notes)?;
    let folder = folder_for(campaign, &settings.stress.command[0])?;
    let copied = data::copy(&settings.stress.data, &settings.input, &folder.data_folder(), &mut summary.effort.notes);
    let result = copied.and_then(|copy| {
        settings.stress.copy = copy;
        let (sender, news) = mpsc::channel();
        let session = Session {
            settings: &settings,
            folder: &folder,
            stop,
            tell,
            recorder: Recorder::new(folder.findings()?, sender),
            news: news.into(),
            keys: Mutex::default(),
            summary: summary.into(),
        };
        let result = session.run();
        session.pass_on_news();
        session.recorder.findings().flush()?;
        result.or_else(|error| if error.is::<Stopped>() && folder.exists() { Ok(()) } else { Err(error) })?;
        Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..session.summary.into_inner().unwrap() })
    });
    remove_unused_copies(&folder)?;
    let summary = result?;
    summary.save(&folder, settings.sandbox)?;
    Ok((folder, summary))
}

/// A campaign keeps a copy of the data only while a finding needs it.
fn remove_unused_copies(folder: &TargetFolder) -> Result<()> {
    let (findings, copies) = (folder.findings()?, folder.data_folder());
    let used = BTreeSet::from_iter(findings.all().filter_map(|finding| Some(&*findings.stress(&finding.id)?.copy)));
    let unused = crate::store::names(&copies)?.into_iter().filter(|name| !used.contains(&*name.to_string_lossy()));
    unused.for_each(|name| sandbox::remove(&copies.join(name)));
    // The folder of copies and the target's folder go too if they are empty. Otherwise this fails, as it should.
    let _ = copies.ancestors().take(2).try_for_each(std::fs::remove_dir);
    Ok(())
}

impl Session<'_> {
    fn run(&self) -> Result<()> {
        let StressSettings { stress, rows, sandbox, workers, .. } = self.settings;
        // Any of the values may name a file that the sandbox has to show.
        let (with_all_values, copy) = (self.with(&rows.concat()), self.folder.data_folder().join(&stress.copy));
        let start = |_| StressWorker::start(&with_all_values, &copy, *sandbox, self.stop);
        let mut workers = (0..*workers).map(start).collect::<Result<Vec<_>>>()?;
        let surveys = self.share_out(&mut workers, "Learning", rows, |worker, values| self.survey(worker, values))?;
        let queue = self.queue_cases(surveys);
        self.share_out(&mut workers, "Stressing", &queue, |worker, queued| self.try_case(worker, queued))?;
        self.recheck(&mut workers[0])
    }

    fn with(&self, values: &Values) -> Stress {
        Stress { values: values.clone(), ..self.settings.stress.clone() }
    }

    fn share_out<T: Sync, R: Send>(
        &self,
        workers: &mut [StressWorker],
        what: &'static str,
        items: &[T],
        work: impl Fn(&mut StressWorker, &T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        (self.tell)(Event::Begun(what, items.len()));
        crate::sys::share_out(workers, items.len(), self.stop, |worker, index| {
            let result = work(worker, &items[index]);
            self.summary.lock().unwrap().effort.add(std::mem::take(&mut worker.effort));
            self.pass_on_news();
            result.inspect(|_| (self.tell)(Event::Step)).map(Some)
        })
    }

    fn pass_on_news(&self) {
        let all = Vec::from_iter(self.news.lock().unwrap().try_iter());
        for news in all {
            match news {
                News::Finding(finding) => {
                    self.summary.lock().unwrap().new.insert(finding.id.clone());
                    (self.tell)(Event::Finding(&finding));
                }
                News::Fixed(finding) => (self.tell)(Event::Fixed(&finding)),
                News::Note(note) => self.summary.lock().unwrap().effort.notes.push(note),
                // A remark is listed with its site.
                News::Remark(_) => {}
            }
        }
    }

    /// Returns the cases to try with these values. There are none if the command fails without any fault.
    fn survey(&self, worker: &mut StressWorker, values: &Values) -> Result<Vec<CaseGroup>> {
        let StressSettings { stress, sweep, model, workers, .. } = self.settings;
        let (bugs, groups) = worker.survey(self.with(values), sweep)?;
        if !self.folder.exists() {
            self.folder.save_spec(&exec::spec_without_copy(stress.command[0].clone()))?;
        }
        bugs.into_iter().try_for_each(|bug| self.record(worker, bug).map(drop))?;
        let Some(mut groups) = groups else { return Ok(Vec::new()) };
        if stress.faults.kinds.contains(&FaultKind::Power) {
            // A check takes a process for each state, so the workers then share the states.
            let shares = if stress.check.is_some() { *workers } else { 1 };
            let label = format!("a power loss, under the {} model", name_of(model));
            groups.push(CaseGroup::of_trials(FaultKind::Power, label, vec![Trial::Power(*model); shares]));
        }
        Ok(groups)
    }

    /// Each site is tried in the first configuration that reaches it. Allocations come last, because there are so many.
    fn queue_cases(&self, surveys: Vec<Vec<CaseGroup>>) -> Vec<QueuedCase> {
        let (mut queue, mut taken, sites) = (Vec::new(), HashSet::new(), &mut self.summary.lock().unwrap().sites);
        for (values, mut groups) in self.settings.rows.iter().zip(surveys) {
            groups.retain(|group| group.site.is_none_or(|site| taken.insert(site)));
            groups.sort_by_key(|group| group.kind == FaultKind::Memory);
            let stress = self.with(values);
            let suffix: String = values.iter().map(|(name, value)| format!(", {name}={value}")).collect();
            for CaseGroup { kind, label, cases, .. } in groups {
                let (site, count) = (sites.len(), cases.len());
                for (index, (trial, fault)) in cases.into_iter().enumerate() {
                    queue.push(QueuedCase { case: stress.case(trial, fault), site, share: (index, count) });
                }
                let (listed, findings) = Default::default();
                sites.push(SiteResult {
                    kind,
                    label: label + &suffix,
                    cases: count,
                    done: 0,
                    reached: 0,
                    listed,
                    findings,
                });
            }
        }
        queue
    }

    fn known_keys(&self) -> Vec<String> {
        self.keys.lock().unwrap().keys()
    }

    fn try_case(&self, worker: &mut StressWorker, queued: &QueuedCase) -> Result<()> {
        let confirmed = worker.confirm(queued.case.clone(), self.known_keys(), Some(queued.share))?;
        let ids = confirmed.bugs.into_iter().map(|bug| self.record(worker, bug)).collect::<Result<Vec<_>>>()?;
        let site = &mut self.summary.lock().unwrap().sites[queued.site];
        site.done += 1;
        site.reached += usize::from(confirmed.is_tested);
        site.findings.extend(ids);
        site.listed.extend(confirmed.remark);
        Ok(())
    }

    /// Counts a bug that an earlier one explains. Any other is narrowed and recorded. Returns the finding's id.
    fn record(&self, worker: &mut StressWorker, bug: Evidence) -> Result<String> {
        let (key, earlier) = (bug.diagnosis.key.clone(), self.keys.lock().unwrap().find(&bug));
        if let Some(id) = earlier {
            self.recorder.findings().seen(&id);
            return Ok(id);
        }
        let bug = self.narrow(worker, bug)?;
        let needs = bug.case.stress.as_ref().map(|stress| stress.needs.clone()).unwrap_or_default();
        let id = self.recorder.record(bug.clone())?;
        // A finding from an earlier session takes this case, which is on the data and the programs as they are now.
        let is_first_sighting = self.summary.lock().unwrap().seen.insert(id.clone());
        if let mut findings = self.recorder.findings()
            && is_first_sighting
            && !findings.is_new(&id)
            && findings.stress(&id).is_some()
        {
            findings.redescribe(&id, bug)?;
        }
        self.keys.lock().unwrap().insert(key, id.clone(), needs);
        Ok(id)
    }

    /// Finds the varied values that a bug needs. This is all the minimising that a case of stress has room for.
    fn narrow(&self, worker: &mut StressWorker, mut bug: Evidence) -> Result<Evidence> {
        let Some(stress) = bug.case.stress.as_deref_mut().filter(|stress| !stress.values.is_empty()) else {
            return Ok(bug);
        };
        stress.needs = self.settings.configurations.narrow(&stress.values, |values| {
            let case = Stress { values, ..stress.clone() }.case(stress.trial.clone(), bug.case.faults.first().cloned());
            let bugs = worker.confirm(case, self.known_keys(), None)?.bugs;
            Ok(bugs.iter().any(|other| other.diagnosis.key == bug.diagnosis.key))
        })?;
        if stress.needs.is_empty() && bug.diagnosis.class() == "failure" {
            bail!("with no fault at all, and whatever the values, {}", bug.diagnosis.message);
        }
        bug.diagnosis.narrow(stress);
        Ok(bug)
    }

    /// Replays this command's earlier findings that have not shown, on the data as it is now. Other bugs that a replay
    /// shows are not recorded: the cases that the user has asked for have all been tried.
    fn recheck(&self, worker: &mut StressWorker) -> Result<()> {
        let (now, seen) = (&self.settings.stress, self.summary.lock().unwrap().seen.clone());
        let is_same_command = |old: &Stress| {
            (&old.command, &old.check, old.deadline_ms, &old.load)
                == (&now.command, &now.check, now.deadline_ms, &now.load)
        };
        let is_due = |findings: &Findings, finding: &Finding| {
            finding.is_live()
                && !seen.contains(&finding.id)
                && findings.stress(&finding.id).is_some_and(is_same_command)
        };
        self.recorder.recheck(is_due, |mut case, finding| {
            if let Some(old) = &mut case.stress {
                (old.data, old.folder, old.copy) = (now.data.clone(), now.folder.clone(), now.copy.clone());
            }
            worker.replay(case, finding)
        })
    }
}
