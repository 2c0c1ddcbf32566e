//! Decides what happens to each call that the tracer stops at, and makes it so.

use super::Tracer;
use super::calls::{self, Asked, Decoded, Lengths, Transfer, argument};
use super::files::Subject;
use crate::abi::ask;
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::model::{Fault, FaultKind};
use crate::stress::power::Intent;
use crate::stress::sites::Site;
use crate::sys::trace;
use libc::user_regs_struct;
use nix::sys::ptrace::getregs;
use nix::unistd::Pid;
use std::rc::Rc;

/// After this many allocations, a survey looks only at those that seem to come from somewhere new.
const MAX_ASKED: u32 = 20_000;
/// A program that tries again and again is refused without a stop for each.
const MAX_REFUSED: u32 = 200;
/// Transfers that a lasting fault keeps short, so that a large one still ends.
const MAX_SHORTENED: u32 = 2000;

pub struct Planned {
    fault: Fault,
    function: Function,
    effect: Effect,
    site: u64,
    calls: u32,
}

impl Planned {
    pub fn of(fault: &Fault) -> Option<Self> {
        let (function, effect) = (Function::named(&fault.call)?, Effect::named(&fault.result)?);
        Some(Self { fault: fault.clone(), function, effect, site: crate::fault::encode(fault).context, calls: 0 })
    }
}

/// A call that a thread is about to make, as the tracer is changing it.
pub struct Entered {
    pub thread: Pid,
    pub registers: user_regs_struct,
    pub pending: Pending,
    /// The words to write into the thread's memory before the call is made, each after its address.
    writes: Vec<(u64, u64)>,
}

/// What is to be done when the call returns.
#[derive(Default)]
pub struct Pending {
    /// The kernel leaves arguments as they were, and programs rely on that.
    registers: Option<user_regs_struct>,
    words: Vec<(u64, u64)>,
    /// In place of success.
    pub error: Option<i32>,
    /// It is made once more.
    pub repeats: bool,
    pub on_socket: Option<super::network::Sequel>,
    intent: Option<(Intent, Rc<Site>)>,
}

impl Entered {
    /// The call is not made, and returns this.
    pub fn answer(&mut self, result: i64) {
        (self.registers.orig_rax, self.registers.rax) = (u64::MAX, result as u64);
    }

    pub fn fail(&mut self, error: i32) {
        self.answer(-i64::from(error));
    }

    fn is_answered(&self) -> bool {
        self.registers.orig_rax == u64::MAX
    }

    pub fn argument(&mut self, index: usize) -> &mut u64 {
        self.pending.registers.get_or_insert(self.registers);
        argument(&mut self.registers, index)
    }

    pub fn flags(&self, transfer: &Transfer) -> i32 {
        transfer.flags_at.map_or(0, |at| *argument(&mut { self.registers }, at) as i32)
    }

    fn set_word(&mut self, address: u64, value: u64) {
        self.pending.words.push((address, trace::word(self.thread, address)));
        self.writes.push((address, value));
    }

    /// Moves some bytes, and no more than this many.
    pub fn shorten(&mut self, transfer: &Transfer, limit: usize) {
        match &transfer.lengths {
            _ if transfer.len <= limit => {}
            Lengths::Argument(at) => *self.argument(*at) = limit as u64,
            Lengths::Pieces(start, lengths, count_at) => {
                let (mut left, mut last) = (limit as u64, 0);
                while lengths[last] < left {
                    (left, last) = (left - lengths[last], last + 1);
                }
                self.set_word(start + 16 * last as u64 + 8, left);
                match count_at {
                    Some(address) => self.set_word(*address, last as u64 + 1),
                    None => *self.argument(2) = last as u64 + 1,
                }
            }
        }
    }
}

