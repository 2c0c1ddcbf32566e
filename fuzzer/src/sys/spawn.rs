//! Starts a program after running arbitrary code in its process, between fork and exec.
//!
//! A fork copies only the calling thread, so a lock that another thread holds stays locked in the child for ever. These
//! functions therefore refuse to fork from a process that has other threads.

use anyhow::{Result, ensure};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;

/// Code to run in the new process. If it fails, its error is printed and the program is not started.
pub trait Preparation: FnMut() -> Result<()> + Send + Sync + 'static {}

impl<F: FnMut() -> Result<()> + Send + Sync + 'static> Preparation for F {}

pub fn prepared(command: Command, prepare: impl Preparation) -> Result<Child> {
    ensure_threads(1)?;
    // SAFETY: there is no other thread.
    Ok(unsafe { attach(command, prepare) }.spawn()?)
}

/// Like [`prepared`], but forks from a new thread, which first calls `on_thread`. This is for settings that belong to
/// one thread and its children, such as a seccomp filter.
///
/// The thread never ends, because a child that asked for a signal at its parent's death would get that signal.
pub fn prepared_on_thread<T: Send + 'static>(
    command: Command,
    on_thread: impl FnOnce() -> Result<T> + Send + 'static,
    prepare: impl Preparation,
) -> Result<(Child, T)> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let start = || {
            let value = on_thread()?;
            ensure_threads(2)?;
            // SAFETY: the only other thread is waiting for this thread's message, and takes no lock that `prepare` can
            // reach. The C library makes its allocator safe across a fork.
            Ok((unsafe { attach(command, prepare) }.spawn()?, value))
        };
        if sender.send(start()).is_ok() {
            loop {
                std::thread::park();
            }
        }
    });
    receiver.recv()?
}

/// Runs `prepare` and then replaces this very process with the program. It returns only with an error.
pub fn exec_prepared(command: Command, prepare: impl Preparation) -> io::Error {
    // SAFETY: `exec` does not fork.
    unsafe { attach(command, prepare) }.exec()
}

fn ensure_threads(expected: i64) -> Result<()> {
    let threads = procfs::process::Process::myself()?.stat()?.num_threads;
    ensure!(threads == expected, "a process with {threads} threads cannot safely prepare a child");
    Ok(())
}

/// # Safety
/// When the command forks, no other thread may hold a lock that `prepare` takes.
unsafe fn attach(mut command: Command, mut prepare: impl Preparation) -> Command {
    // Only an error number reaches the parent, so the child prints the message.
    let report = |error| {
        eprintln!("{error:#}");
        io::Error::from_raw_os_error(libc::EPERM)
    };
    // SAFETY: passed on to the caller.
    unsafe { command.pre_exec(move || prepare().map_err(report)) };
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_other_threads_is_refused() {
        let on_second_thread = std::thread::spawn(|| prepared(Command::new("true"), || Ok(())));
        assert!(on_second_thread.join().unwrap().unwrap_err().to_string().contains("threads"));
    }
}
