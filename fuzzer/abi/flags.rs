//! The values and flags that the fields of the shared memory hold.

/// Which side may use the shared memory.
pub mod turn {
    pub const TARGET: u32 = 0;
    pub const ENGINE: u32 = 1;
}

/// What the runner is doing. If the runner dies, this says what is to blame.
pub mod phase {
    pub const IDLE: u32 = 0;
    /// A new process is on its way to its first slot.
    pub const STARTING: u32 = 1;
    pub const MUTATING: u32 = 2;
    pub const RUNNING: u32 = 3;
    pub const CHECKING_LEAKS: u32 = 4;
}

/// How the engine wants the target to be run. These flags are fixed for the life of a fork server.
pub mod setup {
    /// Fork before the target's set-up. This is for a set-up that starts threads, which a later fork would lose.
    pub const FORK_EARLY: u32 = 1;
    /// Run `WARM_UP_INPUT` before forking, because the harness sets itself up on its first call.
    pub const WARM_UP: u32 = 2;
    pub const STANDARD_INPUT: u32 = 4;
    /// There is no private `/tmp`: turn paths in the temporary folders into paths in the scratch folder.
    pub const REDIRECT: u32 = 8;
    /// Run the waiting batch without forking, and then exit. This is for running under a debugger.
    pub const ONCE: u32 = 16;
    /// The input starts with a line of arguments: see `parts`.
    pub const ARGUMENTS: u32 = 32;
    /// The input holds values for environment variables: see `parts`.
    pub const VARIABLES: u32 = 64;
    /// Standard output is a terminal, on which the engine types the input.
    pub const TERMINAL: u32 = 128;
    /// The input is a network session: see `session`.
    pub const SESSION: u32 = 256;
}

/// What the runtime reports about the target and about its own abilities.
pub mod traits {
    pub const HARNESS: u32 = 1;
    pub const THREADS_IN_SETUP: u32 = 2;
    pub const CUSTOM_MUTATOR: u32 = 4;
    pub const CUSTOM_CROSSOVER: u32 = 8;
    pub const SANITIZER: u32 = 16;
    pub const LEAK_SANITIZER: u32 = 32;
    /// The runtime can inject faults.
    pub const FAULTS: u32 = 64;
    // Runtimes that campaigns already hold always set 128 and 256, so those bits cannot be given a meaning.
}

/// Options for the current batch.
pub mod batch {
    /// Start the batch in a new process. The runtime clears this flag.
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
    /// The timeout covers all of the slots, so they may run in one process that cannot report its progress.
    pub const TOGETHER: u32 = 1024;
    /// An external binary runs its whole start-up for each input.
    pub const ANEW: u32 = 2048;
    /// Hook the functions that can fail, and keep a trace of each run. A change to this flag needs a new runner.
    pub const FAULTS: u32 = 4096;
    /// A new runner of a harness first runs `WARM_UP_INPUT`.
    pub const WARM: u32 = 8192;
}

/// The reasons why a run could not be rewound.
pub mod escape {
    pub const KERNEL: u32 = 1;
    pub const SANITIZER: u32 = 2;
    pub const MEMORY: u32 = 3;
    pub const SIGNAL: u32 = 4;
    /// A system call could not be undone. The call's number is added to this value.
    pub const CALL: u32 = 16;
}

/// Events that the runtime reports along with a batch.
pub mod notice {
    pub const PROCESS_ENDED: u32 = 1;
    pub const LEFT_FILES: u32 = 2;
    pub const OVER_MEMORY: u32 = 4;
    pub const TOO_MANY_EDGES: u32 = 8;
}

/// The tags of the strings in `Shared::paths`.
pub mod path {
    /// The folder that is cleaned between runs.
    pub const SCRATCH: u8 = b's';
    pub const INPUT: u8 = b'i';
    /// The folder with this variant's plug-ins, each under the name that `plugin_name` gives.
    pub const PLUGINS: u8 = b'p';
    /// A real file or folder, directly in a temporary folder, that is not redirected.
    pub const VISIBLE: u8 = b'v';
    /// A file in the scratch folder that is restored from the [`ORIGINAL`] that follows it.
    pub const COPY: u8 = b'c';
    pub const ORIGINAL: u8 = b'o';
    /// A pattern for files that get faults. If there is any, no other file gets faults.
    pub const FAULTED: u8 = b'f';
    /// A pattern for files that get no faults.
    pub const SPARED: u8 = b'n';
    /// Not a path, but the name of an environment variable whose value comes from the input.
    pub const VARIABLE: u8 = b'e';
    /// Where a session takes place: `s` or `c` for a server or a client, then `t`, `d` or `u` for TCP, datagrams or a
    /// Unix socket, and then the port or path.
    pub const ENDPOINT: u8 = b't';
}

/// Options for one run.
pub mod request {
    /// Send the counters even if nothing is new.
    pub const SEND_HITS: u32 = 1;
    /// Run what the target's own mutator makes of the input.
    pub const MUTATE: u32 = 2;
    /// Run what the target's own crossover makes of the two inputs.
    pub const CROSS_OVER: u32 = 4;
    /// Trace the run's calls, and inject the faults in `other`. The flags below work only together with this flag.
    pub const FAULTS: u32 = 8;
    /// Match the faults to calls by fingerprint, and not by context.
    pub const BY_FINGERPRINT: u32 = 16;
    /// List the contexts that the run reaches.
    pub const SURVEY: u32 = 32;
    /// Only find out where the faults fire, and exit once the last has fired.
    pub const BIND: u32 = 64;
    /// Apply the memory and disk budgets.
    pub const BUDGET: u32 = 128;
    /// Run with a different clock, different random values and different addresses.
    pub const VARY: u32 = 256;
}

/// The ways in which a run can end.
pub mod ending {
    pub const RETURNED: u8 = 0;
    /// The harness returned -1.
    pub const REJECTED: u8 = 1;
    pub const EXITED: u8 = 2;
    pub const SIGNALLED: u8 = 3;
    pub const OVER_MEMORY: u8 = 4;
    pub const SETUP_FAILED: u8 = 5;
    pub const MUTATOR_FAILED: u8 = 6;
    /// A session could not go on without real sockets. The code is 1 if that happened in the set-up, which means that
    /// it will happen for every input.
    pub const ESCAPED: u8 = 7;
}

/// Facts about a finished run.
pub mod result {
    pub const NEW: u16 = 1;
    /// The input is shorter than `watch_below`, and reached every hit in `watched`.
    pub const KEPT_WATCHED: u16 = 2;
    /// More blocks were allocated than freed.
    pub const UNBALANCED: u16 = 4;
    pub const READ_INPUT: u16 = 8;
    pub const REWOUND: u16 = 16;
}
