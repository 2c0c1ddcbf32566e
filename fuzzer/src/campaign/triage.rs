//! Sorts files from any fuzzer into findings.

use super::inputs::Input;
use super::requests::carry_out;
use super::setup::{Prepared, TargetRequest};
use crate::exec::{Capability, Ending, Sandbox, Target};
use crate::model::{Case, Finding, Mode, Progress, name_of};
use crate::store::{Campaign, TargetFolder};
use crate::sys::{Stop, share_out};
use crate::triage::{Confirmer, HANG_MARGIN, MINIMIZING_TIME, News, Recorder};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};

/// Lines of the target's output that the advice quotes.
const QUOTED_LINES: usize = 4;

pub struct Plan {
    pub request: TargetRequest,
    pub files: Vec<Input>,
    pub sandbox: Sandbox,
    pub workers: usize,
}

pub enum Event<'a> {
    /// Work of this many steps begins.
    Begun(&'static str, usize),
    Step,
    Note(&'a str),
    Finding(&'a Finding),
    Fixed(&'a Finding),
}

pub struct Sorted {
    pub folder: TargetFolder,
    /// For each file, the ids of its findings.
    pub findings: Vec<Vec<String>>,
    pub new: BTreeSet<String>,
    /// Why most of the files may not have failed.
    pub advice: Vec<String>,
    /// How many could not be read.
    pub skipped: usize,
}

struct Worker {
    target: Target,
    confirmer: Confirmer,
}

type Tell<'a> = &'a (dyn Fn(Event) + Sync);

pub fn triage(campaign: &Campaign, plan: &Plan, stop: &Stop, tell: Tell) -> Result<Sorted> {
    let mut notes = Vec::new();
    let result = plan.request.prepare(campaign, plan.sandbox, &mut notes).and_then(|mut prepared| {
        notes.iter().for_each(|note| tell(Event::Note(note)));
        sort(prepared.pop().context("there is no target")?, plan, stop, tell)
    });
    campaign.remove_unused_builds();
    result
}

fn sort(Prepared { folder, launch, is_rebuilt, .. }: Prepared, plan: &Plan, stop: &Stop, tell: Tell) -> Result<Sorted> {
    let (to_main, news) = mpsc::channel();
    let (recorder, news) = (Recorder::new(folder.findings()?, to_main), Mutex::new(news));
    let pass_on_news = || {
        for news in news.lock().unwrap().try_iter() {
            match news {
                News::Finding(finding) => tell(Event::Finding(&finding)),
                News::Fixed(finding) => tell(Event::Fixed(&finding)),
                News::Note(note) => tell(Event::Note(&note)),
                News::Remark(_) => {}
            }
        }
    };
    let count = plan.workers.min(plan.files.len());
    let mut workers = share_out(&mut vec![(); count], count, stop, |(), _| {
        let target = Target::start(launch.clone(), stop)?;
        Ok(Some(Worker { confirmer: Confirmer::new(&target), target }))
    })?;
    let Worker { target, confirmer } = workers.first_mut().context("there are no files")?;
    folder.save_spec(&launch.spec)?;
    if folder.progress_log().last()?.is_none() {
        let progress =
            Progress { mode: target.mode(), sandbox: name_of(plan.sandbox), stability: 1.0, ..Progress::default() };
        folder.progress_log().append(&[progress], false)?;
    }
    if is_rebuilt {
        recorder.recheck(target, confirmer)?;
    }

    tell(Event::Begun("Running", plan.files.len()));
    let (passed, skipped) = (Mutex::new(None), AtomicUsize::new(0));
    let ran = share_out(&mut workers, plan.files.len(), stop, |Worker { target, confirmer }, index| {
        let ids = match plan.files[index].read() {
            Ok(input) => {
                let replayed = confirmer.replay(target, &Case::of(&input), None)?;
                if replayed.others.is_empty() {
                    *passed.lock().unwrap() = Some((replayed.ending, replayed.output));
                }
                replayed.others.into_iter().map(|bug| recorder.file(target, confirmer, bug)).collect::<Result<_>>()?
            }
            Err(error) => {
                skipped.fetch_add(1, Relaxed);
                recorder.note(format!("skipped a file: {error:#}"));
                Vec::new()
            }
        };
        pass_on_news();
        tell(Event::Step);
        Ok(Some(ids))
    });
    recorder.findings().flush()?;
    let findings: Vec<Vec<String>> = ran?;

    tell(Event::Begun("Minimising", recorder.waiting()));
    // Minimising one finding may turn up others.
    share_out(&mut workers, count, stop, |Worker { target, confirmer }, _| {
        while recorder.minimize_next(target, confirmer, MINIMIZING_TIME)? {
            pass_on_news();
            tell(Event::Step);
        }
        Ok(Some(()))
    })?;
    let mut store = recorder.findings();
    carry_out(&folder, &mut store, |_| {})?;
    store.flush()?;

    let passing: Vec<_> =
        plan.files.iter().zip(&findings).filter(|(_, ids)| ids.is_empty()).map(|(file, _)| file).collect();
    let passed = passed.into_inner().unwrap().filter(|_| passing.len() * 2 > plan.files.len());
    let advice =
        passed.map(|(ending, output)| advise(&workers[0].target, &passing, ending, &output)).unwrap_or_default();
    let new = store.all().map(|finding| finding.id.clone()).filter(|id| store.is_new(id)).collect();
    Ok(Sorted { folder, findings, new, advice, skipped: skipped.into_inner() })
}

/// `ending` and `output` are those of one of the files that passed.
fn advise(target: &Target, passing: &[&Input], ending: Ending, output: &[u8]) -> Vec<String> {
    let launch = &target.launch;
    let is_harness = target.mode() == Mode::Harness || launch.properties().has_own_driver;
    let any_named =
        |parts: &[&str]| passing.iter().any(|file| parts.iter().any(|part| file.path.to_string_lossy().contains(part)));
    let has_sanitizer = target.twin.has(Capability::Sanitizer);
    let output = String::from_utf8_lossy(output);
    let quoted: String = output.lines().take(QUOTED_LINES).map(|line| format!("\n    | {line:.200}")).collect();
    let (timeout, memory) = (
        humantime::format_duration(launch.spec.limits.timeout() * HANG_MARGIN),
        bytesize::ByteSize(launch.spec.limits.memory),
    );
    let advice = [
        (!is_harness && launch.reads_standard_input(), "The input was on standard input. If the target takes a file, put @@ in its arguments.".into()),
        (!has_sanitizer, "The target has no sanitizer, and most memory errors do not crash without one. Build it with -fsanitize=address.".into()),
        (any_named(&["hangs", "timeout-", "slow-unit-"]), format!("A hang has to last {timeout}. The other fuzzer may have waited less: lower --timeout.")),
        (any_named(&["oom-"]), format!("Memory counts once it is used, above {memory}: lower --memory.")),
        (true, "The files may come from another version, other arguments or another harness, or the bugs may have been fixed.".into()),
        (!quoted.is_empty() && !is_harness, format!("On one of them the target {}, and printed:{quoted}", match ending {
            Ending::Exited(status) => format!("exited with status {status}"),
            _ => "ended".into(),
        })),
    ];
    advice.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}
