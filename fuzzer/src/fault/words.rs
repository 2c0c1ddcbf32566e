//! Describes a fault in words.

use crate::abi::faults::{Effect, Function};
use crate::model::{Fault, Frame, Stream};

/// Gives text such as `` `realloc` failed in `grow_table` at table.c:88 ``. `frame` is the caller that is worth naming.
pub fn told(fault: &Fault, frame: Option<&Frame>) -> String {
    let bytes = match fault.bytes {
        Some(1) | None => "1 byte".into(),
        Some(bytes) => format!("{bytes} bytes"),
    };
    let what = match Effect::named(&fault.result) {
        Some(Effect::NoMemory) if fault.call == Function::New.name() => "threw `bad_alloc`".into(),
        Some(Effect::NoMemory) => "failed".into(),
        Some(Effect::Short) => format!("moved only {bytes}"),
        Some(Effect::Trickle) => format!("began to move {bytes} at a time"),
        Some(Effect::End) => "met an early end".into(),
        Some(Effect::Stall) => "stalled".into(),
        Some(Effect::Delay) => "was delayed".into(),
        Some(Effect::Drop) => "lost a datagram".into(),
        Some(Effect::Duplicate) => "delivered a datagram twice".into(),
        Some(Effect::Reorder) => "delivered two datagrams out of order".into(),
        _ => format!("failed with {}", fault.result),
    };
    let on = match fault.on {
        Some(Stream::Input) => " of the input",
        Some(Stream::StandardOutput) => " of standard output",
        None => "",
    };
    let through = fault.through.as_ref().map(|name| format!(" under `{name}`")).unwrap_or_default();
    let place = frame.map_or(" as the program exited".into(), |frame| format!(" in {}", at(frame, "")));
    let lasting = if fault.lasting { ", and from then on" } else { "" };
    format!("`{}`{on} {what}{through}{place}{lasting}", fault.call)
}

/// Gives text such as `` `insert` wrote through null at table.c:131 ``, with `what` in the middle.
pub fn at(frame: &Frame, what: &str) -> String {
    let place = frame.short_place().map(|place| format!("at {place}")).unwrap_or_default();
    [&*format!("`{}`", frame.name()), what, &place]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}
