//! `squall stress`: failed calls, process faults, links and configurations, around programs that Squall did not build.

use crate::support::*;
use serde_json::Value;

impl Project {
    /// With `./target` built by plain gcc, and a file `in`.
    pub fn plain(source: &str, flags: &str) -> Self {
        let project = Self::new();
        project.source("target.c", source).write("in", "precious\n".repeat(1000));
        project.shell(&format!("gcc -w -g target.c -o target {flags}")).exits(0);
        project
    }

    /// What `stress --json` gives for each site of a kind.
    fn verdicts(&self, arguments: &str) -> Vec<(String, String)> {
        let sites = self.squall(&format!("stress --json {arguments}")).json()["sites"].take();
        sites
            .as_array()
            .unwrap()
            .iter()
            .map(|site| (text(&site["site"]).into(), text(&site["verdict"]).into()))
            .collect()
    }
}

fn stories(findings: &[Value]) -> String {
    findings.iter().map(|finding| format!("{}: {}\n", text(&finding["title"]), text(&finding["story"]))).collect()
}

const CARELESS: &str = r#"
void save(char *text, size_t len) { int file = open("out", O_WRONLY | O_CREAT, 0600); if (file < 0) exit(1);
    write(file, text, len); if (close(file)) exit(1); }
char *grow(void) { char *text = malloc(100); text[0] = 'x'; return text; }
void load(int file) { char byte; while (read(file, &byte, 1) != 1) {} }
void *work(void *unused) { int file = open("in", O_RDONLY); if (file < 0) exit(1); load(file); save(grow(), 1); return 0; }
int main(void) { pthread_t thread; int status; pid_t child = fork(); if (child < 0) return 1;
    if (child == 0) { if (pthread_create(&thread, 0, work, 0)) return 1; pthread_join(thread, 0); return 0; }
    wait(&status); return status != 0; }"#;

#[test]
fn each_kind_of_bug_is_found_in_a_thread_of_a_child_and_replays_until_it_is_fixed() {
    let project = Project::plain(CARELESS, "");
    project.squall("stress --faults memory,disk --timeout 300ms -- ./target").exits(1).says("handled");
    assert_eq!(project.titles(), ["data-loss in save", "hang in load", "null-dereference in grow"]);
    let findings = project.findings();
    assert!(stories(&findings).contains("`malloc` failed in `grow` at target.c:4; then `grow` wrote through null"));
    assert!(
        findings.iter().all(|finding| finding["input"].is_null() && finding["faults"][0]["frames"][0]["line"].is_u64())
    );
    assert!(!project.path("out").exists());

    let fixed = CARELESS.replace("text[0] =", "\n\nif (!text) exit(1); text[0] =").replace("void save", "\nvoid save");
    project
        .source("target.c", &fixed.replace("    write(", "\n    write("))
        .shell("gcc -w -g target.c -o target")
        .exits(0);
    let id = |title: &str| text(&findings.iter().find(|finding| finding["title"] == title).unwrap()["id"]);
    let (null, loss) = (id("null-dereference in grow"), id("data-loss in save"));
    project.squall(&format!("replay {null}")).exits(1).says("same");
    project.squall(&format!("replay {null} -- ./target")).exits(0).says("fixed");
    project.squall(&format!("replay {loss} -- ./target")).exits(1).says("same");
    project.squall(&format!("export {loss} --to report")).exits(0);
    assert!(project.read(format!("report/{loss}/README.md")).contains("The command: ./target"));
    project.squall(&format!("minimize {loss}")).exits(2).says("squall stress");
    project.squall("stress --faults memory --timeout 300ms -- ./target").says(&format!("Fixed: crash {null}"));
    project.squall("run").exits(2).says("no program to resume");
}

#[test]
fn disk_faults_reach_a_static_program_and_the_summary_says_that_memory_faults_do_not() {
    let project = Project::plain(
        r#"int main(void) { FILE *out = fopen("out", "w"); if (!out) return 1; fputs("x", out); fclose(out); }"#,
        "-static",
    );
    project.squall("stress -- ./target").exits(1).says("memory faults reach only the anonymous mappings of target");
    assert!(stories(&project.findings()).contains("the file out has 0 of its 1 bytes"));
}

#[test]
fn careful_programs_and_output_that_varies_give_no_finding() {
    let project = Project::new();
    project.write("a", "one\n".repeat(999)).write("b", "two\n".repeat(9999));
    let script = "set -e; date +%N >stamp; date +%s; xz -0 a b";
    project.squall(&format!("stress --faults disk,memory -- sh -c '{script}'")).exits(0).says("No findings");
    assert!(!project.path("squall-out/sh/data").exists());
}

#[test]
fn a_deliberate_stop_is_listed_and_a_second_close_is_a_finding() {
    let project = Project::plain(
        r#"int main(void) { if (!malloc(9)) abort(); int file = creat("out", 0600); if (file < 0) return 1;
            if (write(file, "x", 1) < 0) close(file); return close(file) != 0; }"#,
        "-fno-builtin",
    );
    project.squall("stress --faults memory,disk -- ./target").exits(1).says("stops");
    assert_eq!(project.titles(), ["double-close in main"]);
    project.squall("status").says("called abort");
}

