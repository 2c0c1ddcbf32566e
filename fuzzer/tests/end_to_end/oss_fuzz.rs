//! Scripts and sources that were written for OSS-Fuzz, libFuzzer or AFL++.

use crate::support::*;

const HARNESS: &str = r#"HARNESS {
    if (STARTS("deep") && size > 4) sink = data[4] == '!' ? 1 : 2;
    if (STARTS("over")) return data[size];
    if (STARTS("stop")) abort();
    if (STARTS("spin")) for (;;) sink++;
    return 0; }"#;

#[test]
fn an_oss_fuzz_script_builds_and_its_files_are_picked_up() {
    let project = Project::new();
    let source = "HARNESS { if (size > 9) abort(); return STARTS(\"zipped\") ? data[size] : 0; }";
    project.source("wind-1.2/fuzz/wind.c", source).write("wind-1.2/seeds/one", "zipped");
    project.write(
        "wind-1.2/fuzz/build.sh",
        r#"#!/bin/bash -eu
        $CC $CFLAGS -w -c "$SRC/wind/fuzz/wind.c" -o "$WORK/wind.o"
        $CXX $CXXFLAGS "$WORK/wind.o" $LIB_FUZZING_ENGINE -o "$OUT/new"
        $CXX $CXXFLAGS "$WORK/wind.o" -lFuzzingEngine -o old && cp "$SRC/wind/old" "$OUT"
        python3 -m zipfile -c "$OUT/new_seed_corpus.zip" $(find "$SRC/wind" -name one)
        mkdir build
        cp "$SRC/words.dict" "$OUT"
        printf '\xef\xbb\xbf[LibFuzzer]\r\nmax_len = 9\r\ndict = words.dict\r\n[asan]\r\ntimeout = x\r\n' >"$OUT/new.options""#,
    );
    project.write("wind-1.2/fuzz/words.dict", "\"token\"");
    project
        .shell("cd wind-1.2; chmod +x fuzz/build.sh; squall build -- bash -eu fuzz/build.sh; squall build -- fuzz/build.sh; test ! -e build")
        .exits(0)
        .says("./squall-build/out/new")
        .says("./squall-build/out/old");
    let run = |arguments| project.fuzz(3000, &format!("{arguments} -- wind-1.2/squall-build/out/new"));
    project.fuzz(0, "-- wind-1.2/squall-build/out/new").exits(1);
    run("").exits(1).says("using new.options, words.dict, new_seed_corpus.zip");
    assert_eq!(project.titles(), ["heap-buffer-overflow in LLVMFuzzerTestOneInput"]);
    assert!(project.read("squall-out/new/tokens.json").contains("116,111,107"));
    run("--max-len 99").exits(1).says("abort");
    project.write("wind-1.2/squall-build/out/new_seed_corpus.zip", "no archive");
    run("").exits(2).says("cannot unpack");
    project.shell("squall build -- sh -c 'test -z \"${SRC-}${CFLAGS-}\"'").exits(0);
}

#[test]
fn a_harness_takes_libfuzzers_flags() {
    let project = Project::harness(HARNESS);
    let names = |folder: &str| project.shell(&format!("ls {folder}")).stdout;
    project.write("corpus/a", "dee").write("more/b", "deep!").write("more/c", "deep!!").write("more/d", "dee");
    project
        .shell("./target -runs=0 -print_final_stats=1 -odd=1 corpus")
        .exits(0)
        .says("-odd is ignored")
        .never_says("print_final");
    project.shell("./target -merge=1 corpus more").exits(0).says("Added 1 new file");
    assert_eq!(project.files("corpus"), [&b"dee"[..], b"deep!"]);
    project.shell("mkdir short; ./target -runs=5000 -max_len=3 -seed=1 short more").exits(0);
    assert!(!project.files("short").is_empty() && project.files("short").iter().all(|input| input.len() <= 3));
    for (input, status, artifact) in [("over", 1, "crash-"), ("stop", 77, "crash-"), ("spin", 70, "timeout-")] {
        project.write(format!("{input}/seed"), input);
        project
            .shell(&format!("./target -runs=0 -timeout=1 -artifact_prefix=found/{input}- {input}"))
            .exits(status)
            .says("Test unit written to found/");
        assert!(names("found").contains(&format!("{input}-{artifact}")));
    }
    assert_eq!(project.files("found"), [b"over", b"spin", b"stop"]);
    project.shell("./target -help=1").exits(0).says("-max_total_time");
    project.shell("./target -runs=many").exits(1).says("-runs has to be a number");
    project.shell("PATH= ./target corpus").exits(2).says("needs `squall` on the path");
    project.shell("PATH= ./target -runs=0 corpus").exits(0).says("Running corpus/a");
    assert!(!project.path("squall-out").exists());
}

#[test]
fn undefined_behaviour_fails_a_libfuzzer_run_only_where_that_was_asked_for() {
    for (flag, variable, status) in
        [("", "", 0), ("-fno-sanitize-recover=all", "", 1), ("", "UBSAN_OPTIONS=halt_on_error=1", 1)]
    {
        let project = Project::new()
            .with_target("HARNESS { sink = 1u << size; return 0; }", &format!("-fsanitize=fuzzer {flag}"));
        project
            .seeds(&[&"x".repeat(40)])
            .shell(&format!("{variable} ./target -runs=0 -artifact_prefix=found/ seeds"))
            .exits(status);
        assert_eq!(project.files("found").len(), status as usize);
    }
}

#[test]
fn afls_persistent_mode_builds_and_is_rewound() {
    let source = r#"__AFL_FUZZ_INIT();
        int main() {
        #ifdef __AFL_HAVE_MANUAL_CONTROL
            __AFL_INIT();
        #endif
            unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
            while (__AFL_LOOP(10000)) { int size = __AFL_FUZZ_TESTCASE_LEN; if (STARTS("boom") && __AFL_FUZZ_TESTCASE_LEN > 4) abort(); }
        }"#;
    for compiler in ["cc", "c++ -x c++"] {
        let project = Project::new();
        project.source("target.c", source).squall(&format!("{compiler} -w target.c -o target")).exits(0);
        project.fuzz(20_000, "").exits(1).says("rewind mode");
        assert_eq!(input_of(&project.finding()), b"boom0");
    }
}

#[test]
fn allow_and_deny_lists_choose_what_is_instrumented() {
    let edges = |list: &str, flag: &str| {
        let project = Project::new();
        project.write("list", list);
        let source =
            "void wanted(int a) { if (a) sink++; }\nvoid other(int a) { if (a > 1) sink++; if (a > 2) sink--; }
            HARNESS { wanted(size), other(size); return 0; }";
        let project = project.with_target(source, &format!("-fsanitize=fuzzer {flag}"));
        project.fuzz(10, "").exits(0);
        number(&project.status()["total_edges"])
    };
    let all = edges("", "");
    let allowed = edges("src:*\nfun:wanted\n", "-fsanitize-coverage-allowlist=list");
    let denied = edges("fun:wanted\n", "-fsanitize-coverage-ignorelist=list");
    assert!(allowed > 0.0 && allowed + denied == all, "{allowed} {denied} {all}");
}
