//! Names the place in the program from which a traced call comes.

use crate::abi::faults::{Effect, Function};
use crate::exec::Build;
use crate::exec::unwind::{Address, Stacks, Start};
use crate::fault::{self, Place, Scope};
use crate::model::{Fault, FaultSettings, Variant};
use crate::symbols::Symbol;
use nix::unistd::Pid;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

const WALKED_FRAMES: usize = 32;
/// How many callers tell the sites of system calls apart. Go and interpreters put many frames of their own between a
/// program and its system calls.
const SYSTEM_CALL_FRAMES: usize = 12;

/// A shell only connects the programs under test, so its own allocations never fail.
const SHELLS: [&str; 4] = ["sh", "dash", "bash", "zsh"];

pub struct Site {
    pub place: Place,
    /// The program's name, followed by the calling frames.
    pub context: Vec<String>,
    pub id: u64,
    /// No fault may be injected here.
    pub is_spared: bool,
}

impl Site {
    pub fn fault(&self, effect: Effect, occurrence: u32) -> Fault {
        let planned = crate::abi::faults::Fault { effect: effect as u16, occurrence, ..Default::default() };
        let fault = fault::decode(&planned, &self.place, Variant::Fast).expect("the effect has a number");
        Fault { context: self.context.clone(), ..fault }
    }
}

pub struct Sites {
    pub stacks: Stacks,
    build: Build,
    settings: FaultSettings,
    known: FxHashMap<u64, Arc<Site>>,
}

impl Sites {
    pub fn new(build: Build, settings: FaultSettings) -> Self {
        Self { stacks: Stacks::default(), build, settings, known: FxHashMap::default() }
    }

    pub fn at(&mut self, thread: Pid, program: &str, function: Function, start: Start) -> Arc<Site> {
        let addresses = self.stacks.walk(thread, start, WALKED_FRAMES);
        let key = FxBuildHasher.hash_one((program, function, &addresses));
        self.known.get(&key).cloned().unwrap_or_else(|| {
            let site = Arc::new(self.look_at(program, function, &addresses));
            self.known.insert(key, site.clone());
            site
        })
    }

    fn look_at(&self, program: &str, function: Function, addresses: &[Address]) -> Site {
        let mut symbolizer = self.build.symbolizer();
        let mut symbols = Vec::from_iter(addresses.iter().flat_map(|(file, at)| symbolizer.resolve_entry(file, *at)));
        let is_in = |symbol: &Symbol, start: &str| {
            symbol.module.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        // Loading libraries and running their constructors is set-up, which gets no faults.
        let is_set_up = symbols.iter().any(|symbol| is_in(symbol, "ld-"));
        // Drop libc's wrapper of the system call, so that the place starts at the wrapper's caller.
        let in_libc = symbols.iter().take_while(|symbol| is_in(symbol, "libc.so")).count();
        let is_the_call =
            |name: &String| names_of(function).iter().any(|start| name.trim_start_matches('_').starts_with(start));
        if !function.allocates() && symbols[..in_libc].last().is_some_and(|entry| entry.aliases.iter().any(is_the_call))
        {
            symbols.drain(..in_libc);
        }
        let place = Place::new(function, symbols);
        let frames = if function.allocates() { place.context() } else { place.callers(SYSTEM_CALL_FRAMES) };
        let context = Vec::from_iter([program.to_string()].into_iter().chain(frames));
        let is_glue = (function.allocates() || function == Function::Mmap)
            && SHELLS.contains(&program)
            && self.settings.only.is_empty();
        let is_spared =
            is_set_up || is_glue || !Scope { settings: &self.settings, harness_stands_alone: false }.admits(&place);
        Site { id: fault::context_id(function.name(), &context), place, context, is_spared }
    }
}

/// The prefixes of the names of libc's functions that make this system call and pass on its result.
fn names_of(function: Function) -> Vec<&'static str> {
    use Function::*;
    let others: &[_] = match function {
        OpenAt => &["open", "creat"],
        SendTo => &["send"],
        RecvFrom => &["recv"],
        Fallocate => &["posix_fallocate"],
        Fork => &["vfork", "Fork", "posix_spawn", "system", "popen", "daemon"],
        _ => &[],
    };
    [&[function.name(), "syscall"], others].concat()
}
