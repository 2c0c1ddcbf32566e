//! Follows a process and all that it starts, with ptrace. nix cannot name a real-time signal, so waiting is done here.
//!
//! A traced thread can be killed at any moment, even while it is stopped. A request that fails for that reason counts as
//! done, because [`next`] will report the thread's end. Every other failure is returned.

use super::confine;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// Why a traced thread has stopped.
pub enum Event {
    /// The thread has ended, with this wait status and this peak of resident bytes.
    Ended(i32, u64),
    /// The thread is about to get this signal.
    Signal(i32),
    /// The thread is entering or leaving a system call.
    Call,
    /// The thread is about to get SIGSTOP, as each new thread is.
    Stop,
    /// A ptrace event, with its `PTRACE_EVENT` number.
    Other(i32),
}

/// Makes the command's process ask to be traced. Where the system forbids tracing, the command runs untraced.
pub fn trace(command: &mut Command) {
    // SAFETY: `ptrace` is safe to call between fork and exec.
    unsafe { command.pre_exec(|| ptrace::traceme().or(Ok(()))) };
}

/// Makes the command's process ask to be traced, and install a seccomp filter that picks the calls at which it stops.
/// Where the system forbids tracing, the command says so on its standard error and does not start.
pub fn trace_with_filter(command: &mut Command, filter: seccompiler::BpfProgram) {
    const REFUSAL: &str = "this system forbids ptrace\n";
    // SAFETY: the closure makes only system calls, which are safe between fork and exec. The length is the message's.
    unsafe {
        command.pre_exec(move || {
            ptrace::traceme().inspect_err(|_| _ = libc::write(2, REFUSAL.as_ptr().cast(), REFUSAL.len()))?;
            Ok(confine::install_filter(&filter, false).map(drop)?)
        })
    };
}

fn unless_dead(result: nix::Result<()>) -> nix::Result<()> {
    if result == Err(nix::Error::ESRCH) { Ok(()) } else { result }
}

/// Traces the threads and children of a process too. Call this at the process's first stop.
pub fn follow_children(pid: Pid) -> nix::Result<()> {
    let children = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let own = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACESECCOMP;
    unless_dead(ptrace::setoptions(pid, children | own))
}

/// Waits for the next event in any child. Returns None once no child is left, or at a tick of [`tick_every`].
pub fn next() -> Option<(Pid, Event)> {
    // SAFETY: zero is a valid `rusage`, and both pointers have the types that the kernel writes.
    let (pid, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(-1, &mut status, libc::__WALL, &mut usage), status, usage)
    };
    let event = match libc::WSTOPSIG(status) {
        _ if !libc::WIFSTOPPED(status) => Event::Ended(status, usage.ru_maxrss as u64 * 1024),
        signal if signal == libc::SIGTRAP | 0x80 => Event::Call,
        _ if status >> 16 != 0 => Event::Other(status >> 16),
        libc::SIGSTOP => Event::Stop,
        signal => Event::Signal(signal),
    };
    (pid > 0).then_some((Pid::from_raw(pid), event))
}

/// Lets a stopped thread go on. `signal` is delivered to the thread, unless it is 0.
pub fn resume(pid: Pid, signal: i32, stop_at_calls: bool) -> nix::Result<()> {
    let request = if stop_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
    // SAFETY: these requests take no pointer.
    unless_dead(nix::Error::result(unsafe { libc::ptrace(request, pid.as_raw(), 0usize, signal as usize) }).map(drop))
}

pub fn set_registers(pid: Pid, registers: libc::user_regs_struct) -> nix::Result<()> {
    unless_dead(ptrace::setregs(pid, registers))
}

/// The address that a stopped thread faulted on, if the kernel gives one.
pub fn fault_address(pid: Pid) -> Option<u64> {
    let information = ptrace::getsiginfo(pid).ok()?;
    let has_address = matches!(information.si_signo, libc::SIGSEGV | libc::SIGBUS)
        && (1..libc::SI_KERNEL).contains(&information.si_code);
    // SAFETY: these signals and codes come with an address.
    has_address.then(|| unsafe { information.si_addr() } as u64)
}

/// Reads up to `len` bytes of a process's memory. The result is shorter if part of the range is not mapped.
pub fn read(pid: Pid, address: u64, len: usize) -> Vec<u8> {
    use nix::sys::uio::{RemoteIoVec, process_vm_readv};
    let mut bytes = vec![0; len];
    let remote = [RemoteIoVec { base: address as usize, len }];
    let count = process_vm_readv(pid, &mut [std::io::IoSliceMut::new(&mut bytes)], &remote).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// Reads eight bytes of a process's memory, or returns 0 if they are not mapped.
pub fn word(pid: Pid, address: u64) -> u64 {
    read(pid, address, 8).try_into().map_or(0, u64::from_le_bytes)
}

/// Writes eight bytes, even into memory that the process itself cannot write to.
pub fn set_word(pid: Pid, address: u64, value: u64) -> nix::Result<()> {
    unless_dead(ptrace::write(pid, address as _, value as i64))
}

/// Reads a C string that is no longer than a path can be.
pub fn string(pid: Pid, address: u64) -> Option<std::ffi::OsString> {
    [256, libc::PATH_MAX as usize].into_iter().find_map(|len| {
        let mut bytes = read(pid, address, len);
        bytes.truncate(memchr::memchr(0, &bytes)?);
        Some(OsStringExt::from_vec(bytes))
    })
}

/// Returns a copy of one of a process's descriptors.
pub fn descriptor(process: Pid, number: i32) -> Option<OwnedFd> {
    // SAFETY: neither call takes a pointer, and each returns a new descriptor.
    unsafe {
        let own = |result: i64| (result >= 0).then(|| OwnedFd::from_raw_fd(result as i32));
        let process = own(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))?;
        own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0))
    }
}

/// Makes one thread report [`Event::Stop`].
pub fn interrupt(thread: Pid) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_tkill, thread.as_raw(), libc::SIGSTOP) };
}

/// Makes [`next`] return at least this often. A time of zero ends the ticks.
pub fn tick_every(time: Duration) -> nix::Result<()> {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    extern "C" fn nothing(_: i32) {}
    let time = libc::timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: the handler does nothing, and the timer's value outlives the call.
    unsafe {
        sigaction(Signal::SIGALRM, &SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty()))?;
        nix::Error::result(libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut())).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_is_an_error_unless_the_tracee_has_died() {
        let mut command = Command::new("true");
        trace(&mut command);
        let mut child = command.spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        nix::sys::wait::waitpid(pid, None).unwrap();
        assert_eq!(set_word(pid, 0, 1), Err(nix::Error::EIO));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!((set_word(pid, 0, 1), resume(pid, 0, false)), (Ok(()), Ok(())));
    }
}
