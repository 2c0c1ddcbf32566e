//! Tells from `/proc` whether a program has nothing left to do but wait for input. The question comes up many times
//! in a run, so the files stay open.

use libc::*;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// A thread's id, and the processor time that the thread has had.
pub type Waiter = (i32, u64);

struct Thread {
    process: i32,
    /// The thread's `stat`, `schedstat`, `syscall` and `children` files.
    files: [Option<File>; 4],
    /// The thread's processor time when its system call was last read, and whether that call waited for input.
    known: Option<(u64, bool)>,
}

/// One program, with all of its threads and descendants.
#[derive(Default)]
pub struct Threads {
    threads: BTreeMap<i32, Thread>,
    /// The child processes that have been seen since the last complete pass over the threads.
    children: Vec<i32>,
    /// The thread that was last found busy. It is checked first, as the likeliest to be busy still.
    last_busy: i32,
}

enum State {
    Gone,
    Busy,
    /// The thread sleeps, and its process has this many threads.
    Asleep(usize),
    /// The thread is a zombie, and its process has this many threads.
    Ended(usize),
}

fn read<T>(file: &Option<File>, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 4096];
    let len = file.as_ref()?.read_at(&mut buffer, 0).ok()?;
    take(&buffer[..len])
}

fn words(text: &[u8]) -> impl Iterator<Item = &str> {
    str::from_utf8(text).unwrap_or_default().split_ascii_whitespace()
}

impl Thread {
    fn state(&self) -> State {
        let state = read(&self.files[0], |stat| {
            let mut fields = words(&stat[memchr::memrchr(b')', stat)? + 1..]);
            Some(match (fields.next()?, fields.nth(16)?.parse().ok()?) {
                ("S", size) => State::Asleep(size),
                ("Z", size) => State::Ended(size),
                _ => State::Busy,
            })
        });
        state.unwrap_or(State::Gone)
    }

    fn time(&self) -> u64 {
        read(&self.files[1], |text| words(text).next()?.parse().ok()).unwrap_or(0)
    }

    /// Returns None if the thread is running after all. Where the system hides the thread's system call, any sleep counts
    /// as waiting for input.
    #[expect(non_upper_case_globals, reason = "libc names the calls so")]
    fn waits_for_input(&self) -> Option<bool> {
        let waits = |text: &[u8]| {
            let mut words = words(text);
            Some(match words.next()?.parse().ok()? {
                SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept | SYS_accept4
                | SYS_splice => true,
                SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_restart_syscall => true,
                SYS_poll | SYS_ppoll => words.nth(1)? != "0x0",
                SYS_select | SYS_pselect6 => words.next()? != "0x0",
                _ => false,
            })
        };
        read(&self.files[2], |text| Some(waits(text))).unwrap_or(Some(true))
    }
}

impl Threads {
    fn add(&mut self, process: i32) {
        let names = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        for id in names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let open = |name| File::open(format!("/proc/{process}/task/{id}/{name}")).ok();
            let new = || Thread { process, files: ["stat", "schedstat", "syscall", "children"].map(open), known: None };
            self.threads.entry(id).or_insert_with(new);
        }
    }

    /// Lists each thread, and whether it waits for input. Returns None if a thread is awake, has started or has gone.
    fn look(&mut self) -> Option<Vec<(Waiter, bool)>> {
        let (mut all, mut sizes) = (Vec::new(), BTreeMap::new());
        for (&id, thread) in &mut self.threads {
            let (size, has_ended) = match thread.state() {
                State::Asleep(size) => (size, false),
                State::Ended(size) => (size, true),
                State::Busy => {
                    self.last_busy = id;
                    return None;
                }
                State::Gone => return self.threads.remove(&id).and(None),
            };
            let time = thread.time();
            if thread.known.is_none_or(|(then, _)| then != time || time == 0) {
                thread.known = Some((time, !has_ended && thread.waits_for_input()?));
                let children =
                    read(&thread.files[3], |text| Some(Vec::from_iter(words(text).flat_map(str::parse::<i32>))));
                self.children.extend(children.into_iter().flatten());
            }
            sizes.entry(thread.process).or_insert((size, 0)).1 += 1;
            all.push(((id, time), thread.known?.1));
        }
        let mut children = std::mem::take(&mut self.children);
        children.retain(|child| !self.threads.contains_key(child));
        children.extend(sizes.into_iter().filter(|(_, (size, known))| size > known).map(|(process, _)| process));
        children.iter().for_each(|&process| self.add(process));
        children.is_empty().then_some(all)
    }

    /// Returns the threads that wait for input, provided that there are some and that every other thread is asleep.
    pub fn waiting_for_input(&mut self, program: i32) -> Option<Vec<Waiter>> {
        if self.threads.is_empty() {
            self.add(program);
        }
        if self.threads.get(&self.last_busy).is_some_and(|thread| matches!(thread.state(), State::Busy)) {
            return None;
        }
        // A thread may wake another thread that has been checked already, so two passes have to agree.
        let all = self.look()?;
        if self.look()? != all {
            return None;
        }
        // Once the program itself has ended, the children that it left are about to be killed, and get no input.
        if self.threads.get(&program).is_none_or(|thread| matches!(thread.state(), State::Ended(1) | State::Gone)) {
            return None;
        }
        Some(Vec::from_iter(all.into_iter().filter_map(|(waiter, waits)| waits.then_some(waiter))))
            .filter(|waiters| !waiters.is_empty())
    }
}

/// Whether a sleeping thread will wake by itself, because its wait has a time limit.
#[expect(non_upper_case_globals, reason = "libc names the calls so")]
pub fn has_a_limit(thread: nix::unistd::Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    let mut words = line.split(' ');
    let call = words.next().and_then(|call| call.parse::<i64>().ok());
    let mut argument =
        |index| words.nth(index).and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).unwrap_or(0);
    let has_timer = || {
        procfs::process::Process::new(thread.as_raw())
            .and_then(|process| process.status())
            .is_ok_and(|status| status.sigcgt & 1 << (SIGALRM - 1) != 0)
    };
    match call.unwrap_or(-1) {
        SYS_nanosleep | SYS_clock_nanosleep | SYS_restart_syscall => true,
        SYS_poll => argument(2) as i32 >= 0,
        SYS_epoll_wait | SYS_epoll_pwait => argument(3) as i32 >= 0,
        SYS_ppoll | SYS_rt_sigtimedwait => argument(2) != 0,
        SYS_futex | SYS_epoll_pwait2 => argument(3) != 0,
        SYS_select | SYS_pselect6 => argument(4) != 0,
        SYS_pause | SYS_rt_sigsuspend => has_timer(),
        SYS_read | SYS_recvfrom | SYS_recvmsg => {
            let socket = super::trace::descriptor(thread, argument(0) as i32).map(std::net::TcpStream::from);
            socket.is_some_and(|socket| matches!(socket.read_timeout(), Ok(Some(_))))
        }
        _ => false,
    }
}
