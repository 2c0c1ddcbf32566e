//! Names and values on which the engine and the runtime must agree.

/// Changes when an older runtime could no longer work with this engine. Campaigns hold copies of the runtime, so prefer
/// an addition that an older runtime can ignore: a flag, or a field at the end of the header.
pub const VERSION: u32 = 1;
/// The environment variable that holds the descriptor of the shared memory. Without it, a target runs as an ordinary
/// program.
pub const DESCRIPTOR_VARIABLE: &str = "SQUALL_SHARED_FD";
/// The hidden command with which a harness asks `squall` to do what libFuzzer would. The harness's path and arguments
/// follow.
pub const LIBFUZZER_COMMAND: &str = "__libfuzzer";
/// The section of an executable or shared library that holds its twin.
pub const TWIN_SECTION: &str = ".squall.twin";
/// The section of an executable that holds all of the runtime's code.
pub const RUNTIME_SECTION: &str = ".squall.text";
/// The signal that makes a running target add its current stack to the report.
pub const SAMPLE_SIGNAL: i32 = 62;
/// The signals that mean a bug.
pub const FATAL_SIGNALS: [(i32, &str); 6] =
    [(4, "ILL"), (5, "TRAP"), (6, "ABRT"), (7, "BUS"), (8, "FPE"), (11, "SEGV")];
/// The runtime passes this in an unused argument of `utimensat`, which tells the sandbox that the call is the runtime's
/// own.
pub const OWN_CALL: i32 = 0x5371_616c;
/// Folders that programs expect to be able to write to. The sandbox backs them all with the scratch folder.
pub const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The start of the input file's name.
pub const INPUT_NAME: &str = "squall-input";
/// An input that makes a harness set itself up. It is long enough to pass a typical first check of the size.
pub const WARM_UP_INPUT: &[u8] = &[b'a'; 64];
