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
    let own = project.squall("coverage --json --lcov own.info").exits(0).json();
    let theirs = project.shell(
        "clang-19 -fprofile-instr-generate -fcoverage-mapping -fcoverage-mcdc main.c parse.c -o plain
        for input in squall-out/target/corpus/*; do LLVM_PROFILE_FILE=%p.raw ./plain <$input; done
        llvm-profdata-19 merge *.raw -o merged
        llvm-cov-19 export plain -instr-profile merged -format lcov >theirs.info
        llvm-cov-19 export plain -instr-profile merged -summary-only",
    );
    let theirs = theirs.exits(0).json();
    for kind in ["functions", "lines", "regions", "branches", "mcdc"] {
        let theirs = &theirs["data"][0]["totals"][kind];
        assert_eq!(own["totals"][kind], json!({"count": theirs["count"], "covered": theirs["covered"]}), "{kind}");
        assert!(number(&theirs["covered"]) > 0.0);
    }
    assert_eq!(project.read("own.info"), project.read("theirs.info"));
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
