//! Whole programs, run again and again in one process.

use crate::support::*;

/// A run that finds anything left over crashes, in a way that no new process would repeat.
fn stays_new(project: &Project, runs: u32, arguments: &str) {
    for tier in ["namespaces", "landlock"] {
        project.fuzz(runs, &format!("--sandbox {tier} {arguments}")).exits(0).never_says("Note");
        let status = project.status();
        assert_eq!((text(&status["mode"]), number(&status["stability"])), ("rewind", 1.0));
    }
}

const CHANGES_EVERYTHING: &str = r#"#include <locale.h>
    #include <fenv.h>
    static int global = 7, zeroed, exits; static __thread int local; static char large[64 << 20], *early;
    __attribute__((constructor)) void before(void) { early = strdup("early"); }
    __attribute__((destructor)) void after(void) { free(early); }
    void at_exit(void) { if (exits++) abort(); }
    void handler(int signal) {}
    void check_and_change(char **argv) {
        char folder[999]; sigset_t mask; struct sigaction action;
        assert(global++ == 7 && !zeroed++ && !local++ && !large[12345]++ && !large[sizeof large - 9]++ && early[0]++ == 'e');
        assert(argv[0][0]++ == '/' && !getenv("LEFT") && !setenv("LEFT", "over", 1) && rand() == 1804289383);
        assert(!atexit(at_exit) && umask(0777) != 0777 && fegetround() == FE_TONEAREST && !fesetround(FE_UPWARD));
        sigaction(SIGUSR1, 0, &action); sigprocmask(SIG_BLOCK, 0, &mask);
        assert(action.sa_handler == SIG_DFL && !sigismember(&mask, SIGUSR2));
        signal(SIGUSR1, handler); sigaddset(&mask, SIGUSR2); sigprocmask(SIG_BLOCK, &mask, 0);
        for (int size = 100; size < 900000; size *= 3) { char *block = calloc(size, 1); assert(!block[size - 1]++); }
        char *pages = mmap(0, 3 << 12, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); munmap(pages + 4096, 4096);
        assert(open("/dev/null", O_RDONLY) < 6 && strstr(getcwd(folder, 999), "squall-work") && !chdir("/"));
        printf("buffered"); assert(!fclose(stdout) && !close(2));
    }"#;

#[test]
fn everything_is_as_new_for_each_input() {
    for order in ["READ(stdin); check_and_change(argv);", "check_and_change(argv); READ(stdin);"] {
        let source = format!(
            "{CHANGES_EVERYTHING} int main(int argc, char **argv) {{ {order} if (size % 2) exit(0); if (size % 3) _exit(1); }}"
        );
        stays_new(&Project::new().with_target(&source, "-lm"), 3000, "");
    }
}

#[test]
fn cxx_objects_and_streams_are_as_new() {
    let project = Project::new();
    project.source(
        "target.cc",
        r#"#include <fstream>
        #include <iostream>
        #include <map>
        #include <vector>
        static std::map<std::string, std::vector<int>> table = {{"a key that is too long to be inline", {1, 2}}};
        int main(int argc, char **argv) {
            static std::vector<int> lazy(99);
            assert(table.size() == 1 && table.begin()->second.size() == 2 && !lazy[5]++);
            table.begin()->second.resize(999);
            std::ifstream file(argv[1]);
            for (std::string line; std::getline(file, line);) try { table[line].push_back(std::stoi(line)); } catch (std::exception &) { new int[9]; }
            std::cout << table.size() << std::endl;
        }"#,
    );
    project.squall("c++ -w target.cc -o target").exits(0);
    stays_new(&project, 3000, "-- ./target @@");
}

