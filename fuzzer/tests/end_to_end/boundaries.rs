//! What one part of the program has to keep to itself.

use crate::support::ROOT;
use regex_lite::Regex;

/// The files under `fuzzer/src` that match a pattern outside their comments, by their paths relative to that folder.
fn files_matching(pattern: &str) -> Vec<String> {
    let (pattern, root) = (Regex::new(pattern).unwrap(), format!("{ROOT}/fuzzer/src/"));
    let files = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().map(|file| file.unwrap().into_path());
    let matches = |path: &std::path::PathBuf| {
        let is_match = |line: &str| !line.trim_start().starts_with("//") && pattern.is_match(line);
        path.extension() == Some("rs".as_ref()) && std::fs::read_to_string(path).unwrap().lines().any(is_match)
    };
    files.filter(matches).map(|path| path.strip_prefix(&root).unwrap().display().to_string()).collect()
}

#[test]
fn only_the_installer_and_the_choice_of_back_end_know_the_kind_of_build() {
    assert_eq!(
        files_matching(r"\bBuildKind\b|spec(\(\)\??)?\.kind\b|\.is_(foreign|blind|external)\("),
        ["exec/backend/choice.rs", "exec/install/copy.rs", "model/mod.rs", "model/spec.rs"]
    );
    assert_eq!(files_matching(r"\bBuildKind::"), ["exec/backend/choice.rs", "exec/install/copy.rs"]);
}

#[test]
fn no_code_outside_exec_names_an_executor_or_a_back_end() {
    let files = files_matching(r"\b(ForkServer|Backend|LinkedRuntime|AflForkServer|Ptrace)\b|\btraits::[A-Z_]+\b");
    assert!(!files.is_empty() && files.iter().all(|file| file.starts_with("exec/")), "{files:?}");
}

#[test]
fn unsafe_code_is_only_in_sys() {
    let mut files = files_matching(r"\bunsafe (\{|fn |impl |extern )");
    // This file is a fuzz harness, whose entry point gets a raw pointer.
    files.retain(|file| file != "own_parsers.rs");
    assert!(!files.is_empty() && files.iter().all(|file| file.starts_with("sys/")), "{files:?}");
}
