//! Reads the stack of a stopped thread, from the unwind tables that even a stripped program has.

use crate::abi::is_stack_overflow;
use crate::sys::{elf, trace};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module};
use iced_x86::{Decoder, InstructionInfoFactory, OpAccess};
use nix::sys::ptrace::getregs;
use nix::unistd::Pid;
use object::{Object, ObjectSection, ObjectSegment};
use procfs::process::{MMapPath, Process};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const MAX_FRAMES: usize = 200;
const PAGE: u64 = 4096;

/// A file, and an address in it.
pub type Address = (Arc<Path>, u64);

/// The instruction, stack and frame pointers.
pub type Start = [u64; 3];

/// A file's unwind tables, and the bias that the loader added to the file's addresses.
type Tables = (Module<Vec<u8>>, u64);

/// Where a file is in a process's memory.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Mapped {
    path: Arc<Path>,
    addresses: Range<u64>,
}

/// The files in a process's memory, each with the bias that the loader added to its addresses.
#[derive(Default)]
struct Space {
    unwinder: UnwinderX86_64<Vec<u8>>,
    files: Vec<(Mapped, u64)>,
}

/// Unwinds stacks. Processes that have the same files at the same addresses share the tables that have been read.
#[derive(Default)]
pub struct Stacks {
    cache: CacheX86_64,
    modules: FxHashMap<Mapped, Option<Tables>>,
    spaces: FxHashMap<Vec<Mapped>, Arc<Space>>,
    threads: FxHashMap<Pid, Arc<Space>>,
}

impl Stacks {
    /// Call this when a thread has ended, or has become another program.
    pub fn forget(&mut self, thread: Pid) {
        self.threads.remove(&thread);
    }

    /// Returns up to `most` frames, innermost first.
    pub fn walk(&mut self, thread: Pid, [start, stack, frame]: Start, most: usize) -> Vec<Address> {
        let mut page = (1, Vec::new());
        let mut read = |address: u64| {
            if address & !(PAGE - 1) != page.0 {
                page = (address & !(PAGE - 1), trace::read(thread, address & !(PAGE - 1), PAGE as usize));
            }
            page.1
                .get((address - page.0) as usize..)
                .and_then(<[u8]>::first_chunk)
                .map(|bytes| u64::from_le_bytes(*bytes))
                .ok_or(())
        };
        let mut known = self.threads.get(&thread).cloned();
        loop {
            let space = known.clone().unwrap_or_else(|| self.look_at(thread));
            let mut frames = space.unwinder.iter_frames(
                start,
                UnwindRegsX86_64::new(start, stack, frame),
                &mut self.cache,
                &mut read,
            );
            let place = |address: u64| {
                let (file, bias) = space.files.iter().find(|(file, _)| file.addresses.contains(&address))?;
                Some((file.path.clone(), address - bias))
            };
            let addresses = std::iter::from_fn(|| frames.next().ok()?).take(most);
            let places = Vec::from_iter(addresses.map(|frame| place(frame.address_for_lookup())));
            // An unknown address may be in a library that was loaded after the mappings were read, so read them again.
            if known.take().is_none() || places.iter().all(Option::is_some) {
                return places.into_iter().flatten().collect();
            }
        }
    }

    fn look_at(&mut self, thread: Pid) -> Arc<Space> {
        let space = self.spaces.entry(mapped(thread)).or_insert_with_key(|files| {
            let mut space = Space::default();
            for file in files {
                if let Some((module, bias)) = self.modules.entry(file.clone()).or_insert_with_key(module) {
                    space.unwinder.add_module(module.clone());
                    space.files.push((file.clone(), *bias));
                }
            }
            space.into()
        });
        self.threads.insert(thread, space.clone());
        space.clone()
    }

    /// The stack in the sanitizers' format, with an empty line at the end. If the thread `jumped` to an address without
    /// code, the stack starts at the call that led there.
    pub fn text(&mut self, thread: Pid, jumped: bool) -> String {
        let Ok(registers) = getregs(thread) else { return "\n".into() };
        let start = match jumped {
            true => [trace::word(thread, registers.rsp).wrapping_sub(1), registers.rsp + 8, registers.rbp],
            false => [registers.rip, registers.rsp, registers.rbp],
        };
        let line =
            |(number, (path, at)): (usize, Address)| format!("    #{number} {at:#x}  ({}+{at:#x})\n", path.display());
        self.walk(thread, start, MAX_FRAMES).into_iter().enumerate().map(line).collect::<String>() + "\n"
    }

    /// A sample of the stack, in the form that the runtime gives for a run that is about to be stopped.
    pub fn sample(&mut self, thread: Pid) -> String {
        format!("==squall==SAMPLE\n{}", self.text(thread, false))
    }

    /// A report on the signal that the thread is about to get, in the form that the runtime gives.
    pub fn describe(&mut self, thread: Pid, signal: &str) -> String {
        let (Some(address), Ok(registers)) = (trace::fault_address(thread), getregs(thread)) else {
            return format!("==squall==ERROR: Signal: {signal}\n{}", self.text(thread, false));
        };
        let jumped = address == registers.rip;
        let class = if !jumped && is_stack_overflow(address as usize, registers.rsp as usize) {
            "stack-overflow"
        } else {
            signal
        };
        let access = match () {
            _ if jumped => "jump",
            _ if writes(&trace::read(thread, registers.rip, 15), address.abs_diff(registers.rdi)) => "WRITE",
            _ => "READ",
        };
        format!("==squall==ERROR: Signal: {class} on address {address:#x} ({access})\n{}", self.text(thread, jumped))
    }
}

/// Whether a faulting instruction was writing. The kernel does not tell a tracer, so the instruction is decoded. A string
/// copy both reads and writes, and the fault was in its write if the address is close to `rdi`.
fn writes(code: &[u8], distance_from_rdi: u64) -> bool {
    let mut factory = InstructionInfoFactory::new();
    match factory.info(&Decoder::new(64, code, 0).decode()).used_memory() {
        [only] => !matches!(only.access(), OpAccess::Read | OpAccess::CondRead),
        [] => false,
        _ => distance_from_rdi < 64,
    }
}

fn mapped(thread: Pid) -> Vec<Mapped> {
    let mut files: Vec<Mapped> = Vec::new();
    for map in Process::new(thread.as_raw()).and_then(|process| process.maps()).into_iter().flatten() {
        let (MMapPath::Path(path), (start, end)) = (map.pathname, map.address) else { continue };
        match files.last_mut() {
            Some(file) if *file.path == path => file.addresses.end = end,
            _ if map.offset == 0 && path.is_file() => files.push(Mapped { path: path.into(), addresses: start..end }),
            _ => {}
        }
    }
    files
}

fn module(mapped: &Mapped) -> Option<Tables> {
    let contents = elf::map(&mapped.path).ok()?;
    let file = object::File::parse(&*contents).ok()?;
    let bias = mapped.addresses.start.checked_sub(file.segments().map(|segment| segment.address()).min()?)?;
    let place = |name| file.section_by_name(name).map(|section| section.address()..section.address() + section.size());
    let data = |name| Some(file.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: place(".text"),
        got_svma: place(".got"),
        eh_frame_svma: place(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: place(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..Default::default()
    };
    Some((Module::new(String::new(), mapped.addresses.clone(), bias, sections), bias))
}
