//! Runs cases on a coverage build, and reads its counters out of the files that `profile.c` keeps them in.

use super::llvm::Counts;
use crate::abi::{PAGE, request};
use crate::assess::{Assessment, read_input};
use crate::exec::{Batch, Executor, Launch, MAX_BATCH_BYTES, MAX_SETTLING_RUNS, Options, Results, Target};
use crate::model::{CaseFile, Fault, Mode};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const OVERWRITTEN: &str = "the target has written over its profile";
const INPUTS_PER_BATCH: usize = 64;
/// Counting makes a target up to this many times slower, so the timeout is that much longer.
const SLOWDOWN: u32 = 10;

/// The files of the inputs to measure. A case in `faulted` also has the faults to inject.
#[derive(Default)]
pub struct Cases {
    pub plain: Vec<PathBuf>,
    pub faulted: Vec<CaseFile>,
}

/// What the cases have counted. Both lists have an entry for each module.
pub struct Profile {
    /// How many of the cases without faults ran, and how many of them crashed or hung.
    pub inputs: usize,
    pub failing: usize,
    pub without_faults: Vec<Counts>,
    pub all: Vec<Counts>,
}

/// Runs the cases, which are divided among the workers.
pub fn collect(assessment: &Assessment, launch: &Launch, module_count: usize, cases: &Cases) -> Result<Profile> {
    let (total, done) = (cases.plain.len() + cases.faulted.len(), AtomicUsize::new(0));
    let workers = assessment.workers.min(total.div_ceil(INPUTS_PER_BATCH)).max(1);
    let advance = |more| (assessment.show_progress)("Running", done.fetch_add(more, Relaxed) + more, total);
    let nothing = || Vec::from_iter(std::iter::repeat_with(Counts::default).take(module_count));
    let profile = Mutex::new(Profile { inputs: 0, failing: 0, without_faults: nothing(), all: nothing() });
    crate::sys::share_out(&mut vec![(); workers], workers, assessment.stop, |(), index| {
        let mut profiler = Profiler::start(assessment, launch, module_count)?;
        // Only the first worker counts the target's set-up, so that the result does not depend on the number of workers.
        if index > 0 {
            profiler.open_files()?;
            profiler.files.values().try_for_each(|file| put_back(file, Vec::new()))?;
        }
        let plain = cases.plain.iter().skip(index).step_by(workers).map(|path| (path, &[][..]));
        let (inputs, failing) = profiler.run(plain, advance)?;
        profiler.add_to(&mut profile.lock().unwrap().without_faults)?;
        let faulted = cases.faulted.iter().skip(index).step_by(workers).map(|case| (&case.path, &case.faults[..]));
        profiler.run(faulted, advance)?;
        let profile = &mut *profile.lock().unwrap();
        (profile.inputs, profile.failing) = (profile.inputs + inputs, profile.failing + failing);
        profiler.add_to(&mut profile.all).map(Some)
    })?;
    Ok(profile.into_inner().unwrap())
}

struct Profiler {
    executor: Box<dyn Executor>,
    options: Options<'static>,
    module_count: usize,
    /// The files of counters, by module, device and inode. They stay open, so their counts outlive a sandbox that has
    /// to be replaced.
    files: BTreeMap<(usize, u64, u64), File>,
}

impl Profiler {
    /// The target is forked and not rewound. Most counts are sums and differences of others, and they would not add up
    /// if a run started in the middle of `main`.
    fn start(assessment: &Assessment, launch: &Launch, module_count: usize) -> Result<Self> {
        let executor =
            Target::start_fast(Arc::new(Launch { mode: Some(Mode::Fork), ..launch.clone() }), assessment.stop)?;
        let options = Options::within(launch.spec.limits.timeout() * SLOWDOWN);
        Ok(Self { executor, options, module_count, files: BTreeMap::new() })
    }

