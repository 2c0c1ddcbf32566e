//! Follows a process and all that it starts, with ptrace. nix cannot name a real-time signal, so waiting is done here.

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

pub enum Event {
    /// With its wait status, and its peak of resident bytes.
    Ended(i32, u64),
    /// It is about to get this signal.
    Signal(i32),
    /// It is entering or leaving a system call.
    Call,
    /// It is about to get SIGSTOP, as each new thread is.
    Stop,
    /// With its `PTRACE_EVENT` number.
    Other(i32),
}

/// Where the system forbids tracing, the command runs without.
pub fn trace(command: &mut Command) {
    // SAFETY: `ptrace` is safe to call between fork and exec.
    unsafe { command.pre_exec(|| ptrace::traceme().or(Ok(()))) };
}

/// For a process at its first stop.
pub fn follow_children(pid: Pid) {
    let children = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let own = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACESECCOMP;
    let _ = ptrace::setoptions(pid, children | own);
}

/// None once no child is left, or at a tick.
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

/// `signal` is delivered unless it is 0.
pub fn resume(pid: Pid, signal: i32, stop_at_calls: bool) {
    let request = if stop_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
    // SAFETY: these requests take no pointer.
    unsafe { libc::ptrace(request, pid.as_raw(), 0usize, signal as usize) };
}

/// The address that a stopped thread faulted on, if the kernel tells it.
pub fn fault_address(pid: Pid) -> Option<u64> {
    let information = ptrace::getsiginfo(pid).ok()?;
    let has_address = matches!(information.si_signo, libc::SIGSEGV | libc::SIGBUS)
        && (1..libc::SI_KERNEL).contains(&information.si_code);
    // SAFETY: those signals and codes come with an address.
    has_address.then(|| unsafe { information.si_addr() } as u64)
}

/// As much as can be read.
pub fn read(pid: Pid, address: u64, len: usize) -> Vec<u8> {
    use nix::sys::uio::{RemoteIoVec, process_vm_readv};
    let mut bytes = vec![0; len];
    let remote = [RemoteIoVec { base: address as usize, len }];
    let count = process_vm_readv(pid, &mut [std::io::IoSliceMut::new(&mut bytes)], &remote).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// 0 if it cannot be read.
pub fn word(pid: Pid, address: u64) -> u64 {
    read(pid, address, 8).try_into().map_or(0, u64::from_le_bytes)
}

/// Even into memory that the process itself cannot write to.
pub fn set_word(pid: Pid, address: u64, value: u64) {
    let _ = ptrace::write(pid, address as _, value as i64);
}

pub fn string(pid: Pid, address: u64) -> Option<std::ffi::OsString> {
    [256, libc::PATH_MAX as usize].into_iter().find_map(|len| {
        let mut bytes = read(pid, address, len);
        bytes.truncate(memchr::memchr(0, &bytes)?);
        Some(OsStringExt::from_vec(bytes))
    })
}

/// A copy of one of a process's descriptors.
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
    // SAFETY: takes no pointer.
    unsafe { libc::syscall(libc::SYS_tkill, thread.as_raw(), libc::SIGSTOP) };
}

/// Makes [`next`] return this often. Zero ends that.
pub fn tick_every(time: Duration) {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    extern "C" fn nothing(_: i32) {}
    let time = libc::timeval { tv_sec: 0, tv_usec: time.subsec_micros().into() };
    // SAFETY: the handler does nothing, and the timer's value outlives the call.
    unsafe {
        let _ = sigaction(
            Signal::SIGALRM,
            &SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty()),
        );
        libc::setitimer(
            libc::ITIMER_REAL,
            &libc::itimerval { it_interval: time, it_value: time },
            std::ptr::null_mut(),
        );
    }
}
