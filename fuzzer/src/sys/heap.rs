//! This process's own heap.

/// Returns free memory to the kernel. The allocator keeps the blocks that large inputs and packs have freed, and over a
/// night those grow to several times the memory that is in use.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only free blocks.
    unsafe { libc::malloc_trim(0) };
}
