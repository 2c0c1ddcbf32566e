//! Downloads a farm's targets, corpus, findings and statistics into a local campaign.

use crate::model::{NodeProgress, NodeState, Progress};
use crate::store::{Campaign, TargetFolder, write_durably};
use crate::sync::bundle::{Manifest, stays_inside};
use crate::sync::{Heartbeat, Pack, PackName, Remote, RemoteObject};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

/// How often the packs are listed at most. A leader may delete a pack between the listing and the download, and the
/// pack that replaces it is then in the next listing.
const MAX_LISTINGS: usize = 8;
const PACKS_AT_ONCE: usize = 16;
/// The table of nodes shows at most this many nodes that are no longer running.
const MAX_ENDED: usize = 100;

/// The store's targets with these names, or all of them.
fn targets(store: &Remote, names: &[OsString]) -> Result<Vec<(String, Remote, Manifest)>> {
    let read = || {
        let mut targets = Vec::new();
        let is_wanted = |name: &String| {
            stays_inside(name.as_ref())
                && !name.contains('/')
                && (names.is_empty() || names.iter().any(|wanted| wanted == &**name))
        };
        for name in store.folders()?.into_iter().filter(is_wanted) {
            let remote = store.within(&name);
            targets.extend(
                Manifest::read(&remote).with_context(|| name.clone())?.map(|manifest| (name, remote, manifest)),
            );
        }
        anyhow::Ok(targets)
    };
    let targets = read().with_context(|| format!("cannot read the store {}", store.url))?;
    if let Some(name) = names.iter().find(|name| !targets.iter().any(|(own, ..)| *name == &**own)) {
        bail!("the store {} has no target named {}", store.url, name.display());
    }
    ensure!(
        !targets.is_empty(),
        "the store {} has no target. Put one there: squall run --store URL -- TARGET [ARGS]",
        store.url
    );
    Ok(targets)
}

/// Updates a local target to the store's build and options. A target that the user has named locally keeps its own
/// build.
fn follow(folder: &TargetFolder, remote: &Remote, manifest: &Manifest, with_builds: bool) -> Result<()> {
    if folder.exists() && !folder.pulled_log().exists() {
        return Ok(());
    }
    if !folder.pulled_log().exists() {
        folder.check_is_ours()?;
    }
    if with_builds {
        manifest.unpack(remote, folder).with_context(|| format!("cannot take {} from the store", folder.name()))?;
    }
    let old = folder.spec().ok();
    if old.as_ref() != Some(&manifest.spec) || folder.tokens().ok().as_ref() != Some(&manifest.tokens) {
        if old.is_some_and(|old| old.build != manifest.spec.build) {
            write_durably(&folder.unchecked_mark(), &[], 0o666)?;
        }
        folder.pulled_log().replace(&[])?;
        folder.save_tokens(&manifest.tokens)?;
        folder.save_spec(&manifest.spec)?;
    }
    Ok(())
}

/// Downloads the targets for a node that is about to run. A node that already has its targets can start while the store
/// is down.
pub fn fetch_targets(store: &Remote, path: &Path, names: &[OsString]) -> Result<()> {
    let has_them = || Campaign::open(path).is_ok_and(|campaign| super::named(&campaign, names).is_ok());
    let targets = match targets(store, names) {
        Err(_) if has_them() => return Ok(()),
        targets => targets?,
    };
    let campaign = Campaign::take(path)?;
    targets
        .iter()
        .try_for_each(|(name, remote, manifest)| follow(&campaign.target(name.as_ref()), remote, manifest, true))
}

/// Keeps a local campaign up to date with a farm.
pub struct Mirror {
    pub store: Remote,
    with_builds: bool,
    /// A cache of the heartbeats that have been read, by target, folder in the store, and name.
    heartbeats: BTreeMap<(String, &'static str, String), (RemoteObject, Heartbeat)>,
    pub notes: Vec<String>,
}

impl Mirror {
    pub fn new(store: Remote, with_builds: bool) -> Self {
        Self { store, with_builds, heartbeats: BTreeMap::new(), notes: Vec::new() }
    }

