//! The memory that the engine shares with the runtime inside a target. Compiled into both.
//!
//! The two take turns. The engine fills `inputs` and `requests` and gives [`Header::turn`] to the target, which runs
//! the slots from `next` to `end`, fills `results` and gives the turn back. It gives it back early when the engine has
//! something to read: a report, the end of a process, or a full area.
//!
//! A wild write in the target may land anywhere here. So every type is valid for any bits, and every access is checked.

#![allow(dead_code, unused_imports, reason = "each side uses its own half of the interface")]

mod area;
pub mod ask;
pub mod faults;
pub mod parts;
pub mod scan;
pub mod session;

pub use area::Area;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// Changes when an older runtime could no longer serve. Campaigns hold copies of the runtime, so prefer an addition that
/// an older one can ignore: a flag, or a field at the end of the header.
pub const VERSION: u32 = 1;
/// Holds the descriptor of the shared memory. Without it, a target is an ordinary program.
pub const DESCRIPTOR_VARIABLE: &str = "SQUALL_SHARED_FD";
/// The first argument with which a harness has `squall` do what libFuzzer would. Its own path and arguments follow.
pub const LIBFUZZER_COMMAND: &str = "__libfuzzer";
/// The section of an executable or shared library that holds its twin.
pub const TWIN_SECTION: &str = ".squall.twin";
/// The section of an executable that holds all of the runtime's code.
pub const RUNTIME_SECTION: &str = ".squall.text";
/// Makes a running target add its stack to the report.
pub const SAMPLE_SIGNAL: i32 = 62;
/// The signals that mean a bug.
pub const FATAL_SIGNALS: [(i32, &str); 6] =
    [(4, "ILL"), (5, "TRAP"), (6, "ABRT"), (7, "BUS"), (8, "FPE"), (11, "SEGV")];
/// In a spare argument of `utimensat`, tells the sandbox that the call is the runtime's, on a file of its own.
pub const OWN_CALL: i32 = 0x5371_616c;
/// Folders that programs expect to be able to write to. The sandbox backs them all with the scratch folder.
pub const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The start of the input file's name.
pub const INPUT_NAME: &str = "squall-input";
/// Long enough to pass a harness's first check of its size.
pub const WARM_UP_INPUT: &[u8] = &[b'a'; 64];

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
/// A batch is handed back once this many hits wait to be read, which leaves room for one more run's.
pub const HITS_PER_TURN: usize = 1 << 18;

#[repr(C)]
pub struct Shared {
    pub header: Header,
    pub requests: Area<Request, MAX_SLOTS>,
    pub results: Area<SlotResult, MAX_SLOTS>,
    pub regions: Area<Region, MAX_REGIONS>,
    /// Strings that each start with a [`path`] tag and end with a NUL. An empty one ends the list.
    pub paths: Area<u8, MAX_PATHS>,
    /// What a sanitizer or the runtime has to say about the last run, in the sanitizers' text format.
    pub report: Area<u8, MAX_REPORT>,
    pub comparisons: Area<Comparison, MAX_COMPARISONS>,
    /// Replacements for `LLVMFuzzerMutate` to try. One with an empty left side is a token to insert.
    pub hints: Area<Comparison, MAX_HINTS>,
    pub hits: Area<Hit, { HITS_PER_TURN + MAX_EDGES }>,
    /// A run is new if any counter is above its ceiling.
    pub ceilings: Area<u8, MAX_EDGES>,
    /// Mapped over each loaded object's own counters, so that they outlive a crash and see child processes.
    pub counters: Area<u8, MAX_EDGES>,
    pub inputs: Area<u8, { 3 * MAX_INPUT }>,
    /// Inputs that the target's own mutator made.
    pub mutants: Area<u8, { 2 * MAX_INPUT }>,
    pub faults: faults::Memory,
}

