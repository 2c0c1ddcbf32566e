//! One thread of the search. It has a worker that searches over inputs and, with `--faults`, one that searches over faults.

use super::dispatcher::Dispatcher;
use super::stages::{self, Role};
use super::worker::{Assignment, Worker};
use crate::exec::{Launch, Target};
use anyhow::Result;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The share of a thread's time that goes to faults. Their runs are slower, and the rest keeps half of the speed.
const FAULT_SHARE: f64 = 0.42;
/// A turn that takes longer than this has confirmed a finding, and its worker should not have to sit out for that.
const LONGEST_CHARGE: Duration = Duration::from_millis(250);

const REST: Duration = Duration::from_millis(10);
const MAX_RESTS: u32 = 3000;

/// Fuzzes until the budget is spent or a stop is requested. `on_start` is called once the target has started. With
/// `recheck`, the open findings are replayed first.
pub fn work(
    assignment: &Assignment,
    launch: &Arc<Launch>,
    recheck: bool,
    on_start: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut target = Target::start(launch.clone(), &assignment.stop)?;
    target.also()?;
    target.pair()?;
    // The search over faults has a target of its own, so that a failed call never spoils a process of the other search.
    let start_for_faults = || {
        let (index, rng_seed) = (assignment.exchange.fault_worker(assignment.index), !assignment.rng_seed);
        let target = Target::start_for_faults(launch.clone(), &assignment.stop)?;
        worker(Assignment { index, rng_seed, ..assignment.clone() }, target, Role::Faults)
    };
    let mut faults = launch.spec.faults.is_on().then(start_for_faults).transpose()?;
    on_start()?;
    let mut inputs = worker(assignment.clone(), target, Role::Inputs)?;
    if recheck {
        let Dispatcher { triage, target, .. } = &mut inputs.executor.dispatcher;
        triage.recheck(target)?;
    }
    inputs.start()?;
    faults.iter_mut().try_for_each(Worker::start)?;
    let (mut on_inputs, mut on_faults) = (0.0, 0.0);
    while awaits_its_turn(assignment) {
        // With a number of runs, faults that have never been tried come first, so that a short campaign tries them all.
        let is_due = |faults: &&mut Worker| {
            on_faults <= FAULT_SHARE * (on_inputs + on_faults)
                || assignment.budget.is_limited && faults.state.has_untried_work
        };
        match faults.as_mut().filter(is_due) {
            Some(faults) => charge_turn(faults, &mut on_faults)?,
            None => charge_turn(&mut inputs, &mut on_inputs)?,
        }
    }
    // The worker for inputs comes last, because it minimises what both have found.
    faults.iter_mut().chain([&mut inputs]).try_for_each(Worker::finish)
}

fn worker(assignment: Assignment, target: Target, role: Role) -> Result<Worker> {
    let dispatcher = Dispatcher::new(assignment, target);
    let pipeline = stages::pipeline(&dispatcher, role);
    Worker::new(dispatcher, pipeline)
}

/// Adds a turn to what its worker has `spent`. That is in seconds, or in runs for a campaign that has to be repeatable.
fn charge_turn(worker: &mut Worker, spent: &mut f64) -> Result<()> {
    let start = Instant::now();
    worker.take_turn()?;
    let dispatcher = &worker.executor.dispatcher;
    *spent = match dispatcher.assignment.budget.is_limited {
        true => dispatcher.tally.executions as f64,
        false => *spent + start.elapsed().min(LONGEST_CHARGE).as_secs_f64(),
    };
    Ok(())
}

/// Rests while the disk is full, or while another target has this thread's core. Returns false if the thread is to end.
/// A target's first thread stays until the campaign stops, and any other gives its memory back after a long rest.
fn awaits_its_turn(Assignment { index, exchange, stop, budget, .. }: &Assignment) -> bool {
    let mut rests = 0;
    while !stop.is_requested() && !budget.is_spent() && (*index == 0 || rests < MAX_RESTS) {
        let has_core = *index < exchange.cores.load(Relaxed);
        if has_core && !crate::store::full_disk::is_full() {
            return true;
        }
        rests += u32::from(!has_core);
        std::thread::sleep(REST);
    }
    false
}
