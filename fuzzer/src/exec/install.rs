//! Copies a program, its libraries and their twins out of the build folder.

use super::placement::{Layout, names_input_file};
use crate::abi::parts::ARGUMENTS_MARK;
use crate::abi::{TWIN_SECTION, plugin_name};
use crate::model::{BuildKind, Feed, Limits, Recipe, TargetSpec, Variant, name_of};
use crate::store::write_whole;
use crate::symbols::Symbolizer;
use crate::sys::elf;
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, fs};
use xxhash_rust::xxh3::Xxh3;

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// Written last, with a line for each file: its hash and its path.
const COMPLETE: &str = "complete";

/// The folder with the copies: for each variant `bin/NAME`, `lib/` and `plugins/`, and beside them `files/`.
#[derive(Clone)]
pub struct Build {
    folder: PathBuf,
    name: OsString,
    has_twin: bool,
    /// Clones share it, so that debug information is loaded once.
    symbolizer: Arc<Mutex<Symbolizer>>,
}

impl Build {
    pub fn at(builds: &Path, spec: &TargetSpec) -> Self {
        Self {
            folder: builds.join(&spec.build),
            name: spec.origin.file_name().unwrap_or_default().into(),
            has_twin: spec.kind == BuildKind::Squall,
            symbolizer: Arc::default(),
        }
    }

    /// For programs that are not copied. The source files that are read still are, to this folder.
    pub fn of_nothing(folder: &Path) -> Self {
        Self::at(folder, &TargetSpec { kind: BuildKind::Stressed, ..TargetSpec::default() })
    }

    /// Relative to its folder: the programs, the libraries and the files for the arguments.
    pub fn files(&self) -> Vec<PathBuf> {
        let parts =
            ["fast", "twin", "files"].map(|part| walkdir::WalkDir::new(self.folder.join(part)).sort_by_file_name());
        let files = parts.into_iter().flatten().flatten().filter(|entry| entry.file_type().is_file());
        files.filter_map(|entry| Some(entry.path().strip_prefix(&self.folder).ok()?.into())).collect()
    }

    fn line_for(&self, file: &Path) -> Option<String> {
        Some(format!(
            "{:016x} {}",
            xxhash_rust::xxh3::xxh3_64(&elf::map(&self.folder.join(file)).ok()?),
            file.to_str()?
        ))
    }

    /// Plug-ins come and go, and are compared with their originals.
    pub fn seal(&self, is_durable: bool) -> Result<()> {
        let files = self.files().into_iter().filter(|file| file.iter().all(|part| part != "plugins"));
        let has_one_line = |line: &String| !line.contains(['\n', '\r']);
        let is_fixed = |file: &PathBuf| {
            !file.starts_with("twin/lib")
                || self.folder.join("fast/lib").join(file.file_name().unwrap_or_default()).exists()
        };
        let lines = Vec::from_iter(files.filter(is_fixed).filter_map(|file| self.line_for(&file)).filter(has_one_line));
        write_whole(&self.folder.join(COMPLETE), lines.join("\n").as_bytes(), 0o666, is_durable)
    }

    pub fn is_whole(&self) -> bool {
        let checks = |line: &str| {
            line.split_once(' ').is_some_and(|(_, file)| self.line_for(file.as_ref()).is_some_and(|now| now == line))
        };
        fs::read_to_string(self.folder.join(COMPLETE)).is_ok_and(|list| list.lines().all(checks))
    }

    /// Libraries that came with the build from another machine's system folders.
    pub fn system_libraries(&self, variant: Variant) -> PathBuf {
        self.part(variant, "system")
    }

    /// What goes there, each by its name, for this build to run elsewhere. The C library has to match that machine's loader.
    pub fn needed_from_system(&self, variant: Variant) -> Result<Vec<(OsString, PathBuf)>> {
        const C_LIBRARY: [&str; 8] =
            ["libc.", "libm.", "libdl.", "librt.", "libpthread.", "libresolv.", "libutil.", "ld-linux"];
        let program = self.program(variant);
        let mut all =
            loaded(&program, &elf::map(&program)?, vec![self.libraries(variant), self.system_libraries(variant)])?;
        all.retain(|(name, path)| {
            path.is_file()
                && !path.starts_with(&self.folder)
                && !C_LIBRARY.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        });
        Ok(all)
    }

