//! Short strings built without an allocator.

use core::ffi::CStr;

const CAPACITY: usize = 4096;

/// A string with a fixed capacity, which always ends with a NUL. Bytes that do not fit are dropped.
pub struct Text {
    bytes: [u8; CAPACITY],
    len: usize,
}

impl Text {
    pub const fn new() -> Self {
        Self { bytes: [0; CAPACITY], len: 0 }
    }

    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = Self::new();
        for part in parts {
            text.push(part);
        }
        text
    }

    pub fn push(&mut self, part: &[u8]) -> &mut Self {
        let len = part.len().min(CAPACITY - 1 - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&part[..len]);
        self.len += len;
        self
    }

    pub fn number(&mut self, value: usize, base: usize) -> &mut Self {
        if value >= base {
            self.number(value / base, base);
        }
        self.push(&[b"0123456789abcdef"[value % base]])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

/// Splits a path at its last slash.
pub fn folder_and_name(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b".", path),
    }
}

/// FNV-1a, continued from `hash`.
pub fn hash(hash: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(hash, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
