//! Raw system calls, memory primitives and optional symbols. None of it touches `errno` or a sanitizer's interceptors.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::sync::atomic::AtomicU32;

pub mod nr {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const LSEEK: usize = 8;
    pub const MMAP: usize = 9;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const MREMAP: usize = 25;
    pub const MADVISE: usize = 28;
    pub const DUP2: usize = 33;
    pub const GETPID: usize = 39;
    pub const SENDFILE: usize = 40;
    pub const WAIT4: usize = 61;
    pub const KILL: usize = 62;
    pub const READLINK: usize = 89;
    pub const GETRUSAGE: usize = 98;
    pub const SETPGID: usize = 109;
    pub const SIGALTSTACK: usize = 131;
    pub const PERSONALITY: usize = 135;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const GETDENTS64: usize = 217;
    pub const EXIT_GROUP: usize = 231;
    pub const TGKILL: usize = 234;
    pub const OPENAT: usize = 257;
    pub const NEWFSTATAT: usize = 262;
    pub const UNLINKAT: usize = 263;
    pub const FCHMODAT: usize = 268;
    pub const UTIMENSAT: usize = 280;
    pub const SECCOMP: usize = 317;
}

pub const AT_FDCWD: i32 = -100;
pub const O_WRONLY: usize = 1;
pub const O_CREAT: usize = 0o100;
pub const O_EXCL: usize = 0o200;
pub const O_DIRECTORY: usize = 0o200000;
pub const O_NOFOLLOW: usize = 0o400000;
pub const EINTR: isize = -4;

/// Makes a system call. Evaluates to its result, which is a negated error number on failure.
macro_rules! syscall {
    ($number:expr $(, $argument:expr)*) => {
        $crate::sys::call($number, &[$($argument as usize),*])
    };
}

/// The function with this name, if the program has one.
macro_rules! optional {
    ($name:literal as $type:ty) => {{
        let address: usize;
        // SAFETY: a weak symbol's entry in the offset table is its address or null, and the caller names its type.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            core::mem::transmute::<usize, Option<$type>>(address)
        }
    }};
}

/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: usize, arguments: &[usize]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: passed on to the caller.
    unsafe { gate(argument(0), argument(1), argument(2), argument(3), argument(4), argument(5), number) }
}

/// Holds the runtime's only `syscall` instruction, so that a filter can tell its calls from the target's.
#[unsafe(naked)]
unsafe extern "C" fn gate(_: usize, _: usize, _: usize, _: usize, _: usize, _: usize, number: usize) -> isize {
    naked_asm!(".cfi_startproc", "mov rax, [rsp + 8]", "mov r10, rcx", "syscall", "ret", ".cfi_endproc")
}

/// The instruction pointer that the kernel sees for each of the runtime's calls.
pub fn gate_address() -> usize {
    const BYTES_TO_RETURN: usize = 10;
    gate as *const () as usize + BYTES_TO_RETURN
}

// The compiler calls these for copies and comparisons. The target's own may be instrumented or intercepted.
global_asm!(
    ".text",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memmove: mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy",
    "    mov rax, rdi",
    "2:  mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 2b; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "bcmp: memcmp: xor eax, eax",
    "3:  test rdx, rdx; jz 4f",
    "    movzx eax, byte ptr [rdi]; movzx ecx, byte ptr [rsi]; inc rdi; inc rsi; dec rdx; sub eax, ecx; jz 3b",
    "4:  ret",
    "strlen: mov rax, -1",
    "5:  inc rax; cmp byte ptr [rdi + rax], 0; jne 5b; ret",
);

/// A variable for the thread that runs the fork server or the batch loop.
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: see `get`.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// No other reference to the value may be used while this one is written through.
    #[allow(clippy::mut_from_ref, reason = "that is what the caller vouches for")]
    pub unsafe fn get(&self) -> &mut T {
        // SAFETY: passed on to the caller.
        unsafe { &mut *self.0.get() }
    }
}

/// An open file, closed when dropped.
pub struct File(pub i32);

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct Status {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    owners: [u32; 3],
    sizes: [u64; 4],
    pub accessed: [u64; 2],
    pub modified: [u64; 2],
    rest: [u64; 5],
}

impl File {
    pub fn open(folder: i32, path: &CStr, flags: usize) -> Option<Self> {
        // SAFETY: the path is a C string.
        let descriptor = unsafe { syscall!(nr::OPENAT, folder, path.as_ptr(), flags, 0o700) };
        (descriptor >= 0).then(|| Self(descriptor as i32))
    }

