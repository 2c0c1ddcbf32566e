//! The techniques of the search, one in each file.
//!
//! Each file has a function `register(setup, pipeline)`, which adds the technique's parts if the worker has a use for
//! them. To add a technique, write its file and name it in the list below.

use super::dispatcher::Dispatcher;
use super::stage::Pipeline;

pub use faults::TriedFaults;

/// What a worker searches over.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Inputs,
    Faults,
}

/// What a technique may look at to decide whether it takes part.
pub struct Setup<'a> {
    pub dispatcher: &'a Dispatcher,
    pub role: Role,
}

macro_rules! techniques {
    ($($name:ident,)*) => {
        $(mod $name;)*

        const TECHNIQUES: &[fn(&Setup, &mut Pipeline)] = &[$($name::register),*];
    };
}

// Stages run in this order in each turn, and listeners after each batch.
techniques! {
    seeds,
    imports,
    worker_sync,
    fallback_seeds,
    retry,
    minimize,
    faults,
    trim,
    comparison_log,
    checksum_repair,
    input_to_state,
    custom_mutator,
    havoc,
    grammar,
    hill_climbing,
    further_builds,
    differential,
    rewind_audit,
    sanitizers,
}

pub fn pipeline(dispatcher: &Dispatcher, role: Role) -> Pipeline {
    let mut pipeline = Pipeline::default();
    TECHNIQUES.iter().for_each(|register| register(&Setup { dispatcher, role }, &mut pipeline));
    pipeline
}
