//! Takes over the terminal, and restores it however the dashboard ends.

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEvent};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{Frame, Terminal};
use std::io::{BufWriter, IsTerminal, Stderr, stderr, stdin, stdout};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

pub enum Input {
    Key(KeyEvent),
    Resized,
    /// The terminal has hung up.
    Gone,
}

/// The terminal, while the dashboard has it. ratatui's `Terminal` is never dropped, because its clean-up panics after a
/// hang-up.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stderr>>>>);

/// Whether there is a terminal to draw on. There is none for a background job, or if output is redirected.
pub fn has_terminal() -> bool {
    stdout().is_terminal()
        && stderr().is_terminal()
        && tcgetpgrp(stdin()) == Ok(getpgrp())
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

fn take() -> std::io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(stderr(), terminal::EnterAlternateScreen, cursor::Hide, terminal::Clear(terminal::ClearType::All))
}

/// Restores the terminal. Errors are ignored, because they mean that the terminal has gone.
fn give_back() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(stderr(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    pub fn enter() -> Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(BufWriter::new(stderr())))?));
        take()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        Ok(self.0.draw(draw).map(drop)?)
    }

    /// Returns the pending keys and other events, after waiting at most `limit` for the first.
    pub fn inputs(&self, limit: Duration) -> Vec<Input> {
        // A hang-up is detected here, because crossterm would keep reading such a terminal for ever. If a signal
        // interrupts the wait, the caller simply asks again.
        let keyboard = stdin();
        let mut watched = [PollFd::new(keyboard.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut watched, PollTimeout::try_from(limit).unwrap_or(PollTimeout::ZERO));
        if watched[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR)) {
            return vec![Input::Gone];
        }
        let events = std::iter::from_fn(|| event::poll(Duration::from_millis(1)).ok()?.then(event::read)?.ok());
        events.map(|event| if let Event::Key(key) = event { Input::Key(key) } else { Input::Resized }).collect()
    }

    /// Runs a command as the terminal's foreground job, so that its Ctrl-C does not stop the campaign.
    pub fn lend(&mut self, mut command: Command) -> Result<()> {
        give_back();
        let status = command.process_group(0).spawn().and_then(|mut child| {
            let group = Pid::from_raw(child.id() as i32);
            // A background process that changes the terminal's foreground group is stopped by SIGTTOU, unless it blocks
            // that signal. These calls fail only if the child or the terminal has gone, which the wait and the redraw
            // then report.
            let quiet = SigSet::from(Signal::SIGTTOU);
            let _ = quiet
                .thread_block()
                .and_then(|()| tcsetpgrp(stdin(), group))
                .and_then(|()| killpg(group, Signal::SIGCONT));
            let status = child.wait();
            let _ = tcsetpgrp(stdin(), getpgrp()).and_then(|()| quiet.thread_unblock());
            status
        });
        take()?;
        // The command has used the screen, so the next frame has to be drawn in full.
        self.0.swap_buffers();
        ensure!(status?.success(), "gdb could not be started. `squall replay --gdb` says why");
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}
