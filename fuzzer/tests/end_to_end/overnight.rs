//! A campaign that is left alone: kills, damage, a full disk, and telling others how it goes.

use crate::support::*;
use nix::sys::signal::Signal::{SIGHUP, SIGKILL, SIGTERM};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::BTreeSet;

const BOOM: &str = r#"HARNESS { if (STARTS("boom")) abort(); if (STARTS("calm")) sink++; return 0; }"#;

/// `SQUALL_KILLS=200` makes it a measurement.
#[test]
fn a_kill_at_any_moment_loses_nothing_that_was_reported() {
    let project = Project::new();
    project.squall(&format!("cc -w -O1 -fsanitize=fuzzer {ROOT}/targets/demo/weather.c -o target")).exits(0);
    let (mut random, mut reported, mut corpus) = (StdRng::seed_from_u64(1), BTreeSet::new(), Vec::new());
    for kill in 0..std::env::var("SQUALL_KILLS").map_or(12, |kills| kills.parse().unwrap()) {
        // A young campaign writes the most.
        if kill % 6 == 0 {
            (_, reported, corpus) = (std::fs::remove_dir_all(project.path("squall-out")), BTreeSet::new(), Vec::new());
        }
        let tier = ["namespaces", "landlock"][kill % 2];
        let campaign = project.start(&format!("run -j 2 --sandbox {tier} -i {ROOT}/corpus/weather -- ./target"));
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..700)));
        send(campaign.id(), SIGKILL);
        let said = finish(campaign).exits(137).stderr;
        reported.extend(
            said.lines().filter_map(|line| Some(line.split_once("] New ")?.1.split([' ', ':']).nth(1)?.to_string())),
        );
        wait_until(|| project.target_processes().is_empty());
        let now = project.corpus();
        assert!(corpus.iter().all(|input| now.contains(input)));
        corpus = now;
        if !reported.is_empty() {
            let findings = project.findings();
            assert!(reported.iter().all(|id| findings.iter().any(|finding| finding["id"] == **id)));
            findings.iter().for_each(|finding| _ = input_of(finding));
        }
    }
    project.fuzz(0, "--fail-on none -- ./target").exits(0);
    project.shell("find squall-out -maxdepth 4 -name '.partial*' -not -path '*/builds/*' | wc -l").says("0\n");
}

#[test]
fn each_damaged_file_is_named_and_set_aside() {
    let project = Project::harness(BOOM);
    project.write("words", "\"calm\"").seeds(&["boom", "calm"]).fuzz(100, "--dict words").exits(1);
    let (id, corpus) = (project.finding()["id"].clone(), project.corpus());
    project.shell("cp -a squall-out whole").exits(0);
    for file in [
        "squall.json",
        "target/target.json",
        "target/tokens.json",
        "target/findings.log",
        "target/progress.log",
        "target/builds/*/twin/bin/target",
        "target/findings/*/????????????????*",
    ] {
        project
            .shell(&format!(
                "rm -r squall-out; cp -a whole squall-out; for file in squall-out/{file}; do echo junk >$file; done"
            ))
            .exits(0);
        project.squall("status").exits(0);
        project.squall("findings --json").exits(0);
        project.squall("run -j 1 --rng-seed 1 --runs 20000").exits(1).says("set aside");
        assert_eq!((&project.finding()["id"], input_of(&project.finding())), (&id, b"boom".into()), "{file}");
        assert!(corpus.iter().all(|input| project.corpus().contains(input)));
        project.squall("run -j 1 --runs 0").exits(1).never_says("set aside");
    }
}

#[test]
fn a_full_disk_pauses_it_until_there_is_room() {
    let project = Project::harness(BOOM);
    let script = "mount -t tmpfs -o size=64m none disk; squall run -j 1 -C disk/out -- ./target 2>log & \
        until grep -q 'New crash' log; do sleep 0.1; done; (while [ ! -e free ]; do cat /dev/zero >>disk/filler 2>/dev/null; sleep 0.05; done; rm disk/filler) & \
        until grep -q 'disk is full' log; do sleep 0.1; done; touch free; until grep -q 'room on the disk' log; do sleep 0.1; done; \
        kill %1; wait %1; echo status $?; squall findings -C disk/out";
    project.write("fill.sh", script).shell("mkdir disk; timeout -s KILL 100 unshare --map-root-user --mount --pid --kill-child --mount-proc bash fill.sh").says("status 1").says("abort in");
}

