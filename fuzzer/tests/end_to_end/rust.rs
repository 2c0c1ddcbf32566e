//! Cargo projects: cargo-fuzz's targets and ordinary programs, on the stable toolchain.

use crate::support::*;

const LIBRARY: &str = r#"include!(concat!(env!("OUT_DIR"), "/made.rs"));
pub fn parse(name: &str, count: u8) -> u8 {
    if cfg!(all(fuzzing, feature = "gusts")) && name == word::word!() {
        return count + MADE;
    }
    0
}
pub fn peek(data: &[u8]) -> u8 {
    let copy = data.to_vec();
    if data.starts_with(b"peek") { unsafe { copy.as_ptr().add(copy.len()).read_volatile() } } else { 0 }
}"#;

/// A workspace with a build script, a procedural macro, a program and two fuzz targets.
fn workspace() -> Project {
    let project = Project::new();
    let package = |name, rest| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n{rest}");
    let target = |name| format!("[[bin]]\nname = '{name}'\npath = 'fuzz_targets/{name}.rs'\n");
    project
        .write("Cargo.toml", package("wind", "[dependencies]\nword.path = 'word'\n[features]\ngusts = []\n[workspace]\nmembers = ['word']\nexclude = ['fuzz']"))
        .write("build.rs", r#"fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "const MADE: u8 = 9;").unwrap() }"#)
        .write("word/Cargo.toml", package("word", "[lib]\nproc-macro = true"))
        .write("word/src/lib.rs", r#"use proc_macro::*; #[proc_macro] pub fn word(_: TokenStream) -> TokenStream { "\"sirocco\"".parse().unwrap() }"#)
        .write("src/lib.rs", LIBRARY)
        .write(
            "src/main.rs",
            r#"fn main() {
                let Ok(data) = std::fs::read(std::env::args().nth(1).unwrap()) else { std::process::exit(1) };
                assert!(!data.starts_with(b"mistral"), "too cold");
                let _ = std::fs::write("copy", data);
            }"#,
        )
        .write(
            "fuzz/Cargo.toml",
            package("wind-fuzz", &format!(
                "[dependencies]\nlibfuzzer-sys = '=0.4.13'\nwind.path = '..'\n[features]\ngusts = ['wind/gusts']\n{}{}[workspace]",
                target("parse"),
                target("peek")
            )),
        )
        .write("fuzz/fuzz_targets/parse.rs", "#![no_main]\nlibfuzzer_sys::fuzz_target!(|value: (u8, &str)| { wind::parse(value.1, value.0); });")
        .write("fuzz/fuzz_targets/peek.rs", "#![no_main]\nlibfuzzer_sys::fuzz_target!(|data: &[u8]| { wind::peek(data); });")
        .write("fuzz/corpus/peek/seed", "peek");
    project
}

#[test]
fn cargo_fuzz_targets_run_unchanged() {
    let project = workspace();
    project.squall("build").exits(0).says("squall run parse").says("squall run peek");
    project.squall("run peek -j 1 --runs 0").exits(1).says("heap-buffer-overflow in wind::peek");
    project.squall("run parse -C plain -j 1 --rng-seed 1 --runs 20000").exits(0);
    project.squall("run parse -C gusts --features gusts -j 1 --rng-seed 1 --runs 200000 --until-finding").exits(1);
    let findings = project.squall("findings -C gusts --json").json();
    assert_eq!(
        (text(&findings[0]["title"]), text(&findings[0]["frames"][0]["function"])),
        ("panic in wind::parse", "wind::parse")
    );
    project
        .squall(&format!("show -C gusts {}", text(&findings[0]["id"])))
        .says("attempt to add with overflow")
        .says("|     \"sirocco\",");
    project
        .shell(&format!("{}; squall coverage -C plain --only src/lib.rs", hide("llvm-* clang*")))
        .exits(0)
        .says("83.3% of 6")
        .says("src/lib.rs:3 in wind::parse");
    project.squall("mutants -C plain").exits(2).says("for C and C++");
    project.squall("run nothing -j 1").exits(2).says("no target named nothing");
}

#[test]
fn a_crates_own_program_is_rewound_and_gets_faults() {
    let project = workspace();
    project.shell("rm -r fuzz").exits(0);
    project.squall("build").exits(0).says("./target/squall/wind @@");
    project.fuzz(30_000, "--faults disk -- target/squall/wind @@").exits(1);
    assert_eq!(project.status()["mode"], "rewind");
    assert_eq!(project.titles().iter().filter(|title| *title == "panic in wind::main").count(), 1);
    assert!(project.titles().contains(&"data-loss in wind::main".into()), "{:?}", project.titles());
    project.squall("run wind -j 1 --runs 10").exits(1).never_says("never reads its input");
}
