//! From other fuzzers' files to findings, and what can be done with those.

use crate::support::*;
use serde_json::json;

const PARSER: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static volatile int sink;
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    const char *key = memchr(data, 'K', size);
    if (key && key + 3 < data + size && key[3] == '!') {
        char *small = malloc(4);
        fputs("found the key\n", stderr);
        small[4 + sink] = 1; /* The overflow. */
        free(small);
    }
    if (size == 1 && *data == '!') abort();
    if (size >= 4 && !memcmp(data, "leak", 4)) sink = (long)malloc(size) & 1;
    return 0;
}
#ifdef MAIN
int main(int argc, char **argv) {
    static char data[9999];
    if (argc < 2) return fputs("usage: target FILE\n", stderr), 2;
    return LLVMFuzzerTestOneInput(data, fread(data, 1, sizeof data, fopen(argv[1], "r")));
}
#endif
"#;

fn parser(compiler: &str) -> Project {
    let project = Project::new();
    project.write("target.c", PARSER).write("crash", format!("{}Key! and more", "padding ".repeat(40)));
    project.shell(&format!("{compiler} -w target.c -o target")).exits(0);
    project
}

fn triaged() -> (Project, String) {
    let project = parser("squall cc -DMAIN");
    project.squall("triage crash -- ./target @@").exits(1);
    let id = text(&project.findings()[0]["id"]).to_string();
    (project, id)
}

#[test]
fn other_fuzzers_folders_are_read_as_they_are() {
    let project = parser("clang-19 -g -fsanitize=fuzzer,address");
    for (name, contents) in [
        ("afl/default/crashes/README.txt", "Key!"),
        ("afl/default/crashes/id:000000,sig:06", "..Key!"),
        ("afl/default/crashes.2026-12-30-01:02:03/id:000000", "Kit!"),
        ("afl/default/hangs/id:000000", "calm"),
        ("afl/default/queue/id:000000", "Key!"),
        ("afl/default/fuzzer_stats", "Key!"),
        ("hf/HONGGFUZZ.REPORT.TXT", "Key!"),
        ("hf/SIGABRT.PC.7f.fuzz", "!"),
        ("leak-da39", "leak it"),
    ] {
        project.write(name, contents);
    }
    let files = project.squall("triage --json afl hf leak-da39 -- ./target").exits(1).json();
    let sorted: Vec<_> =
        files.as_array().unwrap().iter().map(|file| (text(&file["file"]), file["title"].as_str())).collect();
    let overflow = Some("heap-buffer-overflow in LLVMFuzzerTestOneInput");
    assert_eq!(
        sorted,
        [
            ("afl/default/crashes/id:000000,sig:06", overflow),
            ("afl/default/crashes.2026-12-30-01:02:03/id:000000", overflow),
            ("afl/default/hangs/id:000000", None),
            ("hf/SIGABRT.PC.7f.fuzz", Some("abort in LLVMFuzzerTestOneInput")),
            ("leak-da39", Some("memory-leak in LLVMFuzzerTestOneInput")),
        ]
    );
    let worst = &project.findings()[0];
    assert_eq!((&worst["id"], &worst["count"], input_of(worst)), (&files[0]["finding"], &json!(2), b"K00!".to_vec()));
    assert_eq!(worst["reproduction"], json!({"tries": 10, "failures": 10}));
    project.squall("replay").exits(1).never_says("fixed");
    project.squall("run -j 1 --runs 1").exits(1).says("not built by Squall");
}

