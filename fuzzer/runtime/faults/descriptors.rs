//! What each of a run's descriptors is, and what has happened to it.

use crate::abi::faults::{fault, matches_path};
use crate::abi::path;
use crate::arch::layout::Status;
use crate::arch::nr;
use crate::sys::{self, AT_FDCWD};
use crate::{engine, fault_log, traps};

/// Descriptors from this number on get no faults.
const MAX_DESCRIPTORS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Class {
    #[default]
    Unknown,
    Closed,
    /// A descriptor that gets no faults, such as a pipe, a device, an eventfd, a file in `/proc`, or a socket that
    /// outlives the run.
    Other,
    File,
    /// It is treated as a file, because the user may send it to one.
    StandardOutput,
    StandardError,
    Stream,
    Datagram,
}

/// The state of a socket's connection.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum Link {
    #[default]
    Sound,
    /// The `connect` is to fail with this error, which the program has not been told yet.
    Failing(i32),
    Dead,
    /// Each transfer moves at most this many bytes.
    Trickling(u32),
    /// The second datagram in the queue has been delivered before the first.
    Overtaken,
}

#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    pub class: Class,
    pub link: Link,
    /// The run opened the descriptor.
    pub is_own: bool,
    /// The user's patterns keep faults away from the file.
    pub is_spared: bool,
    pub is_input: bool,
    /// The file has been written to since it was last synced.
    pub is_dirty: bool,
    /// A `connect` is under way, or done.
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
    /// The entry that is used for any descriptor that is out of range.
    other: Descriptor,
    /// The devices of `/proc` and `/sys`.
    kernel_devices: [Option<u64>; 2],
}

/// Asks as the target would, and not the kernel directly, because the kernel may not know of a rewound run's input.
pub fn status_of(number: i32) -> Option<Status> {
    let mut status = Status::default();
    // SAFETY: `Status` has the layout of the kernel's `stat`.
    (unsafe { traps::call(nr::FSTAT, &[number as usize, (&raw mut status).addr(), 0, 0, 0, 0]) } == 0).then_some(status)
}

/// Whether the user's patterns keep faults away from this path.
pub fn is_spared(name: &[u8]) -> bool {
    let any = |tag| engine::paths(tag).any(|pattern| matches_path(pattern.to_bytes(), name));
    any(path::SPARED) || engine::paths(path::FAULTED).next().is_some() && !any(path::FAULTED)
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

    /// What is known of a descriptor so far.
    pub fn entry(&mut self, number: i32) -> &mut Descriptor {
        self.other = Descriptor { class: Class::Other, ..Descriptor::default() };
        let Some(descriptor) = self.all.get_mut(number as usize) else { return &mut self.other };
        self.used_below = self.used_below.max(number as usize + 1);
        descriptor
    }

    /// Like [`Self::entry`], but first finds out what the descriptor is, if that is not known.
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
            is_input: fault_log::is_backdated(&status),
            ..Descriptor::default()
        })
    }
}
