//! The campaign folder, workers, and stopping.

use crate::support::*;
use nix::sys::signal::Signal::*;

/// Has many edges to find, and no bug.
const MAZE: &str = r#"int walk(const uint8_t *data, size_t size, int depth) {
        int total = 0;
        for (size_t at = 0; at < size && depth < 4; at++) switch (data[at]) {
            case '(': total += walk(data + at + 1, (size - at - 1) / 2, depth + 1) & 7; break;
            case 'a' ... 'f': total++; break;
            case '!': if (size - at > 4 && !memcmp(data + at, "!end", 4)) return total; break;
            case '0': if (total == 3) total = 40; break;
        }
        return total;
    }
    HARNESS { sink = walk(data, size < 99 ? size : 99, 0); return 0; }"#;

#[test]
fn one_worker_with_one_seed_always_gives_the_same_corpus() {
    let program = format!("{MAZE} int main() {{ READ(stdin); return LLVMFuzzerTestOneInput(data, size); }}");
    for (project, runs) in [(Project::harness(MAZE), 300_000), (Project::program(&program), 2000)] {
        let corpus = |seed: u32, folder: &str| {
            project
                .squall(&format!("run -j 1 --rng-seed {seed} --runs {runs} --timeout 60s -o {folder} -- ./target"))
                .exits(0);
            project.files(&format!("{folder}/target/corpus"))
        };
        let first = corpus(1, "a");
        assert!(first.len() > 20);
        assert_eq!(first, corpus(1, "another"));
        assert_ne!(first, corpus(2, "third"));
    }
}

#[test]
fn workers_share_what_they_find() {
    // Edges lead only the first worker that starts to the key, and only in the others does the key crash.
    let project = Project::new();
    let source = format!(
        r#"static int is_guided;
        static volatile uint8_t step[256] = {{['g'] = 1, ['u'] = 2, ['s'] = 3, ['t'] = 4, ['y'] = 5}};
        int LLVMFuzzerInitialize() {{ is_guided = __has_feature(address_sanitizer) || mkdir("{}", 0700) == 0; }}
        #define AT(at) (step[data[at]] == at + 1)
        HARNESS {{
            if (size < 5) return 0;
            if (is_guided && AT(0) && AT(1) && AT(2) && AT(3) && AT(4)) sink = 1;
            if (!is_guided && AT(0) + AT(1) + AT(2) + AT(3) + AT(4) == 5) abort();
            return 0;
        }}"#,
        project.path("taken").display()
    );
    let project = project.with_target(&source, "-fsanitize=fuzzer");
    project.squall("run -j 2 --runs 100000000 --until-finding --no-sandbox -- ./target").exits(1);

    let project = Project::harness(MAZE);
    project.squall("run -j 3 --runs 100000 -- ./target").exits(0);
    assert_eq!((&project.status()["workers"], &project.status()["executions"]), (&3.into(), &100_000.into()));
}

#[test]
fn the_same_command_resumes() {
    let project = Project::harness(MAZE);
    project.seeds(&["(abc0"]).fuzz(20_000, "").exits(0);
    let (corpus, edges) = (project.corpus(), project.status()["edges"].clone());
    project.fuzz(0, "").exits(0);
    assert_eq!((project.corpus(), &project.status()["edges"]), (corpus.clone(), &edges));
    assert_eq!(project.status()["executions"], 20_000 + corpus.len() + 1);
    project.shell("mv squall-out moved; rm target; squall run target -C moved --runs 1000").exits(0);
}