    /// Returns how many cases ran, and how many of them crashed or hung.
    fn run<'b>(
        &mut self,
        mut cases: impl ExactSizeIterator<Item = (&'b PathBuf, &'b [Fault])>,
        advance: impl Fn(usize),
    ) -> Result<(usize, usize)> {
        let (mut ran, mut failed, mut results) = (0, 0, Results::default());
        while cases.len() > 0 {
            let mut batch = Batch::default();
            while let Some((path, faults)) =
                (batch.len() < INPUTS_PER_BATCH && batch.byte_len() < MAX_BATCH_BYTES).then(|| cases.next()).flatten()
            {
                let Some(input) = read_input(path)? else { continue };
                batch.push(&input);
                if !faults.is_empty() {
                    batch.set_faults(
                        batch.len() - 1,
                        &Vec::from_iter(faults.iter().map(crate::fault::encode)),
                        request::BUDGET,
                    );
                }
            }
            self.run_counted(&mut batch, &mut results)?;
            advance(batch.len());
            (ran, failed) = (ran + results.outcomes.len(), failed + results.incidents.len());
        }
        self.open_files().map(|()| (ran, failed))
    }

    /// A fault can be injected only at a call site that the executor has seen, so a batch with faults may have to run
    /// several times. The counters are put back after each run but the last.
    fn run_counted(&mut self, batch: &mut Batch, results: &mut Results) -> Result<()> {
        for attempt in 1..=MAX_SETTLING_RUNS {
            self.open_files()?;
            let files = self.files.values().filter(|_| batch.has_faults());
            let before = files.map(counters_and_bitmaps).collect::<Result<Vec<_>>>()?;
            self.executor.run(batch, &self.options, results)?;
            if results.is_settled() || attempt == MAX_SETTLING_RUNS {
                break;
            }
            self.files.values().zip(before).try_for_each(|(file, before)| put_back(file, before))?;
        }
        Ok(())
    }

    fn open_files(&mut self) -> Result<()> {
        for module in 0..self.module_count {
            // A sandbox that has just been replaced has no files until its target starts.
            let Ok(file) = self.executor.scratch_file(&format!("squall-profile-{module}")) else { break };
            self.files.insert(file.metadata().map(|status| (module, status.dev(), status.ino()))?, file);
        }
        Ok(())
    }

    /// Adds what each module has counted so far to its entry in `sums`.
    fn add_to(&self, sums: &mut [Counts]) -> Result<()> {
        for (&(module, ..), file) in &self.files {
            let both = counters_and_bitmaps(file)?;
            let (counters, bitmaps) = both.split_at_checked(sizes(file)?[0]).context(OVERWRITTEN)?;
            sums[module].add(counters, bitmaps);
        }
        Ok(())
    }
}

/// The sizes in bytes of a module's counters and of its bitmaps. Both are 0 if the module has not been loaded.
fn sizes(file: &File) -> Result<[usize; 2]> {
    let mut sizes = [[0; 8]; 2];
    file.read_at(sizes.as_flattened_mut(), 0)?;
    let (sizes, file_size) = (sizes.map(u64::from_le_bytes), file.metadata()?.len());
    ensure!(sizes.iter().all(|&size| size <= file_size), OVERWRITTEN);
    Ok(sizes.map(|size| size as usize))
}

fn counters_and_bitmaps(file: &File) -> Result<Vec<u8>> {
    let mut both = vec![0; sizes(file)?.iter().sum()];
    file.read_exact_at(&mut both, PAGE as u64).context(OVERWRITTEN)?;
    Ok(both)
}

/// Restores a module's counters and bitmaps. They are cleared if `before` is empty, as it is for a plug-in that had not
/// been loaded yet.
fn put_back(file: &File, mut before: Vec<u8>) -> Result<()> {
    before.resize(sizes(file)?.iter().sum(), 0);
    Ok(file.write_all_at(&before, PAGE as u64)?)
}
