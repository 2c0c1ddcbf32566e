//! The command line: one file for each command.

mod arguments;
mod assessing;
mod build;
mod corpus;
mod coverage;
mod demo;
mod dispatch;
mod doctor;
mod exit;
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

use arguments::Arguments;
pub use dispatch::main;
use exit::Exit;