#[test]
fn a_rebuild_rechecks_the_findings() {
    let build = |project: Project, body: &str| {
        project.with_target(&format!(r#"HARNESS {{ {body} return 0; }}"#), "-fsanitize=fuzzer")
    };
    let project = build(Project::new(), r#"if (STARTS("boom")) abort();"#);
    project.seeds(&["boom"]).fuzz(0, "").exits(1);
    let id = project.finding()["id"].clone();
    let expect = |project: &Project, status, state: &str| {
        project.fuzz(0, "").exits(status);
        assert_eq!((&project.finding()["id"], text(&project.finding()["state"])), (&id, state));
        assert_eq!(std::fs::read_dir(project.path("squall-out/target/builds")).unwrap().count(), 1);
    };
    let project = build(project, "sink = 1;\nif (STARTS(\"boom\")) abort();");
    expect(&project, 1, "open");
    let project = build(project, "");
    expect(&project, 0, "fixed");
    let project = build(project, r#"if (STARTS("boom")) abort();"#);
    expect(&project, 1, "regressed");
}

#[test]
fn a_build_that_cannot_start_leaves_the_campaign_as_it_was() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.seeds(&["boom"]).fuzz(0, "").exits(1);
    let project =
        project.with_target("int LLVMFuzzerInitialize() { exit(9); } HARNESS { return 0; }", "-fsanitize=fuzzer");
    project.fuzz(0, "").exits(2).says("status 9");
    project.squall("replay").exits(1);
}

#[test]
fn a_campaign_holds_several_targets() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.seeds(&["boom"]).shell("cp target other").exits(0);
    project.fuzz(0, "").exits(1);
    project.fuzz(0, "-- ./other").exits(1);
    project.squall("run --runs 1000").exits(1).says("Fuzzing other").says("Fuzzing target");
    project.squall("run --runs 10 other").exits(1).never_says("Fuzzing target");
    assert_eq!(project.findings().len(), 2);
    assert_eq!(project.squall("status --json").json()["targets"].as_array().unwrap().len(), 2);
}

#[test]
fn findings_are_saved_as_it_runs_and_a_kill_leaves_nothing_behind() {
    for tier in ["namespaces", "landlock"] {
        let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
        let campaign = project.start(&format!("run -j 2 --sandbox {tier} -- ./target"));
        wait_until(|| {
            project.path("squall-out/target/findings.log").exists()
                && !project.findings().is_empty()
                && !project.corpus().is_empty()
        });
        project.fuzz(0, "").exits(2).says("another squall is running");
        let corpus = project.corpus();
        send(campaign.id(), SIGKILL);
        finish(campaign).exits(137);
        wait_until(|| project.target_processes().is_empty());
        project.fuzz(0, "").exits(1);
        assert!(corpus.iter().all(|input| project.corpus().contains(input)));
    }
}

#[test]
fn ctrl_c_stops_it_in_the_middle_of_a_run() {
    let project = Project::program("int main() { if (getchar() == 'z') for (;;) pause(); }");
    let campaign = project.seeds(&["z"]).start("run -j 1 -i seeds --timeout 1h -- ./target");
    wait_until(|| project.target_processes().len() == 3);
    send(campaign.id(), SIGINT);
    finish(campaign).exits(0);
    assert!(project.target_processes().is_empty());
}

#[test]
fn the_first_format_still_opens() {
    let project = Project::new();
    project.shell(&format!("cp -r {ROOT}/fuzzer/tests/formats/1/minimal squall-out")).exits(0);
    let finding = project.finding();
    assert_eq!((text(&finding["title"]), input_of(&finding)), ("abort in LLVMFuzzerTestOneInput", b"second".to_vec()));
    assert_eq!(finding["earlier_inputs"].as_array().unwrap().len(), 1);
    assert_eq!((&project.status()["executions"], &project.status()["corpus"]), (&2.into(), &1.into()));
    // The sample has no copy of its target, so it resumes as after a rebuild.
    let project = project.with_target(
        r#"HARNESS { static int armed; if (armed && STARTS("second")) abort(); armed |= STARTS("first"); return 0; }"#,
        "-fsanitize=fuzzer",
    );
    project.fuzz(0, "").exits(1);
    assert_eq!(project.finding()["id"], finding["id"]);
}