#[repr(C, align(4096))]
pub struct Header {
    /// The runtime's [`VERSION`], written before anything else. It and `engine_version` never move.
    pub runtime_version: AtomicU32,
    pub engine_version: AtomicU32,
    /// A futex that holds a [`turn`].
    pub turn: AtomicU32,
    /// [`setup`] flags, from the engine.
    pub setup: AtomicU32,
    /// [`traits`] flags, from the runtime.
    pub traits: AtomicU32,
    pub max_len: AtomicU32,
    pub memory_limit: AtomicU64,
    pub region_count: AtomicU32,

    /// [`batch`] flags.
    pub batch: AtomicU32,
    pub next: AtomicU32,
    pub end: AtomicU32,
    pub phase: AtomicU32,
    /// [`notice`] flags, which the engine clears at each turn.
    pub notices: AtomicU32,
    /// A signal that the run took, even if the target's own handler hid it.
    pub fault: AtomicU32,
    /// Why a run last could not be rewound: an [`escape`].
    pub escape: AtomicU32,
    pub report_len: AtomicU32,
    pub hit_count: AtomicU32,
    pub mutants_len: AtomicU32,
    pub comparison_count: AtomicU32,
    pub hint_count: AtomicU32,

    /// An input shorter than this is checked against `watched`, which is how corpus entries shrink.
    pub watch_below: AtomicU32,
    pub watch_count: AtomicU32,
    /// Each a [`Hit`]. In the twin, the only sites whose comparisons are logged, unless there are none.
    pub watched: [AtomicU32; MAX_WATCHED],
    /// With [`batch::HASH_FILES`].
    pub files_hash: AtomicU64,
}

pub mod turn {
    pub const TARGET: u32 = 0;
    pub const ENGINE: u32 = 1;
}

pub mod phase {
    pub const IDLE: u32 = 0;
    /// A new process is on its way to its first slot.
    pub const STARTING: u32 = 1;
    pub const MUTATING: u32 = 2;
    pub const RUNNING: u32 = 3;
    pub const CHECKING_LEAKS: u32 = 4;
}

pub mod setup {
    /// Fork before the target's set-up, because that starts threads, which a fork would lose.
    pub const FORK_EARLY: u32 = 1;
    /// Run [`WARM_UP_INPUT`](super::WARM_UP_INPUT) before forking, because the harness sets itself up on its first call.
    pub const WARM_UP: u32 = 2;
    pub const STANDARD_INPUT: u32 = 4;
    /// There is no private `/tmp`: turn paths in the temporary folders into paths in the scratch folder.
    pub const REDIRECT: u32 = 8;
    /// Run the batch that is waiting in this very process, and end. For a debugger.
    pub const ONCE: u32 = 16;
    /// The input starts with arguments, and with the values of variables: see [`parts`](super::parts).
    pub const ARGUMENTS: u32 = 32;
    pub const VARIABLES: u32 = 64;
    /// Standard output is a terminal, on which the engine types the input.
    pub const TERMINAL: u32 = 128;
    /// The input is a conversation: see [`talk`](super::talk).
    pub const TALK: u32 = 256;
}

pub mod traits {
    pub const HARNESS: u32 = 1;
    pub const THREADS_IN_SETUP: u32 = 2;
    pub const CUSTOM_MUTATOR: u32 = 4;
    pub const CUSTOM_CROSSOVER: u32 = 8;
    pub const SANITIZER: u32 = 16;
    pub const LEAK_SANITIZER: u32 = 32;
    /// It can inject faults.
    pub const FAULTS: u32 = 64;
    /// It can take arguments, variables and a terminal.
    pub const FEEDS: u32 = 128;
    pub const TALKS: u32 = 256;
}

