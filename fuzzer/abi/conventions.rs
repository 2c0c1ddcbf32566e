//! Small rules that the engine and the runtime must apply alike.

/// Whether a fault on this address means that the stack has run out.
pub fn is_stack_overflow(address: usize, stack_pointer: usize) -> bool {
    (stack_pointer.wrapping_sub(512)..stack_pointer.wrapping_add(1 << 16)).contains(&address)
}

/// The file name for the copy of the plug-in that the target loads by this path.
pub fn plugin_name(path: &[u8]) -> impl Iterator<Item = u8> {
    path[path.len().saturating_sub(255)..].iter().map(|&byte| if byte == b'/' { b'%' } else { byte })
}
