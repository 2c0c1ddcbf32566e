//! Each puzzle needs one ability of the search.

use crate::support::*;

fn solve(puzzle: &str, options: &str, runs: u32) -> Project {
    let project = Project::new();
    project.squall(&format!("cc -O1 -fsanitize=fuzzer {ROOT}/targets/puzzles/{puzzle}.c -o target")).exits(0);
    project.fuzz(runs, &format!("--until-finding {options}")).exits(1);
    project
}

macro_rules! puzzles {
    ($($name:ident within $runs:literal),*) => {$(
        #[test]
        fn $name() {
            solve(stringify!($name), "", $runs);
        }
    )*};
}

puzzles!(bytes within 2_000_000, integer within 5000, switch within 5000, memory within 5000, strings within 50_000);
puzzles!(decimal within 5000, checksum within 5000, token within 200_000, overflow within 5_000_000, length within 500_000);
puzzles!(guarded within 100_000, scrambled within 1_000_000);

#[test]
fn dictionary() {
    solve("dictionary", &format!("--dict {ROOT}/corpus/puzzles/dictionary.dict"), 50_000);
}

#[test]
fn records() {
    solve("records", &format!("-i {ROOT}/corpus/puzzles/records"), 50_000);
}

#[test]
fn splice() {
    solve("splice", &format!("-i {ROOT}/corpus/puzzles/splice"), 200_000);
}

#[test]
fn comparisons_guide_a_build_without_sanitizers_and_a_whole_program() {
    let source = r#"int main() { READ(stdin); uint32_t word; memcpy(&word, data + 6, 4); if (STARTS("header") && size >= 10 && word == 0x8badf00d) abort(); }"#;
    Project::new().with_target(source, "-O2 -fno-sanitize=all").fuzz(3000, "--until-finding").exits(1);
}

#[test]
fn no_input_is_longer_than_max_len() {
    let project = Project::harness("HARNESS { if (size > 10) abort(); if (size == 10) sink = 1; return 0; }");
    project.fuzz(50_000, "--max-len 10").exits(0);
    assert!(project.corpus().iter().any(|input| input.len() == 10));
}
