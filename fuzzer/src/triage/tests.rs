//! The path from failure to finding, on a fake executor.

use super::*;
use crate::exec::fake::{Behaviour, FakeExecutor, FakeRun, Journal};
use crate::exec::{Advice, Capability, Ending, Options, Target};
use crate::model::{Case, Finding, Kind, Reproduction, State, Variant};
use crate::store::Campaign;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

/// A campaign with one worker, whose target can be replaced with a new build.
struct Bench {
    target: Target,
    triage: Triage,
    recorder: Arc<Recorder>,
    news: Receiver<News>,
    /// What the fast variant has been asked.
    journal: Arc<Mutex<Journal>>,
    folder: tempfile::TempDir,
}

/// A segmentation fault at this offset in the program.
fn crash_at(offset: u32) -> Behaviour {
    let report = format!("==squall==ERROR: Signal: SEGV on address 0x5000 (READ)\n    #0 0x1 (/fake+{offset:#x})\n");
    Behaviour::fails(Ending::Crashed(11), report)
}

fn overflow() -> Behaviour {
    let report = "==1==ERROR: AddressSanitizer: heap-buffer-overflow\nWRITE of size 1\n    #0 0x1 (/fake+0x70)\n";
    Behaviour::fails(Ending::Exited(1), report)
}

fn passes() -> Behaviour {
    Behaviour::passes([])
}

/// Has one bug for inputs with an `A`, and another for inputs with a `B`.
fn two_bugs(run: FakeRun) -> Behaviour {
    match run.input.iter().find(|byte| b"AB".contains(byte)) {
        Some(&letter) => crash_at(letter.into()),
        None => passes(),
    }
}

type Program = fn(FakeRun) -> Behaviour;

/// A harness. It has a sanitizer if it has a `twin`.
fn build(fast: Program, twin: Option<Program>, folder: &std::path::Path) -> (Target, Arc<Mutex<Journal>>) {
    use Capability::*;
    let fast = FakeExecutor::new(&[Persistent, ProcessReuse], fast);
    let twin = match twin {
        Some(twin) => FakeExecutor::new(&[Persistent, SeparateBuild, Sanitizer], twin),
        None => FakeExecutor::new(&[SeparateBuild], |_| panic!("a twin without a sanitizer has nothing to show")),
    };
    let journal = fast.journal.clone();
    (fast.with_twin(twin, folder), journal)
}

