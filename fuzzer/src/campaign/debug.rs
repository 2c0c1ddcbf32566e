//! Runs a case under gdb, and stops it where it fails.

use crate::exec::debuggee::{self, Debuggee};
use crate::exec::session::Peer;
use crate::exec::terminal::Terminal;
use crate::exec::{Delivered, Launch, Sandbox, sandbox};
use crate::model::{Case, Diagnosis, Kind, Variant};
use crate::sys::{process, socket};
use anyhow::{Context, Result};
use std::io;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

const PAUSE: std::time::Duration = std::time::Duration::from_millis(5);

const SETTINGS: [&str; 8] = [
    "set debuginfod enabled off",
    "set pagination off",
    "set confirm off",
    "set breakpoint pending on",
    // The target has its own mount namespace, which gdb may not be allowed to look into, so gdb reads the libraries
    // from the host's root.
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
    std::fs::write(&file, serde_json::to_vec(&debuggee)?)
        .with_context(|| format!("cannot write {}", file.path().display()))?;

    // The paths are passed in the environment, so that neither gdb nor its shell can misread their quoting.
    let wrapper = format!("set exec-wrapper \"$SQUALL_PROGRAM\" {} \"$SQUALL_DEBUGGEE\"", debuggee::COMMAND);
    let mut commands: Vec<String> = SETTINGS.iter().map(|&setting| setting.into()).chain([wrapper]).collect();
    let frame = diagnosis.and_then(Diagnosis::frame).filter(|frame| !frame.function.contains(char::is_control));
    let has_no_moment = kind == Kind::Leak || diagnosis.is_some_and(|diagnosis| diagnosis.class() == "double-close");
    // Some bugs raise no signal, so a breakpoint stops the program instead: on the blamed line for a leak or a double
    // close, at the fault for lost data, and in the panic handler for a panic, which may end in an ordinary exit.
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
    // gdb has to follow child processes too, because a server may fork for each connection.
    let forks = ["set detach-on-fork off", "set schedule-multiple on"].map(String::from);
    commands.extend(forks.into_iter().filter(|_| launch.spec.feed.endpoint.is_some()));
    let mut terminal = launch.spec.feed.terminal.then(Terminal::new).transpose()?;
    commands.extend(terminal.iter().map(|terminal| format!("set inferior-tty {}", terminal.path)));
    terminal.iter_mut().try_for_each(|terminal| terminal.begin(launch.spec.feed.split(&case.input).rest))?;
    commands.extend(["run".into(), "backtrace 24".into()]);
    commands.extend(frame.filter(|frame| frame.line.is_some()).map(|frame| format!("frame function {}", frame.name())));

    // The debuggee waits until this lock is released, so that a client target finds its server already listening.
    file.as_file().lock()?;
    let status = Command::new(gdb)
        .arg("--quiet")
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .arg(launch.build.program(variant))
        .env("SQUALL_PROGRAM", std::env::current_exe()?)
        .env("SQUALL_DEBUGGEE", file.path())
        .env("SHELL", "/bin/sh")
        .spawn()
        .and_then(|mut gdb| {
            let peer = connect_peer(&mut gdb, launch, &case.input);
            file.as_file().unlock()?;
            drive_until_exit(gdb, terminal, peer.map_err(io::Error::other)?, &launch.build.program(variant))
        });
    if launch.sandbox != Sandbox::Namespaces {
        sandbox::remove(&debuggee.scratch);
    }
    status.map(drop).context("cannot run gdb")
}

/// For a server or client target, waits until the debuggee has its own network and then starts its peer there. Returns
/// `None` for any other target, or if gdb ends first.
fn connect_peer(gdb: &mut Child, launch: &Launch, input: &[u8]) -> Result<Option<Peer>> {
    while let Some(endpoint) = launch.spec.feed.endpoint.as_ref().filter(|_| matches!(gdb.try_wait(), Ok(None))) {
        if let Some(pid) = process::children(gdb.id() as i32).into_iter().find(|&pid| socket::has_own_network(pid)) {
            let mut peer = Peer::new(endpoint, pid, launch.sandbox.scratch_folder()?.join(sandbox::WORK))?;
            peer.begin(input, false);
            return Ok(Some(peer));
        }
        std::thread::sleep(PAUSE);
    }
    Ok(None)
}

/// Waits for gdb to end, and meanwhile sends the program its keys or its messages.
fn drive_until_exit(
    mut gdb: Child,
    mut terminal: Option<Terminal>,
    mut peer: Option<Peer>,
    program: &Path,
) -> io::Result<ExitStatus> {
    let mut is_done = terminal.is_none() && peer.is_none();
    let is_program = |pid: &i32| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path.file_name() == program.file_name())
    };
    while gdb.try_wait()?.is_none() {
        std::thread::sleep(PAUSE);
        // The program's output is discarded so that it never blocks. The copy ends with an error as soon as nothing is
        // left to read.
        terminal.iter().for_each(|terminal| _ = io::copy(&mut &terminal.keyboard, &mut io::sink()));
        if let Some(pid) = process::children(gdb.id() as i32).into_iter().find(|pid| !is_done && is_program(pid)) {
            let typing = terminal.as_mut().map(|terminal| terminal.step(pid));
            is_done = typing.or(peer.as_mut().map(|peer| peer.step(pid, |_| {}))) == Some(Delivered::All);
            if is_done {
                process::signal(pid, libc::SIGALRM);
            }
        }
    }
    gdb.wait()
}
