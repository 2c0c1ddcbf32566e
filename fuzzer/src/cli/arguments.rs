//! The list of commands, as clap parses it and as `--help` shows it.

use super::{
    Exit, build, corpus, coverage, demo, doctor, export, farm, findings, init, mark, minimize, mutants, replay, report,
    run, setup, show, status, stress, triage, watch,
};
use anyhow::Result;
use clap::{Parser, Subcommand};
use std::ffi::OsString;

#[derive(Parser)]
#[command(name = "squall", version, about, after_help = AFTER_HELP)]
pub struct Arguments {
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
    /// Run a build with Squall's compilers, or build a Cargo project, and list what can be fuzzed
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
    /// Make a failing input as short and simple as possible, while it still shows the same bug
    Minimize(minimize::Minimize),
    /// Mark a finding as known, or as open again
    Mark(mark::Mark),
    /// Write a bug report for a finding, with a script that reproduces it
    Export(export::Export),
    /// Measure which source lines the corpus runs, and what blocks the rest
    Coverage(coverage::Coverage),
    /// Measure how many small mistakes in the source the corpus would notice
    Mutants(mutants::Mutants),
    /// Write a report on the campaign, as HTML, Markdown, SARIF or JUnit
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

impl Arguments {
    pub(super) fn run(self) -> Result<Exit> {
        match self.command {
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
        }
    }
}
