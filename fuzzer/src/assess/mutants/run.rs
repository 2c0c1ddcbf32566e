//! Builds a target with its mutants, tests each of them, and computes the score.

use super::schema::{self, Source};
use super::suite::Suite;
use super::verdict::{Cause, Mutant, Verdict, with};
use super::{proof, sites};
use crate::assess::Assessment;
use crate::assess::rebuilt::Original;
use crate::model::Score;
use crate::toolchain::Rebuilder;
use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub struct MutationOptions {
    /// Test a random sample of the mutants for this long, and not all of them.
    pub time: Option<Duration>,
    /// Afterwards, search this long for inputs that kill the survivors.
    pub fuzz: Option<Duration>,
    pub rng_seed: u64,
}

pub struct Tested {
    pub score: Score,
    /// The mutants that were tested, in the order of the source.
    pub mutants: Vec<Mutant>,
    /// The inputs that fuzzing has found, each of which kills a former survivor.
    pub new_inputs: Vec<Vec<u8>>,
    /// How many inputs cannot judge a mutant, because the original program fails on them.
    pub unusable: usize,
}

/// The ids of all the mutants that the sources have, whether or not they compile.
pub fn ids(assessment: &Assessment) -> Result<BTreeSet<String>> {
    let sources = schema::read_sources(assessment, &Original::of(assessment)?)?;
    Ok(sources.into_iter().flat_map(|source| source.sites.into_values()).map(|site| site.id).collect())
}

pub fn test(assessment: &Assessment, options: &MutationOptions) -> Result<Tested> {
    let (original, builds, files) = (
        Original::of(assessment)?,
        tempfile::Builder::new().prefix("squall-mutants-").tempdir()?,
        assessment.folder.corpus_files()?,
    );
    ensure!(original.cargo.is_none(), "mutants are for C and C++, and {} is in Rust", assessment.folder.name());
    ensure!(!files.is_empty(), "the corpus of {} is empty", assessment.folder.name());
    let (rebuilder, mut sources) = (Rebuilder::new()?, schema::read_sources(assessment, &original)?);
    ensure!(
        !sources.is_empty(),
        "there is nothing to mutate. The harness's own functions are left alone, as are files without any of the --only texts"
    );
    let suite = Suite::record(
        assessment,
        schema::build(assessment, &original, &rebuilder, &mut sources, builds.path())?,
        &files,
    )?;
    ensure!(
        !suite.cases.is_empty(),
        "{} fails on every input of its corpus, even with no mutant",
        assessment.folder.name()
    );

    let (marked, start) = (assessment.folder.equivalent_mutants()?, Instant::now());
    let mut order = Vec::from_iter(sources.iter().flat_map(|source| &source.sites));
    order.shuffle(&mut rand::rngs::StdRng::seed_from_u64(options.rng_seed));
    let verdicts = assessment.share_out("Testing mutants", &order, |testers, (number, site)| {
        // The last quarter of the time is kept for proving survivors equivalent.
        if options.time.is_some_and(|time| start.elapsed() > time.mul_f64(0.75)) {
            return Ok(None);
        }
        let verdict = suite.test(testers, **number)?;
        let is_marked = marked.contains(&site.id) && !matches!(verdict, Verdict::Killed(_));
        Ok(Some((**number, if is_marked { Verdict::MarkedEquivalent } else { verdict })))
    })?;
    let mut verdicts = BTreeMap::from_iter(verdicts);
    let proved = proof::equivalent(
        assessment,
        (&original, &rebuilder),
        &sources,
        &with(&verdicts, Verdict::Survived),
        options.time.map(|time| start + time),
    )?;
    let proofs_cut_short = options.time.is_some_and(|time| start.elapsed() >= time);
    verdicts.extend(proved.into_iter().map(|number| (number, Verdict::ProvedEquivalent)));
    let new_inputs = options
        .fuzz
        .map(|time| suite.fuzz_survivors(&mut verdicts, options.rng_seed, Instant::now() + time))
        .transpose()?
        .unwrap_or_default();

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
