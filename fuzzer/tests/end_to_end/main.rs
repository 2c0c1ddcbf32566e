//! Tests through the real binary, with real compilers. Each is bound by a number of runs and a seed, never by time.

mod afl;
mod bad_input;
mod building;
mod campaign;
mod corpus;
mod dashboard;
mod fault_cases;
mod fault_results;
mod fault_verdicts;
mod feeds;
mod findings;
mod grouping;
mod harnesses;
mod oss_fuzz;
mod others;
mod rewinding;
mod running;
mod rust;
mod sandbox;
mod search;
mod settings;
mod starting;
mod support;
mod triage;
