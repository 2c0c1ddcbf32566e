//! Sets up the variables and folders that a build script written for OSS-Fuzz expects.

use anyhow::{Context, Result};
use regex_lite::Regex;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FOLDER: &str = "squall-build";
const FLAGS: &str = "-O2 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";
const MAX_SCRIPT: u64 = 1 << 20;

/// If one of the command's words names an OSS-Fuzz script, sets the variables that the user has not set, and returns
/// `$OUT`. Other builds get no variables, because a makefile may have a `SRC` or a `CFLAGS` of its own that it adds to.
pub(super) fn prepare(command: &mut Command) -> Result<Option<PathBuf>> {
    let words = Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()).map(OsString::from));
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let read = |word: &OsString| {
        fs::metadata(word).ok().filter(|file| file.is_file() && file.len() <= MAX_SCRIPT)?;
        Some((PathBuf::from(word), String::from_utf8_lossy(&fs::read(word).ok()?).into_owned()))
    };
    let is_oss_fuzz = pattern(r"LIB_FUZZING_ENGINE|-lFuzzingEngine|\$\{?OUT\b");
    let Some((script, text)) = words.iter().filter_map(read).find(|(_, text)| is_oss_fuzz.is_match(text)) else {
        return Ok(None);
    };
    let here = env::current_dir()?;
    let mut variables: Vec<(_, OsString)> = [
        ("CFLAGS", FLAGS),
        ("CXXFLAGS", FLAGS),
        ("LIB_FUZZING_ENGINE", "-fsanitize=fuzzer"),
        ("FUZZING_ENGINE", "libfuzzer"),
        ("SANITIZER", "address"),
        ("ARCHITECTURE", "x86_64"),
    ]
    .map(|(name, value)| (name, value.into()))
    .into();
    variables.extend(
        [("SRC", "src"), ("WORK", "work"), ("OUT", "out")]
            .map(|(name, folder)| (name, here.join(FOLDER).join(folder).into())),
    );
    variables.retain(|(name, _)| env::var_os(name).is_none());
    for (name, folder) in variables.iter().filter(|(name, _)| ["SRC", "WORK", "OUT"].contains(name)) {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        if *name == "SRC" {
            let names = pattern(r#"\$\{?SRC\}?"?/([\w.+-]+)"#);
            let names = BTreeSet::from_iter(names.captures_iter(&text).map(|parts| OsString::from(&parts[1])));
            if let Some(copy) = fill_sources(folder.as_ref(), &names, &here, &script)? {
                command.current_dir(&copy).env("PWD", copy);
            }
        }
    }
    command.envs(variables);
    Ok(Some(env::var_os("OUT").map_or(here.join(FOLDER).join("out"), |own| here.join(own))))
}

/// Fills `$SRC` with the `names` that the script uses, and returns the path of the project there. The project's
/// dependencies and the files that came with the script become links. The project itself is copied, because scripts
/// edit it and search it with `find`, which follows no link.
fn fill_sources(sources: &Path, names: &BTreeSet<OsString>, here: &Path, script: &Path) -> Result<Option<PathBuf>> {
    let mut copy = None;
    let (own, others): (Vec<_>, Vec<_>) =
        names.iter().filter(|name| Path::new(name).file_name().is_some()).partition(|name| is_like(here, name));
    for name in own.into_iter().chain(others) {
        let (path, beside_script, sibling) =
            (sources.join(name), here.join(script).with_file_name(name), here.with_file_name(name));
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        let original = match &copy {
            _ if beside_script.is_file() => beside_script,
            // A sibling whose name is like the working folder's may be the project itself, so it is not linked.
            _ if sibling.exists() && !is_like(here, name) => sibling,
            Some(copy) => PathBuf::clone(copy),
            None => {
                copy_project(here, &path).with_context(|| format!("cannot copy the project to {}", path.display()))?;
                copy = Some(path);
                continue;
            }
        };
        std::os::unix::fs::symlink(original, path)?;
    }
    Ok(copy)
}

fn copy_project(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    let entries = fs::read_dir(from)?.flatten().map(|entry| entry.path());
    let own = entries.filter(|path| !path.ends_with(FOLDER) && !crate::store::Campaign::is_in(path));
    let status =
        Command::new("cp").args(["--archive", "--reflink=auto", "--target-directory"]).arg(to).args(own).status()?;
    super::clang::succeeded(status)
}

fn is_like(folder: &Path, name: &OsStr) -> bool {
    folder.file_name().is_some_and(|own| {
        own.as_encoded_bytes().to_ascii_lowercase().starts_with(&name.as_encoded_bytes().to_ascii_lowercase())
    })
}