impl Bench {
    fn new(fast: Program, twin: Option<Program>) -> Self {
        let (folder, (sender, news)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let findings = Campaign::take(folder.path()).unwrap().target("fake".as_ref()).findings().unwrap();
        let (recorder, (target, journal)) =
            (Arc::new(Recorder::new(findings, sender)), build(fast, twin, folder.path()));
        Self { triage: Triage::new(recorder.clone(), &target), target, recorder, news, journal, folder }
    }

    /// Runs inputs in one batch, and passes on those that fail, as the engine does.
    fn run_on(&mut self, variant: Variant, inputs: &[&str], has_new_edge: bool) {
        let bytes = inputs.iter().map(|input| input.as_bytes());
        let results = self.target.variant(variant).run_inputs(bytes, &Options::default()).unwrap();
        for incident in &results.incidents {
            let (input, ending) = (inputs[incident.slot].as_bytes(), results.outcomes[incident.slot].ending);
            let run = FailedRun { variant, input, faults: &[], ending, incident, has_new_edge };
            self.triage.check_failure(&mut self.target, run).unwrap();
        }
    }

    fn fuzz(&mut self, inputs: &[&str]) {
        self.run_on(Variant::Fast, inputs, false);
    }

    fn minimize(&mut self) {
        while self.triage.minimize_next(&mut self.target, MINIMIZING_TIME).unwrap() {}
    }

    /// Rechecks the findings on a new build. Earlier news is forgotten.
    fn rebuild(&mut self, fast: Program, twin: Option<Program>) {
        self.news();
        (self.target, self.journal) = build(fast, twin, self.folder.path());
        self.triage.recheck(&mut self.target).unwrap();
    }

    fn runs(&self) -> usize {
        self.journal.lock().unwrap().inputs.len()
    }

    fn findings(&self) -> Vec<(Finding, Case)> {
        let findings = self.recorder.findings();
        let mut all = Vec::from_iter(findings.all().map(|one| (one.clone(), findings.case(&one.id).unwrap())));
        all.sort_by(|(_, a), (_, b)| a.input.cmp(&b.input));
        all
    }

    fn finding(&self) -> (Finding, Case) {
        let mut all = self.findings();
        assert_eq!(all.len(), 1);
        all.remove(0)
    }

    fn news(&self) -> String {
        let line = |news| match news {
            News::Finding(_) => "finding\n".into(),
            News::Fixed(_) => "fixed\n".into(),
            News::Note(note) => note + "\n",
            News::Remark(remark) => remark.story + "\n",
        };
        self.news.try_iter().map(line).collect()
    }
}

#[test]
fn a_known_signature_is_counted_and_confirmed_only_when_its_count_doubles() {
    let mut bench = Bench::new(two_bugs, None);
    bench.fuzz(&["A"; 100]);
    // The 1st, 2nd, 4th and so on up to the 64th.
    assert_eq!((bench.finding().0.count, bench.runs()), (100, 100 + 7));
    assert_eq!(bench.news(), "finding\n");
    bench.run_on(Variant::Fast, &["A"], true);
    assert_eq!(bench.runs(), 107 + 2, "a new edge is worth confirming");
}

#[test]
fn two_stacks_are_two_findings_and_a_shorter_input_replaces_a_longer_one() {
    let mut bench = Bench::new(two_bugs, None);
    bench.fuzz(&["xxA", "B", "yyA", "fine", "A"]);
    let found = Vec::from_iter(bench.findings().into_iter().map(|(finding, case)| (case.input, finding.count)));
    assert_eq!(found, [(b"A".into(), 3), (b"B".into(), 1)]);
}

#[test]
fn a_reproducible_crash_is_minimised_and_measured() {
    let mut bench = Bench::new(two_bugs, None);
    bench.fuzz(&["some words, A, and some more"]);
    assert!(!bench.finding().0.minimized);
    bench.minimize();
    let (finding, case) = bench.finding();
    assert_eq!((&*case.input, finding.minimized, finding.reproducible), (&b"A"[..], true, true));
    assert_eq!(finding.reproduction, Reproduction { tries: TRIES, failures: TRIES });
}

#[test]
fn minimising_keeps_to_its_bug_and_records_another_that_it_meets() {
    let program = |run: FakeRun| match run.input {
        b"xy" => crash_at(1),
        b"x" => crash_at(2),
        _ => passes(),
    };
    let mut bench = Bench::new(program, None);
    bench.fuzz(&["xy"]);
    bench.minimize();
    assert_eq!(Vec::from_iter(bench.findings().into_iter().map(|(_, case)| case.input)), [&b"x"[..], b"xy"]);
}

/// Fails in every second run.
fn flaky(run: FakeRun) -> Behaviour {
    if run.input == b"A" && run.number.is_multiple_of(2) { crash_at(1) } else { passes() }
}

#[test]
fn a_crash_that_comes_now_and_then_is_a_flaky_finding() {
    let mut bench = Bench::new(flaky, None);
    bench.fuzz(&["A"]);
    let (finding, _) = bench.finding();
    assert_eq!((finding.reproducible, finding.reproduction), (false, Reproduction { tries: 2, failures: 1 }));
}

#[test]
fn a_crash_that_needs_earlier_inputs_keeps_only_those() {
    let needs_opening = |run: FakeRun| {
        if run.input == b"use" && run.history.inputs().any(|input| input == b"open") { crash_at(1) } else { passes() }
    };
    let mut bench = Bench::new(needs_opening, None);
    bench.fuzz(&["a", "b", "open", "c", "use"]);
    let (finding, case) = bench.finding();
    assert_eq!((case.earlier, case.input, finding.reproducible), (vec![b"open".into()], b"use".into(), true));
}

#[test]
fn a_crash_after_an_earlier_overflow_is_blamed_on_the_overflow() {
    let fast = |run: FakeRun| if run.history.inputs().any(|input| input == b"spill") { crash_at(1) } else { passes() };
    let mut bench = Bench::new(fast, Some(|run| if run.input == b"spill" { overflow() } else { passes() }));
    bench.fuzz(&["a", "spill", "victim"]);
    let (finding, case) = bench.finding();
    assert_eq!((finding.diagnosis.class(), case), ("heap-buffer-overflow", Case::of(b"spill")));
}

#[test]
fn a_crash_that_never_comes_again_is_kept_but_is_no_finding() {
    let mut bench = Bench::new(|run| if run.number == 0 { crash_at(1) } else { passes() }, None);
    bench.fuzz(&["once"]);
    assert!(bench.findings().is_empty());
    let news = bench.news();
    let (_, path) = news
        .trim()
        .split_once("never did again, alone or after the inputs before it, so it is not a finding: ")
        .unwrap();
    assert_eq!(std::fs::read(path).unwrap(), b"once");
    assert_eq!(bench.journal.lock().unwrap().advice, [Advice::StrayCrash]);
}

#[test]
fn a_hang_and_undefined_behaviour_each_have_their_oracle() {
    let fast = |run: FakeRun| if run.input == b"spin" { Behaviour::fails(Ending::TimedOut, "") } else { passes() };
    let twin = |run: FakeRun| match run.input {
        b"wrap" => Behaviour::fails(Ending::Returned, "a.c:1:1: runtime error: overflow\n    #0 0x1 (/fake+0x9)\n"),
        _ => passes(),
    };
    let mut bench = Bench::new(fast, Some(twin));
    bench.fuzz(&["spin"]);
    bench.run_on(Variant::Twin, &["wrap"], false);
    let kinds = Vec::from_iter(bench.findings().into_iter().map(|(finding, _)| finding.diagnosis.kind));
    assert_eq!(kinds, [Kind::Hang, Kind::Undefined]);
}

#[test]
fn a_recheck_closes_only_what_is_fixed_and_a_return_is_a_regression() {
    let mut bench = Bench::new(two_bugs, None);
    bench.fuzz(&["A", "B"]);
    let states = |bench: &Bench| Vec::from_iter(bench.findings().into_iter().map(|(finding, _)| finding.state));
    bench.rebuild(two_bugs, None);
    assert_eq!((states(&bench), bench.runs()), (vec![State::Open; 2], 2));
    bench.rebuild(|run| if run.input == b"A" { passes() } else { two_bugs(run) }, None);
    assert_eq!((states(&bench), bench.runs()), (vec![State::Fixed, State::Open], TRIES as usize + 1));
    assert!(bench.news().contains("fixed\n"));
    bench.rebuild(two_bugs, None);
    bench.fuzz(&["A"]);
    assert_eq!(states(&bench), [State::Regressed, State::Open]);
}

#[test]
fn a_build_without_the_sanitizer_does_not_test_a_finding() {
    let mut bench = Bench::new(|_| passes(), Some(|_| overflow()));
    bench.run_on(Variant::Twin, &["A"], false);
    bench.rebuild(|_| passes(), None);
    assert_eq!(bench.finding().0.state, State::Open);
    assert!(bench.news().contains("is not tested, because it takes a sanitizer"));
    bench.rebuild(|_| passes(), Some(|_| passes()));
    assert_eq!(bench.finding().0.state, State::Fixed);
}

#[test]
fn a_flaky_finding_stays_open_when_it_does_not_show() {
    let mut bench = Bench::new(flaky, None);
    bench.fuzz(&["A"]);
    bench.rebuild(|_| passes(), None);
    assert_eq!((bench.finding().0.state, bench.runs()), (State::Open, TRIES as usize));
}

#[test]
fn a_fault_gets_a_closer_look_when_it_first_comes_alone() {
    let (bench, mut deduplicator) = (Bench::new(two_bugs, None), dedup::Deduplicator::default());
    let [read, write] = [1, 2].map(|context| crate::abi::faults::Fault { context, ..Default::default() });
    let mut is_admitted = |faults: &[_]| {
        deduplicator.admit_suspect(&bench.recorder, SuspectRun { input: b"", faults, is_new: false }).is_some()
    };
    assert!(is_admitted(&[read, write]) && !is_admitted(&[read, write]));
    assert!(is_admitted(&[write]) && !is_admitted(&[write]));
}
