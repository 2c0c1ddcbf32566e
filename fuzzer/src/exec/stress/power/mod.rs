//! Power loss: records the file operations of one run, and builds each state in which a loss of power could have left
//! the disk.

mod recording;
mod snapshot;
mod states;

pub use recording::{Change, Intent, Recording};
pub use snapshot::{Snapshot, first_unrecorded};
pub use states::{Disk, DiskState};
