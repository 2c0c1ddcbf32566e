//! The Landlock and seccomp rules. They are the whole of the Landlock tier, and in the namespace tier they close what
//! namespaces leave open.

use super::{Sandbox, mounts};
use crate::abi::{OWN_CALL, TEMPORARY_FOLDERS};
use crate::model::Word;
use crate::sys::confine;
use anyhow::{Context, Result, bail};
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};
use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;
const FILE_SETATTR: i64 = 469;

/// System calls that every tier refuses, because no namespace confines them.
const NEVER: &[i64] = &[SYS_io_uring_setup, SYS_open_by_handle_at, SYS_add_key, SYS_keyctl, SYS_request_key];

/// System calls that the Landlock tier refuses, because Landlock would let them through: changes to a file's mode, owner,
/// times or attributes, and ways to reach other processes.
#[rustfmt::skip]
const NOT_WITHOUT_NAMESPACES: &[i64] = &[
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat,
    SYS_utime, SYS_utimes, SYS_futimesat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SETXATTRAT, SYS_removexattr,
    SYS_lremovexattr, SYS_fremovexattr, REMOVEXATTRAT, FILE_SETATTR, SYS_truncate, SYS_openat2,
    SYS_socket, SYS_pidfd_send_signal, SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
    SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_setpriority, SYS_ioprio_set,
];

/// System calls whose first argument is the process that they act on.
#[rustfmt::skip]
const AIMED_AT_A_PROCESS: &[i64] = &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
/// System calls whose first argument is the process that they act on, or 0 for the caller.
const AIMED_UNLESS_ZERO: &[i64] =
    &[SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr];

#[derive(Default)]
struct Rules(BTreeMap<i64, Vec<SeccompRule>>);

impl Rules {
    /// Matches the call when every condition holds. A condition is an argument's index, a comparison and a value.
    fn when(&mut self, call: i64, conditions: &[(u8, SeccompCmpOp, c_int)]) -> Result<()> {
        let conditions = conditions.iter().cloned().map(|(argument, comparison, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, u64::from(value as u32))
        });
        self.0.entry(call).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        Ok(())
    }

    fn always(&mut self, calls: &[i64]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    fn compile(self, action: SeccompAction) -> Result<BpfProgram> {
        Ok(SeccompFilter::new(self.0, SeccompAction::Allow, action, TargetArch::x86_64)?.try_into()?)
    }
}

/// Confines this process and all that it starts. Only `folders` and a few devices stay writable.
pub fn restrict(sandbox: Sandbox, folders: &[Word], serves_unix: bool) -> Result<()> {
    let has_namespaces = sandbox == Sandbox::Namespaces;
    // A read-only mount does not stop writes to devices and named pipes.
    let aliases = TEMPORARY_FOLDERS.iter().filter(|_| has_namespaces);
    let writable = mounts::DEVICES.iter().chain(aliases).map(Path::new).chain(folders.iter().map(|folder| &**folder));
    let changes = AccessFs::from_write(ABI::V5);
    let ruleset = Ruleset::default()
        .handle_access(changes)?
        .scope(landlock::Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(writable, changes))?;
    if ruleset.restrict_self()?.ruleset == RulesetStatus::NotEnforced && !has_namespaces {
        bail!("this kernel has no Landlock");
    }

    let mut denied = Rules::default();
    denied.always(NEVER);
    // No namespace hides the path of a Unix socket, so those sockets are refused. A connected pair of stream sockets is
    // allowed, because neither end can be aimed elsewhere.
    denied.when(SYS_socket, &[(0, Ne, AF_INET), (0, Ne, AF_INET6), (0, Ne, AF_NETLINK), (0, Ne, AF_UNIX)])?;
    if serves_unix {
        // Without `connect`, only a datagram socket could still send to a path.
        denied.when(SYS_socket, &[(0, Eq, AF_UNIX), (1, MaskedEq(0xe), SOCK_DGRAM)])?;
        denied.always(&[SYS_connect]);
    } else {
        denied.when(SYS_socket, &[(0, Eq, AF_UNIX)])?;
    }
    denied.when(SYS_socketpair, &[(1, MaskedEq(0xe), SOCK_DGRAM)])?;
    if !has_namespaces {
        denied.always(NOT_WITHOUT_NAMESPACES);
        denied.when(SYS_utimensat, &[(4, Ne, OWN_CALL)])?;
        // Before Linux 6.2, Landlock lets a file be emptied by opening it for reading.
        for (call, flags) in [(SYS_open, 1), (SYS_openat, 2)] {
            denied.when(call, &[(flags, MaskedEq((O_ACCMODE | O_TRUNC) as u64), O_RDONLY | O_TRUNC)])?;
        }
        const F_SETOWN_EX: c_int = 15;
        const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
        for command in [F_SETOWN, F_SETOWN_EX] {
            denied.when(SYS_fcntl, &[(1, Eq, command)])?;
        }
        for request in [TIOCSTI as c_int, FS_IOC_SETFLAGS as c_int, FS_IOC_FSSETXATTR] {
            denied.when(SYS_ioctl, &[(1, Eq, request)])?;
        }
    }
    confine::install_filter(&denied.compile(SeccompAction::Errno(EPERM as u32))?, false)
        .context("cannot install a seccomp filter")?;
    Ok(())
}

/// Installs a filter on this thread and its children, which holds up each call that acts on another process until the
/// supervisor has judged it. Returns the descriptor on which those calls arrive.
pub fn hold_signals() -> Result<Option<OwnedFd>> {
    let mut held = Rules::default();
    held.always(AIMED_AT_A_PROCESS);
    for &call in AIMED_UNLESS_ZERO {
        held.when(call, &[(0, Ne, 0)])?;
    }
    // seccompiler has no action for a notification, so the filter is compiled with another action and then edited.
    let mut program = held.compile(SeccompAction::Log)?;
    for instruction in program.iter_mut().filter(|instruction| instruction.k == SECCOMP_RET_LOG) {
        instruction.k = SECCOMP_RET_USER_NOTIF;
    }
    nix::sys::prctl::set_no_new_privs()?;
    confine::install_filter(&program, true).context("cannot install a seccomp filter that notifies")
}

/// Compiles a filter that stops a traced process, and its children, at each of these system calls.
pub fn stopping_at(calls: &[i64]) -> Result<BpfProgram> {
    let mut stopped = Rules::default();
    stopped.always(calls);
    stopped.compile(SeccompAction::Trace(0))
}
