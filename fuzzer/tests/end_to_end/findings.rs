//! What becomes a finding, what does not, and how findings are shown.

use crate::support::*;
use serde_json::json;

const BUGS: &str = r#"void release(char *block) { free(block); }
    void use_after_free(void) { char *block = malloc(8); release(block); *(volatile char *)block = 1; }
    void leaks(void) { sink = (intptr_t)malloc(24) & 1; }
    void spins(void) { for (;;) sink += strlen(getenv("PATH")); }
    void hoards(void) { for (;;) memset(malloc(1 << 20), 1, 1 << 20); }
    void overflows(int value) { sink = value + 0x7fffffff; }
    void asserts(size_t size) { assert(size == 0); }
    void pong(void); void ping(void) { pong(); sink++; } void pong(void) { ping(); sink++; }
    void jumps(void) { void (*volatile nowhere)(void) = 0; nowhere(); }
    HARNESS {
        if (STARTS("free")) use_after_free();
        if (STARTS("leak")) leaks();
        if (STARTS("spin")) spins();
        if (STARTS("hoard")) hoards();
        if (STARTS("signed")) overflows(size);
        if (STARTS("assert")) fputs("\033[2Jchecking\n", stderr), asserts(size);
        if (STARTS("recurse")) ping();
        if (STARTS("jump")) jumps();
        return 0;
    }"#;

#[test]
fn each_kind_is_found_grouped_and_replayed() {
    let project = Project::harness(BUGS);
    let seeds = ["free", "leak", "spin", "hoard", "signed", "assert", "recurse", "jump"]
        .map(|seed| [format!("{seed} again"), seed.into()]);
    project.seeds(&seeds.iter().flatten().map(String::as_str).collect::<Vec<_>>());
    project.fuzz(0, "--timeout 300ms --memory 128M").exits(1);
    let mut found: Vec<_> = project
        .findings()
        .iter()
        .map(|finding| format!("{}: {}", text(&finding["kind"]), text(&finding["title"])))
        .collect();
    found.sort();
    let expected = [
        "crash: assertion-failure in asserts",
        "crash: heap-use-after-free in use_after_free",
        "crash: null-dereference in jumps",
        "crash: stack-overflow in ping",
        "hang: hang in spins",
        "leak: memory-leak in leaks",
        "out-of-memory: out-of-memory in hoards",
        "undefined: signed-integer-overflow in overflows",
    ];
    assert_eq!(found, expected);
    let verdicts = project.squall("replay --json").exits(1).json();
    assert!(verdicts.as_array().unwrap().iter().all(|verdict| verdict["verdict"] == "same"), "{verdicts:#}");
}

#[test]
fn json_and_show_tell_the_whole_story() {
    let project = Project::harness(BUGS);
    project.seeds(&["free"]).fuzz(0, "").exits(1);
    let finding = project.finding();
    let file = project.path("target.c");
    assert_eq!(finding["frames"][0], json!({"function": "use_after_free", "file": file, "line": 2}));
    assert_eq!(finding["frames"][1]["line"], 11);
    for (field, value) in [
        ("target", json!("target")),
        ("state", json!("open")),
        ("severity", json!("high")),
        ("faults", json!([])),
        ("reproducible", json!(true)),
    ] {
        assert_eq!(finding[field], value);
    }
    assert!(humantime::parse_rfc3339(text(&finding["first_seen"])).is_ok() && finding["last_seen"].is_string());
    assert_eq!(input_of(&finding), b"free");
    let id = text(&finding["id"]);
    project
        .squall(&format!("show {}", &id[..4]))
        .exits(0)
        .says("WRITE of size 1")
        .says("freed at:\n    #0 release")
        .says("  | free");
    assert_eq!(project.squall(&format!("show --json {id}")).exits(0).json()["id"], id);
    project.squall("findings --since 1h").exits(0).says(id);
    let status = project.squall("status --json").exits(0).json();
    assert_eq!((&status["findings"], &status["corpus"]), (&json!(1), &json!(project.corpus().len())));
    project.squall("status").exits(0).says("1 open");
}

#[test]
fn a_targets_output_cannot_draw_on_the_terminal() {
    let project = Project::harness(BUGS);
    project.seeds(&["assert"]).fuzz(0, "").exits(1);
    project
        .squall(&format!("show {}", text(&project.finding()["id"])))
        .says("[2Jchecking")
        .says("size == 0")
        .never_says("\x1b");
}

#[test]
fn undefined_behaviour_fails_the_run_only_when_asked() {
    let project = Project::harness(BUGS);
    project.seeds(&["signed"]).fuzz(0, "").exits(0);
    project.fuzz(0, "--fail-on undefined").exits(1);
    project.squall("replay").exits(0).says("still fails");
    project.squall(&format!("replay {}", text(&project.finding()["id"]))).exits(1);
}

#[test]
fn two_bugs_in_one_function_are_two_findings() {
    let project = Project::harness("HARNESS {\nif (STARTS(\"a\")) abort();\nif (STARTS(\"b\")) abort();\nreturn 0; }");
    project.seeds(&["a", "b", "aa", "bb"]).fuzz(0, "").exits(1);
    assert_eq!(project.findings().len(), 2);
}

