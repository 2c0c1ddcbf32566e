//! The drop-in compilers. Each output is the fast variant, and carries its twin in a section that is never loaded.

mod arguments;
mod build;
mod clang;
mod compile;
mod link;
mod sanitizers;
mod unit;

pub use build::{Built, build, cache_folder};
pub use clang::Clang;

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
    let invocation = Invocation::parse(words)?;
    let job = Job { clang: Clang::find()?.speaking(language), scratch: tempfile::tempdir()?, invocation };
    match job.invocation.stage {
        Stage::Other => job.pass_through(&[]),
        Stage::Header => job.pass_through(compile::FAST),
        Stage::Compile => job.compile_each(),
        Stage::Link => link::link(&job),
    }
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

    /// Writes a new file in the scratch folder.
    fn file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = tempfile::Builder::new().suffix(suffix).tempfile_in(&self.scratch)?.into_temp_path().keep()?;
        std::fs::write(&path, contents)?;
        Ok(path)
    }
}
