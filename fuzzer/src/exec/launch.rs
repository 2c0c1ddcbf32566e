//! How a variant is started: its arguments, environment and paths.

use super::backend::Backend;
use super::sandbox::{Invocation, WORK};
use super::{Build, Sandbox, names_input_file, sanitizer_environment, temporary_entry, terminal, with_input_file};
use crate::abi::{self, path, setup};
use crate::fault::Scope;
use crate::model::{Address, Endpoint, Feed, Mode, Placed, TargetSpec, Variant, Word};
use anyhow::{Result, ensure};
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Everything about a target that its workers have in common.
#[derive(Clone)]
pub struct Launch {
    pub spec: TargetSpec,
    pub build: Build,
    pub sandbox: Sandbox,
    /// How the runs of a whole program are kept apart. None means the fastest way that is safe.
    pub mode: Option<Mode>,
    /// An extra environment variable for the target, with its value.
    pub variable: Option<(&'static str, &'static str)>,
    /// The program's standard output is an answer to compare, so it is kept whole and apart from standard error.
    pub answers: bool,
    /// This is one of a target's further builds, and not the target itself.
    pub is_further: bool,
    /// The program whose answers the target's should equal.
    pub reference: Option<Arc<Launch>>,
    /// Further builds of the target, such as one with another sanitizer.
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
            (self.mode == Some(Mode::Exec), setup::FORK_EARLY),
            (self.spec.feed.arguments, setup::ARGUMENTS),
            (!self.spec.feed.variables.is_empty(), setup::VARIABLES),
            (self.spec.feed.terminal, setup::TERMINAL),
            (self.spec.feed.endpoint.is_some(), setup::SESSION),
        ];
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum()
    }

    /// The files in the scratch folder that a run may overwrite, each with the original from which it is restored.
    pub(super) fn copies(&self, scratch: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        self.spec.placements.iter().filter_map(move |placement| match &placement.what {
            Placed::Copy(name) => Some((scratch.join(&placement.at), self.build.file(name))),
            _ => None,
        })
    }

    pub fn reads_standard_input(&self) -> bool {
        self.spec.feed.endpoint.is_none() && !self.names_input_file()
    }

    fn names_input_file(&self) -> bool {
        self.spec.arguments.iter().any(|argument| names_input_file(&argument.0))
    }

    /// Fails if the target is to get a network session, and the other options or the sandbox rule that out.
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

    /// How the program is started. `descriptor` is that of the shared memory.
    pub(super) fn invocation(
        &self,
        variant: Variant,
        backend: &dyn Backend,
        descriptor: i32,
        scratch: &Path,
    ) -> Result<Invocation> {
        let (_, mut arguments) = with_input_file(&self.spec.arguments, scratch);
        arguments.insert(0, self.spec.origin.clone());
        // The build's folder is added here and not stored, because the campaign may have moved.
        let mut visible = self.spec.visible.clone();
        visible.extend([self.build.folder(), scratch].into_iter().filter_map(temporary_entry).map(Word::from));
        visible.sort();
        visible.dedup();

        let mut environment = vec![
            (abi::DESCRIPTOR_VARIABLE, descriptor.to_string().into()),
            ("LD_LIBRARY_PATH", self.library_path(variant)?),
            // Symbols are then looked up once, and not again in each fork.
            ("LD_BIND_NOW", "1".into()),
            // A backtrace takes Rust a hundred times as long as the run, and Squall makes its own.
            ("RUST_BACKTRACE", "0".into()),
            ("RUST_LIB_BACKTRACE", "0".into()),
            ("TMPDIR", scratch.into()),
            ("PWD", scratch.join(WORK).into()),
        ];
        if self.spec.feed.terminal {
            environment.extend(terminal::ENVIRONMENT.map(|(name, value)| (name, value.into())));
        }
        environment.extend(self.variable.map(|(name, value)| (name, value.into())));
        if backend.may_have_sanitizer() {
            environment.extend(sanitizer_environment(self.spec.limits.memory));
        }
        Ok(Invocation {
            sandbox: self.sandbox,
            scratch: scratch.to_path_buf().into(),
            placements: self.spec.placements.clone(),
            visible,
            program: self.build.program(variant).into(),
            arguments,
            environment: environment.into_iter().map(|(name, value)| (name.into(), Word(value))).collect(),
            shared_descriptor: Some(descriptor),
            cover: None,
            serves_unix: matches!(self.spec.feed.endpoint, Some(Endpoint { address: Address::Unix(_), .. })),
        })
    }

    /// The build's own libraries come first. They are named relative to the program, because the loader splits its path
    /// at colons, and the name of the campaign folder may have one.
    fn library_path(&self, variant: Variant) -> Result<OsString> {
        let shipped = self.build.system_libraries(variant).exists().then(|| "$ORIGIN/../system".into());
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|folder| folder.is_absolute());
        Ok(env::join_paths([PathBuf::from("$ORIGIN/../lib")].into_iter().chain(shipped).chain(inherited))?)
    }

    /// The list of tagged paths that the runtime reads from [`Shared::paths`](abi::Shared::paths).
    pub(super) fn runtime_paths(&self, variant: Variant, program: &Invocation) -> Result<Vec<u8>> {
        let mut paths = Vec::new();
        let mut add = |tag: u8, path: &Path| paths.extend([&[tag], path.as_os_str().as_bytes(), &[0]].concat());
        add(path::SCRATCH, &program.scratch);
        add(path::INPUT, &with_input_file(&self.spec.arguments, &program.scratch).0);
        add(path::PLUGINS, &self.build.plugins(variant));
        program.visible.iter().for_each(|entry| add(path::VISIBLE, entry));
        Scope::paths(&self.spec.faults).for_each(|(tag, pattern)| add(tag, pattern.as_ref()));
        self.spec.feed.variables.iter().for_each(|name| add(path::VARIABLE, name.as_ref()));
        self.spec.feed.endpoint.iter().for_each(|endpoint| add(path::ENDPOINT, endpoint.for_runtime().as_ref()));
        for (copy, original) in self.copies(&program.scratch) {
            add(path::COPY, &copy);
            add(path::ORIGINAL, &original);
        }
        paths.push(0);
        ensure!(paths.len() <= abi::MAX_PATHS, "the target's arguments name too many files");
        Ok(paths)
    }
}
