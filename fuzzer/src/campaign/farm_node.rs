//! Runs a target as one node of a farm. A background thread uploads its new inputs and findings, and queues other
//! nodes' inputs for the workers to try.

use super::running_target::RunningTarget;
use crate::engine::Import;
use crate::model::{Case, NodeProgress, Progress, content_name};
use crate::store::names;
use crate::sync::{self, Heartbeat, Host, Item, Node, Pack, Remote, SharedFinding, bundle};
use crate::sys::Stop;
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::sync::mpsc::Receiver;
use std::time::Instant;

struct FarmHost<'a> {
    target: &'a RunningTarget,
    saved: &'a Receiver<Item>,
    /// The revisions of the findings that [`Host::news`] has already returned.
    told: HashSet<String>,
}

impl FarmHost<'_> {
    fn findings(&self) -> Vec<Item> {
        let findings = self.target.recorder.findings();
        // After a rebuild, only the findings that have been confirmed on the new build are shared.
        let is_confirmed = |id: &str| !self.target.is_rebuilt || findings.is_confirmed(id);
        findings
            .all()
            .filter(|finding| is_confirmed(&finding.id))
            .filter_map(|finding| Some(Item::Finding(finding.id.clone(), findings.revision(&finding.id)?)))
            .collect()
    }
}

impl Host for FarmHost<'_> {
    fn news(&mut self) -> Vec<Item> {
        let mut findings = self.findings();
        findings.retain(|item| matches!(item, Item::Finding(_, revision) if self.told.insert(revision.clone())));
        self.saved.try_iter().chain(findings).collect()
    }

    fn everything(&mut self) -> Result<Vec<Item>> {
        let folder = &self.target.folder;
        let plain = names(&folder.corpus_folder())?
            .into_iter()
            .map(|name| Item::Case(name.to_string_lossy().into(), Vec::new()));
        let faulted = folder
            .fault_cases()?
            .into_iter()
            .filter_map(|case| Some(Item::Case(case.path.file_name()?.to_str()?.into(), case.faults)));
        Ok(plain.chain(faulted).chain(self.findings()).collect())
    }

    /// An item whose file has been deleted since it was listed is left out.
    fn load(&mut self, items: &mut Vec<Item>, bytes: u64) -> Pack {
        let (RunningTarget { folder, recorder, .. }, mut pack, mut held) = (self.target, Pack::default(), 0);
        while let Some(item) = items.pop_if(|_| held < bytes) {
            match item {
                Item::Case(name, faults) => {
                    let path =
                        if faults.is_empty() { folder.corpus_folder().join(name) } else { folder.fault_file(&name) };
                    let Ok(input) = std::fs::read(path) else { continue };
                    held += input.len() as u64;
                    pack.cases.push(Case { input, faults, ..Case::default() });
                }
                Item::Finding(id, _) => {
                    let findings = recorder.findings();
                    let (Some(finding), Ok(evidence)) = (findings.get(&id), findings.evidence(&id)) else { continue };
                    // In JSON, each byte takes up to four characters.
                    held += 4 * (evidence.case.inputs().map(<[u8]>::len).sum::<usize>() + evidence.output.len()) as u64;
                    pack.findings.push(SharedFinding {
                        evidence,
                        minimized: finding.minimized,
                        first_seen: finding.first_seen.clone(),
                    });
                }
            }
        }
        pack
    }

    /// A finding from the same build is adopted. A finding from another build has to be confirmed here, so its case is
    /// only queued to run.
    fn take_in(&mut self, Pack { mut cases, findings: shared }: Pack, is_same_build: bool) -> Result<Vec<Item>> {
        let (RunningTarget { folder, recorder, exchange, launch, .. }, mut adopted) = (self.target, Vec::new());
        for SharedFinding { evidence, minimized, first_seen } in shared {
            if is_same_build {
                let mut findings = recorder.findings();
                let theirs = (content_name(&evidence.case.input), minimized);
                let id = findings.adopt(evidence, minimized, &first_seen)?;
                adopted.push(Item::Finding(id.clone(), crate::store::revision(&id, &theirs.0, theirs.1)));
            } else {
                cases.push(evidence.case);
            }
        }
        for case in cases {
            let is_wanted = if case.faults.is_empty() {
                !folder.corpus_folder().join(content_name(&case.input)).exists()
            } else {
                launch.spec.faults.is_on()
            };
            if is_wanted && case.input.len() <= launch.spec.limits.max_len {
                exchange.imports.add(Import::Suggested(case));
            }
        }
        Ok(adopted)
    }

    fn is_idle(&self) -> bool {
        self.target.exchange.imports.is_done()
    }

    fn heartbeat(&mut self) -> Heartbeat {
        let now = self.target.progress.lock().unwrap().clone();
        let progress = Progress {
            executions: now.executions.saturating_sub(self.target.before.executions),
            elapsed_seconds: (now.elapsed_seconds - self.target.before.elapsed_seconds).max(0.0),
            last_edge_seconds: (now.last_edge_seconds - self.target.before.elapsed_seconds).max(0.0),
            ..now
        };
        let findings = self.target.recorder.findings();
        let counts = findings.all().map(|finding| {
            (
                finding.id.clone(),
                finding.count.saturating_sub(self.target.counts_at_start.get(&finding.id).copied().unwrap_or(0)),
            )
        });
        Heartbeat { progress, counts: counts.filter(|(_, count)| *count > 0).collect() }
    }

    fn complain(&mut self, note: String) {
        self.target.recorder.note(note);
    }
}

