//! How an input gets to the target.

/// What came of one attempt to give a running program more of its input.
#[derive(PartialEq)]
pub enum Delivered {
    /// The program is not ready for more.
    Nothing,
    /// The program has been given the next part.
    Part,
    /// The program has dealt with the whole input, and is waiting for more.
    All,
}
