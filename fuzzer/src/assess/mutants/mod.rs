//! Mutation testing: which small mistakes in the target's source its corpus would notice.

mod bench;
mod proof;
mod schema;
mod sites;

use super::rebuilt::Original;
use super::{Job, read_input};
use crate::engine::Mutator;
use crate::exec::Launch;
use crate::model::Score;
use crate::toolchain::Rebuilder;
use anyhow::{Result, ensure};
use bench::{Bench, Cause, Known};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use schema::Source;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// In each turn of the search against one survivor.
const INPUTS_PER_TURN: usize = 200;
const PARENTS_PER_TURN: usize = 16;

pub struct Plan {
    /// Test a sample, for this long.
    pub time: Option<Duration>,
    /// Search for inputs that kill the survivors, for this long.
    pub fuzz: Option<Duration>,
    pub rng_seed: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Survived,
    Unreached,
    ProvedEquivalent,
    MarkedEquivalent,
    #[serde(untagged)]
    Killed(Cause),
}

#[derive(Serialize)]
pub struct Mutant {
    pub id: String,
    pub file: PathBuf,
    pub line: usize,
    pub function: String,
    pub kind: sites::Kind,
    pub verdict: Verdict,
    /// How many inputs reach it.
    pub inputs: usize,
    /// The whole lines, as they are and with the mutant.
    pub before: String,
    pub after: String,
}

pub struct Tested {
    pub score: Score,
    /// In the order of the source.
    pub mutants: Vec<Mutant>,
    /// Those that the search has found, each of which kills a survivor.
    pub new_inputs: Vec<Vec<u8>>,
    /// Inputs that cannot judge a mutant, since the original fails on them.
    pub unusable: usize,
}

/// The corpus, and which of it reaches each mutant.
struct Suite<'a> {
    job: &'a Job<'a>,
    launch: Launch,
    cases: Vec<Known>,
    reach: BTreeMap<usize, Vec<u32>>,
    /// The mutants that run before the first input.
    in_setup: BTreeSet<usize>,
}

/// A worker's ordinary bench, and its one for mutants in the set-up.
type Benches = [Option<Bench>; 2];

impl<'a> Suite<'a> {
    fn learn(job: &'a Job, launch: Launch, files: &[PathBuf]) -> Result<Self> {
        let in_setup = Bench::start(&launch, false, job.stop)?.take_reached()?.into_iter().collect();
        let mut suite = Self { job, launch, cases: Vec::new(), reach: BTreeMap::new(), in_setup };
        let learnt = job.share_out("Learning", files, |benches, path| {
            let known = read_input(path)?.map(|input| suite.bench(benches, 0)?.learn(input)).transpose()?.flatten();
            Ok(Some(
                known.map(|(known, reached)| (known, Vec::from_iter(reached.into_iter().map(|number| number as u32)))),
            ))
        })?;
        let mut learnt = Vec::from_iter(learnt.into_iter().flatten());
        // Those that go furthest kill the most.
        learnt.sort_by_key(|(_, reached)| std::cmp::Reverse(reached.len()));
        for (index, (known, reached)) in (0..).zip(learnt) {
            let all =
                reached.into_iter().map(|number| number as usize).filter(|number| !suite.in_setup.contains(number));
            all.chain(suite.in_setup.iter().copied())
                .for_each(|number| suite.reach.entry(number).or_default().push(index));
            suite.cases.push(known);
        }
        Ok(suite)
    }

    fn bench<'b>(&self, benches: &'b mut Benches, mutant: usize) -> Result<&'b mut Bench> {
        let is_for_setup = self.in_setup.contains(&mutant);
        let own = &mut benches[usize::from(is_for_setup)];
        let bench = own.take().map_or_else(|| Bench::start(&self.launch, is_for_setup, self.job.stop), Ok)?;
        Ok(own.insert(bench))
    }

    fn reaching(&self, mutant: usize) -> Vec<&Known> {
        self.reach.get(&mutant).into_iter().flatten().map(|&index| &self.cases[index as usize]).collect()
    }

    fn test(&self, benches: &mut Benches, mutant: usize) -> Result<Verdict> {
        let cases = self.reaching(mutant);
        Ok(if cases.is_empty() {
            Verdict::Unreached
        } else {
            self.bench(benches, mutant)?.test(mutant, &cases)?.map_or(Verdict::Survived, Verdict::Killed)
        })
    }

    /// Gives the survivors turns at mutations of the inputs that reach them. Returns the inputs that have killed one.
    fn chase(&self, verdicts: &mut BTreeMap<usize, Verdict>, plan: &Plan, deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let (tokens, found) = (self.job.folder.tokens()?, Mutex::new(Vec::<Known>::new()));
        for round in 0.. {
            let mut survivors = Vec::from_iter(with(verdicts, Verdict::Survived));
            if survivors.is_empty() || Instant::now() >= deadline {
                break;
            }
            let seed = plan.rng_seed.wrapping_add(round << 32);
            survivors.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed));
            let kills = self.job.share_out("Fuzzing survivors", &survivors, |benches, &mutant| {
                if Instant::now() >= deadline {
                    return Ok(None);
                }
                let (bench, mut parents) = (self.bench(benches, mutant)?, self.reaching(mutant));
                parents.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed + mutant as u64));
                // What has killed one often kills its neighbours.
                let earlier = Vec::from_iter(found.lock().unwrap().iter().map(|known| known.input.clone()));
                let inputs = parents.iter().take(PARENTS_PER_TURN).map(|known| &*known.input);
                let new = Mutator::new(inputs, &tokens, &self.launch, seed + mutant as u64)?.make(INPUTS_PER_TURN);
                let Some((known, cause)) = bench.hunt(mutant, [earlier, new].concat(), parents[0])? else {
                    return Ok(Some(None));
                };
                let mut found = found.lock().unwrap();
                if found.iter().all(|other| other.input != known.input) {
                    found.push(known);
                }
                Ok(Some(Some((mutant, Verdict::Killed(cause)))))
            })?;
            verdicts.extend(kills.into_iter().flatten());
        }
        Ok(found.into_inner().unwrap().into_iter().map(|known| known.input).collect())
    }
}