#[test]
fn the_input_reads_the_same_in_every_way() {
    let project = Project::program(
        r#"int main(int argc, char **argv) {
            static char whole[1 << 20], again[1 << 20]; struct stat by_name, by_descriptor;
            int file = open(argv[1], O_RDONLY); ssize_t size = read(file, whole, sizeof whole);
            assert(file == 3 && !stat(argv[1], &by_name) && !fstat(file, &by_descriptor) && S_ISREG(by_name.st_mode));
            assert(by_name.st_size == size && by_descriptor.st_size == size && lseek(file, 0, SEEK_CUR) == size && !isatty(file));
            if (!size) return 0;
            char *mapped = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0);
            assert(!memcmp(mapped, whole, size) && !munmap(mapped, size) && lseek(file, -1, SEEK_END) == size - 1);
            if (whole[0] % 4 == 0) file = dup(file);
            if (whole[0] % 4 == 1) assert(open("/dev/null", O_RDONLY) == 4);
            if (whole[0] % 4 == 2) assert(!rename(argv[1], "moved") && open(argv[1], O_RDONLY) < 0);
            assert(read(file, again, 9) == 1 && again[0] == whole[size - 1] && pread(file, again, size, 0) == size && !memcmp(again, whole, size));
            assert(!close(file) && read(file, again, 1) < 0 && errno == EBADF);
        }"#,
    );
    stays_new(&project, 5000, "-- ./target @@");
}

/// Each process that runs `main`, or the part of it before the input, leaves a byte in a file outside the sandbox.
fn counting(flags: &str, body: &str) -> Project {
    let project = Project::new();
    let source = format!(
        r#"static volatile int *counter;
        __attribute__((constructor)) void map(void) {{ counter = mmap(0, 8, 3, MAP_SHARED, open("{}", O_RDWR), 0); }}
        int main() {{ {body} }}"#,
        project.path("counter").display()
    );
    project.write("counter", [0; 8]);
    project.with_target(&source, flags)
}

fn counters(project: &Project) -> [u32; 2] {
    let bytes = std::fs::read(project.path("counter")).unwrap();
    [0, 4].map(|at| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()))
}

#[test]
fn work_before_the_input_is_not_repeated() {
    let project = counting(
        "-fno-sanitize=all",
        r#"counter[0]++; char *table = malloc(9 << 20); memset(table, 5, 9 << 20);
        int font = open("/proc/self/exe", O_RDONLY); char magic[4]; read(font, magic, 1);
        READ(stdin); counter[1]++; assert(read(font, magic, 3) == 3 && !memcmp(magic, "ELF", 3));
        if (size % 2) close(font);
        assert(table[size * 5000]++ == 5); if (STARTS("magic")) sink = 1;"#,
    );
    project.fuzz(20_000, "--no-sandbox").exits(0).never_says("Note");
    let [before, after] = counters(&project);
    assert!(before < 200 && after >= 20_000, "{before} {after}");
    assert!(project.corpus().iter().any(|input| input.starts_with(b"magic")));
}

#[test]
fn descriptors_keep_their_flags() {
    let source = r#"int main(int argc, char **argv) {
        int held = open(argv[0], O_RDONLY | O_CLOEXEC), closing = open(argv[1], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        int plain = open(argv[1], O_RDONLY), marked = open(argv[1], O_RDONLY);
        fcntl(marked, F_SETFD, FD_CLOEXEC);
        for (int is_real = 0; is_real < 2; is_real++, close(dup(plain))) {
            assert(fcntl(held, F_GETFD) && fcntl(closing, F_GETFD) && !fcntl(plain, F_GETFD) && fcntl(marked, F_GETFD));
            assert(fcntl(closing, F_GETFL) == (O_NONBLOCK | 0100000) && fcntl(plain, F_GETFL) == 0100000);
        }
        READ(fdopen(plain, "r"));
    }"#;
    stays_new(&Project::program(source), 300, "-- ./target @@");
}