#[test]
fn run_and_stress_agree_that_a_breakpoint_after_a_fault_is_a_deliberate_stop() {
    let source = r#"void *volatile block; int main(int count, char **words) {
        if (!(block = malloc(9)) || count > 1) raise(SIGTRAP); free(block); }"#;
    let (fuzzed, stressed) = (Project::program(source), Project::plain(source, ""));
    fuzzed.seeds(&["a"]).fuzz(100, "--faults memory -- ./target").exits(0).says("Stops on purpose").says("SIGTRAP");
    stressed.squall("stress --faults memory -- ./target").exits(0).says("stops");
    stressed.squall("status").says("Stops on purpose").says("SIGTRAP");

    // Without a fault it is a crash.
    fuzzed.fuzz(0, "-C plain -- ./target always").exits(1).says("illegal-instruction in main");
    stressed.squall("stress --faults none -- ./target always").exits(1).says("illegal-instruction in main");
}

#[test]
fn the_users_files_never_change_in_either_tier() {
    for tier in ["namespaces", "landlock"] {
        let project = Project::new();
        project.write("data/a", "mine").write("other", "mine");
        let (data, other) = (project.path("data"), project.path("other"));
        let (data, other) = (data.display(), other.display());
        let script = format!("test $(cat {data}/a) = mine && echo x >{data}/a && rm a && ! rm -f {other} 2>/dev/null");
        project
            .squall(&format!(
                "stress --sandbox {tier} --faults disk,power --fail-on none --data data -- sh -c '{script}'"
            ))
            .exits(0);
        project.squall(&format!("stress --sandbox {tier} --faults disk --data data -- rm data/a")).exits(0);
        assert_eq!([project.read("data/a"), project.read("other")], ["mine"; 2]);
    }
}

#[test]
fn a_killed_child_that_goes_unnoticed_is_found_again_with_the_same_seed() {
    let project = Project::new();
    project.write("in", "b\na\n");
    let run = |out: &str, options: &str| {
        let command =
            format!("stress --faults process --rng-seed 7 -C {out} --json -- bash {options} -c 'sort in | cat >out'");
        let findings = project.squall(&command).json()["findings"].take();
        Vec::from_iter(
            findings.as_array().unwrap().iter().map(|finding| (finding["title"].clone(), finding["id"].clone())),
        )
    };
    let (first, second, careful) = std::thread::scope(|scope| {
        let [first, second, careful] = ["", "", "-o pipefail"].map(|options| {
            scope.spawn(move || run(&tempfile::tempdir().unwrap().path().display().to_string(), options))
        });
        (first.join().unwrap(), second.join().unwrap(), careful.join().unwrap())
    });
    assert!(
        first.len() == 1 && first[0].0 == "data-loss after a kill of sort" && first == second,
        "{first:?} {second:?}"
    );
    assert_eq!(careful, []);
}

#[test]
fn process_faults_find_a_careless_replacement_a_crashing_handler_and_a_divided_time() {
    let project = Project::plain(
        r#"#include <time.h>
        char *state; void quit(int signal) { sink = *state; _exit(1); }
        int main(void) { static char text[9000]; time_t start = time(0); signal(SIGTERM, quit);
            read(open("in", O_RDONLY), text, 9000); unlink("in"); write(creat("in", 0600), text, 9000); close(-1);
            assert(time(0) - start < 2); }"#,
        "",
    );
    project.squall("stress --faults process -j 3 -- ./target").exits(1);
    let told = stories(&project.findings());
    for story in
        ["killed at call", "what was in in is gone", "dying battery", "`quit` read through null", "suspended for 2s"]
    {
        assert!(told.contains(story), "{told}");
    }
}

/// The client takes a short count for the whole answer if it is `CARELESS`, and never sees the end.
const TALKERS: &str = r#"#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
void fetch(int peer) { char text[64]; int got = 0, len; while (got < 10) { len = recv(peer, text + got, 10 - got, 0);
    if (len < 0 && errno == EAGAIN) { poll(&(struct pollfd){peer, POLLIN}, 1, -1); continue; }
    if (len < 0 || len == 0 && !CARELESS) { perror("recv"); exit(1); } got += len; }
    if (memcmp(text, "0123456789", 10)) sink = *(int *)0; }
int main(void) { struct addrinfo *found, hints = {.ai_family = AF_INET}; if (getaddrinfo("localhost", "7000", &hints, &found)) return 1;
    int server = socket(AF_INET, SOCK_STREAM, 0), error = 0; socklen_t len = 4;
    if (bind(server, found->ai_addr, found->ai_addrlen) || listen(server, 1)) { perror("bind"); return 1; }
    if (!fork()) { int peer = accept(server, 0, 0), sent = 0, len;
        while (sent < 10 && (len = send(peer, "0123456789" + sent, 10 - sent, MSG_NOSIGNAL)) > 0) sent += len; return 0; }
    close(server); int peer = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (connect(peer, found->ai_addr, found->ai_addrlen)) assert(errno == EINPROGRESS);
    poll(&(struct pollfd){peer, POLLOUT}, 1, -1); getsockopt(peer, SOL_SOCKET, SO_ERROR, &error, &len);
    if (error) { if (error == ETIMEDOUT && CARELESS) sink = *(int *)0; return 1; } fetch(peer); }"#;

