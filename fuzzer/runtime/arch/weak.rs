//! Symbols that a program may or may not have.

/// Evaluates to the symbol with this name, or to `None` if the program has none.
///
/// The word `unsafe` marks the caller's promise that the type is the symbol's real one, as in an `unsafe extern` block.
/// The type must be a function pointer or a `NonNull`, and a function that can be misused must be declared `unsafe`.
macro_rules! optional {
    (unsafe $name:literal as $type:ty) => {{
        let address: usize;
        // SAFETY: a weak symbol's entry in the offset table is its address or null, and the caller vouches for the type.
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
pub(crate) use optional;
