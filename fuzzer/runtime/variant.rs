//! Which of its two variants the runtime is being compiled as.

pub const IS_TWIN: bool = cfg!(twin);
