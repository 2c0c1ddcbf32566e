//! Compiles the runtime into the objects that the `squall` binary carries.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The symbols that the runtime exports. All others are made local, so that they cannot clash with a program's own.
const INTERFACE: [&str; 4] = ["__squall_*", "__wrap_*", "__sanitizer_*", "__ubsan_*"];
/// Symbols that a program may also define itself.
const REPLACEABLE: [&str; 6] =
    ["sigaction", "signal", "__sysv_signal", "sigprocmask", "pthread_sigmask", "LLVMFuzzerMutate"];

fn main() {
    println!("cargo::rerun-if-changed=fuzzer/runtime");
    println!("cargo::rerun-if-changed=fuzzer/preload");
    println!("cargo::rerun-if-changed=fuzzer/abi");
    let platform = env::var("TARGET").unwrap();
    assert!(platform.starts_with("x86_64") && platform.contains("linux"), "Squall runs only on Linux on x86-64");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());

    runtime(&out.join("fast.o"), false);
    runtime(&out.join("twin.o"), true);
    run(rustc("fuzzer/preload/lib.rs", &out.join("preload.so")).args([
        "--crate-name=squall_preload",
        "--crate-type=cdylib",
        "-Cstrip=symbols",
        "-Clink-arg=-lc",
    ]));
    for name in ["object", "harness", "gcc"] {
        run(Command::new("as")
            .arg(format!("fuzzer/runtime/glue/{name}.s"))
            .arg("-o")
            .arg(out.join(format!("{name}.o"))));
    }
    run(Command::new("ar").args(["rcsD", "harness.a", "harness.o"]).current_dir(&out));
}

fn rustc(source: &str, output: &Path) -> Command {
    let mut command = Command::new(env::var_os("RUSTC").unwrap());
    command.args([source, "--edition=2024", "-Copt-level=3", "-Clto=fat", "-Ccodegen-units=1", "-Cpanic=abort", "-o"]);
    command.arg(output);
    command
}

fn runtime(object: &Path, twin: bool) {
    let archive = object.with_extension("a");
    run(rustc("fuzzer/runtime/lib.rs", &archive)
        .args(["--crate-name=squall_runtime", "--crate-type=staticlib"])
        .args(["-Cforce-unwind-tables", "-Cforce-frame-pointers"])
        .args(twin.then_some("--cfg=twin")));
    run(Command::new("ld")
        .args(["-r", "--undefined=__wrap_main", "--script=fuzzer/runtime/glue/runtime.ld", "-o"])
        .args([object, &archive]));
    // In the twin the replaceable symbols stay strong, because they must win over the sanitizers' weak definitions.
    let weak = if twin { &[][..] } else { &REPLACEABLE };
    run(Command::new("objcopy")
        .args(["--strip-debug", "--remove-section=.llvm*", "--wildcard"])
        .args(INTERFACE.iter().chain(&REPLACEABLE).map(|symbol| format!("--keep-global-symbol={symbol}")))
        .args(weak.iter().map(|symbol| format!("--weaken-symbol={symbol}")))
        .arg(object));
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}, which binutils has: {error}"));
    assert!(status.success(), "{command:?} failed");
}
