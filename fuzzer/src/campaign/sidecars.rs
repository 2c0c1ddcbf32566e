//! Reads the sidecar files that OSS-Fuzz keeps beside a target: `NAME.dict`, `NAME.options` and `NAME_seed_corpus.zip`.

use super::{LimitOverrides, TargetChoice, TargetRequest};
use crate::abi::MAX_INPUT;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const MAX_UNPACKED: u64 = 4 << 30;

impl LimitOverrides {
    /// Applies a libFuzzer option that sets a limit, unless that limit is set already. Returns whether `name` is such
    /// an option.
    pub fn take_libfuzzer_option(&mut self, name: &str, value: &str) -> Result<bool> {
        let number = || value.parse::<u32>().with_context(|| format!("{name} has to be a number, and is {value}"));
        let positive = || number().map(|number| Some(u64::from(number)).filter(|&number| number > 0));
        match name {
            "max_len" => self.max_len = self.max_len.or(positive()?.map(|len| (len as usize).min(MAX_INPUT))),
            "timeout" => self.timeout_ms = self.timeout_ms.or(positive()?.map(|seconds| seconds * 1000)),
            "rss_limit_mb" => self.memory = self.memory.or(positive()?.map(|megabytes| megabytes.max(8) << 20)),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl TargetRequest {
    /// Adds the settings from the target's sidecar files. The user's own options take precedence.
    pub fn add_sidecars(&mut self, notes: &mut Vec<String>) -> Result<()> {
        let TargetChoice::Command(program, _) = &self.targets else { return Ok(()) };
        let beside = |end: &str| {
            Some(PathBuf::from(OsString::from_iter([program.as_os_str(), end.as_ref()]))).filter(|path| path.is_file())
        };
        let (options, archive, mut dictionary) = (beside(".options"), beside("_seed_corpus.zip"), beside(".dict"));
        if let Some(path) = &options {
            let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let mut is_libfuzzers = false;
            for line in String::from_utf8_lossy(crate::sys::without_bom(&text)).lines().map(str::trim) {
                if line.starts_with('[') {
                    is_libfuzzers = line.eq_ignore_ascii_case("[libfuzzer]");
                }
                match line
                    .split_once('=')
                    .filter(|_| is_libfuzzers)
                    .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim()))
                {
                    Some((name, value)) if name == "dict" => dictionary = Some(path.with_file_name(value)),
                    Some((name, value)) => {
                        _ = self
                            .bounds
                            .take_libfuzzer_option(&name, value)
                            .with_context(|| format!("in {}", path.display()))?
                    }
                    None => {}
                }
            }
        }
        let dictionary = dictionary.filter(|_| self.dictionaries.is_empty());
        let used = [&options, &dictionary, &archive]
            .into_iter()
            .flatten()
            .map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        notes.extend(
            Some(used.collect::<Vec<_>>().join(", "))
                .filter(|used| !used.is_empty())
                .map(|used| format!("using {used}")),
        );
        self.dictionaries.extend(dictionary);
        self.unpacked = archive
            .map(|path| unpack(&path).with_context(|| format!("cannot unpack {}", path.display())))
            .transpose()?;
        self.seeds.extend(self.unpacked.as_ref().map(|folder| folder.path().into()));
        Ok(())
    }
}

/// Unpacks a zip file of seeds into a temporary folder. The files are numbered and their stored names ignored, so no
/// name can lead outside the folder.
fn unpack(path: &Path) -> Result<TempDir> {
    let (mut archive, folder) =
        (zip::ZipArchive::new(File::open(path)?)?, tempfile::Builder::new().prefix("squall-seeds-").tempdir()?);
    let mut total = 0;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        if entry.is_file() {
            total += std::io::copy(
                &mut entry.take(MAX_INPUT as u64 + 1),
                &mut File::create(folder.path().join(index.to_string()))?,
            )?;
            ensure!(total <= MAX_UNPACKED, "it holds over 4 GiB");
        }
    }
    Ok(folder)
}