fn with(verdicts: &BTreeMap<usize, Verdict>, wanted: Verdict) -> BTreeSet<usize> {
    verdicts.iter().filter(|(_, verdict)| **verdict == wanted).map(|(number, _)| *number).collect()
}

/// The ids of all the mutants that the sources have, whether or not they compile.
pub fn ids(job: &Job) -> Result<BTreeSet<String>> {
    let sources = schema::read_sources(job, &Original::of(job)?)?;
    Ok(sources.into_iter().flat_map(|source| source.sites.into_values()).map(|site| site.id).collect())
}

pub fn test(job: &Job, plan: &Plan) -> Result<Tested> {
    let (original, builds, files) =
        (Original::of(job)?, tempfile::Builder::new().prefix("squall-mutants-").tempdir()?, job.folder.corpus_files()?);
    ensure!(original.cargo.is_none(), "mutants are for C and C++, and {} is in Rust", job.folder.name());
    ensure!(!files.is_empty(), "the corpus of {} is empty", job.folder.name());
    let (rebuilder, mut sources) = (Rebuilder::new()?, schema::read_sources(job, &original)?);
    ensure!(
        !sources.is_empty(),
        "there is nothing to mutate. The harness's own functions are left alone, as are files without any of the --only texts"
    );
    let suite = Suite::learn(job, schema::build(job, &original, &rebuilder, &mut sources, builds.path())?, &files)?;
    ensure!(!suite.cases.is_empty(), "{} fails on every input of its corpus, even with no mutant", job.folder.name());

    let (marked, start) = (job.folder.equivalent_mutants()?, Instant::now());
    let mut order = Vec::from_iter(sources.iter().flat_map(|source| &source.sites));
    order.shuffle(&mut rand::rngs::StdRng::seed_from_u64(plan.rng_seed));
    let verdicts = job.share_out("Testing mutants", &order, |benches, (number, site)| {
        // The rest of the time is for proofs.
        if plan.time.is_some_and(|time| start.elapsed() > time.mul_f64(0.75)) {
            return Ok(None);
        }
        let verdict = suite.test(benches, **number)?;
        let is_excused = marked.contains(&site.id) && !matches!(verdict, Verdict::Killed(_));
        Ok(Some((**number, if is_excused { Verdict::MarkedEquivalent } else { verdict })))
    })?;
    let mut verdicts = BTreeMap::from_iter(verdicts);
    let proved = proof::equivalent(
        job,
        (&original, &rebuilder),
        &sources,
        &with(&verdicts, Verdict::Survived),
        plan.time.map(|time| start + time),
    )?;
    let proofs_cut_short = plan.time.is_some_and(|time| start.elapsed() >= time);
    verdicts.extend(proved.into_iter().map(|number| (number, Verdict::ProvedEquivalent)));
    let new_inputs =
        plan.fuzz.map(|time| suite.chase(&mut verdicts, plan, Instant::now() + time)).transpose()?.unwrap_or_default();

    let count = |verdict| with(&verdicts, verdict).len();
    let score = Score {
        build: original.spec.build.clone(),
        files_left_out: sources.iter().filter(|source| source.is_given_up).map(|source| source.path.clone()).collect(),
        proofs_cut_short,
        mutants: order.len(),
        tested: verdicts.len(),
        killed_by_crash: count(Verdict::Killed(Cause::Crash)),
        killed_by_hang: count(Verdict::Killed(Cause::Hang)),
        killed_by_status: count(Verdict::Killed(Cause::Status)),
        killed_by_output: count(Verdict::Killed(Cause::Output)),
        survived: count(Verdict::Survived),
        unreached: count(Verdict::Unreached),
        proved_equivalent: count(Verdict::ProvedEquivalent),
        marked_equivalent: count(Verdict::MarkedEquivalent),
    };
    let mutants = sources.iter().flat_map(|source| describe(source, &verdicts, &suite)).collect();

    Ok(Tested { score, mutants, new_inputs, unusable: files.len() - suite.cases.len() })
}

fn describe(source: &Source, verdicts: &BTreeMap<usize, Verdict>, suite: &Suite) -> Vec<Mutant> {
    let (text, breaks) = (&source.text, Vec::from_iter(memchr::memchr_iter(b'\n', &source.text)));
    let mutant = |(number, site): (&usize, &sites::Site)| {
        let lines = sites::lines_of(text, &site.range);
        Some(Mutant {
            verdict: *verdicts.get(number)?,
            id: site.id.clone(),
            file: source.path.clone(),
            line: 1 + breaks.partition_point(|&at| at < site.range.start),
            function: site.function.clone(),
            kind: site.kind,
            inputs: suite.reach.get(number).map_or(0, Vec::len),
            before: String::from_utf8_lossy(&text[lines.clone()]).into(),
            after: String::from_utf8_lossy(
                &[&text[lines.start..site.range.start], &site.shown, &text[site.range.end..lines.end]].concat(),
            )
            .into(),
        })
    };
    source.sites.iter().filter_map(mutant).collect()
}