    pub fn symbolizer(&self) -> MutexGuard<'_, Symbolizer> {
        self.symbolizer.lock().unwrap()
    }

    pub fn has_several_sources(&self) -> bool {
        let files = self.objects(Variant::Fast).into_iter().flat_map(|path| elf::map(&path));
        // The last of each file's recipes is its link.
        let sources = |file: memmap2::Mmap| {
            Recipe::all(elf::section(&file, Recipe::SECTION).unwrap_or_default()).len().saturating_sub(1)
        };
        files.map(sources).sum::<usize>() > 1
    }

    /// Counters that no code uses. gcc has a table of a fixed size in each file, and a call in each block.
    pub fn spare_counters(&self) -> usize {
        const TABLE: usize = 1 << 16;
        let objects =
            self.objects(Variant::Fast).into_iter().filter(|path| !path.starts_with(self.plugins(Variant::Fast)));
        let has_table = |file: &memmap2::Mmap| elf::section(file, ".squall.gcc").is_some();
        let blocks = objects
            .flat_map(|path| elf::map(&path))
            .filter(has_table)
            .flat_map(|file| elf::count_calls(&file, "__sanitizer_cov_trace_pc"));
        blocks.map(|blocks| TABLE.saturating_sub(blocks)).sum()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn program(&self, variant: Variant) -> PathBuf {
        self.part(variant, "bin").join(&self.name)
    }

    pub fn libraries(&self, variant: Variant) -> PathBuf {
        self.part(variant, "lib")
    }

    pub fn plugins(&self, variant: Variant) -> PathBuf {
        self.part(variant, "plugins")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join("files").join(name)
    }

    fn part(&self, variant: Variant, part: &str) -> PathBuf {
        self.folder.join(name_of(if self.has_twin { variant } else { Variant::Fast })).join(part)
    }

    /// The program and every library and plug-in of one variant.
    pub fn objects(&self, variant: Variant) -> Vec<PathBuf> {
        let folders = [self.libraries(variant), self.plugins(variant)];
        let mut objects: Vec<_> =
            folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()).collect();
        objects.sort();
        objects.insert(0, self.program(variant));
        objects
    }

    /// For a program that Squall did not build.
    pub fn mentions_sanitizer(&self) -> bool {
        let has = |program: &[u8], name: &&str| memchr::memmem::find(program, name.as_bytes()).is_some();
        let names = ["__asan_init", "__msan_init", "__tsan_init", "__ubsan_handle", "AddressSanitizer"];
        elf::map(&self.program(Variant::Fast)).is_ok_and(|program| names.iter().any(|name| has(&program, name)))
    }

    /// A library that was instrumented in `earlier`, which this build needs too but has no instrumented copy of.
    pub fn lost_library(&self, earlier: &Self) -> Option<OsString> {
        let program = elf::map(&self.program(Variant::Fast)).ok()?;
        let names = fs::read_dir(earlier.libraries(Variant::Fast)).ok()?.flatten().map(|entry| entry.file_name());
        let has = |build: &Self, name: &OsStr| is_instrumented(&build.libraries(Variant::Fast).join(name));
        let is_needed = |name: &OsStr| {
            elf::section(&program, ".dynstr")
                .is_some_and(|names| memchr::memmem::find(names, name.as_bytes()).is_some())
        };
        names.into_iter().find(|name| has(earlier, name) && !has(self, name) && is_needed(name))
    }

    /// Adds the plug-in that the target loaded as `name`. Returns whether the twin can now load its twin.
    pub fn add_plugin(&self, name: &Path, path: &Path) -> Result<bool> {
        let Some(contents) = fs::metadata(path).is_ok_and(|file| file.is_file()).then(|| elf::map(path).ok()).flatten()
        else {
            return Ok(false);
        };
        let Some(twin) = elf::section(&contents, TWIN_SECTION) else { return Ok(false) };
        let copy = OsString::from_vec(plugin_name(name.as_os_str().as_bytes()).collect());
        // A plug-in can be rebuilt without the program.
        if !elf::map(&self.plugins(Variant::Fast).join(&copy)).is_ok_and(|old| *old == *contents) {
            // The loader finds one that is asked for by name alone among the libraries.
            write_object(&self.libraries(Variant::Twin).join(name.file_name().unwrap_or_default()), twin, true)?;
            write_variants(&contents, true, |variant| self.plugins(variant).join(&copy))?;
        }
        Ok(true)
    }
}

