//! What goes wrong for people before the first input runs.

use crate::support::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const MAGIC: &str = r#"HARNESS { if (STARTS("magic word")) abort(); return 0; }"#;

#[test]
fn starts_with_no_seeds() {
    let project = Project::harness(MAGIC);
    project.fuzz(50_000, "--until-finding").exits(1);
    assert!(input_of(&project.finding()).starts_with(b"magic word"));
}

#[test]
fn reads_nested_and_empty_seeds_and_names_those_it_skips() {
    let project = Project::harness(MAGIC);
    project.write("seeds/empty", "").write("seeds/huge", vec![0; 2 << 20]).write("seeds/a/b/c/deep", "magic word");
    project.shell("mkfifo seeds/pipe; ln -s .. seeds/a/loop").exits(0);
    project
        .fuzz(0, "")
        .exits(1)
        .says("seeds/huge: its 2.0 MiB is over --max-len")
        .says("seeds/pipe: it is not a regular file");
}

#[test]
fn goes_on_when_every_seed_and_the_empty_input_crash() {
    let project = Project::harness(
        r#"void shallow(void) { abort(); }
        void deep(void) { abort(); }
        HARNESS { if (!STARTS("head")) shallow(); if (STARTS("head and tail")) deep(); return 0; }"#,
    );
    project.seeds(&["", "some seed that crashes", "another one"]).fuzz(3000, "").exits(1);
    assert_eq!(project.titles(), ["abort in deep", "abort in shallow"]);
}

#[test]
fn a_slow_set_up_is_no_hang_and_is_paid_once() {
    for set_up in ["int LLVMFuzzerInitialize(void) { set_up(); return 0; } HARNESS {", "HARNESS { set_up();"] {
        let project = Project::new();
        let log = project.path("log").display().to_string();
        let source = format!(
            r#"void set_up(void) {{
                static int done;
                if (done++) return;
                usleep(1200000);
                write(open("{log}", O_WRONLY | O_APPEND | O_CREAT, 0600), "x", 1);
            }}
            {set_up} if (size && data[0] % 8 == 3) abort(); return 0; }}"#
        );
        let project = project.with_target(&source, "-fsanitize=fuzzer");
        project.fuzz(5000, "--timeout 300ms --no-sandbox").exits(1);
        let finding = project.finding();
        assert!(finding["kind"] == "crash" && number(&finding["count"]) > 20.0, "{finding}");
        // Once in each variant, and once more to find out that the first call is slow.
        assert!(project.read("log").len() <= 3);
    }
}

#[test]
fn needs_no_core_dumps_whatever_the_pattern() {
    let project = Project::harness(
        r#"#include <sys/resource.h>
        HARNESS { struct rlimit core; getrlimit(RLIMIT_CORE, &core); if (core.rlim_cur == 1) abort(); return 0; }"#,
    );
    // The kernel pipes a core to its helper at any limit but 1.
    project.shell("ulimit -c $(ulimit -Hc); squall run -j 1 --runs 1 -- ./target").exits(1);
}

#[test]
fn sizes_itself_by_the_cores_that_it_may_use() {
    let project = Project::harness(MAGIC);
    project
        .shell(
            "taskset -c $(grep -oP 'Cpus_allowed_list:\\s+\\K\\d+' /proc/self/status) squall run --runs 0 -- ./target",
        )
        .exits(0);
    assert_eq!(project.status()["workers"], 1);
    project.squall("run --runs 0").exits(0);
    assert_eq!(project.status()["workers"], std::thread::available_parallelism().unwrap().get());
}

#[test]
fn counts_a_million_edges() {
    let project = Project::new();
    // Compiling a million branches takes minutes, so the counters before the harness's own are padding.
    project.write("padding.s", ".section __sancov_cntrs,\"awR\"\n.zero 1100000\n.section .note.GNU-stack,\"\"\n");
    project.source("target.c", MAGIC).squall("cc -fsanitize=fuzzer padding.s target.c -o target").exits(0);
    project.fuzz(20_000, "--until-finding").exits(1);
    assert!(number(&project.status()["total_edges"]) > 1e6 && number(&project.status()["edges"]) > 1.0);
}