    pub fn create(path: &CStr) -> Option<Self> {
        Self::open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL)
    }

    /// Returns how many bytes were read: 0 at the end, or after an error.
    pub fn read(&self, into: &mut [u8]) -> usize {
        // SAFETY: the buffer is writable for its length.
        unsafe { syscall!(nr::READ, self.0, into.as_mut_ptr(), into.len()) }.max(0) as usize
    }

    pub fn size(&self) -> usize {
        // SAFETY: takes no pointer.
        unsafe { syscall!(nr::LSEEK, self.0, 0, 2) }.max(0) as usize
    }

    /// Sets both of the file's times to 1970, so that any later read or write shows.
    pub fn backdate(&self) {
        // SAFETY: two timespecs are passed.
        unsafe { syscall!(nr::UTIMENSAT, self.0, 0, [0u64; 4].as_ptr()) };
    }

    /// Puts the file at each of these descriptors, and nowhere else.
    pub fn install(self, descriptors: &[i32]) {
        for &descriptor in descriptors {
            // SAFETY: takes no pointer.
            unsafe { syscall!(nr::DUP2, self.0, descriptor) };
        }
        if descriptors.contains(&self.0) {
            core::mem::forget(self);
        }
    }

    /// Calls `visit` with the name, inode and folder-ness of each entry but `.` and `..`.
    pub fn each_entry(&self, mut visit: impl FnMut(&CStr, u64, bool)) {
        const DT_DIR: u8 = 4;
        let mut buffer = [0u8; 1024];
        loop {
            // SAFETY: the buffer is writable for its length.
            let len = unsafe { syscall!(nr::GETDENTS64, self.0, buffer.as_mut_ptr(), buffer.len()) };
            if len <= 0 {
                return;
            }
            let mut entries = &buffer[..len as usize];
            while let Some((head, rest)) = entries.split_first_chunk::<19>() {
                let name = CStr::from_bytes_until_nul(rest).unwrap_or_default();
                if name != c"." && name != c".." {
                    visit(name, little_endian(&head[..8]) as u64, head[18] == DT_DIR);
                }
                entries = &entries[little_endian(&head[16..18])..];
            }
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall!(nr::CLOSE, self.0) };
    }
}

pub fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// Does not follow a symbolic link.
pub fn status(folder: i32, path: &CStr) -> Option<Status> {
    let mut status = Status::default();
    // SAFETY: `Status` has the layout of the kernel's `stat`.
    (unsafe { syscall!(nr::NEWFSTATAT, folder, path.as_ptr(), &raw mut status, 0x100) } == 0).then_some(status)
}

pub fn unlink(folder: i32, path: &CStr, is_folder: bool) {
    // SAFETY: the path is a C string.
    unsafe { syscall!(nr::UNLINKAT, folder, path.as_ptr(), if is_folder { 0x200 } else { 0 }) };
}

pub fn write(descriptor: i32, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        // SAFETY: the bytes are readable for their length.
        match unsafe { syscall!(nr::WRITE, descriptor, bytes.as_ptr(), bytes.len()) } {
            EINTR => {}
            written if written > 0 => bytes = &bytes[written as usize..],
            _ => return false,
        }
    }
    true
}

fn map(len: usize, protection: usize, flags: usize, descriptor: i32) -> Option<&'static mut [u8]> {
    // SAFETY: the kernel picks an unused address, and nothing else refers to the new memory.
    unsafe {
        let address = syscall!(nr::MMAP, 0, len, protection, flags, descriptor, 0);
        (address > 0).then(|| core::slice::from_raw_parts_mut(address as *mut u8, len))
    }
}

/// Zeroed memory that takes no room until it is touched.
pub fn allocate(len: usize) -> &'static mut [u8] {
    const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
    map(len.max(1), 3, PRIVATE_ANONYMOUS_NORESERVE, -1).unwrap_or_else(|| fail(b"cannot map memory"))
}

pub fn map_shared(file: &File, len: usize) -> Option<*mut u8> {
    map(len, 3, 1, file.0).map(<[u8]>::as_mut_ptr)
}

pub fn map_file(file: &File) -> Option<&'static [u8]> {
    map(file.size(), 1, 2, file.0).map(|bytes| &*bytes)
}

/// Sleeps unless the futex has left `value`. May return early.
pub fn futex_wait(futex: &AtomicU32, value: u32) {
    // SAFETY: the futex is a live 32-bit word.
    unsafe { syscall!(nr::FUTEX, futex.as_ptr(), 0, value, 0) };
}

pub fn futex_wake(futex: &AtomicU32) {
    // SAFETY: the futex is a live 32-bit word.
    unsafe { syscall!(nr::FUTEX, futex.as_ptr(), 1, i32::MAX) };
}

/// The kernel's `rusage`.
#[repr(C)]
#[derive(Default)]
pub struct Usage {
    times: [u64; 4],
    peak_kilobytes: u64,
    rest: [u64; 13],
}

impl Usage {
    pub fn own() -> Self {
        let mut usage = Self::default();
        // SAFETY: `Usage` has the kernel's layout.
        unsafe { syscall!(nr::GETRUSAGE, 0, &raw mut usage) };
        usage
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_kilobytes * 1024
    }
}

/// Waits for a child, and returns its wait status.
pub fn wait_for(child: i32) -> (i32, Usage) {
    let (mut status, mut usage) = (0i32, Usage::default());
    // SAFETY: both pointers have the types that the kernel writes.
    while unsafe { syscall!(nr::WAIT4, child, &raw mut status, 0, &raw mut usage) } == EINTR {}
    (status, usage)
}

pub fn pid() -> i32 {
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::GETPID) as i32 }
}

pub fn exit(status: i32) -> ! {
    // SAFETY: takes no pointer, and does not return.
    unsafe {
        syscall!(nr::EXIT_GROUP, status);
        asm!("ud2", options(noreturn))
    }
}

pub fn fail(message: &[u8]) -> ! {
    for part in [b"squall: ", message, b"\n"] {
        write(2, part);
    }
    exit(2)
}
