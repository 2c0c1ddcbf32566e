//! Finds and starts clang, or gcc in its place, and objcopy.

use super::{CompilerFailed, Language};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output};
use std::{env, fs};

/// Longer command lines go through a response file.
const MAX_COMMAND_LINE: usize = 100_000;

pub struct Clang {
    pub path: PathBuf,
    pub is_gcc: bool,
    language: Language,
}

impl Clang {
    /// Takes the first that exists of `$SQUALL_CC`, `$SQUALL_CLANG`, the newest `clang` or `clang-N` on the path, and `gcc`.
    pub fn find() -> Result<Self> {
        let named =
            ["SQUALL_CC", "SQUALL_CLANG"].into_iter().find_map(|variable| Some((variable, env::var_os(variable)?)));
        let path = match named {
            Some((variable, name)) => {
                real(&name).with_context(|| format!("{variable} names {}, which is not there", name.display()))?
            }
            None => newest()
                .or_else(|| real("gcc".as_ref()))
                .context("no compiler is installed. On Debian: apt-get install clang-19 libclang-rt-19-dev")?,
        };
        let is_gcc = path.file_name().is_some_and(|name| name.to_string_lossy().contains("gcc"));
        Ok(Self { path, is_gcc, language: Language::C })
    }

    pub fn for_language(mut self, language: Language) -> Self {
        if self.is_gcc && language == Language::Cxx {
            self.path.set_file_name(self.path.file_name().unwrap_or_default().to_string_lossy().replace("gcc", "g++"));
        }
        Self { language, ..self }
    }

    pub fn version(&self) -> Option<u32> {
        version_of(&self.path)
    }

    /// Where AddressSanitizer is as a shared library, if it is installed as one.
    pub(super) fn shared_sanitizer_folder(&self) -> Option<PathBuf> {
        ["libclang_rt.asan-x86_64.so", "libclang_rt.asan.so"]
            .into_iter()
            .find_map(|name| Some(self.find_file(name)?.parent()?.into()))
    }

    /// Looks for a file among the compiler's own libraries and the system's.
    pub(super) fn find_file(&self, name: impl Into<OsString>) -> Option<PathBuf> {
        let output = Command::new(&self.path).arg(prefixed("-print-file-name=", name)).output().ok()?;
        Some(PathBuf::from(std::ffi::OsStr::from_bytes(output.stdout.trim_ascii())))
            .filter(|path| path.is_absolute() && path.exists())
    }

    pub(super) fn command(&self, words: &[OsString], scratch: &Path) -> Result<Command> {
        let mut command = Command::new(&self.path);
        let words = &if self.is_gcc { super::gcc::translate(words) } else { words.into() };
        if self.language == Language::Cxx && !self.is_gcc {
            command.arg("--driver-mode=g++");
        }
        if words.iter().map(|word| word.len() + 1).sum::<usize>() < MAX_COMMAND_LINE {
            command.args(words);
        } else {
            let (mut file, path) = tempfile::NamedTempFile::new_in(scratch)?.keep()?;
            file.write_all(&response_file(words))?;
            command.arg(prefixed("@", path));
        }
        Ok(command)
    }
}

/// Finds a program on the path, skipping links to Squall, and skipping ccache because it might run such a link.
fn real(name: &std::ffi::OsStr) -> Option<PathBuf> {
    let own = env::current_exe().ok();
    which::which_all(name).into_iter().flatten().find(|path| {
        path.canonicalize()
            .is_ok_and(|real| Some(&real) != own.as_ref() && !real.ends_with("ccache") && !real.ends_with("squall"))
    })
}

fn newest() -> Option<PathBuf> {
    let mut numbered = Vec::new();
    for entry in env::split_paths(&env::var_os("PATH")?).flat_map(fs::read_dir).flatten().flatten() {
        numbered.extend(version_in_name(&entry.file_name()).map(|version| (version, entry.path())));
    }
    let numbered = numbered.into_iter().rev().filter(|(_, path)| path.exists()).max_by_key(|(version, _)| *version);
    let plain = real("clang".as_ref());
    match (numbered, plain) {
        (Some((version, numbered)), Some(plain)) => {
            let same = numbered.canonicalize().ok() == plain.canonicalize().ok();
            Some(if same || version_of(&plain) <= Some(version) { numbered } else { plain })
        }
        (numbered, plain) => numbered.map(|(_, path)| path).or(plain),
    }
}

/// The major version. Starting clang takes as long as compiling a small file, so a name such as `clang-19` is believed.
fn version_of(clang: &Path) -> Option<u32> {
    let in_name = |path: &Path| version_in_name(path.file_name()?);
    if let Some(version) = in_name(clang).or_else(|| in_name(&clang.canonicalize().ok()?)) {
        return Some(version);
    }
    let output = Command::new(clang).arg("-dumpversion").output().ok()?;
    String::from_utf8_lossy(&output.stdout).trim().split('.').next()?.parse().ok()
}

fn version_in_name(name: &std::ffi::OsStr) -> Option<u32> {
    name.to_str()?.strip_prefix("clang-")?.parse().ok()
}

pub fn response_file(words: &[OsString]) -> Vec<u8> {
    let escape = |&byte: &u8| matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]);
    words
        .iter()
        .flat_map(|word| (*b"\"").into_iter().chain(word.as_bytes().iter().flat_map(escape)).chain(*b"\"\n"))
        .collect()
}

pub fn prefixed(prefix: &str, rest: impl Into<OsString>) -> OsString {
    OsString::from_iter([prefix.into(), rest.into()])
}

pub fn succeeded(status: ExitStatus) -> Result<()> {
    if status.success() { Ok(()) } else { Err(CompilerFailed(status.code().unwrap_or(1) as u8).into()) }
}

/// If the twin's command has failed, removes the fast variant at `output` and fails. Left in place, that file would pass
/// for a good build the next time `make` runs.
pub fn twin_succeeded(result: Output, output: &Path) -> Result<()> {
    if !result.status.success() {
        let _ = fs::remove_file(output);
        bail!(
            "the sanitizer twin of {} failed to build:\n{}Run `squall doctor`, or pass -fno-sanitize=all to build without sanitizers.",
            output.display(),
            String::from_utf8_lossy(&result.stderr)
        );
    }
    Ok(())
}

/// Takes a section out of an ELF file, and adds files to it as sections that are never loaded.
pub fn replace_sections(elf: &Path, remove: &str, add: &[(&str, &Path)]) -> Result<()> {
    let mut objcopy = Command::new("objcopy");
    objcopy.args(["--remove-section", remove]);
    for (name, file) in add {
        objcopy.arg("--add-section").arg(prefixed(&format!("{name}="), file));
    }
    let result = objcopy
        .arg(Path::new(".").join(elf))
        .output()
        .context("cannot run objcopy. On Debian: apt-get install binutils");
    if !result.as_ref().is_ok_and(|result| result.status.success()) {
        let _ = fs::remove_file(elf);
        bail!("cannot add the twin to {}: {}", elf.display(), String::from_utf8_lossy(&result?.stderr).trim());
    }
    Ok(())
}
