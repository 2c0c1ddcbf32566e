//! Decides which calls fail, and how.

use super::call::EnteredCall;
use super::files::CallSubject;
use super::run::Run;
use super::syscalls;
use crate::abi::ask;
use crate::abi::faults::{Call, Effect, Facts, Function, World};
use crate::exec::stress::sites::Site;
use crate::model::{Fault, FaultKind};
use std::sync::Arc;

/// After this many allocations, a survey looks only at those that seem to come from a new place.
const MAX_QUESTIONS: u32 = 20_000;
/// After this many refusals the preloaded library refuses allocations by itself, which saves a stop for each.
const MAX_REFUSED: u32 = 200;

/// The effect on a call, and how many bytes get through if the call is a transfer.
pub type Decision = Option<(Effect, usize)>;

/// A fault that has not fired yet.
struct PlannedFault {
    fault: Fault,
    function: Function,
    effect: Effect,
    site: u64,
    /// How many calls the site has made.
    calls: u32,
}

pub struct Injector {
    planned: Option<PlannedFault>,
    /// What lasts of the fault once it has fired.
    world: World,
    /// How often the preloaded library has asked while no fault was planned.
    questions: u32,
}

impl Injector {
    pub fn new(fault: Option<&Fault>) -> Self {
        let plan = |fault: &Fault| {
            let (function, effect) = (Function::named(&fault.call)?, Effect::named(&fault.result)?);
            let site = crate::fault::encode(fault).context;
            Some(PlannedFault { fault: fault.clone(), function, effect, site, calls: 0 })
        };
        Self { planned: fault.and_then(plan), world: World::default(), questions: 0 }
    }

    /// Whether any call may still fail.
    pub fn is_active(&self) -> bool {
        self.planned.is_some() || self.world.is_troubled()
    }

    /// In a survey this notes the call, and never fails it.
    pub fn decide(
        &mut self,
        run: &mut Run,
        call: &EnteredCall,
        function: Function,
        facts: &Facts,
        subject: &CallSubject,
    ) -> Decision {
        let allowed = facts.allowed();
        let is_planned = self.planned.as_ref().is_some_and(|planned| planned.function == function);
        let lasting = self.world.lack_of_space(facts).map(|effect| (effect, 0)).or(self.world.repeat(facts));
        let is_surveyed = run.spec.surveys && run.spec.stress.faults.kinds.contains(&crate::fault::kind_of(allowed));
        if allowed == 0 || !(is_planned || lasting.is_some() || is_surveyed) {
            return None;
        }
        let site = Some(site_of(run, call, function)).filter(|site| !site.is_spared)?;
        if let Some(survey) = &mut run.log.survey {
            survey.note(site, facts, subject, if call.is_question() { call.registers.r10 } else { 0 });
            return None;
        }
        let is_due = |planned: &mut PlannedFault| {
            planned.calls += u32::from(planned.site == site.id);
            planned.site == site.id && planned.calls >= planned.fault.occurrence && allowed & planned.effect.bit() != 0
        };
        let Some(PlannedFault { fault, effect, .. }) = self.planned.take_if(is_due) else {
            let (effect, amount) = lasting.filter(|(effect, _)| *effect != Effect::Short || run.may_shorten())?;
            return Some((effect, facts.short(amount)));
        };
        let amount = fault.bytes.unwrap_or(1);
        self.world.note(facts.call, effect, amount, fault.lasting);
        run.may_wait_for_peer |= matches!(facts.call, Call::SendDatagram | Call::ReceiveDatagram);
        run.faulted = Some(run.tasks.thread(call.thread).process);
        run.log.fired = Some((Fault { on: subject.stream, frames: site.fault(effect, 0).frames, ..fault }, site));
        Some((effect, facts.short(amount)))
    }

    /// Which calls the preloaded library is to ask about from now on.
    pub fn next_wanted(&mut self, run: &Run) -> u32 {
        self.questions += u32::from(self.planned.is_none());
        let lists_all = run.spec.stress.faults.kinds.contains(&FaultKind::Memory) && self.questions < MAX_QUESTIONS;
        match &self.planned {
            _ if run.spec.surveys && lists_all => ask::ALL,
            _ if run.spec.surveys => ask::FRESH,
            Some(planned) => planned.fault.detail as u32,
            _ if self.questions > MAX_REFUSED && self.world.repeat(&Facts::of(Call::Allocate, 1)).is_some() => {
                ask::EXHAUSTED
            }
            _ if self.world.is_troubled() => ask::ALL,
            _ => ask::NONE,
        }
    }
}

/// Reads the stack of a call.
pub fn site_of(run: &mut Run, call: &EnteredCall, function: Function) -> Arc<Site> {
    let EnteredCall { thread, registers, .. } = *call;
    let start = if function.allocates() || function == Function::GetAddrInfo {
        let saved = syscalls::saved(thread, registers.rdx);
        [saved.return_address.wrapping_sub(1), registers.rdx + size_of::<ask::Saved>() as u64, saved.frame_pointer]
    } else {
        // The instruction after the call may be in another function.
        [registers.rip - 1, registers.rsp, registers.rbp]
    };
    run.environment.sites.at(thread, &run.tasks.process(thread).program, function, start)
}
