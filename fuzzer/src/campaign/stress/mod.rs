//! Takes a command through all of its cases of stress, and replays the findings that come of them.

mod replay;
mod session;
mod summary;

pub use replay::replay;
pub use session::{Event, StressSettings, stress};
pub use summary::{SiteResult, Summary};
