//! One target's findings: a log of what happened to them, and a folder of files for each.

use super::files::{read_or_empty, remove_if_present, write_durably};
use super::log::Log;
use super::records::{CaseRecord, Entry, Record};
use crate::model::{Case, Diagnosis, Evidence, Fault, Finding, Reproduction, State, Stress, content_name};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const ID_LEN: usize = 10;
const MAX_UNCONFIRMED: usize = 8;
/// The log is compacted once it has this many bytes, and has doubled since it was last compacted.
const LONG_LOG: u64 = 4 << 20;
const OUTPUT: &str = "output.txt";
const CONVERSATION: &str = "conversation.txt";
const LOG: &str = "sanitizer.log";

pub struct Findings {
    target: String,
    folder: PathBuf,
    log: Log<Record>,
    entries: BTreeMap<String, Entry>,
    ids_by_key: HashMap<String, String>,
    /// The ids of the findings whose count has grown since it was last logged.
    recounted: BTreeSet<String>,
    /// The ids of the findings that have been recorded since the log was loaded.
    recorded: BTreeSet<String>,
    /// The ids in `recorded` whose findings were new, or came back after a fix.
    news: BTreeSet<String>,
    /// The number of bytes of the log that have been read.
    read: u64,
    compacted_len: u64,
    /// The ids of the findings whose input files are missing.
    lost: BTreeSet<String>,
    /// The ids of the findings whose case has been saved since the log was loaded.
    confirmed: BTreeSet<String>,
}

/// Reads a case from the files that [`Findings::case_files`] lists, and checks each file against its name.
pub fn read_case(files: &[PathBuf], faults: &[Fault], stress: Option<&Stress>) -> Result<Case> {
    let read = |path: &PathBuf| {
        let input = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::ensure!(
            path.ends_with(content_name(&input)),
            "{} is damaged: its contents no longer match its name. The next `squall run` sets it aside",
            path.display()
        );
        Ok(input)
    };
    let mut earlier = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    Ok(Case {
        input: earlier.pop().unwrap_or_default(),
        earlier,
        faults: faults.into(),
        stress: stress.cloned().map(Box::new),
    })
}