#[test]
fn a_million_rewinds_take_no_more_memory_or_descriptors() {
    let project = counting(
        "-fno-sanitize=all",
        r#"READ(stdin); struct rusage usage; getrusage(RUSAGE_SELF, &usage);
        memset(malloc(9000), 1, 9000);
        if (counter[1]++ % 64 == 0) { memset(malloc(1 << 18), 1, 1 << 18); assert(open("/dev/null", O_RDONLY) == 4); }
        if (usage.ru_maxrss > counter[0]) counter[0] = usage.ru_maxrss;"#,
    );
    project.fuzz(1_000_000, "--no-sandbox --mode rewind --max-len 64").exits(0).never_says("Note");
    let [peak_kilobytes, runs] = counters(&project);
    assert!(peak_kilobytes < 8000 && runs >= 1_000_000, "{peak_kilobytes} {runs}");
}

#[test]
fn the_rewound_twin_still_sees_every_kind_of_error() {
    let project = Project::program(
        r#"static char global[8], *early;
        __attribute__((constructor)) void before(void) { early = malloc(8); }
        void in_heap(char *block) { free(block); sink = *block; }
        void in_global(size_t at) { sink = ((volatile char *)global)[at]; }
        void in_stack(size_t at) { char local[8]; sink = ((volatile char *)local)[at]; }
        void in_early_block(void) { sink = *early; }
        int main() {
            READ(stdin); free(early);
            if (STARTS("heap")) in_heap(malloc(8));
            if (STARTS("global")) in_global(8);
            if (STARTS("stack")) in_stack(8);
            if (STARTS("the early one")) in_early_block();
            sink = (int)size + 0x7fffffff;
        }"#,
    );
    project.seeds(&["1", "2", "3", "a calm seed, long enough"]).fuzz(20_000, "").exits(1).never_says("Note");
    let expected = [
        "global-buffer-overflow in in_global",
        "heap-use-after-free in in_early_block",
        "heap-use-after-free in in_heap",
        "signed-integer-overflow in main",
        "stack-buffer-overflow in in_stack",
    ];
    assert_eq!(project.titles(), expected);
}

#[test]
fn what_cannot_be_undone_is_forked_and_status_says_why() {
    for (body, reason) in [
        (
            "pthread_t thread; pthread_create(&thread, 0, (void *)getpid, 0); pthread_join(thread, 0);",
            "threads or processes",
        ),
        ("if (fork() == 0) _exit(0); wait(0);", "threads or processes"),
        ("alarm(100);", "timers"),
        ("nice(1);", "system call"),
    ] {
        let source = format!(
            r#"int main() {{ uint8_t data[9]; size_t size = read(0, data, 2); {body} size += read(0, data + size, 7); if (STARTS("boom")) abort(); }}"#
        );
        let project = Project::program(&source);
        project.seeds(&["calm"]).fuzz(300, "").exits(1).says("now runs in fork mode");
        assert_eq!(project.status()["mode"], "fork");
        project.squall("status").says(reason);
    }
}

#[test]
fn a_rare_escape_costs_only_its_own_process() {
    // Only the one seed has this hash, so the search cannot make escapes common. The child's edge always counts.
    let project = Project::program(
        r#"static uint64_t hash(const void *data, size_t size) {
            uint64_t hash = 1;
            for (size_t at = 0; at < size; at++) hash = (hash ^ ((const uint8_t *)data)[at]) * 0x100000001b3;
            return hash;
        }
        int main() { READ(stdin); if (hash(data, size) == hash("fork now", 8)) { if (fork() == 0) _exit(0); wait(0); } }"#,
    );
    project.seeds(&["fork now", "other"]).fuzz(20_000, "").exits(0);
    assert!(project.corpus().contains(&b"fork now".to_vec()));
    assert_eq!(project.status()["mode"], "rewind");
}

