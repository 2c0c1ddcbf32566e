//! Steps from a frame to its caller's in a few nanoseconds, without frame pointers.
//!
//! The rule for each return address is read once from the unwinding tables, and is cached in memory that later runners
//! share.

use crate::arch::layout::dwarf::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::sys::{self, List};
use crate::{objects, text};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CACHED: usize = 1 << 14;
const MAX_FRAME: usize = 1 << 24;
/// The starts of the names of the objects whose frames are not the target's own.
const SYSTEM: [&[u8]; 6] = [b"libc.so", b"libstdc++", b"libc++", b"libgcc_s", b"libclang_rt", b"ld-linux"];

unsafe extern "C" {
    fn _Unwind_Find_FDE(address: usize, bases: &mut [usize; 3]) -> *const u8;
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub address: usize,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Rule {
    /// A hash of the address, which is the same wherever the object is loaded.
    pub place: u32,
    /// The distance in words from the stack or frame pointer to just past the return address. 0 ends the stack.
    size: u16,
    /// How many words below that point the caller's frame pointer is saved, or 0 if it is not saved.
    saved: u8,
    flags: u8,
}

const FROM_FRAME_POINTER: u8 = 1;
const IS_SYSTEM: u8 = 2;

impl Rule {
    pub fn is_system(self) -> bool {
        self.flags & IS_SYSTEM != 0
    }

    /// # Safety
    /// `frame` must be a live frame of this thread, and this must be the rule for its address.
    #[inline]
    pub unsafe fn caller(self, frame: Frame) -> Option<Frame> {
        let base = if self.flags & FROM_FRAME_POINTER != 0 { frame.frame_pointer } else { frame.stack_pointer };
        let top = base.wrapping_add(usize::from(self.size) * 8);
        if self.size == 0 || !(8..MAX_FRAME).contains(&top.wrapping_sub(frame.stack_pointer)) {
            return None;
        }
        // SAFETY: the unwinding tables say that these words are in the frame.
        let word = |below: u8| unsafe { (top as *const usize).sub(below.into()).read_unaligned() };
        let frame_pointer = if self.saved == 0 { frame.frame_pointer } else { word(self.saved) };
        Some(Frame { address: word(1), stack_pointer: top, frame_pointer })
    }
}

pub struct Rules {
    /// Each rule is stored with a checksum, which a wild write or a race spoils.
    cache: &'static [[AtomicU64; 2]; CACHED],
    /// The base addresses of the objects that were loaded before any run. Only these are the same in every runner.
    early_objects: List<usize>,
}

impl Rules {
    pub fn new() -> Self {
        let mut early_objects = List::new(1024);
        objects::each(&mut |object| _ = early_objects.push(object.base));
        // SAFETY: the memory is zeroed, large enough, and never unmapped.
        let cache = unsafe { &*sys::map_for_children(size_of::<[[AtomicU64; 2]; CACHED]>()).cast() };
        Self { cache, early_objects }
    }

    /// # Safety
    /// The address must be a return address on this thread's stack.
    #[inline]
    pub unsafe fn at(&self, address: usize) -> Rule {
        let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let entry = &self.cache[(hash >> 40) as usize % CACHED];
        let [bits, check] = entry.each_ref().map(|word| word.load(Relaxed));
        // SAFETY: a rule has no padding and is valid for any bits. The caller vouches for the address.
        unsafe {
            if check == hash ^ bits && check != 0 {
                return core::mem::transmute::<u64, Rule>(bits);
            }
            let Some((rule, base)) = read_rule(address) else { return Rule::default() };
            if self.early_objects.contains(&base) {
                let bits = core::mem::transmute::<Rule, u64>(rule);
                entry[0].store(bits, Relaxed);
                entry[1].store(hash ^ bits, Relaxed);
            }
            rule
        }
    }
}

/// Returns the rule for an address, and the base address of the object that holds it.
///
/// # Safety
/// The object must stay loaded during the call.
#[cold]
unsafe fn read_rule(address: usize) -> Option<(Rule, usize)> {
    // SAFETY: passed on to the caller.
    let object = unsafe { objects::containing(address) }?;
    let name = text::folder_and_name(object.path().to_bytes()).1;
    let mut rule =
        Rule { place: (text::hash((address - object.base) as u64, name) >> 16) as u32 | 1, ..Rule::default() };
    if SYSTEM.iter().any(|start| name.starts_with(start)) {
        rule.flags |= IS_SYSTEM;
    }
    // SAFETY: the address is in a loaded object, and so are its tables.
    let row = unsafe { row_at(address - 1) };
    if let Some(Row { register: register @ (FRAME_POINTER | STACK_POINTER), offset, saved }) = row {
        rule.flags |= if register == FRAME_POINTER { FROM_FRAME_POINTER } else { 0 };
        (rule.size, rule.saved) = u16::try_from(offset / 8).ok().zip(u8::try_from(saved).ok()).unwrap_or_default();
    }
    Some((rule, object.base))
}

#[derive(Clone, Copy, Default)]
struct Row {
    register: usize,
    offset: usize,
    saved: usize,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    /// Reads a record of the unwinding tables, from just after its length and its identifier.
    ///
    /// # Safety
    /// `start` must point to a record that stays loaded.
    unsafe fn of_record(start: *const u8) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            Self(core::slice::from_raw_parts(
                start.add(8),
                (start.cast::<u32>().read_unaligned() as usize).saturating_sub(4),
            ))
        }
    }

    fn fixed(&mut self, len: usize) -> Option<usize> {
        self.0.split_off(..len).map(sys::little_endian)
    }

    fn number(&mut self) -> Option<usize> {
        let bytes = self.0.split_off(..=self.0.iter().position(|byte| byte & 0x80 == 0)?)?;
        Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
    }

    fn skip_block(&mut self) -> Option<()> {
        let len = self.number()?;
        self.0.split_off(..len).map(drop)
    }
}

