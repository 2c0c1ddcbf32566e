//! Runs a case under gdb, and stops it where it fails.

use crate::model::{Case, Diagnosis, Kind, Variant};
use crate::target::debuggee::{self, Debuggee};
use crate::target::{Launch, Sandbox, sandbox};
use anyhow::{Context, Result};
use std::process::Command;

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
    commands.extend(["run".into(), "backtrace 24".into()]);
    commands.extend(frame.filter(|frame| frame.line.is_some()).map(|frame| format!("frame function {}", frame.name())));

    let status = Command::new(gdb)
        .arg("--quiet")
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .arg(launch.build.program(variant))
        .env("SQUALL_PROGRAM", std::env::current_exe()?)
        .env("SQUALL_DEBUGGEE", file.path())
        .env("SHELL", "/bin/sh")
        .status();
    if launch.sandbox != Sandbox::Namespaces {
        sandbox::remove(&debuggee.scratch);
    }
    status.map(drop).context("cannot run gdb")
}
