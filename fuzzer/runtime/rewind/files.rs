//! A run's descriptors. The input is served from memory and output is thrown away, without any system call.
//!
//! Before any call that could tell the difference, the input is made a real file.

use super::stop::{Served, Stop};
use crate::abi::{MAX_INPUT, PAGE, batch, path, setup};
use crate::arch::layout::Status;
use crate::arch::layout::USER_END;
use crate::arch::{Arguments, nr, syscall};
use crate::sys::{
    self, AT_FDCWD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_SETFD, File, List, O_CLOEXEC, O_DIRECTORY, O_LARGEFILE,
    O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, PROT_NONE, SEEK_CUR, SEEK_SET, TCGETS,
};
use crate::{engine, input_file, redirect, repeatable, scratch};
use core::ffi::CStr;

/// A run that uses a descriptor from this number on escapes.
pub const MAX_DESCRIPTORS: usize = 128;
/// The runtime keeps its own descriptors from this number on.
const SPARE: i32 = 500;
const MAX_EARLY_OUTPUT: usize = 1 << 16;
const MAX_OPEN_INPUTS: usize = 4;
const MAX_HELD: usize = 8;
/// The flags of the input that `F_GETFL` gives back. It always adds `O_LARGEFILE`.
const STATUS_FLAGS: usize = O_NONBLOCK | O_NOFOLLOW;
const EBADF: isize = -9;
const EINVAL: isize = -22;
const ENOTTY: isize = -25;

#[derive(Clone, Copy, PartialEq)]
pub enum Descriptor {
    Closed,
    /// The input, which the kernel knows nothing of. The number is an index into `offsets` and `flags`.
    Input(usize),
    /// Standard input, output or error, as it was at the start.
    Standard,
    /// A descriptor that the run has opened.
    Own,
    /// A descriptor that was open before `main`, whose state cannot be put back.
    Inherited,
}

/// A file that was open at the checkpoint.
struct Held {
    number: usize,
    copy: File,
    offset: isize,
    /// `O_CLOEXEC`, or 0.
    flags: usize,
}

pub struct Files {
    at_start: [Descriptor; MAX_DESCRIPTORS],
    now: [Descriptor; MAX_DESCRIPTORS],
    /// No descriptor from this number on has changed.
    changed_below: usize,
    /// Copies of the original standard descriptors.
    spares: [Option<File>; 3],
    held: [Option<Held>; MAX_HELD],
    /// For each standard descriptor, whether the kernel no longer has the original there.
    moved_standard: [bool; 3],
    input: &'static [u8],
    input_path: &'static CStr,
    input_status: Status,
    output_status: Status,
    offsets: [usize; MAX_OPEN_INPUTS],
    /// The flags with which each open input was opened.
    flags: [usize; MAX_OPEN_INPUTS],
    opened_inputs: usize,
    /// Where a mapping of the input goes. It ends at a page that cannot be read.
    window: &'static mut [u8],
    is_mapped: bool,
    /// The input has been written to a real file.
    is_real: bool,
    discards_output: bool,
    /// What was printed before the checkpoint, if output is kept. Each run prints it again, as a new process would.
    early_output: List<u8>,
    is_early: bool,
}

/// Copies a descriptor to a number that is out of the program's way.
pub fn set_aside(descriptor: i32) -> Option<File> {
    // SAFETY: takes no pointer.
    let copy = unsafe { syscall!(nr::FCNTL, descriptor, F_DUPFD_CLOEXEC, SPARE) };
    (copy >= 0).then(|| File(copy as i32))
}

