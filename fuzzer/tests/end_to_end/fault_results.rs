//! What an injected fault looks like to the program: every row of the table, and nothing else.

use crate::support::*;
use std::collections::BTreeSet;

fn built(name: &str, flags: &str) -> Project {
    let project = Project::new();
    project.squall(&format!("cc -w {ROOT}/targets/faults/{name}.c -o target {flags}")).exits(0);
    project
}

fn every_row_fires(flags: &str, mode: &str) {
    let source = std::fs::read_to_string(format!("{ROOT}/targets/faults/rows.c")).unwrap();
    let is_row = |line: &str| line.starts_with("    SEEN(") || line.starts_with("    FAILS_WITH(");
    let rows: BTreeSet<_> =
        (1..).zip(source.lines()).filter(|(_, line)| is_row(line)).map(|(number, _)| number).collect();
    let project = built("rows", flags);
    project.seeds(&["m", "d", "s", "u"]).fuzz(1500, &format!("--faults all --max-len 1 {mode}")).exits(1);
    let findings = project.findings();
    assert_eq!(BTreeSet::from_iter(findings.iter().map(|finding| number(&finding["frames"][0]["line"]) as u32)), rows);
    // The search ran the fast variant, so each has shown in both.
    let variant = if flags.contains("no-sanitize") { "fast" } else { "twin" };
    assert!(findings.iter().all(|finding| finding["variant"] == variant && finding["reproduction"]["failures"] == 10));
}

#[test]
fn every_row_fires_in_a_harness() {
    every_row_fires("-DAS_HARNESS -fsanitize=fuzzer", "");
}

#[test]
fn every_row_fires_when_rewound() {
    every_row_fires("", "--mode rewind");
}

#[test]
fn every_row_fires_when_forked_and_without_sanitizers() {
    every_row_fires("-fno-sanitize=all", "--mode fork");
}

/// The program asserts the table's rules, and handles every error.
#[test]
fn no_plan_gives_a_careful_program_a_forbidden_result_or_a_finding() {
    for flags in ["-O2", "-O2 -DAS_HARNESS -fsanitize=fuzzer"] {
        let project = built("careful", flags);
        project.seeds(&["mslpn", "tTu"]).fuzz(3000, "--faults all --fail-on all").exits(0).says("No findings");
        let sites = &project.status()["fault_sites"];
        assert!(number(&sites["reached"]) >= 20.0 && sites["tried"] == sites["reached"], "{sites}");
    }
}

/// `scene` notes what it sees. By hand it meets the real thing, and prints that. In a campaign it crashes if it sees the
/// same, and then the finding says which fault looks just like it.
fn looks_real(scene: &str, provoke: &str, kind: &str, call: &str, result: &str) {
    let project = Project::program(&format!(
        r#"#include <netinet/in.h>
        #include <poll.h>
        #include <sys/socket.h>
        static char seen[999], *end = seen;
        static int real;
        #define NOTE(value) ({{ errno = 0; long noted = (long)(value); end += sprintf(end, "%ld/%d,", noted, noted < 0 ? errno : 0); }})
        static void caught(int signal) {{ NOTE(signal); }}
        static int listening(struct sockaddr_in *at) {{
            *at = (struct sockaddr_in){{AF_INET, 0, {{htonl(INADDR_LOOPBACK)}}}};
            int end = socket(AF_INET, SOCK_STREAM, 0);
            bind(end, (void *)at, sizeof *at), getsockname(end, (void *)at, &(socklen_t){{sizeof *at}}), listen(end, 1);
            return end;
        }}
        static void scene(void) {{ {scene} }}
        int main(int count, char **words) {{
            real = count == 1, signal(SIGPIPE, caught), scene();
            if (real) return write(1, seen, end - seen) < 0;
            if (strcmp(seen, words[1]) == 0) *(volatile int *)0 = 1;
            return 1;
        }}"#
    ));
    let seen = project.shell(provoke).exits(0).stdout;
    project.fuzz(1000, &format!("--faults {kind} -- ./target {seen}")).exits(1);
    let faults = project.finding()["faults"].take();
    assert_eq!(
        (text(&faults[0]["call"]), text(&faults[0]["result"]), &faults[1]),
        (call, result, &().into()),
        "{seen}"
    );
}

