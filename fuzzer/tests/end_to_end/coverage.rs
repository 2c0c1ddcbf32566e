//! `squall coverage`

use crate::support::*;
use serde_json::{Value, json};

const LIBRARY: &str = r#"#include <stdlib.h>
#include <string.h>
#define IS_LONG(size) ((size) > 900)
static int deep(const char *data) {
    int sum = 0;
    while (*data)
        sum += *data++;
    return sum;
}
int parse(const char *data, size_t size) {
    char *copy = malloc(size + 1);
    if (!copy) {
        return -1;
    }
    free(copy);
    if (size > 2 && data[0] == 'a')
        return 1; /* </pre><script> */
    if (size == 77)
        return deep(data);
    if (IS_LONG(size))
        return 3;
    return 0;
}
"#;
const MAIN: &str = "#include <stdio.h>\nint parse(const char *, size_t);\nint main(void) {
    char data[1000] = {0};
    return parse(data, fread(data, 1, 999, stdin)) < 0;\n}\n";

fn campaign(build: &str) -> Project {
    let project = Project::new();
    project.write("parse.c", LIBRARY).write("main.c", MAIN).seeds(&["abc", "b"]).shell(build).exits(0);
    project.fuzz(0, "").exits(0);
    project
}

fn lines(coverage: &Value) -> f64 {
    number(&coverage["totals"]["lines"]["covered"])
}

#[test]
fn it_is_what_llvm_cov_says_of_an_ordinary_build_even_after_a_clean() {
    let project = campaign(
        "echo 'PARSE_1 { global: parse; local: *; };' >made.ver
        squall cc -fPIC -c parse.c && squall cc -shared parse.o -Wl,-version-script -Wl,made.ver -o libparse.so
        squall cc main.c -L. -lparse -Wl,-rpath,$PWD -o target",
    );
    project.shell("rm made.ver parse.o libparse.so target").exits(0);
    agrees_with_llvm_cov(&project, "clang-19 main.c parse.c");
}