impl Tracer<'_> {
    pub(super) fn enter(&mut self, thread: Pid) -> nix::Result<()> {
        let Ok(registers) = getregs(thread) else { return Ok(()) };
        let Some(Decoded { asked, function }) = calls::decode(thread, &registers) else { return Ok(()) };
        let mut call = Entered { thread, registers, pending: Pending::default(), writes: Vec::new() };
        let is_asking = registers.orig_rax as i64 == ask::CALL;
        if !is_asking {
            self.count_call(thread, &asked);
        } else if self.order.surveys {
            let program = self.process(thread).program.clone();
            self.ran.survey.iter_mut().for_each(|survey| survey.asking.extend([program.clone()]));
        }
        let subject = self.subject(&call, &asked);
        let decision =
            function.zip(subject.facts).and_then(|(function, facts)| self.decide(&call, function, &facts, &subject));
        match (&asked, decision) {
            _ if is_asking => call.answer(i64::from(self.next_wanted()) << 1 | i64::from(decision.is_some())),
            _ if subject.socket.is_some() => self.on_socket(&mut call, &asked, &subject, decision),
            (Asked::Close(_), Some((effect, _))) => call.pending.error = Some(effect.error()),
            (Asked::Transfer(transfer), Some((Effect::Short, amount))) => call.shorten(transfer, amount),
            (_, Some((effect, _))) => call.fail(effect.error()),
            (_, None) => {}
        }
        self.note_file_call(&call, &asked, &subject, decision.is_some(), call.is_answered());
        if let Some(intent) = self.ran.record.as_mut().and_then(|record| record.intent(self.scene, thread, asked)) {
            call.pending.intent = Some((intent, self.site(&call, function.unwrap_or(Function::Write))));
        }
        call.writes.iter().try_for_each(|&(address, value)| trace::set_word(thread, address, value))?;
        if call.registers != registers {
            trace::set_registers(thread, call.registers)?;
        }
        let Pending { registers, words, error, repeats, on_socket, intent } = &call.pending;
        let has_sequel = registers.is_some()
            || !words.is_empty()
            || error.is_some()
            || *repeats
            || on_socket.is_some()
            || intent.is_some();
        self.threads
            .get_mut(&thread)
            .into_iter()
            .zip(has_sequel.then_some(call.pending))
            .for_each(|(state, pending)| state.pending = Some(pending));
        Ok(())
    }

    pub(super) fn leave(&mut self, thread: Pid) -> nix::Result<()> {
        let pending = self.threads.get_mut(&thread).and_then(|state| state.pending.take());
        let (Some(pending), Ok(now)) = (pending, getregs(thread)) else { return Ok(()) };
        pending.words.into_iter().rev().try_for_each(|(address, value)| trace::set_word(thread, address, value))?;
        let (mut registers, mut result) = (pending.registers.unwrap_or(now), now.rax as i64);
        if let Some(sequel) = pending.on_socket {
            result = self.network.after(thread, sequel, result)?;
        }
        registers.rax = pending.error.filter(|_| result >= 0).map_or(result, |error| -i64::from(error)) as u64;
        if pending.repeats && result >= 0 {
            (registers.rip, registers.rax) = (registers.rip - 2, registers.orig_rax);
        }
        if let (Some((intent, site)), Some(record), 0..) = (pending.intent, &mut self.ran.record, result) {
            record.add(&self.scene.workspace, thread, intent, result as u64, site);
        }
        if registers != now {
            trace::set_registers(thread, registers)?;
        }
        Ok(())
    }

    fn site(&mut self, call: &Entered, function: Function) -> Rc<Site> {
        let Entered { thread, registers, .. } = *call;
        let start = match function.allocates() || function == Function::GetAddrInfo {
            true => {
                let saved = calls::saved(thread, registers.rdx);
                [
                    saved.return_address.wrapping_sub(1),
                    registers.rdx + size_of::<ask::Saved>() as u64,
                    saved.frame_pointer,
                ]
            }
            // The instruction after the call may be in another function.
            false => [registers.rip - 1, registers.rsp, registers.rbp],
        };
        let program = self.process(thread).program.clone();
        self.scene.sites.at(thread, &program, function, start)
    }

    /// The effect on this call, and how many bytes get through.
    fn decide(
        &mut self,
        call: &Entered,
        function: Function,
        facts: &Facts,
        subject: &Subject,
    ) -> Option<(Effect, usize)> {
        let allowed = facts.allowed();
        let is_planned = self.plan.as_ref().is_some_and(|plan| plan.function == function);
        let lasting = self.world.lack_of_space(facts).map(|effect| (effect, 0)).or(self.world.repeat(facts));
        let is_surveyed =
            self.order.surveys && self.order.stress.faults.kinds.contains(&crate::fault::kind_of(allowed));
        if allowed == 0 || !(is_planned || lasting.is_some() || is_surveyed) {
            return None;
        }
        let site = Some(self.site(call, function)).filter(|site| !site.is_spared)?;
        if let Some(survey) = &mut self.ran.survey {
            let is_asking = call.registers.orig_rax as i64 == ask::CALL;
            survey.note(site, facts, subject, if is_asking { call.registers.r10 } else { 0 });
            return None;
        }
        let is_due = |plan: &mut Planned| {
            plan.calls += u32::from(plan.site == site.id);
            plan.site == site.id && plan.calls >= plan.fault.occurrence && allowed & plan.effect.bit() != 0
        };
        let Some(Planned { fault, effect, .. }) = self.plan.take_if(is_due) else {
            let (effect, amount) = lasting.filter(|(effect, _)| *effect != Effect::Short || self.may_shorten())?;
            return Some((effect, facts.short(amount)));
        };
        let amount = fault.bytes.unwrap_or(1);
        self.world.note(facts.call, effect, amount, fault.lasting);
        self.network.may_lose_datagrams = matches!(facts.call, Call::SendDatagram | Call::ReceiveDatagram);
        self.faulted = Some(self.threads[&call.thread].process);
        self.ran.fired = Some((Fault { on: subject.stream, frames: site.fault(effect, 0).frames, ..fault }, site));
        Some((effect, facts.short(amount)))
    }

    pub(super) fn may_shorten(&mut self) -> bool {
        self.network.shortened += 1;
        self.network.shortened < MAX_SHORTENED
    }

    /// Which calls the preloaded library is to ask about from now on.
    fn next_wanted(&mut self) -> u32 {
        self.asked += u32::from(self.plan.is_none());
        let lists_all = self.order.stress.faults.kinds.contains(&FaultKind::Memory) && self.asked < MAX_ASKED;
        match &self.plan {
            _ if self.order.surveys => {
                if lists_all {
                    ask::ALL
                } else {
                    ask::FRESH
                }
            }
            Some(plan) => plan.fault.detail as u32,
            _ if self.asked > MAX_REFUSED && self.world.repeat(&Facts::of(Call::Allocate, 1)).is_some() => {
                ask::EXHAUSTED
            }
            _ if self.world.is_troubled() => ask::ALL,
            _ => ask::NONE,
        }
    }
}
