//! Compiles one source file twice, and puts the twin's object inside the fast one.

use super::arguments::{Argument, Source};
use super::driver::Driver;
use super::unit::{self, Unit};
use super::{Clang, clang, dependencies};
use crate::model::{Recipe, SourceFile};
use anyhow::Result;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// The fast variant's flags. `-fsanitize=fuzzer-no-link` is passed with `-Xclang`, where it only keeps the optimiser from
/// merging branches. Given to clang's driver, it would also turn on libFuzzer's tracing.
pub const FAST: &[&str] =
    &["-fsanitize-coverage=inline-8bit-counters", "-Xclang", "-fsanitize=fuzzer-no-link", "-Qunused-arguments"];

/// The twin's flags. LLVM traces comparisons only if some kind of counter is on too, and a counter for each function is
/// the cheapest kind.
const TWIN: &[&str] = &[
    "-fsanitize-coverage=func,inline-8bit-counters,trace-cmp",
    "-Xclang",
    "-fsanitize=fuzzer-no-link",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
    // These keep two calls of `abort` or `memcpy` apart. A merged call has no line, so two bugs would become one finding.
    "-mllvm",
    "-enable-tail-merge=false",
    "-mllvm",
    "-simplifycfg-sink-common=false",
    "-mllvm",
    "-simplifycfg-hoist-common=false",
    "-U_FORTIFY_SOURCE",
    "-Qunused-arguments",
    "-w",
];

/// The flags for both variants. The table of significant addresses is left out, because objcopy would corrupt it.
const BOTH: &[&str] = &["-c", "-g", "-fno-addrsig"];

/// The twin's calls to these reach the runtime first, which logs their operands.
pub const COMPARING_FUNCTIONS: [&str; 9] =
    ["memcmp", "bcmp", "strcmp", "strcasecmp", "strncmp", "strncasecmp", "strstr", "strcasestr", "memmem"];

/// Prefixes of the flags that write another file beside the object. Only the fast variant's compile gets them.
const SIDE_OUTPUTS: &[&str] = &[
    "-M",
    "-Wp,-M",
    "-save-temps",
    "--save-temps",
    "-serialize-diagnostics",
    "--serialize-diagnostics",
    "--coverage",
    "-ftest-coverage",
    "-fprofile-arcs",
    "-ftime-trace",
    "-fstack-usage",
];

/// Compiles both variants at the same time. The flags in `fast_only` are not used for the twin.
pub(super) fn compile(driver: &Driver, source: &Source, output: &Path, fast_only: &[OsString]) -> Result<()> {
    let flags: Vec<_> =
        driver.invocation.arguments.iter().filter(|argument| matches!(argument, Argument::Flag(..))).collect();
    let words = |flags: &[&Argument]| -> Vec<OsString> {
        flags.iter().flat_map(|flag| flag.words()).chain(Argument::Source(source.clone()).words()).collect()
    };
    let standard_input = if source.path == Path::new("-") { Some(save_standard_input(driver)?) } else { None };
    let start = |mut words: Vec<OsString>, variant: &[&str], output: &Path, errors: Stdio| -> Result<_> {
        words.extend(variant.iter().chain(BOTH).chain(&["-o"]).map(Into::into));
        words.push(output.into());
        let mut command = driver.clang.command(&words, driver.scratch.path())?;
        if let Some(path) = &standard_input {
            command.stdin(File::open(path)?);
        }
        Ok(command.stderr(errors).spawn()?)
    };

    let plain = words(&twin_flags(&flags));
    let mut twin_words = plain.clone();
    twin_words.extend(driver.invocation.sanitizers.compile_flags().into_iter().map(Into::into));
    twin_words.extend(COMPARING_FUNCTIONS.map(|name| format!("-fno-builtin-{name}").into()));
    let (twin_object, listing) = (driver.file(".o", &[])?, driver.file(".d", &[])?);
    twin_words.extend(["-MMD".into(), "-MF".into(), listing.clone().into()]);
    let twin = start(twin_words, TWIN, &twin_object, Stdio::piped())?;
    let fast_words = [words(&flags), fast_only.into(), table_flags(&driver.clang)].concat();
    let fast = start(fast_words, FAST, output, Stdio::inherit())?.wait()?;
    let twin = twin.wait_with_output()?;
    clang::succeeded(fast)?;
    if !output.is_file() {
        return Ok(());
    }
    clang::twin_succeeded(twin, output)?;
    embed(
        driver,
        output,
        &twin_object,
        &recipe(driver, plain, driver.invocation.sanitizers.names(), Some(dependencies::read(&listing)))?,
    )
}

/// The flags for the tables that lead from an edge to its source and to the blocks after it, as far as this compiler has
/// them. Only the fast variant needs them, because the twin counts no edges.
fn table_flags(clang: &Clang) -> Vec<OsString> {
    const FIRST_CLANG_WITH_CONTROL_FLOW: u32 = 16;
    match clang.is_gcc {
        true => Vec::new(),
        false if clang.version() < Some(FIRST_CLANG_WITH_CONTROL_FLOW) => vec!["-fsanitize-coverage=pc-table".into()],
        false => vec!["-fsanitize-coverage=pc-table,control-flow".into()],
    }
}

/// Stores `twin` and its recipe in `object`, in place of any units that `object` had.
pub(super) fn embed(driver: &Driver, object: &Path, twin: &Path, recipe: &[u8]) -> Result<()> {
    let unit = Unit { recipe, twin: &fs::read(twin)? };
    clang::replace_sections(object, unit::SECTION, &[(unit::SECTION, &driver.file(".unit", &unit.encode())?)])
}

pub(super) fn recipe(
    driver: &Driver,
    words: Vec<OsString>,
    sanitizers: std::collections::BTreeSet<String>,
    sources: Option<Vec<SourceFile>>,
) -> Result<Vec<u8>> {
    let arguments = words.into_iter().map(Into::into).collect();
    Ok(serde_json::to_vec(&Recipe {
        folder: std::env::current_dir()?.into(),
        arguments,
        sanitizers,
        sources,
        halts: driver.invocation.sanitizers.halts,
    })?)
}

/// Leaves out the flags for side outputs and for a precompiled header, which fits only the fast variant's flags. Build
/// systems also include the header's source, so the twin compiles without the precompiled form.
fn twin_flags<'a>(flags: &[&'a Argument]) -> Vec<&'a Argument> {
    let mut kept = Vec::new();
    let mut flags = flags.iter().copied();
    while let Some(flag) = flags.next() {
        let Argument::Flag(name, value) = flag else { continue };
        if name == "-Xclang" && value.as_ref().is_some_and(|value| value == "-include-pch") {
            flags.next();
        } else if !SIDE_OUTPUTS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            kept.push(flag);
        }
    }
    kept
}

fn save_standard_input(driver: &Driver) -> Result<PathBuf> {
    let mut text = Vec::new();
    std::io::stdin().read_to_end(&mut text)?;
    driver.file(".source", &text)
}
