//! What can come of a system call that the target makes while it is being rewound.

/// Why a call cannot simply be answered.
pub enum Stop {
    /// The call cannot be undone. The run escapes, and then makes the call itself.
    Escape,
    /// The call has been made with this result, but cannot be undone.
    EscapeAfter(isize),
    /// The program is about to look at its input. The checkpoint moves here, and the call is tried again.
    MoveCheckpoint,
    /// A session's set-up is complete. The first checkpoint is taken here, and the call is tried again.
    EndSetup,
    /// The program exits with this status.
    Exit(i32),
    /// A session's script has run out.
    EndSession,
}

/// A call's result, which is a negated error number on failure.
pub type Served = Result<isize, Stop>;
