//! `squall mutants`

use crate::support::*;
use serde_json::Value;

const PROGRAM: &str = r#"static int unused(int n) { return n + 7; }
static int judge(const uint8_t *data, size_t size) {
    char *copy = malloc(size);
    for (size_t at = 0; at < size;) {
        copy[at] = data[at];
        at += 1;
    }
    sink = copy[0];
    free(copy);
    puts("judged");
    int same = (int)size + 0;
    if (data[0] == 'z') puts("zed");
    if (size == 99) return unused(same);
    return 0;
}
int main(void) { READ(stdin); return size ? judge(data, size) : 0; }"#;

/// The mutant whose line has this text.
#[track_caller]
fn mutant<'a>(tested: &'a Value, after: &str) -> &'a Value {
    let found = tested["mutants"].as_array().unwrap().iter().find(|mutant| text(&mutant["after"]).contains(after));
    found.unwrap_or_else(|| panic!("no {after:?} in {tested:#}"))
}

#[test]
fn each_mutant_gets_its_verdict_and_fuzzing_kills_a_survivor() {
    let project = Project::program(PROGRAM);
    project.seeds(&["yes"]).fuzz(0, "").exits(0);
    let tested = project.squall("mutants --json").exits(0).json();
    for (after, verdict) in [
        ("at <= size", "crash"),
        ("data[0] != 'z'", "output"),
        ("return 1;", "status"),
        ("if (0) puts", "survived"),
        ("n - 7", "unreached"),
        ("size - 0", "proved-equivalent"),
    ] {
        assert_eq!(mutant(&tested, after)["verdict"], verdict, "{after}");
    }
    let count = |name: &str| number(&tested["counts"][name]);
    assert_eq!(count("killed_by_hang"), 1.0);
    let killed = ["crash", "hang", "status", "output"].map(|cause| count(&format!("killed_by_{cause}")));
    let score = 100.0 * killed.iter().sum::<f64>() / (count("mutants") - count("proved_equivalent"));
    assert!((number(&tested["score"]) - score).abs() < 1e-9);

    let id = text(&mutant(&tested, "size == 100")["id"]);
    let hanging = tested["mutants"].as_array().unwrap().iter().find(|mutant| mutant["verdict"] == "hang").unwrap();
    project.squall(&format!("mutants --equivalent {id} --equivalent {}", text(&hanging["id"]))).exits(0);
    project.squall("mutants --equivalent 123").exits(2).says("no mutant 123");
    project
        .squall("mutants --fail-under 99")
        .exits(1)
        .says("-     if (data[0] == 'z') puts(\"zed\");\n+     if (0) puts(\"zed\");")
        .never_says(id);
    project.squall("report").says("killed by a hang: 1").says("equivalent, as marked: 1");

    // However slow the machine, one of these gets far enough.
    wait_until(|| {
        project.squall("mutants --fuzz 1s").exits(0);
        project.corpus().iter().any(|input| input.starts_with(b"z"))
    });
}

#[test]
fn cxx_with_templates_and_constants_is_mutated_where_it_compiles() {
    let project = Project::new();
    project.source(
        "target.cc",
        r#"#include <string>
        template <int N> struct Box { int cells[N + 1]; };
        struct Reader {
            std::string text;
            template <class T> T last() const { return text.at(text.size() - 1); }
            std::string twice() const { return text + text; }
        };
        static int check(const Reader &reader) { const int two = 2; Box<two> box{};
            const int len = 10;
            char room[len] = {};
            return room[9] + box.cells[two] + reader.last<char>() + reader.twice().size(); }
        extern "C" HARNESS { if (size) sink = check({std::string((const char *)data, size)}); return 0; }"#,
    );
    project.seeds(&["ab"]).squall("c++ -fsanitize=fuzzer target.cc -o target").exits(0);
    project.fuzz(0, "").exits(0);
    let tested = project.squall("mutants --json").exits(0).json();
    assert_eq!(mutant(&tested, "text.size() + 1")["verdict"], "crash");
    assert_eq!(mutant(&tested, "room[10]")["inputs"], 1);
    assert!(!tested.to_string().contains("text - text") && !tested.to_string().contains("LLVMFuzzer"));
    assert_eq!(project.squall("coverage --json").json()["totals"]["functions"]["covered"], 4);
}
