//! The one place that decides, from the way in which a program was built, what Squall can do with it.

use super::{Launch, Sandbox};
use crate::model::{BuildKind, TargetSpec, Word};
use std::ffi::OsString;

/// What is known of a build before it is started. A running executor states its own capabilities.
#[derive(Clone, Copy, Default)]
pub struct BuildProperties {
    /// The campaign holds a copy of the program. It holds none of a command that has only been under `stress`.
    pub has_copy: bool,
    /// The program carries a second build of itself, with sanitizers.
    pub has_twin: bool,
    /// The program counts its edges. [`Launch::has_coverage`] says whether the counters can be read too.
    pub has_counters: bool,
    /// Faults can be injected into the program, unless it turns out to be linked statically.
    pub accepts_faults: bool,
    /// The program records the commands that compiled it, so it can be built again with other flags.
    pub records_sources: bool,
    /// If the program is a harness, Squall calls its entry point directly, and no other driver adds to its output.
    pub is_called_directly: bool,
    /// The program is a harness with a driver of its own, whose arguments Squall has chosen.
    pub has_own_driver: bool,
}

impl BuildProperties {
    pub fn of(spec: &TargetSpec) -> Self {
        let plain = Self { has_copy: true, ..Self::default() };
        match spec.kind {
            BuildKind::Squall => Self {
                has_twin: true,
                has_counters: true,
                accepts_faults: true,
                records_sources: true,
                is_called_directly: true,
                ..plain
            },
            BuildKind::Afl => Self { has_counters: true, ..plain },
            BuildKind::LibFuzzer => Self { has_own_driver: true, ..plain },
            BuildKind::Rust | BuildKind::Other => plain,
            BuildKind::Stressed => Self::default(),
        }
    }
}

/// The record of a command that runs where it is, without a copy in the campaign.
pub fn spec_without_copy(origin: Word) -> TargetSpec {
    TargetSpec { origin, kind: BuildKind::Stressed, ..TargetSpec::default() }
}

/// The arguments to give another build of the same target. They leave out those that Squall chose for a driver.
pub fn own_arguments(spec: &TargetSpec) -> Vec<OsString> {
    let are_the_users = !BuildProperties::of(spec).has_own_driver;
    spec.arguments.iter().filter(|_| are_the_users).map(|word| word.0.clone()).collect()
}

/// Whether the user has changed the target's arguments. Squall adds different arguments for different kinds of build,
/// so only builds of the same kind can be compared.
pub fn arguments_differ(old: &TargetSpec, new: &TargetSpec) -> bool {
    old.kind == new.kind && old.arguments != new.arguments
}

impl Launch {
    pub fn properties(&self) -> BuildProperties {
        BuildProperties::of(&self.spec)
    }

    /// Whether runs report their edges. AFL++'s counters are in System V shared memory, which the Landlock tier has to
    /// refuse, and its fork server takes an input only as a file or on standard input.
    pub fn has_coverage(&self) -> bool {
        match self.spec.kind {
            BuildKind::Afl => self.sandbox != Sandbox::Landlock && self.spec.feed.is_plain(),
            _ => self.properties().has_counters,
        }
    }

    /// Whether a program without a twin was itself built with a sanitizer.
    pub fn has_own_sanitizer(&self) -> bool {
        !self.properties().has_twin && self.build.mentions_sanitizer()
    }
}
