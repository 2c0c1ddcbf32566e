//! What counts as a bug after a fault, and what does not.

use crate::support::*;

/// A harness that calls `parse`, which has this body.
fn parser(before: &str, body: &str) -> Project {
    Project::harness(&format!(
        "{before} static void parse(const uint8_t *data, size_t size) {{ {body} }}\nHARNESS {{ parse(data, size); return 0; }}"
    ))
}

#[track_caller]
fn only_finding(project: &Project, kind: &str, calls: &[&str]) -> serde_json::Value {
    let finding = project.finding();
    let faults: Vec<_> = finding["faults"].as_array().unwrap().iter().map(|fault| text(&fault["call"])).collect();
    assert_eq!((text(&finding["kind"]), &faults[..]), (kind, calls), "{finding:#}");
    finding
}

#[test]
fn an_error_path_that_leaks_is_one_finding_however_many_ways_out_it_has() {
    let body = "char *a = malloc(1); if (!a) return;\nchar *b = malloc(2); if (!b) return;\nchar *c = malloc(3); if (!c) return;
        free(a), free(b), free(c);";
    let project = parser("", body);
    project.fuzz(2000, "").exits(0);
    project.fuzz(2000, "--faults memory").exits(1);
    let finding = only_finding(&project, "leak", &["malloc"]);
    project.reproduce(text(&finding["id"])).exits(1).says("LeakSanitizer");
}

#[test]
fn a_bug_that_needs_no_fault_is_reported_with_none() {
    let project =
        parser("", r#"free(malloc(5)); if (STARTS("leak")) sink = !!malloc(9); if (STARTS("boom")) abort();"#);
    project.seeds(&["leak", "boo"]).fuzz(20_000, "--faults memory").exits(1).never_says("on purpose");
    assert_eq!(project.titles(), ["abort in parse", "memory-leak in parse"]);
    assert!(project.findings().iter().all(|finding| finding["faults"] == serde_json::json!([])));
}

#[test]
fn a_deliberate_stop_is_listed_and_does_not_fail_the_run() {
    let helpers = r#"static void *xmalloc(size_t size) { void *block = malloc(size); if (!block) abort(); return block; }
        static void *or_exit(void *block) { if (!block) exit(3); return block; }"#;
    let body = r#"free(xmalloc(1)); free(or_exit(malloc(2)));
        int ends[2]; socketpair(AF_UNIX, SOCK_STREAM, 0, ends); sink = write(ends[0], "x", 1); close(ends[0]), close(ends[1]);"#;
    let project = parser(&format!("#include <sys/socket.h>\n{helpers}"), body);
    project.fuzz(1000, "--faults all --fail-on all").exits(0).says("Stops on purpose").says("No findings");
    project.squall("status").says("`xmalloc` called abort").says("it called exit(3)").says("SIGPIPE ended the program");
    assert_eq!(project.status()["listed"].as_array().unwrap().len(), 3);
}

#[test]
fn an_assertion_and_a_second_close_are_crashes() {
    let project = parser("", "void *block = malloc(1); assert(block); free(block);");
    project.fuzz(500, "--faults memory").exits(1);
    assert_eq!(only_finding(&project, "crash", &["malloc"])["title"], "assertion-failure in parse");
    let body = r#"int file = open("out", O_WRONLY | O_CREAT, 0600); if (file < 0) return;
        sink = write(file, "x", 1); if (close(file) != 0) close(file);"#;
    let project = parser("", body);
    project.fuzz(500, "--faults disk").exits(1);
    assert_eq!(only_finding(&project, "crash", &["close"])["title"], "double-close in parse");
    // Closing everything is no mistake.
    let project = parser("", &body.replace("!= 0) close(file)", "!= 0) for (int any = 3; any < 20; any++) close(any)"));
    project.fuzz(500, "--faults disk").exits(0);
}

#[test]
fn spinning_is_a_hang_and_waiting_for_the_fault_to_end_is_not() {
    let source = |waits| {
        format!(
            r#"int main() {{ int file = open("out", O_WRONLY | O_CREAT, 0600); if (file < 0) return 1;
            while (write(file, "x", 1) < 0) {{ {waits} }} return close(file) != 0; }}"#
        )
    };
    let project = Project::program(&source(""));
    project.fuzz(100, "--faults disk --timeout 100ms").exits(1);
    only_finding(&project, "hang", &["write"]);
    Project::program(&source("sleep(1);")).fuzz(100, "--faults disk --timeout 100ms").exits(0);
}

