//! Minimising, importing and exporting a corpus.

use crate::support::*;
use nix::sys::signal::Signal;

const LETTERS: &str = r#"HARNESS {
    if (memchr(data, 'a', size)) sink = 1;
    if (memchr(data, 'b', size)) sink = 2;
    if (memchr(data, 'c', size)) sink = 3;
    if (STARTS("boom")) abort();
    return 0;
}"#;

#[test]
fn minimising_loses_no_edge_and_none_of_the_users_files() {
    let project = Project::harness(LETTERS);
    project.seeds(&["a", "b", "c", "ab", "abc", "abcd", "boom", "boor", "x"]);
    project.squall("corpus minimize seeds --to few -- ./target").exits(0).says("1 input failed");
    assert_eq!(project.files("seeds").len(), 9);
    assert!(project.files("few").len() <= 3, "{:?}", project.files("few"));
    let edges = |seeds: &str, campaign: &str| {
        project.squall(&format!("run -j 1 --runs 0 -i {seeds} -C {campaign} -- ./target"));
        project.squall(&format!("status --json -C {campaign}")).json()["edges"].take()
    };
    let all = edges("seeds", "squall-out");
    assert_eq!(edges("few", "few-out"), all);

    project.squall("corpus import seeds").exits(0);
    let before = project.write("squall-out/target/corpus/mine.txt", "abcde").corpus();
    project.squall("corpus minimize").exits(0);
    assert!(project.corpus().len() <= 5 && project.read("squall-out/target/corpus/mine.txt") == "abcde");
    let mut after = [project.corpus(), project.files("squall-out/target/retired")].concat();
    after.sort();
    assert_eq!(after, before);
    project.squall("corpus export --to copy").exits(0);
    assert_eq!(project.files("copy"), project.corpus());
    assert_eq!(edges("copy", "copy-out"), all);
}

#[test]
fn a_live_campaign_takes_inputs_and_marks() {
    let project = Project::harness(
        "HARNESS { uint64_t hash = 5381; for (size_t at = 0; at < size; at++) hash = (hash * 33 ^ data[at]) * 0x9e3779b97f4a7c15;
        static volatile uint64_t wanted; if (!wanted) { wanted = 5381; for (const char *p = \"open sesame\"; *p; p++) wanted = (wanted * 33 ^ *p) * 0x9e3779b97f4a7c15; }
        if (hash == wanted) abort();
        return 0; }",
    );
    let running = project.start("run -j 1 -- ./target");
    wait_until(|| project.path("squall-out/target/progress.log").exists());
    project.write("key", "open sesame").squall("corpus import key").exits(0).says("Added 1 input");
    wait_until(|| !project.findings().is_empty());
    project.squall(&format!("mark {} known", text(&project.finding()["id"]))).exits(0);
    wait_until(|| project.finding()["state"] == "known");
    project.squall("corpus minimize").exits(2).says("another squall is running");
    send(running.id(), Signal::SIGINT);
    finish(running).exits(0);
    project.squall("watch").exits(0).says("abort in LLVMFuzzerTestOneInput").says("target: ");
}
