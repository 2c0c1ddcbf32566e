//! Stacks random mutations, and learns which of them, and how many, work on this target.

use super::edits::Edit;
use super::messages;
use super::tokens::Vocabulary;
use crate::engine::corpus::LibaflState;
use crate::engine::random::Choices;
use crate::exec::Launch;
use crate::model::Case;
use libafl::mutators::*;
use libafl::state::{HasMaxSize, HasRand};
use std::ops::Range;

enum Operator {
    /// One of LibAFL's.
    Stock(fn(&mut LibaflState, &mut Case) -> bool),
    Own(fn(&mut Edit) -> bool),
}

macro_rules! stock {
    ($mutator:expr) => {
        Operator::Stock(|state, input| matches!($mutator.mutate(state, input), Ok(MutationResult::Mutated)))
    };
}

macro_rules! own {
    ($edit:ident) => {
        Operator::Own(|edit| edit.$edit())
    };
}

/// Each operator, with its share of the draws before anything has been learned.
const OPERATORS: [(Operator, f32); 36] = [
    (stock!(BitFlipMutator), 2.0),
    (stock!(ByteIncMutator), 0.5),
    (stock!(ByteDecMutator), 0.5),
    (stock!(ByteRandMutator), 1.0),
    (stock!(ByteAddMutator), 1.0),
    (stock!(WordAddMutator), 0.3),
    (stock!(DwordAddMutator), 0.3),
    (stock!(QwordAddMutator), 0.1),
    (stock!(ByteInterestingMutator), 1.0),
    (stock!(WordInterestingMutator), 0.5),
    (stock!(DwordInterestingMutator), 0.5),
    (stock!(BytesDeleteMutator), 1.0),
    (stock!(BytesInsertMutator), 0.5),
    (stock!(BytesRandInsertMutator), 0.5),
    (stock!(BytesSetMutator), 0.3),
    (stock!(BytesRandSetMutator), 0.3),
    (stock!(BytesCopyMutator), 1.0),
    (stock!(BytesInsertCopyMutator::new()), 1.0),
    (stock!(CrossoverInsertMutator), 1.0),
    (stock!(CrossoverReplaceMutator), 1.0),
    (stock!(SpliceMutator), 0.5),
    (stock!(TokenInsert), 2.0),
    (stock!(TokenReplace), 2.0),
    (stock!(I2SRandReplace), 0.5),
    (own!(random_byte), 2.0),
    (own!(compared_byte), 3.0),
    (own!(compared_token), 2.0),
    (own!(learned_token), 2.0),
    (own!(constant_word), 2.0),
    (own!(delete), 1.0),
    (own!(truncate), 0.5),
    (own!(repeat), 1.0),
    (own!(number), 0.5),
    (own!(graft), 2.0),
    (own!(graft_over), 2.0),
    (own!(record), 2.0),
];

/// The one operator that keeps lengths right by itself.
const RECORD: usize = OPERATORS.len() - 1;

/// Most mutated inputs may be longer than their parent by this many bytes plus a quarter of its length.
const GROWTH: usize = 64;

/// How many mutations are stacked, and each number's share of the draws before anything has been learned.
const DEPTHS: [(usize, f32); 5] = [(1, 4.0), (2, 4.0), (3, 2.0), (6, 1.0), (14, 0.3)];

/// The input to mutate.
pub struct Source<'a> {
    pub input: &'a [u8],
    /// Where the input last changed.
    pub focus: &'a Range<usize>,
    pub max_len: usize,
    /// Running the input costs no more than a few mutations.
    pub is_cheap: bool,
}

/// How a mutated input was made.
#[derive(Clone, Copy, Default)]
pub struct Recipe {
    /// A bit for each operator.
    operators: u64,
    depth: u8,
}

/// Draws from a few choices, in proportion to how often each has paid off.
struct Bandit<const N: usize> {
    priors: [f32; N],
    uses: [f32; N],
    wins: [f32; N],
    /// Uses that changed nothing. Inserting a token changes nothing if there is no dictionary.
    misses: [f32; N],
    table: [u8; 1024],
}

impl<const N: usize> Bandit<N> {
    fn new(priors: [f32; N]) -> Self {
        let mut bandit = Self { priors, uses: [0.0; N], wins: [0.0; N], misses: [0.0; N], table: [0; _] };
        bandit.learn();
        bandit
    }

    #[inline]
    fn draw(&mut self, random: &mut impl Choices) -> usize {
        let choice = usize::from(self.table[random.under(self.table.len())]);
        self.uses[choice] += 1.0;
        choice
    }

