//! Tells the target's own frames from those of Squall's runtime, libc, the sanitizers and the language's library.
//!
//! Squall's runtime is recognised by address, and the rest by module and source file. A function's name counts only if
//! the function has no source lines, so a function of the user's is never dropped for what it is called.

use super::Symbol;

#[rustfmt::skip]
const RUNTIME_MODULES: [&str; 16] = [
    "libc.so", "libc-2", "libm.so", "libpthread", "ld-linux", "linux-vdso", "libstdc++", "libc++", "libgcc_s", "libunwind",
    "libasan", "libubsan", "libtsan", "liblsan", "libclang_rt", "squall-preload",
];
/// The functions through which a program enters a sanitizer or libc. The frames above an entry are dropped too, because
/// their names could be anyone's.
#[rustfmt::skip]
const ENTRY_STARTS: [&str; 10] = [
    "__interceptor_", "___interceptor_", "__asan", "__msan", "__tsan", "__lsan", "__ubsan", "__sanitizer", "operator new",
    "operator delete",
];
const ENTRIES: [&str; 9] =
    ["abort", "raise", "malloc", "calloc", "realloc", "free", "__assert_fail", "__stack_chk_fail", "__cxa_throw"];
/// Campaigns may hold a target whose runtime has no section of its own, so the runtime's name is listed too. The ids of
/// those campaigns' findings depend on exactly which frames this list drops.
const RUNTIME_STARTS: [&str; 6] = ["__", "_start", "_Unwind", "_IO_", "squall_runtime", "fuzzer::"];
const LIBRARY_STARTS: [&str; 5] = ["std::", "core::", "alloc::", "rust_", "libfuzzer_sys::"];
#[rustfmt::skip]
const GO_PACKAGES: [&str; 18] = [
    "archive", "bufio", "bytes", "compress", "crypto", "database", "encoding", "fmt", "internal", "io", "log", "net", "os",
    "path", "runtime", "strings", "sync", "syscall",
];
/// An entry function is looked for among this many innermost frames.
const MAX_RUNTIME_DEPTH: usize = 16;

fn has_source(symbol: &Symbol) -> bool {
    symbol.frame.file.as_ref().is_some_and(|file| !file.contains("compiler-rt/lib/"))
}

fn is_in_runtime_module(symbol: &Symbol) -> bool {
    let name = symbol.module.file_name().unwrap_or_default().as_encoded_bytes();
    RUNTIME_MODULES.iter().any(|start| name.starts_with(start.as_bytes()))
}

fn is_entry(symbol: &Symbol) -> bool {
    let is_it = |name: &String| ENTRIES.contains(&&**name) || ENTRY_STARTS.iter().any(|start| name.starts_with(start));
    !has_source(symbol) && symbol.aliases.iter().any(is_it)
}

/// Whether the frame belongs to Squall's runtime, libc or a sanitizer.
pub fn is_runtime(symbol: &Symbol) -> bool {
    let is_named_so = || RUNTIME_STARTS.iter().any(|start| symbol.frame.function.starts_with(start));
    symbol.is_in_runtime_section
        || is_in_runtime_module(symbol)
        || !has_source(symbol) && (symbol.frame.file.is_some() || is_entry(symbol) || is_named_so())
}

/// Whether the frame is in the standard library of C++, Rust or Go. Such a frame is shown, but its caller is blamed.
pub fn is_library(symbol: &Symbol) -> bool {
    match &symbol.frame.file {
        Some(file) => {
            file.starts_with("/usr/") && file.contains("/include/")
                || file.starts_with("/rustc/")
                || file.contains("/libfuzzer-sys-")
                || (file.ends_with(".go") || file.ends_with(".s"))
                    && symbol
                        .frame
                        .function
                        .split(['.', '/'])
                        .next()
                        .is_some_and(|package| GO_PACKAGES.contains(&package))
        }
        None => {
            LIBRARY_STARTS.iter().any(|start| symbol.frame.function.trim_start_matches(['<', '&']).starts_with(start))
        }
    }
}

/// Keeps the target's own frames, from the innermost one out to `main` or the harness.
pub fn own(mut symbols: Vec<Symbol>) -> Vec<Symbol> {
    let outermost = |name| symbols.iter().rposition(|symbol: &Symbol| symbol.frame.function == name);
    if let Some(start) = outermost("LLVMFuzzerTestOneInput").or_else(|| outermost("main")) {
        symbols.truncate(start + 1);
    }
    // Drop the frames of the panic hook. A hook that aborts, as cargo-afl's does, looks the same for every panic.
    let calls_hook = |name: &str| name.starts_with("std::panicking::") && name.ends_with("panic_with_hook");
    symbols.drain(..symbols.iter().position(|symbol| calls_hook(&symbol.frame.function)).unwrap_or(0));
    let top =
        symbols.iter().take(MAX_RUNTIME_DEPTH).take_while(|symbol| !has_source(symbol) || is_in_runtime_module(symbol));
    let inside = top.enumerate().filter(|(_, symbol)| is_entry(symbol)).last().map_or(0, |(index, _)| index + 1);
    symbols.into_iter().skip(inside).filter(|symbol| !is_runtime(symbol)).collect()
}
