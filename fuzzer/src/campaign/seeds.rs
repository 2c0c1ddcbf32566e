//! Finds the seeds and reads the dictionaries, before anything is written.

use crate::engine::{Seed, dictionary};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Of many skipped seeds or bad lines, this many are named.
const MAX_NAMED: usize = 10;
const MAX_DICTIONARY: u64 = 16 << 20;

pub struct SeedFile {
    path: PathBuf,
    len: u64,
}

/// Every file under these paths, shortest first.
pub fn list(roots: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<SeedFile>> {
    let (mut files, mut skipped) = (Vec::new(), Vec::new());
    for root in roots {
        fs::metadata(root).with_context(|| format!("cannot read the seeds in {}", root.display()))?;
        for entry in WalkDir::new(root).follow_links(true) {
            let entry = match entry {
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => {
                    let path = error.path().unwrap_or(root).display().to_string();
                    return Err(error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into()))
                        .context(format!("cannot read the seed {path}"));
                }
                Ok(entry) => entry,
            };
            if entry.file_type().is_file() {
                let file = File::open(entry.path()).and_then(|file| file.metadata());
                let len = file.with_context(|| format!("cannot read the seed {}", entry.path().display()))?.len();
                files.push(SeedFile { path: entry.into_path(), len });
            } else if !entry.file_type().is_dir() {
                skipped.push(format!("skipped the seed {}: it is not a regular file", entry.path().display()));
            }
        }
    }
    name_some(skipped, "seeds", notes);
    files.sort_by(|a, b| (a.len, &a.path).cmp(&(b.len, &b.path)));
    Ok(files)
}

/// The saved corpus, and then the user's seeds that fit.
pub fn queue(corpus: &Path, seeds: &[SeedFile], max_len: usize, notes: &mut Vec<String>) -> Result<Vec<Seed>> {
    let (fitting, large): (Vec<_>, Vec<_>) = seeds.iter().partition(|seed| seed.len <= max_len as u64);
    let skipped = large.iter().map(|seed| {
        format!(
            "skipped the seed {}: its {} is over --max-len, {}",
            seed.path.display(),
            ByteSize(seed.len),
            ByteSize(max_len as u64)
        )
    });
    name_some(skipped.collect(), "seeds", notes);
    let saved = if corpus.exists() { list(&[corpus.into()], notes)? } else { Vec::new() };
    let seed = |file: &SeedFile, is_saved| Seed { path: file.path.clone(), is_saved };
    Ok(saved.iter().map(|file| seed(file, true)).chain(fitting.into_iter().map(|file| seed(file, false))).collect())
}

/// A dictionary is a file of quoted tokens or, as for AFL, a folder with a token in each file.
pub fn read_dictionaries(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Vec<u8>>> {
    let mut tokens = Vec::new();
    for path in paths {
        let cannot = || format!("cannot read the dictionary {}", path.display());
        if fs::metadata(path).with_context(cannot)?.is_dir() {
            let fits = |file: &SeedFile| (1..=dictionary::MAX_TOKEN as u64).contains(&file.len);
            for file in list(std::slice::from_ref(path), notes)?.into_iter().filter(fits) {
                tokens.push(fs::read(&file.path).with_context(cannot)?);
            }
            continue;
        }
        let mut text = Vec::new();
        std::io::copy(&mut std::io::Read::take(File::open(path).with_context(cannot)?, MAX_DICTIONARY + 1), &mut text)
            .with_context(cannot)?;
        ensure!(
            text.len() as u64 <= MAX_DICTIONARY,
            "the dictionary {} is larger than {}",
            path.display(),
            ByteSize(MAX_DICTIONARY)
        );
        let dictionary = dictionary::parse(&text);
        let bad = dictionary
            .bad_lines
            .iter()
            .map(|(line, reason)| format!("skipped line {line} of the dictionary {}: {reason}", path.display()));
        name_some(bad.collect(), "lines", notes);
        if dictionary.tokens.is_empty() {
            notes.push(format!("the dictionary {} has no valid token", path.display()));
        }
        tokens.extend(dictionary.tokens);
    }
    Ok(tokens)
}

fn name_some(mut skipped: Vec<String>, noun: &str, notes: &mut Vec<String>) {
    let rest = skipped.len().saturating_sub(MAX_NAMED);
    skipped.truncate(MAX_NAMED);
    notes.extend(skipped.into_iter().chain((rest > 0).then(|| format!("skipped {rest} more {noun}"))));
}
