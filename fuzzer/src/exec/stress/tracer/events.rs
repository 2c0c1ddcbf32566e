//! The tracer's loop: waits for each stop, passes it to the parts that need it, and resumes the thread.

use super::call::{EnteredCall, Pending};
use super::files::Files;
use super::inject::{self, Injector};
use super::network::Network;
use super::process_faults::ProcessFaults;
use super::run::{Environment, Run, RunSpec, TraceLog};
use super::stuck::StuckWatch;
use super::syscalls::{self, Decoded, Syscall};
use super::tasks::program_of;
use crate::abi::FATAL_SIGNALS;
use crate::abi::faults::{Effect, Function};
use crate::sys::process;
use crate::sys::trace::{self, Event};
use anyhow::{Context, Result};
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::process::Command;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(4);

struct Tracer<'a> {
    run: Run<'a>,
    injector: Injector,
    files: Files,
    network: Network,
    process_faults: ProcessFaults,
    stuck: StuckWatch,
}

/// Runs the command to its end, and then kills everything that it has started.
pub fn trace(environment: &mut Environment, mut command: Command, spec: &RunSpec) -> Result<TraceLog> {
    trace::trace_with_filter(&mut command, crate::exec::sandbox::stopping_at(&spec.stops())?);
    let start = Instant::now();
    let root = Pid::from_raw(command.spawn().context("cannot start the command")?.id() as i32);
    let mut tracer = Tracer {
        run: Run::new(environment, spec, root, start),
        injector: Injector::new(spec.fault),
        files: Files::default(),
        network: Network::default(),
        process_faults: ProcessFaults::default(),
        stuck: StuckWatch::default(),
    };
    let followed = tracer.follow(start);
    tracer.run.log.time = start.elapsed().saturating_sub(tracer.process_faults.time_suspended());
    trace::tick_every(Duration::ZERO)?;
    tracer.kill_all();
    followed.context("cannot trace the command")?;
    Ok(tracer.run.log)
}

