//! Converts a fault between the form that a case holds and the form that the runtime reads.

use super::Place;
use crate::abi::faults::{self, Effect, Function, fault};
use crate::model::{Fault, FaultKind, Stream, Variant};
use xxhash_rust::xxh3::xxh3_64;

/// The number by which the runtime knows a context. It is the same in every process and build.
pub fn context_id(call: &str, context: &[String]) -> u64 {
    xxh3_64(format!("{call} {}", context.join(" < ")).as_bytes()) >> 1 | 2
}

/// Gives the runtime's form of a fault. A fault whose call or result this version does not know never fires.
pub fn encode(fault: &Fault) -> faults::Fault {
    faults::Fault {
        context: context_id(&fault.call, &fault.context),
        fingerprint: Function::named(&fault.call).map_or(0, |function| function.fingerprint(fault.detail as usize)),
        site: 0,
        occurrence: fault.occurrence,
        ordinal: fault.ordinal,
        amount: fault.bytes.unwrap_or(0),
        effect: Effect::named(&fault.result).map_or(u16::MAX, |effect| effect as u16),
        flags: if fault.lasting { fault::LASTS } else { 0 },
    }
}

/// Gives the stored form of a fault that fired at `place`, in this variant.
pub fn decode(fault: &faults::Fault, place: &Place, variant: Variant) -> Option<Fault> {
    let streams = [(fault::ON_INPUT, Stream::Input), (fault::ON_STANDARD_OUTPUT, Stream::StandardOutput)];
    Some(Fault {
        call: place.function.name().into(),
        result: Effect::numbered(fault.effect)?.name().into(),
        bytes: Some(fault.amount).filter(|&bytes| bytes > 0),
        lasting: fault.flags & fault::LASTS != 0,
        context: place.context(),
        occurrence: fault.occurrence,
        variant,
        earlier: false,
        detail: fault.fingerprint & Function::DETAIL,
        ordinal: fault.ordinal,
        on: streams.into_iter().find(|(flag, _)| fault.flags & flag != 0).map(|(_, stream)| stream),
        through: place.through.clone(),
        frames: place.stack.iter().map(|symbol| symbol.frame.clone()).collect(),
    })
}

/// The names of a context's innermost callers. They still identify the context after an edit has moved its lines.
pub fn anchors(context: &[String]) -> Vec<&str> {
    const ANCHORING_FRAMES: usize = 3;
    context.iter().take(ANCHORING_FRAMES).map(|site| site.rsplit_once('+').map_or(&**site, |(name, _)| name)).collect()
}

/// The kind of fault for a call that can have these effects, given as a set of [`Effect::bit`] values.
pub fn kind_of(effects: u32) -> FaultKind {
    match effects {
        _ if effects & Effect::NoMemory.bit() != 0 => FaultKind::Memory,
        _ if effects & Effect::Io.bit() != 0 => FaultKind::Disk,
        _ if effects & Effect::NoProcess.bit() != 0 => FaultKind::Process,
        _ => FaultKind::Network,
    }
}
