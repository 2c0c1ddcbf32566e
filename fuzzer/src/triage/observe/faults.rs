//! Finds the calls of a case's faults in both variants.

use super::Injection;
use crate::abi::{faults, request};
use crate::exec::{Batch, Capability, Detail, Options, Results, Target};
use crate::fault::{self, Place};
use crate::model::{Case, Fault, Variant};
use crate::triage::rules::TWIN_SLOWDOWN;
use anyhow::Result;

/// Runs a case in a new process. `flags` are the [`request`] flags for the input that has the faults.
pub fn run(target: &mut Target, variant: Variant, case: &Case, flags: u32, detail: Detail) -> Result<Results> {
    let options = Options::within(target.launch.spec.limits.timeout() * TWIN_SLOWDOWN).fresh().detail(detail);
    let (mut batch, mut results) = (Batch::of_case(case, request::FAULTS | flags), Results::default());
    target.variant(variant).run_settled(&mut batch, &options, &mut results)?;
    Ok(results)
}

/// Runs a case to see which of its faults fire, and names those by the twin's frames, which are exact. Returns None if
/// no fault fires.
pub fn bind(target: &mut Target, case: &Case) -> Result<Option<Injection>> {
    let (Some(first), true) = (case.faults.first(), target.fast.has(Capability::Faults)) else { return Ok(None) };
    let mut fire = |case: &Case, variant, flags| -> Result<Vec<(Fault, Place)>> {
        let results = run(target, variant, case, request::BIND | flags, Detail::Outcome)?;
        target.brief_twin()?;
        let executor = target.variant(variant);
        let describe = |fired: &faults::Fault| {
            let place = executor.fault_place(fired)?;
            Some((Fault { earlier: first.earlier, ..fault::decode(fired, &place, variant)? }, place))
        };
        Ok(results.fired(case.faulted_slot()).iter().filter_map(describe).collect())
    };
    let mut calls = fire(case, first.variant, 0)?;
    if first.variant == Variant::Fast && !calls.is_empty() {
        let fired = Case { faults: calls.into_iter().map(|(fault, _)| fault).collect(), ..case.clone() };
        calls = fire(&fired, Variant::Twin, request::BY_FINGERPRINT)?;
    }
    Ok((!calls.is_empty()).then(|| Injection::of_calls(calls)))
}

/// The case of a run on the fast variant, from the runtime's form of its faults.
pub fn case_of(target: &Target, input: &[u8], fired: &[faults::Fault]) -> Case {
    Case { faults: fired.iter().filter_map(|fault| target.fast.describe_fault(fault)).collect(), ..Case::of(input) }
}

pub fn without_faults(case: &Case) -> Case {
    Case { faults: Vec::new(), ..case.clone() }
}
