//! Runs a batch, in as many turns and processes as that takes.

use super::{ForkServer, flag};
use crate::abi::{self, Request, SlotResult, Span, batch, ending, notice, phase, request, traits};
use crate::exec::batch::{Batch, Ending, Incident, Outcome, Results};
use crate::exec::watchdog::Verdict;
use crate::exec::{Detail, Executor, Isolation, Options, Probe, Until};
use crate::model::{Mode, Variant};
use crate::sys::shared::append;
use anyhow::Result;
use std::sync::atomic::Ordering::Relaxed;

/// A harness gets a new process after this many runs or bytes, so that all that a process has run can be replayed.
const MAX_HISTORY_RUNS: usize = 1 << 17;
const MAX_HISTORY_BYTES: usize = 16 << 20;
/// An optional batch is given up after this many.
const MAX_TIMEOUTS: usize = 4;
const MAX_FAILED_STARTS: usize = 3;

enum Turn {
    Ran,
    /// Some run went over the memory limit, so they have to run again, each weighed.
    OverMemory,
    FailedToStart(anyhow::Error),
}

impl ForkServer {
    pub(super) fn run_in_turns(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        results.clear();
        let captures = options.detail == Detail::Output;
        let is_armed = (batch.is_armed || self.is_for_faults) && self.has_trait(traits::FAULTS);
        self.runner_is_spent |= std::mem::replace(&mut self.is_armed, is_armed) != is_armed;
        if self.history.len() > MAX_HISTORY_RUNS || self.history.byte_len() > MAX_HISTORY_BYTES {
            // Where a new runner would repeat the target's set-up, the old one goes on without its history.
            self.runner_is_spent |= !self.forks_early();
            self.history.clear();
        }
        self.runner_is_spent |= options.needs_new_process();
        self.runner_is_spent |= std::mem::replace(&mut self.is_capturing, captures) != captures;
        let mut careful = flag(options.detail == Detail::Evidence, batch::CAPTURE | batch::WEIGH)
            | flag(captures, batch::CAPTURE | batch::HASH_FILES);
        let (mut failed_starts, mut timeouts) = (0, 0);
        while results.outcomes.len() < batch.len() {
            match self.take_turn(batch, options, careful, results)? {
                Turn::Ran => failed_starts = 0,
                Turn::OverMemory => careful |= batch::WEIGH,
                Turn::FailedToStart(error) if failed_starts == MAX_FAILED_STARTS => return Err(error),
                Turn::FailedToStart(_) => (failed_starts, careful) = (failed_starts + 1, careful | batch::CAPTURE),
            }
            if matches!(options.until, Until::Incident | Until::IncidentInGroup) && !results.incidents.is_empty() {
                self.runner_is_spent = true;
                break;
            }
            timeouts += usize::from(results.outcomes.last().is_some_and(|outcome| outcome.ending == Ending::TimedOut));
            if options.until == Until::Interrupted && (timeouts >= MAX_TIMEOUTS || self.stop.is_requested()) {
                break;
            }
        }
        self.runner_is_spent |= careful & batch::CAPTURE != 0 && !captures
            || matches!(options.probe, Probe::Leaks)
            || options.isolation == Isolation::FreshKeepingFiles
            || options.isolation != Isolation::Shared && self.warms_runners;
        Ok(())
    }

