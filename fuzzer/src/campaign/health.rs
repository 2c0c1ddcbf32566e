//! Warns about a campaign that is going badly, in plain words and with a remedy.

use crate::model::{Mode, Progress};

/// A campaign's statistics cause no warning until it has fuzzed for this long.
const SETTLING_SECONDS: f64 = 10.0;
const PLATEAU_SECONDS: f64 = 600.0;

pub fn warnings(progress: &Progress) -> Vec<String> {
    let quiet = progress.elapsed_seconds - progress.last_edge_seconds;
    let speed = progress.executions_per_second / progress.workers.max(1) as f64;
    let runs = progress.worker_executions.iter().copied().fold(0, u64::saturating_add);
    let checks = [
        (
            progress.corpus <= 3 && progress.total_edges > 0,
            "Almost no input gets anywhere new. Check the arguments, and give it valid files as seeds with -i.".into(),
        ),
        (
            speed < 100.0 && progress.cores.is_none(),
            format!("Each worker makes only {speed:.0} runs a second. Try smaller seeds, a lower --max-len, or a harness that skips the slow part."),
        ),
        (
            progress.mode != Mode::Harness && progress.mode_reason.is_some(),
            format!(
                "Each input needs a new process, because {}. An option that avoids that, or a harness, can be many times faster.",
                progress.mode_reason.as_deref().unwrap_or_default()
            ),
        ),
        (
            progress.stability < 0.9,
            format!(
                "{:.0}% of the edges vary from run to run, and guide nothing. Reset the target's state for each input, and avoid threads.",
                (1.0 - progress.stability) * 100.0
            ),
        ),
        (
            progress.cut_short > runs.max(1000) / 100,
            "Many runs are far slower than the inputs that they were mutated from. Fix the hangs, or limit sizes in the target.".into(),
        ),
        (
            progress.last_edge_seconds > 0.0 && quiet > PLATEAU_SECONDS.max(progress.last_edge_seconds),
            "More than half of the time has brought no new edge. Add seeds with `squall corpus import`, try other arguments, or stop.".into(),
        ),
    ];
    let judged = checks
        .into_iter()
        .filter(|(applies, _)| *applies && progress.elapsed_seconds >= SETTLING_SECONDS && progress.workers > 0);
    let full = crate::store::full_disk::is_full().then(|| crate::store::full_disk::PAUSED.into());
    let cut_off = progress
        .nodes
        .iter()
        .filter_map(|node| node.error.as_ref())
        .map(|error| format!("The store cannot be reached, so this node fuzzes alone until it can: {error}"));
    full.into_iter()
        .chain(cut_off)
        .chain(progress.notes.iter().cloned())
        .chain(judged.map(|(_, warning)| warning))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trouble_has_its_own_warning() {
        let well = Progress {
            elapsed_seconds: 60.0,
            last_edge_seconds: 50.0,
            total_edges: 1000,
            workers: 1,
            corpus: 99,
            stability: 1.0,
            executions_per_second: 9000.0,
            ..Progress::default()
        };
        assert_eq!(warnings(&well), [""; 0]);
        for (ill, fix) in [
            (Progress { corpus: 1, ..well.clone() }, "-i"),
            (Progress { workers: 100, ..well.clone() }, "only 90 runs"),
            (Progress { mode_reason: Some("it makes pipes".into()), ..well.clone() }, "because it makes pipes"),
            (Progress { stability: 0.6, ..well.clone() }, "40% of the edges"),
            (Progress { cut_short: 50, ..well.clone() }, "hangs"),
            (Progress { cut_short: 1 << 62, ..well.clone() }, "hangs"),
            (Progress { elapsed_seconds: 700.0, ..well.clone() }, "corpus import"),
        ] {
            assert!(matches!(&warnings(&ill)[..], [only] if only.contains(fix)), "{fix}");
            assert_eq!(warnings(&Progress { elapsed_seconds: 1.0, ..ill }), [""; 0]);
        }
    }
}
