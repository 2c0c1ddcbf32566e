//! Acts as a compiler: reads the command line, and hands it to the stage that it asks for.

use super::arguments::{Argument, Invocation, Stage};
use super::{Clang, clang, compile, link};
use anyhow::{Result, bail};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
}

/// The names under which the `squall` binary is a compiler. `squall build` puts them all on the path, for build files
/// that name their compiler themselves.
pub(super) const COMPILER_NAMES: [(&str, Language); 8] = [
    ("squall-cc", Language::C),
    ("squall-c++", Language::Cxx),
    ("cc", Language::C),
    ("c++", Language::Cxx),
    ("gcc", Language::C),
    ("g++", Language::Cxx),
    ("clang", Language::C),
    ("clang++", Language::Cxx),
];

/// If `program` is one of the compilers' names, returns its language and the flags that the name implies.
pub fn compiler_named(program: &OsStr) -> Option<(Language, &'static [&'static str])> {
    let name = Path::new(program).file_name()?;
    let (name, language) = COMPILER_NAMES.into_iter().find(|(known, _)| name == *known)?;
    // A project that was only ever built with gcc cannot be expected to be free of clang's warnings.
    Some((language, if name.starts_with('g') { &["-w"] } else { &[] }))
}

/// The compiler has failed with this exit status, and has already printed why.
#[derive(Debug)]
pub struct CompilerFailed(pub u8);

impl std::fmt::Display for CompilerFailed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "the compiler exited with status {}", self.0)
    }
}

impl std::error::Error for CompilerFailed {}

/// Does what clang would do with these arguments, and builds the twin as well.
pub fn drive(language: Language, words: Vec<OsString>) -> Result<()> {
    let mut invocation = Invocation::parse(words)?;
    if invocation.sources().any(|source| uses_afls_macros(&source.path)) {
        let definitions =
            include_str!("afl.h").lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
        invocation
            .arguments
            .extend(definitions.map(|(name, value)| Argument::Flag(format!("-D{name}={value}").into(), None)));
    }
    let driver = Driver { clang: Clang::find()?.for_language(language), scratch: tempfile::tempdir()?, invocation };
    match driver.invocation.stage {
        Stage::Other => driver.pass_through(&[]),
        Stage::Header => driver.pass_through(compile::FAST),
        Stage::Compile => driver.compile_each(),
        Stage::Link => link::link(&driver),
    }
}

/// Whether a source needs the macros that AFL++'s compilers define. No other source is given them.
fn uses_afls_macros(source: &Path) -> bool {
    source.is_file() && std::fs::read(source).is_ok_and(|text| memchr::memmem::find(&text, b"__AFL_").is_some())
}

/// One run of the drop-in compiler.
pub(super) struct Driver {
    pub clang: Clang,
    pub invocation: Invocation,
    pub scratch: tempfile::TempDir,
}

impl Driver {
    fn pass_through(&self, extra: &[&str]) -> Result<()> {
        let mut words: Vec<OsString> = self.invocation.arguments.iter().flat_map(Argument::words).collect();
        words.extend(self.invocation.output.iter().flat_map(|output| ["-o".into(), output.into()]));
        words.extend(extra.iter().map(Into::into));
        clang::succeeded(self.clang.command(&words, self.scratch.path())?.status()?)
    }

    fn compile_each(&self) -> Result<()> {
        if self.invocation.output.is_some() && self.invocation.sources().count() > 1 {
            bail!("cannot specify -o when generating multiple output files");
        }
        self.invocation.sources().try_for_each(|source| {
            let default = || Path::new(source.path.file_name().unwrap_or_default()).with_extension("o");
            compile::compile(self, source, &self.invocation.output.clone().unwrap_or_else(default), &[])
        })
    }

    pub fn file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        scratch_file(self.scratch.path(), suffix, contents)
    }
}

/// Writes a new file in a scratch folder.
pub(super) fn scratch_file(folder: &Path, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
    let path = tempfile::Builder::new().suffix(suffix).tempfile_in(folder)?.into_temp_path().keep()?;
    std::fs::write(&path, contents)?;
    Ok(path)
}
