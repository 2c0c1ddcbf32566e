//! What the fork server's client needs to know of whatever serves it.

use crate::exec::Capability;
use crate::exec::sandbox::Invocation;
use crate::model::Mode;
use anyhow::Result;
use std::process::Command;

/// One way of running one variant of a program.
pub trait Backend: Send {
    /// `traits` are the [`traits`](crate::abi::traits) flags that the running server has announced. The client adds the
    /// capabilities that depend on its own state, such as whether it is still rewinding.
    fn has(&self, capability: Capability, traits: u32) -> bool;

    /// How runs are kept apart, if the back end has only one way.
    fn fixed_mode(&self) -> Option<Mode>;

    /// Whether the program may have a sanitizer, which then needs Squall's options.
    fn may_have_sanitizer(&self) -> bool;

    /// Turns the invocation of the program into the invocation of the process that serves the protocol.
    fn server(&self, program: Invocation) -> Result<Invocation>;

    /// The command that runs one input with no server, for a debugger. It is called from inside the sandbox, where the
    /// input is waiting in shared memory too.
    fn direct_command(&self, program: &Invocation, input: &[u8]) -> Result<Command>;
}