#[test]
fn heap_corruption_is_blamed_on_the_input_that_causes_it() {
    let project = Project::harness(
        "void corrupt(size_t size) { char *block = malloc(24); memset(block, 0x41, size); free(block); }
        HARNESS { corrupt(size % 64); free(malloc(size * 9 + 2000)); return 0; }",
    );
    project.fuzz(20_000, "").exits(1);
    assert_eq!(project.titles(), ["heap-buffer-overflow in corrupt"]);
}

#[test]
fn what_only_the_sanitizers_limits_cause_is_no_finding() {
    let project = Project::new();
    project.source(
        "target.cc",
        r#"#include <new>
        int descend(int depth) { char a[1], b[1], c[1], d[1], e[1], f[1]; sink = (long)a ^ (long)b ^ (long)c ^ (long)d ^ (long)e ^ (long)f; return depth ? descend(depth - 1) + 1 : 0; }
        extern "C" int LLVMFuzzerInitialize(int *, char ***) { sink = (intptr_t)malloc(77) & 1; return 0; }
        extern "C" HARNESS {
            static char *cache;
            if (STARTS("malloc")) free(malloc((size_t)size << 45));
            if (STARTS("new")) try { delete[] new char[(size_t)size << 45]; } catch (std::bad_alloc &) {}
            if (STARTS("untouched")) { char *block = (char *)malloc(300 << 20); *block = 1; free(block); }
            if (STARTS("deep")) descend(100000);
            if (STARTS("cache") && !cache) cache = (char *)malloc(5);
            return 0;
        }"#,
    );
    project.squall("c++ -w -fsanitize=fuzzer target.cc -o target").exits(0);
    project
        .seeds(&["malloc", "new", "untouched", "deep", "cache"])
        .fuzz(0, "--memory 200M")
        .exits(0)
        .never_says("Note");
    assert_eq!(project.titles(), [""; 0]);
}

#[test]
fn a_programs_exit_status_and_leftover_memory_are_no_findings() {
    let project =
        Project::program("int main() { READ(stdin); sink = (intptr_t)malloc(9) & 1; return size ? data[0] : 1; }");
    project.fuzz(300, "").exits(0);
    assert_eq!(project.status()["mode"], "rewind");
}

#[test]
fn a_brief_peak_of_memory_is_caught() {
    let body = r#"if (STARTS("peak")) { char *block = malloc(40 << 20); memset(block, 1, 40 << 20); free(block); } return 0; }"#;
    for project in [
        Project::harness(&format!("HARNESS {{ {body}")),
        Project::program(&format!("int main() {{ READ(stdin); {body}")),
    ] {
        project.seeds(&["calm", "peak", "still"]).fuzz(0, "--memory 32M --timeout 20s").exits(1);
        assert_eq!(
            (&project.finding()["kind"], input_of(&project.finding())),
            (&json!("out-of-memory"), b"peak".to_vec())
        );
    }
}

#[test]
fn replay_tries_files_and_other_builds_and_remembers_nothing() {
    let project = Project::harness(BUGS);
    project.seeds(&["free", "fine"]).fuzz(0, "").exits(1);
    project.squall("replay seeds/1").exits(0).says("passes");
    project.squall("replay seeds").exits(1).says("seeds/0: fails: heap-use-after-free");
    project.squall("replay -C nowhere seeds/0 -- ./target").exits(1);
    let project = project.with_target("HARNESS { return 0; }", "-fsanitize=fuzzer");
    project.squall("replay -- ./target").exits(0).says("fixed");
    project.squall("replay").exits(1);
    assert_eq!(project.finding()["state"], "open");
}

#[test]
fn the_demo_finds_bugs_of_several_kinds() {
    let project = Project::new();
    project.squall("demo -j 1 --rng-seed 1 --runs 300000").exits(1).says("See one with");
    let kinds: std::collections::HashSet<_> =
        project.findings().iter().map(|finding| finding["kind"].to_string()).collect();
    assert!(kinds.len() >= 3, "{kinds:?}");
    project.squall("findings").says("null-dereference in add_sensor").says("after a fault in malloc");
}

#[test]
fn a_known_hang_hides_no_other_bug() {
    let project = Project::harness(
        r#"HARNESS { char text[16] = ""; memcpy(text, data, size < 15 ? size : 15);
            if (!strcmp(text, "go round")) for (;;) sink++;
            if (!strcmp(text, "eat it")) for (;;) memset(malloc(1 << 20), 1, 1 << 20);
            return 0; }"#,
    );
    project.seeds(&["go round", "other"]).fuzz(500, "--timeout 200ms --memory 128M").exits(1);
    assert_eq!(project.titles(), ["hang in LLVMFuzzerTestOneInput", "out-of-memory in LLVMFuzzerTestOneInput"]);
}

#[test]
fn a_crash_that_never_repeats_is_kept_but_is_no_finding() {
    let project = Project::new();
    let source = format!(
        r#"HARNESS {{ if (STARTS("once") && mkdir("{}", 0700) == 0) abort(); return 0; }}"#,
        project.path("flag").display()
    );
    let project = project.with_target(&source, "-fsanitize=fuzzer");
    project.seeds(&["once"]).fuzz(0, "--no-sandbox").exits(0).says("never did again");
    assert_eq!(project.files("squall-out/target/unconfirmed"), [b"once"]);
}