    /// A hash that changes when the store is created anew, or gets another target or build.
    pub fn edition(&self) -> Result<String> {
        let each = targets(&self.store, &[])?
            .into_iter()
            .map(|(name, _, manifest)| format!("{name} {} {}", manifest.lineage, manifest.spec.build));
        Ok(crate::model::content_name(each.collect::<String>().as_bytes()))
    }

    /// Downloads whatever is new, and returns the number of running nodes. The caller has to hold the campaign's lock.
    pub fn refresh(&mut self, campaign: &Campaign) -> Result<usize> {
        let mut running = 0;
        for (name, remote, manifest) in targets(&self.store, &[])? {
            let folder = campaign.target(name.as_ref());
            follow(&folder, &remote, &manifest, self.with_builds)?;
            let nodes = self.nodes(&name, &remote)?;
            // A running node may have another build than the store's, and its findings count too.
            let live = nodes.iter().filter(|(node, ..)| node.state == NodeState::Running);
            running += live.clone().count();
            let builds = match folder.pulled_log().exists() {
                true => live.map(|(_, build, _)| build.clone()).chain([manifest.spec.build]).collect(),
                false => BTreeSet::from([folder.spec()?.build]),
            };
            self.take_packs(&folder, &remote, &builds)?;
            let (findings, seen) =
                (folder.findings()?, nodes.iter().flat_map(|(.., heartbeat)| heartbeat.counts.keys()));
            let earlier = nodes.iter().any(|(_, build, _)| !builds.contains(build));
            let left_out = BTreeSet::from_iter(seen.filter(|id| earlier && findings.get(id).is_none())).len();
            self.notes.extend((left_out > 0).then(|| {
                format!("{name} had {left_out} more finding(s) in other builds. A node tries those, and lists each that still fails")
            }));
            if folder.pulled_log().exists() {
                add_up(&folder, &nodes)?;
            }
        }
        Ok(running)
    }

    /// Every node that has fuzzed the target, with its build and its latest heartbeat.
    fn nodes(&mut self, target: &str, remote: &Remote) -> Result<Vec<(NodeProgress, String, Heartbeat)>> {
        let (mut nodes, now) = (BTreeMap::new(), SystemTime::now());
        for folder in ["nodes", "ended"] {
            let (listed, key) =
                (remote.list(folder)?, |object: &RemoteObject| (target.to_string(), folder, object.name.clone()));
            let is_new = |object: &&RemoteObject| {
                self.heartbeats.get(&key(object)).is_none_or(|(old, _)| old.modified != object.modified)
            };
            for (object, heartbeat) in
                Heartbeat::read(remote, folder, &Vec::from_iter(listed.iter().filter(is_new).cloned()))?
            {
                self.heartbeats.insert(key(&object), (object, heartbeat));
            }
            for (object, heartbeat) in listed.iter().filter_map(|object| self.heartbeats.get(&key(object))) {
                let (build, name) = object.name.split_once('.').unwrap_or_default();
                let state = match folder {
                    "ended" => NodeState::Ended,
                    _ if Heartbeat::is_recent(object, now, listed.len()) => NodeState::Running,
                    _ => NodeState::Silent,
                };
                let seconds_since_sync = Some(now.duration_since(object.modified).unwrap_or_default().as_secs_f64());
                let own = heartbeat.progress.nodes.first().cloned().unwrap_or_default();
                nodes.insert(
                    name.to_string(),
                    (
                        NodeProgress { name: name.into(), state, seconds_since_sync, error: None, ..own },
                        build.into(),
                        heartbeat.clone(),
                    ),
                );
            }
        }
        Ok(nodes.into_values().collect())
    }

