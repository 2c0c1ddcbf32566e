//! Proves a mutant equivalent by showing that the optimiser makes identical objects with it and without it.
//!
//! Compiling once for each survivor would take longer than all the testing. So survivors are first screened in rounds,
//! each of which compiles one mutant in every function. Only a mutant that leaves its function's code unchanged is then
//! compiled alone.

use super::schema::{Source, remap, uses};
use super::sites::Site;
use crate::assess::Assessment;
use crate::assess::rebuilt::Original;
use crate::model::Recipe;
use crate::toolchain::Rebuilder;
use anyhow::Result;
use object::{Object, ObjectSection};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Instant;

/// The flags for screening. Nothing is inlined or moved between functions, so a mutant changes only its own function.
const SCREENING: [&str; 4] = ["-O1", "-g0", "-fno-inline", "-ffunction-sections"];
/// The flags for the proof itself.
const PROVING: [&str; 2] = ["-O2", "-g0"];

type Sections = BTreeSet<(String, Vec<u8>)>;

struct Prover<'a> {
    rebuilder: &'a Rebuilder,
    source: &'a Source,
    units: Vec<&'a Recipe>,
}

impl Prover<'_> {
    /// Returns the object with these mutants in it, or `None` if they do not compile.
    fn compile(&self, unit: &Recipe, flags: &[&str], sites: &[&Site]) -> Result<Option<Vec<u8>>> {
        let remap = remap(self.rebuilder, &self.source.path, &self.source.with(sites.iter().copied()))?;
        let object = self.rebuilder.compile(unit, &Vec::from_iter(flags.iter().map(OsString::from).chain(remap)))?;
        Ok(object.ok().and_then(|path| std::fs::read(&path).ok().inspect(|_| _ = std::fs::remove_file(path))))
    }

    /// The code of each function, by the name of its section.
    fn functions(&self, sites: &[&Site]) -> Result<Option<Sections>> {
        let Some(object) = self.compile(self.units[0], &SCREENING, sites)? else { return Ok(None) };
        let file = object::File::parse(&*object)?;
        let code = |section: object::Section| {
            Some((section.name().ok()?.strip_prefix(".text.")?.into(), section.data().ok()?.into()))
        };
        Ok(Some(file.sections().filter_map(code).collect()))
    }

    fn objects(&self, sites: &[&Site]) -> Result<Option<Vec<Vec<u8>>>> {
        self.units.iter().map(|unit| self.compile(unit, &PROVING, sites)).collect()
    }
}

/// Whether a section, whose name may be mangled, can be the code of this function. Operators and destructors are mangled
/// beyond recognition, so they match every C++ section.
fn is_named(section: &str, function: &str) -> bool {
    let name = function.rsplit("::").next().unwrap_or_default();
    section == name
        || section.contains(&format!("{}{name}", name.len()))
        || name.starts_with(['~', 'o']) && section.starts_with("_Z") && !name.chars().all(char::is_alphanumeric)
}

/// Returns the survivors that could be proved equivalent before the deadline.
pub fn equivalent(
    assessment: &Assessment,
    (original, rebuilder): (&Original, &Rebuilder),
    sources: &[Source],
    survivors: &BTreeSet<usize>,
    deadline: Option<Instant>,
) -> Result<Vec<usize>> {
    let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
    let sources = sources.iter().filter(|source| source.sites.keys().any(|number| survivors.contains(number)));
    let provers = Vec::from_iter(sources.map(|source| Prover {
        rebuilder,
        source,
        units: original.units().filter(|unit| uses(unit, source)).collect(),
    }));
    let plain = assessment.share_out("Compiling", &provers, |(), prover| {
        Ok(if has_time() { Some((prover.functions(&[])?, prover.objects(&[])?)) } else { None })
    })?;
    let mut rounds = Vec::new();
    for (index, prover) in provers.iter().enumerate().take(if has_time() { plain.len() } else { 0 }) {
        let (mut turns, first) = (BTreeMap::<&str, usize>::new(), rounds.len());
        for (&number, site) in prover.source.sites.iter().filter(|(number, _)| survivors.contains(number)) {
            let round = first + *turns.entry(&site.function).and_modify(|turn| *turn += 1).or_default();
            rounds.resize(rounds.len().max(round + 1), (index, Vec::new()));
            rounds[round].1.push((number, site));
        }
    }
    let proved = assessment.share_out("Comparing code", &rounds, |(), (index, round)| {
        let (prover, (functions, objects)) = (&provers[*index], &plain[*index]);
        let mutated = if has_time() {
            prover.functions(&Vec::from_iter(round.iter().map(|(_, site)| *site)))?
        } else {
            return Ok(None);
        };
        let Some((functions, mutated)) = functions.as_ref().zip(mutated) else { return Ok(Some(Vec::new())) };
        let mut proved = Vec::new();
        for (number, site) in round {
            let has_changed =
                functions.symmetric_difference(&mutated).any(|(section, _)| is_named(section, &site.function));
            if !has_changed && has_time() && objects.is_some() && prover.objects(&[site])? == *objects {
                proved.push(*number);
            }
        }
        Ok(Some(proved))
    })?;
    Ok(proved.concat())
}
