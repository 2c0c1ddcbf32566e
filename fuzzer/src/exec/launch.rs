//! How a variant is started: its arguments, environment and paths.

use super::external::Files;
use super::placement::{self, names_input_file};
use super::sandbox::Invocation;
use super::{Build, Sandbox};
use crate::abi::{self, path, setup};
use crate::fault::Scope;
use crate::model::{Address, BuildKind, Endpoint, Feed, Mode, Placed, TargetSpec, Variant, Word};
use anyhow::{Result, ensure};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SANITIZER_VARIABLES: [&str; 5] =
    ["ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS"];

/// The user's options come after these, and override them. A huge `malloc` that the program checks is no bug.
const PREFERRED: &str = "allocator_may_return_null=1:malloc_context_size=16:symbolize=0";
/// A small quarantine keeps the heap in the cache. Each run frees far less.
const PREFERRED_FOR_ASAN: &str =
    "quarantine_size_mb=16:detect_odr_violation=0:verify_asan_link_order=0:allocator_release_to_os_interval_ms=-1";

/// These come last. The runtime handles signals, and the engine reads the reports.
const REQUIRED: &str = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:handle_sigill=0:handle_sigtrap=0:handle_abort=0:\
    leak_check_at_exit=0:abort_on_error=0:log_path=stderr:color=never:print_summary=1:strip_path_prefix='':\
    stack_trace_format='    #%n %p  (%m+%o)'";
const REQUIRED_FOR_UBSAN: &str = "halt_on_error=0:print_stacktrace=1:report_error_type=1";

/// Everything about a target that its workers have in common.
#[derive(Clone)]
pub struct Launch {
    pub spec: TargetSpec,
    pub build: Build,
    pub sandbox: Sandbox,
    /// For a whole program. None means the fastest that is safe.
    pub mode: Option<Mode>,
    /// One more variable for the target.
    pub variable: Option<(&'static str, &'static str)>,
    /// Its standard output is an answer, to be kept whole and apart from what else it says.
    pub answers: bool,
    /// It is one of a target's further builds.
    pub is_further: bool,
    pub reference: Option<Arc<Launch>>,
    pub also: Vec<Arc<Launch>>,
}

impl Launch {
    pub fn new(spec: TargetSpec, builds: &Path, sandbox: Sandbox) -> Self {
        let other = |spec: &TargetSpec| Self::new(spec.clone(), builds, sandbox);
        Self {
            build: Build::at(builds, &spec),
            reference: spec.reference.as_deref().map(|spec| Arc::new(Self { answers: true, ..other(spec) })),
            also: spec.also.iter().map(|spec| Arc::new(Self { is_further: true, ..other(spec) })).collect(),
            spec,
            sandbox,
            mode: None,
            variable: None,
            answers: false,
            is_further: false,
        }
    }

    /// The [`setup`] flags to start with.
    pub(super) fn setup(&self) -> u32 {
        let flags = [
            (self.reads_standard_input(), setup::STANDARD_INPUT),
            (self.sandbox == Sandbox::Landlock, setup::REDIRECT),
            (self.mode == Some(Mode::Exec) || self.is_foreign(), setup::FORK_EARLY),
            (self.spec.feed.arguments, setup::ARGUMENTS),
            (!self.spec.feed.variables.is_empty(), setup::VARIABLES),
            (self.spec.feed.terminal, setup::TERMINAL),
            (self.spec.feed.endpoint.is_some(), setup::SESSION),
        ];
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum()
    }

    /// Whether it is a program that Squall did not build.
    pub fn is_foreign(&self) -> bool {
        self.spec.kind != BuildKind::Squall
    }

    /// Whether it has no edges to count. AFL++'s need a kind of shared memory that the Landlock tier has to refuse.
    pub fn is_blind(&self) -> bool {
        self.is_foreign()
            && (self.spec.kind != BuildKind::Afl || self.sandbox == Sandbox::Landlock || !self.spec.feed.is_plain())
    }

    pub(super) fn files(&self, scratch: &Path) -> Files {
        let copies = self.spec.placements.iter().filter_map(|placement| match &placement.what {
            Placed::Copy(name) => Some((scratch.join(&placement.at).into(), self.build.file(name).into())),
            _ => None,
        });
        let (input, _) = placement::with_input_file(&self.spec.arguments, scratch);
        Files {
            input: input.into(),
            is_standard_input: self.reads_standard_input(),
            copies: copies.collect(),
            feed: self.spec.feed.clone(),
        }
    }

    pub fn reads_standard_input(&self) -> bool {
        self.spec.feed.endpoint.is_none() && !self.names_input_file()
    }

    fn names_input_file(&self) -> bool {
        self.spec.arguments.iter().any(|argument| names_input_file(&argument.0))
    }

    pub(super) fn check_endpoint(&self) -> Result<()> {
        let Some(option) = self.spec.feed.endpoint.as_ref().map(Endpoint::option) else { return Ok(()) };
        let is_alone = Feed { endpoint: None, ..self.spec.feed.clone() }.is_plain() && !self.names_input_file();
        ensure!(
            is_alone,
            "with {option} the input is the conversation, so there can be no @@, @@@, --env or --terminal"
        );
        ensure!(
            self.sandbox == Sandbox::Namespaces,
            "{option} needs a private network, which only the sandbox's namespaces give. `squall doctor` says how to get them"
        );
        Ok(())
    }