pub mod batch {
    /// Start in a new process. The runtime clears this.
    pub const FRESH: u32 = 1;
    /// Keep standard output and standard error.
    pub const CAPTURE: u32 = 2;
    /// Clean the scratch folder after every run of a harness, not only after the batch.
    pub const TIDY: u32 = 4;
    /// Look at peak memory after every run of a harness, not only after the batch.
    pub const WEIGH: u32 = 8;
    pub const LOG_COMPARISONS: u32 = 16;
    pub const CHECK_LEAKS: u32 = 32;
    /// Find out whether a whole program reads its input.
    pub const CHECK_READ: u32 = 64;
    /// Leave the scratch folder of a harness alone until its process ends.
    pub const KEEP_FILES: u32 = 128;
    /// Rewind a whole program, and fork only when that fails.
    pub const REWIND: u32 = 256;
    /// Hash the files that runs leave behind.
    pub const HASH_FILES: u32 = 512;
    /// The slots may run in one process that cannot say how far it has come, since the timeout is for them all.
    pub const TOGETHER: u32 = 1024;
    /// A program that Squall did not build runs its whole start-up for each input.
    pub const ANEW: u32 = 2048;
    /// Hook the functions that can fail, and keep a trace of each run. It takes a new runner to change this.
    pub const FAULTS: u32 = 4096;
    /// A new runner of a harness starts with [`WARM_UP_INPUT`](super::WARM_UP_INPUT).
    pub const WARM: u32 = 8192;
}

pub mod escape {
    pub const KERNEL: u32 = 1;
    pub const SANITIZER: u32 = 2;
    pub const MEMORY: u32 = 3;
    pub const SIGNAL: u32 = 4;
    /// Plus the number of the system call.
    pub const CALL: u32 = 16;
}

pub mod notice {
    pub const PROCESS_ENDED: u32 = 1;
    pub const LEFT_FILES: u32 = 2;
    pub const OVER_MEMORY: u32 = 4;
    pub const TOO_MANY_EDGES: u32 = 8;
}

pub mod path {
    /// The folder that is cleaned between runs.
    pub const SCRATCH: u8 = b's';
    pub const INPUT: u8 = b'i';
    /// The folder with this variant's plug-ins, each under its [`plugin_name`](super::plugin_name).
    pub const PLUGINS: u8 = b'p';
    /// A real file or folder, directly in a temporary folder, that is not redirected.
    pub const VISIBLE: u8 = b'v';
    /// A file in the scratch folder that is restored from the [`ORIGINAL`] that follows it.
    pub const COPY: u8 = b'c';
    pub const ORIGINAL: u8 = b'o';
    /// Patterns for the only files that get faults, and for those that get none.
    pub const FAULTED: u8 = b'f';
    pub const SPARED: u8 = b'n';
    /// Not a path, but the name of a variable that the input gives a value.
    pub const VARIABLE: u8 = b'e';
    /// `s` or `c` for a server or a client; `t`, `d` or `u` for TCP, datagrams or a Unix socket; and the port or path.
    pub const ENDPOINT: u8 = b't';
}

/// Whether a fault on this address means that the stack has run out.
pub fn is_stack_overflow(address: usize, stack_pointer: usize) -> bool {
    (stack_pointer.wrapping_sub(512)..stack_pointer.wrapping_add(1 << 16)).contains(&address)
}

impl Shared {
    /// Text that does not fit is dropped.
    pub fn add_to_report(&self, text: &[u8]) {
        use core::sync::atomic::Ordering::Relaxed;
        if self.header.report_len.load(Relaxed) as usize + text.len() <= MAX_REPORT {
            self.report.write(self.header.report_len.fetch_add(text.len() as u32, Relaxed) as usize, text);
        }
    }
}

/// The file name for the copy of the plug-in that the target loads by this path.
pub fn plugin_name(path: &[u8]) -> impl Iterator<Item = u8> {
    path[path.len().saturating_sub(255)..].iter().map(|&byte| if byte == b'/' { b'%' } else { byte })
}

/// Part of `inputs`, `mutants` or `hits`.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    pub fn range(self) -> core::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Request {
    pub input: Span,
    /// The second parent of a crossover, or the part of the plans that holds its faults.
    pub other: Span,
    pub seed: u32,
    /// [`request`] flags.
    pub flags: u32,
}

