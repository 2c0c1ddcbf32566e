//! Other programs in a target's campaign: a reference, and further builds.

use crate::support::*;

/// Prints the sum of the digits. `WRONG` takes a plus sign, and counts a seven twice.
const SUM: &str = r#"int main() {
    READ(stdin);
    int sum = 0;
    for (size_t at = 0; at < size; at++) {
        if (data[at] >= '0' && data[at] <= '9') sum += data[at] - '0' << (WRONG && data[at] == '7');
        else if (!WRONG || data[at] != '+') return fprintf(stderr, "no digit at %zu: '%c'\n", at, data[at]), 1;
    }
    printf("%d\n", sum);
}"#;

#[test]
fn disagreements_are_grouped_minimised_and_rechecked() {
    let project = Project::new().with_target(SUM, "-DWRONG=1");
    project.shell("cc -w -DWRONG=0 target.c -o reference").exits(0);
    project.seeds(&["123", "1+2+3", "55+", "1273"]).fuzz(20_000, "--against ./reference").exits(1);
    assert_eq!(project.titles(), ["mismatch of output for `7`", "mismatch of status 0 against 1: no digit"]);
    for finding in project.findings() {
        assert_eq!((&finding["kind"], input_of(&finding).len()), (&"mismatch".into(), 1));
        project.reproduce(text(&finding["id"])).exits(1).says("+++ reference.out");
    }
    project.shell("rm reference").exits(0);
    project
        .write("seven", "77")
        .squall("replay seven")
        .exits(1)
        .says("prints `28\\n`, but the reference prints `14\\n`");
    project.squall("cc -w -DWRONG=0 target.c -o target").exits(0);
    project.squall("replay -- ./target").exits(0).says("fixed").never_says("not tested");
    project.fuzz(0, "").exits(1).says("is not tested, because there is no reference");
}

#[test]
fn a_script_can_be_the_model_of_a_harness_and_chance_is_no_mismatch() {
    let project = Project::harness(r#"HARNESS { printf("%zu\n", size == 3 ? 0 : size); return 0; }"#);
    project
        .write("model", "#!/usr/bin/env sh\nwc -c <\"$1\"\n")
        .write("clock", "#!/bin/sh\ndate +%N\n")
        .seeds(&["a", "abc"]);
    project.fuzz(100, "--against ./clock").exits(0).says("does not always give the same answer");
    project.fuzz(1000, "--against './model @@'").exits(1);
    assert_eq!(project.titles(), ["mismatch of output for `000`"]);
    project.fuzz(1, "--against './missing @@'").exits(2).says("cannot use the reference");
}

#[test]
fn further_builds_check_each_new_input() {
    let source = r#"static void *race(void *_) { return sink++, _; }
    static void unset(void) { int *volatile block = malloc(4); if (*block) sink++; free(block); }
    int main() {
        READ(stdin);
        pthread_t thread;
        if (STARTS("unset")) unset();
        if (STARTS("race")) pthread_create(&thread, 0, race, 0), sink++, pthread_join(thread, 0);
    }"#;
    let project = Project::program(source);
    project
        .shell("squall cc -w -fsanitize=memory target.c -o msan; cc -w -g -fsanitize=thread target.c -o tsan")
        .exits(0);
    project.fuzz(5_000, "--also msan --also tsan").exits(1).says("on msan");
    let titles = project.titles();
    assert!(
        titles.len() == 2 && titles[0].starts_with("data-race") && titles[1] == "use-of-uninitialized-value in unset",
        "{titles:?}"
    );
    project.shell("mkdir moved; mv msan tsan moved").exits(0);
    project.squall("replay").exits(1).never_says("fixed").never_says("not tested");
    project.squall("replay -- ./target").says("not tested, because only the further build msan shows it");
    let finding = project.findings().into_iter().find(|finding| finding["kind"] == "crash").unwrap();
    project.squall(&format!("replay {} -- moved/msan", text(&finding["id"]))).exits(1).says("same");
    project.reproduce(text(&finding["id"])).says("MemorySanitizer");
}
