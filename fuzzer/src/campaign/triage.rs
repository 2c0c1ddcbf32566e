//! Sorts files from any fuzzer into findings.

use super::inputs::Input;
use super::requests::carry_out;
use super::setup::{Prepared, TargetRequest};
use crate::exec::{Capability, Ending, Sandbox, Target};
use crate::model::{Finding, Progress, name_of};
use crate::store::{Campaign, TargetFolder};
use crate::sys::{Stop, share_out};
use crate::triage::{HANG_MARGIN, MINIMIZING_TIME, News, Recorder, Triage};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

/// How many lines of the target's output the advice quotes.
const QUOTED_LINES: usize = 4;

pub struct TriageSettings {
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
    /// If most of the files have passed, the reasons why they may have.
    pub advice: Vec<String>,
    /// How many files could not be read.
    pub skipped: usize,
}

struct Worker {
    target: Target,
    triage: Triage,
}

type Tell<'a> = &'a (dyn Fn(Event) + Sync);

pub fn triage(campaign: &Campaign, settings: &TriageSettings, stop: &Stop, tell: Tell) -> Result<Sorted> {
    let mut notes = Vec::new();
    let result = settings.request.prepare(campaign, settings.sandbox, &mut notes).and_then(|mut prepared| {
        notes.iter().for_each(|note| tell(Event::Note(note)));
        sort(prepared.pop().context("there is no target")?, settings, stop, tell)
    });
    campaign.remove_unused_builds();
    result
}

fn sort(
    Prepared { folder, launch, is_rebuilt, .. }: Prepared,
    settings: &TriageSettings,
    stop: &Stop,
    tell: Tell,
) -> Result<Sorted> {
    let (to_main, news) = mpsc::channel();
    let (recorder, news) = (Arc::new(Recorder::new(folder.findings()?, to_main)), Mutex::new(news));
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
    let count = settings.workers.min(settings.files.len());
    let mut workers = share_out(&mut vec![(); count], count, stop, |(), _| {
        let target = Target::start(launch.clone(), stop)?;
        Ok(Some(Worker { triage: Triage::new(recorder.clone(), &target), target }))
    })?;
    let Worker { target, triage } = workers.first_mut().context("there are no files")?;
    folder.save_spec(&launch.spec)?;
    if folder.progress_log().last()?.is_none() {
        let progress =
            Progress { mode: target.mode(), sandbox: name_of(settings.sandbox), stability: 1.0, ..Progress::default() };
        folder.progress_log().append(&[progress], false)?;
    }
    if is_rebuilt {
        triage.recheck(target)?;
    }

    tell(Event::Begun("Running", settings.files.len()));
    let (passed, skipped) = (Mutex::new(None), AtomicUsize::new(0));
    let ran = share_out(&mut workers, settings.files.len(), stop, |Worker { target, triage }, index| {
        let ids = match settings.files[index].read() {
            Ok(input) => {
                let (replayed, ids) = triage.check_file(target, &input)?;
                if replayed.others.is_empty() {
                    *passed.lock().unwrap() = Some((replayed.ending, replayed.output));
                }
                ids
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
    share_out(&mut workers, count, stop, |Worker { target, triage }, _| {
        while triage.minimize_next(target, MINIMIZING_TIME)? {
            pass_on_news();
            tell(Event::Step);
        }
        Ok(Some(()))
    })?;
    let mut store = recorder.findings();
    carry_out(&folder, &mut store, |_| {})?;
    store.flush()?;

    let passing: Vec<_> =
        settings.files.iter().zip(&findings).filter(|(_, ids)| ids.is_empty()).map(|(file, _)| file).collect();
    let passed = passed.into_inner().unwrap().filter(|_| passing.len() * 2 > settings.files.len());
    let advice =
        passed.map(|(ending, output)| advise(&workers[0].target, &passing, ending, &output)).unwrap_or_default();
    let new = store.all().map(|finding| finding.id.clone()).filter(|id| store.is_new(id)).collect();
    Ok(Sorted { folder, findings, new, advice, skipped: skipped.into_inner() })
}

/// Suggests why files have passed. `ending` and `output` are from one of those files.
fn advise(target: &Target, passing: &[&Input], ending: Ending, output: &[u8]) -> Vec<String> {
    let launch = &target.launch;
    let is_harness = target.fast.has(Capability::Persistent) || launch.properties().has_own_driver;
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
