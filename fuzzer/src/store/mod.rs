//! The campaign folder, which is Squall's only state. `docs/campaign-folder.md` describes the format.

mod assessments;
mod campaign;
mod corpus;
mod faults;
mod files;
mod findings;
pub mod full_disk;
mod inbox;
mod log;
mod records;
mod repair;
mod target;

pub use campaign::Campaign;
pub use corpus::Corpus;
pub use faults::FaultCorpus;
pub use files::{names, remove_if_present, write_durably, write_whole};
pub use findings::{Findings, read_case, revision};
pub use inbox::{Inbox, InboxRequest};
pub use repair::set_aside;
pub use target::TargetFolder;
