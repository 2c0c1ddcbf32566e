//! Queues the seeds and reads the dictionaries, before anything is written.

use super::inputs::{Input, Want, list, name_some};
use crate::engine::{Seed, dictionary};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const MAX_DICTIONARY: u64 = 16 << 20;

/// The saved corpus, and then the user's seeds that fit.
pub fn queue(corpus: &Path, seeds: &[Input], max_len: usize, notes: &mut Vec<String>) -> Result<Vec<Seed>> {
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
    let saved = if corpus.exists() { list(&[corpus.into()], Want::Corpus, notes)? } else { Vec::new() };
    let seed = |file: &Input, is_saved| Seed { path: file.path.clone(), is_saved };
    Ok(saved.iter().map(|file| seed(file, true)).chain(fitting.into_iter().map(|file| seed(file, false))).collect())
}

/// A dictionary is a file of quoted tokens or, as for AFL, a folder with a token in each file.
pub fn read_dictionaries(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Vec<u8>>> {
    let mut tokens = Vec::new();
    for path in paths {
        let cannot = || format!("cannot read the dictionary {}", path.display());
        if fs::metadata(path).with_context(cannot)?.is_dir() {
            let fits = |file: &Input| (1..=dictionary::MAX_TOKEN as u64).contains(&file.len);
            for file in list(std::slice::from_ref(path), Want::Corpus, notes)?.into_iter().filter(fits) {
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
