//! Runs a whole program again and again in one process.
//!
//! A checkpoint saves the writable memory, the stack and the registers. When the program exits, they are put back with
//! its mappings, descriptors and signal state, and the checkpoint returns once more. The first checkpoint is at `main`.
//! If the program gets to its input with no file written, a second one there replaces it.
//!
//! A run that does anything else escapes: its input becomes a real file, interception ends, and it goes on as an
//! ordinary forked process.

mod calls;
mod early;
mod files;
mod heap;
mod mappings;
mod memory;
mod pages;
mod peer;

pub use calls::{ends_run, serve};
pub use early::stop_watching;
pub use heap::note_allocation;

use crate::abi::{Hit, SlotResult, Span, batch, ending, escape, phase, result, setup};
use crate::session::{self, header};
use crate::sys::{self, Global, List};
use crate::{IS_TWIN, counters, faults, intercept, objects, patch, server, slot};
use core::arch::naked_asm;
use core::sync::atomic::Ordering::Relaxed;

const SERVICE_STACK: usize = 256 << 10;
/// In place of an exit status: the script has run out.
const CONVERSATION_OVER: i32 = i32::MIN;
const MAX_EARLY_HITS: usize = 1 << 20;

/// Lives outside the memory that is rewound.
#[repr(C)]
struct State {
    /// The top of the stack that is used while the program's own is saved or restored.
    service_stack: usize,
    /// Where the checkpoint pushed the registers.
    saved_stack: usize,
    memory: memory::Snapshot,
    mappings: mappings::Mappings,
    files: files::Files,
    settings: calls::Settings,
    /// The edges that were taken before the checkpoint. Each run counts them, as a new process would.
    early_hits: List<Hit>,
    may_move_checkpoint: bool,
    /// The checkpoint has moved.
    is_inside_main: bool,
}

static STATE: Global<*mut State> = Global::new(core::ptr::null_mut());

fn state() -> &'static mut State {
    // SAFETY: set before interception starts. There is one thread, and no caller holds this across a checkpoint.
    unsafe { &mut **STATE.get() }
}

/// Starts to list the memory that the program's constructors take.
pub fn watch() {
    heap::watch();
    early::watch();
}

/// Returns at the start of each run, or with false if this process cannot be rewound. For a conversation it returns once,
/// and the runs start where the set-up ends.
pub fn begin() -> bool {
    extern "C" fn exit(status: i32) -> ! {
        if peer::is_setting_up() {
            escape(escape::CALL + sys::nr::EXIT_GROUP as u32);
        }
        if intercept::is_on() { end_run(status) } else { sys::exit(status) }
    }
    let talks = session::set_up_with(setup::SESSION);
    let refuse = |reason| {
        header().escape.store(reason, Relaxed);
        if talks { give_up() } else { false }
    };
    if !heap::prepare() {
        return refuse(escape::SANITIZER);
    }
    if !intercept::install() || !talks && make_state().is_none() {
        return refuse(escape::KERNEL);
    }
    // SAFETY: there is one thread, and the replacement has the signature of `_exit`.
    unsafe { patch::replace_function(objects::libc().and_then(|libc| libc.symbol(c"_exit")), exit as _) };
    if talks {
        peer::begin();
        intercept::switch(true);
        return true;
    }
    // What comes before the input can fail too, or depend on the arguments.
    state().may_move_checkpoint = !session::batch_has(batch::FAULTS) && !crate::words::are_fed();
    start_runs();
    faults::arm();
    true
}

fn make_state() -> Option<()> {
    let state = sys::keep(State {
        files: files::Files::new()?,
        service_stack: sys::allocate(SERVICE_STACK).as_ptr_range().end.addr(),
        saved_stack: 0,
        memory: memory::Snapshot::new(),
        mappings: mappings::Mappings::new(),
        settings: calls::Settings::new(),
        early_hits: List::new(MAX_EARLY_HITS),
        may_move_checkpoint: false,
        is_inside_main: false,
    });
    // SAFETY: there is one thread.
    unsafe { *STATE.get() = state };
    Some(())
}

fn start_runs() {
    slot::begin(Span::default());
    state().files.begin_run();
    checkpoint(state());
}

/// Returns at the start of each run. The files that the set-up has made stay.
fn take_checkpoint_of_setup() -> Option<()> {
    make_state()?;
    crate::scratch::remember();
    state().is_inside_main = true;
    start_runs();
    Some(())
}

fn end_conversation() -> ! {
    end_run(CONVERSATION_OVER)
}

/// Leaves a conversation to the engine's real sockets.
fn give_up() -> ! {
    header().report_len.store(0, Relaxed);
    slot::finish(SlotResult { ending: ending::ESCAPED, code: (!peer::is_running()).into(), ..SlotResult::default() });
    server::end_turn();
    server::retire()
}

