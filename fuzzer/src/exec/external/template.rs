//! A program that is kept stopped just before it first touches its input, and is made to fork there for each run. A
//! sanitizer's start-up takes longer than most runs.

use crate::abi::INPUT_NAME;
use crate::model::BuildKind;
use crate::sys::trace;
use libc::*;
use nix::sys::ptrace::{self, getevent, setregs};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setpgid};

/// A fork keeps all that these do.
#[rustfmt::skip]
const HARMLESS: &[i64] = &[
    SYS_brk, SYS_mprotect, SYS_munmap, SYS_madvise, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_arch_prctl,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prlimit64, SYS_getrlimit, SYS_setrlimit, SYS_getrandom,
    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_futex, SYS_clock_gettime, SYS_uname,
    SYS_getcwd, SYS_getrusage, SYS_sched_getaffinity, SYS_personality, SYS_readlink, SYS_readlinkat,
];

pub struct Template {
    pub pid: Pid,
    /// On its way into the first call that is not harmless.
    registers: user_regs_struct,
}

/// None if it is too long to be read at once.
fn path(pid: Pid, address: u64) -> Option<String> {
    Some(std::ffi::CStr::from_bytes_until_nul(&trace::read(pid, address, 256)).ok()?.to_string_lossy().into())
}

/// For a call that a program is about to make.
pub fn is_harmless(pid: Pid, call: &user_regs_struct, make: BuildKind) -> bool {
    let is_other_file = |address| {
        path(pid, address).is_some_and(|path| ![INPUT_NAME, "/fd", "/std"].iter().any(|part| path.contains(part)))
    };
    let only_reads = |flags: u64| flags as i32 & (O_ACCMODE | O_CREAT | O_TRUNC | O_DIRECTORY) == 0;
    #[allow(non_upper_case_globals, reason = "libc's names")]
    match call.orig_rax as i64 {
        // libFuzzer looks whether its arguments are files, and announces itself, before it does most of its start-up.
        SYS_newfstatat | SYS_stat | SYS_write | SYS_dup if make == BuildKind::LibFuzzer => true,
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
    /// None unless the call is about the input. Nor if a fork would share a file's offset, or have a C library that
    /// remembers its thread's id.
    pub fn at(pid: Pid, registers: user_regs_struct) -> Option<Self> {
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
        let has_glibc = std::fs::read_to_string(format!("/proc/{pid}/maps")).ok()?.contains("/libc.so.6");
        (touches_input(pid, &registers) && descriptors == 3 && has_glibc).then_some(Self { pid, registers })
    }

    /// Returns a stopped child of this process's, which leads a group and is about to make the call. The template is
    /// left as it was, unless this fails.
    pub fn fork(&self) -> Option<Pid> {
        let wait = |pid| waitpid(pid, Some(WaitPidFlag::__WALL)).ok();
        let step = || ptrace::syscall(self.pid, None).ok().and_then(|()| wait(self.pid));
        let is_at_call = |status| matches!(status, WaitStatus::PtraceSyscall(_)).then_some(());
        let clone = user_regs_struct {
            orig_rax: SYS_clone as u64,
            rdi: (CLONE_PARENT | SIGCHLD) as u64,
            rsi: 0,
            ..self.registers
        };
        let again = user_regs_struct {
            rip: self.registers.rip - 2,
            rax: self.registers.orig_rax,
            orig_rax: u64::MAX,
            ..self.registers
        };
        setregs(self.pid, clone).ok()?;
        matches!(step()?, WaitStatus::PtraceEvent(..)).then_some(())?;
        let child = Pid::from_raw(getevent(self.pid).ok()? as i32);
        is_at_call(step()?)?;
        setregs(self.pid, again).ok()?;
        is_at_call(step()?)?;
        wait(child)?;
        setregs(child, again).and_then(|()| setpgid(child, child)).ok().map(|()| child)
    }
}
