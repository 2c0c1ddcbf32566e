//! Programs that AFL++ has built, and campaigns beside its own.

use crate::support::*;

/// Each byte opens an edge, so only coverage leads to the end.
const STEPS: &str = "static void parse(const uint8_t *data, size_t size) {
    if (size > 3 && data[0] == 'g') if (sink++, data[1] == 'a') if (sink++, data[2] == 'l') *(volatile int *)0 = 1;
    if (size == 8 && *(uint64_t *)data * 3 == 0x3736353433323130 * 3) for (;;) sink++; }";

#[test]
fn its_binaries_run_through_their_fork_server_in_each_mode() {
    let persistent = "__AFL_FUZZ_INIT(); int main() { __AFL_INIT(); uint8_t *data = __AFL_FUZZ_TESTCASE_BUF;
        while (__AFL_LOOP(1000)) parse(data, __AFL_FUZZ_TESTCASE_LEN); }";
    for (main, flags, arguments, seed) in [
        ("int main() { READ(stdin); parse(data, size); }", "", "", "gal"),
        (
            "int main(int count, char **words) { FILE *file = fopen(words[1], \"r\"); READ(file); parse(data, size); }",
            "",
            "@@",
            "gal",
        ),
        (persistent, "", "", "none"),
        ("HARNESS { parse(data, size); return 0; }", "-fsanitize=fuzzer", "", "none"),
    ] {
        let project = Project::new();
        project.source("target.c", &format!("{STEPS}\n{main}")).seeds(&[seed]);
        project.shell(&format!("AFL_DONT_OPTIMIZE=1 afl-clang-fast -g -w {flags} target.c -o target")).exits(0);
        project.fuzz(1_000_000, &format!("--until-finding -- ./target {arguments}")).exits(1).never_says("blind");
        // The fork server has to come back after a run that was stopped.
        project
            .seeds(&["01234567", "gal-", "calm"])
            .fuzz(0, &format!("--timeout 200ms -- ./target {arguments}"))
            .never_says("killed");
        assert_eq!(project.titles(), ["hang in parse", "null-dereference in parse"], "{main}");
        assert!(number(&project.status()["edges"]) > 3.0);
    }
}

#[test]
fn inputs_go_both_ways_while_both_run() {
    let project = Project::harness(r#"HARNESS { if (STARTS("ours")) sink++; return 0; }"#);
    let squall = project.start("run -j 1 --sync out --until-finding -- ./target");
    let queue = || std::fs::read_dir(project.path("out/squall/queue")).into_iter().flatten().flatten();
    wait_until(|| queue().any(|file| std::fs::read(file.path()).is_ok_and(|input| input.starts_with(b"ours"))));
    assert!(queue().any(|file| file.file_name().as_encoded_bytes().starts_with(b"id:000000,")));
    project.squall("triage -C sorted out -- ./target").exits(2).says("no files to triage");
    send(squall.id(), nix::sys::signal::Signal::SIGINT);
    finish(squall).exits(0);
    // Nothing guides a search to this one.
    let source =
        "HARNESS { uint64_t hash = 1; for (size_t at = 0; at < size; at++) hash = hash * 0x100000001b3 ^ data[at];
        uint64_t wanted = 1; for (int at = 0; at < 12; at++) wanted = wanted * 0x100000001b3 ^ 'a' + at * at % 7;
        return *(volatile int *)((uintptr_t)&sink * !!(hash - wanted)) * 0; }";
    let project = Project::new().with_target(source, "-O2 -fsanitize=fuzzer");
    let squall = project.start("run -j 1 --sync out --until-finding -- ./target");
    wait_until(|| project.path("out/squall/queue").exists());
    project.write("out/main/queue/id:000000,orig:seed", Vec::from_iter((0..12u8).map(|at| b'a' + at * at % 7)));
    finish(squall).exits(1).says("null-dereference");
}
