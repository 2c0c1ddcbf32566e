//! The one place that decides, from the way in which a program was built, what Squall can do with it.

use super::Backend;
use super::afl::AflForkServer;
use super::ptrace::Ptrace;
use super::runtime::LinkedRuntime;
use crate::exec::proxy::Quirks;
use crate::exec::{Launch, Sandbox};
use crate::model::{BuildKind, TargetSpec, Variant, Word};
use std::ffi::OsString;
use std::sync::Arc;

/// Picks the back end for one variant. An external binary has no twin, so its second executor runs the same binary.
pub fn choose(launch: &Arc<Launch>, variant: Variant) -> Box<dyn Backend> {
    let traced = |quirks| Ptrace::new(launch.clone(), quirks);
    match launch.spec.kind {
        BuildKind::Squall => Box::new(LinkedRuntime { variant }),
        BuildKind::Afl if variant == Variant::Fast && launch.has_coverage() => {
            Box::new(AflForkServer { traced: traced(Quirks::None) })
        }
        BuildKind::LibFuzzer => Box::new(traced(Quirks::LibFuzzerDriver)),
        BuildKind::Rust => Box::new(traced(Quirks::RustPanics)),
        BuildKind::Afl | BuildKind::Other | BuildKind::Stressed => Box::new(traced(Quirks::None)),
    }
}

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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::Capability;

    #[test]
    fn what_is_promised_before_the_start_is_what_the_back_end_offers() {
        use BuildKind::*;
        let mut with_coverage = Vec::new();
        for kind in [Squall, Afl, LibFuzzer, Rust, Other] {
            for sandbox in [Sandbox::Namespaces, Sandbox::Landlock] {
                let launch = Arc::new(Launch::new(TargetSpec { kind, ..<_>::default() }, "none".as_ref(), sandbox));
                let has = |variant, capability| choose(&launch, variant).has(capability, u32::MAX);
                assert_eq!(has(Variant::Fast, Capability::Coverage), launch.has_coverage());
                assert_eq!(has(Variant::Fast, Capability::Faults), launch.properties().accepts_faults);
                assert_eq!(has(Variant::Twin, Capability::SeparateBuild), launch.properties().has_twin);
                with_coverage.extend(launch.has_coverage().then_some((kind, sandbox)));
            }
        }
        assert_eq!(
            with_coverage,
            [(Squall, Sandbox::Namespaces), (Squall, Sandbox::Landlock), (Afl, Sandbox::Namespaces)]
        );
    }
}