/// A name for this node. It is new for each run, so that two nodes never write under the same name.
fn node_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let host: String =
        host.chars().take_while(|&letter| letter.is_ascii_alphanumeric() || letter == '-').take(40).collect();
    format!("{host}-{:08x}", rand::random::<u32>())
}

impl RunningTarget {
    /// Syncs with the store until `done`, which is requested once every input is saved. `saved` receives each case
    /// after it has been saved.
    pub fn sync(&self, store: &Remote, saved: &Receiver<Item>, done: &Stop, must_deliver: bool) -> Result<()> {
        let mut host = FarmHost { target: self, saved, told: HashSet::new() };
        if !self.awaits_start(done) {
            return Ok(());
        }
        // The first heartbeat waits until there are statistics to put in it.
        while self.progress.lock().unwrap().workers == 0 && done.sleep(super::running_target::TICK) {}
        let mut node =
            Node::new(store.within(&self.folder.name()), node_name(), self.launch.spec.build.clone(), &mut host)?;
        // A target that came from the store is never uploaded, because that could replace a newer build.
        let (mut is_shipped, mut synced, mut was_down) = (self.folder.pulled_log().exists(), None, false);
        loop {
            let is_last = done.is_requested();
            let mut attempt = || {
                if !is_shipped {
                    let target = (&self.launch.spec, &self.dictionary[..]);
                    if !bundle::ship(&node.remote, &self.folder, target, self.is_given || must_deliver)? {
                        self.recorder.note(
                            "the store has another build, which stays there. A new folder (-C) would fuzz that one",
                        );
                    }
                    is_shipped = true;
                }
                if is_last && synced.is_some() { node.leave(&mut host) } else { node.round(&mut host) }
            };
            let result = attempt();
            let has_left = is_last && synced.is_some();
            synced = result.is_ok().then(Instant::now).or(synced);
            let requests = node.remote.traffic.requests.load(std::sync::atomic::Ordering::Relaxed);
            let error = result.as_ref().err().map(|error| format!("{error:#}"));
            let figures = NodeProgress {
                name: node.name.clone(),
                sent: node.sent,
                received: node.received,
                requests,
                error,
                ..NodeProgress::default()
            };
            *self.node.lock().unwrap() = Some((figures, synced));
            match (result, std::mem::take(&mut was_down)) {
                (Ok(()), _) if has_left => return Ok(()),
                (Ok(()), true) => self.recorder.note("the store can be reached again"),
                (Ok(()), false) => {}
                (Err(error), _) if is_last && must_deliver => {
                    return Err(error).with_context(|| format!("cannot write to the store {}", store.url));
                }
                (Err(error), _) if is_last => {
                    self.recorder
                        .note(format!("the store may lack the latest finds, which the next run will send: {error:#}"));
                    return Ok(());
                }
                (Err(error), was) => {
                    was_down = true;
                    if !was {
                        self.recorder.note(format!(
                            "the store cannot be reached, so fuzzing goes on alone until it can: {error:#}"
                        ));
                    }
                }
            }
            // The random factor spreads out the requests of nodes that started together.
            done.sleep(sync::interval(node.farm_size).mul_f64(rand::random_range(0.75..1.0)));
        }
    }
}
