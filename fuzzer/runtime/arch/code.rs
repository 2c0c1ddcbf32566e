//! Builds the machine code that the runtime patches into a target. Nothing here writes to the target's code.

use super::gate::SYSCALL_LEN;
use super::nr;
use super::prologue::{self, FILLER, JUMP_LEN, MAX_READ, MAX_WRITTEN, jump};

pub const FAR_JUMP_LEN: usize = 12;
/// How far a stub may be from the code that jumps to it. It leaves room for the operands of moved instructions.
pub const REACH: usize = 1 << 30;

const STUB_HEAD_LEN: usize = 32;

fn fill<'a>(room: &mut [u8], parts: impl IntoIterator<Item = &'a [u8]>) {
    room.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, from)| *to = *from);
}

/// A jump that reaches any address. It is for the start of a function, where `rax` is free.
pub fn far_jump(to: usize) -> [u8; FAR_JUMP_LEN] {
    let mut code = [0; _];
    // mov rax, to; jmp rax
    fill(&mut code, [&[0x48, 0xb8][..], &to.to_le_bytes(), &[0xff, 0xe0]]);
    code
}

/// The code that hooks a function, and keeps the original callable.
pub struct Hook {
    /// Jumps to the hook's entry. It also holds the instructions that were moved from the function's start.
    pub stub: [u8; Self::STUB_LEN],
    start: [u8; MAX_READ],
    start_len: usize,
}

impl Hook {
    pub const STUB_LEN: usize = STUB_HEAD_LEN + MAX_WRITTEN;

    /// `stub` is where the stub will be, and `entry` is a function whose body is `enter_hook!`. Returns `None` if the
    /// function starts with an instruction that cannot be moved.
    ///
    /// # Safety
    /// `function` must be the address of a function in a loaded object.
    pub unsafe fn new(function: usize, stub: usize, index: usize, entry: usize) -> Option<Self> {
        // SAFETY: more code or padding follows every function.
        let original = unsafe { &*(function as *const [u8; MAX_READ]) };
        let (start_len, moved) = prologue::relocate(original, function, stub + STUB_HEAD_LEN)?;
        let head: [&[u8]; _] = [
            &[0x4c, 0x8d, 0x15, STUB_HEAD_LEN as u8 - 7, 0, 0, 0], // lea r10, moved
            &[0x41, 0xbb],                                         // mov r11d, index
            &(index as u32).to_le_bytes(),
            &[0xff, 0x25, 0, 0, 0, 0], // jmp [rip]
            &entry.to_le_bytes(),
        ];
        let mut hook = Self { stub: [FILLER; _], start: [FILLER; _], start_len };
        fill(&mut hook.stub, head);
        hook.stub[STUB_HEAD_LEN..].copy_from_slice(&moved);
        hook.start[..JUMP_LEN].copy_from_slice(&jump(function, stub)?);
        Some(hook)
    }

    /// The bytes that replace the start of the function.
    pub fn start(&self) -> &[u8] {
        &self.start[..self.start_len]
    }
}

/// A patch that sends one system call instruction through a trampoline.
pub struct CallPatch {
    /// Where `jump` has to be written.
    pub address: usize,
    pub jump: [u8; JUMP_LEN],
    /// Where the code that followed the system call now starts.
    pub after_call: usize,
}

impl CallPatch {
    /// No trampoline is shorter than this.
    pub const MIN_TRAMPOLINE_LEN: usize = 32;

    /// Takes a trampoline from the front of `room`, and makes it call `entry` with the kernel's registers. Returns `None`
    /// if the instructions around the call are unfamiliar, or if `room` is used up or too far away.
    ///
    /// # Safety
    /// `site` must be the address of a system call instruction in a loaded object.
    pub unsafe fn new(site: usize, number: usize, entry: usize, room: &mut &mut [u8]) -> Option<Self> {
        const CLEAR_EAX: [u8; 2] = [0x31, 0xc0];
        const COMPARE_RESULT: [u8; 6] = [0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
        let [a, b, c, d] = (number as u32).to_le_bytes();
        let load_number = [0xb8, a, b, c, d];
        // SAFETY: a system call is never at the very start or end of an object's code.
        let (before, after) = unsafe {
            (((site - JUMP_LEN) as *const [u8; JUMP_LEN]).read(), ((site + SYSCALL_LEN) as *const [u8; 6]).read())
        };
        // The jump replaces the instruction that loads the call's number. For `read` that instruction is too short, so
        // the jump also covers the call and the comparison after it.
        let (address, moved): (usize, &[u8]) = if before == load_number {
            (site - JUMP_LEN, &[])
        } else if number == nr::READ && before.ends_with(&CLEAR_EAX) && after == COMPARE_RESULT {
            (site - CLEAR_EAX.len(), &COMPARE_RESULT)
        } else {
            return None;
        };
        let call: [&[u8]; _] = [
            &[0x48, 0x8d, 0x64, 0x24, 0x80], // lea rsp, [rsp - 128], to spare the red zone
            &load_number,
            &[0x49, 0xbb], // mov r11, entry
            &entry.to_le_bytes(),
            &[0x41, 0xff, 0xd3],                      // call r11
            &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0], // lea rsp, [rsp + 128]
        ];
        let call_len: usize = call.iter().map(|part| part.len()).sum();
        let trampoline = room.split_off_mut(..call_len + moved.len() + JUMP_LEN)?;
        let start = trampoline.as_ptr().addr();
        let back = jump(start + call_len + moved.len(), site + SYSCALL_LEN + moved.len())?;
        fill(trampoline, call.into_iter().chain([moved, &back]));
        Some(Self { address, jump: jump(address, start)?, after_call: start + call_len })
    }
}
