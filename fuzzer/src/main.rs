//! Squall: a coverage-guided fuzzer. `docs/architecture.md` describes the parts.

// Built by `squall build`, it is a harness for its own parsers.
#![cfg_attr(fuzzing, no_main, allow(unused))]

#[path = "../abi/mod.rs"]
mod abi;
mod assess;
mod campaign;
mod cli;
mod dashboard;
mod engine;
mod fault;
mod model;
#[cfg(any(test, fuzzing))]
mod own_parsers;
mod report;
mod store;
mod stress;
mod symbols;
mod sync;
mod sys;
mod target;
mod toolchain;
mod triage;

fn main() -> std::process::ExitCode {
    cli::main(std::env::args_os().collect())
}
