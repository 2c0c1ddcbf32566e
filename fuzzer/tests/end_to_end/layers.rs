//! Imports point one way.

/// A module may use only the modules on later rows.
const LAYERS: [&[&str]; 14] = [
    &["cli"],
    &["dashboard"],
    &["report"],
    &["campaign"],
    &["assess"],
    &["engine", "stress"],
    &["triage", "sync"],
    &["exec", "toolchain"],
    &["fault"],
    &["symbols"],
    &["store"],
    &["model"],
    &["sys"],
    &["abi"],
];

/// The same for the parts of `triage`.
const TRIAGE_LAYERS: [&[&str]; 8] = [
    &["pipeline"],
    &["dedup"],
    &["minimize"],
    &["confirm"],
    &["oracles"],
    &["observe"],
    &["diagnosis", "recorder"],
    &["failure", "rules"],
];

/// Checks the modules below `parent`, which is a path such as `crate::triage`. Returns how many imports it has seen.
fn check(parent: &str, layers: &[&[&str]]) -> usize {
    let folder = format!("{}/fuzzer/{}", crate::support::ROOT, parent.replace("crate", "src").replace("::", "/"));
    let (used, mut count) = (regex_lite::Regex::new(&format!(r"{parent}::(\{{|\w+)")).unwrap(), 0);
    for (row, module) in layers.iter().enumerate().flat_map(|(row, names)| names.iter().map(move |name| (row, name))) {
        let roots = [format!("{folder}/{module}"), format!("{folder}/{module}.rs")];
        for file in roots.into_iter().flat_map(walkdir::WalkDir::new).flatten() {
            for other in used.captures_iter(&std::fs::read_to_string(file.path()).unwrap_or_default()) {
                let is_below = layers[row + 1..].concat().contains(&&other[1]);
                assert!(is_below || other[1] == **module, "{} uses {}", file.path().display(), &other[0]);
                count += 1;
            }
        }
    }
    count
}

#[test]
fn no_module_uses_one_above_or_beside_it() {
    assert!(check("crate", &LAYERS) > 100);
}

#[test]
fn no_part_of_triage_uses_one_above_or_beside_it() {
    assert!(check("crate::triage", &TRIAGE_LAYERS) > 50);
}
