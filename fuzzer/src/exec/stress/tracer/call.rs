//! A system call at which a thread has stopped, and the ways in which the tracer can change it.

use super::network::FollowUp;
use super::syscalls::{Lengths, Transfer, argument};
use crate::abi::ask;
use crate::exec::stress::power::Intent;
use crate::exec::stress::sites::Site;
use crate::sys::trace;
use anyhow::Result;
use libc::user_regs_struct;
use nix::unistd::Pid;
use std::sync::Arc;

/// A call that a thread is about to make, with the changes that the tracer has made to it so far.
pub struct EnteredCall {
    pub thread: Pid,
    pub registers: user_regs_struct,
    pub pending: Pending,
}

/// What the tracer has to do when a call returns.
#[derive(Default)]
pub struct Pending {
    /// The registers to put back. The kernel leaves a call's arguments as they were, and programs rely on that.
    pub registers: Option<user_regs_struct>,
    /// The words of memory to put back, each after its address.
    pub words: Vec<(u64, u64)>,
    /// The call returns this error if it has succeeded.
    pub error: Option<i32>,
    /// The call is made once more.
    pub repeats: bool,
    pub on_socket: Option<FollowUp>,
    /// The operation to record if the call has succeeded.
    pub intent: Option<(Intent, Arc<Site>)>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self { registers: None, error: None, repeats: false, on_socket: None, intent: None, words } if words.is_empty())
    }
}

impl EnteredCall {
    /// Whether this is no real system call, but the preloaded library asking whether a call of libc is to fail.
    pub fn is_question(&self) -> bool {
        self.registers.orig_rax as i64 == ask::CALL
    }

    /// Skips the call, and has it return this result.
    pub fn answer(&mut self, result: i64) {
        (self.registers.orig_rax, self.registers.rax) = (u64::MAX, result as u64);
    }

    pub fn fail(&mut self, error: i32) {
        self.answer(-i64::from(error));
    }

    pub fn is_answered(&self) -> bool {
        self.registers.orig_rax == u64::MAX
    }

    /// An argument to change. Its old value is put back when the call returns.
    pub fn argument(&mut self, index: usize) -> &mut u64 {
        self.pending.registers.get_or_insert(self.registers);
        argument(&mut self.registers, index)
    }

    pub fn flags(&self, transfer: &Transfer) -> i32 {
        transfer.flags_at.map_or(0, |at| *argument(&mut { self.registers }, at) as i32)
    }

    /// Changes a word of memory until the call returns.
    fn set_word(&mut self, address: u64, value: u64) -> Result<()> {
        self.pending.words.push((address, trace::word(self.thread, address)));
        Ok(trace::set_word(self.thread, address, value)?)
    }

    /// Makes a transfer move no more than `limit` bytes.
    pub fn shorten(&mut self, transfer: &Transfer, limit: usize) -> Result<()> {
        match &transfer.lengths {
            _ if transfer.len <= limit => {}
            Lengths::Argument(at) => *self.argument(*at) = limit as u64,
            Lengths::Pieces(start, lengths, count_at) => {
                let (mut left, mut last) = (limit as u64, 0);
                while lengths[last] < left {
                    (left, last) = (left - lengths[last], last + 1);
                }
                self.set_word(start + 16 * last as u64 + 8, left)?;
                match count_at {
                    Some(address) => self.set_word(*address, last as u64 + 1)?,
                    None => *self.argument(2) = last as u64 + 1,
                }
            }
        }
        Ok(())
    }
}
