//! Learns which calls of a case can be made to fail.

use crate::abi::faults::{Effect, Fault, Reached, fault};
use crate::abi::request;
use crate::engine::dispatcher::Dispatcher;
use crate::exec::{Batch, Results};
use crate::fault::kind_of;
use anyhow::Result;

/// A case has at most this many faults.
const MAX_PLANNED: usize = 3;

pub struct CallSurvey {
    /// The call contexts at which one more fault can go. They all come after the case's own faults.
    pub reached: Vec<Reached>,
    /// The case's own faults, as they fired.
    pub fired: Vec<Fault>,
}

pub fn survey(dispatcher: &mut Dispatcher, input: &[u8], faults: &[Fault]) -> Result<CallSurvey> {
    let (mut batch, mut results, options) = (Batch::from_iter([input]), Results::default(), dispatcher.full_timeout());
    batch.set_faults(0, faults, request::BUDGET | request::SURVEY);
    dispatcher.target.fast.run_settled(&mut batch, &options, &mut results)?;
    let (fired, kinds) = (results.fired(0).into(), &dispatcher.target.launch.spec.faults.kinds);
    results.reached.retain(|reached| {
        faults.len() < MAX_PLANNED
            && (1..=reached.count).contains(&reached.first_after)
            && kinds.contains(&kind_of(reached.allowed))
    });
    Ok(CallSurvey { reached: results.reached, fired })
}

/// A fault at the `occurrence`th call from a context.
pub fn fault_at(reached: &Reached, effect: Effect, occurrence: u32, lasts: bool) -> Fault {
    let flags = if lasts { fault::LASTS } else { 0 };
    Fault { context: reached.context, occurrence, amount: 1, effect: effect as u16, flags, ..Fault::default() }
}

/// Adds a case that has one more fault than `faults` to a batch.
pub fn push_with(batch: &mut Batch, input: &[u8], faults: &[Fault], fault: Fault) {
    batch.push(input);
    batch.set_faults(batch.len() - 1, &[faults, &[fault]].concat(), request::BUDGET);
}
