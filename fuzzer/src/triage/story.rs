//! Tells in one sentence where a fault went in, and where it hurt.

use super::faulted::Bound;
use super::grouping::asker;
use crate::fault::{Place, words};
use crate::model::{Diagnosis, Fault, Kind, Stack};

/// The faults, and then this.
pub fn after(bound: &Bound, what: &str) -> String {
    let faults = bound.case.faults.iter().zip(&bound.places);
    let told = faults.map(|(fault, place)| words::told(fault, asker(&place.stack).map(|symbol| &symbol.frame)));
    let when = if bound.case.faults[0].earlier { "with the next input, " } else { "" };
    format!("{}; then {when}{what}", told.collect::<Vec<_>>().join("; then "))
}

fn at_its_frame(diagnosis: &Diagnosis, what: &str) -> String {
    diagnosis.frame().map_or_else(|| format!("the program {what}"), |frame| words::at(frame, what))
}

pub fn stop(diagnosis: &Diagnosis) -> String {
    match diagnosis.class() {
        "abort" => at_its_frame(diagnosis, "called abort"),
        _ => format!("the program ended: {}", diagnosis.message),
    }
}

pub fn wait(diagnosis: &Diagnosis) -> String {
    at_its_frame(diagnosis, "waited, with a limit of its own that is longer than --timeout,")
}

/// Adds the story, and each fault's stack.
pub fn tell(diagnosis: &mut Diagnosis, bound: &Bound) {
    let access = if diagnosis.message.contains("WRITE") { "wrote" } else { "read" };
    let what = match diagnosis.class() {
        "null-dereference" if diagnosis.message.contains("(jump)") => "called a null pointer".into(),
        "null-dereference" => format!("{access} through null"),
        "heap-use-after-free" => format!("{access} freed memory"),
        "double-free" => "freed a block twice".into(),
        "double-close" => "closed a descriptor twice".into(),
        "assertion-failure" => "failed an assertion".into(),
        "hang" => "never finished".into(),
        class if class.ends_with("buffer-overflow") => format!("{access} outside a buffer"),
        class => format!("ran into: {class}"),
    };
    let what = match diagnosis.kind {
        Kind::DataLoss => diagnosis.message.clone(),
        Kind::Leak => {
            let from = diagnosis.frame().or(diagnosis.frames.first());
            from.map_or("memory was never freed".into(), |frame| {
                format!("what {} was never freed", words::at(frame, "had allocated"))
            })
        }
        _ => at_its_frame(diagnosis, &what),
    };
    diagnosis.story = Some(after(bound, &what));
    let briefly =
        |(fault, place): (&Fault, &Place)| match asker(&place.stack).and_then(|symbol| symbol.frame.short_place()) {
            Some(place) => format!("{} at {place}", fault.call),
            None => fault.call.clone(),
        };
    diagnosis.injected = bound.case.faults.iter().zip(&bound.places).map(briefly).collect();
    for fault in bound.case.faults.iter().filter(|fault| !fault.frames.is_empty() && fault.frames != diagnosis.frames) {
        diagnosis.stacks.push(Stack { label: format!("`{}` got its fault", fault.call), frames: fault.frames.clone() });
    }
}