/// Follows DWARF's call frame instructions up to the address. Returns `None` for a frame that needs an unusual
/// instruction.
///
/// # Safety
/// The object that holds the address must stay loaded during the call.
unsafe fn row_at(address: usize) -> Option<Row> {
    const MINUS_EIGHT: usize = 0x78;
    let mut bases = [0; 3];
    // SAFETY: passed on to the caller. A function's record has the distance back to its common record in its second
    // word.
    let (start, mut own, mut common) = unsafe {
        let start = Some(_Unwind_Find_FDE(address, &mut bases)).filter(|start| !start.is_null())?;
        (
            start,
            Reader::of_record(start),
            Reader::of_record(start.add(4).sub(start.add(4).cast::<u32>().read_unaligned() as usize)),
        )
    };
    let has_extras = common.0.get(1) == Some(&b'z');
    common.0.split_off(..=1 + common.0.get(1..)?.iter().position(|&byte| byte == 0)?)?;
    let is_usual = [common.number()?, common.number()?, common.number()?] == [1, MINUS_EIGHT, RETURN_ADDRESS];
    let mut at = (start.addr() + 8).wrapping_add_signed(own.fixed(4)? as i32 as isize);
    if !is_usual || !has_extras || at != bases[2] {
        return None;
    }
    own.fixed(4).and(common.skip_block()).and(own.skip_block())?;
    let (mut row, mut remembered) = (Row::default(), [Row::default(); 4]);
    for mut program in [common, own] {
        while let Some(opcode) = program.fixed(1).filter(|_| at <= address) {
            match (opcode >> 6, opcode & 0x3f) {
                (1, delta) => at += delta,
                (2, FRAME_POINTER) => row.saved = program.number()?,
                (3, FRAME_POINTER) => row.saved = 0,
                (2, _) | (0, 0x2e) => _ = program.number()?,
                (3, _) | (0, 0) => {}
                (0, width @ 2..=4) => at += program.fixed(1 << (width - 2))?,
                (0, 0x0a) => remembered = [row, remembered[0], remembered[1], remembered[2]],
                (0, 0x0b) => (row, remembered) = (remembered[0], [remembered[1], remembered[2], remembered[3], row]),
                (0, 0x0c) => (row.register, row.offset) = (program.number()?, program.number()?),
                (0, 0x0d) => row.register = program.number()?,
                (0, 0x0e) => row.offset = program.number()?,
                _ => return None,
            }
        }
    }
    Some(row)
}