    /// The keeper's plan, and the paths for the runtime.
    pub(super) fn plan(&self, variant: Variant, descriptor: i32, scratch: &Path) -> Result<(Invocation, Vec<u8>)> {
        let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        // The loader splits its path at colons, which the campaign folder's name may hold.
        let own_libraries = [PathBuf::from("$ORIGIN/../lib")].into_iter();
        let shipped = self.build.system_libraries(variant).exists().then(|| "$ORIGIN/../system".into());
        let library_path = env::join_paths(
            own_libraries.chain(shipped).chain(env::split_paths(&library_path).filter(|folder| folder.is_absolute())),
        )?;

        let scratch = scratch.to_path_buf();
        let (input, mut arguments) = placement::with_input_file(&self.spec.arguments, &scratch);
        arguments.insert(0, self.spec.origin.clone());
        // The campaign may have moved.
        let mut visible = self.spec.visible.clone();
        visible
            .extend([self.build.folder(), &scratch].into_iter().filter_map(placement::temporary_entry).map(Word::from));
        visible.sort();
        visible.dedup();

        let mut paths = Vec::new();
        let mut add = |tag: u8, path: &Path| paths.extend([&[tag], path.as_os_str().as_bytes(), &[0]].concat());
        add(path::SCRATCH, &scratch);
        add(path::INPUT, &input);
        add(path::PLUGINS, &self.build.plugins(variant));
        visible.iter().for_each(|entry| add(path::VISIBLE, entry));
        Scope::paths(&self.spec.faults).for_each(|(tag, pattern)| add(tag, pattern.as_ref()));
        self.spec.feed.variables.iter().for_each(|name| add(path::VARIABLE, name.as_ref()));
        self.spec.feed.endpoint.iter().for_each(|endpoint| add(path::ENDPOINT, endpoint.for_runtime().as_ref()));
        for (copy, original) in self.files(&scratch).copies {
            add(path::COPY, &copy);
            add(path::ORIGINAL, &original);
        }
        paths.push(0);
        ensure!(paths.len() <= abi::MAX_PATHS, "the target's arguments name too many files");

        let mut environment = vec![
            (abi::DESCRIPTOR_VARIABLE, descriptor.to_string().into()),
            ("LD_LIBRARY_PATH", library_path),
            // Symbols are then looked up once, and not again in each fork.
            ("LD_BIND_NOW", "1".into()),
            // A backtrace takes Rust a hundred times as long as the run, and Squall makes its own.
            ("RUST_BACKTRACE", "0".into()),
            ("RUST_LIB_BACKTRACE", "0".into()),
            ("TMPDIR", scratch.clone().into()),
            ("PWD", scratch.join(super::sandbox::WORK).into()),
        ];
        if self.spec.feed.terminal {
            environment.extend(super::terminal::ENVIRONMENT.map(|(name, value)| (name, value.into())));
        }
        environment.extend(self.variable.map(|(name, value)| (name, value.into())));
        if variant == Variant::Twin || self.is_foreign() {
            environment.extend(sanitizer_environment(self.spec.limits.memory));
        }
        let plan = Invocation {
            sandbox: self.sandbox,
            scratch: scratch.into(),
            placements: self.spec.placements.clone(),
            visible,
            program: self.build.program(variant).into(),
            arguments,
            environment: environment.into_iter().map(|(name, value)| (name.into(), Word(value))).collect(),
            shared_descriptor: Some(descriptor),
            cover: None,
            serves_unix: matches!(self.spec.feed.endpoint, Some(Endpoint { address: Address::Unix(_), .. })),
        };
        Ok((plan, paths))
    }
}

pub fn sanitizer_environment(memory: u64) -> [(&'static str, OsString); 5] {
    SANITIZER_VARIABLES.map(|name| (name, sanitizer_options(name, memory)))
}

/// The twin reads the options that all sanitizers share from `ASAN_OPTIONS` and then again from the other variables,
/// so Squall's preferences go only where they cannot override the user's.
fn sanitizer_options(variable: &str, memory: u64) -> OsString {
    let own = |name| env::var_os(name).unwrap_or_default();
    let mentioned = |option: &str| {
        // Suppressions name functions, so the sanitizer has to symbolise if there are any.
        let name = option.split_inclusive('=').next().unwrap_or_default().replace("symbolize", "suppressions");
        let is_in = |variable| memchr::memmem::find(own(variable).as_bytes(), name.as_bytes()).is_some();
        SANITIZER_VARIABLES.into_iter().any(is_in)
    };
    let largest_block = format!("max_allocation_size_mb={}", memory.div_ceil(1 << 20));
    let preferred = PREFERRED.split(':').chain([&*largest_block]).filter(|option| !mentioned(option));
    let for_asan = (variable == "ASAN_OPTIONS").then_some(PREFERRED_FOR_ASAN);
    let for_ubsan = (variable == "UBSAN_OPTIONS").then_some(REQUIRED_FOR_UBSAN);
    let own = own(variable);
    let options = preferred
        .chain(for_asan)
        .map(OsStr::new)
        .chain([&*own])
        .chain([REQUIRED].into_iter().chain(for_ubsan).map(OsStr::new));
    options.collect::<Vec<_>>().join(OsStr::new(":"))
}

impl Invocation {
    /// These override Squall's own.
    pub(super) fn add_sanitizer_options(&mut self, options: &str) {
        for (_, value) in self.environment.iter_mut().filter(|(name, _)| SANITIZER_VARIABLES.contains(&&**name)) {
            value.0.push(format!(":{options}"));
        }
    }
}
