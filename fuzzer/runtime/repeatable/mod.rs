//! A clock and random sources that give every run of a whole program the same values, so that its edges and its crashes
//! repeat. Their state is in ordinary statics, so each fork and each rewind starts it afresh.

mod clock;
mod install;
mod random;

pub use clock::{EPOCH_SECONDS, has_alarm, skip};
pub use install::{install, vary};
