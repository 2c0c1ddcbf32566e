//! One bug is one finding, and two bugs are two.

use crate::support::*;

/// The first byte of an input picks a path, and inputs that fail for one reason share a line of `bugs`.
#[track_caller]
fn groups(compilers: &[&str], source: &str, bugs: &[&str]) -> Project {
    let project = Project::new();
    project
        .write(if source.contains("std::") { "target.cc" } else { "target.c" }, format!("{HEADERS}{source}\n{MAIN}"));
    for path in bugs.iter().flat_map(|bug| bug.chars()) {
        project.write(format!("crashes/{path}1"), format!("{path}bcdefghijklmnopqrstuvwxyz"));
        project.write(format!("crashes/{path}2"), format!("{path}{}", "other ".repeat(5)));
    }
    for compiler in compilers {
        project.shell(&format!("rm -rf squall-out; {compiler} -w target.c* -o target")).exits(0);
        let files = project.squall("triage --json --timeout 300ms crashes -- ./target @@").exits(1).json();
        let mut found = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
        for file in files.as_array().unwrap() {
            found.entry(file["finding"].to_string()).or_default().insert(text(&file["file"]).as_bytes()[8] as char);
        }
        let mut found: Vec<String> = found.into_values().map(String::from_iter).collect();
        found.sort();
        assert_eq!(found, bugs, "{compiler}: {}", project.squall("findings").stdout);
    }
    project
}

const HEADERS: &str =
    "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nstatic volatile int sink;\n";
const MAIN: &str = r#"int main(int argc, char **argv) {
    char buffer[64];
    size_t size = fread(buffer, 1, sizeof buffer, fopen(argv[1], "r"));
    char *data = (char *)memcpy(malloc(size), buffer, size);
    if (size > 0) parse(data, size);
    return 0;
}"#;
const SQUALL_AND_ASAN: &[&str] = &["squall cc -O2", "clang-19 -g -O0 -fsanitize=address"];

#[test]
fn two_callers_that_misuse_one_helper_are_two_bugs() {
    let source = r#"
static void copy(char *to, const char *from, size_t len) { memcpy(to, from, len); }
static int word_at(const char *p) {
    int high = p[0] << 8;
    return high | p[1];
}
static void spell(char *to, const char *from) {
    while (*from > ' ' || *from == ' ') *to++ = *from++;
}
static void name(const char *data, size_t size) { char small[4]; copy(small, data, size); sink = small[sink]; }
static void tag(const char *data, size_t size) { char *small = malloc(4); copy(small, data, size); sink = small[sink]; }
static void width(const char *data, size_t size) { sink = word_at(data + size - size % 2); }
static void height(const char *data, size_t size) { sink = 1 + word_at(data + size - size % 2); }
static void street(const char *data) { char *line = malloc(2); spell(line, data); sink = line[sink]; }
static void town(const char *data) { char *line = malloc(3); spell(line, data); sink = line[sink]; }
static void parse(const char *data, size_t size) {
    if (*data == 'a') name(data, size);
    if (*data == 'b') tag(data, size);
    if (*data == 'c') width(data, size);
    if (*data == 'd') height(data, size);
    if (*data == 'e') street(data);
    if (*data == 'f') town(data);
}"#;
    let project = groups(SQUALL_AND_ASAN, source, &["a", "b", "c", "d", "e", "f"]);
    project.squall("findings").says("heap-buffer-overflow in copy (target.c:7, from target.c:16)");
}

