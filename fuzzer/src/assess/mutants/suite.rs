//! The corpus as a test suite: which inputs reach each mutant, and whether any of them kills it.

use super::tester::{Baseline, Tester};
use super::verdict::{Verdict, with};
use crate::assess::{Assessment, read_input};
use crate::engine::UnguidedMutator;
use crate::exec::Launch;
use anyhow::Result;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

/// Each turn of fuzzing against a survivor makes this many inputs, from at most this many corpus entries.
const INPUTS_PER_TURN: usize = 200;
const PARENTS_PER_TURN: usize = 16;

pub struct Suite<'a> {
    assessment: &'a Assessment<'a>,
    launch: Launch,
    /// The inputs on which the original program works.
    pub cases: Vec<Baseline>,
    /// For each mutant, the indices of the cases that reach it.
    pub reach: BTreeMap<usize, Vec<u32>>,
    /// The mutants that run before the first input.
    in_setup: BTreeSet<usize>,
}

/// A worker's two testers: one for ordinary mutants, and one for mutants in the target's set-up.
pub type Testers = [Option<Tester>; 2];

impl<'a> Suite<'a> {
    /// Runs each input with no mutant active, to record what the original does and which mutants the input reaches.
    pub fn record(assessment: &'a Assessment, launch: Launch, files: &[PathBuf]) -> Result<Self> {
        let in_setup = Tester::start(&launch, false, assessment.stop)?.take_reached()?.into_iter().collect();
        let mut suite = Self { assessment, launch, cases: Vec::new(), reach: BTreeMap::new(), in_setup };
        let recorded = assessment.share_out("Learning", files, |testers, path| {
            let baseline =
                read_input(path)?.map(|input| suite.tester(testers, 0)?.record_baseline(input)).transpose()?.flatten();
            Ok(Some(baseline.map(|(baseline, reached)| {
                (baseline, Vec::from_iter(reached.into_iter().map(|number| number as u32)))
            })))
        })?;
        let mut recorded = Vec::from_iter(recorded.into_iter().flatten());
        // The inputs that reach the most mutants go first, because they are the likeliest to kill one.
        recorded.sort_by_key(|(_, reached)| std::cmp::Reverse(reached.len()));
        for (index, (baseline, reached)) in (0..).zip(recorded) {
            let all =
                reached.into_iter().map(|number| number as usize).filter(|number| !suite.in_setup.contains(number));
            all.chain(suite.in_setup.iter().copied())
                .for_each(|number| suite.reach.entry(number).or_default().push(index));
            suite.cases.push(baseline);
        }
        Ok(suite)
    }

    fn tester<'b>(&self, testers: &'b mut Testers, mutant: usize) -> Result<&'b mut Tester> {
        let is_for_setup = self.in_setup.contains(&mutant);
        let own = &mut testers[usize::from(is_for_setup)];
        let tester = own.take().map_or_else(|| Tester::start(&self.launch, is_for_setup, self.assessment.stop), Ok)?;
        Ok(own.insert(tester))
    }

    fn reaching(&self, mutant: usize) -> Vec<&Baseline> {
        self.reach.get(&mutant).into_iter().flatten().map(|&index| &self.cases[index as usize]).collect()
    }

    pub fn test(&self, testers: &mut Testers, mutant: usize) -> Result<Verdict> {
        let cases = self.reaching(mutant);
        Ok(if cases.is_empty() {
            Verdict::Unreached
        } else {
            self.tester(testers, mutant)?.test(mutant, &cases)?.map_or(Verdict::Survived, Verdict::Killed)
        })
    }

    /// Fuzzes against each survivor in turn, starting from the inputs that reach it. Returns the inputs that killed one.
    pub fn fuzz_survivors(
        &self,
        verdicts: &mut BTreeMap<usize, Verdict>,
        rng_seed: u64,
        deadline: Instant,
    ) -> Result<Vec<Vec<u8>>> {
        let (tokens, found) = (self.assessment.folder.tokens()?, Mutex::new(Vec::<Baseline>::new()));
        for round in 0.. {
            let mut survivors = Vec::from_iter(with(verdicts, Verdict::Survived));
            if survivors.is_empty() || Instant::now() >= deadline {
                break;
            }
            let seed = rng_seed.wrapping_add(round << 32);
            survivors.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed));
            let kills = self.assessment.share_out("Fuzzing survivors", &survivors, |testers, &mutant| {
                if Instant::now() >= deadline {
                    return Ok(None);
                }
                let (tester, mut parents) = (self.tester(testers, mutant)?, self.reaching(mutant));
                parents.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed + mutant as u64));
                // An input that has killed one mutant often kills the mutants near it, so those inputs are tried first.
                let earlier = Vec::from_iter(found.lock().unwrap().iter().map(|baseline| baseline.input.clone()));
                let inputs = parents.iter().take(PARENTS_PER_TURN).map(|baseline| &*baseline.input);
                let new =
                    UnguidedMutator::new(inputs, &tokens, &self.launch, seed + mutant as u64)?.make(INPUTS_PER_TURN);
                let Some((baseline, cause)) = tester.find_killing_input(mutant, [earlier, new].concat(), parents[0])?
                else {
                    return Ok(Some(None));
                };
                let mut found = found.lock().unwrap();
                if found.iter().all(|other| other.input != baseline.input) {
                    found.push(baseline);
                }
                Ok(Some(Some((mutant, Verdict::Killed(cause)))))
            })?;
            verdicts.extend(kills.into_iter().flatten());
        }
        Ok(found.into_inner().unwrap().into_iter().map(|baseline| baseline.input).collect())
    }
}