    /// Adds the packs that have not been read yet to the local target. Inputs are taken from every pack, and findings
    /// only from the packs of these `builds`.
    fn take_packs(&mut self, folder: &TargetFolder, remote: &Remote, builds: &BTreeSet<String>) -> Result<()> {
        let (log, mut corpus, mut findings) = (folder.pulled_log(), folder.corpus()?, folder.findings()?);
        let mut taken = BTreeSet::from_iter(log.read()?);
        let mut faulted = BTreeSet::from_iter(
            folder.fault_cases()?.iter().map(|case| format!("{} {:?}", case.path.display(), case.faults)),
        );
        let mut listed = Vec::new();
        for _ in 0..MAX_LISTINGS {
            listed = Vec::from_iter(remote.list("packs")?.iter().filter_map(|pack| PackName::parse(&pack.name)));
            let mut is_whole = true;
            for names in
                Vec::from_iter(listed.iter().filter(|name| !taken.contains(&name.to_string()))).chunks(PACKS_AT_ONCE)
            {
                for (name, bytes) in
                    names.iter().zip(remote.get_all(&Vec::from_iter(names.iter().map(ToString::to_string)))?)
                {
                    is_whole &= bytes.is_some();
                    let Some(bytes) = bytes else { continue };
                    let pack = Pack::decode(&bytes, &name.hash)
                        .inspect_err(|error| self.notes.push(format!("{name} in the store is skipped: {error}")));
                    let Pack { cases, findings: shared } = pack.unwrap_or_default();
                    for case in cases {
                        if case.faults.is_empty() {
                            corpus.add(&case.input)?;
                        } else if faulted.insert(format!(
                            "{} {:?}",
                            folder.fault_file(&crate::model::content_name(&case.input)).display(),
                            case.faults
                        )) {
                            folder.fault_corpus()?.add(&case)?;
                        }
                    }
                    for shared in shared.into_iter().filter(|_| builds.contains(&name.build)) {
                        findings.adopt(shared.evidence, shared.minimized, &shared.first_seen)?;
                    }
                    taken.insert(name.to_string());
                }
            }
            if is_whole {
                break;
            }
        }
        if log.exists() {
            // The corpus has to be on the disk before the log says that it is.
            corpus.sync(|| self.with_builds)?;
            log.replace(&Vec::from_iter(listed.iter().map(ToString::to_string).filter(|name| taken.contains(name))))?;
        }
        Ok(())
    }
}

/// Adds up the nodes' statistics and failure counts, and logs the totals as the local target's own.
fn add_up(folder: &TargetFolder, nodes: &[(NodeProgress, String, Heartbeat)]) -> Result<()> {
    let mut findings = folder.findings()?;
    for (id, counted) in Vec::from_iter(findings.all().map(|finding| (finding.id.clone(), finding.count))) {
        let total = nodes
            .iter()
            .filter_map(|(.., heartbeat)| heartbeat.counts.get(&id))
            .fold(0, |total: u64, count| total.saturating_add(*count));
        findings.seen_times(&id, total.max(1).saturating_sub(counted));
    }
    findings.flush()?;
    let all = || nodes.iter().map(|(node, _, heartbeat)| (node, &heartbeat.progress));
    let running = || all().filter(|(node, _)| node.state == NodeState::Running).map(|(_, progress)| progress);
    let best = all()
        .max_by_key(|(node, progress)| (node.state == NodeState::Running, progress.edges))
        .map(|(_, best)| best.clone())
        .unwrap_or_default();
    let elapsed_seconds = all().map(|(_, progress)| progress.elapsed_seconds).fold(0.0, f64::max);
    let quiet = running()
        .chain([&best])
        .map(|progress| progress.elapsed_seconds - progress.last_edge_seconds)
        .fold(f64::MAX, f64::min);
    let mut shown = Vec::from_iter(all().map(|(node, _)| node.clone()));
    shown.sort_by(|a, b| a.seconds_since_sync.unwrap_or_default().total_cmp(&b.seconds_since_sync.unwrap_or_default()));
    let mut ended = 0..MAX_ENDED;
    shown.retain(|node| node.state == NodeState::Running || ended.next().is_some());
    shown.sort_by_key(|node| (node.state != NodeState::Running, node.name.clone()));
    let progress = Progress {
        executions: all().fold(0, |total, (_, progress)| progress.executions.saturating_add(total)),
        executions_per_second: running().fold(0.0, |total, progress| total + progress.executions_per_second),
        workers: running().map(|progress| progress.workers.min(1 << 16)).sum(),
        corpus: folder.corpus_size()?,
        findings_so_far: findings.all().count(),
        elapsed_seconds,
        last_edge_seconds: (elapsed_seconds - quiet).max(0.0),
        worker_executions: Vec::new(),
        cut_short: 0,
        cores: None,
        nodes: shown,
        ..best
    };
    folder.log_progress(&progress, false)
}
