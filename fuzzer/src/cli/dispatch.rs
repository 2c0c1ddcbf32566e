//! Decides what this process is: a compiler wrapper, one of Squall's own helper processes, or a user's command.

use super::exit::fail;
use super::{Arguments, Exit, libfuzzer};
use crate::exec::{debuggee, proxy, sandbox};
use crate::report::text;
use crate::toolchain::{self, CompilerFailed, Language};
use anyhow::Result;
use clap::Parser;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

/// Runs Squall. `words` is the whole command line, starting with the name that the program was started under.
pub fn main(words: Vec<OsString>) -> ExitCode {
    if let Some((language, flags)) = words.first().and_then(|program| toolchain::compiler_named(program)) {
        return compile(language, words.into_iter().skip(1).chain(flags.iter().map(Into::into)).collect());
    }
    if let Some(variant) = words.first().and_then(|program| toolchain::linker_named(program)) {
        return as_compiler(toolchain::link_for_rustc(variant, &words[1..]));
    }
    // The compilers and the helper processes have arguments that clap must not interpret.
    match &words[..] {
        [_, _, only] if only == "--help" || only == "-h" => run_command(words),
        [_, command, rest @ ..] if command == "cc" => compile(Language::C, rest.into()),
        [_, command, rest @ ..] if command == "c++" => compile(Language::Cxx, rest.into()),
        [_, command, json] if command == sandbox::SUPERVISOR_COMMAND => sandbox::supervise(json),
        [_, command, harness, rest @ ..] if command == crate::abi::LIBFUZZER_COMMAND => {
            libfuzzer::main(harness.as_ref(), rest).map_or_else(|error| fail(&error, 1), ExitCode::from)
        }
        [_, command] if command == crate::stress::COMMAND => as_helper(crate::stress::serve()),
        [_, command, json] if command == proxy::COMMAND => as_helper(proxy::serve(json)),
        [_, command, file, ..] if command == debuggee::COMMAND => as_helper(debuggee::become_target(file)),
        _ => run_command(words),
    }
}

fn run_command(words: Vec<OsString>) -> ExitCode {
    let result = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments.run(),
        Err(usage) if usage.use_stderr() => usage.exit(),
        // clap's own `exit` would ignore a failure to write the help or the version.
        Err(help) => text::check_written(help.print()).map(|_| Exit::Clean),
    };
    result.map_or_else(|error| fail(&error, Exit::Error), ExitCode::from)
}

fn compile(language: Language, words: Vec<OsString>) -> ExitCode {
    as_compiler(toolchain::drive(language, words))
}

/// The exit status of a compiler wrapper: the compiler's own, or 1 for an error of Squall's.
fn as_compiler(result: Result<()>) -> ExitCode {
    match result.map_err(anyhow::Error::downcast) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(CompilerFailed(status))) => status.into(),
        Err(Err(error)) => fail(&error, 1),
    }
}

/// The exit status of a helper process. A broken pipe means that the process at its other end has finished, which is
/// not an error.
fn as_helper<T>(result: Result<T>) -> ExitCode {
    let is_broken_pipe = |error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(is_broken_pipe) => fail(&error, Exit::Error),
        _ => ExitCode::SUCCESS,
    }
}
