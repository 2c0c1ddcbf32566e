//! The ways in which an input may hold an integer that the target compares.

use crate::abi::{Comparison, operands};

/// The target may have written over the log, so the sizes are checked too.
pub fn is_integer(comparison: &Comparison) -> bool {
    comparison.operands <= operands::CONSTANT
        && comparison.left_len == comparison.right_len
        && (1..=8).contains(&comparison.left_len)
}

fn value(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn signed(value: u64, size: usize) -> i64 {
    (value << (64 - 8 * size)) as i64 >> (64 - 8 * size)
}

/// The fewest of an integer's bytes that hold it, read as unsigned or as signed.
pub fn width(integer: &[u8]) -> usize {
    let signed = signed(value(integer), integer.len());
    let bits = if signed < 0 { 65 - signed.leading_ones() } else { 64 - signed.leading_zeros() };
    (bits as usize).div_ceil(8).clamp(1, integer.len())
}

/// Gives `add` both integers in either byte order, and as text. With `nearby` it also gets the neighbours of the wanted
/// one, for a comparison that may be for less or greater.
pub fn each(seen: &[u8], wanted: &[u8], nearby: bool, add: &mut impl FnMut(&[u8], &[u8])) {
    let (size, width) = (seen.len(), width(seen).max(width(wanted)));
    let (seen, wanted) = (value(seen), value(wanted));
    let all = [wanted, wanted.wrapping_add(1), wanted.wrapping_sub(1)];
    let all = &all[..if nearby && size > 1 { 3 } else { 1 }];
    for wanted in all {
        add(&seen.to_le_bytes()[..width], &wanted.to_le_bytes()[..width]);
        add(&seen.to_be_bytes()[8 - width..], &wanted.to_be_bytes()[8 - width..]);
    }
    if width >= 2 {
        for &wanted in all {
            add(seen.to_string().as_bytes(), wanted.to_string().as_bytes());
            add(signed(seen, size).to_string().as_bytes(), signed(wanted, size).to_string().as_bytes());
        }
        add(format!("{seen:x}").as_bytes(), format!("{wanted:x}").as_bytes());
        add(format!("{seen:X}").as_bytes(), format!("{wanted:X}").as_bytes());
        add(format!("{seen:o}").as_bytes(), format!("{wanted:o}").as_bytes());
    }
}
