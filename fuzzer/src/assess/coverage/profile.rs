//! Runs cases on a coverage build, and reads its counters out of the files that `profile.c` keeps them in.

use super::Cases;
use crate::abi::{PAGE, request};
use crate::assess::{Job, read_input};
use crate::exec::{Batch, Executor, Launch, MAX_BATCH_BYTES, MAX_SETTLING_RUNS, Options, Results, Target};
use crate::model::{Fault, Mode};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const OVERWRITTEN: &str = "the target has written over its profile";
const INPUTS_PER_BATCH: usize = 64;
/// Counting slows a target by up to this much.
const SLOWDOWN: u32 = 10;

/// LLVM's raw profiles, without the cases that have faults and with them.
#[derive(Default)]
pub struct Profiles {
    pub inputs: usize,
    pub failing: usize,
    pub plain: Vec<Vec<u8>>,
    pub all: Vec<Vec<u8>>,
}

/// Each worker takes its share of the cases.
pub fn collect(job: &Job, launch: &Launch, cases: &Cases) -> Result<Profiles> {
    let (total, done) = (cases.plain.len() + cases.faulted.len(), AtomicUsize::new(0));
    let workers = job.workers.min(total.div_ceil(INPUTS_PER_BATCH)).max(1);
    let tell = |more| (job.tell)("Running", done.fetch_add(more, Relaxed) + more, total);
    let shares = crate::sys::share_out(&mut vec![(); workers], workers, job.stop, |(), index| {
        let mut profiler = Profiler::start(job, launch)?;
        // The set-up counts once, however many workers there are.
        if index > 0 {
            profiler.open_files()?;
            profiler.files.values().try_for_each(|file| put_back(file, Vec::new()))?;
        }
        let plain = cases.plain.iter().skip(index).step_by(workers).map(|path| (path, &[][..]));
        let ((inputs, failing), plain) = (profiler.run(plain, tell)?, profiler.profiles()?);
        profiler
            .run(cases.faulted.iter().skip(index).step_by(workers).map(|(path, faults)| (path, &faults[..])), tell)?;
        Ok(Some(Profiles { inputs, failing, plain, all: profiler.profiles()? }))
    })?;
    Ok(shares.into_iter().fold(Profiles::default(), |mut sum, share| {
        (sum.inputs, sum.failing) = (sum.inputs + share.inputs, sum.failing + share.failing);
        sum.plain.extend(share.plain);
        sum.all.extend(share.all);
        sum
    }))
}

struct Profiler {
    executor: Box<dyn Executor>,
    options: Options<'static>,
    /// By device and inode. They stay open, so that a sandbox which is replaced loses nothing.
    files: BTreeMap<(u64, u64), File>,
}

impl Profiler {
    /// Most counts are sums and differences of others, which a run that starts in the middle of `main` would upset.
    fn start(job: &Job, launch: &Launch) -> Result<Self> {
        let executor = Target::start_fast(Arc::new(Launch { mode: Some(Mode::Fork), ..launch.clone() }), job.stop)?;
        let options = Options::within(launch.spec.limits.timeout() * SLOWDOWN);
        Ok(Self { executor, options, files: BTreeMap::new() })
    }

    /// Returns how many ran, and how many of those failed.
    fn run<'b>(
        &mut self,
        mut cases: impl ExactSizeIterator<Item = (&'b PathBuf, &'b [Fault])>,
        tell: impl Fn(usize),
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
            tell(batch.len());
            (ran, failed) = (ran + results.outcomes.len(), failed + results.incidents.len());
        }
        self.open_files().map(|()| (ran, failed))
    }

    /// A call cannot fail until its site is known, so a batch with faults may have to run again. Only its last run counts.
    fn run_counted(&mut self, batch: &mut Batch, results: &mut Results) -> Result<()> {
        for attempt in 1..=MAX_SETTLING_RUNS {
            self.open_files()?;
            let files = self.files.values().filter(|_| batch.has_faults());
            let before = files.map(counters).collect::<Result<Vec<_>>>()?;
            self.executor.run(batch, &self.options, results)?;
            if results.is_settled() || attempt == MAX_SETTLING_RUNS {
                break;
            }
            self.files.values().zip(before).try_for_each(|(file, before)| put_back(file, before))?;
        }
        Ok(())
    }

    fn open_files(&mut self) -> Result<()> {
        for file in (0..).map_while(|module| self.executor.scratch_file(&format!("squall-profile-{module}")).ok()) {
            self.files.insert(file.metadata().map(|status| (status.dev(), status.ino()))?, file);
        }
        Ok(())
    }

    /// LLVM's raw profiles, of each module that has been loaded.
    fn profiles(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut profiles = Vec::new();
        for file in self.files.values_mut() {
            let mut contents = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut contents))?;
            if !contents.is_empty() {
                profiles.push(assemble(&contents).context(OVERWRITTEN)?);
            }
        }
        Ok(profiles)
    }
}

/// With the bitmaps. Empty for a module that has not been loaded.
fn counters(file: &File) -> Result<Vec<u8>> {
    let mut counters = vec![0; counters_len(file)?];
    file.read_exact_at(&mut counters, PAGE as u64).context(OVERWRITTEN)?;
    Ok(counters)
}

fn counters_len(file: &File) -> Result<usize> {
    let mut lens = [[0; 8]; 2];
    file.read_at(lens.as_flattened_mut(), 0)?;
    let len = lens.map(u64::from_le_bytes).into_iter().fold(0, u64::saturating_add);
    Ok(len.min(file.metadata()?.len()) as usize)
}

/// Counters that were not there `before`, as a plug-in's, become 0.
fn put_back(file: &File, mut before: Vec<u8>) -> Result<()> {
    before.resize(counters_len(file)?, 0);
    Ok(file.write_all_at(&before, PAGE as u64)?)
}

fn assemble(file: &[u8]) -> Option<Vec<u8>> {
    let (offsets, mut rest) = file.split_at_checked(PAGE)?;
    let word = |index: usize| usize::from_le_bytes(offsets.as_chunks().0[index]);
    let parts = [rest.split_off(..word(0))?, rest.split_off(..word(1))?];
    let mut profile = rest.to_vec();
    for (index, part) in parts.into_iter().enumerate() {
        profile.get_mut(word(2 + index)..)?.get_mut(..part.len())?.copy_from_slice(part);
    }
    Some(profile)
}
