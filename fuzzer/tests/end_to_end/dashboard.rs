//! The dashboard, through a real pseudo-terminal.

use crate::support::*;
use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use nix::sys::termios::{LocalFlags, tcgetattr};
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<vt100::Parser>>,
    squall: Child,
}

impl Terminal {
    fn run(project: &Project, arguments: &str) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut command = project.command("setsid");
        command.args(["--ctty", SQUALL]).args(arguments.split(' ')).env("TERM", "xterm");
        let squall = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, screen) = (
            File::from(pty.master),
            Arc::new(Mutex::new(vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0))),
        );
        let (mut output, shown, mut bytes) = (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().process(&bytes[..len]);
            }
        });
        Self { keyboard, screen, squall }
    }

    #[track_caller]
    fn after(&mut self, keys: &str, shows: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        wait_until(|| self.screen.lock().unwrap().screen().contents().contains(shows));
    }

    #[track_caller]
    fn ends_restored(mut self, status: i32) {
        assert_eq!(self.squall.wait().unwrap().code(), Some(status));
        assert!(tcgetattr(&self.keyboard).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO));
        wait_until(|| {
            let screen = self.screen.lock().unwrap().screen().clone();
            !screen.alternate_screen() && !screen.hide_cursor()
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.squall.kill();
    }
}

#[test]
fn a_finding_can_be_read_marked_and_debugged_and_the_terminal_comes_back() {
    let project =
        Project::harness(r#"HARNESS { if (STARTS("boom")) fputs("\033[2Jlast words\n", stderr), abort(); return 0; }"#);
    project.seeds(&["boom", "calm"]);
    let mut running = Terminal::run(&project, "run -j 1 -i seeds -- ./target");
    running.after("", "abort in LLVMFuzzerTestOneInput");

    let mut watching = Terminal::run(&project, "watch");
    watching.after("", "1 open of 1");
    watching.after("mseen before\r", "0 open of 1");
    watching.after("q", "");
    watching.ends_restored(0);
    assert_eq!(project.finding()["note"], "seen before");

    running.after("", "0 open of 1");
    running.after("\r", "CWE-617");
    running.after("\x1b[F", "[2Jlast words");
    running.after("d", "(gdb)");
    running.after("\x03", "Quit");
    running.after("quit\r", "Esc back");
    running.after("q", "running");
    send(running.squall.id(), Signal::SIGTERM);
    running.after("", "See one with");
    running.ends_restored(0);
}

#[test]
fn a_mark_that_a_store_would_lose_is_refused() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.seeds(&["boom"]).fuzz(0, "--store store").exits(1);
    let mut watching = Terminal::run(&project, "watch --store store");
    watching.after("", "1 open of 1");
    watching.after("mseen before\r", "a store keeps no marks");
    watching.after("q", "");
    watching.ends_restored(0);
}

#[test]
fn long_work_shows_a_progress_bar() {
    let project = Project::harness("HARNESS { while (size < 9) sink++; return 0; }");
    project.seeds(&["one", "two", "three"]);
    Terminal::run(&project, "triage -j 1 --timeout 1h seeds -- ./target").after("", "0/3");
}
