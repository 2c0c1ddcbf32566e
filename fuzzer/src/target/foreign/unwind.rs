//! Reads the stack of a stopped thread, from the unwind tables that even a stripped program has.

use crate::sys::{elf, trace};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use nix::unistd::Pid;
use object::{Object, ObjectSection, ObjectSegment};
use procfs::process::{MMapPath, Process};
use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;

const MAX_FRAMES: usize = 200;

struct Loaded {
    path: PathBuf,
    addresses: Range<u64>,
    /// What the loader added to the addresses in the file.
    bias: u64,
}

/// In the sanitizers' format, with an empty line at the end. If the thread `jumped` to where there is no code, the
/// stack starts at that call.
pub fn stack(pid: Pid, jumped: bool) -> String {
    let Ok(registers) = nix::sys::ptrace::getregs(pid) else { return "\n".into() };
    let mut read = |address| trace::read(pid, address, 8).try_into().map(u64::from_le_bytes).map_err(drop);
    let (start, stack) = match jumped {
        true => (read(registers.rsp).unwrap_or(0).wrapping_sub(1), registers.rsp + 8),
        false => (registers.rip, registers.rsp),
    };
    let (mut unwinder, mut cache, mut objects) = (UnwinderX86_64::<Vec<u8>>::new(), CacheX86_64::new(), loaded(pid));
    objects.iter_mut().filter_map(module).for_each(|module| unwinder.add_module(module));
    let mut frames =
        unwinder.iter_frames(start, UnwindRegsX86_64::new(start, stack, registers.rbp), &mut cache, &mut read);
    let addresses = std::iter::from_fn(|| frames.next().ok()?).map(|frame| frame.address_for_lookup()).take(MAX_FRAMES);
    let known = addresses
        .filter_map(|address| Some((address, objects.iter().find(|object| object.addresses.contains(&address))?)));
    let mut text = String::new();
    for (number, (address, Loaded { path, bias, .. })) in known.enumerate() {
        let _ = writeln!(text, "    #{number} {address:#x}  ({}+{:#x})", path.display(), address - bias);
    }
    text + "\n"
}

fn loaded(pid: Pid) -> Vec<Loaded> {
    let mut objects: Vec<Loaded> = Vec::new();
    for map in Process::new(pid.as_raw()).and_then(|process| process.maps()).into_iter().flatten() {
        let (MMapPath::Path(path), (start, end)) = (map.pathname, map.address) else { continue };
        match objects.last_mut() {
            Some(object) if object.path == path => object.addresses.end = end,
            _ if map.offset == 0 && path.is_file() => objects.push(Loaded { path, addresses: start..end, bias: start }),
            _ => {}
        }
    }
    objects
}

fn module(object: &mut Loaded) -> Option<Module<Vec<u8>>> {
    let contents = elf::map(&object.path).ok()?;
    let file = object::File::parse(&*contents).ok()?;
    object.bias = object.addresses.start.checked_sub(file.segments().map(|segment| segment.address()).min()?)?;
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
    Some(Module::new(String::new(), object.addresses.clone(), object.bias, sections))
}
