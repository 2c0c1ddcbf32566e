//! Where the cases of a batch came from. That decides their timeout, and what happens to those that bring nothing new.

use super::corpus::Parent;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone)]
pub enum Origin {
    /// The user's seeds.
    Seed,
    /// The engine's own seeds, for a campaign with none that work.
    FallbackSeed,
    /// The campaign's saved corpus.
    Corpus,
    /// The part of a large saved corpus that did not run at the start. The twin has seen it in an earlier campaign.
    Backlog,
    /// Another fuzzer's or another node's finds.
    Suggested,
    /// Another worker's finds, which that worker has saved and shown to the twin.
    OtherWorker,
    /// A case that has been counted already, and now runs with the whole timeout or without its faults. It has a
    /// parent if that is to be credited with what it finds.
    Rerun(Option<Rc<Parent>>),
    /// Mutations of a corpus entry.
    Mutation(Rc<Parent>),
    /// One input under other conditions, such as other faults. The input took this long by itself.
    Variation(Duration),
}

impl Origin {
    /// Such runs are not taken from the budget, and are not counted again.
    pub fn has_run_before(&self) -> bool {
        matches!(self, Self::OtherWorker | Self::Rerun(_))
    }

    pub fn is_other_worker(&self) -> bool {
        matches!(self, Self::OtherWorker)
    }

    /// Whether the campaign starts from these cases, so that every one of them deserves every check.
    pub fn is_seed(&self) -> bool {
        matches!(self, Self::Seed | Self::Corpus | Self::FallbackSeed)
    }

    /// Whether the search made these cases. Other cases all run, however small the budget, and get the whole timeout.
    pub fn is_generated(&self) -> bool {
        matches!(self, Self::Mutation(_) | Self::Variation(_))
    }

    pub fn parent(&self) -> Option<&Rc<Parent>> {
        match self {
            Self::Mutation(parent) | Self::Rerun(Some(parent)) => Some(parent),
            _ => None,
        }
    }
}