#[test]
fn every_sanitizers_report_is_read() {
    for (sanitizer, body, title) in [
        ("memory", "int *volatile p = malloc(8); if (*p) puts(\"\");", "use-of-uninitialized-value in main"),
        (
            "thread",
            "pthread_t other; pthread_create(&other, 0, count, 0); usleep(20000); count(0); pthread_join(other, 0);",
            "data-race in count",
        ),
        ("undefined", "sink = 0x7fffffff; sink += 2;", "signed-integer-overflow in main"),
    ] {
        for compiler in ["clang-19 -g", "squall cc"] {
            let project = Project::new();
            project
                .source("target.c", &format!("void *count(void *_) {{ sink++; return 0; }}\nint main() {{ {body} }}"))
                .seeds(&[""]);
            project.shell(&format!("{compiler} -w -fsanitize={sanitizer} target.c -o target; squall triage --fail-on all seeds -- ./target")).exits(1);
            assert_eq!(project.titles(), [title], "{compiler}");
        }
    }
}

#[test]
fn when_most_files_pass_it_says_why_that_may_be() {
    let project = parser("gcc -DMAIN");
    project
        .squall("triage crash -- ./target")
        .exits(0)
        .says("0 of 1 file failed")
        .says("put @@")
        .says("| usage: target FILE");
    project.squall("triage crash -- ./target @@").exits(0).says("-fsanitize=address").never_says("put @@");
    project.shell("mkdir none; squall triage none -- ./target").exits(2).says("no files");
    project.squall("replay").exits(2).says("nothing to replay");
}

#[test]
fn a_foreign_program_gets_the_sandbox_a_clean_folder_and_no_false_finding() {
    let project = Project::new();
    let source = format!(
        r#"static char *page;
        void repair(int signal) {{ mprotect(page, 1, 3); }}
        void hide(int signal) {{ _exit(0); }}
        void *crash(void *_) {{ *(volatile int *)0 = 1; }}
        int main() {{
            READ(stdin); pthread_t thread; fwrite(data, 1, size, stderr);
            assert(open("left", O_CREAT | O_EXCL, 0600) >= 0 && unlink("{}") != 0);
            if (STARTS("repaired")) {{ signal(SIGSEGV, repair); page = mmap(0, 1, 0, 0x22, -1, 0); *page = 1; }}
            if (STARTS("hidden")) {{ signal(SIGSEGV, hide); pthread_create(&thread, 0, crash, 0); pthread_join(thread, 0); }}
        }}"#,
        project.path("target.c").display()
    );
    project.source("target.c", &source).seeds(&["repaired", "hidden", "==1==ERROR: AddressSanitizer: double-free"]);
    for tier in ["namespaces", "landlock"] {
        project
            .shell(&format!(
                "rm -rf squall-out; gcc -w -g target.c -o target; squall triage -j 1 --sandbox {tier} seeds -- ./target"
            ))
            .exits(1)
            .says("1 of 3");
        assert_eq!(project.titles(), ["null-dereference in crash"]);
    }
}

#[test]
fn show_tells_the_whole_story_even_after_the_source_has_changed() {
    let (project, id) = triaged();
    project.write("target.c", "gone");
    project
        .squall(&format!("show {id}"))
        .exits(0)
        .says(">    10 |         small[4 + sink] = 1; /* The overflow. */")
        .says("crash, CWE-122")
        .says("high: it writes outside a block on the heap")
        .says("10 of 10 times")
        .says("allocated at:")
        .says("4 bytes, minimised")
        .says("  | K00!")
        .says("  | found the key")
        .says(&format!("squall replay {id}"));
}

#[test]
fn minimising_keeps_the_bug_and_records_the_others_that_it_meets() {
    let project = parser("squall cc -fsanitize=fuzzer");
    project
        .write("both", "Key!")
        .squall("minimize both -- ./target")
        .exits(0)
        .says("from 4 bytes to 4")
        .says("it met abort in");
    assert_eq!(project.read("both.min"), "K00!");
    project.squall("minimize both -- ./target").exits(2).says("exists already");
    project.squall("minimize target.c.missing -- ./target").exits(2);
    project.write("calm", "calm").squall("minimize calm -- ./target").exits(2).says("does not fail");

    project.seeds(&[&project.read("crash")]).fuzz(0, "").exits(1);
    let findings = project.findings();
    assert_eq!(findings.iter().map(input_of).collect::<Vec<_>>(), [&b"K00!"[..], b"!"]);
    project.squall(&format!("minimize {} --to small", text(&findings[0]["id"]))).exits(0);
    assert_eq!(project.read("small"), "K00!");
}

