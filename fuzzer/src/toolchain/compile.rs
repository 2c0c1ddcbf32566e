//! Compiles one source file twice, and puts the twin's object inside the fast one.

use super::arguments::{Argument, Source};
use super::unit::{self, Unit};
use super::{Job, clang, dependencies};
use crate::model::{Recipe, SourceFile};
use anyhow::Result;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// `-fsanitize=fuzzer-no-link` goes straight to the compiler proper, where all it does is keep the optimiser from
/// merging branches. The driver would add libFuzzer's tracing.
pub const FAST: &[&str] =
    &["-fsanitize-coverage=inline-8bit-counters", "-Xclang", "-fsanitize=fuzzer-no-link", "-Qunused-arguments"];

/// LLVM traces comparisons only beside some kind of counter, and one for each function is the cheapest.
const TWIN: &[&str] = &[
    "-fsanitize-coverage=func,inline-8bit-counters,trace-cmp",
    "-Xclang",
    "-fsanitize=fuzzer-no-link",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
    // Two calls of `abort` or `memcpy` that are merged into one have no line, and their bugs would be one finding.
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

/// objcopy cannot keep the table of significant addresses right.
const BOTH: &[&str] = &["-c", "-g", "-fno-addrsig"];

/// The twin's calls to these reach the runtime first, which logs their operands.
pub const COMPARING_FUNCTIONS: [&str; 9] =
    ["memcmp", "bcmp", "strcmp", "strcasecmp", "strncmp", "strncasecmp", "strstr", "strcasestr", "memmem"];

/// Beginnings of flags that write a file beside the object, which the fast compile already does.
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

/// `fast_only` goes to the fast compile alone.
pub(super) fn compile(job: &Job, source: &Source, output: &Path, fast_only: &[OsString]) -> Result<()> {
    let flags: Vec<_> =
        job.invocation.arguments.iter().filter(|argument| matches!(argument, Argument::Flag(..))).collect();
    let words = |flags: &[&Argument]| -> Vec<OsString> {
        flags.iter().flat_map(|flag| flag.words()).chain(Argument::Source(source.clone()).words()).collect()
    };
    let standard_input = if source.path == Path::new("-") { Some(save_standard_input(job)?) } else { None };
    let start = |mut words: Vec<OsString>, variant: &[&str], output: &Path, errors: Stdio| -> Result<_> {
        words.extend(variant.iter().chain(BOTH).chain(&["-o"]).map(Into::into));
        words.push(output.into());
        let mut command = job.clang.command(&words, job.scratch.path())?;
        if let Some(path) = &standard_input {
            command.stdin(File::open(path)?);
        }
        Ok(command.stderr(errors).spawn()?)
    };

    let plain = words(&twin_flags(&flags));
    let mut twin_words = plain.clone();
    twin_words.extend(job.invocation.sanitizers.compile_flags().into_iter().map(Into::into));
    twin_words.extend(COMPARING_FUNCTIONS.map(|name| format!("-fno-builtin-{name}").into()));
    let (twin_object, listing) = (job.file(".o", &[])?, job.file(".d", &[])?);
    twin_words.extend(["-MMD".into(), "-MF".into(), listing.clone().into()]);
    let twin = start(twin_words, TWIN, &twin_object, Stdio::piped())?;
    let fast = start([words(&flags), fast_only.into()].concat(), FAST, output, Stdio::inherit())?.wait()?;
    let twin = twin.wait_with_output()?;
    clang::succeeded(fast)?;
    if !output.is_file() {
        return Ok(());
    }
    clang::twin_succeeded(twin, output)?;
    embed(
        job,
        output,
        &twin_object,
        &recipe(job, plain, job.invocation.sanitizers.names(), Some(dependencies::read(&listing)))?,
    )
}

/// Makes `twin` the one unit of `object`.
pub(super) fn embed(job: &Job, object: &Path, twin: &Path, recipe: &[u8]) -> Result<()> {
    let unit = Unit { recipe, twin: &fs::read(twin)? };
    clang::replace_sections(object, unit::SECTION, &[(unit::SECTION, &job.file(".unit", &unit.encode())?)])
}

pub(super) fn recipe(
    job: &Job,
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
        halts: job.invocation.sanitizers.halts,
    })?)
}

/// A precompiled header fits only the fast variant's flags. Build systems name its source beside it.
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

fn save_standard_input(job: &Job) -> Result<PathBuf> {
    let mut text = Vec::new();
    std::io::stdin().read_to_end(&mut text)?;
    job.file(".source", &text)
}
