//! Imports point one way.

/// Each may use only those on later rows.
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

#[test]
fn no_module_uses_one_above_or_beside_it() {
    let (used, mut count) = (regex_lite::Regex::new(r"crate::(\{|\w+)").unwrap(), 0);
    for (row, module) in LAYERS.iter().enumerate().flat_map(|(row, names)| names.iter().map(move |name| (row, name))) {
        for file in walkdir::WalkDir::new(format!("{}/fuzzer/src/{module}", crate::support::ROOT)).into_iter().flatten()
        {
            for other in used.captures_iter(&std::fs::read_to_string(file.path()).unwrap_or_default()) {
                let is_below = LAYERS[row + 1..].concat().contains(&&other[1]);
                assert!(is_below || other[1] == **module, "{} uses {}", file.path().display(), &other[0]);
                count += 1;
            }
        }
    }
    assert!(count > 100);
}
