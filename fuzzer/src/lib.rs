//! Squall: a coverage-guided fuzzer. `docs/architecture.md` describes the parts.

#[path = "../abi/mod.rs"]
mod abi;
mod assess;
mod campaign;
mod cli;
mod dashboard;
mod engine;
mod exec;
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
mod toolchain;
mod triage;

pub use cli::main;