#[test]
fn blocking_for_ever_is_a_hang_and_a_long_timeout_is_listed() {
    let source = |limit| {
        format!(
            r#"#include <netinet/in.h>
            #include <poll.h>
            int main() {{ struct sockaddr_in at = {{AF_INET, htons(9999), {{htonl(INADDR_LOOPBACK)}}}};
                int end = socket(AF_INET, SOCK_DGRAM, 0); bind(end, (void *)&at, sizeof at);
                sendto(end, "x", 1, 0, (void *)&at, sizeof at); return poll(&(struct pollfd){{end, POLLIN}}, 1, {limit}) != 1; }}"#
        )
    };
    let project = Project::program(&source(-1));
    project.fuzz(20, "--faults network --timeout 100ms").exits(1);
    only_finding(&project, "hang", &["sendto"]);
    Project::program(&source(60_000))
        .fuzz(20, "--faults network --timeout 100ms")
        .exits(0)
        .says("Waits, which is no finding");
}

#[test]
fn silence_about_lost_output_is_data_loss() {
    for (body, kind, call, damage) in [
        (r#"puts("sum");"#, "disk", "write", "standard output has"),
        (
            r#"FILE *out = fopen("out", "w"); if (!out) return 1; fputs("sum", out); fclose(out);"#,
            "disk",
            "write",
            "the file out has",
        ),
        (
            r#"int out = creat("out", 0600); if (write(out, "sum", 3) < 0) return 1; return close(out) != 0;"#,
            "disk",
            "write",
            "1 of its 3 bytes",
        ),
        (
            r#"int out = creat("out", 0600); if (write(out, "sum", 3) != 3) return 1; close(out);"#,
            "disk",
            "close",
            "never reached the disk",
        ),
        (r#"READ(stdin); return printf("%zu", size) < 0 || fflush(stdout);"#, "disk", "read", "other contents"),
        (r#"char *text = strdup("sum"); if (text) puts(text);"#, "memory", "strdup", "0 of its 4 bytes"),
    ] {
        let project = Project::program(&format!("int main() {{ {body} }}"));
        project.seeds(&["seed"]).fuzz(300, &format!("--faults {kind}")).exits(1);
        let finding = only_finding(&project, "data-loss", &[call]);
        assert!(text(&finding["story"]).contains(damage), "{finding:#}");
        if body.starts_with("puts") {
            project.reproduce(text(&finding["id"])).exits(0).says("It exited with 0").says(" 0 /");
            project.shell("echo | squall replay --gdb").exits(0).says("in __squall_fault").says("exit");
        }
    }
}

#[test]
fn destroying_the_only_good_copy_is_data_loss_whatever_the_exit_status() {
    let source = |on_error, finish| {
        format!(
            r#"int main(int count, char **words) {{ FILE *in = fopen(words[1], "r"); if (!in) return 1;
                READ(in); if (ferror(in)) return 1;
                int out = creat("new", 0600), bad = out < 0 || write(out, "z", 1) != 1 || write(out, data, size) != size || close(out);
                if (bad) {{ perror("new"); {on_error} }}
                bad |= {finish};
                int log = creat("log", 0600); return bad || write(log, "done", 4) != 4 || close(log); }}"#
        )
    };
    for finish in ["unlink(words[1])", r#"rename("new", words[1])"#] {
        let project = Project::program(&source("", finish));
        project.seeds(&["seed"]).fuzz(300, "--faults disk -- ./target @@").exits(1);
        assert!(project.findings().iter().all(|finding| text(&finding["story"]).contains("what was in @@ is gone")));
        Project::program(&source("return 1;", finish))
            .seeds(&["seed"])
            .fuzz(300, "--faults disk -- ./target @@")
            .exits(0);
    }
}

#[test]
fn output_that_may_differ_is_no_data_loss() {
    let checked = |body: &str| format!("#include <time.h>\nint main() {{ {body} return fclose(stdout) != 0; }}");
    for body in [
        // A failure changes the time stamp and the address.
        r#"if (!malloc(99)) sleep(5); printf("%ld %p", time(0), sbrk(0) ? malloc(8) : 0);"#,
        r#"if (malloc(1)) puts("sum"); else puts("error: out of memory");"#,
        r#"printf("error code %d", !malloc(1));"#,
        r#"if (malloc(1)) puts("sum"); else fputs("no luck", stderr);"#,
        r#"setenv("TZ", "Asia/Tokyo", 0) && (exit(1), 0); printf("%d", localtime(&(time_t){0})->tm_hour);"#,
    ] {
        Project::program(&checked(body)).fuzz(300, "--faults memory").exits(0);
    }
    let project = Project::program(&checked(
        r#"if (puts(open("/etc/passwd", O_RDONLY) < 0 ? "defaults" : "settings") < 0) return 1;"#,
    ));
    project.fuzz(300, "--faults disk").exits(0).says("Differs, which is no finding: `open` failed");
}

#[test]
fn a_fault_whose_harm_shows_with_the_next_input_is_found() {
    let project = parser(
        "static char *cache;",
        "if (cache) sink = *cache; free(cache);\nchar *next = calloc(1, 1); if (next) cache = next;",
    );
    project.fuzz(2000, "--faults memory").exits(1);
    let finding = only_finding(&project, "crash", &["calloc"]);
    assert!(text(&finding["story"]).contains("with the next input, `parse` read freed memory"), "{finding:#}");
    project.squall("replay").exits(1).says("same");
}

#[test]
fn a_file_that_is_missing_is_lost_only_if_the_user_would_miss_it() {
    let save = r#"static int save(const char *name) { FILE *out = fopen(name, "w"); if (!out) return 0;
        int is_saved = (fputs("sum", out) >= 0) & (fflush(out) == 0);
        futimens(fileno(out), (struct timespec[]){{1600000000}, {1600000000}});
        return (fclose(out) == 0 && is_saved) || (unlink(name), 0); }"#;
    for (body, lost_to) in [
        (r#"return !save(words[2]);"#, None),
        (r#"save("cache"); return !save(words[2]);"#, None),
        (r#"return save("first") ? 0 : !save("second") || puts("see the second") < 0 || fflush(stdout);"#, None),
        (r#"return !save("new") || rename("new", words[1]);"#, None),
        (r#"if (!save("new")) return 1; rename("new", "result");"#, Some("rename")),
        (
            r#"int out = creat(words[2], 0600); return out >= 0 && (write(out, "x", 1) != 1 || close(out));"#,
            Some("creat"),
        ),
        (
            r#"int in = open(words[1], 0), out = creat("copy", 0600); if (in < 0 || out < 0) return 1; sendfile(out, in, 0, 99); return !!close(out);"#,
            Some("sendfile"),
        ),
    ] {
        let project = Project::program(&format!(
            "#include <sys/sendfile.h>\n{save}\nint main(int count, char **words) {{ {body} }}"
        ));
        project.seeds(&["seed"]).fuzz(400, "--faults all -- ./target @@ out no-cache").exits(lost_to.is_some().into());
        lost_to.into_iter().for_each(|call| _ = only_finding(&project, "data-loss", &[call]));
    }
}