impl Files {
    pub fn new() -> Option<Self> {
        let mut at_start = [Descriptor::Closed; MAX_DESCRIPTORS];
        let listing = File::open(AT_FDCWD, c"/proc/self/fd", O_DIRECTORY)?;
        listing.each_entry(|name, _, _| {
            let number = name
                .to_str()
                .ok()
                .and_then(|name| name.parse::<usize>().ok())
                .filter(|&number| number != listing.0 as usize);
            if let Some(descriptor) = number.and_then(|number| at_start.get_mut(number)) {
                *descriptor = Descriptor::Inherited;
            }
        });
        drop(listing);
        let spares = [0, 1, 2].map(set_aside);
        at_start[..3].fill(Descriptor::Standard);
        if engine::set_up_with(setup::STANDARD_INPUT) {
            at_start[0] = Descriptor::Input(0);
        }
        let input_path = engine::path(path::INPUT);
        let input_status =
            File::create(input_path).inspect(|file| file.backdate(repeatable::EPOCH_SECONDS))?.status()?;
        sys::unlink(AT_FDCWD, input_path, false);
        let (window, guard) = sys::allocate(MAX_INPUT + PAGE).split_at_mut(MAX_INPUT);
        // SAFETY: the page is the runtime's own.
        unsafe { syscall!(nr::MPROTECT, guard.as_ptr(), PAGE, PROT_NONE) };
        spares.iter().all(Option::is_some).then_some(Self {
            at_start,
            now: at_start,
            changed_below: 0,
            spares,
            held: [const { None }; _],
            moved_standard: [false; 3],
            input: &[],
            input_path,
            input_status,
            output_status: sys::status_of(1)?,
            offsets: [0; _],
            flags: [0; _],
            opened_inputs: 1,
            window,
            is_mapped: false,
            is_real: false,
            discards_output: !engine::batch_has(batch::CAPTURE),
            early_output: List::new(MAX_EARLY_OUTPUT),
            is_early: true,
        })
    }

    pub fn begin_run(&mut self, input: &'static [u8]) {
        self.input = input;
        if self.is_early {
            self.early_output.clear();
        }
        sys::write(1, &self.early_output);
    }

    /// Makes what has been printed, and the files that are open for reading, part of the checkpoint. Returns false if
    /// anything else has changed.
    pub fn keep(&mut self) -> bool {
        let changed = || (0..self.changed_below).filter(|&number| self.now[number] != self.at_start[number]);
        if self.is_real || self.early_output.is_full() || changed().count() > MAX_HELD {
            return false;
        }
        let mut held = [const { None }; MAX_HELD];
        for (number, held) in changed().zip(&mut held) {
            // SAFETY: takes no pointer.
            let (offset, closes) =
                unsafe { (syscall!(nr::LSEEK, number, 0, SEEK_CUR), syscall!(nr::FCNTL, number, F_GETFD)) };
            let flags = if closes == 1 { O_CLOEXEC } else { 0 };
            let is_file = self.now[number] == Descriptor::Own && number > 2 && offset >= 0;
            *held = set_aside(number as i32).filter(|_| is_file).map(|copy| Held { number, copy, offset, flags });
            if held.is_none() {
                return false;
            }
        }
        (self.held, self.at_start, self.is_early) = (held, self.now, false);
        true
    }

    pub fn get(&self, descriptor: usize) -> Descriptor {
        match descriptor as i32 {
            ..0 => Descriptor::Closed,
            number => self.now.get(number as usize).copied().unwrap_or(Descriptor::Inherited),
        }
    }

    fn set(&mut self, number: usize, descriptor: Descriptor) {
        self.now[number] = descriptor;
        self.changed_below = self.changed_below.max(number + 1);
    }

    /// Records a descriptor that the kernel has given the run. Returns false if its number is too high to record.
    pub fn add(&mut self, number: usize) -> bool {
        if number < MAX_DESCRIPTORS {
            self.set(number, Descriptor::Own);
            self.moved_standard.get_mut(number).into_iter().for_each(|moved| *moved = true);
        }
        number < MAX_DESCRIPTORS
    }

