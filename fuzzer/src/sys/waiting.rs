//! Tells from `/proc` whether a program has nothing left to do but wait for input.

use super::process;
use libc::*;
use std::fs;

/// A thread, and how often it has gone to sleep.
pub type Waiter = (i32, u64);

/// With whether it waits for input. None if it would go on by itself.
fn asleep(thread: i32) -> Option<(Waiter, bool)> {
    let (call, status) =
        (fs::read_to_string(format!("/proc/{thread}/syscall")), fs::read_to_string(format!("/proc/{thread}/status")));
    let status = status.ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim_start);
    let state = field("State:").filter(|state| state.starts_with(['S', 'Z']))?;
    #[expect(non_upper_case_globals, reason = "libc names the calls so")]
    let waits = match call.as_ref().map(|call| Vec::from_iter(call.split_whitespace())).as_deref() {
        _ if state.starts_with('Z') => false,
        Ok([number, first, second, ..]) => match number.parse().ok()? {
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept | SYS_accept4
            | SYS_splice => true,
            SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_restart_syscall => true,
            SYS_poll | SYS_ppoll => *second != "0x0",
            SYS_select | SYS_pselect6 => *first != "0x0",
            _ => false,
        },
        Ok(_) => return None,
        // Where the system forbids looking, any sleep has to do.
        Err(_) => true,
    };
    Some(((thread, field("voluntary_ctxt_switches:")?.parse().ok()?), waits))
}

fn threads(program: i32) -> Vec<i32> {
    let lists = [program]
        .into_iter()
        .chain(process::descendants(program))
        .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    lists.flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The threads that wait for input, if there are any, and all the others of the program and its descendants are asleep.
pub fn for_input(program: i32) -> Option<Vec<Waiter>> {
    let look = || threads(program).into_iter().map(asleep).collect::<Option<Vec<_>>>();
    // One thread may wake another that has been looked at already, so two looks have to agree.
    let all = asleep(program).and_then(|main| if threads(program) == [program] { Some(vec![main]) } else { look() })?;
    let is_still = if all.len() == 1 { asleep(program) == Some(all[0]) } else { look()? == all };
    let waiters = Vec::from_iter(all.into_iter().filter_map(|(waiter, waits)| waits.then_some(waiter)));
    (is_still && !waiters.is_empty()).then_some(waiters)
}
