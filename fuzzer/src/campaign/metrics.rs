//! A campaign's figures in Prometheus's text format.

use super::running_target::RunningTarget;
use crate::model::{Progress, State, name_of};

type Figure = fn(&Progress) -> Option<f64>;

const METRICS: [(&str, &str, Figure); 9] = [
    ("executions_total", "Inputs that have run", |progress| Some(progress.executions as f64)),
    ("elapsed_seconds_total", "Time spent fuzzing", |progress| Some(progress.elapsed_seconds)),
    ("edges", "Edges that inputs have reached", |progress| Some(progress.edges as f64)),
    ("instrumented_edges", "Edges that are instrumented", |progress| Some(progress.total_edges as f64)),
    ("corpus_inputs", "Inputs in the corpus", |progress| Some(progress.corpus as f64)),
    ("stability_ratio", "Share of the edges that count the same in every run", |progress| Some(progress.stability)),
    ("workers", "Workers that are running", |progress| Some(progress.cores.unwrap_or(progress.workers) as f64)),
    ("quiet_seconds", "Time since the last new edge", |progress| {
        Some(progress.elapsed_seconds - progress.last_edge_seconds)
    }),
    ("sync_age_seconds", "Time since the store was last reached", |progress| {
        progress.nodes.first()?.seconds_since_sync
    }),
];

pub(super) fn text(targets: &[RunningTarget]) -> String {
    let label = |target: &RunningTarget| {
        format!("target=\"{}\"", target.folder.name().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let head = |name: &str, help| {
        format!(
            "# HELP squall_{name} {help}.\n# TYPE squall_{name} {}\n",
            if name.ends_with("_total") { "counter" } else { "gauge" }
        )
    };
    let mut text = String::new();
    for (name, help, figure) in METRICS {
        text += &head(name, help);
        for target in targets {
            text.extend(
                figure(&target.progress.lock().unwrap())
                    .map(|value| format!("squall_{name}{{{}}} {value}\n", label(target))),
            );
        }
    }
    text += &head("findings", "Findings in each state");
    for target in targets {
        for state in [State::Open, State::Known, State::Fixed, State::Regressed] {
            let count = target.recorder.findings().all().filter(|finding| finding.state == state).count();
            text += &format!("squall_findings{{{},state=\"{}\"}} {count}\n", label(target), name_of(state));
        }
    }
    text
}
