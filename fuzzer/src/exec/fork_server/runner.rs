//! The runner is the server's child that runs inputs. This decides when it is replaced, and remembers what it has run.

use super::protocol::flag;
use crate::abi::batch;
use crate::exec::{Batch, Detail, Isolation, Options, Probe, Results};
use crate::model::Variant;

/// A harness gets a new runner after this many runs or bytes, so that everything a runner has run can be replayed.
const MAX_HISTORY_RUNS: usize = 1 << 17;
const MAX_HISTORY_BYTES: usize = 16 << 20;

/// What is done about the files that a harness leaves in its scratch folder. A later value overrides an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileHandling {
    /// No run has left a file yet, so the folder is cleaned only after each batch.
    #[default]
    Unknown,
    /// The folder is cleaned after each run.
    Clean,
    /// The folder is left alone, because the harness needs its files from one call to the next.
    Keep,
}

#[derive(Default)]
pub struct Runner {
    /// A new runner first calls its harness on a fixed input, unless the batch itself asks for a new process.
    pub warms_up: bool,
    /// An external binary is started from its beginning for each run, and not forked part of the way through.
    pub restarts_program: bool,
    /// The next turn needs a new runner.
    is_retired: bool,
    /// The runner was started for [`Detail::Output`].
    is_capturing: bool,
    file_handling: FileHandling,
    /// The inputs that a harness's runner has survived so far.
    history: Batch,
}

impl Runner {
    /// Makes the next turn start a new runner.
    pub fn retire(&mut self) {
        self.is_retired = true;
    }

    pub fn forget_history(&mut self) {
        self.history.clear();
    }

    pub fn file_handling(&self) -> FileHandling {
        self.file_handling
    }

    pub fn handle_files(&mut self, handling: FileHandling) {
        self.file_handling = self.file_handling.max(handling);
    }

    /// `repeats_setup` says that a new runner would have to go through the target's whole set-up again. Such a runner is
    /// kept when its history is full, and only the history is dropped.
    pub fn begin_batch(&mut self, options: &Options, repeats_setup: bool) {
        if self.history.len() > MAX_HISTORY_RUNS || self.history.byte_len() > MAX_HISTORY_BYTES {
            self.is_retired |= !repeats_setup;
            self.history.clear();
        }
        let captures = options.detail == Detail::Output;
        self.is_retired |= options.needs_new_process() || self.is_capturing != captures;
        self.is_capturing = captures;
    }

    /// Retires a runner that this batch has left unfit for ordinary batches.
    pub fn end_batch(&mut self, options: &Options) {
        self.is_retired |= options.detail == Detail::Evidence
            || matches!(options.probe, Probe::Leaks)
            || options.isolation == Isolation::FreshKeepingFiles
            || options.isolation != Isolation::Shared && self.warms_up;
    }

    /// Returns the [`batch`] flags that concern the runner. They include [`batch::FRESH`] if it is to be replaced.
    pub fn begin_turn(&mut self, options: &Options) -> u32 {
        let is_fresh = std::mem::take(&mut self.is_retired);
        if is_fresh {
            self.history.clear();
        }
        let files = match self.file_handling {
            _ if options.isolation == Isolation::FreshKeepingFiles => batch::KEEP_FILES,
            FileHandling::Unknown => flag(options.needs_new_process(), batch::TIDY),
            FileHandling::Clean => batch::TIDY,
            FileHandling::Keep => batch::KEEP_FILES,
        };
        files
            | flag(is_fresh, batch::FRESH)
            | flag(self.warms_up && !options.needs_new_process(), batch::WARM)
            | flag(self.restarts_program, batch::ANEW)
    }

    /// Takes in a turn of a whole program, whose outcomes start at `first`. Such runs have no history.
    pub fn end_program_turn(&mut self, first: usize, results: &Results) {
        self.is_retired |= results.outcomes[first..].iter().any(|outcome| !outcome.ending.is_ordinary(false));
    }

    /// Takes in a turn of a harness, whose outcomes start at `first`. If the runner `has_ended` at an incident, the
    /// incident gets the history.
    pub fn end_harness_turn(
        &mut self,
        first: usize,
        batch: &Batch,
        variant: Variant,
        has_ended: bool,
        results: &mut Results,
    ) {
        for slot in first..results.outcomes.len() {
            if has_ended
                && slot + 1 == results.outcomes.len()
                && let Some(incident) = results.incidents.last_mut().filter(|incident| incident.slot == slot)
            {
                incident.history = std::mem::take(&mut self.history);
            }
            if results.outcomes[slot].ending.is_ordinary(true) {
                // Whoever replays a history needs the fast variant's form of each fault, which is what the twin was given.
                let faults = if variant == Variant::Fast { results.fired(slot) } else { batch.faults(slot) };
                self.history.push_fired(batch.input(slot), faults);
            } else {
                self.is_retired = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::{Ending, Incident, Outcome};

    /// Runs a turn of a harness in which the input `!` crashes. Returns whether the runner was new, and the history that
    /// the crash got.
    fn turn(runner: &mut Runner, inputs: &str, options: &Options) -> (bool, Vec<u8>) {
        let (batch, mut results) = (Batch::from_iter(inputs.as_bytes().chunks(1)), Results::default());
        runner.begin_batch(options, false);
        let flags = runner.begin_turn(options);
        for (slot, input) in batch.inputs().enumerate() {
            let uneventful = input != b"!";
            let ending = if uneventful { Ending::Returned } else { Ending::Crashed(11) };
            let (was_forked, flags, cost, pattern, hits) = Default::default();
            results.outcomes.push(Outcome { ending, uneventful, was_forked, flags, cost, pattern, hits });
            results.incidents.extend((!uneventful).then(|| Incident {
                slot,
                report: "".into(),
                history: <_>::default(),
            }));
        }
        runner.end_harness_turn(0, &batch, Variant::Fast, inputs.ends_with('!'), &mut results);
        runner.end_batch(options);
        let history = results.incidents.iter().flat_map(|incident| incident.history.inputs()).flatten();
        (flags & batch::FRESH != 0, history.copied().collect())
    }

    #[test]
    fn a_crash_gets_all_that_its_own_runner_has_run() {
        let (mut runner, options) = (Runner::default(), Options::default());
        assert_eq!(turn(&mut runner, "ab", &options), (false, vec![]));
        assert_eq!(turn(&mut runner, "c!", &options), (false, b"abc".into()));
        assert_eq!(turn(&mut runner, "d", &options), (true, vec![]));
        assert_eq!(turn(&mut runner, "e!", &options.fresh()), (true, b"e".into()));
    }

    #[test]
    fn a_runner_that_keeps_output_serves_only_batches_that_want_it() {
        use Detail::*;
        let mut runner = Runner::default();
        let details = [Outcome, Output, Output, Outcome, Outcome, Evidence, Evidence, Outcome];
        let are_new = details.map(|detail| turn(&mut runner, "a", &Options::default().detail(detail)).0);
        assert_eq!(are_new, [false, true, false, true, false, true, true, true]);
    }
}