impl Tracer<'_> {
    fn follow(&mut self, mut last_tick: Instant) -> Result<()> {
        trace::tick_every(TICK)?;
        while !self.run.is_over {
            if let Some((thread, event)) = trace::next() {
                self.on_event(thread, event)?;
            }
            let now = Instant::now();
            if now - last_tick >= TICK / 2 {
                self.on_tick(now)?;
                last_tick = now;
            }
        }
        Ok(())
    }

    fn on_event(&mut self, thread: Pid, event: Event) -> Result<()> {
        if let Event::Ended(status, _) = event {
            self.on_end(thread, status);
            return Ok(());
        }
        let is_first_stop = self.run.tasks.births == 0;
        self.run.tasks.add(thread);
        let mut delivered = 0;
        match event {
            Event::Signal(libc::SIGTRAP) if is_first_stop => {
                trace::follow_children(thread)?;
                self.on_new_program(thread);
            }
            Event::Signal(signal) => {
                delivered = signal;
                self.on_signal(thread, signal);
            }
            Event::Other(libc::PTRACE_EVENT_SECCOMP) => self.on_call(thread)?,
            Event::Call => self.on_return(thread)?,
            Event::Other(libc::PTRACE_EVENT_EXEC) => {
                self.run.tasks.threads.retain(|other, state| *other == thread || state.process != thread);
                self.on_new_program(thread);
            }
            Event::Stop => self.stuck.take_sample(&mut self.run, thread),
            Event::Other(_) => {
                // A child that has ended already must not be added again.
                if let Ok(child) = ptrace::getevent(thread)
                    && process::is_alive(child as i32)
                {
                    self.run.tasks.add(Pid::from_raw(child as i32));
                }
            }
            Event::Ended(..) => {}
        }
        let state = self.run.tasks.thread(thread);
        state.held_until = state.held_until.max(self.process_faults.paused_until());
        state.is_held = state.held_until.is_some() && delivered == 0;
        if !state.is_held {
            trace::resume(thread, delivered, state.pending.is_some())?;
        }
        Ok(())
    }

    fn on_tick(&mut self, now: Instant) -> Result<()> {
        for (thread, state) in &mut self.run.tasks.threads {
            if state.held_until.take_if(|until| *until <= now).is_some() && std::mem::take(&mut state.is_held) {
                trace::resume(*thread, 0, state.pending.is_some())?;
            }
        }
        self.process_faults.on_tick(&mut self.run, now);
        if now > self.run.deadline {
            self.stuck.on_tick(&mut self.run);
        }
        Ok(())
    }

    /// A thread is about to make a system call.
    fn on_call(&mut self, thread: Pid) -> Result<()> {
        let Self { run, injector, files, network, process_faults, .. } = self;
        let Ok(registers) = ptrace::getregs(thread) else { return Ok(()) };
        let Some(Decoded { syscall, function }) = syscalls::decode(thread, &registers) else { return Ok(()) };
        let mut call = EnteredCall { thread, registers, pending: Pending::default() };
        let is_question = call.is_question();
        if !is_question {
            process_faults.on_call(run, thread, &syscall);
        } else if let Some(survey) = &mut run.log.survey {
            survey.asking.insert(run.tasks.process(thread).program.clone());
        }
        let subject = files.subject(run, network, &call, &syscall, injector.is_active());
        let decision = function
            .zip(subject.facts)
            .and_then(|(function, facts)| injector.decide(run, &call, function, &facts, &subject));
        match (&syscall, decision) {
            _ if is_question => call.answer(i64::from(injector.next_wanted(run)) << 1 | i64::from(decision.is_some())),
            _ if subject.socket.is_some() => network.on_call(run, &mut call, &syscall, &subject, decision)?,
            (Syscall::Close(_), Some((effect, _))) => call.pending.error = Some(effect.error()),
            (Syscall::Transfer(transfer), Some((Effect::Short, amount))) => call.shorten(transfer, amount)?,
            (_, Some((effect, _))) => call.fail(effect.error()),
            (_, None) => {}
        }
        files.note_call(run, &call, &syscall, &subject, decision.is_some());
        let recording = run.log.recording.as_mut();
        if let Some(intent) = recording.and_then(|recording| recording.intent(run.environment, thread, syscall)) {
            call.pending.intent = Some((intent, inject::site_of(run, &call, function.unwrap_or(Function::Write))));
        }
        if call.registers != registers {
            trace::set_registers(thread, call.registers)?;
        }
        if !call.pending.is_empty() {
            run.tasks.thread(thread).pending = Some(call.pending);
        }
        Ok(())
    }

    /// A system call that had something pending has returned.
    fn on_return(&mut self, thread: Pid) -> Result<()> {
        let pending = self.run.tasks.thread(thread).pending.take();
        let (Some(pending), Ok(now)) = (pending, ptrace::getregs(thread)) else { return Ok(()) };
        for (address, value) in pending.words.into_iter().rev() {
            trace::set_word(thread, address, value)?;
        }
        let (mut registers, mut result) = (pending.registers.unwrap_or(now), now.rax as i64);
        if let Some(follow_up) = pending.on_socket {
            result = self.network.on_return(thread, follow_up, result)?;
        }
        registers.rax = pending.error.filter(|_| result >= 0).map_or(result, |error| -i64::from(error)) as u64;
        if pending.repeats && result >= 0 {
            // This steps back over the two bytes of the `syscall` instruction.
            (registers.rip, registers.rax) = (registers.rip - 2, registers.orig_rax);
        }
        if let (Some((intent, site)), Some(recording), 0..) = (pending.intent, &mut self.run.log.recording, result) {
            recording.add(&self.run.environment.workspace, thread, intent, result as u64, site);
        }
        if registers != now {
            trace::set_registers(thread, registers)?;
        }
        Ok(())
    }

    fn on_new_program(&mut self, thread: Pid) {
        self.run.environment.sites.stacks.forget(thread);
        let process = self.run.tasks.process(thread);
        (process.program, process.crash) = (program_of(thread), None);
        process.closed.clear();
        if let Some(survey) = &mut self.run.log.survey {
            survey.programs.insert(process.program.clone());
        }
    }

    fn on_signal(&mut self, thread: Pid, signal: i32) {
        let Some((_, name)) = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal) else { return };
        // A handler may raise the same signal again. The first stack says more, and is kept.
        let is_raised = trace::fault_address(thread).is_none();
        let process = self.run.tasks.process(thread);
        if !is_raised || process.crash.as_ref().is_none_or(|(earlier, _)| *earlier != signal) {
            process.crash = Some((signal, self.run.environment.sites.stacks.describe(thread, name)));
        }
    }

    fn on_end(&mut self, thread: Pid, status: i32) {
        let Run { environment, tasks, log, is_over, .. } = &mut self.run;
        environment.sites.stacks.forget(thread);
        let Some(process) = tasks.remove(thread) else { return };
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        log.has_broken_pipe |= signal == Some(libc::SIGPIPE);
        match process.crash {
            Some((fatal, report)) if signal == Some(fatal) => log.crashes.push((report, thread == tasks.root)),
            Some((_, report)) if status != 0 => log.handled_crash = Some(report),
            _ => {}
        }
        if thread == tasks.root {
            (log.status, log.stuck, *is_over) = (status, None, true);
        }
    }

    fn kill_all(&mut self) {
        let Run { environment, tasks, .. } = &mut self.run;
        tasks.signal_all(libc::SIGKILL);
        // The first process is not among the tasks if tracing failed before its first stop.
        if tasks.births == 0 {
            process::signal(tasks.root.as_raw(), libc::SIGKILL);
        }
        tasks.threads.keys().for_each(|thread| environment.sites.stacks.forget(*thread));
        while let Some((thread, event)) = trace::next() {
            if !matches!(event, Event::Ended(..)) {
                process::signal(thread.as_raw(), libc::SIGKILL);
            }
        }
    }
}