#[test]
fn term_and_hangup_stop_it_cleanly() {
    let project = Project::harness("HARNESS { return 0; }");
    for signal in [SIGTERM, SIGHUP] {
        let _ = std::fs::remove_file(project.path("squall-out/metrics.prom"));
        let campaign = project.start("run -j 1 -- ./target");
        wait_until(|| project.path("squall-out/metrics.prom").exists());
        // It listens on nothing, so two campaigns never meet.
        project.shell(&format!("ls -l /proc/{}/fd", campaign.id())).never_says("socket:");
        send(campaign.id(), signal);
        finish(campaign).exits(0).says("No findings");
        assert!(project.target_processes().is_empty());
    }
}

#[test]
fn it_tells_of_each_bug_once_and_stops_on_a_plateau() {
    let project = Project::harness(BOOM);
    project.seeds(&["boom!"]).shell("cp target 'a\"b'").exits(0);
    let run = |command| {
        project
            .squall(&format!(
                "run -j 1 -i seeds --until-plateau 1s --metrics m.prom --on-finding '{command}' -- './a\"b'"
            ))
            .exits(1)
    };
    run("cat >>told");
    run("cat >>told");
    let told: serde_json::Value = serde_json::from_str(&project.read("told")).unwrap();
    assert_eq!((&told["id"], input_of(&told)), (&project.finding()["id"], b"boom".into()));
    assert!(project.read("m.prom").contains("\nsquall_findings{target=\"a\\\"b\",state=\"open\"} 1\n"));
    project.squall("status").says("last new edge");
    project.shell("rm -r squall-out").exits(0);
    run("echo no mail; exit 3").says("exit status: 3: no mail").says("so the run ends");
    run("echo again >retried");
    assert_eq!(project.read("retried"), "again\n");
    project.write(text(&project.finding()["input"]), "calm").squall("replay").exits(2).says("is damaged");
}

#[test]
fn a_large_corpus_runs_beside_the_search_and_is_pruned() {
    let project = Project::harness(r#"HARNESS { if (size == 5 && STARTS("16999")) sink++; return 0; }"#);
    for input in (0..17_000).map(|number| number.to_string()) {
        project.write(format!("squall-out/target/corpus/{}", sha1_smol::Sha1::from(&input).hexdigest()), input);
    }
    let campaign = project
        .write("squall-out/squall.json", r#"{"format": 1}"#)
        .write("squall-out/target/corpus/mine", "0")
        .start("run -j 1 -- ./target");
    wait_until(|| project.path("squall-out/target/superseded").exists() && number(&project.status()["corpus"]) < 100.0);
    send(campaign.id(), SIGTERM);
    finish(campaign).exits(0);
    assert!(project.corpus().contains(&b"16999".into()) && project.path("squall-out/target/corpus/mine").exists());
}

#[test]
fn long_logs_are_compacted_and_lose_no_finding() {
    let project = Project::harness(BOOM);
    project.seeds(&["boom"]).fuzz(0, "").exits(1);
    project.shell("cd squall-out/target; for log in findings.log progress.log; do yes \"$(tail -n 1 $log)\" | head -n 60000 >more; cat more >>$log; done").exits(0);
    let before = (project.finding()["id"].clone(), number(&project.status()["executions"]));
    project.fuzz(1000, "").exits(1);
    assert!(project.finding()["id"] == before.0 && number(&project.status()["executions"]) > before.1);
    assert!(
        ["findings", "progress"].iter().all(|log| project.read(format!("squall-out/target/{log}.log")).len() < 1 << 20)
    );
}
