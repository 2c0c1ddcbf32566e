//! Starts a server, meets it with a crowd of connections, and sees whether it comes through.

mod guests;

use super::judge::{Judge, Outcome, evidence, stress_of, with_script};
use super::rig::{Answer, Task};
use super::stage::{ending, first_words};
use super::sweep::Row;
use super::tracer::Order;
use crate::model::{Case, Crowd, Evidence, FaultKind, Kind, Load, Reproduction, Trial, name_of};
use crate::sys::{Stop, process};
use anyhow::{Result, bail, ensure};
use guests::Served;
use procfs::WithCurrentSystemInfo;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// For the server to start, and to answer again.
const PATIENCE: Duration = Duration::from_secs(10);
/// For it to close what is left.
const SETTLING: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct Measure {
    pub crowd: Crowd,
    pub connections: usize,
    #[serde(flatten)]
    pub served: Served,
    /// Before the crowd, with it, and after it.
    pub resident_bytes: [u64; 3],
    pub descriptors: [u64; 3],
    pub answers_again: bool,
}

pub(super) fn examine(judge: &mut Judge, task: &Task, load: &Load) -> Result<Answer> {
    use Crowd::*;
    let mut answer = Answer::default();
    let Trial::Crowd(crowd) = stress_of(&task.case).trial else {
        let row = |crowd| Row {
            kind: FaultKind::Network,
            label: told(crowd),
            site: None,
            cases: vec![(Trial::Crowd(crowd), None)],
        };
        return Ok(Answer { rows: [Calm, Many, Idle, Slow, HalfClosed].map(row).into(), ..answer });
    };
    let (measure, mut bug) = try_once(judge, &task.case, load, crowd)?;
    if let Some(first) = &mut bug {
        let is_repeated =
            try_once(judge, &task.case, load, crowd)?.1.is_some_and(|again| again.diagnosis.key == first.diagnosis.key);
        first.reproduction = Reproduction { tries: 2, failures: 1 + u32::from(is_repeated) };
        // Only a crash speaks for itself.
        bug.take_if(|bug| !is_repeated && bug.diagnosis.frames.is_empty());
    }
    answer.measures.push(measure);
    answer.outcomes.push(bug.map_or(Outcome::Handled, Outcome::Bug));
    Ok(answer)
}

fn told(crowd: Crowd) -> String {
    format!("{} connections", name_of(crowd))
}

fn try_once(judge: &mut Judge, case: &Case, load: &Load, crowd: Crowd) -> Result<(Measure, Option<Box<Evidence>>)> {
    let (stress, ended) = (stress_of(case), Stop::default());
    judge.runs += 1;
    let (observed, measure) = std::thread::scope(|scope| {
        let visitor = scope.spawn(|| {
            let measure = visit(load, crowd, &ended);
            while !ended.is_requested() {
                server().into_iter().for_each(|pid| process::signal(pid, libc::SIGKILL));
                ended.sleep(PAUSE);
            }
            measure
        });
        let observed = judge.stage.run(&Order { stress, fault: None, surveys: false, timeout: 10 * PATIENCE });
        ended.now();
        (observed, visitor.join().expect("a visit does not panic"))
    });
    let observed = observed?;
    let (has_ended, said) = (observed.ran.status != libc::SIGKILL, first_words(&observed.errors));
    let measure = match measure {
        Err(_) if has_ended => {
            bail!("the server {} before it had answered. It has to stay in the foreground{said}", ending(&observed.ran))
        }
        measure => measure?,
    };
    let plainly = |kind, class: &str, message| {
        let title = format!("{class} after {}", told(crowd));
        (judge.diagnoser.diagnose_plainly(kind, class, with_script(&title, stress), title, message, &[]), String::new())
    };
    let harm = judge.crashes(&observed).into_iter().next().or_else(|| match () {
        // A server for one client has done its job.
        _ if has_ended && observed.behaviour.has_succeeded => None,
        _ if has_ended => Some(plainly(Kind::Crash, "failure", format!("the server {}{said}", ending(&observed.ran)))),
        _ => (!measure.answers_again)
            .then(|| plainly(Kind::Hang, "hang", format!("it gave no answer for {PATIENCE:?} after they had gone"))),
    });
    let bug = harm.map(|(mut diagnosis, log)| {
        diagnosis.story = Some(format!("the server met {} {}", measure.connections, told(crowd)));
        evidence(diagnosis, case.clone(), &observed, log)
    });
    Ok((measure, bug))
}

fn server() -> Vec<i32> {
    process::descendants(std::process::id() as i32)
}

/// The resident bytes and the descriptors of all its processes.
fn holdings() -> [u64; 2] {
    let of = |process: procfs::process::Process| {
        Some([process.stat().ok()?.rss_bytes().get(), process.fd_count().ok()? as u64])
    };
    let all = server().into_iter().flat_map(procfs::process::Process::new).filter_map(of);
    all.fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

fn visit(load: &Load, crowd: Crowd, ended: &Stop) -> Result<Measure> {
    let within = |limit, happens: &mut dyn FnMut() -> bool| {
        let start = Instant::now();
        std::iter::repeat_with(happens)
            .take_while(|_| !ended.is_requested())
            .find(|&has| has || start.elapsed() > limit || !ended.sleep(PAUSE))
            == Some(true)
    };
    let mut address = None;
    within(PATIENCE, &mut || {
        address = guests::listener(load.port);
        address.is_some()
    });
    let Some(address) = address else { bail!("the server did not listen on tcp:{} within {PATIENCE:?}", load.port) };
    ensure!(
        within(PATIENCE, &mut || guests::is_answered(address, &load.request)),
        "with no load at all, the server does not answer `{}`. Give it a --request that it does",
        load.request[..load.request.len().min(80)].escape_ascii()
    );
    let (connections, before) = (if crowd == Crowd::Calm { 0 } else { load.connections }, holdings());
    let (mut peak, gone) = (before, Stop::default());
    let served = std::thread::scope(|scope| {
        scope.spawn(|| {
            while gone.sleep(10 * PAUSE) {
                peak.iter_mut().zip(holdings()).for_each(|(peak, now)| *peak = now.max(*peak));
            }
        });
        // The server has started by now, so it keeps the limit that it would have had.
        let served = process::with_many_files(|| guests::come(address, &load.request, crowd, connections));
        gone.now();
        served
    })?;
    let answers_again = within(PATIENCE, &mut || guests::is_answered(address, &load.request));
    within(SETTLING, &mut || holdings()[1] <= before[1]);
    let after = holdings();
    let [resident_bytes, descriptors] = [0, 1].map(|index| [before[index], peak[index], after[index]]);
    Ok(Measure { crowd, connections, served, resident_bytes, descriptors, answers_again })
}