/// Puts `program` into a folder under `builds`, unless the same build is there already. One that
/// `is_kept` is put on the disk.
pub fn install(
    program: &Path,
    arguments: &[OsString],
    limits: Limits,
    builds: &Path,
    is_kept: bool,
) -> Result<TargetSpec> {
    let (origin, real, library_path) = locate(program)?;
    let contents = elf::map(&real).with_context(|| format!("cannot read {}", real.display()))?;
    if !contents.starts_with(b"\x7fELF") {
        bail!("{} is not a compiled program. Build one with `squall cc`, and name that", program.display());
    }
    if arguments.iter().filter(|word| *word == ARGUMENTS_MARK).count() > 1 {
        bail!("{ARGUMENTS_MARK} stands for all of the input's arguments, so it can be given only once");
    }
    let make = make_of(&contents);
    if make == BuildKind::Squall && elf::section(&contents, ".preinit_array").is_none() {
        bail!("{} is a library. Name a program or a harness that uses it", program.display());
    }
    let mut arguments = arguments.to_vec();
    if make == BuildKind::LibFuzzer {
        // Squall has its own limits. Without a file, libFuzzer would start to fuzz.
        let input = (!arguments.iter().any(|argument| names_input_file(argument))).then_some("@@");
        arguments.extend(["-rss_limit_mb=0", "-timeout=0"].into_iter().chain(input).map(Into::into));
    }
    // Outside its fork server, AFL++'s driver for harnesses reads only files.
    if make == BuildKind::Afl && arguments.is_empty() && super::external::has_afl_driver(&contents) {
        arguments.push("@@".into());
    }
    let libraries = libraries(&real, &contents, library_path)?;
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
        kind: make,
        faults: Default::default(),
        feed: Feed { arguments: arguments.iter().any(|word| word == ARGUMENTS_MARK), ..Feed::default() },
        grammar: Vec::new(),
        reference: None,
        also: Vec::new(),
    };
    let build = Build::at(builds, &spec);
    if !build.is_whole() {
        write_variants(&contents, is_kept, |variant| build.program(variant))?;
        for (name, contents) in &libraries {
            write_variants(contents, is_kept, |variant| build.libraries(variant).join(name))?;
        }
        for (name, contents) in files {
            write_whole(&build.file(name), &contents, 0o600, is_kept)?;
        }
        build.seal(is_kept)?;
    }
    Ok(spec)
}

