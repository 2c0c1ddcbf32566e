//! Targets that behave badly while they run.

use crate::support::*;

#[test]
fn what_a_harness_does_only_once_in_a_process_is_not_unstable() {
    let project = Project::harness(
        r#"HARNESS {
            static int is_ready;
            if (STARTS("exit")) exit(0);
            if (STARTS("lazy") && !is_ready) is_ready = sink = 1;
            return 0;
        }"#,
    );
    // The second seed ends the process before the first is checked.
    project.seeds(&["lazy", "exit the process"]).fuzz(0, "").exits(0);
    assert_eq!(project.status()["stability"], 1.0);
}
use nix::sys::signal::Signal::*;

#[test]
fn carries_on_when_a_harness_calls_exit() {
    let project = Project::harness(
        r#"HARNESS { if (size && data[0] == 'x') exit(7); if (STARTS("behind it")) abort(); return 0; }"#,
    );
    project.seeds(&["x", "some other seed"]).fuzz(20_000, "").exits(1).says("the harness called exit(7)");
    assert_eq!(project.titles(), ["abort in LLVMFuzzerTestOneInput"]);
    assert_eq!(project.status()["executions"], 20_000);
}

#[test]
fn carries_on_when_the_target_is_killed_from_outside() {
    let project = Project::harness("HARNESS { usleep(1000); return 0; }");
    let campaign = project.start("run -j 1 -- ./target");
    let has_run = |runs: f64| {
        project.path("squall-out/target/progress.log").exists() && number(&project.status()["executions"]) > runs
    };
    wait_until(|| has_run(0.0));
    for (signal, only_runners) in [(SIGSEGV, true), (SIGKILL, true), (SIGKILL, false)] {
        let processes = project.target_processes();
        let is_runner = |parent| processes.iter().any(|process| process.pid == parent);
        processes
            .iter()
            .filter(|process| !only_runners || is_runner(process.ppid))
            .for_each(|process| send(process.pid, signal));
        let before = number(&project.status()["executions"]);
        wait_until(|| has_run(before + 1000.0));
    }
    send(campaign.id(), SIGINT);
    finish(campaign).exits(0).says("killed by SIGKILL");
}

const WORKER_THREAD: &str = r#"
    static int requests[2], replies[2];
    void *serve(void *unused) {
        for (uint8_t byte; read(requests[0], &byte, 1) == 1; write(replies[1], &byte, 1)) if (byte == 'T') abort();
        return 0;
    }
    __attribute__((constructor)) void set_up(void) { pthread_t thread; pipe(requests); pipe(replies); pthread_create(&thread, 0, serve, 0); }
    void ask(uint8_t byte) { write(requests[1], &byte, 1); read(replies[0], &byte, 1); }
"#;

#[test]
fn keeps_threads_that_start_in_set_up() {
    let harness = Project::harness(&format!("{WORKER_THREAD} HARNESS {{ if (size) ask(data[0]); return 0; }}"));
    let program = Project::program(&format!("{WORKER_THREAD} int main() {{ ask(getchar()); }}"));
    for (project, mode) in [(harness, "harness"), (program, "exec")] {
        project.seeds(&["a", "T", "b"]).fuzz(200, "--timeout 20s").exits(1);
        assert_eq!(project.titles(), ["abort in serve"]);
        assert_eq!(project.status()["mode"], mode);
    }
}

#[test]
fn sees_threads_and_children_that_each_input_starts() {
    let project = Project::harness(
        r#"static const uint8_t *data; static size_t size;
        void *in_thread(void *unused) { if (STARTS("thread")) sink = data[size]; return 0; }
        void in_child(void) { if (STARTS("child")) abort(); }
        int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
            pthread_t thread; data = bytes; size = count;
            pthread_create(&thread, 0, in_thread, 0); pthread_join(thread, 0);
            if (fork() == 0) in_child(); else wait(0);
            return 0;
        }"#,
    );
    project.seeds(&["some seed"]).fuzz(1000, "--timeout 20s").exits(1);
    assert_eq!(project.titles(), ["abort in in_child", "heap-buffer-overflow in in_thread"]);
    assert_eq!(project.status()["executions"], 1000);
}