#[test]
fn network_faults_reach_a_client_and_the_server_that_it_starts() {
    let project = Project::plain(TALKERS, "-DCARELESS=0");
    let verdicts = project.verdicts("--faults network -j 3 -- ./target");
    for site in [
        "getaddrinfo of localhost",
        "connect",
        "accept",
        "sendto",
        "recvfrom",
        "link 3g",
        "link 2g",
        "link tunnel",
        "link handover",
    ] {
        assert!(
            verdicts.iter().any(|(label, verdict)| label.contains(site) && verdict == "handled"),
            "{site}: {verdicts:?}"
        );
    }
    let project = Project::plain(TALKERS, "-DCARELESS=1");
    project.squall("stress --faults network --link latency=1ms --timeout 300ms -- ./target").exits(1);
    assert_eq!(project.titles(), ["hang in fetch", "null-dereference in main"]);
    assert!(stories(&project.findings()).contains("`connect` failed with ETIMEDOUT"));
}

#[test]
fn datagrams_are_dropped_doubled_and_reordered() {
    let project = Project::plain(
        r#"#include <arpa/inet.h>
        void dropped(void) { sink = *(int *)0; } void doubled(void) { sink = *(int *)0; } void reordered(void) { sink = *(int *)0; }
        int main(void) { struct sockaddr_in at = {AF_INET, htons(7000), htonl(INADDR_LOOPBACK)}; char got[9] = "", *end = got;
            int own = socket(AF_INET, SOCK_DGRAM, 0); bind(own, (void *)&at, sizeof at);
            for (char *next = "abc"; *next; next++) sendto(own, next, 1, 0, (void *)&at, sizeof at);
            while (recv(own, end, 1, MSG_DONTWAIT) > 0) end++;
            if (!strcmp(got, "bc")) dropped(); if (!strcmp(got, "aabc")) doubled(); if (!strcmp(got, "bac")) reordered(); }"#,
        "",
    );
    project.squall("stress --faults network --link latency=1ms -- ./target").exits(1);
    assert_eq!(project.titles(), ["doubled", "dropped", "reordered"].map(|name| format!("null-dereference in {name}")));
}

#[test]
fn a_result_that_a_link_makes_late_is_a_finding() {
    let project = Project::plain(TALKERS, "-DCARELESS=0");
    project
        .squall("stress --faults network --faults-only nothing --link latency=700ms --deadline 2s -- ./target")
        .exits(1);
    let finding = project.finding();
    assert_eq!((text(&finding["kind"]), text(&finding["title"])), ("late", "late after link latency=700ms"));
    project.squall("stress --faults none --deadline 10ms -- sleep 0.05").exits(1).says("late with no fault");
}

#[test]
fn a_failure_is_narrowed_to_the_values_that_cause_it() {
    let project = Project::new();
    let vary = "stress --faults none --vary level=1,5,9 --vary threads=1,4 --vary mode=a,b,c";
    let command = "-- sh -c ': {mode}; test {level} = 1 || test {threads} = 1'";
    project.squall(&format!("{vary} {command}")).exits(1).says(" configurations");
    assert_eq!(project.titles(), ["failure of the command with level=5|9, threads=4"]);
    project.squall("replay").exits(1).says("same");
    project.squall(&format!("{vary} --exclude level=5,threads=4 --exclude 'threads=4, level=9' {command}")).exits(0);
    for (how, count) in [("each-choice", 3), ("base-choice", 6), ("3-wise", 18), ("all", 18)] {
        project
            .squall(&format!("{vary} --combine {how} -- true {{level}} {{threads}} {{mode}}"))
            .says(&format!(" {count} configurations"));
    }
}

#[test]
fn what_cannot_be_stressed_is_refused_with_its_cause() {
    let project = Project::new();
    project.shell("mkdir large; truncate -s 513M large/file; mkdir small").exits(0);
    for (arguments, cause) in [
        ("-- true", "more than 512 MiB"),
        ("--data nowhere -- true", "no folder"),
        ("--data small -- no-such-program", "no program no-such-program"),
        ("--data small -- cat missing", "exited with 1: cat: missing"),
        ("--data small --timeout 50ms -- sleep 9", "has to end by itself"),
        ("--data small --check false -- true", "the check exited with 1"),
        ("--data small --vary a=1,2 -- true", "the command has none"),
        ("--data small --vary a=1,2 -- false {a}", "whatever the values"),
        ("--data small --vary a=1,2 --exclude a=3 -- true {a}", "a=3"),
        ("--data small --link 5g -- true", "`5g` is none of"),
    ] {
        project.squall(&format!("stress {arguments}")).exits(2).says(cause);
    }
    project
        .shell("echo given | squall stress --data small --faults disk --status 1 -- grep -v given")
        .exits(0)
        .says("read of standard input");
}
