//! Exit statuses, and how an error becomes one.

use crate::report::text;
use std::process::ExitCode;

/// The exit status of every command except the compiler wrappers.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Clean = 0,
    /// There are open findings. For `replay`, a finding or file still fails.
    Findings = 1,
    /// A usage or set-up error.
    Error = 2,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Prints the error with its causes on standard error, and returns `status`.
pub fn fail(error: &anyhow::Error, status: impl Into<ExitCode>) -> ExitCode {
    text::say(&format!("squall: {}", format!("{error:#}").trim_end()));
    status.into()
}