#[test]
fn keeps_noise_out_of_the_corpus_and_shows_stability() {
    let cases: String = (0..200).map(|case| format!("case {case}: sink += {case}; break;\n")).collect();
    let project = Project::harness(&format!(
        r#"HARNESS {{ uint8_t noise[8]; getentropy(noise, 8);
            for (int turn = 0; turn < 1 + noise[0] % 7; turn++) switch (noise[turn + 1]) {{ {cases} }}
            if (STARTS("signal")) sink = 1;
            return 0; }}"#
    ));
    project.fuzz(30_000, "").exits(0).says("stability");
    assert!(project.corpus().len() < 20, "{}", project.corpus().len());
    assert!(project.corpus().iter().any(|input| input.starts_with(b"signal")));
    assert!(number(&project.status()["stability"]) < 0.5);

    let steady = Project::harness("HARNESS { static int once; if (!once++) sink = 1; return 0; }");
    steady.fuzz(1000, "").exits(0);
    assert_eq!(steady.status()["stability"], 1.0);
}

#[test]
fn a_slow_target_that_has_been_steady_is_not_believed_once_it_varies() {
    let cases = |count| String::from_iter((0..count).map(|case| format!("case {case}: sink += {case}; break;\n")));
    let project = Project::harness(&format!(
        r#"static volatile int zero;
        HARNESS {{ for (int turn = 0; turn < 250; turn++) {{ {work} }}
            if (size < 2) return 0;
            if (data[0] != 'n') {{ switch (data[1] - 'a') {{ {steady} }} return 0; }}
            uint8_t noise; getentropy(&noise, 1);
            switch (noise) {{ {noisy} }}
            return 0; }}"#,
        work = "if (zero) sink++;".repeat(1500),
        steady = cases(10),
        noisy = cases(200),
    ));
    let seeds = ('a'..='j').map(|letter| format!("s{letter}")).chain((0..100).map(|number| format!("noise {number}")));
    let seeds = Vec::from_iter(seeds);
    project.seeds(&Vec::from_iter(seeds.iter().map(String::as_str))).fuzz(0, "").exits(0);
    let (noisy, steady): (Vec<_>, Vec<_>) = project.corpus().into_iter().partition(|input| input.starts_with(b"n"));
    assert!(steady.len() >= 10 && noisy.len() < 12, "{} and {}", steady.len(), noisy.len());
}

#[test]
fn sees_crashes_through_the_targets_handlers_and_masks() {
    for set_up in [
        "signal(SIGSEGV, leave);",
        "signal(SIGSEGV, jump); if (sigsetjmp(back, 1)) return 0;",
        "signal(SIGSEGV, deadlock);",
        "signal(SIGSEGV, ignore);",
        "sigset_t all; sigfillset(&all); sigprocmask(SIG_BLOCK, &all, 0);",
    ] {
        let source = format!(
            r#"static sigjmp_buf back;
            void leave(int signal) {{ _exit(0); }}
            void jump(int signal) {{ siglongjmp(back, 1); }}
            void deadlock(int signal) {{ for (;;) pause(); }}
            void ignore(int signal) {{}}
            void fault(void) {{ *(volatile int *)8 = 1; }}
            HARNESS {{ {set_up} if (STARTS("boom")) fault(); return 0; }}"#
        );
        let project = Project::new().with_target(&source, "-fsanitize=fuzzer -fno-sanitize=undefined");
        project.seeds(&["boom", "fine"]).fuzz(0, "--timeout 100ms").exits(1);
        assert_eq!(project.titles(), ["null-dereference in fault"], "{set_up}");
    }
}

