//! `squall.toml`, `squall init` and `--baseline`: a project's own set-up, and CI.

use crate::support::*;

const TWO_BUGS: &str = r#"static void old(void) { abort(); }
    static void new(void) { abort(); }
    HARNESS { if (STARTS("old")) old();
    #ifndef OLDER
    if (STARTS("new")) new();
    #endif
    return 0; }"#;

#[test]
fn init_writes_what_run_alone_needs_and_overwrites_nothing() {
    for (marker, harness) in
        [("a.c", "fuzz/harness.c"), ("src/a.cpp", "fuzz/harness.cc"), ("Cargo.toml", "fuzz/fuzz_targets/harness.rs")]
    {
        let project = Project::new();
        project.write("src/lib.rs", "").write(marker, "[package]\nname = 'wind'\nedition = '2021'");
        project.squall("init").exits(0).says(harness);
        project.squall("run -j 1 --runs 100").exits(0).says("Fuzzing harness in harness mode");
        project.squall("init").exits(2).says("exists already");
        project.write(harness, "mine").shell("rm squall.toml; squall init").exits(0);
        assert_eq!(project.read(harness), "mine");
    }
}

#[test]
fn the_settings_hold_targets_options_and_known_findings_and_flags_override_them() {
    let project = Project::new();
    project
        .source("target.c", TWO_BUGS)
        .source("tool.c", "int main() { *(char *)malloc(1) = 1; }")
        .seeds(&["old", "new"]);
    let settings = "\u{feff}build = 'cc -w -fsanitize=fuzzer target.c -o target && cc -w tool.c -o tool'\r\njobs = 1\r\n\r\n\
        [targets.parser]\r\ncommand = ['./target']\r\nseeds = ['seeds']\r\ntimeout = 2\r\n\
        [targets.tool]\r\ncommand = ['./tool', '@@']\r\nfaults = ['Memory']\r\nmode = 'fork'\r\nmax-len = '1K'\r\n";
    project.write("squall.toml", settings);
    project
        .squall("run tool --runs 50 --faults none --mode rewind")
        .exits(0)
        .says("tool in rewind mode")
        .never_says("target in");
    project.squall("run --runs 5000").exits(1).says("tool in fork mode");
    assert_eq!(project.titles(), ["abort in new", "abort in old", "null-dereference in main"]);
    assert!(project.read("squall-out/target/target.json").contains("\"timeout_ms\":2000"));
    let known = project
        .findings()
        .iter()
        .map(|finding| format!("'{:.6}' = 'reported'\n", text(&finding["id"])))
        .collect::<String>();
    project.write("squall.toml", format!("{settings}[known]\n{known}")).shell("rm -r squall-out").exits(0);
    project.squall("run --runs 5000 --until-finding").exits(0);
    assert!(project.findings().iter().all(|finding| finding["state"] == "known" && finding["note"] == "reported"));
    project.squall("run --runs 10 --fail-on all").exits(1);
}

#[test]
fn bad_settings_are_named_with_their_line() {
    let project = Project::new();
    for (settings, complaint) in [
        ("\n[targets.a]\ntimout = 1", "line 3: there is no key `timout` here. The nearest is `timeout`"),
        ("Jobs = 2", "line 1: there is no key `Jobs` here. The nearest is `jobs`"),
        ("[targets.a]\nmemory = 5", "line 2: the least is 8M"),
        ("[targets.a]\nfaults = ['power']", "expected one of memory, disk"),
        ("time = ", "line 1"),
        ("[targets.a]", "has no command"),
        ("build = 'false'\n[targets.a]", "the build failed"),
    ] {
        project.write("squall.toml", settings).squall("run").exits(2).says(complaint);
    }
    assert!(!project.path("squall-out").exists());
}

#[test]
fn a_finding_that_the_baseline_has_too_is_not_new() {
    let project = Project::harness(TWO_BUGS);
    project.squall("cc -w -DOLDER -fsanitize=fuzzer target.c -o older").exits(0);
    project.seeds(&["old"]).fuzz(0, "--baseline older").exits(0).says("The baseline has it too").says("abort in old");
    project.fuzz(100_000, "--baseline older --until-finding").exits(1).says("New crash");
    assert_eq!(project.titles(), ["abort in new", "abort in old"]);
    project.fuzz(0, "--baseline target").exits(0);
    project.fuzz(0, "--baseline missing").exits(2).says("cannot start the baseline");
}

#[test]
fn a_baseline_that_cannot_show_a_bug_is_named() {
    let project =
        Project::program("int main() { READ(stdin); sink = ((volatile char *)malloc(2))[size > 1 ? 2 : 0]; }");
    project.shell("gcc -w target.c -o plain").exits(0);
    project
        .seeds(&["long"])
        .fuzz(0, "--baseline plain")
        .exits(1)
        .says("the baseline cannot be tested for it, because it takes a sanitizer");
}

#[test]
fn a_program_that_squall_did_not_build_is_fuzzed_blind() {
    let project = Project::new();
    project.source("target.c", "int main() { READ(stdin); if (size > 40 && data[0] == 'k') abort(); }");
    project.shell("gcc -g target.c -o target").exits(0);
    project.seeds(&["k is where it starts, and only the size"]).fuzz(500, "").exits(1).says("fuzzed blind");
    let finding = project.finding();
    assert_eq!((text(&finding["title"]), input_of(&finding).len()), ("abort in main", 41));
    assert_eq!(project.corpus().len(), 1);
    project.fuzz(1, "--faults all").exits(2).says("faults need a target that Squall has built");
}

#[test]
fn a_build_of_several_lines_may_have_windows_line_ends_and_the_target_gets_no_backtrace() {
    let mut project = Project::new();
    project.environment.push(("RUST_BACKTRACE", "1".into()));
    project.source("target.c", r#"int main() { if (strcmp(getenv("RUST_BACKTRACE"), "0")) abort(); }"#);
    let settings = "build = '''\n$CC -w target.c -o target\ntrue\n'''\n[targets.target]\ncommand = ['./target']\n";
    project.write("squall.toml", settings.replace('\n', "\r\n")).squall("run -j 1 --runs 0").exits(0);
}
