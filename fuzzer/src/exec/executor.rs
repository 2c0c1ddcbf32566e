//! The interface through which everything else runs a target.

use super::stress::DataCopy;
use super::{Batch, Options, Results};
use crate::abi::{Comparison, faults};
use crate::fault::Place;
use crate::model::{Fault, Mode};
use crate::symbols::EdgeIndex;
use anyhow::{Result, bail};
use std::fs::File;
use std::path::PathBuf;

/// The most times that [`Executor::run_settled`] runs a batch.
pub const MAX_SETTLING_RUNS: usize = 8;

/// Runs batches of cases on one build of a target, and returns what it observed.
///
/// A caller never asks what kind of executor it has. It asks for a [`Capability`]. Only the first three methods are
/// required: each of the others belongs to a capability, and its default is right for an executor that lacks it.
pub trait Executor: Send {
    fn has(&self, capability: Capability) -> bool;

    /// Replaces the contents of `results` with an outcome for each slot that ran. The batch changes only where the
    /// target's own mutator made an input.
    fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()>;

    /// How one run is kept apart from the next. This is for showing to the user.
    fn mode(&self) -> Mode;

    /// Why a whole program is not rewound.
    fn mode_reason(&self) -> Option<&str> {
        None
    }

    fn advise(&mut self, _advice: Advice) {}

    /// What the runs so far have shown about the target. Each plug-in is reported once.
    fn take_discoveries(&mut self) -> Discoveries {
        Discoveries::default()
    }

    /// Whether runs have left files behind, so that the scratch folder is now cleaned after each run.
    fn has_left_files(&self) -> bool {
        false
    }

    /// Opens a file that the target's set-up has made in its scratch folder. It starts the target if need be.
    fn scratch_file(&mut self, name: &str) -> Result<File> {
        bail!("this target has no scratch folder to hold {name}")
    }

    /// Belongs to [`Capability::Coverage`]. The map grows when the target loads a plug-in.
    fn edge_map(&self) -> EdgeMap {
        EdgeMap::default()
    }

    /// Belongs to [`Capability::Coverage`]. Leads from the edges of the objects that have been loaded so far to their source.
    fn edge_index(&self) -> EdgeIndex {
        EdgeIndex::new([])
    }

    /// Belongs to [`Capability::Coverage`]. A run is flagged as new when it takes an edge more often than this.
    fn set_maximum_counts(&mut self, _first_edge: usize, _counts: &[u8]) {}

    /// Belongs to [`Capability::CustomMutator`]. `LLVMFuzzerMutate` draws on these operands.
    fn set_hints(&mut self, _hints: &[Comparison]) {}

    /// Belongs to [`Capability::LeakCheck`]. Returns LeakSanitizer's report on a process that has run no input.
    fn leaks_of_setup(&mut self) -> Result<String> {
        Ok(String::new())
    }

    /// Belongs to [`Capability::Faults`]. Returns the call at which a fault has fired, or at which a planned fault
    /// would. None if no run has made that call, or if faults may not be injected there.
    fn fault_place(&self, _fault: &faults::Fault) -> Option<Place> {
        None
    }

    /// Belongs to [`Capability::Faults`]. Turns the runtime's form of a fault into the form that a case holds.
    fn describe_fault(&self, _fault: &faults::Fault) -> Option<Fault> {
        None
    }

    /// Belongs to [`Capability::Faults`]. Returns the hash of each known call site, with the id of its context.
    fn fault_sites(&self) -> Vec<[u64; 2]> {
        Vec::new()
    }

    /// The private copy of the user's data, which only an executor of commands has.
    fn data_copy(&mut self) -> Result<&mut dyn DataCopy> {
        bail!("this target does not run on a copy of the user's data")
    }

    /// Runs a batch, and runs it again for as long as it makes calls from new sites, because a call cannot be made to
    /// fail until its site is known.
    fn run_settled(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        for _ in 0..MAX_SETTLING_RUNS {
            self.run(batch, options, results)?;
            if results.is_settled() {
                break;
            }
        }
        Ok(())
    }
}

impl dyn Executor + '_ {
    pub fn run_inputs<'a>(&mut self, inputs: impl IntoIterator<Item = &'a [u8]>, options: &Options) -> Result<Results> {
        let mut results = Results::default();
        self.run(&mut inputs.into_iter().collect(), options, &mut results)?;
        Ok(results)
    }
}

/// Something that an executor can do, or that is true of its runs.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Capability {
    /// It counts edges.
    Coverage,
    /// It answers [`Probe::Comparisons`](super::Probe::Comparisons).
    ComparisonLog,
    /// It answers [`Probe::InputRead`](super::Probe::InputRead).
    ReadCheck,
    /// It answers [`Probe::Leaks`](super::Probe::Leaks), and what it reports is lost memory. What a whole program has
    /// not freed when it exits is not.
    LeakCheck,
    /// Its outcomes tell whether a run allocated more than it freed.
    AllocationCount,
    /// Its program has a sanitizer.
    Sanitizer,
    /// It is a build of its own, and not the target's fast variant run a second time. Only a twin has this.
    SeparateBuild,
    /// It can inject faults.
    Faults,
    /// One process runs many inputs with nothing restored between them, so a run can depend on the runs before it.
    /// An exit is then not the ordinary way for a run to end.
    Persistent,
    /// A run does not need a process of its own, so runs are cheap.
    ProcessReuse,
    /// Its runs are rewound, and it may be told to stop rewinding.
    AutomaticRewinding,
    /// To save time it forks runs from a program that never agreed to be forked, so a failure has to be confirmed
    /// after [`Advice::RestartEachRun`].
    UnaskedFork,
    CustomMutator,
    CustomCrossover,
}

/// What a caller has learned about a target, and wants its executor to act on.
#[derive(Clone, PartialEq, Debug)]
pub enum Advice {
    /// The next batch needs a new process.
    EndProcess,
    /// The target has to be started again, because the files of its build have changed.
    Reload,
    /// Clean the scratch folder after every run.
    CleanFiles,
    /// Never clean the scratch folder between runs, because the harness needs its files from one call to the next.
    KeepFiles,
    /// A crash did not happen again in a new process.
    StrayCrash,
    /// Fork each run from now on, for this reason.
    StopRewinding(String),
    /// Whether to start the program from its beginning for each run. See [`Capability::UnaskedFork`].
    RestartEachRun(bool),
}

#[derive(Default)]
pub struct Discoveries {
    /// How the scratch folder has to be treated, if the runs have shown that.
    pub file_handling: Option<Advice>,
    /// For each object loaded from outside the build: the target's path for it, and the engine's.
    pub plugins: Vec<(PathBuf, PathBuf)>,
}

/// How a target's edges are numbered.
#[derive(Clone, Copy, Default)]
pub struct EdgeMap {
    /// The numbers below this stand for transitions between a server's replies, and not for code.
    pub first: usize,
    /// Every edge's number is below this.
    pub limit: usize,
    /// How many edges there are. Some numbers are not used.
    pub total: usize,
}
