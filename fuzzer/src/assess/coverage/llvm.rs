//! `llvm-profdata` and `llvm-cov`, and what they print.

use crate::model::Totals;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::{NamedTempFile, TempPath};

/// Rust's own library, and what only carries a fuzz target.
const IGNORED: &str = "^/rustc/|/lib/rustlib/|/libfuzzer-sys-|/arbitrary-";

pub struct Tools {
    folder: PathBuf,
}

#[derive(Deserialize)]
pub struct Export {
    pub files: Vec<File>,
    pub functions: Vec<Function>,
}

#[derive(Deserialize)]
pub struct File {
    pub filename: PathBuf,
    pub summary: Totals,
}

#[derive(Deserialize)]
pub struct Function {
    pub name: String,
    pub count: u64,
    pub filenames: Vec<PathBuf>,
    /// A line and a column for the start and the end; the count; the file, the file that it expands to, and the kind.
    pub regions: Vec<[u64; 8]>,
    /// The same, with a count for true and one for false.
    pub branches: Vec<[u64; 9]>,
}

/// Of one file, those that have code.
#[derive(Default)]
pub struct Lines {
    pub counts: BTreeMap<u32, u64>,
    /// Those with a way out of a branch that was never taken.
    pub half_taken: BTreeSet<u32>,
}

impl Lines {
    pub fn covered(&self) -> impl Iterator<Item = u32> {
        self.counts.iter().filter(|(_, count)| **count > 0).map(|(line, _)| *line)
    }
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

impl Tools {
    /// Those of this version of clang, unless it is for Rust and rustup has its own.
    pub fn find(version: u32, is_rust: bool) -> Result<Self> {
        let rustups = is_rust.then(|| output(Command::new("rustc").args(["--print", "target-libdir"])).ok()).flatten();
        let rustups =
            rustups.map(|folder| Path::new(String::from_utf8_lossy(&folder).trim()).with_file_name("bin/llvm-cov"));
        let clangs = [format!("llvm-cov-{version}"), "llvm-cov".into()].into_iter().flat_map(which::which);
        let found = rustups.into_iter().chain(clangs).find_map(|tool| Some(tool.canonicalize().ok()?.parent()?.into()));
        found
            .map(|folder| Self { folder })
            .with_context(|| format!("llvm-cov is not installed. On Debian: apt-get install llvm-{version}"))
    }

    pub fn merge(&self, profiles: Vec<Vec<u8>>) -> Result<TempPath> {
        let write = |profile: Vec<u8>| {
            NamedTempFile::new().and_then(|mut file| file.write_all(&profile).map(|()| file.into_temp_path()))
        };
        let (raw, merged) =
            (profiles.into_iter().map(write).collect::<Result<Vec<_>, _>>()?, NamedTempFile::new()?.into_temp_path());
        output(Command::new(self.folder.join("llvm-profdata")).args(["merge", "-o"]).arg(&merged).args(&raw))?;
        Ok(merged)
    }

    fn cov(&self, objects: &[PathBuf], profile: &Path, format: &str) -> Result<Vec<u8>> {
        let mut command = Command::new(self.folder.join("llvm-cov"));
        command.args(["export", format, "-ignore-filename-regex", IGNORED, "-instr-profile"]).arg(profile);
        output(command.args(objects.iter().flat_map(|object| ["-object".as_ref(), object.as_os_str()])))
    }

    pub fn lcov(&self, objects: &[PathBuf], profile: &Path) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.cov(objects, profile, "-format=lcov")?).into())
    }

    pub fn export(&self, objects: &[PathBuf], profile: &Path) -> Result<Export> {
        #[derive(Deserialize)]
        struct All {
            data: [Export; 1],
        }
        let All { data: [export] } = serde_json::from_slice(&self.cov(objects, profile, "-skip-expansions")?)
            .context("cannot read what llvm-cov printed")?;
        Ok(export)
    }
}

pub fn lines(lcov: &str) -> BTreeMap<PathBuf, Lines> {
    let file = |record: &str| {
        let (path, mut lines) = (record.lines().find_map(|line| line.strip_prefix("SF:"))?, Lines::default());
        for (kind, rest) in record.lines().filter_map(|line| line.split_once(':')) {
            match (kind, &Vec::from_iter(rest.split(','))[..]) {
                ("DA", [line, count]) => _ = lines.counts.insert(line.parse().ok()?, count.parse().ok()?),
                ("BRDA", [line, .., "0"]) => _ = lines.half_taken.insert(line.parse().ok()?),
                _ => {}
            }
        }
        Some((path.into(), lines))
    };
    lcov.split("end_of_record\n").filter_map(file).collect()
}