#[test]
fn known_findings_and_old_ones_need_not_fail_a_run() {
    let project = parser("squall cc -fsanitize=fuzzer");
    project.seeds(&["!"]).fuzz(0, "--fail-on new").exits(1);
    project.fuzz(0, "--fail-on new").exits(0);
    project.squall("replay --fail-on new").exits(0);
    let id = text(&project.finding()["id"]).to_string();
    project.squall(&format!("mark {id} known --note 'sent upstream'")).exits(0);
    project.fuzz(0, "").exits(0);
    project.fuzz(0, "--fail-on all").exits(1);
    project.squall("replay").exits(0).says("same");
    assert_eq!([&project.finding()["state"], &project.finding()["note"]], ["known", "sent upstream"]);
    project.squall(&format!("mark {id} open")).exits(0);
    project.squall("triage seeds -- ./target").exits(1);
    project.squall("mark ffff known").exits(2).says("no finding ffff");
}

#[test]
fn replay_gives_each_finding_a_verdict_on_a_new_build() {
    let build = |project: Project, [a, b, c]: [&str; 3]| {
        let source = format!(
            r#"void a(void) {{ {a}; }}
            void b(void) {{ {b}; }}
            void c(void) {{ {c}; }}
            void d(void) {{ sink = 4; abort(); }}
            int main() {{ READ(stdin); if (size) (*data == 'a' ? a : *data == 'b' ? b : *data == 'c' ? c : d)(); }}"#
        );
        project.with_target(&source, "")
    };
    let project = build(Project::new(), ["abort()"; 3]);
    project.seeds(&["a", "b", "c", "d"]).squall("triage seeds -- ./target").exits(1);
    let project = build(project, ["", "sink = 1 / sink", "if (getpid() % 2) abort()"]);
    let verdicts = project.squall("replay --json --sandbox namespaces -- ./target").exits(1).json();
    let titles = project.findings();
    let verdict = |title: &str| {
        let id = &titles.iter().find(|finding| finding["title"] == title).unwrap()["id"];
        verdicts.as_array().unwrap().iter().find(|verdict| verdict["id"] == *id).unwrap()["verdict"].clone()
    };
    assert_eq!(["abort in a", "abort in b", "abort in d"].map(verdict), ["fixed", "different", "same"]);
    assert_ne!(verdict("abort in c"), "fixed");
}

#[test]
fn gdb_stops_at_the_failure_inside_the_sandbox() {
    let (project, id) = triaged();
    for tier in ["namespaces", "landlock"] {
        project
            .shell(&format!("echo 'print size' | squall replay {id} --gdb --sandbox {tier}"))
            .exits(0)
            .says("small[4 + sink] = 1")
            .says("= 4");
    }
    let project = Project::new();
    let source = format!(
        "int main() {{ READ(stdin); unlink(\"{}\"); int *none = 0;\nsink = none[size]; }}",
        project.path("seeds/0").display()
    );
    project.source("target.c", &source).seeds(&["abc"]);
    project
        .shell("gcc -g target.c -o target; echo 'print size' | squall replay seeds --gdb -- ./target")
        .exits(0)
        .says("SIGSEGV")
        .says("= 3");
    assert_eq!(project.read("seeds/0"), "abc");
}