    fn learn(&mut self) {
        // Each choice starts with a few wins at the average rate, so that luck alone does not starve it.
        const CREDIT: f32 = 4.0;
        let average = (self.wins.iter().sum::<f32>() + 1.0) / (self.uses.iter().sum::<f32>() + 1.0);
        let weights: [f32; N] = std::array::from_fn(|choice| {
            let rate = (self.wins[choice] + CREDIT) / (self.uses[choice] * average + CREDIT);
            self.priors[choice] * rate.clamp(0.1, 10.0) * (1.1 - self.misses[choice] / (self.uses[choice] + 100.0))
        });
        let (total, mut below, mut start) = (weights.iter().sum::<f32>(), 0.0, 0);
        for (choice, weight) in weights.into_iter().enumerate() {
            below += weight;
            let end = ((below / total * self.table.len() as f32).round() as usize).clamp(start, self.table.len());
            self.table[start..end].fill(choice as u8);
            start = end;
        }
        // Old results fade as new ones come, and not with time: a search that has levelled off keeps what it knows.
        if self.wins.iter().sum::<f32>() > 400.0 || self.uses.iter().any(|&uses| uses > 8e6) {
            self.wins.iter_mut().chain(&mut self.uses).chain(&mut self.misses).for_each(|count| *count *= 0.7);
        }
    }
}

pub struct Havoc {
    /// The input is a session with a peer, so its messages are mutated one at a time and rearranged.
    has_messages: bool,
    operators: Bandit<{ OPERATORS.len() }>,
    depths: Bandit<{ DEPTHS.len() }>,
    mutated: Case,
    spare: Vec<u8>,
}

impl Havoc {
    pub fn for_target(launch: &Launch) -> Self {
        Self {
            has_messages: launch.spec.feed.endpoint.is_some(),
            operators: Bandit::new(std::array::from_fn(|index| OPERATORS[index].1)),
            depths: Bandit::new(DEPTHS.map(|(_, share)| share)),
            mutated: Case::default(),
            spare: Vec::new(),
        }
    }

    /// Gives `emit` one or more mutated copies of the parent.
    #[inline]
    pub fn mutate(
        &mut self,
        state: &mut LibaflState,
        vocabulary: &Vocabulary,
        parent: &Source,
        emit: impl FnMut(&[u8], Recipe),
    ) {
        match self.has_messages {
            true => messages::mutate(self, state, vocabulary, parent, emit),
            false => self.mutate_bytes(state, vocabulary, parent, emit),
        }
    }

    /// Applies one stack of mutations. If the parent is cheap to run, `emit` also gets the input after each mutation on
    /// the way, since each of those has cost only one more mutation.
    #[inline]
    pub(super) fn mutate_bytes(
        &mut self,
        state: &mut LibaflState,
        vocabulary: &Vocabulary,
        parent: &Source,
        mut emit: impl FnMut(&[u8], Recipe),
    ) {
        let (len, mut focus) = (parent.input.len(), parent.focus.clone());
        // Most mutated inputs may grow a little, and ever fewer by ever more.
        let doublings = state.rand_mut().under(1 << 30).trailing_zeros().min(20);
        state.set_max_size(parent.max_len.min(len + ((GROWTH + len / 4) << (doublings * 2 / 3))));
        self.mutated.input.clear();
        self.mutated.input.extend_from_slice(parent.input);
        let depth = self.depths.draw(state.rand_mut());
        let mut recipe = Recipe { operators: 0, depth: depth as u8 };
        let (mut left, mut tries) = (DEPTHS[depth].0, 0);
        while left > 0 && tries < 32 {
            let operator = self.operators.draw(state.rand_mut());
            let applied = match &OPERATORS[operator].0 {
                Operator::Stock(mutate) => mutate(state, &mut self.mutated),
                Operator::Own(edit) => edit(&mut Edit {
                    state,
                    input: &mut self.mutated.input,
                    vocabulary,
                    focus: &mut focus,
                    spare: &mut self.spare,
                }),
            };
            self.mutated.input.truncate(parent.max_len);
            self.operators.misses[operator] += f32::from(!applied);
            recipe.operators |= u64::from(applied) << operator;
            (left, tries) = (left - usize::from(applied), tries + 1);
            if parent.is_cheap && applied && left > 0 {
                emit(&self.mutated.input, recipe);
            }
        }
        // No edge leads the way to a buffer's end, so a few mutated inputs are stretched for no other reason.
        if doublings >= 2 && state.rand_mut().one_in(128) {
            state.set_max_size(parent.max_len.min(len + (GROWTH << doublings)));
            Edit { state, input: &mut self.mutated.input, vocabulary, focus: &mut focus, spare: &mut self.spare }
                .stretch();
        }
        // Wrong lengths and checksums have code of their own to reach.
        if let Some(framing) = vocabulary.records.framing.filter(|_| !state.rand_mut().one_in(8)) {
            if recipe.operators & (1 << RECORD) == 0 {
                framing.repair_length(parent.input, &mut self.mutated.input);
            }
            framing.repair_checksums(&mut self.mutated.input);
        }
        emit(&self.mutated.input, recipe);
    }

    pub fn reward(&mut self, recipe: Recipe, reward: f32) {
        self.depths.wins[usize::from(recipe.depth)] += reward;
        for (operator, wins) in self.operators.wins.iter_mut().enumerate() {
            if recipe.operators & (1 << operator) != 0 {
                *wins += reward / recipe.operators.count_ones() as f32;
            }
        }
    }

    /// Lets the rewards so far change the odds.
    pub fn learn(&mut self) {
        self.operators.learn();
        self.depths.learn();
    }
}