#[test]
fn counts_and_sanitizes_shared_libraries_and_plug_ins() {
    let project = Project::new();
    let part = |name, magic| {
        format!(r#"int {name}(const uint8_t *data, size_t size) {{ return STARTS("{magic}") ? data[size] : 0; }}"#)
    };
    project.source("library.c", &part("in_library", "library")).source("plugin.c", &part("in_plugin", "plug-in"));
    let plugin = project.path("build/plugin.so").display().to_string();
    project.source(
        "target.c",
        &format!(
            r#"int in_library(const uint8_t *, size_t);
            HARNESS {{
                void *plugin = dlopen("{plugin}", RTLD_NOW);
                sink = in_library(data, size) + ((int (*)(const uint8_t *, size_t))dlsym(plugin, "in_plugin"))(data, size);
                dlclose(plugin);
                return 0;
            }}"#
        ),
    );
    project.shell(
        "mkdir build; for name in library plugin; do squall cc -shared -fPIC -Wl,-z,defs $name.c -o build/$name.so; done
        squall cc -fsanitize=fuzzer target.c build/library.so -o target",
    ).exits(0);
    project.fuzz(3000, "").exits(1);
    assert_eq!(project.titles(), ["heap-buffer-overflow in in_library", "heap-buffer-overflow in in_plugin"]);
    for magic in [b"library", b"plug-in"] {
        assert!(project.corpus().iter().any(|input| input.starts_with(magic)));
    }
    project.shell("rm -r build target").exits(0);
    assert_eq!(project.squall("replay").exits(1).stdout.matches("still fails").count(), 2);
}

#[test]
fn says_when_the_target_never_reads_its_input() {
    let project =
        Project::program(r#"int main(int argc, char **argv) { if (argc > 1) { READ(fopen(argv[1], "r")); } }"#);
    for tier in ["namespaces", "landlock"] {
        project.fuzz(10, &format!("--sandbox {tier}")).exits(0).says("never reads its input").says("put @@");
    }
    project.fuzz(10, "-- ./target @@").exits(0).never_says("never reads");
    let project = Project::program("int main() { READ(stdin); }");
    project.fuzz(10, "-- ./target @@").says("never reads its input").says("leave @@ out");
    project.fuzz(10, "").never_says("never reads");
}

#[test]
fn says_when_every_seed_is_rejected() {
    let project =
        Project::program(r#"int main() { READ(stdin); if (!STARTS("ok")) return fputs("bad header\n", stderr), 3; }"#);
    project.seeds(&["one", "two"]).fuzz(0, "").exits(0).says("rejects every seed (exit status 3)").says("| bad header");
    project.seeds(&["one", "ok"]).fuzz(0, "").never_says("rejects");
}

#[test]
fn a_target_that_cannot_start_is_an_error_and_no_finding() {
    let project = Project::new();
    project.source("gone.c", "int gone;").squall("cc -shared -fPIC gone.c -o libgone.so").exits(0);
    let project = project.with_target("extern int gone; int main() { return gone; }", "-L. -lgone");
    project.shell("rm libgone.so").exits(0);
    project.fuzz(10, "").exits(2).says("libgone.so: cannot open shared object file");
    assert!(!project.path("squall-out").exists());

    let mut project = Project::harness(MAGIC);
    project.environment.push(("ASAN_OPTIONS", "redzone=many".into()));
    project.fuzz(10, "").exits(2).says("twin").says("Invalid value for int option: 'many'");
    assert!(!project.path("squall-out").exists());

    let project = Project::harness(
        r#"int LLVMFuzzerInitialize() { fputs("no licence", stderr); abort(); } HARNESS { return 0; }"#,
    );
    project.fuzz(10, "").exits(2).says("no licence");
}

#[test]
fn reads_the_valid_lines_of_a_dictionary_and_names_the_others() {
    let project = Project::new();
    project.write("words.dict", "\u{feff}# words\r\n\r\nbroken line\r\nkeyword@3=\"wind\\x00\\xFFsea\"\r\n");
    project.squall(&format!("cc -fsanitize=fuzzer {ROOT}/targets/puzzles/dictionary.c -o target")).exits(0);
    project.fuzz(0, "--dict words.dict").exits(0).says("line 3 of the dictionary words.dict");
    // The campaign remembers it.
    project.fuzz(100_000, "--until-finding").exits(1);
}

#[test]
fn paths_may_hold_spaces_colons_and_bytes_that_are_not_utf8() {
    let project = Project::new();
    let odd = |start: &str| OsStr::from_bytes(&[start.as_bytes(), b" (a): \xff\xfe"].concat()).to_owned();
    project.source("library.c", "int peek(const uint8_t *data, size_t size) { return data[size]; }");
    project.source(
        "target.c",
        r#"int peek(const uint8_t *, size_t); HARNESS { return STARTS("boom") && peek(data, size); }"#,
    );
    project.write(project.path(odd("seeds")).join(odd("seed")), "boom");
    project.shell("squall cc -shared -fPIC library.c -o libpeek.so; squall cc -fsanitize=fuzzer target.c -L. -lpeek '-Wl,-rpath,$ORIGIN' -o target").exits(0);
    std::fs::rename(project.path("target"), project.path(odd("target"))).unwrap();
    let squall = |command: &str| {
        let mut squall = project.command(SQUALL);
        squall.args([command.into(), "-C".into(), odd("campaign")]);
        squall
    };
    let mut run = squall("run");
    run.args(["-j1", "--runs=0", "-i"])
        .arg(odd("seeds"))
        .arg("--")
        .arg(project.path(odd("target")))
        .arg(odd("argument"));
    Ran::from(run.output().unwrap()).exits(1).says("heap-buffer-overflow in peek (library.c:1");
    Ran::from(squall("replay").output().unwrap()).exits(1).says("#1 LLVMFuzzerTestOneInput");
}

#[test]
fn merges_the_users_sanitizer_options_with_its_own() {
    let mut project = Project::harness(
        r#"HARNESS { if (STARTS("leak")) sink = (int)(intptr_t)malloc(9) & 1; if (STARTS("over")) sink = data[size]; return 0; }"#,
    );
    project
        .environment
        .push(("ASAN_OPTIONS", "detect_leaks=0,log_path=elsewhere,abort_on_error=1,color=always,exitcode=0".into()));
    project.seeds(&["leak", "over"]).fuzz(0, "").exits(1);
    assert_eq!(project.titles(), ["heap-buffer-overflow in LLVMFuzzerTestOneInput"]);
    project.environment.clear();
    project.fuzz(0, "").exits(1).says("memory-leak");
}
