//! Lists a run's seeds and reads its dictionaries, before anything is written to the campaign.

use super::captures;
use super::inputs::{Input, Want, list, name_some};
use crate::engine::{Seed, dictionary};
use crate::model::TargetSpec;
use crate::store::TargetFolder;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

const MAX_DICTIONARY: u64 = 16 << 20;

/// At most this many corpus inputs run before the search starts. The rest are interleaved with the search.
const MAX_AT_START: usize = 16_384;

/// Returns the inputs to run first, which are the saved corpus and then the user's seeds that fit `--max-len`. Also
/// returns the part of a large corpus that is left for later.
pub fn queue(
    folder: &TargetFolder,
    seeds: &[Input],
    spec: &TargetSpec,
    notes: &mut Vec<String>,
) -> Result<(Vec<Seed>, Vec<PathBuf>)> {
    let (max_len, mut plain, mut captured) = (spec.limits.max_len, Vec::new(), Vec::new());
    for seed in seeds {
        let Some(conversations) = conversations_in(seed, spec, notes)? else {
            plain.push(seed);
            continue;
        };
        captured.extend(conversations.into_iter().map(|said| Seed {
            path: seed.path.clone(),
            contents: Some(said),
            is_saved: false,
        }));
    }
    let (fitting, large): (Vec<_>, Vec<_>) = plain.into_iter().partition(|seed| seed.len <= max_len as u64);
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
        .map(|path| Seed { path, contents: None, is_saved: true })
        .chain(others.map(|path| Seed { path, contents: None, is_saved: false }))
        .chain(captured);
    Ok((all.collect(), backlog))
}

/// The conversations in a packet capture, each truncated to `--max-len`. Returns `None` unless the target is a server
/// or client and the file is a capture.
pub fn conversations_in(file: &Input, spec: &TargetSpec, notes: &mut Vec<String>) -> Result<Option<Vec<Vec<u8>>>> {
    let (mut start, cannot) = ([0; 4], || format!("cannot read the capture {}", file.path.display()));
    let mut is_capture = || {
        File::open(&file.path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && captures::is_capture(start)
    };
    let Some(endpoint) = spec.feed.endpoint.as_ref().filter(|_| is_capture()) else { return Ok(None) };
    ensure!(file.len <= captures::MAX_CAPTURE, "the capture {} is over 1 GiB", file.path.display());
    let mut all =
        captures::conversations(&fs::read(&file.path).with_context(cannot)?, endpoint).with_context(cannot)?;
    let transport = if endpoint.is_datagram() { "UDP" } else { "TCP" };
    notes
        .extend(all.is_empty().then(|| format!("the capture {} has no {transport} conversation", file.path.display())));
    all.iter_mut().for_each(|said| said.truncate(spec.limits.max_len));
    Ok(Some(all))
}

/// Reads the tokens of dictionaries. A dictionary is a file of quoted tokens or, as in AFL, a folder with one token in
/// each file.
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
        let text = crate::sys::read_file(path, MAX_DICTIONARY).with_context(cannot)?;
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