#[test]
fn an_export_reproduces_without_squall_and_names_no_home() {
    for flags in ["-DMAIN", "-fsanitize=fuzzer"] {
        let mut project = parser(&format!("squall cc {flags}"));
        let home = project.path("").to_str().unwrap().trim_end_matches('/').to_string();
        project.environment.push(("HOME", home.clone()));
        project.squall("triage crash -- ./target @@").exits(1);
        let id = text(&project.findings()[0]["id"]).to_string();
        project.squall(&format!("export {id} --to report")).exits(0);
        project.squall(&format!("export {id} --to report")).exits(2).says("exists already");
        project.shell(&format!("! grep -rF {home} report && shellcheck report/*/reproduce.sh")).exits(0);
        assert!(project.read(format!("report/{id}/README.md")).contains("CWE-122"));
        assert!(project.read(format!("report/{id}/sanitizer.log")).contains("in LLVMFuzzerTestOneInput ~/target.c:10"));
        project
            .shell(&format!("rm -r squall-out target; PATH=/usr/bin:/bin report/{id}/reproduce.sh"))
            .exits(1)
            .says("AddressSanitizer: heap-buffer-overflow");
    }
}

#[test]
fn an_export_builds_in_another_checkout_that_is_only_configured() {
    let project = Project::new();
    project.source("ours/src/main.c", "void parse(size_t); int main() { READ(stdin); parse(size); }");
    project.source("ours/src/parse.c", "void parse(size_t size) { sink = ((volatile char *)malloc(2))[size]; }");
    let build = "cp -r ours theirs; mkdir {ours,theirs}/build; cd ours/build; squall cc -c $PWD/../src/*.c; ar rcs libparse.a parse.o
        squall cc main.o libparse.a -o ../../target";
    project.shell(build).exits(0);
    project.seeds(&["ab"]).fuzz(0, "").exits(1);
    let id = text(&project.finding()["id"]).to_string();
    let reproduce = format!(
        "squall export {id} --to report; rm -r ours; SOURCE=$PWD/theirs PATH=/usr/bin:/bin report/{id}/reproduce.sh"
    );
    project.shell(&reproduce).exits(1).says("AddressSanitizer: heap-buffer-overflow");
}

#[test]
fn forgotten_arguments_do_not_make_a_finding_fixed_nor_an_odd_file_end_a_triage() {
    let (project, _) = triaged();
    project.squall("replay -- ./target").exits(1).says("same");
    project.squall("run --runs 0 -- ./target").exits(2).says("the arguments `@@`");
    project
        .shell("mkdir odd; ln -s nowhere odd/dangling; mkfifo odd/pipe; cp crash odd/$'a \\n\\033[2J\\377'")
        .exits(0);
    project
        .squall("triage odd -- ./target @@")
        .exits(1)
        .says("skipped the input odd/dangling")
        .says("1 of 1 file failed");
}

#[test]
fn a_finding_is_not_tested_by_a_run_that_never_reads_its_input() {
    let source = r#"int main() { if (!getenv("FONTS")) return 1; READ(stdin); if (STARTS("bad")) abort(); }"#;
    let mut project = Project::program(source);
    project.environment.push(("FONTS", "here".into()));
    project.seeds(&["bad"]).fuzz(0, "").exits(1);
    project.environment.clear();
    project.squall("replay").says("not tested, because the target ended without reading its input");
    let project = project.with_target(&source.replace("return 1", "return 2"), "");
    project.fuzz(0, "").exits(1).says("is not tested");
    assert_eq!(project.finding()["state"], "open");
}

#[test]
fn sharing_an_external_programs_start_up_changes_no_result() {
    for (before, input, arguments) in
        [("", "stdin", ""), ("", "fopen(argv[1], \"r\")", "@@"), ("font = open(\"/proc/self/exe\", 0);", "stdin", "")]
    {
        let project = Project::new();
        let source = format!(
            "int main(int argc, char **argv) {{ int first = getpid(), font = -1; char magic = 127; {before}
            READ({input}); read(font, &magic, 1);
            if (STARTS(\"forked\") && first != getpid() || magic != 127) abort();
            assert(!STARTS(\"boom\")); }}"
        );
        project.source("target.c", &source).seeds(&["calm", "boom!", "forked", "boom again", "still calm"]);
        project
            .shell(&format!("gcc -w target.c -o target; squall triage -j 1 seeds -- ./target {arguments}"))
            .exits(1)
            .says("2 of 5");
        assert_eq!(project.titles(), ["assertion-failure in main"]);
    }
}
