//! The command line: one file for each command.

mod assessing;
mod build;
mod corpus;
mod coverage;
mod demo;
mod doctor;
mod export;
mod farm;
mod faults;
mod findings;
mod init;
mod libfuzzer;
mod mark;
mod minimize;
mod mutants;
mod options;
mod progress;
mod replay;
mod replayer;
mod report;
mod run;
mod settings;
mod setup;
mod show;
mod source;
mod status;
mod stress;
mod targets;
#[cfg(test)]
mod tests;
mod triage;
mod watch;

use crate::exec::{debuggee, external, sandbox};
use crate::report::text;
use crate::toolchain::{self, CompilerFailed, Language};
use anyhow::Result;
use clap::{Parser, Subcommand};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

/// How every command but the compilers ends.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Clean = 0,
    /// There are open findings; for `replay`, one still fails.
    Findings = 1,
    /// A usage or set-up error.
    Error = 2,
}

#[derive(Parser)]
#[command(name = "squall", version, about, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Example:
  squall cc -O2 parser.c -o parser
  squall run -i seeds -- ./parser @@

Exit status: 0 clean, 1 open findings, 2 usage or set-up error.";

#[derive(Subcommand)]
enum Command {
    /// Build and fuzz a bundled parser that has bugs in it
    Demo(demo::Demo),
    /// Write a squall.toml and a harness to fill in
    Init(init::Init),
    /// Compile C as clang would, for fuzzing
    #[command(after_help = CC_HELP)]
    Cc(Compile),
    /// Compile C++ as clang++ would, for fuzzing
    #[command(name = "c++", after_help = CXX_HELP)]
    Cxx(Compile),
    /// Run a build with those compilers, or build a Cargo project, and list what can be fuzzed
    Build(build::Build),
    /// Fuzz a target, or resume a campaign
    Run(Box<run::Run>),
    /// Make memory, disks, networks, power and processes fail around any command, with no rebuild
    Stress(Box<stress::Stress>),
    /// Sort files from any fuzzer into findings, with any build of the target
    Triage(triage::Triage),
    /// Open the dashboard on a campaign, running or not
    Watch(watch::Watch),
    /// Show how far a campaign has come
    Status(status::Status),
    /// List the bugs that a campaign has found
    Findings(findings::Findings),
    /// Show one finding in full
    Show(show::Show),
    /// Run findings or files again, and say which fail
    Replay(replay::Replay),
    /// Make a failing input as short and plain as it can be, with the same bug
    Minimize(minimize::Minimize),
    /// Mark a finding as known, or as open again
    Mark(mark::Mark),
    /// Write a finding up for its maintainers, with a script that reproduces it
    Export(export::Export),
    /// Measure which source lines the corpus runs, and what blocks the rest
    Coverage(coverage::Coverage),
    /// Measure how many small mistakes in the source the corpus would notice
    Mutants(mutants::Mutants),
    /// Write the campaign up, as HTML, Markdown, SARIF or JUnit
    Report(report::Report),
    /// Minimise, import, export or audit a corpus
    #[command(subcommand)]
    Corpus(corpus::Corpus),
    /// Start, stop or fetch a campaign on many machines
    #[command(subcommand)]
    Farm(farm::Farm),
    /// Check the compiler, the sanitizers and the kernel, and say how to fix what is missing
    #[command(after_help = "Example:\n  squall doctor")]
    Doctor,
    /// Put squall-cc and squall-c++ beside this program, and install manual pages and completions
    Setup(setup::Setup),
    /// Print the script that completes Squall's commands in a shell
    Completions(setup::Completions),
}

const CC_HELP: &str = "\
Examples:
  squall cc -O2 parser.c -o parser                     a whole program
  squall cc -O2 -fsanitize=fuzzer harness.c -o fuzz    a libFuzzer harness
  ./configure CC=\"squall cc\" && make

The result carries a twin with ASan and UBSan, unless -fsanitize= names others. SQUALL_CC chooses the compiler.
`squall-cc --help` gives the compiler's own help.";

const CXX_HELP: &str = "\
Examples:
  squall c++ -O2 -fsanitize=fuzzer harness.cc -o fuzz
  cmake -B build -DCMAKE_C_COMPILER=squall-cc -DCMAKE_CXX_COMPILER=squall-c++";

#[derive(clap::Args)]
struct Compile {
    /// The compiler's own arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(words: Vec<OsString>) -> ExitCode {
    if let Some((language, flags)) = words.first().and_then(|program| toolchain::compiler_named(program)) {
        return compile(language, words.into_iter().skip(1).chain(flags.iter().map(Into::into)).collect());
    }
    if let Some(variant) = words.first().and_then(|program| toolchain::linker_named(program)) {
        return as_compiler(toolchain::link_for_rustc(variant, &words[1..]));
    }
    // These take words that are not for Squall to read.
    match &words[..] {
        [_, _, only] if only == "--help" || only == "-h" => {}
        [_, command, rest @ ..] if command == "cc" => return compile(Language::C, rest.into()),
        [_, command, rest @ ..] if command == "c++" => return compile(Language::Cxx, rest.into()),
        [_, command, plan] if command == sandbox::KEEPER_COMMAND => return sandbox::keep(plan),
        [_, command, harness, rest @ ..] if command == crate::abi::LIBFUZZER_COMMAND => {
            return libfuzzer::main(harness.as_ref(), rest)
                .unwrap_or_else(|error| report(Err(error), Exit::Findings) as u8)
                .into();
        }
        [_, command] if command == crate::stress::COMMAND => {
            return (report(crate::stress::serve().map(|()| Exit::Clean), Exit::Error) as u8).into();
        }
        [_, command, job] if command == external::COMMAND => return failed(external::serve(job)),
        [_, command, file, ..] if command == debuggee::COMMAND => return failed(debuggee::become_target(file)),
        _ => {}
    }
    let result = match Arguments::parse_from(words).command {
        Command::Demo(command) => command.run(),
        Command::Init(command) => command.run(),
        Command::Build(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Stress(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Findings(command) => command.run(),
        Command::Show(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Triage(command) => command.run(),
        Command::Watch(command) => command.run(),
        Command::Minimize(command) => command.run(),
        Command::Mark(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Coverage(command) => command.run(),
        Command::Mutants(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Corpus(command) => command.run(),
        Command::Farm(command) => command.run(),
        Command::Doctor => doctor::run(),
        Command::Setup(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Cc(_) | Command::Cxx(_) => Err(anyhow::anyhow!("`cc` and `c++` have to be the first word")),
    };
    ExitCode::from(report(result, Exit::Error) as u8)
}

fn failed(Err(error): Result<std::convert::Infallible>) -> ExitCode {
    ExitCode::from(report(Err(error), Exit::Error) as u8)
}

fn compile(language: Language, words: Vec<OsString>) -> ExitCode {
    as_compiler(toolchain::drive(language, words))
}

/// Ends as a compiler does: with clang's status, or 1.
fn as_compiler(result: Result<()>) -> ExitCode {
    match result.map_err(anyhow::Error::downcast) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(CompilerFailed(status))) => status.into(),
        Err(Err(error)) => (report(Err(error), Exit::Findings) as u8).into(),
    }
}

fn report(result: Result<Exit>, failure: Exit) -> Exit {
    result.unwrap_or_else(|error| match error.downcast_ref::<std::io::Error>() {
        // Whoever was reading has seen enough.
        Some(error) if error.kind() == ErrorKind::BrokenPipe => Exit::Clean,
        _ => {
            text::say(&format!("squall: {}", format!("{error:#}").trim_end()));
            failure
        }
    })
}