#[test]
fn a_fault_that_the_target_repairs_is_no_crash() {
    let project = Project::harness(
        r#"static char *page;
        void repair(int signal) { mprotect(page, 4096, PROT_WRITE); }
        HARNESS { if (!page) page = mmap(0, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            signal(SIGSEGV, repair); mprotect(page, 4096, PROT_NONE); *page = 1; return 0; }"#,
    );
    project.fuzz(500, "").exits(0).never_says("Note");
}

#[test]
fn sees_hangs_through_the_targets_handlers_and_masks() {
    let project = Project::program(
        r#"void spin(void) { for (;;) sink++; }
        void deadlock(int signal) { static pthread_mutex_t lock; for (;;) pthread_mutex_lock(&lock); }
        int main() {
            READ(stdin); sigset_t all; sigfillset(&all);
            for (int number = 1; number < 65; number++) signal(number, SIG_IGN);
            if (STARTS("lock")) { signal(SIGALRM, deadlock); raise(SIGALRM); }
            sigprocmask(SIG_BLOCK, &all, 0);
            if (STARTS("spin")) spin();
        }"#,
    );
    project.seeds(&["spin", "lock", "fine"]).fuzz(0, "--timeout 100ms").exits(1);
    assert_eq!(project.titles(), ["hang in deadlock", "hang in spin"]);
}

#[test]
fn is_unaffected_by_a_new_directory_or_closed_descriptors() {
    let body = r#"chdir("/"); for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
        if (STARTS("magic")) sink = ((volatile char *)malloc(1))[1]; return 0; }"#;
    let program = Project::program(&format!(r#"int main(int argc, char **argv) {{ READ(fopen(argv[1], "r")); {body}"#));
    for (project, arguments) in [(Project::harness(&format!("HARNESS {{ {body}")), ""), (program, "-- ./target @@")] {
        project.seeds(&["some seed"]).fuzz(500, arguments).exits(1).says("heap-buffer-overflow");
    }
}

#[test]
fn gives_each_run_a_clean_folder() {
    let body = r#"
        if (open("output", O_CREAT | O_EXCL, 0400) < 0 || mkdir("folder", 0700) || creat("folder/inner", 0) < 0) abort();
        if (mkdir("/tmp/squall-test-leftover", 0)) abort();
        for (int descriptor = 3; descriptor < 9; descriptor++) close(descriptor);
        if (STARTS("magic")) sink = 1; return 0; }"#;
    let program = format!(r#"int main(int argc, char **argv) {{ READ(fopen(argv[1], "r")); unlink(argv[1]); {body}"#);
    for (project, target) in
        [(Project::harness(&format!("HARNESS {{ {body}")), ""), (Project::program(&program), "-- ./target @@")]
    {
        for tier in ["namespaces", "landlock"] {
            project.fuzz(500, &format!("--sandbox {tier} {target}")).exits(0).never_says("crashed");
        }
        assert!(project.corpus().iter().any(|input| input.starts_with(b"magic")));
    }
}

#[test]
fn keeps_files_that_a_harness_needs_from_one_call_to_the_next() {
    let uses_it = r#"char path[99]; sprintf(path, "%s/file", folder); int file = creat(path, 0600); if (file < 0) abort(); close(file); return 0; }"#;
    for makes_it in [
        "int LLVMFuzzerInitialize() { mkdtemp(folder); } HARNESS {",
        "HARNESS { static int once; if (!once++) mkdtemp(folder);",
    ] {
        let project =
            Project::harness(&format!(r#"static char folder[] = "/tmp/squall-test-XXXXXX"; {makes_it} {uses_it}"#));
        project.fuzz(2000, "").exits(0);
    }
}

#[test]
fn gives_the_input_a_real_name_and_suffix() {
    let project = Project::program(
        r#"int main(int argc, char **argv) {
            char *path = argv[1] + strlen("--in="); struct stat file;
            if (stat(path, &file) || !S_ISREG(file.st_mode) || strcmp(strrchr(path, '.'), ".png")) return 1;
            READ(fopen(path, "r")); if (STARTS("boom")) abort();
        }"#,
    );
    project.seeds(&["boom"]).fuzz(0, "-- ./target --in=@@.png").exits(1);
}

#[test]
fn keeps_inputs_that_the_harness_turns_down_out_of_the_corpus() {
    let project = Project::harness(
        r#"HARNESS { if (STARTS("no")) { if (size > 4) sink = 1; return -1; } if (STARTS("yes")) sink = 2; return 0; }"#,
    );
    project.seeds(&["no", "no thanks", "maybe"]).fuzz(20_000, "").exits(0);
    assert!(project.corpus().iter().any(|input| input.starts_with(b"yes")));
    assert!(!project.corpus().iter().any(|input| input.starts_with(b"no")));
}

#[test]
fn catches_a_read_one_byte_past_the_input() {
    for seed in ["", "sixteen bytes..."] {
        let project =
            Project::harness(&format!("HARNESS {{ if (size == {}) sink = data[size]; return 0; }}", seed.len()));
        project.seeds(&[seed]).fuzz(0, "").exits(1);
        assert!(text(&project.finding()["message"]).starts_with("READ of size 1, 0 bytes after"));
    }
}

#[test]
fn a_shallow_crash_is_one_finding_and_hides_no_other() {
    let project = Project::harness(
        r#"void shallow(void) { abort(); }
        void deep(void) { abort(); }
        HARNESS { if (size < 12 || data[0] != 0x42) shallow(); data += 4, size -= 4; if (STARTS("further")) deep(); return 0; }"#,
    );
    project.fuzz(5000, "").exits(1);
    assert_eq!(project.titles(), ["abort in deep", "abort in shallow"]);
    assert!(project.findings().iter().any(|finding| number(&finding["count"]) > 500.0));
}

#[test]
fn saves_the_shortest_sequence_for_a_crash_that_needs_earlier_inputs() {
    let project = Project::harness(
        r#"HARNESS { static int state;
            if (size && state == 0 && data[0] == 'A') state = 1;
            else if (size && state == 1 && data[0] == 'B') state = 2;
            else if (size && state == 2 && data[0] == 'C') abort();
            return 0; }"#,
    );
    project.fuzz(100_000, "--until-finding").exits(1);
    let finding = project.finding();
    let earlier =
        finding["earlier_inputs"].as_array().unwrap().iter().map(|path| std::fs::read(text(path)).unwrap()[0]);
    assert_eq!(earlier.chain([input_of(&finding)[0]]).collect::<Vec<_>>(), b"ABC");
    project.squall("replay").exits(1).says("still fails");
}

#[test]
fn reports_a_slow_leak_and_blames_no_input_for_the_memory() {
    let project =
        Project::harness("void drip(void) { memset(malloc(50000), 1, 50000); } HARNESS { drip(); return 0; }");
    project.fuzz(10_000, "--memory 64M").exits(1);
    assert_eq!(project.titles(), ["memory-leak in drip"]);
}

#[test]
fn a_suspended_machine_causes_no_hang() {
    let project = Project::harness("HARNESS { for (int turn = 0; turn < 200000; turn++) sink++; return 0; }");
    let campaign = project.start("run -j 1 --timeout 200ms -- ./target");
    wait_until(|| !project.corpus().is_empty());
    // First the target alone stands still, and then everything does.
    for with_engine in [false, true] {
        let targets = project.target_processes().into_iter().map(|process| process.pid);
        let frozen: Vec<_> = with_engine.then_some(campaign.id() as i32).into_iter().chain(targets).collect();
        frozen.iter().for_each(|&pid| send(pid, SIGSTOP));
        std::thread::sleep(std::time::Duration::from_secs(1));
        frozen.iter().rev().for_each(|&pid| send(pid, SIGCONT));
        let before = number(&project.status()["executions"]);
        wait_until(|| number(&project.status()["executions"]) > before + 500.0);
    }
    send(campaign.id(), SIGINT);
    finish(campaign).exits(0);
}