#[test]
fn a_faulty_function_with_many_callers_is_one_bug() {
    let source = r#"
static void skip_word(const char *p) {
    while (*p) p++;
    sink = *p + (long)p;
}
static void remember(const char *data, size_t size) {
    char *kept = malloc(4);
    memcpy(kept, data, size);
    sink = kept[sink];
}
static int *find(const char *key) { return sink ? (int *)key : 0; }
static void look_up(const char *key) { int *found = find(key); sink = *(volatile int *)found; }
#define CALLER(name, call) static void name(const char *data, size_t size) { call; sink++; }
CALLER(a, skip_word(data))
CALLER(b, skip_word(data + 1))
CALLER(c, b(data, size))
CALLER(d, remember(data, size))
CALLER(e, remember(data + 1, size - 1))
CALLER(f, look_up(data))
CALLER(g, look_up(data + 1))
static void parse(const char *data, size_t size) {
    void (*paths[])(const char *, size_t) = {a, b, c, d, e, f, g};
    if (*data >= 'a' && *data <= 'g') paths[*data - 'a'](data, size);
}"#;
    groups(SQUALL_AND_ASAN, source, &["abc", "de", "fg"]);
}

#[test]
fn a_size_that_is_too_small_and_a_faulty_macro_are_one_bug_each() {
    let source = r#"
#define APPEND(list, room, count, value) \
    if (count <= room) list[count++] = value
static char *volatile list;
static void quote(const char *data, size_t size) {
    char *all = malloc(size + (*data == 'b'));
    char *at = all;
    *at++ = '<';
    memcpy(at, data, size);
    all[size + 1] = '>';
    list = all;
}
static void parse(const char *data, size_t size) {
    int count = 4;
    list = malloc(4);
    if (*data == 'a' || *data == 'b') quote(data, size);
    if (*data == 'c') APPEND(list, 4, count, 1);
    if (*data == 'd') APPEND(list, 4, count, 2);
    if (*data == 'e') abort();
    if (*data == 'f') abort();
}"#;
    let project = groups(&["clang-19 -g -fsanitize=address", "squall cc -O2"], source, &["ab", "cd", "e", "f"]);
    let before = project.findings().len();
    project.write("target.c", "edited").squall("run --runs 0 -i crashes").exits(1);
    assert_eq!(project.findings().len(), before);
}

#[test]
fn a_stale_pointer_is_one_bug_however_it_is_used() {
    let source = r#"
static char *volatile block;
static void let_go(void *memory) { free(memory); }
static void close_early(void) { let_go(block); sink++; }
static void time_out(void) { let_go(block); sink--; }
static void parse(const char *data, size_t size) {
    block = malloc(16);
    if (*data <= 'c') close_early(); else time_out();
    if (*data == 'a' || *data == 'd') sink = block[3];
    if (*data == 'b') memcpy(block, data, size % 8 + 1);
    if (*data == 'c') free(block);
}"#;
    groups(SQUALL_AND_ASAN, source, &["abc", "d"]);
}

#[test]
fn a_runaway_recursion_is_one_bug_wherever_the_stack_ends() {
    let source = r#"
static void even(int pad);
__attribute__((noinline)) static void leaf(void) { volatile char room[200]; room[0] = 1; }
__attribute__((noinline)) static void odd(int pad) { leaf(); even(pad); sink++; }
__attribute__((noinline)) static void even(int pad) { volatile char room[pad]; room[0] = 1; odd(pad); sink++; }
__attribute__((noinline)) static void alone(void) { alone(); sink++; }
static void parse(const char *data, size_t size) {
    if (*data == 'z') alone();
    if (*data == 'c') odd(size);
    if (*data == 'a' || *data == 'b') even(*data * size);
}"#;
    groups(&["squall cc -O1", "gcc -g"], source, &["abc", "z"]);
}

#[test]
fn assertions_and_exceptions_go_by_their_place_and_not_by_values_in_their_messages() {
    let source = r#"
#include <stdexcept>
#include <string>
#include <vector>
[[noreturn]] static void give_up(const std::string &why) { throw std::runtime_error(why); }
static void parse(const char *data, size_t size) {
    assert(*data != 'a');
    assert(*data != 'b');
    if (*data == 'c' || *data == 'd') throw std::length_error("length " + std::to_string(size + *data));
    if (*data == 'e') give_up("no header");
    if (*data == 'f') give_up("no body");
    if (*data == 'g') sink = std::vector<int>(2).at(size);
}"#;
    let project = groups(&["g++ -g", "squall c++"], source, &["a", "b", "cd", "e", "f", "g"]);
    let findings = project.findings();
    assert!(
        findings.iter().any(|finding| text(&finding["message"]).contains("std::runtime_error', what():  no header"))
    );
}

