//! Runs the seeds when a worker starts, and warns the user if the target makes nothing of them.

use super::fallback_seeds::FALLBACK_SEEDS;
use super::{Role, Setup};
use crate::engine::dispatcher::Dispatcher;
use crate::engine::import_queue::read_input;
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::{Batch, Capability, Detail, Ending, MAX_BATCH_BYTES};
use crate::model::Mode;
use anyhow::Result;

const SEEDS_PER_BATCH: usize = 32;
/// A note quotes this many lines of the target's output.
const QUOTED_LINES: usize = 6;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.role == Role::Inputs {
        pipeline.stage(Seeds);
    }
}

struct Seeds;

impl BatchStage for Seeds {
    /// Workers share the seeds out, and pass on to each other those that add coverage.
    fn start(&mut self, search: &mut Search) -> Result<()> {
        let (assignment, max_len) = (search.dispatcher.assignment.clone(), search.dispatcher.limits().max_len);
        let (mut batch, mut next) = (Batch::default(), assignment.exchange.next_seed());
        while let Some(first) = next.filter(|_| !assignment.stop.is_requested()) {
            batch.clear();
            while let Some(seed) = next.filter(|seed| {
                seed.is_saved == first.is_saved && batch.len() < SEEDS_PER_BATCH && batch.byte_len() < MAX_BATCH_BYTES
            }) {
                match seed.contents.clone().map_or_else(|| read_input(&seed.path, max_len), Ok) {
                    Ok(input) => batch.push(&input),
                    Err(error) => assignment.recorder.note(format!("skipped {}: {error}", seed.path.display())),
                }
                next = assignment.exchange.next_seed();
            }
            let evaluated = search.run(&mut batch, if first.is_saved { Origin::Corpus } else { Origin::Seed })?;
            if !first.is_saved {
                let endings = Vec::from_iter(evaluated.results.outcomes.iter().map(|outcome| outcome.ending));
                note_rejections(search.dispatcher, &batch, &endings)?;
            }
        }
        if assignment.index == 0 {
            if search.state.entries.len() <= 1 {
                note_unread_input(search.dispatcher)?;
            }
            note_misplaced_options(search.dispatcher);
        }
        Ok(())
    }
}

/// Counts a batch of the user's seeds. After the last one, tells the user if the target has rejected them all.
fn note_rejections(dispatcher: &mut Dispatcher, batch: &Batch, endings: &[Ending]) -> Result<()> {
    let exchange = &dispatcher.assignment.exchange;
    let mut counts = exchange.seed_counts.lock().unwrap();
    counts.ran += endings.len();
    counts.rejected += endings.iter().filter(|ending| matches!(ending, Ending::Rejected | Ending::Exited(1..))).count();
    let total = exchange.seeds.iter().rev().take_while(|seed| !seed.is_saved).take(counts.ran + 1).count();
    // A client is right to fail when its server hangs up.
    let has_peer = dispatcher.target.launch.spec.feed.endpoint.is_some();
    if counts.ran != total || counts.rejected != total || batch.is_empty() || has_peer {
        return Ok(());
    }
    let options = dispatcher.full_timeout().detail(Detail::Evidence);
    let results = dispatcher.target.fast.run_inputs(batch.inputs().last(), &options)?;
    let how = match results.outcomes[0].ending {
        Ending::Exited(status) => format!("exit status {status}"),
        _ => "the harness returned -1".into(),
    };
    let output = String::from_utf8_lossy(&results.output);
    let quoted: String = output.lines().take(QUOTED_LINES).map(|line| format!("\n  | {line:.200}")).collect();
    let note = format!("the target rejects every seed ({how}). Check the seeds and its arguments.{quoted}");
    dispatcher.assignment.recorder.note(note);
    Ok(())
}

fn note_misplaced_options(dispatcher: &Dispatcher) {
    let (launch, recorder) = (&dispatcher.target.launch, &dispatcher.assignment.recorder);
    if !dispatcher.target.fast.has(Capability::Persistent) {
        return;
    }
    if launch.mode.is_some_and(|mode| mode != Mode::Exec) {
        recorder.note("--mode is for whole programs, and this is a harness");
    }
    if !launch.spec.arguments.is_empty() {
        recorder.note("a harness's arguments go only to LLVMFuzzerInitialize. Seeds (-i) and options go before `--`");
    }
}

fn note_unread_input(Dispatcher { target, assignment, .. }: &mut Dispatcher) -> Result<()> {
    if target.ignores_inputs(&FALLBACK_SEEDS)? {
        assignment.recorder.note(match target.launch.reads_standard_input() {
            true => "the target never reads its input, which is on standard input. If it takes a file, put @@ in its arguments",
            false => "the target never reads its input, which is the file @@. Check its arguments, or leave @@ out if it reads standard input",
        });
    }
    Ok(())
}
