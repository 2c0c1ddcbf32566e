//! Runs a case under gdb, and stops it where it fails.

use crate::model::{Case, Diagnosis, Kind, Variant};
use crate::target::debuggee::{self, Debuggee};
use crate::target::terminal::{Terminal, Typing};
use crate::target::{Launch, Sandbox, sandbox};
use anyhow::{Context, Result};
use std::io;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

const SETTINGS: [&str; 8] = [
    "set debuginfod enabled off",
    "set pagination off",
    "set confirm off",
    "set breakpoint pending on",
    // The target has mounts of its own, which gdb may not be allowed to look through.
    "set sysroot /",
    "handle SIGSYS nostop noprint pass",
    "handle SIGALRM stop print nopass",
    "set startup-with-shell on",
];

pub(super) fn debug(launch: &Launch, case: &Case, sites: Vec<[u64; 2]>, diagnosis: Option<&Diagnosis>) -> Result<()> {
    let gdb = which::which("gdb").ok().context("gdb is not on the path. Install it: sudo apt-get install gdb")?;
    let (kind, variant) =
        diagnosis.map_or((Kind::Crash, Variant::Twin), |diagnosis| (diagnosis.kind, diagnosis.variant));
    let halts = if kind == Kind::Crash { "" } else { ":halt_on_error=1" };
    let debuggee = Debuggee {
        spec: launch.spec.clone(),
        builds: launch.build.folder().parent().context("the build has no folder")?.to_path_buf().into(),
        sandbox: launch.sandbox,
        scratch: launch.sandbox.scratch_folder()?.into(),
        variant,
        case: case.clone(),
        sites,
        sanitizer_options: format!("abort_on_error=1:detect_leaks=0{halts}"),
        alarm: matches!(kind, Kind::Hang | Kind::OutOfMemory)
            .then(|| launch.spec.limits.timeout_ms.div_ceil(1000) as u32),
    };
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(std::io::BufWriter::new(&file), &debuggee)?;

    // The paths go through the environment, where neither gdb nor its shell can misread them.
    let wrapper = format!("set exec-wrapper \"$SQUALL_PROGRAM\" {} \"$SQUALL_DEBUGGEE\"", debuggee::COMMAND);
    let mut commands: Vec<String> = SETTINGS.iter().map(|&setting| setting.into()).chain([wrapper]).collect();
    let frame = diagnosis.and_then(Diagnosis::frame).filter(|frame| !frame.function.contains(char::is_control));
    let has_no_moment = kind == Kind::Leak || diagnosis.is_some_and(|diagnosis| diagnosis.class() == "double-close");
    // Where nothing stops the program, the nearest thing is the line to blame. A panic may end in an ordinary exit.
    let place = frame.and_then(|frame| Some((frame.file.as_ref()?.rsplit('/').next()?, frame.line?)));
    match place.filter(|(file, _)| {
        has_no_moment && !file.contains(|character: char| character.is_control() || character == '\'')
    }) {
        Some((file, line)) => commands.push(format!("break '{file}':{line}")),
        None if kind == Kind::DataLoss => commands.push("break *__squall_fault".into()),
        None if diagnosis.is_some_and(|diagnosis| diagnosis.title.starts_with("panic")) => {
            commands.push("rbreak rust_panic$".into())
        }
        None => {}
    }
    let mut terminal = launch.spec.feed.terminal.then(Terminal::new).transpose()?;
    commands.extend(terminal.iter().map(|terminal| format!("set inferior-tty {}", terminal.path)));
    terminal.iter_mut().try_for_each(|terminal| terminal.begin(launch.spec.feed.split(&case.input).rest))?;
    commands.extend(["run".into(), "backtrace 24".into()]);
    commands.extend(frame.filter(|frame| frame.line.is_some()).map(|frame| format!("frame function {}", frame.name())));

    let status = Command::new(gdb)
        .arg("--quiet")
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .arg(launch.build.program(variant))
        .env("SQUALL_PROGRAM", std::env::current_exe()?)
        .env("SQUALL_DEBUGGEE", file.path())
        .env("SHELL", "/bin/sh")
        .spawn()
        .and_then(|gdb| attend(gdb, terminal, &launch.build.program(variant)));
    if launch.sandbox != Sandbox::Namespaces {
        sandbox::remove(&debuggee.scratch);
    }
    status.map(drop).context("cannot run gdb")
}

/// Waits for gdb, and types the keys of a program that it runs on a terminal.
fn attend(mut gdb: Child, terminal: Option<Terminal>, program: &Path) -> io::Result<ExitStatus> {
    let (Some(mut terminal), mut is_done) = (terminal, false) else { return gdb.wait() };
    let is_program = |pid: &i32| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path.file_name() == program.file_name())
    };
    while gdb.try_wait()?.is_none() {
        std::thread::sleep(std::time::Duration::from_millis(5));
        let _ = io::copy(&mut &terminal.keyboard, &mut io::sink());
        if let Some(pid) =
            crate::sys::process::children(gdb.id() as i32).into_iter().find(is_program).filter(|_| !is_done)
        {
            is_done = terminal.step(pid) == Typing::Done;
            if is_done {
                crate::sys::process::signal(pid, libc::SIGALRM);
            }
        }
    }
    gdb.wait()
}