    /// Makes a call that returns a new descriptor, and records the descriptor.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn create(&mut self, number: usize, arguments: &Arguments) -> Served {
        if !self.agrees_with_kernel() {
            self.make_real();
        }
        // SAFETY: passed on to the caller.
        let result = unsafe { redirect::call(number, arguments) };
        if result < 0 || self.add(result as usize) { Ok(result) } else { Err(Stop::EscapeAfter(result)) }
    }

    pub fn is_input(&self, path: &CStr) -> bool {
        !self.is_real && path == self.input_path
    }

    /// Whether the kernel would give the next descriptor the number that the program expects.
    pub fn agrees_with_kernel(&self) -> bool {
        let differs = |(number, descriptor): (usize, &Descriptor)| match descriptor {
            Descriptor::Input(_) => number > 2,
            Descriptor::Closed => number <= 2,
            _ => false,
        };
        self.is_real || !self.now[..self.changed_below].iter().enumerate().any(differs)
    }

    pub fn open_input(&mut self, flags: usize) -> Option<isize> {
        if flags & !(O_CLOEXEC | STATUS_FLAGS | O_LARGEFILE | O_NOCTTY) != 0 {
            return None;
        }
        let number = self.now.iter().position(|&descriptor| descriptor == Descriptor::Closed)?;
        *self.offsets.get_mut(self.opened_inputs)? = 0;
        self.flags[self.opened_inputs] = flags;
        self.set(number, Descriptor::Input(self.opened_inputs));
        self.opened_inputs += 1;
        Some(number as isize)
    }

    pub fn status_of(&self, descriptor: Descriptor) -> Status {
        if descriptor == Descriptor::Standard {
            self.output_status
        } else {
            self.input_status.with_size(self.input.len())
        }
    }

    /// Answers a call on a descriptor from memory, if that is possible.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn serve(&mut self, number: usize, &[descriptor, a, b, c, ..]: &Arguments) -> Option<isize> {
        let is_discarded = self.discards_output && descriptor != 0;
        match (self.get(descriptor), number) {
            (Descriptor::Closed, _) => Some(EBADF),
            (Descriptor::Input(_) | Descriptor::Standard, nr::CLOSE) if !self.is_real => {
                self.set(descriptor, Descriptor::Closed);
                Some(0)
            }
            (Descriptor::Standard | Descriptor::Own, nr::CLOSE) => {
                self.add(descriptor);
                self.set(descriptor, Descriptor::Closed);
                // SAFETY: the target's own call.
                Some(unsafe { syscall!(nr::CLOSE, descriptor) })
            }
            (Descriptor::Standard, nr::WRITE) if is_discarded => Some(b as isize),
            (Descriptor::Standard, nr::WRITE) if self.is_early && a >= PAGE => {
                // SAFETY: the target passed this many bytes.
                let _ = (0..b).all(|index| self.early_output.push(unsafe { (a as *const u8).add(index).read() }));
                None
            }
            (Descriptor::Input(_) | Descriptor::Standard, nr::IOCTL) if a as u32 == TCGETS => Some(ENOTTY),
            (Descriptor::Input(_), nr::FADVISE64) => Some(0),
            (Descriptor::Input(index), nr::FCNTL) => match a as u32 {
                F_GETFD => Some(isize::from(self.flags[index] & O_CLOEXEC != 0)),
                F_GETFL => Some((self.flags[index] & STATUS_FLAGS | O_LARGEFILE) as isize),
                F_SETFD => {
                    self.flags[index] = self.flags[index] & !O_CLOEXEC | ((b & 1) * O_CLOEXEC);
                    Some(0)
                }
                _ => None,
            },
            (Descriptor::Input(index), nr::READ) => {
                // SAFETY: passed on to the caller.
                let count = unsafe { self.read(self.offsets[index], a, b) }?;
                self.offsets[index] += count;
                Some(count as isize)
            }
            // SAFETY: passed on to the caller.
            (Descriptor::Input(_), nr::PREAD64) if c as isize >= 0 => Some(unsafe { self.read(c, a, b) }? as isize),
            (Descriptor::Input(index), nr::LSEEK) => {
                let from = *[0, self.offsets[index], self.input.len()].get(b as u32 as usize)?;
                let offset = (from as isize).checked_add(a as isize).filter(|&offset| offset >= 0);
                self.offsets[index] = offset.map_or(self.offsets[index], |offset| offset as usize);
                Some(offset.unwrap_or(EINVAL))
            }
            _ => None,
        }
    }

    /// Copies from the input, and returns how many bytes were copied.
    ///
    /// # Safety
    /// `buffer` must have room for `room` bytes, unless it is plainly not an address.
    unsafe fn read(&self, offset: usize, buffer: usize, room: usize) -> Option<usize> {
        // A bad address is left to the kernel, which fails the call where a copy would crash.
        if buffer < PAGE || buffer.checked_add(room)? >= USER_END {
            return None;
        }
        let rest = self.input.get(offset..).unwrap_or_default();
        let count = rest.len().min(room);
        // SAFETY: the target passed room for this many bytes.
        unsafe { (buffer as *mut u8).copy_from_nonoverlapping(rest.as_ptr(), count) };
        Some(count)
    }

    /// Serves a private or read-only mapping of the whole input, once in each run. Returns its address.
    pub fn map_input(&mut self, len: usize) -> Option<isize> {
        let pages = self.input.len().next_multiple_of(PAGE);
        if self.is_mapped || len == 0 || len.checked_next_multiple_of(PAGE)? != pages {
            return None;
        }
        self.is_mapped = true;
        let (copy, rest) = self.window[MAX_INPUT - pages..].split_at_mut(self.input.len());
        copy.copy_from_slice(self.input);
        rest.fill(0);
        Some(copy.as_ptr() as isize)
    }

    pub fn is_in_window(&self, address: usize) -> bool {
        self.window.as_ptr_range().contains(&(address as *const u8))
    }

    /// Makes the kernel's state what the program believes it to be.
    pub fn make_real(&mut self) {
        if core::mem::replace(&mut self.is_real, true) {
            return;
        }
        input_file::write(self.input);
        for number in 0..self.changed_below.max(3) {
            match self.now[number] {
                Descriptor::Input(index) => {
                    if let Some(file) = File::open(AT_FDCWD, self.input_path, self.flags[index]) {
                        // SAFETY: takes no pointer.
                        unsafe { syscall!(nr::LSEEK, file.0, self.offsets[index], SEEK_SET) };
                        file.install(&[number as i32]);
                        if self.flags[index] & O_CLOEXEC != 0 {
                            // SAFETY: takes no pointer.
                            unsafe { syscall!(nr::FCNTL, number, F_SETFD, 1) };
                        }
                    }
                    self.add(number);
                }
                Descriptor::Closed if number < 3 => {
                    drop(File(number as i32));
                    self.moved_standard[number] = true;
                }
                _ => {}
            }
        }
    }

    /// Makes the input real and closes the runtime's own descriptors, for a run that escapes.
    pub fn release(&mut self) {
        self.make_real();
        (self.spares, self.held) = ([const { None }; _], [const { None }; _]);
    }

    pub fn restore(&mut self) {
        for number in (0..self.changed_below).filter(|&number| self.now[number] == Descriptor::Own) {
            drop(File(number as i32));
        }
        for (number, spare) in
            self.spares.iter().flatten().enumerate().filter(|&(number, _)| self.moved_standard[number])
        {
            // SAFETY: takes no pointer.
            unsafe { syscall!(nr::DUP2, spare.0, number) };
        }
        for Held { number, copy, offset, flags } in self.held.iter().flatten() {
            // SAFETY: takes no pointer.
            unsafe {
                syscall!(nr::DUP3, copy.0, *number, *flags);
                syscall!(nr::LSEEK, *number, *offset, SEEK_SET);
            }
        }
        if self.is_real {
            scratch::tidy();
        }
        self.now[..self.changed_below].copy_from_slice(&self.at_start[..self.changed_below]);
        (self.changed_below, self.moved_standard, self.is_mapped, self.is_real) = (0, [false; 3], false, false);
        (self.offsets[0], self.flags[0], self.opened_inputs) = (0, 0, 1);
    }
}
