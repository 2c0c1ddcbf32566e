//! Carries a command through all of its cases of stress, on several rigs, and files what comes of them.

mod replay;

pub use replay::replay;

use super::setup::{folder_for, is_only_stressed};
use crate::exec::{self, Sandbox, sandbox};
use crate::model::{
    Case, Evidence, FaultKind, FaultProgress, Finding, Mode, Needs, PowerModel, Progress, Remark, Stress, Trial,
    name_of,
};
use crate::store::{Campaign, Findings, TargetFolder};
use crate::stress::configurations::{Configurations, Values};
use crate::stress::{Answer, Measure, Outcome, Rig, Row, Sweep, Task, data};
use crate::sys::{Stop, Stopped};
use anyhow::{Result, bail};
use replay::replay_on;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::time::Instant;

pub struct Plan {
    pub stress: Stress,
    pub input: Vec<u8>,
    pub configurations: Configurations,
    pub rows: Vec<Values>,
    pub sweep: Sweep,
    pub model: PowerModel,
    pub sandbox: Sandbox,
    pub workers: usize,
}

pub enum Event<'a> {
    Begun(&'static str, usize),
    Step,
    Finding(&'a Finding),
    Fixed(&'a Finding),
}

/// A site, with what came of its cases.
pub struct Tried {
    pub kind: FaultKind,
    pub label: String,
    pub cases: usize,
    pub done: usize,
    /// Of those, the ones whose fault happened.
    pub reached: usize,
    pub listed: Vec<Remark>,
    pub findings: BTreeSet<String>,
}

#[derive(Default)]
pub struct Summary {
    pub sites: Vec<Tried>,
    pub notes: Vec<String>,
    pub runs: u64,
    pub states: u64,
    pub measures: Vec<Measure>,
    pub seconds: f64,
    /// The ids of the findings that showed, and of those that are new or back.
    pub seen: BTreeSet<String>,
    pub new: BTreeSet<String>,
}

struct Session<'a> {
    plan: &'a Plan,
    stop: &'a Stop,
    tell: &'a (dyn Fn(Event) + Sync),
    /// These three are locked in this order.
    findings: Mutex<Findings>,
    summary: Mutex<Summary>,
    /// For each key that a rig has given, the findings that it has become, each with the values that it needs.
    filed: Mutex<HashMap<String, Vec<(String, Needs)>>>,
}

fn case_of(stress: Stress, fault: Option<crate::model::Fault>) -> Case {
    Case { stress: Some(Box::new(stress)), faults: Vec::from_iter(fault), ..Case::default() }
}

fn bugs(answer: Answer) -> impl Iterator<Item = Evidence> {
    answer.outcomes.into_iter().filter_map(|outcome| if let Outcome::Bug(bug) = outcome { Some(*bug) } else { None })
}

/// What has been found by then is kept when `stop` is requested.
pub fn stress(
    campaign: &Campaign,
    mut plan: Plan,
    stop: &Stop,
    tell: &(dyn Fn(Event) + Sync),
) -> Result<(TargetFolder, Summary)> {
    let (start, mut summary) = (Instant::now(), Summary::default());
    campaign.repair(&mut summary.notes)?;
    let folder = folder_for(campaign, &plan.stress.command[0])?;
    let copied = data::copy(&plan.stress.data, &plan.input, &folder.data_folder(), &mut summary.notes);
    let result = copied.and_then(|copy| {
        plan.stress.copy = copy;
        let session = Session {
            plan: &plan,
            stop,
            tell,
            findings: folder.findings()?.into(),
            summary: summary.into(),
            filed: Mutex::default(),
        };
        let result = session.run(&folder);
        let (mut findings, summary) = (session.findings.into_inner().unwrap(), session.summary.into_inner().unwrap());
        findings.flush()?;
        result.or_else(|error| if error.is::<Stopped>() && folder.exists() { Ok(()) } else { Err(error) })?;
        Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..summary })
    });
    remove_unused_copies(&folder)?;
    let summary = result?;
    let mut known = HashSet::<String>::from_iter(folder.remarks().read()?.into_iter().map(|remark| remark.key));
    let listed = summary
        .sites
        .iter()
        .flat_map(|site| &site.listed)
        .filter(|remark| known.len() < super::watcher::MAX_REMARKS && known.insert(remark.key.clone()));
    folder.remarks().append(&Vec::from_iter(listed.cloned()), false)?;
    if is_only_stressed(&folder) {
        let before = folder.progress()?;
        let progress = Progress {
            mode: Mode::Exec,
            sandbox: name_of(plan.sandbox),
            executions: before.executions + summary.runs,
            elapsed_seconds: before.elapsed_seconds + summary.seconds,
            executions_per_second: summary.runs as f64 / summary.seconds,
            stability: 1.0,
            notes: summary.notes.clone(),
            fault_sites: Some(FaultProgress {
                reached: summary.sites.len(),
                tried: summary.sites.iter().filter(|site| site.reached > 0).count(),
            }),
            ..Progress::default()
        };
        folder.log_progress(&progress, true)?;
    }
    Ok((folder, summary))
}