    /// Hands the target the slots that have no outcome yet, and reads what it did with them.
    fn take_turn(&mut self, batch: &mut Batch, options: &Options, careful: u32, results: &mut Results) -> Result<Turn> {
        match self.start() {
            Err(error) if !error.is::<crate::sys::Stopped>() => return Ok(Turn::FailedToStart(error)),
            started => started?,
        }
        let first = results.outcomes.len();
        let mut most = abi::MAX_SLOTS;
        if let Some(terminal) = self.process.as_mut().and_then(|process| process.terminal.as_mut()) {
            terminal.begin(self.launch.spec.feed.split(batch.input(first)).rest)?;
            most = 1;
        }
        let endpoint = self.launch.spec.feed.endpoint.as_ref();
        // Faults act on the kernel's sockets.
        let needs_sockets = endpoint.is_some() && (std::mem::take(&mut self.needs_sockets) || self.is_armed);
        let rewinds = self.mode() == Mode::Rewind
            && !(options.needs_new_process() || matches!(options.probe, Probe::InputRead) || needs_sockets);
        self.is_on_sockets = endpoint.is_some() && !rewinds;
        if let Some((process, endpoint)) = self.process.as_mut().zip(endpoint).filter(|_| !rewinds) {
            process.begin_conversation(endpoint, batch.input(first), options.detail != Detail::Outcome)?;
            (most, self.runner_is_spent) = (1, true);
        }
        let requests = &batch.requests[first..batch.len().min(first + most)];
        let count = requests.len();
        let fresh = std::mem::take(&mut self.runner_is_spent);
        if fresh {
            self.history.clear();
            self.regions.publish(&self.shared);
        }
        let files = match self.habits {
            _ if options.isolation == Isolation::FreshKeepingFiles => batch::KEEP_FILES,
            0 if options.needs_new_process() => batch::TIDY,
            habits => habits,
        };
        let flags = careful
            | flag(rewinds, batch::REWIND)
            | files
            | flag(fresh, batch::FRESH)
            | flag(self.is_armed, batch::FAULTS)
            | flag(self.warms_runners && !options.needs_new_process(), batch::WARM)
            | flag(self.starts_anew, batch::ANEW)
            | flag(options.until == Until::IncidentInGroup, batch::TOGETHER)
            | flag(matches!(options.probe, Probe::Comparisons(_)), batch::LOG_COMPARISONS)
            | flag(matches!(options.probe, Probe::Leaks) && first + count == batch.len(), batch::CHECK_LEAKS)
            | flag(matches!(options.probe, Probe::InputRead), batch::CHECK_READ);
        let keeps_output = options.detail != Detail::Outcome;
        self.shared.inputs.write(0, &batch.bytes);
        self.shared.requests.write(0, requests);
        if self.is_armed {
            self.send_faults(batch);
        }
        self.prepare_turn(count, flags, options);
        if let Some(process) =
            self.process.as_mut().filter(|_| (fresh || self.launch.spec.feed.terminal) && keeps_output)
        {
            process.take_output();
        }
        self.shared.hand_over();
        let verdict = self.await_turn(count, options)?;

        if let Some(peer) = self.process.as_mut().and_then(|process| process.peer.as_mut()).filter(|_| !rewinds) {
            results.conversation = peer.take_transcript();
        }
        self.check_edges()?;
        let header = &self.shared.header;
        let (done, notices) = (header.next.load(Relaxed) as usize, header.notices.load(Relaxed));
        self.slots.clear();
        append(&self.shared.results, 0..done.min(count), &mut self.slots);
        if done == 0 && options.until == Until::Interrupted && self.stop.is_requested() {
            self.shut_down();
            return Ok(Turn::Ran);
        }
        let lost =
            matches!(verdict, Verdict::Lost) || done == 0 || done > count || header.phase.load(Relaxed) != phase::IDLE;
        if lost {
            self.slots.truncate(if done < count { done } else { 0 });
            self.slots.push(SlotResult {
                ending: ending::SIGNALLED,
                code: libc::SIGKILL as u8,
                ..SlotResult::default()
            });
        } else if self.slots[0].ending == ending::SETUP_FAILED {
            return Ok(Turn::FailedToStart(self.start_error()));
        } else if notices & notice::OVER_MEMORY != 0 {
            self.runner_is_spent = true;
            if careful & batch::WEIGH == 0 {
                return Ok(Turn::OverMemory);
            }
        }
        // A runner that was killed on its way to a slot has not run it.
        self.slots.pop_if(|slot| slot.ending == ending::SETUP_FAILED);
        let escaped = self.slots.pop_if(|slot| rewinds && slot.ending == ending::ESCAPED);
        self.needs_sockets = escaped.is_some();
        if escaped.is_some_and(|slot| slot.code != 0) {
            self.rewinding.stop(crate::exec::rewinding::describe(header.escape.load(Relaxed)));
        }
        if notices & notice::LEFT_FILES != 0 && self.habits == 0 {
            self.habits = batch::TIDY;
        }
        if self.is_armed {
            self.read_traces(batch, options, results);
        }
        self.read_outcomes(batch, &verdict, lost || notices & notice::PROCESS_ENDED != 0, results);
        if rewinds {
            let ran = results.outcomes[first..].iter().filter(|outcome| outcome.uneventful);
            let escaped = ran.clone().filter(|outcome| outcome.was_forked).count();
            self.rewinding.count(
                (ran.count() - escaped) as u32,
                escaped as u32 + u32::from(self.needs_sockets),
                self.shared.header.escape.load(Relaxed),
            );
        }
        if matches!(options.probe, Probe::Comparisons(_)) {
            let first_comparison = results.comparisons.len();
            append(
                &self.shared.comparisons,
                0..self.shared.header.comparison_count.load(Relaxed) as usize,
                &mut results.comparisons,
            );
            // The runtime in an older build does not say which run made them.
            if let [only] = &mut results.outcomes[first..] {
                only.hits = Span::new(first_comparison, results.comparisons.len() - first_comparison);
            }
        }
        if let Some(process) = self.process.as_mut().filter(|_| keeps_output) {
            let (output, answer) = process.take_output_and_answer();
            results.output.extend(output);
            results.answer.extend(answer);
            results.files = self.shared.header.files_hash.load(Relaxed);
        }
        if lost {
            self.shut_down();
        }
        Ok(Turn::Ran)
    }

