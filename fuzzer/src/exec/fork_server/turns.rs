//! Runs a batch, in as many turns and processes as that takes. The state belongs to the parts that are called here.

use super::client::ForkServer;
use super::outcomes;
use super::protocol::{Reply, flag};
use super::runner::FileHandling;
use crate::abi::{batch, ending, notice};
use crate::exec::{Batch, Capability, Detail, Ending, Executor, Options, Probe, Results, Until};
use crate::model::Mode;
use crate::sys::Stopped;
use anyhow::Result;
use std::ops::Range;

/// A batch that may be interrupted is given up after this many timeouts.
const MAX_TIMEOUTS: usize = 4;
/// A server that fails to start is tried this many more times.
const MAX_FAILED_STARTS: usize = 3;

/// What a turn asks of the server.
struct Turn {
    slots: Range<usize>,
    /// The [`batch`] flags.
    flags: u32,
}

impl Turn {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

enum TurnEnd {
    Ran,
    /// Some run went over the memory limit. The slots have to run again, with the memory measured after each.
    OverMemory,
    FailedToStart(anyhow::Error),
}

impl ForkServer {
    pub(super) fn run_in_turns(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        results.clear();
        self.faults.begin_batch(batch, self.server.has(Capability::Faults), &mut self.runner);
        self.runner.begin_batch(options, self.server.forks_early());
        // The flags that are added when a turn has to be tried again.
        let (mut retry_flags, mut failed_starts, mut timeouts) = (0, 0, 0);
        while results.outcomes.len() < batch.len() {
            match self.take_turn(batch, options, retry_flags, results)? {
                TurnEnd::Ran => failed_starts = 0,
                TurnEnd::OverMemory => retry_flags |= batch::WEIGH,
                TurnEnd::FailedToStart(error) if failed_starts == MAX_FAILED_STARTS => return Err(error),
                // The output is captured from now on, so that the error can quote the target.
                TurnEnd::FailedToStart(_) => {
                    (failed_starts, retry_flags) = (failed_starts + 1, retry_flags | batch::CAPTURE)
                }
            }
            if matches!(options.until, Until::Incident | Until::IncidentInGroup) && !results.incidents.is_empty() {
                self.runner.retire();
                break;
            }
            timeouts += usize::from(results.outcomes.last().is_some_and(|outcome| outcome.ending == Ending::TimedOut));
            if options.until == Until::Interrupted && (timeouts >= MAX_TIMEOUTS || self.server.stop.is_requested()) {
                break;
            }
        }
        if retry_flags & batch::CAPTURE != 0 && options.detail == Detail::Outcome {
            self.runner.retire();
        }
        self.runner.end_batch(options);
        Ok(())
    }

    /// Hands the server the slots that have no outcome yet, and reads what it did with them.
    fn take_turn(
        &mut self,
        batch: &mut Batch,
        options: &Options,
        retry_flags: u32,
        results: &mut Results,
    ) -> Result<TurnEnd> {
        match self.start() {
            Err(error) if !error.is::<Stopped>() => return Ok(TurnEnd::FailedToStart(error)),
            started => started?,
        }
        let mut turn = self.begin_turn(batch, results.outcomes.len(), options)?;
        turn.flags |= retry_flags;
        let handback = self.server.take_turn(turn.slots.len(), turn.flags, options)?;
        let mut reply = self.server.channel.read_reply(turn.slots.len(), handback);
        let has_escaped =
            turn.has(batch::REWIND) && reply.slots.last().is_some_and(|slot| slot.ending == ending::ESCAPED);
        self.server.process()?.delivery.end_turn(has_escaped, results);
        self.server.channel.update_regions(true)?;

        if reply.ran_nothing && options.until == Until::Interrupted && self.server.stop.is_requested() {
            self.server.shut_down();
            return Ok(TurnEnd::Ran);
        }
        if !reply.is_lost && reply.slots[0].ending == ending::SETUP_FAILED {
            return Ok(TurnEnd::FailedToStart(self.server.start_error()));
        }
        if !reply.is_lost && reply.notes(notice::OVER_MEMORY) {
            self.runner.retire();
            if !turn.has(batch::WEIGH) {
                return Ok(TurnEnd::OverMemory);
            }
        }
        self.end_turn(&turn, &mut reply, batch, options, results)?;
        if reply.is_lost {
            self.server.shut_down();
        }
        Ok(TurnEnd::Ran)
    }

