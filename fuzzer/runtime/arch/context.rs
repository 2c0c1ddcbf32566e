//! The registers of interrupted code, as a signal handler receives them.

use super::gate::{Arguments, SYSCALL_LEN};

/// How many words of registers the kernel saves.
pub const REGISTERS: usize = 23;

/// The indices of rdi, rsi, rdx, r10, r8 and r9, which hold a system call's arguments.
const ARGUMENTS: [usize; 6] = [8, 9, 12, 2, 0, 1];
const RAX: usize = 13;
const RSP: usize = 15;
const RIP: usize = 16;
const ERROR_CODE: usize = 19;
const TRAP_NUMBER: usize = 20;

/// The start of `ucontext_t`. The interrupted code goes on with whatever this holds when the handler returns.
#[repr(C)]
pub struct Context {
    head: [usize; 5],
    registers: [usize; REGISTERS],
    floating_point: [usize; 9],
    /// The signal mask.
    pub mask: u64,
}

/// What an instruction was doing when it caused a page fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    Jump,
}

impl Context {
    pub fn registers(&self) -> [usize; REGISTERS] {
        self.registers
    }

    pub fn instruction_pointer(&self) -> usize {
        self.registers[RIP]
    }

    pub fn stack_pointer(&self) -> usize {
        self.registers[RSP]
    }

    /// The kind of access, if the processor's last exception was a page fault.
    pub fn page_fault(&self) -> Option<Access> {
        const PAGE_FAULT: usize = 14;
        const WRITE: usize = 2;
        const FETCH: usize = 16;
        (self.registers[TRAP_NUMBER] == PAGE_FAULT).then(|| match self.registers[ERROR_CODE] {
            code if code & FETCH != 0 => Access::Jump,
            code if code & WRITE != 0 => Access::Write,
            _ => Access::Read,
        })
    }

    /// For a system call that has trapped: its number, its arguments and the address of its instruction.
    pub fn system_call(&self) -> (usize, Arguments, usize) {
        (self.registers[RAX], ARGUMENTS.map(|index| self.registers[index]), self.registers[RIP] - SYSCALL_LEN)
    }

    /// Gives a system call that has trapped its result.
    ///
    /// # Safety
    /// The call's effects must match the result.
    pub unsafe fn set_result(&mut self, result: isize) {
        self.registers[RAX] = result as usize;
    }

    /// Makes the interrupted code go on at another address.
    ///
    /// # Safety
    /// The code at `address` must be a correct way to go on with these registers.
    pub unsafe fn jump_to(&mut self, address: usize) {
        self.registers[RIP] = address;
    }

    /// Undoes a call that has just been made while `work` runs, so that an unwinder starts at the call instruction.
    /// `work` gets an address inside that instruction.
    ///
    /// # Safety
    /// The stack pointer must be readable.
    pub unsafe fn at_caller(&mut self, work: impl FnOnce(usize)) {
        let saved = self.registers;
        // SAFETY: passed on to the caller.
        self.registers[RIP] = unsafe { (saved[RSP] as *const usize).read() }.wrapping_sub(1);
        self.registers[RSP] += size_of::<usize>();
        // The unwinder reads the registers through the signal frame, which the compiler cannot see.
        work(core::hint::black_box(&mut *self).registers[RIP]);
        self.registers = saved;
    }
}
