//! The commands that built a program. They are stored in the program, so that Squall can build it again with other
//! flags.

use super::Word;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// One compiler command, without the flags that Squall adds.
#[derive(Default, Serialize, Deserialize)]
pub struct Recipe {
    pub folder: Word,
    pub arguments: Vec<Word>,
    pub sanitizers: BTreeSet<String>,
    /// Whether the command asked for undefined behaviour to be fatal. The twin continues after it regardless.
    #[serde(default)]
    pub halts: bool,
    /// For a command that compiles an object: the source file, and then the headers that are not the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<Vec<SourceFile>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: Word,
    hash: u64,
}

impl SourceFile {
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self { path: path.to_path_buf().into(), hash: xxhash_rust::xxh3::xxh3_64(&std::fs::read(path).ok()?) })
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct CargoOptions {
    pub features: Vec<String>,
    pub no_default_features: bool,
    pub all_features: bool,
    pub without_sanitizer: bool,
}

/// One Cargo build.
#[derive(Serialize, Deserialize)]
pub struct CargoRecipe {
    pub manifest: Word,
    pub name: String,
    pub options: CargoOptions,
    /// The flags that the user gave for rustc.
    pub flags: Vec<String>,
    pub sources: Vec<SourceFile>,
}

impl CargoRecipe {
    pub const SECTION: &str = ".squall.cargo";
}

impl Recipe {
    /// The ELF section with the recipes. In a linked file it has one line of JSON for each object, and then one for the
    /// link.
    pub const SECTION: &str = ".squall.recipes";

    pub fn all(section: &[u8]) -> Vec<Self> {
        section.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice).collect()
    }

    pub fn of_link(section: &[u8]) -> Option<Self> {
        serde_json::from_slice(section.rsplit(|&byte| byte == b'\n').next()?).ok()
    }

    /// The folders in which a link may have found shared libraries: its `-L` folders, and the folders of the libraries
    /// that it names by path.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let words = || self.arguments.iter().map(|word| word.0.as_bytes());
        let folders = words().zip([&b""[..]].into_iter().chain(words())).filter_map(|(word, previous)| {
            let path = |bytes| Path::new(OsStr::from_bytes(bytes));
            match word.strip_prefix(b"-L") {
                _ if previous == b"-L" => Some(path(word)),
                Some(folder) => (!folder.is_empty()).then(|| path(folder)),
                None => path(word).parent().filter(|_| memchr::memmem::find(word, b".so").is_some()),
            }
        });
        folders.map(|folder| self.folder.join(folder)).filter(|folder| folder.is_dir()).collect()
    }
}
