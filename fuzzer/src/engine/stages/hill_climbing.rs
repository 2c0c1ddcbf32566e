//! Makes progress within a comparison whose operand is computed from the input, and so is nowhere in it.
//!
//! Once the search has slowed, the twin shows which bytes change the operand. Then each of them gets the value that
//! brings the two sides closest. This stands in for a value profile, which would trace every comparison of every run.

use super::{Role, Setup};
use crate::abi::{Comparison, operands};
use crate::engine::corpus::Form;
use crate::engine::cost::{Costs, MILLISECOND};
use crate::engine::mutators::encodings::{is_integer, width};
use crate::engine::origin::Origin;
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::engine::state::State;
use crate::exec::Batch;
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;

/// The stage's share of the counted cost once the search has levelled off.
const SHARE: f64 = 0.1;
const MAX_CREDIT: i64 = 20 * MILLISECOND as i64;
/// Havoc finds a narrower constant by chance.
const MIN_WIDTH: usize = 3;
/// An operand that more bytes go into is a hash, which has no slope.
const MAX_BYTES: usize = 48;
/// In a longer input, only this many bytes around its last change are tried.
const WINDOW: usize = 1024;
const MAX_GOALS: usize = 1 << 14;
/// How many entries a comparison is tried from.
const ATTEMPTS: u8 = 2;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.role == Role::Inputs {
        pipeline.stage(HillClimbing::default());
    }
}

/// Equal bytes at the start, equal bits in the next, and equal bits in all. A change to the low byte of a sum or a
/// product spoils the higher ones, so the start counts first.
type Closeness = (usize, u32, u32);
const EQUAL: Closeness = (usize::MAX, 0, 0);

fn closeness(comparison: &Comparison) -> Closeness {
    let same_bits = comparison.left().iter().zip(comparison.right()).map(|(left, right)| (left ^ right).count_zeros());
    let start = same_bits.clone().take_while(|&bits| bits == 8).count();
    match comparison.left() == comparison.right() {
        true => EQUAL,
        false => (start, same_bits.clone().nth(start).unwrap_or(0), same_bits.sum()),
    }
}

/// A hash of the site, and of the constant if there is one. It is None for a comparison that is not worth a climb.
fn goal_of(comparison: &Comparison) -> Option<u64> {
    let constant = match comparison.operands {
        operands::CONSTANT if is_integer(comparison) && width(comparison.right()) >= MIN_WIDTH => comparison.right(),
        operands::MEMORY | operands::STRINGS if comparison.left_len.min(comparison.right_len) > MIN_WIDTH as u8 => &[],
        _ => return None,
    };
    Some(FxBuildHasher.hash_one((comparison.site, constant)))
}

struct Climb {
    entry: usize,
    input: Vec<u8>,
    /// The comparison as the input now makes it.
    comparison: Comparison,
    /// Bytes that have yet to be tested for an effect on the operand, and those that have one.
    untested: std::ops::Range<usize>,
    bytes: Vec<usize>,
    /// How many of those bytes have had their values tried in this pass, and how close the operands were when it began.
    next: usize,
    began: Closeness,
}

#[derive(Default)]
struct HillClimbing {
    /// How many entries each goal has been queued from. A goal that has been met has the highest number.
    attempts: FxHashMap<u64, u8>,
    /// Each comparison that waits for a climb, with its entry.
    waiting: VecDeque<(usize, Comparison)>,
    now: Option<Climb>,
    /// What may still be spent, and the effort's stale cost when that was last worked out.
    credit: i64,
    stale_cost: f64,
}

impl HillClimbing {
    /// Takes in the comparisons of an entry as it was found.
    fn note(&mut self, entry: usize, input: &[u8], comparisons: &[Comparison]) {
        for (comparison, goal) in comparisons.iter().filter_map(|comparison| Some((comparison, goal_of(comparison)?))) {
            if self.attempts.len() >= MAX_GOALS {
                return;
            }
            let attempts = self.attempts.entry(goal).or_default();
            let is_copied = |operand| memchr::memmem::find(input, operand).is_some();
            if closeness(comparison) == EQUAL {
                *attempts = u8::MAX;
            } else if *attempts < ATTEMPTS && !is_copied(comparison.left()) && !is_copied(comparison.right()) {
                *attempts += 1;
                self.waiting.push_back((entry, *comparison));
            }
        }
    }