    /// Has each part get ready for a turn that starts at the slot `first`, and gathers their flags.
    fn begin_turn(&mut self, batch: &Batch, first: usize, options: &Options) -> Result<Turn> {
        let keeps_output = options.detail != Detail::Outcome;
        let may_rewind =
            self.mode() == Mode::Rewind && !options.needs_new_process() && !matches!(options.probe, Probe::InputRead);
        let process = self.server.process()?;
        let rewinds = may_rewind && process.delivery.permits_rewinding(self.faults.is_armed());
        process.begin_delivery(batch.input(first), rewinds, keeps_output)?;
        if process.delivery.is_on_sockets() {
            self.runner.retire();
        }
        let slots = first..batch.len().min(first + process.delivery.max_slots());
        let mut flags = flag(rewinds, batch::REWIND) | flags_for(options, slots.end == batch.len());
        flags |= self.runner.begin_turn(options);
        let is_fresh = flags & batch::FRESH != 0;
        // What was printed before this turn is not the output of these runs.
        if keeps_output && (is_fresh || process.delivery.is_interactive()) {
            process.take_output();
        }

        let channel = &self.server.channel;
        if is_fresh {
            channel.publish_regions();
        }
        channel.write_requests(batch, slots.clone());
        flags |= self.faults.begin_turn(batch, &channel.shared.faults);
        Ok(Turn { slots, flags })
    }

    /// Adds the turn's runs to the results, and has each part learn from them.
    fn end_turn(
        &mut self,
        turn: &Turn,
        reply: &mut Reply,
        batch: &mut Batch,
        options: &Options,
        results: &mut Results,
    ) -> Result<()> {
        // A slot has not run if its runner was killed on the way to it, or if it has to run again over real sockets.
        reply.slots.pop_if(|slot| slot.ending == ending::SETUP_FAILED);
        let escaped = reply.slots.pop_if(|slot| turn.has(batch::REWIND) && slot.ending == ending::ESCAPED);
        let first = turn.slots.start;

        outcomes::read(&self.server, reply, batch, options, results);
        self.faults.end_turn(
            batch,
            first..results.outcomes.len(),
            options,
            &self.server.channel.shared.faults,
            results,
        );
        if reply.notes(notice::LEFT_FILES) {
            self.runner.handle_files(FileHandling::Clean);
        }
        if self.server.has(Capability::Persistent) {
            self.runner.end_harness_turn(first, batch, self.server.variant, reply.has_runner_ended(), results);
            self.faults.limit_lost_descriptors(&mut self.runner);
        } else {
            self.runner.end_program_turn(first, results);
        }
        if turn.has(batch::REWIND) {
            self.rewinding.end_turn(&results.outcomes[first..], escaped, reply.escape);
        }
        if options.detail != Detail::Outcome {
            let (output, answer) = self.server.process()?.take_output_and_answer();
            results.output.extend(output);
            results.answer.extend(answer);
            results.files = self.server.channel.files_hash();
        }
        Ok(())
    }
}

/// The [`batch`] flags that follow from the options alone. `is_last` says that the turn has the batch's last slot.
fn flags_for(options: &Options, is_last: bool) -> u32 {
    let detail = match options.detail {
        Detail::Outcome => 0,
        Detail::Output => batch::CAPTURE | batch::HASH_FILES,
        Detail::Evidence => batch::CAPTURE | batch::WEIGH,
    };
    let probe = match options.probe {
        Probe::Comparisons(_) => batch::LOG_COMPARISONS,
        Probe::Leaks => flag(is_last, batch::CHECK_LEAKS),
        Probe::InputRead => batch::CHECK_READ,
        Probe::None | Probe::Watch { .. } | Probe::FaultSites => 0,
    };
    detail | probe | flag(options.until == Until::IncidentInGroup, batch::TOGETHER)
}
