//! Queues the seeds and reads the dictionaries, before anything is written.

use super::inputs::{Input, Want, list, name_some};
use crate::engine::{Seed, dictionary};
use crate::store::TargetFolder;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use std::fs::{self, File};
use std::path::PathBuf;

const MAX_DICTIONARY: u64 = 16 << 20;

/// Of a corpus that has more inputs, the rest run by turns with the search.
const MAX_AT_START: usize = 16_384;

/// The saved corpus, and then the user's seeds that fit. With them comes the rest of a large corpus.
pub fn queue(
    folder: &TargetFolder,
    seeds: &[Input],
    max_len: usize,
    notes: &mut Vec<String>,
) -> Result<(Vec<Seed>, Vec<PathBuf>)> {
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
    let mut first = folder.corpus_files()?;
    let backlog = first.split_off(first.len().min(MAX_AT_START));
    let saved = match first.is_empty() {
        true => Vec::new(),
        false if backlog.is_empty() => {
            list(&[folder.corpus_folder()], Want::Corpus, notes)?.into_iter().map(|file| file.path).collect()
        }
        false => first,
    };
    let others = folder.orphaned_inputs()?.into_iter().chain(fitting.into_iter().map(|file| file.path.clone()));
    let all = saved
        .into_iter()
        .map(|path| Seed { path, is_saved: true })
        .chain(others.map(|path| Seed { path, is_saved: false }));
    Ok((all.collect(), backlog))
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