#[test]
fn a_difference_from_a_new_process_ends_the_rewinding() {
    // A shared mapping from before `main` is the one kind of memory that is not put back.
    let source = r#"static int *shared;
        __attribute__((constructor)) void map(void) { shared = mmap(0, 8, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }
        int main() { READ(stdin); if (*shared == getpid()) sink = 1; *shared = getpid(); }"#;
    let project = Project::program(source);
    project.fuzz(300, "").exits(0).says("took other edges when rewound");
    assert_eq!(project.status()["mode"], "fork");
}

#[test]
fn the_mode_can_be_chosen() {
    let project = Project::program(r#"int main() { READ(stdin); if (STARTS("boom")) abort(); }"#);
    for mode in ["rewind", "fork", "exec"] {
        project.seeds(&["calm"]).fuzz(200, &format!("--mode {mode} -o {mode}")).exits(1);
        assert_eq!(project.squall(&format!("status --json -C {mode}")).json()["targets"][0]["mode"], mode);
    }
}

#[test]
fn the_clock_and_random_sources_repeat_and_sleep_is_free() {
    let project = Project::program(
        r#"#include <sys/random.h>
        #include <sys/time.h>
        #include <time.h>
        int main() {
            READ(stdin); uint32_t a, b; struct timeval day; struct timespec now; time_t start = time(0);
            getrandom(&a, 4, 0); getentropy(&b, 4); sleep(3600); gettimeofday(&day, 0); clock_gettime(CLOCK_MONOTONIC, &now);
            if (day.tv_sec - start < 3600 || a == b) return 0;
            uint32_t key = a ^ b ^ arc4random() ^ day.tv_usec ^ now.tv_nsec ^ clock();
            if (size >= 4 && !memcmp(data, &key, 4)) abort();
        }"#,
    );
    for mode in ["rewind", "fork"] {
        project
            .seeds(&["seed"])
            .fuzz(500, &format!("--until-finding --mode {mode} -o {mode}"))
            .exits(1)
            .says("abort in main");
        project.squall(&format!("replay -C {mode}")).exits(1);
    }
}

#[test]
fn a_program_that_really_waits_gets_real_time() {
    let project = Project::program(
        r#"#include <poll.h>
        #include <time.h>
        int main() {
            READ(stdin); time_t start = time(0);
            while (time(0) < start + 1) poll(0, 0, 20);
            if (fork() == 0) { poll(0, 0, 20); _exit(0); }
            for (int tries = 0; waitpid(-1, 0, WNOHANG) == 0; tries++) { assert(tries < 500); usleep(100000); }
        }"#,
    );
    project.fuzz(0, "--timeout 60s").exits(0).never_says("Note");
}

#[test]
fn every_page_that_a_run_writes_is_put_back_however_it_was_written() {
    let project = Project::program(
        r#"static char blank[4 << 20], huge[40 << 20], filled[1 << 20] = {1};
        static char *heap, *mapped;
        __attribute__((constructor)) void fill(void) {
            heap = memset(sbrk(1 << 20), 7, 1 << 20);
            munmap(mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 20);
            mapped = mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        }
        int main() {
            READ(stdin); size_t at = 1;
            for (size_t index = 0; index < size; index++) at = at * 31 + data[index];
            at = at % 255 * 4096 + 8;
            sink = blank[at + 8192];
            if (blank[at] || blank[2 * at] || huge[at] || filled[at] || filled[0] != 1 || heap[at] != 7 || mapped[at]) abort();
            blank[at] = huge[at] = filled[at] = filled[0] = heap[at] = mapped[at] = 2;
            getcwd(blank + 2 * at, 100);
        }"#,
    );
    project.seeds(&["seed"]).fuzz(5000, "").exits(0).never_says("Note");
    assert_eq!(project.status()["mode"], "rewind");
}

#[test]
fn an_audit_compares_edges_output_files_and_exit_status() {
    let project = Project::program(
        r#"static int *shared;
        __attribute__((constructor)) void map(void) { shared = mmap(0, 8, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }
        int main() {
            fputs("before the input\n", stderr);
            READ(stdin); int again = *shared == getpid(); *shared = getpid();
            FILE *file = fopen("result", "w"); fwrite(data, 1, size, file); fwrite(data, 1, size, stdout);
            struct stat input; fstat(0, &input); printf("%ld.%ld", input.st_mtim.tv_sec, input.st_mtim.tv_nsec);
            if (STARTS("output")) printf("%d", again);
            if (STARTS("files")) fprintf(file, "%d", again);
            if (STARTS("edges") && again) sink = 1;
            if (STARTS("varies")) printf("%d", getpid());
            if (STARTS("forks") && fork() == 0) _exit(0);
            return STARTS("status") ? again : 0;
        }"#,
    );
    project.seeds(&["calm"]).fuzz(0, "--mode rewind").exits(0);
    project.squall("corpus audit").exits(0).says("1 of 1 input ran in a reused process. 1 behaved as in a new one");
    for (name, input) in ["edges", "files", "output", "status", "varies", "forks"].iter().enumerate() {
        project.write(format!("squall-out/target/corpus/z{name}"), input);
    }
    let audit = project.squall("corpus audit --json").exits(1).json()[0].take();
    let differences: Vec<_> = audit["differences"].as_array().unwrap().iter().map(|one| text(&one["what"])).collect();
    assert_eq!(differences, ["edges", "files", "output", "exit status"]);
    assert_eq!(["entries", "reused", "varying"].map(|field| number(&audit[field])), [7.0, 6.0, 1.0]);
}

#[test]
fn the_twin_skips_the_work_before_the_input_too_and_still_sees_errors() {
    let project = counting(
        "",
        r#"counter[0] += __has_feature(address_sanitizer);
        char *table = malloc(20000), *gone = malloc(8), local[16] = "fresh";
        for (int at = 0; at < 20000; at++) table[at] = sink == 1 ? 0 : 5;
        READ(stdin); counter[1] += __has_feature(address_sanitizer);
        assert(table[size]++ == 5 && local[0]++ == 'f');
        gone[0] = 1; free(gone);
        if (STARTS("stack")) local[16 + sink] = 1;
        if (STARTS("heap?")) table[20000] = 1;
        if (STARTS("freed")) sink = gone[0];"#,
    );
    project.seeds(&["calm"]).fuzz(20_000, "--no-sandbox --max-len 4 -o calm").exits(0).never_says("Note");
    let [before, after] = counters(&project);
    assert!(before < 20 && after > 200, "{before} {after}");
    project.seeds(&["stack", "heap?", "freed"]).fuzz(0, "--no-sandbox").exits(1).never_says("Note");
    let mut titles = project.titles();
    titles.retain(|title| !title.starts_with("out-of-bounds-index"));
    assert_eq!(
        titles,
        ["heap-buffer-overflow in main", "heap-use-after-free in main", "stack-buffer-overflow in main"]
    );
}

#[test]
fn any_call_may_be_the_first_to_touch_the_input() {
    for first in [
        "read(0, data, 1)",
        "pread(0, data, 1, 0)",
        "lseek(0, 0, SEEK_END)",
        "fstat(0, &status)",
        "mmap(0, 1, PROT_READ, MAP_PRIVATE, 0, 0)",
        "isatty(0)",
        "fcntl(0, F_GETFL)",
        "syscall(0, 0, data, 1)",
    ] {
        let project = Project::program(&format!(
            "int main() {{ char data[9]; struct stat status; for (int turn = 0; turn < 9000; turn++) sink++;
            sink = (long){first}; if (read(0, data, 9) > 1 && data[1] == 'x') puts(\"x\"); }}"
        ));
        project.seeds(&["seed"]).fuzz(500, "").exits(0).never_says("Note");
        assert_eq!(project.status()["mode"], "rewind", "{first}");
        project.squall("corpus audit").exits(0);
    }
}

#[test]
fn saving_a_large_image_is_not_charged_to_the_run() {
    let source =
        "char table[256 << 20]; __attribute__((constructor)) void fill(void) { memset(table, 1, sizeof table); }
        int main() { READ(stdin); table[size << 12] = 2; }";
    let project = Project::new().with_target(source, "-fno-sanitize=all");
    project.seeds(&["seed"]).fuzz(30, "--timeout 100ms").exits(0).never_says("cut short");
    assert_eq!(project.corpus(), [b"seed"]);
}
