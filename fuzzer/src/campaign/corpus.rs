//! Minimises a set of inputs without losing coverage, and moves inputs into and out of a campaign.

use super::inputs::Input;
use super::submit;
use crate::abi::Hit;
use crate::engine::count_class;
use crate::exec::{Batch, Launch, MAX_BATCH_BYTES, Options, Results, Target};
use crate::model::content_name;
use crate::store::{Campaign, InboxRequest, TargetFolder};
use crate::sys::Stop;
use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

const INPUTS_PER_BATCH: usize = 256;
/// Once this many edge hits are held in memory, the inputs that are not needed so far are dropped.
const MAX_HITS: usize = 1 << 25;

#[derive(Default)]
pub struct Cover {
    /// The indexes of the inputs to keep, in ascending order.
    pub kept: Vec<usize>,
    /// The indexes of the inputs that crash or hang. Their edges are not counted.
    pub failing: Vec<usize>,
    pub edges: usize,
}

/// Runs the inputs, and chooses a small subset that reaches every edge in the highest count class that any input does.
///
/// The first `given` inputs count as chosen already, and are not listed in the result. `on_run` is called after each
/// batch with the number of inputs in it.
pub fn cover(
    launch: Arc<Launch>,
    inputs: &[Input],
    given: usize,
    stop: &Stop,
    on_run: &dyn Fn(usize),
) -> Result<Cover> {
    ensure!(
        launch.has_coverage(),
        "{} was not built by Squall, so it has no edges to count",
        launch.spec.origin.display()
    );
    let options = Options::within(launch.spec.limits.timeout());
    let mut fast = Target::start_fast(launch, stop)?;
    let (mut batch, mut results, mut cover) = (Batch::default(), Results::default(), Cover::default());
    let (mut candidates, mut highest, mut held, mut first) = (Vec::new(), Vec::new(), 0, 0);
    while first < inputs.len() {
        batch.clear();
        for input in inputs[first..].iter().take(INPUTS_PER_BATCH) {
            batch.push(&input.read()?);
            batch.want_hits(batch.len() - 1);
            if batch.byte_len() > MAX_BATCH_BYTES {
                break;
            }
        }
        fast.run(&mut batch, &options, &mut results)?;
        highest.resize(fast.edge_map().limit, 0);
        for (slot, outcome) in results.outcomes.iter().enumerate() {
            if !outcome.uneventful {
                cover.failing.push(first + slot);
            } else if outcome.is_accepted() {
                let raises = |hit: &&Hit| {
                    highest.get_mut(hit.edge()).is_some_and(|top| {
                        *top = count_class(hit.count()).max(*top);
                        *top == count_class(hit.count())
                    })
                };
                let hits: Vec<_> = results.hits(slot).iter().filter(raises).copied().collect();
                held += hits.len();
                candidates.push((first + slot, hits));
            }
        }
        if held > MAX_HITS {
            (candidates, held) = (needed(candidates, &highest, given), 0);
        }
        first += batch.len();
        on_run(batch.len());
        stop.check()?;
    }
    cover.kept = needed(candidates, &highest, given)
        .into_iter()
        .map(|(index, _)| index)
        .filter(|&index| index >= given)
        .collect();
    cover.kept.sort_unstable();
    cover.edges = highest.iter().filter(|&&class| class > 0).count();
    Ok(cover)
}

/// A greedy set cover. It repeatedly takes the input that adds the most edges, preferring the earlier input on a tie.
/// Then it drops the inputs that later choices have made redundant.
fn needed(mut candidates: Vec<(usize, Vec<Hit>)>, highest: &[usize], given: usize) -> Vec<(usize, Vec<Hit>)> {
    for (_, hits) in &mut candidates {
        hits.retain(|hit| count_class(hit.count()) == highest[hit.edge()]);
    }
    let mut holders = vec![0u32; highest.len()];
    let mut taken: Vec<_> = candidates.extract_if(.., |(index, _)| *index < given).collect();
    taken.iter().flat_map(|(_, hits)| hits).for_each(|hit| holders[hit.edge()] += 1);
    let mut queue: BinaryHeap<_> =
        candidates.into_iter().map(|(index, hits)| (hits.len(), Reverse(index), hits)).collect();
    while let Some((gain, index, hits)) = queue.pop() {
        match hits.iter().filter(|hit| holders[hit.edge()] == 0).count() {
            0 => {}
            now if now < gain => queue.push((now, index, hits)),
            _ => {
                hits.iter().for_each(|hit| holders[hit.edge()] += 1);
                taken.push((index.0, hits));
            }
        }
    }
    taken.retain(|(index, hits)| {
        let is_needed = *index < given || hits.iter().any(|hit| holders[hit.edge()] == 1);
        hits.iter().for_each(|hit| holders[hit.edge()] -= u32::from(!is_needed));
        is_needed
    });
    taken
}

