//! A template is a program that is kept stopped just before it first touches its input, and is made to fork there for
//! each run. This saves the program's start-up, which with a sanitizer takes longer than most runs.

use super::Quirks;
use crate::abi::INPUT_NAME;
use crate::sys::trace;
use libc::*;
use nix::errno::Errno;
use nix::sys::ptrace::{self, getevent, setregs};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setpgid};

/// System calls whose effects a fork either inherits or does not need.
#[rustfmt::skip]
const HARMLESS: &[i64] = &[
    SYS_brk, SYS_mprotect, SYS_munmap, SYS_madvise, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_arch_prctl,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prlimit64, SYS_getrlimit, SYS_setrlimit, SYS_getrandom,
    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_futex, SYS_clock_gettime, SYS_uname,
    SYS_getcwd, SYS_getrusage, SYS_sched_getaffinity, SYS_personality, SYS_readlink, SYS_readlinkat,
];

pub struct Template {
    pub pid: Pid,
    /// The registers on entry to the program's first system call that is not harmless.
    registers: user_regs_struct,
}

/// Reads a path from the program's memory. Returns None for a long path, which then counts as unknown.
fn path(pid: Pid, address: u64) -> Option<String> {
    Some(std::ffi::CStr::from_bytes_until_nul(&trace::read(pid, address, 256)).ok()?.to_string_lossy().into())
}

/// Whether a program can make this system call and still become a template afterwards.
pub fn is_harmless(pid: Pid, call: &user_regs_struct, quirks: Quirks) -> bool {
    let is_other_file = |address| {
        path(pid, address).is_some_and(|path| ![INPUT_NAME, "/fd", "/std"].iter().any(|part| path.contains(part)))
    };
    let only_reads = |flags: u64| flags as i32 & (O_ACCMODE | O_CREAT | O_TRUNC | O_DIRECTORY) == 0;
    #[allow(non_upper_case_globals, reason = "libc's names")]
    match call.orig_rax as i64 {
        // libFuzzer checks that its arguments are files, and prints a banner, before it does most of its start-up.
        SYS_newfstatat | SYS_stat | SYS_write | SYS_dup if quirks == Quirks::LibFuzzerDriver => true,
        SYS_mmap => call.r10 as i32 & MAP_SHARED == 0 && (call.r10 as i32 & MAP_ANONYMOUS != 0 || call.r8 as i32 > 2),
        SYS_read | SYS_pread64 | SYS_lseek | SYS_fstat | SYS_close => call.rdi as i32 > 2,
        SYS_access | SYS_stat => is_other_file(call.rdi),
        SYS_newfstatat => !(0..=2).contains(&(call.rdi as i32)) && is_other_file(call.rsi),
        SYS_open => only_reads(call.rsi) && is_other_file(call.rdi),
        SYS_openat => only_reads(call.rdx) && is_other_file(call.rsi),
        other => HARMLESS.contains(&other),
    }
}

fn touches_input(pid: Pid, call: &user_regs_struct) -> bool {
    let names_it = |address| path(pid, address).is_some_and(|path| path.contains(INPUT_NAME));
    #[allow(non_upper_case_globals, reason = "libc's names")]
    match call.orig_rax as i64 {
        SYS_read | SYS_pread64 | SYS_lseek | SYS_fstat | SYS_ioctl | SYS_newfstatat if call.rdi as i32 == 0 => true,
        SYS_open | SYS_stat | SYS_access => names_it(call.rdi),
        SYS_openat | SYS_newfstatat | SYS_statx => names_it(call.rsi),
        _ => false,
    }
}

impl Template {
    /// Makes a template of a program that is about to make a call on its input. Returns None for any other call. It also
    /// refuses a program with another file open, whose offset the forks would share, and a program without glibc, whose
    /// C library may remember the thread's id.
    pub fn at(pid: Pid, registers: user_regs_struct) -> Option<Self> {
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
        let has_glibc = std::fs::read_to_string(format!("/proc/{pid}/maps")).ok()?.contains("/libc.so.6");
        (touches_input(pid, &registers) && descriptors == 3 && has_glibc).then_some(Self { pid, registers })
    }

    /// Makes the template fork. Returns a stopped child of this process, which leads a group and is about to make the
    /// call. Returns None if the template has died or has not forked, and is then of no more use.
    pub fn fork(&self) -> nix::Result<Option<Pid>> {
        match self.inject_fork() {
            Err(Errno::ESRCH) => Ok(None),
            forked => forked.map(Some),
        }
    }

    /// Replaces the template's system call with `clone`, and then sets both processes back to the original call.
    fn inject_fork(&self) -> nix::Result<Pid> {
        // A process that stops in any other way than expected is as good as dead.
        let wait = |pid| waitpid(pid, Some(WaitPidFlag::__WALL)).or(Err(Errno::ESRCH));
        let step = |is_expected: fn(&WaitStatus) -> bool| {
            ptrace::syscall(self.pid, None)?;
            if is_expected(&wait(self.pid)?) { Ok(()) } else { Err(Errno::ESRCH) }
        };
        let is_at_call = |status: &WaitStatus| matches!(status, WaitStatus::PtraceSyscall(_));
        let clone = user_regs_struct {
            orig_rax: SYS_clone as u64,
            rdi: (CLONE_PARENT | SIGCHLD) as u64,
            rsi: 0,
            ..self.registers
        };
        // The `syscall` instruction is two bytes long.
        let again = user_regs_struct {
            rip: self.registers.rip - 2,
            rax: self.registers.orig_rax,
            orig_rax: u64::MAX,
            ..self.registers
        };
        setregs(self.pid, clone)?;
        step(|status| matches!(status, WaitStatus::PtraceEvent(..)))?;
        let child = Pid::from_raw(getevent(self.pid)? as i32);
        step(is_at_call)?;
        setregs(self.pid, again)?;
        step(is_at_call)?;
        wait(child)?;
        setregs(child, again)?;
        setpgid(child, child).map(|()| child)
    }
}
