//! `squall doctor`

use super::Exit;
use crate::exec::Sandbox;
use crate::report::text;
use crate::sys::resources;
use crate::toolchain::Clang;
use anyhow::{Context, Result, ensure};
use std::process::Command;

const OLDEST_CLANG: u32 = 14;
const HARNESS: &str = "#include <stdlib.h>\n\
    int LLVMFuzzerTestOneInput(const char *data, size_t size) { return size == 1 && data[size]; }\n";

struct Check {
    name: &'static str,
    result: Result<String>,
    fix: String,
    /// Whether Squall is unable to fuzz if this check fails.
    is_needed: bool,
}

pub(super) fn run() -> Result<Exit> {
    let clang = Clang::find();
    let version = clang.as_ref().ok().and_then(Clang::version);
    let install = |packages: &str| format!("sudo apt-get install {packages}");
    let [namespaces, landlock] =
        [Sandbox::Namespaces, Sandbox::Landlock].map(|tier| tier.try_out().map(|()| "works".to_string()));
    let has_no_sandbox = namespaces.is_err() && landlock.is_err();
    let squall = std::env::current_exe()?;
    let folder = text::quoted(squall.parent().unwrap_or(&squall));
    let on_path = |name: &str| {
        which::which(name).map(|path| path.display().to_string()).with_context(|| format!("{name} is not on the path"))
    };

    let checks = [
        Check {
            name: "compiler",
            result: clang.and_then(|clang| {
                if clang.is_gcc {
                    return Ok(format!("gcc {} at {}. clang would be faster", version.unwrap_or(0), clang.path.display()));
                }
                ensure!(version >= Some(OLDEST_CLANG), "{} is older than clang {OLDEST_CLANG}, or does not run", clang.path.display());
                Ok(format!("clang {} at {}", version.unwrap_or(0), clang.path.display()))
            }),
            fix: install("clang-19 libclang-rt-19-dev"),
            is_needed: true,
        },
        Check { name: "objcopy", result: on_path("objcopy"), fix: install("binutils"), is_needed: true },
        Check {
            name: "sanitizer runtime",
            result: sanitizer(has_no_sandbox),
            fix: install(&format!("libclang-rt-{}-dev", version.unwrap_or(19))),
            is_needed: true,
        },
        Check {
            name: "process tree in /proc",
            result: std::fs::metadata("/proc/thread-self/children").map(|_| "works".into()).context("/proc does not list children"),
            fix: "sudo mount -t proc proc /proc, on a kernel built with CONFIG_PROC_CHILDREN".into(),
            is_needed: true,
        },
        Check {
            name: "sandbox: namespaces",
            result: namespaces,
            fix: "sudo sysctl user.max_user_namespaces=15000, and on Ubuntu kernel.apparmor_restrict_unprivileged_userns=0. \
                  In Docker, the Landlock tier takes over"
                .into(),
            is_needed: has_no_sandbox,
        },
        Check {
            name: "sandbox: Landlock",
            result: landlock,
            fix: "boot Linux 5.13 or later with landlock in its lsm= list".into(),
            is_needed: has_no_sandbox,
        },
        Check {
            name: "squall-cc, squall-c++",
            result: on_path("squall-cc").and_then(|_| on_path("squall-c++")),
            fix: format!("export PATH={folder}:\"$PATH\" && squall setup"),
            is_needed: false,
        },
        Check { name: "cores", result: Ok(format!("{} usable", resources::usable_cores())), fix: String::new(), is_needed: false },
    ];
    let rows = checks.iter().flat_map(|check| match &check.result {
        Ok(detail) => vec![vec!["ok".into(), check.name.into(), detail.clone()]],
        Err(error) => vec![
            vec![if check.is_needed { "MISSING" } else { "optional" }.into(), check.name.into(), format!("{error:#}")],
            vec![String::new(), String::new(), format!("fix: {}", check.fix)],
        ],
    });
    text::print(&text::table(&rows.collect::<Vec<_>>()))?;
    Ok(if checks.iter().any(|check| check.is_needed && check.result.is_err()) { Exit::Error } else { Exit::Clean })
}

/// Builds a harness that reads past the end of its input, and checks that a replay reports the overflow.
fn sanitizer(without_sandbox: bool) -> Result<String> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("check.c"), HARNESS)?;
    std::fs::write(folder.path().join("input"), "x")?;
    let squall =
        |arguments: &[&str]| Command::new(std::env::current_exe()?).args(arguments).current_dir(&folder).output();
    let complaint = |errors: &[u8]| String::from_utf8_lossy(errors).lines().take(2).collect::<Vec<_>>().join(" ");

    let built = squall(&["cc", "-fsanitize=fuzzer", "check.c", "-o", "check"])?;
    ensure!(built.status.success(), "{}", complaint(&built.stderr));
    let sandbox: &[&str] = if without_sandbox { &["--no-sandbox"] } else { &[] };
    let replayed = squall(&[&["replay", "input"], sandbox, &["--", "./check"]].concat())?;
    ensure!(
        String::from_utf8_lossy(&replayed.stdout).contains("heap-buffer-overflow"),
        "it missed an overflow. {}",
        complaint(&replayed.stderr)
    );
    Ok("AddressSanitizer caught a planted overflow".into())
}