fn is_in_a_run() -> bool {
    intercept::is_on() && !peer::is_setting_up()
}

/// The program is about to look at its input.
fn before_input() {
    let state = state();
    if core::mem::take(&mut state.may_move_checkpoint)
        && state.settings.can_stay()
        && heap::can_move_checkpoint()
        && state.files.keep()
    {
        state.is_inside_main = true;
        checkpoint(state);
    }
}

/// Lets the run go on as an ordinary process, which then ends.
pub fn escape(reason: u32) {
    if intercept::is_on() {
        intercept::switch(false);
        header().escape.store(reason, Relaxed);
        match session::set_up_with(setup::SESSION) {
            false => state().files.release(),
            true if reason == escape::SIGNAL => {}
            true => give_up(),
        }
    }
}

/// For when the runtime itself is about to look at the run's files.
pub fn make_files_real() {
    if is_in_a_run() {
        state().files.make_real();
    }
}

/// For a change to the signal mask that does not go through libc.
pub fn note_signal_mask() {
    if is_in_a_run() {
        state().settings.save_mask();
    }
}

/// UBSan marks a place that it has reported by setting its column to all ones. That mark must not be rewound, or every
/// run would print the report again.
#[cfg(any(twin, clippy))]
#[unsafe(no_mangle)]
extern "C" fn __ubsan_on_report() {
    type Describe = extern "C" fn(&mut usize, &mut usize, &mut usize, &mut u32, &mut u32, &mut usize);
    if let Some(describe) = optional!("__ubsan_get_current_report_data" as Describe).filter(|_| is_in_a_run()) {
        let (mut line, mut column) = (0, 0);
        describe(&mut 0, &mut 0, &mut 0, &mut line, &mut column, &mut 0);
        state().memory.keep_change([line, column], [line, u32::MAX]);
    }
}

/// Saves everything, and returns now and after each rewind.
#[unsafe(naked)]
extern "C" fn checkpoint(_: *mut State) {
    extern "C" fn save() -> ! {
        intercept::switch(false);
        // Saving a large image can take longer than a run may.
        header().phase.store(phase::STARTING, Relaxed);
        let state = state();
        if !IS_TWIN {
            counters::scan();
            counters::each_hit(|hit| _ = state.early_hits.push(hit));
        }
        state.mappings.keep();
        state.settings.keep();
        heap::keep();
        let saved = state.memory.take(state.saved_stack, state.is_inside_main) && !state.early_hits.is_full();
        header().phase.store(phase::RUNNING, Relaxed);
        intercept::switch(true);
        if !saved {
            escape(escape::MEMORY);
        }
        resume(state.saved_stack)
    }
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "push rax; stmxcsr [rsp]; fnstcw [rsp + 4]",
        "mov [rdi + 8], rsp; mov rsp, [rdi]; xor ebp, ebp",
        "call {save}",
        save = sym save,
    )
}

#[unsafe(naked)]
extern "C" fn resume(saved_stack: usize) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        "ldmxcsr [rsp]; fldcw [rsp + 4]; pop rax",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

fn end_run(status: i32) -> ! {
    #[unsafe(naked)]
    extern "C" fn leave_stack(status: i32, service_stack: usize) -> ! {
        naked_asm!("mov rsp, rsi; xor ebp, ebp", "call {}", sym between_runs)
    }
    intercept::switch(false);
    faults::disarm();
    // The program's frames are gone without having returned.
    if let Some(unpoison_stack) = optional!("__asan_handle_no_return" as extern "C" fn()) {
        unpoison_stack();
    }
    leave_stack(status, state().service_stack)
}

extern "C" fn between_runs(status: i32) -> ! {
    let state = state();
    if !heap::free_all() {
        sys::exit(status);
    }
    let ending = match status {
        _ if slot::is_too_heavy() => ending::OVER_MEMORY,
        CONVERSATION_OVER => ending::RETURNED,
        _ => ending::EXITED,
    };
    let early_cost = state.early_hits.iter().map(|hit| u32::from(hit.count())).sum();
    let goes_on = slot::finish(SlotResult {
        ending,
        code: status as u8,
        flags: result::REWOUND,
        cost: early_cost,
        ..SlotResult::default()
    });

    state.mappings.restore();
    state.memory.restore();
    state.files.restore();
    state.settings.restore();
    state.may_move_checkpoint = false;
    if !goes_on {
        server::end_turn();
    }
    if !session::batch_has(batch::REWIND) {
        server::retire();
    }
    state.early_hits.iter().for_each(|&hit| counters::set(hit));
    slot::begin(Span::default());
    state.files.begin_run();
    intercept::switch(true);
    resume(state.saved_stack)
}