    fn read_outcomes(&mut self, batch: &mut Batch, verdict: &Verdict, process_ended: bool, results: &mut Results) {
        let first = results.outcomes.len();
        let first_hit =
            if self.variant == Variant::Fast { results.hits.len() } else { results.comparisons.len() } as u32;
        let hit_count =
            (self.shared.header.hit_count.load(Relaxed) as usize).min(abi::HITS_PER_TURN + self.regions.end());
        append(&self.shared.hits, 0..hit_count, &mut results.hits);
        let is_harness = self.has_trait(traits::HARNESS);
        let mut report = self.report();
        for (index, slot) in self.slots.iter().enumerate() {
            let is_last = index + 1 == self.slots.len();
            let ending = match (ending_of(slot), verdict) {
                (Ending::Crashed(signal), _) => Ending::Crashed(signal),
                (_, Verdict::Stopped { slot, ending }) if *slot == index => *ending,
                (ending, _) => ending,
            };
            if batch.requests[first + index].flags & (request::MUTATE | request::CROSS_OVER) != 0 {
                let len = (slot.mutated.len as usize).min(self.launch.spec.limits.max_len);
                let start = batch.bytes.len();
                append(&self.shared.mutated_inputs, Span { len: len as u32, ..slot.mutated }.range(), &mut batch.bytes);
                let made = &mut batch.requests[first + index];
                let flags = made.flags & !(request::MUTATE | request::CROSS_OVER);
                *made = Request { input: Span::new(start, batch.bytes.len() - start), flags, ..*made };
            }
            let ordinary = match ending {
                Ending::Returned | Ending::Rejected => true,
                Ending::Exited(_) => !is_harness,
                _ => false,
            };
            let uneventful = ordinary && (!is_last || report.is_empty());
            if !uneventful {
                let history =
                    if process_ended && is_last { std::mem::take(&mut self.history) } else { Batch::default() };
                let report = if is_last { std::mem::take(&mut report) } else { String::new() };
                results.incidents.push(Incident { slot: first + index, report, history });
            }
            if is_harness && ordinary {
                // Only the fast variant's contexts are of use to whoever replays this.
                let slot = first + index;
                self.history.push_fired(
                    batch.input(slot),
                    if self.variant == Variant::Fast { results.fired(slot) } else { batch.faults(slot) },
                );
            }
            self.runner_is_spent |= !ordinary;
            let was_forked = !is_harness && slot.flags & abi::result::REWOUND == 0;
            let hits = Span { start: slot.hits.start.saturating_add(first_hit), ..slot.hits };
            results.outcomes.push(Outcome {
                ending,
                uneventful,
                was_forked,
                flags: slot.flags,
                cost: slot.cost,
                pattern: slot.pattern,
                hits,
            });
        }
    }
}

#[inline]
fn ending_of(slot: &SlotResult) -> Ending {
    match slot.ending {
        ending::RETURNED => Ending::Returned,
        ending::REJECTED => Ending::Rejected,
        ending::EXITED => Ending::Exited(slot.code),
        ending::SIGNALLED if abi::FATAL_SIGNALS.iter().any(|(signal, _)| *signal == i32::from(slot.code)) => {
            Ending::Crashed(slot.code)
        }
        ending::OVER_MEMORY => Ending::OverMemory,
        ending::MUTATOR_FAILED => Ending::MutatorFailed,
        _ => Ending::Killed(slot.code),
    }
}
