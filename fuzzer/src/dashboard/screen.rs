//! Owns the terminal, and gives it back however the dashboard ends.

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

/// ratatui's own clean-up panics if the terminal has gone.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stderr>>>>);

/// A job in the background, or one whose output goes elsewhere, has none to draw on.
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

    /// Waits at most this long for any.
    pub fn inputs(&self, limit: Duration) -> Vec<Input> {
        // crossterm would read a terminal that has hung up for ever.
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
            // A job in the background is stopped for taking the terminal, unless it blocks this.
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
        // Everything has to be drawn again.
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
