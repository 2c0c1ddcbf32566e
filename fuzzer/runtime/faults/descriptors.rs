//! What each of a run's descriptors is, and what has happened to it.

use super::hooks::Hooked;
use super::with_run;
use crate::abi::faults::{self, fault};
use crate::abi::path;
use crate::sys::{self, AT_FDCWD, Status, nr};
use crate::{intercept, repeatable, session};

/// Those above this are left alone.
const MAX_DESCRIPTORS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Class {
    #[default]
    Unknown,
    Closed,
    /// Such as a pipe, a device, an eventfd, a file in `/proc`, or a socket that outlives the run.
    Other,
    File,
    /// It stands for a file that the user sends it to.
    StandardOutput,
    StandardError,
    Stream,
    Datagram,
}

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Link {
    #[default]
    Sound,
    /// Its `connect` fails, and has yet to say so with this error.
    Failing(i32),
    Dead,
    /// It moves this many bytes at a time.
    Trickling(u32),
    /// The second datagram in its queue has been delivered before the first.
    Overtaken,
}

#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    pub class: Class,
    pub link: Link,
    /// The run opened it.
    pub is_own: bool,
    /// The user keeps faults from its path.
    pub is_spared: bool,
    pub is_input: bool,
    /// It has been written to since it was last synced.
    pub is_dirty: bool,
    /// Its `connect` is under way, or done.
    pub is_dialled: bool,
    pub is_edge_triggered: bool,
}

impl Descriptor {
    pub fn can_fail_as_file(&self) -> bool {
        matches!(self.class, Class::File | Class::StandardOutput) && !self.is_spared
    }

    /// [`fault`] flags.
    pub fn flags(&self) -> u16 {
        let when = |condition, flag| if condition { flag } else { 0 };
        when(self.is_input, fault::ON_INPUT) | when(self.class == Class::StandardOutput, fault::ON_STANDARD_OUTPUT)
    }
}

pub struct Descriptors {
    all: [Descriptor; MAX_DESCRIPTORS],
    used_below: usize,
    /// Stands in for any that is out of range.
    other: Descriptor,
    kernel_devices: [Option<u64>; 2],
}

/// Goes the way of the target's own calls, since the kernel may not know of a rewound run's input.
pub fn status_of(number: i32) -> Option<Status> {
    let mut status = Status::default();
    // SAFETY: `Status` has the layout of the kernel's `stat`.
    (unsafe { intercept::call(nr::FSTAT, &[number as usize, (&raw mut status).addr(), 0, 0, 0, 0]) } == 0)
        .then_some(status)
}

/// The input and the copies of the user's files are backdated until something writes to them.
pub fn is_backdated(status: &Status) -> bool {
    status.is_file() && [0, repeatable::EPOCH_SECONDS].contains(&status.modified[0])
}

pub fn is_spared(name: &[u8]) -> bool {
    let any = |tag| session::paths(tag).any(|pattern| faults::matches_path(pattern.to_bytes(), name));
    any(path::SPARED) || session::paths(path::FAULTED).next().is_some() && !any(path::FAULTED)
}

impl Descriptors {
    pub fn new() -> Self {
        let kernel_devices =
            [c"/proc/self", c"/sys/kernel"].map(|path| sys::status(AT_FDCWD, path).map(|status| status.device));
        Self { all: [Descriptor::default(); _], used_below: 0, other: Descriptor::default(), kernel_devices }
    }

    pub fn begin(&mut self) {
        self.all[..core::mem::take(&mut self.used_below)].fill(Descriptor::default());
    }

    pub fn has_open(&self) -> bool {
        self.all[..self.used_below].iter().any(|descriptor| descriptor.is_own)
    }

    /// As it is known, without looking.
    pub fn entry(&mut self, number: i32) -> &mut Descriptor {
        self.other = Descriptor { class: Class::Other, ..Descriptor::default() };
        let Some(descriptor) = self.all.get_mut(number as usize) else { return &mut self.other };
        self.used_below = self.used_below.max(number as usize + 1);
        descriptor
    }

    pub fn get(&mut self, number: i32) -> &mut Descriptor {
        let of = |class, is_spared| Some(Descriptor { class, is_spared, ..Descriptor::default() });
        let known = match (self.entry(number).class, number) {
            (Class::Unknown, 1) => of(Class::StandardOutput, is_spared(b"/dev/stdout")),
            (_, 2) => of(Class::StandardError, true),
            (Class::Unknown | Class::Closed, 0) => self.look_at(number, crate::abi::INPUT_NAME.as_bytes()),
            (Class::Unknown | Class::Closed, _) => self.look_at(number, b""),
            _ => None,
        };
        let descriptor = self.entry(number);
        *descriptor = known.unwrap_or(*descriptor);
        descriptor
    }

    pub fn note_opened(&mut self, number: i32, name: &[u8]) {
        *self.entry(number) = Descriptor { is_own: true, ..self.look_at(number, name).unwrap_or_default() };
    }

    fn look_at(&self, number: i32, name: &[u8]) -> Option<Descriptor> {
        let status = status_of(number)?;
        let is_on_a_disk =
            (status.is_file() || status.is_folder()) && !self.kernel_devices.contains(&Some(status.device));
        Some(Descriptor {
            class: if is_on_a_disk { Class::File } else { Class::Other },
            is_spared: is_spared(name),
            is_input: is_backdated(&status),
            ..Descriptor::default()
        })
    }
}

pub fn duplicate(call: &Hooked) -> isize {
    let result = call.pass_narrow();
    if result >= 0 {
        with_run(|run| *run.descriptors.entry(result as i32) = *run.descriptors.get(call.descriptor()));
    }
    result
}
