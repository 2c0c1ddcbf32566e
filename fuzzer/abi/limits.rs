//! The sizes of the shared arrays. The layout depends on them, so a change needs a new version.

pub const PAGE: usize = 4096;
pub const MAX_SLOTS: usize = 4096;
pub const MAX_INPUT: usize = 64 << 20;
pub const MAX_EDGES: usize = 1 << 24;
pub const MAX_REGIONS: usize = 512;
pub const MAX_WATCHED: usize = 16;
pub const MAX_COMPARISONS: usize = 8192;
pub const MAX_HINTS: usize = 1024;
pub const MAX_OPERAND: usize = 32;
pub const MAX_REPORT: usize = 1 << 20;
pub const MAX_PATHS: usize = 1 << 16;
/// The runtime hands a batch back once this many hits are waiting to be read, which leaves room for the hits of one
/// more run.
pub const HITS_PER_TURN: usize = 1 << 18;