/// Compares `squall coverage`, which is given no LLVM tool, with `llvm-cov` on the program that `compile` builds.
fn agrees_with_llvm_cov(project: &Project, compile: &str) {
    let own = project.shell(&format!("{}; squall coverage --json --lcov own.info", hide("llvm-*"))).exits(0).json();
    let theirs = project.shell(&format!(
        "{compile} -fprofile-instr-generate -fcoverage-mapping -fcoverage-mcdc -o plain
        for input in squall-out/target/corpus/*; do LLVM_PROFILE_FILE=%p.raw ./plain <$input; done
        llvm-profdata-19 merge *.raw -o merged
        llvm-cov-19 export plain -instr-profile merged -format lcov >theirs.info
        llvm-cov-19 export plain -instr-profile merged -summary-only",
    ));
    let theirs = theirs.exits(0).json();
    for kind in ["functions", "lines", "regions", "branches", "mcdc"] {
        let theirs = &theirs["data"][0]["totals"][kind];
        assert_eq!(own["totals"][kind], json!({"count": theirs["count"], "covered": theirs["covered"]}), "{kind}");
        assert!(number(&theirs["covered"]) > 0.0);
    }
    assert_eq!(project.read("own.info"), project.read("theirs.info"));
}

#[test]
fn templates_macros_and_long_decisions_count_as_in_llvm_cov() {
    let project = Project::new();
    let header = "#define BETWEEN(x, low, high) ((x) >= (low) && (x) <= (high))
        #define IS_DIGIT(x) BETWEEN(x, '0', '9')
        #define CHECK(x) do { \\
            if (!(x)) \\
                return 0; \\
        } while (0)
        template <class T> T larger(T a, T b) {
            // Only one instantiation takes this branch.
            if (a > b || (sizeof(T) == 1 && a == 'z'))
                return a;

            return b;
        }
        inline int used_once(int x) { return x ? 1 : 2; }
        inline int never_used(int x) { return x ? 3 : 4; }";
    let other = "#include \"../shared.h\"
        int other(const char *text) {
            CHECK(text[0] != 'q');
            switch (text[0]) {
            case 'a': case 'b': return used_once(text[1]);
            case 'c': break;
            default:
        #if 0
                return 9;
        #endif
                if (IS_DIGIT(text[0]) || text[0] == '-') return 5;
            }
            return larger(1L, 2L);
        }";
    let main = r#"#include "shared.h"
        extern "C" long read(int, void *, unsigned long);
        int other(const char *);
        int main() {
            char text[9] = {0};
            read(0, text, 8);
            auto is = [&](int at) { return text[at] == 'a'; };
            int sum = other(text) + larger(text[0], text[1]);
            if ((is(0) || is(1)) && (is(2) || (is(3) && !is(4))) || text[5] == 'x')
                for (char *at = text; *at; at++) sum += IS_DIGIT(*at);
            return sum < 0;
        }"#;
    project.write("shared.h", header).write("more/other.cc", other).write("main.cc", main);
    project.seeds(&["a", "aba", "ba-a", "ba-aa", "c", "q", "7za", "-----x", "za1a9"]);
    project.squall("c++ -w main.cc more/other.cc -o target").exits(0);
    project.fuzz(0, "").exits(0);
    agrees_with_llvm_cov(&project, "clang++-19 -w main.cc more/other.cc");
}

#[test]
fn it_names_blockers_marks_faults_and_compares() {
    let project = campaign("squall cc main.c parse.c -o target");
    project
        .squall("coverage")
        .exits(0)
        .says("parse.c:18 in parse hides 7 lines, 1 function\n    `size == 77` was never true")
        .says("`IS_LONG` only ever went one way");
    let all = project.squall("coverage --json").json();
    assert!(lines(&project.squall("coverage --json seeds/0").json()) < lines(&all));
    project.squall("coverage --fail-under 50").exits(0);
    project.squall("coverage --fail-under 90").exits(1).says("under 90%");
    project.squall("coverage nothing").exits(2).says("neither a file nor a finding");

    project.write("more/0", [b'x'; 77]).squall("run -C other -j 1 --runs 0 -i more -- ./target").exits(0);
    let against = project.squall("coverage --against other --json").json()["against"].take();
    let of_file = |side: &str| against[side][project.path("parse.c").to_str().unwrap()].clone();
    assert_eq!(of_file("only_there"), json!([4, 5, 6, 7, 8, 9, 19]));
    assert!(of_file("only_here").as_array().unwrap().contains(&json!(17)));

    project.fuzz(3000, "--faults memory").exits(0);
    let faulted = project.squall("coverage --only parse.c --json --html page.html").json();
    assert_eq!(faulted["files"][0]["lines_only_through_faults"], json!([13, 14]));
    project.squall("coverage --only parse.c --lcov lcov.info").exits(0);
    let cases = number(&faulted["inputs"]) + number(&faulted["cases_with_faults"]);
    assert!(project.read("lcov.info").contains(&format!("FNDA:{cases},parse\n")), "{}", project.read("lcov.info"));
    let page = project.read("page.html");
    assert!(page.contains(r#"id="line-0-13" class="faults""#) && page.contains("&lt;script&gt;"), "{page}");
}

#[test]
fn the_counts_do_not_depend_on_the_number_of_workers() {
    let project = Project::harness(
        "int LLVMFuzzerInitialize(int *argc, char ***argv) { return 0; }\nHARNESS { return size % 3 ? 0 : sink; }",
    );
    (0..200).for_each(|len| _ = project.write(format!("many/{len}"), vec![b'a'; len]));
    project.fuzz(0, "").exits(0);
    project.shell("for jobs in 1 3; do squall coverage many -j $jobs --lcov $jobs.info; done").exits(0);
    assert_eq!(project.read("1.info"), project.read("3.info"));
    assert!(project.read("3.info").contains("FNDA:1,LLVMFuzzerInitialize\nFNDA:200,LLVMFuzzerTestOneInput"));
}

#[test]
fn sources_that_have_changed_or_gone_are_named() {
    let project = Project::new();
    project.write("limit.h", "#define LIMIT 3\n");
    let project = project.with_target("#include \"limit.h\"\nHARNESS { return size > LIMIT; }", "-fsanitize=fuzzer");
    project.seeds(&["a"]).fuzz(0, "").exits(0);
    project.squall("coverage").exits(0);
    project.write("limit.h", "#define LIMIT 4\n");
    for command in ["coverage", "mutants"] {
        project.squall(command).exits(2).says("limit.h has changed");
    }
    project.shell("rm target.c; squall coverage").exits(2).says("target.c has gone");
}

#[test]
fn a_library_with_versions_may_be_linked_by_its_path() {
    let project = campaign(
        "echo 'PARSE_1 { global: parse; };' >kept.ver
        squall cc -fPIC -shared parse.c -Wl,--version-script=kept.ver -o libparse.so
        squall cc main.c $PWD/libparse.so -o target",
    );
    assert_eq!(project.squall("coverage --only parse.c --json").json()["totals"]["functions"]["covered"], 1);
}
