//! Copies a program, its libraries and their twins out of the user's build folder.

use super::locate::locate;
use super::{Build, Layout, libraries, names_input_file};
use crate::abi::TWIN_SECTION;
use crate::abi::parts::ARGUMENTS_MARK;
use crate::exec::proxy;
use crate::model::{BuildKind, Feed, Limits, TargetSpec, Variant};
use crate::store::write_whole;
use crate::sys::elf;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3;

/// Puts `program` into a folder under `builds`, unless the same build is there already. With `is_durable`, each file is
/// flushed to the disk.
pub fn install(
    program: &Path,
    arguments: &[OsString],
    limits: Limits,
    builds: &Path,
    is_durable: bool,
) -> Result<TargetSpec> {
    let (origin, real, library_path) = locate(program)?;
    let contents = elf::map(&real).with_context(|| format!("cannot read {}", real.display()))?;
    if !contents.starts_with(b"\x7fELF") {
        bail!("{} is not a compiled program. Build one with `squall cc`, and name that", program.display());
    }
    if arguments.iter().filter(|word| *word == ARGUMENTS_MARK).count() > 1 {
        bail!("{ARGUMENTS_MARK} stands for all of the input's arguments, so it can be given only once");
    }
    let kind = kind_of(&contents);
    if kind == BuildKind::Squall && elf::section(&contents, ".preinit_array").is_none() {
        bail!("{} is a library. Name a program or a harness that uses it", program.display());
    }
    let arguments = with_driver_arguments(arguments, kind, &contents);
    let libraries = libraries::to_copy(&real, &contents, library_path)?;
    let layout = Layout::of(&arguments, &[&origin, builds])?;

    let mut hash = Xxh3::new();
    hash.update(&contents);
    for (name, contents) in &libraries {
        hash.update(name.as_bytes());
        hash.update(contents);
    }
    let mut files = Vec::new();
    for (name, path) in &layout.copies {
        files.push((name, fs::read(path).with_context(|| format!("cannot read {}", path.display()))?));
    }
    files.iter().for_each(|(_, contents)| hash.update(&[&contents.len().to_le_bytes(), &contents[..]].concat()));

    let spec = TargetSpec {
        origin: origin.into(),
        build: format!("{:016x}", hash.digest()),
        arguments: layout.arguments,
        placements: layout.placements,
        visible: layout.visible,
        limits,
        kind,
        faults: Default::default(),
        feed: Feed { arguments: arguments.iter().any(|word| word == ARGUMENTS_MARK), ..Feed::default() },
        grammar: Vec::new(),
        reference: None,
        also: Vec::new(),
    };
    let build = Build::at(builds, &spec);
    if !build.is_whole() {
        write_variants(&contents, is_durable, |variant| build.program(variant))?;
        for (name, contents) in &libraries {
            write_variants(contents, is_durable, |variant| build.libraries(variant).join(name))?;
        }
        for (name, contents) in files {
            write_whole(&build.file(name), &contents, 0o600, is_durable)?;
        }
        build.seal(is_durable)?;
    }
    Ok(spec)
}

/// Adds the arguments that another fuzzer's `main` needs in order to run one input from a file.
fn with_driver_arguments(arguments: &[OsString], kind: BuildKind, contents: &[u8]) -> Vec<OsString> {
    let mut arguments = arguments.to_vec();
    if kind == BuildKind::LibFuzzer {
        // libFuzzer's limits are turned off, since Squall has its own. Without a file argument it would start to fuzz.
        let input = (!arguments.iter().any(|argument| names_input_file(argument))).then_some("@@");
        arguments.extend(["-rss_limit_mb=0", "-timeout=0"].into_iter().chain(input).map(Into::into));
    }
    // Outside its fork server, AFL++'s driver for harnesses reads only files.
    if kind == BuildKind::Afl && arguments.is_empty() && proxy::has_afl_driver(contents) {
        arguments.push("@@".into());
    }
    arguments
}

fn kind_of(contents: &[u8]) -> BuildKind {
    let has =
        |text: &[u8]| elf::section(contents, ".rodata").is_some_and(|data| memchr::memmem::find(data, text).is_some());
    match () {
        _ if elf::section(contents, TWIN_SECTION).is_some() => BuildKind::Squall,
        _ if has(b"__AFL_SHM_ID") => BuildKind::Afl,
        _ if has(b"libFuzzer: deadly signal") => BuildKind::LibFuzzer,
        _ if has(b"RUST_BACKTRACE") => BuildKind::Rust,
        _ => BuildKind::Other,
    }
}

/// Writes an object and its twin. An object that has no twin is written for both variants.
fn write_variants(contents: &[u8], is_durable: bool, path: impl Fn(Variant) -> PathBuf) -> Result<()> {
    if path(Variant::Twin) != path(Variant::Fast) {
        write_object(&path(Variant::Twin), elf::section(contents, TWIN_SECTION).unwrap_or(contents), is_durable)?;
    }
    write_object(&path(Variant::Fast), contents, is_durable)
}

fn write_object(path: &Path, contents: &[u8], is_durable: bool) -> Result<()> {
    let mut contents = contents.to_vec();
    elf::prefer_library_path(&mut contents);
    write_whole(path, &contents, 0o777, is_durable)
}

impl Build {
    /// Copies the plug-in at `path`, which the target loaded as `name`. Returns whether the plug-in has a twin.
    pub fn add_plugin(&self, name: &Path, path: &Path) -> Result<bool> {
        let Some(contents) = fs::metadata(path).is_ok_and(|file| file.is_file()).then(|| elf::map(path).ok()).flatten()
        else {
            return Ok(false);
        };
        let Some(twin) = elf::section(&contents, TWIN_SECTION) else { return Ok(false) };
        // A plug-in can be rebuilt without the program.
        if !elf::map(&self.plugin(Variant::Fast, name)).is_ok_and(|old| *old == *contents) {
            // If the target asks for the plug-in by its name alone, the loader looks for it among the libraries.
            write_object(&self.libraries(Variant::Twin).join(name.file_name().unwrap_or_default()), twin, true)?;
            write_variants(&contents, true, |variant| self.plugin(variant, name))?;
        }
        Ok(true)
    }
}
