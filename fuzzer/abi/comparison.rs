//! The operands of the comparisons that the twin logs.

use super::area::Plain;
use super::limits::MAX_OPERAND;

/// One entry of the comparison log.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// Where the comparison is in the code.
    pub site: u32,
    /// An [`operands`] value.
    pub operands: u16,
    pub left_len: u8,
    pub right_len: u8,
    /// Integers are little-endian.
    pub left: [u8; MAX_OPERAND],
    pub right: [u8; MAX_OPERAND],
}

pub mod operands {
    pub const INTEGERS: u16 = 0;
    /// Integers, of which the right is a constant.
    pub const CONSTANT: u16 = 1;
    pub const MEMORY: u16 = 2;
    pub const STRINGS: u16 = 3;
    /// The right side is looked for in the left.
    pub const SEARCH: u16 = 4;
}

impl Comparison {
    /// Operands longer than [`MAX_OPERAND`] are truncated.
    pub fn new(site: u32, operands: u16, left: &[u8], right: &[u8]) -> Self {
        let (left_len, right_len) = (left.len().min(MAX_OPERAND), right.len().min(MAX_OPERAND));
        let mut new = Self { site, operands, left_len: left_len as u8, right_len: right_len as u8, ..Self::default() };
        new.left[..left_len].copy_from_slice(&left[..left_len]);
        new.right[..right_len].copy_from_slice(&right[..right_len]);
        new
    }

    pub fn left(&self) -> &[u8] {
        &self.left[..usize::from(self.left_len).min(MAX_OPERAND)]
    }

    pub fn right(&self) -> &[u8] {
        &self.right[..usize::from(self.right_len).min(MAX_OPERAND)]
    }
}

// SAFETY: it holds only integers.
unsafe impl Plain for Comparison {}