pub mod request {
    /// Send the counters even if nothing is new.
    pub const SEND_HITS: u32 = 1;
    /// Run what the target's own mutator makes of the input.
    pub const MUTATE: u32 = 2;
    /// Run what the target's own crossover makes of the two inputs.
    pub const CROSS_OVER: u32 = 4;
    /// Follow its calls, and inject the faults in `other`. The flags below need this one.
    pub const FAULTS: u32 = 8;
    /// The faults go by their fingerprints, and not by their contexts.
    pub const BY_FINGERPRINT: u32 = 16;
    /// List the contexts that it reaches.
    pub const SURVEY: u32 = 32;
    /// Only find out where the faults fire, and end there.
    pub const BIND: u32 = 64;
    pub const BUDGET: u32 = 128;
    /// With another clock, other random values and other addresses.
    pub const VARY: u32 = 256;
}

#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct SlotResult {
    /// An [`ending`].
    pub ending: u8,
    /// The exit status or signal.
    pub code: u8,
    /// [`result`] flags.
    pub flags: u16,
    /// The sum of the counters; in the twin, the number of comparisons.
    pub cost: u32,
    /// A hash of the set of edges.
    pub pattern: u32,
    /// In the twin, part of `comparisons`.
    pub hits: Span,
    pub mutant: Span,
}

pub mod ending {
    pub const RETURNED: u8 = 0;
    /// The harness returned -1.
    pub const REJECTED: u8 = 1;
    pub const EXITED: u8 = 2;
    pub const SIGNALLED: u8 = 3;
    pub const OVER_MEMORY: u8 = 4;
    pub const SETUP_FAILED: u8 = 5;
    pub const MUTATOR_FAILED: u8 = 6;
    /// A conversation could not go on without real sockets. The code is 1 if that was in its set-up, as every other will be.
    pub const ESCAPED: u8 = 7;
}

pub mod result {
    pub const NEW: u16 = 1;
    /// Shorter than `watch_below`, and reached everything in `watched`.
    pub const KEPT_WATCHED: u16 = 2;
    /// More blocks were allocated than freed.
    pub const UNBALANCED: u16 = 4;
    pub const READ_INPUT: u16 = 8;
    pub const REWOUND: u16 = 16;
}

/// An edge that a run took, with its counter.
#[repr(transparent)]
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit(pub u32);

impl Hit {
    pub fn new(edge: usize, count: u8) -> Self {
        Self((edge as u32) << 8 | u32::from(count))
    }

    pub fn edge(self) -> usize {
        (self.0 >> 8) as usize
    }

    pub fn count(self) -> u8 {
        self.0 as u8
    }
}

/// The counters of one loaded object. It keeps its place for as long as the shared memory lives.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Region {
    pub edges: Span,
    /// The object's path, padded with NULs.
    pub path: [u8; 1016],
}

#[repr(C)]
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// Where the comparison is in the code.
    pub site: u32,
    /// An [`operands`] value.
    pub operands: u16,
    pub left_len: u8,
    pub right_len: u8,
    /// Integers are little-endian.
    pub left: [u8; MAX_OPERAND],
    pub right: [u8; MAX_OPERAND],
}

pub mod operands {
    pub const INTEGERS: u16 = 0;
    /// Integers, of which the right one is a constant.
    pub const CONSTANT: u16 = 1;
    pub const MEMORY: u16 = 2;
    pub const STRINGS: u16 = 3;
    /// The right side is looked for in the left.
    pub const SEARCH: u16 = 4;
}

impl Comparison {
    /// Cuts operands that are too long.
    pub fn new(site: u32, operands: u16, left: &[u8], right: &[u8]) -> Self {
        let (left_len, right_len) = (left.len().min(MAX_OPERAND), right.len().min(MAX_OPERAND));
        let mut new = Self { site, operands, left_len: left_len as u8, right_len: right_len as u8, ..Self::default() };
        new.left[..left_len].copy_from_slice(&left[..left_len]);
        new.right[..right_len].copy_from_slice(&right[..right_len]);
        new
    }

    pub fn left(&self) -> &[u8] {
        &self.left[..usize::from(self.left_len).min(MAX_OPERAND)]
    }

    pub fn right(&self) -> &[u8] {
        &self.right[..usize::from(self.right_len).min(MAX_OPERAND)]
    }
}