fn make_of(contents: &[u8]) -> BuildKind {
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

/// A library that has no twin serves both variants.
fn write_variants(contents: &[u8], is_kept: bool, path: impl Fn(Variant) -> PathBuf) -> Result<()> {
    if path(Variant::Twin) != path(Variant::Fast) {
        write_object(&path(Variant::Twin), elf::section(contents, TWIN_SECTION).unwrap_or(contents), is_kept)?;
    }
    write_object(&path(Variant::Fast), contents, is_kept)
}

fn write_object(path: &Path, contents: &[u8], is_kept: bool) -> Result<()> {
    let mut contents = contents.to_vec();
    elf::prefer_library_path(&mut contents);
    write_whole(path, &contents, 0o777, is_kept)
}

/// The program's absolute path, the ELF file behind it, and folders that it expects on the library path.
fn locate(program: &Path) -> Result<(PathBuf, PathBuf, Vec<PathBuf>)> {
    let on_path = || which::which(program).ok().filter(|_| program.parent() == Some(Path::new("")));
    let found = if program.exists() { Some(program.into()) } else { on_path() };
    let origin =
        std::path::absolute(found.with_context(|| format!("the target {} does not exist", program.display()))?)?;
    if !origin.is_file() {
        bail!("the target {} is not a file", program.display());
    }
    let contents = elf::map(&origin).with_context(|| format!("cannot read the target {}", program.display()))?;
    let (Some(folder), Some(name)) = (origin.parent(), origin.file_name()) else { bail!("the target has no name") };
    if !contents.starts_with(b"#!") || memchr::memmem::find(&contents, b"temporary wrapper script for").is_none() {
        return Ok((origin.clone(), origin, Vec::new()));
    }
    // libtool keeps the real program in `.libs`, and its script lists the libraries that are not installed yet.
    let value = |start: &[u8], end: u8| {
        let rest = &contents[memchr::memmem::find(&contents, start)? + start.len()..];
        Some(&rest[..memchr::memchr(end, rest)?])
    };
    let archives = value(b"notinst_deplibs='", b'\'')
        .unwrap_or_default()
        .split(|&byte| byte == b' ')
        .filter(|word| !word.is_empty());
    let beside_archives = archives.map(|archive| folder.join(OsStr::from_bytes(archive)).with_file_name(".libs"));
    let exported = env::split_paths(OsStr::from_bytes(value(b"LD_LIBRARY_PATH=\"", b'$').unwrap_or_default()));
    let library_path = exported.filter(|folder| folder.is_absolute()).chain(beside_archives).collect();
    let real = folder.join(".libs").join(name);
    Ok((origin, real, library_path))
}

/// The libraries that the loader would give the program, other than the system's own.
fn libraries(program: &Path, contents: &[u8], folders: Vec<PathBuf>) -> Result<Vec<(OsString, memmap2::Mmap)>> {
    let own = |(name, path): (OsString, PathBuf)| {
        let (contents, is_the_systems) =
            (elf::map(&path).ok()?, SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)));
        (elf::section(&contents, TWIN_SECTION).is_some() || !is_the_systems).then_some((name, contents))
    };
    Ok(loaded(program, contents, folders)?.into_iter().filter_map(own).collect())
}

/// The name and path of each library that the loader would give the program.
fn loaded(program: &Path, contents: &[u8], mut folders: Vec<PathBuf>) -> Result<Vec<(OsString, PathBuf)>> {
    let Some(loader) = elf::interpreter(contents) else { return Ok(Vec::new()) };
    folders.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    // A program that has not been installed would get the system's copy of its own library, which has no counters.
    let link = elf::section(contents, Recipe::SECTION).and_then(Recipe::of_link);
    folders.extend(link.iter().flat_map(Recipe::library_folders).filter(|folder| has_instrumented_library(folder)));
    folders.retain(|folder| !folder.as_os_str().as_bytes().contains(&b':'));
    let listing = Command::new(loader)
        .arg("--list")
        .arg(program.canonicalize()?)
        .env("LD_LIBRARY_PATH", env::join_paths(folders)?)
        .output()
        .with_context(|| format!("cannot run the target's loader, {}", loader.display()))?;
    if !listing.status.success() {
        bail!("the target cannot start: {}", String::from_utf8_lossy(&listing.stderr).trim());
    }
    let mut libraries = Vec::new();
    // Each line is `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)`.
    for line in listing.stdout.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let line = &line[..memchr::memmem::rfind(line, b" (0x").unwrap_or(0)];
        let (name, path) =
            memchr::memmem::find(line, b" => ").map_or((line, line), |at| (&line[..at], &line[at + 4..]));
        let (name, path) = (Path::new(OsStr::from_bytes(name)), Path::new(OsStr::from_bytes(path)));
        libraries.extend(name.file_name().map(|name| (name.into(), path.into())));
    }
    Ok(libraries)
}

fn has_instrumented_library(folder: &Path) -> bool {
    let mut paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    !SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system))
        && paths.any(|path| path.extension().is_some_and(|extension| extension == "so") && is_instrumented(&path))
}

fn is_instrumented(path: &Path) -> bool {
    elf::map(path).is_ok_and(|contents| elf::section(&contents, TWIN_SECTION).is_some())
}