fn remove_unused_copies(folder: &TargetFolder) -> Result<()> {
    let (findings, copies) = (folder.findings()?, folder.data_folder());
    let used = BTreeSet::from_iter(findings.all().filter_map(|finding| Some(&*findings.stress(&finding.id)?.copy)));
    let unused = crate::store::names(&copies)?.into_iter().filter(|name| !used.contains(&*name.to_string_lossy()));
    unused.for_each(|name| sandbox::remove(&copies.join(name)));
    let _ = copies.ancestors().take(2).try_for_each(std::fs::remove_dir);
    Ok(())
}

impl Session<'_> {
    fn run(&self, folder: &TargetFolder) -> Result<()> {
        let Plan { stress, rows, sweep, model, .. } = self.plan;
        let (copy, mut first) = (folder.data_folder().join(&stress.copy), stress.clone());
        // Each value may name a file that the sandbox has to show.
        first.values = rows.concat();
        let mut rigs = (0..self.plan.workers)
            .map(|_| Rig::start(&first, &copy, self.plan.sandbox, self.stop))
            .collect::<Result<Vec<_>>>()?;
        let with = |values: &Values, trial| Stress { values: values.clone(), trial, ..stress.clone() };

        let surveys = Mutex::new(vec![None; rows.len()]);
        self.share_out(&mut rigs, "Learning", rows.len(), |rig, index| {
            let task = Task {
                case: case_of(with(&rows[index], Trial::Calls), None),
                sweep: Some(sweep.clone()),
                ..Task::default()
            };
            let mut answer = self.ask(rig, task)?;
            if !folder.exists() {
                folder.save_spec(&exec::spec_without_copy(stress.command[0].clone()))?;
            }
            surveys.lock().unwrap()[index] = (!answer.fails_anyway).then(|| std::mem::take(&mut answer.rows));
            bugs(answer).try_for_each(|bug| self.file(rig, bug).map(drop))
        })?;

        let (mut tasks, mut sites) = (Vec::new(), HashSet::new());
        for (values, survey) in rows.iter().zip(surveys.into_inner().unwrap()) {
            let Some(mut survey) = survey else { continue };
            // A check takes a process for each state, so the rigs share those.
            let shares = if stress.check.is_some() { rigs.len() } else { 1 };
            let power = Row {
                kind: FaultKind::Power,
                label: format!("a power loss, under the {} model", name_of(model)),
                site: None,
                cases: vec![(Trial::Power(*model), None); shares],
            };
            survey.extend(stress.faults.kinds.contains(&FaultKind::Power).then_some(power));
            survey.retain(|row| row.site.is_none_or(|site| sites.insert(site)));
            survey.sort_by_key(|row| row.kind == FaultKind::Memory);
            for Row { kind, label, cases, .. } in survey {
                let (mut summary, count) = (self.summary.lock().unwrap(), cases.len());
                let site = summary.sites.len();
                tasks.extend(
                    cases
                        .into_iter()
                        .enumerate()
                        .map(|(index, (trial, fault))| (site, (index, count), case_of(with(values, trial), fault))),
                );
                let values: String = values.iter().map(|(name, value)| format!(", {name}={value}")).collect();
                summary.sites.push(Tried {
                    kind,
                    label: label + &values,
                    cases: count,
                    done: 0,
                    reached: 0,
                    listed: Vec::new(),
                    findings: BTreeSet::new(),
                });
            }
        }
        self.share_out(&mut rigs, "Stressing", tasks.len(), |rig, index| {
            let (site, share, case) = tasks[index].clone();
            let answer = self.ask(rig, Task { case, share: Some(share), ..Task::default() })?;
            let (mut ids, mut listed, mut is_reached) = (Vec::new(), Vec::new(), !answer.fails_anyway);
            for outcome in answer.outcomes {
                match outcome {
                    Outcome::Bug(bug) => ids.push(self.file(rig, *bug)?),
                    Outcome::Listed(remark) => listed.push(remark),
                    Outcome::Unreached => is_reached = false,
                    Outcome::Handled => {}
                }
            }
            let site = &mut self.summary.lock().unwrap().sites[site];
            (site.done, site.reached) = (site.done + 1, site.reached + usize::from(is_reached));
            site.findings.extend(ids);
            site.listed.extend(listed);
            Ok(())
        })?;
        self.recheck(&mut rigs[0])
    }

    fn share_out(
        &self,
        rigs: &mut [Rig],
        what: &'static str,
        count: usize,
        work: impl Fn(&mut Rig, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        (self.tell)(Event::Begun(what, count));
        let step = |rig: &mut Rig, index| work(rig, index).inspect(|()| (self.tell)(Event::Step)).map(Some);
        crate::sys::share_out(rigs, count, self.stop, step).map(drop)
    }

    fn ask(&self, rig: &mut Rig, task: Task) -> Result<Answer> {
        let known = self.filed.lock().unwrap().keys().cloned().collect();
        let mut answer = rig.ask(&Task { known, ..task })?;
        let mut summary = self.summary.lock().unwrap();
        (summary.runs, summary.states) = (summary.runs + answer.runs, summary.states + answer.states);
        answer.notes.retain(|note| !summary.notes.contains(note));
        summary.measures.append(&mut answer.measures);
        summary.notes.append(&mut answer.notes);
        Ok(answer)
    }

    /// Narrows it to the values that it needs, unless an earlier one explains it. Returns its finding's id.
    fn file(&self, rig: &mut Rig, mut bug: Evidence) -> Result<String> {
        let (key, case) = (bug.diagnosis.key.clone(), bug.case.clone());
        let (stress, mut needs) = (case.stress.as_deref().cloned().unwrap_or_default(), Vec::new());
        let has = |(name, values): &(String, Vec<String>)| {
            stress.values.iter().any(|(own, value)| own == name && values.contains(value))
        };
        let explains = |(_, needs): &&(String, Vec<_>)| !bug.diagnosis.frames.is_empty() || needs.iter().all(has);
        let earlier = self.filed.lock().unwrap().get(&key).into_iter().flatten().find(explains).cloned();
        if let Some((id, _)) = earlier {
            self.findings.lock().unwrap().seen(&id);
            return Ok(id);
        }
        if !stress.values.is_empty() {
            let mut again = |stress| {
                Ok::<_, anyhow::Error>(bugs(self.ask(
                    rig,
                    Task { case: Case { stress: Some(Box::new(stress)), ..case.clone() }, ..Task::default() },
                )?))
            };
            needs = self.plan.configurations.narrow(&stress.values, |values| {
                Ok(again(Stress { values, ..stress.clone() })?.any(|other| other.diagnosis.key == key))
            })?;
            if needs.is_empty() && bug.diagnosis.class() == "failure" {
                bail!("with no fault at all, and whatever the values, {}", bug.diagnosis.message);
            }
            let narrowed = Stress { needs: needs.clone(), ..stress };
            bug.diagnosis.narrow(&narrowed);
            bug.case.stress = Some(narrowed.into());
        }
        let mut findings = self.findings.lock().unwrap();
        let (finding, is_news) = findings.record(bug.clone())?;
        let mut summary = self.summary.lock().unwrap();
        // Its case is then on the data and the programs as they are now.
        if summary.seen.insert(finding.id.clone()) && !is_news && findings.stress(&finding.id).is_some() {
            findings.redescribe(&finding.id, bug)?;
        }
        if is_news {
            summary.new.insert(finding.id.clone());
            (self.tell)(Event::Finding(&finding));
        }
        self.filed.lock().unwrap().entry(key).or_default().push((finding.id.clone(), needs));
        Ok(finding.id)
    }

    /// Replays this command's earlier findings that have not shown, and marks those that have gone.
    fn recheck(&self, rig: &mut Rig) -> Result<()> {
        let (findings, now) = (self.findings.lock().unwrap(), &self.plan.stress);
        let seen = self.summary.lock().unwrap().seen.clone();
        let is_its = |finding: &&Finding| {
            let is_alike = |old: &Stress| {
                (&old.command, &old.check, old.deadline_ms, &old.load)
                    == (&now.command, &now.check, now.deadline_ms, &now.load)
            };
            finding.is_live() && !seen.contains(&finding.id) && findings.stress(&finding.id).is_some_and(is_alike)
        };
        let earlier = findings
            .all()
            .filter(is_its)
            .map(|finding| Ok((finding.clone(), findings.case(&finding.id)?)))
            .collect::<Result<Vec<_>>>()?;
        drop(findings);
        for (finding, mut case) in earlier {
            case.stress.iter_mut().for_each(|old| (old.data, old.folder) = (now.data.clone(), now.folder.clone()));
            let replayed = replay_on(rig, &case, &finding)?;
            if replayed.same.is_none() && replayed.is_tested && finding.reproducible {
                self.findings.lock().unwrap().mark_fixed(&finding.id)?;
                (self.tell)(Event::Fixed(&finding));
            }
        }
        Ok(())
    }
}