    /// Runs one batch of a climb.
    fn climb(&mut self, search: &mut Search) -> Result<()> {
        let Some(mut climb) = self.now.take().or_else(|| self.next_climb(search.state)) else { return Ok(()) };
        let runs = search.runs_in(4, climb.entry).min(255);
        let first = search.state.rand_mut().under(255);
        let is_testing = !climb.untested.is_empty();
        let changes: Vec<_> = match is_testing {
            true => climb.untested.by_ref().take(runs).map(|at| (at, 1)).collect(),
            false => (first..first + runs).map(|step| (climb.bytes[climb.next], (step % 255) as u8 + 1)).collect(),
        };
        let mut batch = Batch::default();
        for &(at, flipped) in &changes {
            climb.input[at] ^= flipped;
            batch.push(&climb.input);
            climb.input[at] ^= flipped;
        }
        let log = search.log_comparisons(&mut batch, &[climb.comparison.site])?;
        self.credit -= (2 * Costs::in_twin(search.state.entries[climb.entry].cost) * batch.len() as u64) as i64;

        let goal = goal_of(&climb.comparison);
        let made = |slot| log.comparisons(slot).iter().filter(move |other| goal_of(other) == goal);
        let results = changes.into_iter().take(log.outcomes.len()).enumerate();
        if is_testing {
            let moves = |slot| made(slot).next().is_some() && !made(slot).any(|other| *other == climb.comparison);
            climb.bytes.extend(results.filter(|(slot, _)| moves(*slot)).map(|(_, (at, _))| at));
        } else {
            let tried =
                results.flat_map(|(slot, change)| made(slot).map(move |other| (closeness(other), change, other)));
            if let Some((best, (at, flipped), other)) = tried.max_by_key(|(closeness, ..)| *closeness)
                && best > closeness(&climb.comparison)
            {
                climb.input[at] ^= flipped;
                climb.comparison = *other;
            }
            climb.next = (climb.next + 1) % climb.bytes.len();
        }

        let now = closeness(&climb.comparison);
        if now == EQUAL {
            let origin = Origin::Mutation(search.state.parent(climb.entry, Form::AsFound));
            return search.run(&mut Batch::from_iter([&climb.input[..]]), origin).map(drop);
        }
        let is_stuck = !is_testing && climb.next == 0 && std::mem::replace(&mut climb.began, now).0 == now.0;
        let has_no_slope = climb.bytes.len() > MAX_BYTES || climb.bytes.is_empty() && climb.untested.is_empty();
        self.now = (!is_stuck && !has_no_slope).then_some(climb);
        Ok(())
    }

    fn next_climb(&mut self, state: &State) -> Option<Climb> {
        let Self { waiting, attempts, .. } = self;
        let is_open = |(_, comparison): &(usize, Comparison)| {
            goal_of(comparison).is_some_and(|goal| attempts.get(&goal) != Some(&u8::MAX))
        };
        let (entry, comparison) = std::iter::from_fn(|| waiting.pop_front()).find(is_open)?;
        let parent = state.parent(entry, Form::AsFound);
        let (input, focus) = (parent.input.clone(), &parent.focus);
        let start = focus.start.saturating_sub(WINDOW / 2).min(input.len().saturating_sub(WINDOW));
        let untested = start..input.len().min(start + WINDOW);
        let began = closeness(&comparison);
        (!input.is_empty()).then_some(Climb { entry, input, comparison, untested, bytes: Vec::new(), next: 0, began })
    }
}

impl BatchStage for HillClimbing {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let State { turn, effort, .. } = &*search.state;
        if let Some(comparisons) = turn.comparisons.as_ref().filter(|_| search.state.entry().turns == 0) {
            self.note(turn.parent.index, &turn.parent.input, comparisons);
        }
        let earned = (effort.stale_cost - std::mem::replace(&mut self.stale_cost, effort.stale_cost)) * SHARE;
        self.credit = (self.credit + earned as i64).min(MAX_CREDIT);
        if self.credit > 0 { self.climb(search) } else { Ok(()) }
    }
}
