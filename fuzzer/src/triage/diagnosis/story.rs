//! The parts of a story: a sentence that tells where a fault was injected, and where it did harm.

use super::grouping::asker;
use crate::fault::{Place, words};
use crate::model::{Diagnosis, Fault, Kind, Stack};

pub fn fault(fault: &Fault, place: &Place) -> String {
    words::told(fault, asker(&place.stack).map(|symbol| &symbol.frame))
}

fn at_its_frame(diagnosis: &Diagnosis, what: &str) -> String {
    diagnosis.frame().map_or_else(|| format!("the program {what}"), |frame| words::at(frame, what))
}

/// How a program ended on purpose.
pub fn stop(diagnosis: &Diagnosis) -> String {
    match diagnosis.class() {
        "abort" => at_its_frame(diagnosis, "called abort"),
        _ => format!("the program ended: {}", diagnosis.message),
    }
}

/// Where a program was still waiting.
pub fn wait(diagnosis: &Diagnosis) -> String {
    at_its_frame(diagnosis, "waited, with a limit of its own that is longer than --timeout,")
}

/// What went wrong, and where.
pub fn harm(diagnosis: &Diagnosis) -> String {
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
    match diagnosis.kind {
        Kind::DataLoss | Kind::Late => diagnosis.message.clone(),
        Kind::Leak => {
            let from = diagnosis.frame().or(diagnosis.frames.first());
            from.map_or("memory was never freed".into(), |frame| {
                format!("what {} was never freed", words::at(frame, "had allocated"))
            })
        }
        _ => at_its_frame(diagnosis, &what),
    }
}

/// Adds a fault, and the stack of its call, to a diagnosis.
pub fn add_fault(diagnosis: &mut Diagnosis, fault: &Fault, place: &Place) {
    let at = asker(&place.stack).and_then(|symbol| symbol.frame.short_place());
    diagnosis.injected.push(at.map_or(fault.call.clone(), |at| format!("{} at {at}", fault.call)));
    if !fault.frames.is_empty() && fault.frames != diagnosis.frames {
        diagnosis.stacks.push(Stack { label: format!("`{}` got its fault", fault.call), frames: fault.frames.clone() });
    }
}
