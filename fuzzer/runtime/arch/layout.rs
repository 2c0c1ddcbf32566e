//! Structures and addresses that are laid out differently on other processors.

/// No address of a process is this high.
pub const USER_END: usize = 1 << 47;
/// Where the kernel puts position-independent executables, their heaps, libraries and stacks.
#[cfg(any(twin, clippy))]
pub const MAPPED_ADDRESSES: core::ops::Range<u64> = 0x5000_0000_0000..USER_END as u64;
/// AddressSanitizer keeps the state of the eight bytes at an address in the byte at `address / 8 + SHADOW_OFFSET`.
pub const SHADOW_OFFSET: usize = 0x7fff_8000;

/// The numbers of registers in the unwinding tables.
pub mod dwarf {
    pub const FRAME_POINTER: usize = 6;
    pub const STACK_POINTER: usize = 7;
    pub const RETURN_ADDRESS: usize = 16;
}

/// The kernel's `epoll_event`.
#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct EpollEvent {
    pub events: u32,
    pub data: u64,
}

/// The kernel's `stat`.
#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct Status {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    owners: [u32; 3],
    special_device: u64,
    pub size: usize,
    block_size: usize,
    blocks: usize,
    pub accessed: [u64; 2],
    pub modified: [u64; 2],
    rest: [u64; 5],
}

impl Status {
    pub fn is_file(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }

    pub fn is_device(&self) -> bool {
        self.mode & 0o170000 == 0o020000
    }

    pub fn is_folder(&self) -> bool {
        self.mode & 0o170000 == 0o040000
    }

    pub fn with_size(self, size: usize) -> Self {
        Self { size, blocks: size.next_multiple_of(crate::abi::PAGE) / 512, ..self }
    }
}
