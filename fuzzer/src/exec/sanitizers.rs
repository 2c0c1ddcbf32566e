//! The options that Squall gives to a target's sanitizers, and how they combine with the user's.

use super::sandbox::Invocation;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const SANITIZER_VARIABLES: [&str; 5] =
    ["ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS"];

/// The user's options come after these, and override them. A huge `malloc` may return null, because that is
/// no bug in a program that checks the result.
const PREFERRED: &str = "allocator_may_return_null=1:malloc_context_size=16:symbolize=0";
/// A small quarantine keeps the heap in the cache. One run frees far less than this.
const PREFERRED_FOR_ASAN: &str =
    "quarantine_size_mb=16:detect_odr_violation=0:verify_asan_link_order=0:allocator_release_to_os_interval_ms=-1";

/// These come last, so the user cannot override them. The runtime has to handle the signals, and the engine has to be able
/// to parse the reports.
const REQUIRED: &str = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:handle_sigill=0:handle_sigtrap=0:handle_abort=0:\
    leak_check_at_exit=0:abort_on_error=0:log_path=stderr:color=never:print_summary=1:strip_path_prefix='':\
    stack_trace_format='    #%n %p  (%m+%o)'";
const REQUIRED_FOR_UBSAN: &str = "halt_on_error=0:print_stacktrace=1:report_error_type=1";

/// The variables for a program that may use `memory` bytes.
pub fn sanitizer_environment(memory: u64) -> [(&'static str, OsString); 5] {
    SANITIZER_VARIABLES.map(|name| (name, sanitizer_options(name, memory)))
}

/// The twin reads the options that all sanitizers share from `ASAN_OPTIONS`, and then again from the other variables. So
/// a preference is left out of every variable if the user has set that option in any of them.
fn sanitizer_options(variable: &str, memory: u64) -> OsString {
    let own = |name| env::var_os(name).unwrap_or_default();
    let mentioned = |option: &str| {
        // Suppressions name functions, so the sanitizer has to symbolise if there are any.
        let name = option.split_inclusive('=').next().unwrap_or_default().replace("symbolize", "suppressions");
        let is_in = |variable| memchr::memmem::find(own(variable).as_bytes(), name.as_bytes()).is_some();
        SANITIZER_VARIABLES.into_iter().any(is_in)
    };
    let largest_block = format!("max_allocation_size_mb={}", memory.div_ceil(1 << 20));
    let preferred = PREFERRED.split(':').chain([&*largest_block]).filter(|option| !mentioned(option));
    let for_asan = (variable == "ASAN_OPTIONS").then_some(PREFERRED_FOR_ASAN);
    let for_ubsan = (variable == "UBSAN_OPTIONS").then_some(REQUIRED_FOR_UBSAN);
    let own = own(variable);
    let options = preferred
        .chain(for_asan)
        .map(OsStr::new)
        .chain([&*own])
        .chain([REQUIRED].into_iter().chain(for_ubsan).map(OsStr::new));
    options.collect::<Vec<_>>().join(OsStr::new(":"))
}

/// Adds options that override both Squall's and the user's.
pub fn add_options(program: &mut Invocation, options: &str) {
    for (_, value) in program.environment.iter_mut().filter(|(name, _)| SANITIZER_VARIABLES.contains(&&**name)) {
        value.0.push(format!(":{options}"));
    }
}
