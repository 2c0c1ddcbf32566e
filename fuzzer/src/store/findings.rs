//! One target's findings: a log of what happened to them, and a folder of files for each.

use super::log::Log;
use super::write_durably;
use crate::model::{Case, Diagnosis, Finding, State, content_name};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const ID_LEN: usize = 10;
const MAX_UNCONFIRMED: usize = 8;
const OUTPUT: &str = "output.txt";

/// A confirmed failure, with what shows it.
#[derive(Clone)]
pub struct Evidence {
    pub diagnosis: Diagnosis,
    pub case: Case,
    /// What the target printed.
    pub output: Vec<u8>,
    pub reproducible: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Record {
    /// Replaces whatever came before for this id.
    Finding(Box<Entry>),
    Seen {
        id: String,
        count: u64,
        last_seen: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    finding: Finding,
    case: StoredCase,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredCase {
    parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<StoredCase>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "tag", rename_all = "kebab-case")]
enum Part {
    /// The harness's argument, the `@@` file or standard input.
    Input { file: String, len: usize },
}

impl StoredCase {
    fn of(input: &[u8], earlier: Vec<Self>) -> Self {
        Self { parts: vec![Part::Input { file: content_name(input), len: input.len() }], earlier }
    }

    fn input(&self) -> (&str, usize) {
        self.parts.first().map_or(("", 0), |Part::Input { file, len }| (file, *len))
    }

    fn files(&self) -> impl Iterator<Item = &str> {
        self.earlier.iter().chain([self]).map(|case| case.input().0)
    }
}

pub struct Findings {
    target: String,
    folder: PathBuf,
    log: Log<Record>,
    entries: BTreeMap<String, Entry>,
    ids_by_key: HashMap<String, String>,
    /// Findings whose count has grown since it was logged.
    recounted: BTreeSet<String>,
    /// Findings that have been recorded since the log was read.
    recorded: BTreeSet<String>,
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
        };
        for record in findings.log.read()? {
            findings.apply(record);
        }
        Ok(findings)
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

    pub fn with_key(&self, key: &str) -> Option<&Finding> {
        Some(&self.entries.get(self.ids_by_key.get(key)?)?.finding)
    }

    /// The files of a finding's case in the order in which they run, so the failing input is last.
    pub fn case_files(&self, id: &str) -> Vec<PathBuf> {
        let files = self.entries.get(id).into_iter().flat_map(|entry| entry.case.files());
        files.map(|file| self.folder.join(id).join(file)).collect()
    }

    pub fn case(&self, id: &str) -> Result<Case> {
        let read = |path: PathBuf| fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        let mut earlier = self.case_files(id).into_iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(Case { input: earlier.pop().unwrap_or_default(), earlier })
    }

    /// Whether a case of this many earlier inputs and this length would be an improvement.
    pub fn would_shrink(&self, id: &str, earlier: usize, len: usize) -> bool {
        self.entries.get(id).is_some_and(|Entry { case, .. }| (earlier, len) < (case.earlier.len(), case.input().1))
    }

    pub fn output(&self, id: &str) -> Vec<u8> {
        fs::read(self.folder.join(id).join(OUTPUT)).unwrap_or_default()
    }

    /// Counts a confirmed failure, and keeps its case if that is the best so far. Returns the finding, and whether it
    /// is news: seen for the first time, or back after a fix.
    pub fn record(&mut self, evidence: Evidence) -> Result<(Finding, bool)> {
        let (finding, news) = match self.with_key(&evidence.diagnosis.key).cloned() {
            None => {
                let mut id = content_name(format!("{}\n{}", self.target, evidence.diagnosis.key).as_bytes());
                id.truncate(ID_LEN);
                let diagnosis = evidence.diagnosis.clone();
                (
                    Finding {
                        id,
                        state: State::Open,
                        count: 0,
                        first_seen: now(),
                        last_seen: now(),
                        reproducible: false,
                        diagnosis,
                    },
                    true,
                )
            }
            Some(finding) if finding.state == State::Fixed => (Finding { state: State::Regressed, ..finding }, true),
            Some(finding) => (finding, false),
        };
        let id = finding.id.clone();
        self.recorded.insert(id.clone());
        let smaller = self.would_shrink(&id, evidence.case.earlier.len(), evidence.case.input.len());
        if news || (evidence.reproducible, smaller) > (finding.reproducible, false) {
            self.save(Finding { count: finding.count + 1, last_seen: now(), ..finding }, evidence)?;
        } else {
            self.seen(&id);
        }
        Ok((self.entries[&id].finding.clone(), news))
    }

    /// Makes `evidence` the finding's case and description. Keys that it had before still lead to it.
    pub fn save(&mut self, finding: Finding, evidence: Evidence) -> Result<()> {
        let folder = self.folder.join(&finding.id);
        for input in evidence.case.inputs().collect::<BTreeSet<_>>() {
            write_durably(&folder.join(content_name(input)), input, 0o666)?;
        }
        write_durably(&folder.join(OUTPUT), &evidence.output, 0o666)?;
        let earlier = evidence.case.earlier.iter().map(|input| StoredCase::of(input, Vec::new())).collect();
        let case = StoredCase::of(&evidence.case.input, earlier);
        let kept: BTreeSet<_> = case.files().map(|file| folder.join(file)).collect();
        let superseded = self.case_files(&finding.id);
        let finding = Finding { diagnosis: evidence.diagnosis, reproducible: evidence.reproducible, ..finding };
        // A fixed finding's case may be all that is left of an earlier bug, so only a live finding's is replaced.
        let replaces = self.entries.get(&finding.id).is_some_and(|old| old.finding.is_open());
        self.commit(Entry { finding, case })?;
        for file in superseded.iter().filter(|file| replaces && !kept.contains(*file)) {
            let _ = fs::remove_file(file);
        }
        Ok(())
    }

    /// Saves an input that crashed once and never again, unless enough have been.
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

    /// Counts another failure of a known kind. [`Findings::flush`] writes the counts.
    pub fn seen(&mut self, id: &str) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.finding.count += 1;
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
        Ok(())
    }
}