#[test]
fn failed_memory_looks_like_a_resource_limit() {
    let scene = r#"char *old = strdup("kept"), *grown;
        if (!old) return;
        if (real) setrlimit(RLIMIT_AS, &(struct rlimit){1, 1});
        NOTE((grown = realloc(old, 1 << 24)) ? 0 : -1), NOTE(grown ? 0 : strlen(old));"#;
    looks_real(scene, "./target", "memory", "realloc", "ENOMEM");
    let scene = "if (real) setrlimit(RLIMIT_AS, &(struct rlimit){1, 1});
        NOTE(mmap(0, 1 << 24, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? -1 : 0);";
    looks_real(scene, "./target", "memory", "mmap", "ENOMEM");
}

#[test]
fn a_full_disk_looks_like_a_full_tmpfs() {
    let on_small_disk =
        "mkdir small; unshare -rm sh -c 'mount -t tmpfs -o size=4k none small && cd small && ../target'";
    let scene = r#"static char bytes[6000]; struct stat status;
        int file = open("out", O_WRONLY | O_CREAT, 0600);
        long written = write(file, bytes, sizeof bytes);
        NOTE(written > 0 && written < sizeof bytes), NOTE(fstat(file, &status) == 0 && status.st_size == written);
        NOTE(write(file, bytes, sizeof bytes)), NOTE(write(file, bytes, 0)), NOTE(close(file));
        FILE *other = fdopen(open("out", O_WRONLY | O_APPEND), "a");
        if (other) NOTE(fputs("buffered", other)), NOTE(fclose(other));"#;
    looks_real(scene, on_small_disk, "disk", "write", "short");
    let scene = r#"if (real) setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
        NOTE(fopen("out", "w") ? 0 : -1), NOTE(access("out", F_OK));"#;
    looks_real(scene, "./target", "disk", "open", "EMFILE");
}

#[test]
fn a_dead_connection_looks_like_a_loopback_peer_that_resets() {
    let scene = r#"struct sockaddr_in at; char byte;
        int listener = listening(&at), client = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(client, (void *)&at, sizeof at)) return;
        int server = accept(listener, 0, 0);
        if (real) setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8), close(server);
        else if (write(server, "abc", 3) != 3) return;
        struct pollfd ready = {client, POLLIN};
        NOTE(recv(client, &byte, 1, 0)), NOTE(poll(&ready, 1, 0)), NOTE(ready.revents), NOTE(recv(client, &byte, 1, 0));
        NOTE(send(client, "x", 1, MSG_NOSIGNAL)), NOTE(write(client, "x", 1));"#;
    looks_real(scene, "./target", "network", "recv", "ECONNRESET");
    let scene = r#"struct sockaddr_in at; int error = 0;
        int listener = listening(&at), client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (real) shutdown(listener, SHUT_RDWR);
        struct pollfd ready = {client, POLLOUT};
        NOTE(connect(client, (void *)&at, sizeof at)), NOTE(poll(&ready, 1, -1)), NOTE(ready.revents);
        for (int times = 0; times < 2; times++) getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){4}), NOTE(error);"#;
    looks_real(scene, "./target", "network", "connect", "ECONNREFUSED");
}

#[test]
fn calls_inside_cxx_streams_and_operator_new_are_reached() {
    let project = Project::new();
    project.source(
        "target.cc",
        r#"#include <fstream>
        #include <new>
        static void save() { std::ofstream out("out"); out << "text"; if (out.is_open() && !out.flush()) *(volatile int *)0 = 1; }
        static void grow() { try { delete[] new char[77]; } catch (std::bad_alloc &) { *(volatile int *)0 = 2; } }
        static void spare() { int *number = new (std::nothrow) int; *number = 3; delete number; }
        int main() { save(); grow(); spare(); return 1; }"#,
    );
    project.squall("c++ -w target.cc -o target").exits(0);
    project.fuzz(500, "--faults memory,disk").exits(1).says("Stops on purpose").says("bad_alloc");
    assert_eq!(project.titles(), ["grow", "save", "spare"].map(|name| format!("null-dereference in {name}")));
    for finding in project.findings() {
        project.reproduce(text(&finding["id"])).exits(1).says("SEGV");
    }
}

#[test]
fn threads_and_children_are_reached_and_a_static_program_is_refused() {
    let source = r#"static void *work(void *unused) { *(char *)malloc(11) = 1; return 0; }
        static void child(void) { *(char *)malloc(12) = 1; _exit(0); }
        int main() { pthread_t thread; if (pthread_create(&thread, 0, work, 0) == 0) pthread_join(thread, 0);
            if (fork() == 0) child(); wait(0); }"#;
    let project = Project::program(source);
    project.fuzz(200, "--faults memory").exits(1);
    assert_eq!(project.titles(), ["null-dereference in child", "null-dereference in work"]);
    Project::new().with_target(source, "-static").fuzz(10, "--faults memory").exits(2).says("linked statically");
}

#[test]
fn rusts_allocator_is_reached_and_its_handler_is_a_deliberate_stop() {
    let project = Project::new();
    let library = r#"#[no_mangle] pub extern "C" fn work() -> bool {
        std::hint::black_box(vec![1u8; 77]);
        Vec::<u8>::new().try_reserve(99).is_ok()
    }"#;
    project.write("work.rs", library).shell("rustc -g --crate-type staticlib work.rs").exits(0);
    let project = project.with_target("_Bool work(void); int main() { assert(work()); }", "libwork.a");
    project.fuzz(200, "--faults memory").exits(1).says("Stops on purpose").says("memory allocation of 77 bytes failed");
    assert_eq!(project.titles(), ["assertion-failure in main"]);
}

#[test]
fn shared_libraries_other_sanitizers_and_the_landlock_tier_get_faults_too() {
    for (flags, options) in [("-fsanitize=memory", ""), ("-fsanitize=thread", ""), ("-no-pie", "--sandbox landlock")] {
        let project = Project::new();
        let library = r#"void get(void) { *(char *)calloc(1, 1) = 1; }
            void save(void) { int file = creat("/tmp/out", 0600); assert(file >= 0 || errno != EDQUOT); }"#;
        project
            .source("library.c", library)
            .squall(&format!("cc -w -shared -fPIC library.c -o libwork.so {}", flags.replace("-no-pie", "")))
            .exits(0);
        let project = project
            .with_target("void get(void), save(void); int main() { get(), save(); }", &format!("-L. -lwork {flags}"));
        project.fuzz(200, &format!("--faults all {options}")).exits(1);
        assert_eq!(project.titles(), ["assertion-failure in save", "null-dereference in get"], "{flags}");
    }
}