/// Identifies one version of a finding, so that a farm can tell when to share it again. `input` is the file name of the
/// finding's input.
pub fn revision(id: &str, input: &str, minimized: bool) -> String {
    format!("{id} {input} {minimized}")
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl Findings {
    pub(super) fn load(target: String, target_folder: &Path) -> Result<Self> {
        let mut findings = Self {
            target,
            folder: target_folder.join("findings"),
            log: Log::at(target_folder.join("findings.log")),
            entries: BTreeMap::new(),
            ids_by_key: HashMap::new(),
            recounted: BTreeSet::new(),
            recorded: BTreeSet::new(),
            news: BTreeSet::new(),
            read: 0,
            compacted_len: 0,
            lost: BTreeSet::new(),
            confirmed: BTreeSet::new(),
        };
        findings.refresh()?;
        findings.lost = findings
            .entries
            .keys()
            .filter(|id| !findings.case_files(id).iter().all(|file| file.exists()))
            .cloned()
            .collect();
        Ok(findings)
    }

    /// Applies the records that another process has logged since the last call. Returns whether there were any.
    pub fn refresh(&mut self) -> Result<bool> {
        let records = self.log.read_from(&mut self.read)?;
        let has_changed = !records.is_empty();
        records.into_iter().for_each(|record| self.apply(record));
        Ok(has_changed)
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Finding(entry) => {
                self.ids_by_key.insert(entry.finding.diagnosis.key.clone(), entry.finding.id.clone());
                self.entries.insert(entry.finding.id.clone(), *entry);
            }
            Record::Seen { id, count, last_seen } => {
                if let Some(Entry { finding, .. }) = self.entries.get_mut(&id) {
                    (finding.count, finding.last_seen) = (count, last_seen);
                }
            }
        }
    }

    fn commit(&mut self, entry: Entry) -> Result<()> {
        let record = [Record::Finding(Box::new(entry))];
        self.log.append(&record, true)?;
        record.into_iter().for_each(|record| self.apply(record));
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.entries.values().map(|entry| &entry.finding)
    }

    pub fn seen_since_loading(&self) -> impl Iterator<Item = &Finding> {
        self.recorded.iter().filter_map(|id| Some(&self.entries.get(id)?.finding))
    }

    /// Whether the finding was first seen, or came back after a fix, since the log was loaded.
    pub fn is_new(&self, id: &str) -> bool {
        self.news.contains(id)
    }

    pub fn get(&self, id: &str) -> Option<&Finding> {
        Some(&self.entries.get(id)?.finding)
    }

    pub fn with_key(&self, key: &str) -> Option<&Finding> {
        Some(&self.entries.get(self.ids_by_key.get(key)?)?.finding)
    }

    /// The files of a finding's case in the order in which they run, so the failing input is last.
    pub fn case_files(&self, id: &str) -> Vec<PathBuf> {
        let files = self.entries.get(id).into_iter().flat_map(|entry| entry.case.files());
        files.map(|file| self.folder.join(id).join(file)).collect()
    }

    pub fn faults(&self, id: &str) -> &[Fault] {
        self.entries.get(id).map_or(&[], |entry| &entry.case.faults)
    }

    pub fn stress(&self, id: &str) -> Option<&Stress> {
        self.entries.get(id)?.case.stress.as_deref()
    }

    pub fn case(&self, id: &str) -> Result<Case> {
        read_case(&self.case_files(id), self.faults(id), self.stress(id))
    }

    /// Whether a case of this [`weight`](Case::weight) should replace the finding's case, because it is lighter or
    /// because the finding's files are missing.
    pub fn would_shrink(&self, id: &str, weight: (usize, usize, usize)) -> bool {
        self.entries.get(id).is_some_and(|entry| weight < entry.case.weight()) || self.lost.contains(id)
    }

    /// Whether the finding can be run on the campaign's copy of the target. It has to be live, have its input files,
    /// and not come from `squall stress`.
    pub fn can_replay(&self, id: &str) -> bool {
        self.get(id).is_some_and(Finding::is_live) && !self.lost.contains(id) && self.stress(id).is_none()
    }

    /// The finding's [`revision`], which changes when it gets a better case or is minimised. `None` if the finding
    /// cannot be replayed.
    pub fn revision(&self, id: &str) -> Option<String> {
        let Entry { finding, case } = self.entries.get(id).filter(|_| self.can_replay(id))?;
        Some(revision(id, case.input().0, finding.minimized))
    }

    /// Whether the finding's case has been seen to fail since the log was loaded.
    pub fn is_confirmed(&self, id: &str) -> bool {
        self.confirmed.contains(id) || self.recorded.contains(id)
    }

    pub fn evidence(&self, id: &str) -> Result<Evidence> {
        let finding = self.get(id).with_context(|| format!("there is no finding {id}"))?;
        let read = |name| read_or_empty(&self.folder.join(id).join(name));
        let unmeasured = Reproduction { tries: 1, failures: finding.reproducible.into() };
        Ok(Evidence {
            diagnosis: finding.diagnosis.clone(),
            case: self.case(id)?,
            output: read(OUTPUT)?,
            log: String::from_utf8_lossy(&read(LOG)?).into(),
            conversation: String::from_utf8_lossy(&read(CONVERSATION)?).into(),
            reproduction: Some(finding.reproduction).filter(|measured| measured.tries > 0).unwrap_or(unmeasured),
        })
    }

    /// Whether the evidence, if it fails every time, would replace the case of a live finding.
    pub fn would_replace(&self, Evidence { diagnosis, case, .. }: &Evidence) -> bool {
        self.with_key(&diagnosis.key).is_some_and(|finding| {
            finding.is_live() && (!finding.reproducible || self.would_shrink(&finding.id, case.weight()))
        })
    }

    /// Counts a confirmed failure, and keeps its case if that case is the best so far. Returns the finding, and whether
    /// the finding is new or has come back after a fix.
    pub fn record(&mut self, evidence: Evidence) -> Result<(Finding, bool)> {
        let (finding, is_news) = match self.with_key(&evidence.diagnosis.key).cloned() {
            None => {
                let finding = self.new_finding(&evidence.diagnosis);
                (finding, true)
            }
            Some(finding) if finding.is_live() => (finding, false),
            Some(finding) => (Finding { state: State::Regressed, minimized: false, ..finding }, true),
        };
        let id = finding.id.clone();
        self.recorded.insert(id.clone());
        self.news.extend(is_news.then(|| id.clone()));
        let is_smaller = self.would_shrink(&id, evidence.case.weight());
        if is_news || (evidence.is_reproducible(), is_smaller) > (finding.reproducible, false) {
            self.save(Finding { count: finding.count + 1, last_seen: now(), ..finding }, evidence)?;
        } else {
            self.seen(&id);
        }
        Ok((self.entries[&id].finding.clone(), is_news))
    }

    fn new_finding(&self, diagnosis: &Diagnosis) -> Finding {
        Finding {
            id: content_name(format!("{}\n{}", self.target, diagnosis.key).as_bytes())[..ID_LEN].into(),
            state: State::Open,
            count: 0,
            first_seen: now(),
            last_seen: now(),
            reproducible: false,
            reproduction: Reproduction::default(),
            minimized: false,
            note: None,
            diagnosis: diagnosis.clone(),
        }
    }

    /// Adds a finding that another node of the farm has confirmed. If this node has the finding already, the better of
    /// the two cases is kept. Returns the finding's id on this node.
    pub fn adopt(&mut self, evidence: Evidence, minimized: bool, first_seen: &str) -> Result<String> {
        let own = self.with_key(&evidence.diagnosis.key).cloned();
        let first_seen = humantime::parse_rfc3339(first_seen).map_or_else(|_| now(), |_| first_seen.into());
        let finding = own.clone().unwrap_or_else(|| Finding {
            last_seen: first_seen.clone(),
            first_seen,
            ..self.new_finding(&evidence.diagnosis)
        });
        let id = finding.id.clone();
        let is_better = |own: &Finding| {
            let theirs = (!evidence.is_reproducible(), evidence.case.weight(), !minimized);
            !own.is_live()
                || theirs < (!own.reproducible, self.entries[&id].case.weight(), !own.minimized)
                || self.lost.contains(&id)
        };
        if own.as_ref().is_none_or(is_better) {
            let state = if finding.is_live() { finding.state } else { State::Open };
            self.save(Finding { minimized, state, ..finding }, evidence)?;
        }
        Ok(id)
    }

    /// Stores the result of minimising a finding. `evidence` is `None` if the finding's case did not fail again, and
    /// `is_done` says whether minimising ran to its end.
    pub fn finish(&mut self, id: &str, evidence: Option<Evidence>, is_done: bool) -> Result<()> {
        let Some(Entry { finding, case }) = self.entries.get(id).cloned() else { return Ok(()) };
        let finding = Finding { minimized: is_done, ..finding };
        match evidence {
            Some(evidence) if evidence.case.weight() <= case.weight() => self.save(finding, evidence),
            Some(_) => self.commit(Entry { finding, case }),
            None => {
                let reproduction =
                    Reproduction { tries: finding.reproduction.tries.max(1) + 1, ..finding.reproduction };
                self.commit(Entry { finding: Finding { reproducible: false, reproduction, ..finding }, case })
            }
        }
    }

    /// Replaces a finding's description with what its case does on a new build. The stored rate of reproduction is kept
    /// if it rests on more tries than the new rate.
    pub fn redescribe(&mut self, id: &str, mut evidence: Evidence) -> Result<()> {
        let Some(finding) = self.get(id).cloned() else { return Ok(()) };
        if evidence.reproduction.tries < finding.reproduction.tries {
            evidence.reproduction = finding.reproduction;
        }
        self.save(finding, evidence)
    }

    /// Makes `evidence` the finding's case and description. The finding's earlier keys still lead to it.
    fn save(&mut self, finding: Finding, evidence: Evidence) -> Result<()> {
        let folder = self.folder.join(&finding.id);
        for input in evidence.case.inputs().collect::<BTreeSet<_>>() {
            write_durably(&folder.join(content_name(input)), input, 0o666)?;
        }
        write_durably(&folder.join(OUTPUT), &evidence.output, 0o666)?;
        write_durably(&folder.join(LOG), evidence.log.as_bytes(), 0o666)?;
        if !evidence.conversation.is_empty() {
            write_durably(&folder.join(CONVERSATION), evidence.conversation.as_bytes(), 0o666)?;
        }
        let case = CaseRecord::of(&evidence.case);
        let kept: BTreeSet<_> = case.files().map(|file| folder.join(file)).collect();
        self.lost.remove(&finding.id);
        self.confirmed.insert(finding.id.clone());
        let superseded = self.case_files(&finding.id);
        let (reproducible, reproduction) = (evidence.is_reproducible(), evidence.reproduction);
        let finding = Finding { diagnosis: evidence.diagnosis, reproducible, reproduction, ..finding };
        // The old input files are deleted only for a live finding. For a fixed finding they may be the only record of
        // an earlier bug.
        let replaces = self.get(&finding.id).is_some_and(Finding::is_live);
        self.commit(Entry { finding, case })?;
        superseded.iter().filter(|file| replaces && !kept.contains(*file)).try_for_each(|file| remove_if_present(file))
    }

    /// Saves an input that crashed once and never again, and returns its path. Returns `None` if the folder already
    /// holds `MAX_UNCONFIRMED` such inputs.
    pub fn keep_unconfirmed(&self, input: &[u8]) -> Result<Option<PathBuf>> {
        let folder = self.folder.with_file_name("unconfirmed");
        let path = (super::names(&folder)?.len() < MAX_UNCONFIRMED).then(|| folder.join(content_name(input)));
        path.iter().try_for_each(|path| write_durably(path, input, 0o666))?;
        Ok(path)
    }

    pub fn mark_fixed(&mut self, id: &str) -> Result<()> {
        let Some(mut entry) = self.entries.get(id).cloned() else { return Ok(()) };
        entry.finding.state = State::Fixed;
        self.commit(entry)
    }

    /// Marks a finding as known or open. With no `note` the existing note is kept, and an empty `note` removes it.
    pub fn mark(&mut self, id: &str, is_known: bool, note: Option<String>) -> Result<()> {
        let Some(mut entry) = self.entries.get(id).cloned() else { return Ok(()) };
        entry.finding.state = if is_known { State::Known } else { State::Open };
        entry.finding.note = note.or(entry.finding.note).filter(|note| !note.is_empty());
        self.commit(entry)
    }

    /// Counts one more failure of an existing finding. [`Findings::flush`] writes the counts to the log.
    pub fn seen(&mut self, id: &str) {
        self.seen_times(id, 1);
    }

    pub fn seen_times(&mut self, id: &str, times: u64) {
        if let Some(entry) = self.entries.get_mut(id).filter(|_| times > 0) {
            entry.finding.count = entry.finding.count.saturating_add(times);
            if !self.recounted.contains(id) {
                self.recounted.insert(id.into());
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let seen = |id: String| Record::Seen { count: self.entries[&id].finding.count, id, last_seen: now() };
        let records: Vec<_> = std::mem::take(&mut self.recounted).into_iter().map(seen).collect();
        if !records.is_empty() {
            self.log.append(&records, false)?;
        }
        records.into_iter().for_each(|record| self.apply(record));
        if self.log.len() > LONG_LOG.max(2 * self.compacted_len) {
            self.compact()?;
        }
        Ok(())
    }

    /// Rewrites the log with one record for each key. A finding's current key comes last, so that it wins when the log
    /// is read.
    fn compact(&mut self) -> Result<()> {
        let with_key = |(key, id): (&String, &String)| {
            let mut entry = self.entries.get(id).filter(|entry| entry.finding.diagnosis.key != *key)?.clone();
            entry.finding.diagnosis.key.clone_from(key);
            Some(entry)
        };
        let entries = self.ids_by_key.iter().filter_map(with_key).chain(self.entries.values().cloned());
        self.log.replace(&Vec::from_iter(entries.map(|entry| Record::Finding(Box::new(entry)))))?;
        self.compacted_len = self.log.len();
        Ok(())
    }
}
