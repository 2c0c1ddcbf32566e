//! Makes the paths in a target's arguments resolve, although it runs in a scratch folder.

use crate::abi::TEMPORARY_FOLDERS;
use crate::exec::sandbox::WORK;
use crate::model::{Placed, Placement, Word};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

/// A file up to this size is copied, so that the target may overwrite it. A larger file is read-only.
const MAX_COPY: u64 = 4 << 20;
const INPUT_MARK: &[u8] = b"@@";

/// The arguments that a target gets in its sandbox, and what has to be there for their paths to resolve.
pub struct Layout {
    pub arguments: Vec<Word>,
    pub placements: Vec<Placement>,
    pub visible: Vec<Word>,
    /// The files to copy into the build. Each has the name of its copy, and then the path of the original.
    pub copies: Vec<(String, PathBuf)>,
}

impl Layout {
    /// `needed` are paths that the target must be able to read.
    pub fn of(arguments: &[OsString], needed: &[&Path]) -> Result<Self> {
        let here = env::current_dir()?;
        let from_environment: Vec<_> =
            env::vars_os().flat_map(|(_, value)| env::split_paths(&value).collect::<Vec<_>>()).collect();
        let needed = needed.iter().copied().chain([&*here]).chain(from_environment.iter().map(PathBuf::as_path));
        let mut visible: BTreeSet<_> = needed.filter_map(temporary_entry).filter(|entry| entry.exists()).collect();

        let (mut placed, mut copies) = (BTreeMap::new(), Vec::new());
        let mut resolved = Vec::new();
        for argument in arguments {
            let (option, path) = split_option(argument, &here);
            let real = here.join(path);
            if names_input_file(argument) || !(real.exists() || real.parent().is_some_and(Path::is_dir)) {
                resolved.push(argument.clone());
                continue;
            }
            if path.components().any(|part| part == Component::ParentDir) {
                visible.extend(
                    [&real, &real.canonicalize().unwrap_or_default()]
                        .into_iter()
                        .filter_map(|path| temporary_entry(path)),
                );
                resolved.push(OsString::from_iter([option, real.as_os_str()]));
                continue;
            }
            resolved.push(argument.clone());
            let at: PathBuf = match temporary_entry(path) {
                None if path.is_relative() => Path::new(WORK).join(path).components().collect(),
                Some(entry) if !visible.contains(&entry) => {
                    path.components().skip(entry.components().count() - 1).collect()
                }
                _ => continue,
            };
            let is_full_folder = fs::read_dir(&real).is_ok_and(|mut entries| entries.next().is_some());
            match fs::metadata(&real) {
                _ if at == Path::new(WORK) => {}
                Err(_) => _ = placed.entry(at.parent().unwrap_or(&at).into()).or_insert(Placed::Folder),
                Ok(file) if file.is_dir() && !is_full_folder => _ = placed.insert(at, Placed::Folder),
                Ok(file) if file.is_file() && file.len() <= MAX_COPY => {
                    let name = copies.len().to_string();
                    placed.insert(at, Placed::Copy(name.clone()));
                    copies.push((name, real));
                }
                Ok(_) => {
                    visible.extend(temporary_entry(&real));
                    if path.is_relative() {
                        placed.insert(at, Placed::Link(real.into()));
                    }
                }
            }
        }
        // Nothing can be placed under a link or a visible folder, because those lead to the user's own read-only files.
        let links = placed.iter().filter(|(_, what)| matches!(what, Placed::Link(_))).map(|(at, _)| at.clone());
        let links: Vec<_> = links.collect();
        placed.retain(|at, _| {
            at != Path::new(WORK)
                && at != Path::new("")
                && !links.iter().any(|link| at.starts_with(link) && at != link)
                && !visible.iter().any(|entry| at.starts_with(entry.file_name().unwrap_or_default()))
        });
        Ok(Self {
            arguments: resolved.into_iter().map(Into::into).collect(),
            placements: placed.into_iter().map(|(at, what)| Placement { at: at.into(), what }).collect(),
            visible: visible.into_iter().map(Into::into).collect(),
            copies,
        })
    }
}

/// Splits `--name=PATH` or `-xPATH`. Any other word may be a path as a whole.
fn split_option<'a>(argument: &'a OsStr, here: &Path) -> (&'a OsStr, &'a Path) {
    let bytes = argument.as_bytes();
    let at = match memchr::memchr(b'=', bytes) {
        _ if here.join(argument).exists() => 0,
        Some(equals) => equals + 1,
        None if bytes.starts_with(b"-") && !bytes.starts_with(b"--") => bytes.len().min(2),
        None => 0,
    };
    (OsStr::from_bytes(&bytes[..at]), Path::new(OsStr::from_bytes(&bytes[at..])))
}

/// Cuts a path below a temporary folder down to the entry directly in that folder: `/tmp/a/b` gives `/tmp/a`.
pub fn temporary_entry(path: &Path) -> Option<PathBuf> {
    TEMPORARY_FOLDERS.iter().find_map(|folder| match path.strip_prefix(folder).ok()?.components().next()? {
        Component::Normal(name) => Some(Path::new(folder).join(name)),
        _ => None,
    })
}

pub fn names_input_file(argument: &OsStr) -> bool {
    argument != crate::abi::parts::ARGUMENTS_MARK && memchr::memmem::find(argument.as_bytes(), INPUT_MARK).is_some()
}

/// The input file's path, and the arguments with each `@@` replaced. The first `@@` gives the file its suffix.
pub fn with_input_file(arguments: &[Word], scratch: &Path) -> (PathBuf, Vec<Word>) {
    let stem = scratch.join(crate::abi::INPUT_NAME).into_os_string().into_vec();
    let mut suffix = None;
    let mut replace = |argument: &Word| {
        let (mut rest, mut replaced) = (argument.0.as_bytes(), Vec::new());
        while let Some(at) = memchr::memmem::find(rest, INPUT_MARK).filter(|_| names_input_file(&argument.0)) {
            replaced.extend([&rest[..at], &stem].concat());
            rest = &rest[at + INPUT_MARK.len()..];
            let len = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte)).count();
            suffix.get_or_insert(rest[..len].to_vec());
        }
        Word(OsString::from_vec([&replaced, rest].concat()))
    };
    let arguments = arguments.iter().map(&mut replace).collect();
    (OsString::from_vec([stem, suffix.unwrap_or_default()].concat()).into(), arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_input_file_takes_its_suffix_from_the_arguments() {
        let words = |words: [&str; 3]| words.map(|word| Word(word.into()));
        let (path, arguments) = with_input_file(&words(["-v", "--in=@@.tar.gz:0", "@@.out"]), Path::new("/s"));
        assert_eq!(path, Path::new("/s/squall-input.tar.gz"));
        assert_eq!(arguments, words(["-v", "--in=/s/squall-input.tar.gz:0", "/s/squall-input.out"]));
    }
}
