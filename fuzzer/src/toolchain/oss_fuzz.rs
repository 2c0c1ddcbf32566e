//! What a build script that was written for OSS-Fuzz expects to find around it.

use anyhow::{Context, Result};
use regex_lite::Regex;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

const FOLDER: &str = "squall-build";
const FLAGS: &str = "-O2 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";
const MAX_SCRIPT: u64 = 1 << 20;

/// The variables that the user has not set, if one of the words is such a script. Other builds get none: a makefile may
/// well add to a `SRC` or a `CFLAGS` of its own.
pub(super) fn environment(words: &[OsString]) -> Result<Vec<(&'static str, OsString)>> {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let read = |word: &OsString| {
        fs::metadata(word).ok().filter(|file| file.is_file() && file.len() <= MAX_SCRIPT)?;
        Some((PathBuf::from(word), String::from_utf8_lossy(&fs::read(word).ok()?).into_owned()))
    };
    let is_one = pattern(r"LIB_FUZZING_ENGINE|-lFuzzingEngine|\$\{?OUT\b");
    let Some((script, text)) = words.iter().filter_map(read).find(|(_, text)| is_one.is_match(text)) else {
        return Ok(Vec::new());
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
            let names = names
                .captures_iter(&text)
                .map(|parts| OsString::from(&parts[1]))
                .chain(here.file_name().map(Into::into));
            names.for_each(|name| link_source(folder.as_ref(), &name, &here, &script));
        }
    }
    Ok(variables)
}

/// In `$SRC`, a project has its upstream name, and beside it are its dependencies and the files that came with the script.
fn link_source(sources: &Path, name: &OsStr, here: &Path, script: &Path) {
    let beside_script = here.join(script).with_file_name(name);
    let target = match here.with_file_name(name) {
        _ if beside_script.is_file() => beside_script,
        // Under another name, this may be the project's own folder.
        sibling if sibling.exists() && !is_like(here, name) => sibling,
        _ => here.into(),
    };
    let _ = fs::remove_file(sources.join(name));
    let _ = std::os::unix::fs::symlink(target, sources.join(name));
}

fn is_like(folder: &Path, name: &OsStr) -> bool {
    folder.file_name().is_some_and(|own| {
        own.as_encoded_bytes().to_ascii_lowercase().starts_with(&name.as_encoded_bytes().to_ascii_lowercase())
    })
}
