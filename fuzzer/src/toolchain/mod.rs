//! The drop-in compilers. Each output is the fast variant, and carries its twin in a section that is never loaded.

mod arguments;
mod build;
mod cargo;
mod clang;
mod compile;
mod dependencies;
mod gcc;
mod link;
mod oss_fuzz;
mod rebuild;
mod sanitizers;
mod unit;

pub use build::{Built, build, cache_folder, link_compilers_beside};
pub use cargo::{CargoProject, link_for_rustc, linker_named};
pub use clang::Clang;
pub use rebuild::{Module, Rebuilder};
pub use sanitizers::link_flags as sanitizer_flags;

use anyhow::{Result, bail};
use arguments::{Argument, Invocation, Stage};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
}

/// The names under which the `squall` binary is a compiler. `squall build` puts them all on the path, for build files
/// that name their compiler themselves.
const COMPILER_NAMES: [(&str, Language); 8] = [
    ("squall-cc", Language::C),
    ("squall-c++", Language::Cxx),
    ("cc", Language::C),
    ("c++", Language::Cxx),
    ("gcc", Language::C),
    ("g++", Language::Cxx),
    ("clang", Language::C),
    ("clang++", Language::Cxx),
];

/// If this process was started under a compiler's name: its language, and the flags that the name implies.
pub fn compiler_named(program: &OsStr) -> Option<(Language, &'static [&'static str])> {
    let name = Path::new(program).file_name()?;
    let (name, language) = COMPILER_NAMES.into_iter().find(|(known, _)| name == *known)?;
    // A project that was only ever built with gcc cannot be expected to be free of clang's warnings.
    Some((language, if name.starts_with('g') { &["-w"] } else { &[] }))
}

/// The compiler failed, and has said why.
#[derive(Debug)]
pub struct CompilerFailed(pub u8);

impl std::fmt::Display for CompilerFailed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "the compiler exited with status {}", self.0)
    }
}

impl std::error::Error for CompilerFailed {}

/// Does what clang would do with these arguments.
pub fn drive(language: Language, words: Vec<OsString>) -> Result<()> {
    let mut invocation = Invocation::parse(words)?;
    if invocation.sources().any(|source| uses_afls_macros(&source.path)) {
        let definitions =
            include_str!("afl.h").lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
        invocation
            .arguments
            .extend(definitions.map(|(name, value)| Argument::Flag(format!("-D{name}={value}").into(), None)));
    }
    let job = Job { clang: Clang::find()?.speaking(language), scratch: tempfile::tempdir()?, invocation };
    match job.invocation.stage {
        Stage::Other => job.pass_through(&[]),
        Stage::Header => job.pass_through(compile::FAST),
        Stage::Compile => job.compile_each(),
        Stage::Link => link::link(&job),
    }
}

/// Other sources are compiled as they would be by clang.
fn uses_afls_macros(source: &Path) -> bool {
    source.is_file() && std::fs::read(source).is_ok_and(|text| memchr::memmem::find(&text, b"__AFL_").is_some())
}

/// One run of the compiler.
struct Job {
    clang: Clang,
    invocation: Invocation,
    scratch: tempfile::TempDir,
}

impl Job {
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

    fn file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        scratch_file(self.scratch.path(), suffix, contents)
    }
}

/// Writes a new file in a scratch folder.
fn scratch_file(folder: &Path, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
    let path = tempfile::Builder::new().suffix(suffix).tempfile_in(folder)?.into_temp_path().keep()?;
    std::fs::write(&path, contents)?;
    Ok(path)
}