/// Moves inputs out of a campaign's corpus, and returns how many it moved. Pinned inputs stay. So do files that are not
/// named by their hash, because the user put them there.
pub fn move_out<'a>(folder: &TargetFolder, inputs: impl Iterator<Item = &'a Input>, to: &Path) -> Result<usize> {
    let mut count = 0;
    for input in inputs {
        let name = content_name(&input.read()?);
        if input.path == folder.corpus_folder().join(&name) && !folder.pinned_folder().join(&name).exists() {
            fs::create_dir_all(to)?;
            fs::rename(&input.path, to.join(name)).with_context(|| format!("cannot move {}", input.path.display()))?;
            count += 1;
        }
    }
    Ok(count)
}

/// Copies inputs into a folder. Each is named by its hash, so no file there is replaced with different contents.
pub fn copy<'a>(inputs: impl Iterator<Item = &'a Input>, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot make {}", to.display()))?;
    for input in inputs {
        let contents = input.read()?;
        let path = to.join(content_name(&contents));
        if !path.exists() {
            fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// Adds inputs to the corpus and pins them, so that minimising and pruning never remove them.
pub fn keep(campaign: &Campaign, folder: &TargetFolder, inputs: &[Vec<u8>]) -> Result<()> {
    if inputs.is_empty() {
        return Ok(());
    }
    let (mut corpus, names) = (folder.corpus()?, Vec::from_iter(inputs.iter().map(|input| content_name(input))));
    for (input, name) in inputs.iter().zip(&names) {
        crate::store::write_durably(&folder.pinned_folder().join(name), &[], 0o666)?;
        corpus.add(input)?;
    }
    corpus.sync(|| true)?;
    submit(campaign, folder, &InboxRequest::Imported(names)).map(drop)
}

/// Adds inputs to the corpus. Returns how many of them were new, and how many the corpus already had.
pub fn import(
    campaign: &Campaign,
    folder: &TargetFolder,
    inputs: &[Input],
    on_copy: &dyn Fn(),
) -> Result<(usize, usize)> {
    let mut total = 0;
    let (mut corpus, mut names, spec) = (folder.corpus()?, Vec::new(), folder.spec()?);
    for input in inputs {
        let captured = super::seeds::conversations_in(input, &spec, &mut Vec::new())?;
        for contents in captured.map_or_else(|| input.read().map(|contents| vec![contents]), Ok)? {
            let before = corpus.len();
            total += 1;
            corpus.add(&contents)?;
            names.extend((corpus.len() > before).then(|| content_name(&contents)));
        }
        on_copy();
    }
    corpus.sync(|| true)?;
    let count = names.len();
    submit(campaign, folder, &InboxRequest::Imported(names))?;
    Ok((count, total - count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_edge_is_lost_and_every_input_is_needed(runs in prop::collection::vec(prop::collection::btree_map(0..30usize, 1..=255u8, 0..8), 0..40)) {
            let hits = |run: &std::collections::BTreeMap<usize, u8>| run.iter().map(|(&edge, &count)| Hit::new(edge, count)).collect();
            let highest = |indexes: &[usize]| -> Vec<_> {
                let counts = |edge| indexes.iter().filter_map(|&index| runs[index].get(&edge)).map(|&count| count_class(count)).max();
                (0..30).map(|edge| counts(edge).unwrap_or(0)).collect()
            };
            let all = highest(&Vec::from_iter(0..runs.len()));
            let kept: Vec<_> = needed(runs.iter().map(hits).enumerate().collect(), &all, 0).into_iter().map(|(index, _)| index).collect();
            prop_assert_eq!(&highest(&kept), &all);
            for without in 0..kept.len() {
                prop_assert_ne!(&highest(&[&kept[..without], &kept[without + 1..]].concat()), &all);
            }
        }
    }
}