#[test]
fn own_functions_are_not_dropped_for_their_names() {
    let source = r#"
void __asan_like(volatile char *p) { if (sink < 9) p[sink] = 1; }
void abort_handler(volatile char *p) { if (sink < 9) p[sink] = 2; }
static void parse(const char *data, size_t size) { (*data == 'a' ? __asan_like : abort_handler)(0); }"#;
    let project = groups(&["squall cc"], source, &["a", "b"]);
    assert_eq!(project.titles(), ["null-dereference in __asan_like", "null-dereference in abort_handler"]);
}

#[test]
fn programs_without_symbols_or_a_loader_are_sorted_too() {
    let source = r#"
__attribute__((noinline)) static void reads(char *p) { sink = *(volatile char *)p; }
__attribute__((noinline)) static void writes(char *p) { *(volatile char *)p = 1; }
static void parse(const char *data, size_t size) {
    if (*data == 'a') reads(0);
    if (*data == 'b') reads((char *)8);
    if (*data == 'c') writes((char *)(size << 32));
    if (*data == 'd') abort();
    if (*data == 'e') { sink++; abort(); }
    assert(*data != 'f');
}"#;
    let project = groups(
        &["gcc -s", "gcc -static", "gcc -static -s", "clang-19 -s -fsanitize=address", "gcc -no-pie"],
        source,
        &["ab", "c", "d", "e", "f"],
    );
    let worst = &project.findings()[0];
    assert_eq!([&worst["title"], &worst["severity"]], ["segmentation-fault in writes", "high"]);
    assert_eq!((&worst["cwe"], &worst["reason"]), (&787.into(), &"it writes to a wild address".into()));
}

#[test]
fn each_hang_is_saved_with_the_loop_that_it_spins_in() {
    let source = r#"
static void parse(const char *data, size_t size) {
    while (*data == 'a')
        sink += strlen(getenv("PATH"));
    while (*data == 'b') {
        sink++;
        sink--;
    }
}"#;
    let project = groups(&["squall cc", "gcc -g"], source, &["a", "b"]);
    assert_eq!(project.titles(), ["hang in parse"; 2]);
}

#[test]
fn rust_panics_go_by_their_place_in_the_users_code() {
    let project = Project::new();
    project.write(
        "target.rs",
        r#"fn first(data: &[u8]) -> u8 { data[data.len() + 3] }
        fn second(data: &[u8]) -> u8 { *data.get(99).unwrap() }
        fn third(data: &[u8]) -> u8 { *data.get(98).unwrap() }
        fn main() {
            if option_env!("HOOK").is_some() { let tell = std::panic::take_hook(); std::panic::set_hook(Box::new(move |panic| { tell(panic); std::process::abort() })) }
            let data = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();
            match data.first() { Some(b'a') => first(&data), Some(b'b') => second(&data), Some(b'c') => third(&data), _ => std::process::exit(101) };
        }"#,
    );
    project.seeds(&["a", "aaa", "b", "bb", "c", "no panic"]);
    for compiler in ["rustc", "rustc -C panic=abort", "HOOK=1 rustc"] {
        project
            .shell(&format!("rm -rf squall-out; {compiler} -g target.rs; squall triage seeds -- ./target @@"))
            .exits(1)
            .says("5 of 6 files");
        assert_eq!(project.titles(), ["panic in target::first", "panic in target::second", "panic in target::third"]);
    }
}

#[test]
fn an_id_outlasts_edits_other_flags_and_another_folder() {
    let ids = ["-O0", "-O2"].map(|flags| {
        let lines = if flags == "-O0" { "" } else { "\n\nstatic int added;\n" };
        let source = format!("{lines}static void parse(const char *data, size_t size) {{\n sink = data[size];\n}}");
        groups(&[&format!("squall cc {flags}")], &source, &["a"]).finding()["id"].take()
    });
    assert_eq!(ids[0], ids[1]);
}
