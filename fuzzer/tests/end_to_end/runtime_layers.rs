//! The modules of the runtime import one way, and only `arch` knows the processor.

use crate::support::ROOT;
use regex_lite::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A path such as `["rewind", "peer"]`. The crate's root is empty.
type Module = Vec<String>;

/// Each module of the runtime, including `abi`, with its code. Comments and unit tests are left out.
fn modules() -> BTreeMap<Module, String> {
    let (fuzzer, comment) = (Path::new(ROOT).join("fuzzer"), Regex::new("//.*").unwrap());
    let mut modules = BTreeMap::new();
    for entry in ["runtime", "abi"].into_iter().flat_map(|folder| walkdir::WalkDir::new(fuzzer.join(folder))) {
        let file = entry.unwrap().into_path();
        let Some(path) = file.strip_prefix(&fuzzer).unwrap().to_str().unwrap().strip_suffix(".rs") else { continue };
        let module = path.split('/').filter(|name| !["runtime", "mod", "lib"].contains(name)).map(String::from);
        let source = std::fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
        modules.insert(module.collect(), comment.replace_all(code, "").into_owned());
    }
    modules
}

/// Every path in a module's code that starts with `crate` or `super`, from the crate's root. Braces are expanded.
fn paths(module: &Module, code: &str) -> Vec<Module> {
    fn read<'a>(tokens: &mut impl Iterator<Item = &'a str>, mut path: Module, found: &mut Vec<Module>) -> &'a str {
        loop {
            match tokens.next().unwrap() {
                "{" => {
                    while read(tokens, path.clone(), found) != "}" {}
                    return tokens.next().unwrap();
                }
                "}" => return "}",
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                "self" => {}
                name => path.push(name.into()),
            }
            let next = tokens.next().unwrap();
            if next != "::" {
                found.push(path);
                return next;
            }
        }
    }
    let (token, mut found) = (Regex::new(r"\w+|::|\S").unwrap(), Vec::new());
    let code = Regex::new(r" as \w+").unwrap().replace_all(code, "");
    for start in Regex::new(r"(?:^|[^:\w])((?:crate|super)::)").unwrap().captures_iter(&code) {
        let rest = &code[start.get(1).unwrap().start()..];
        read(&mut token.find_iter(rest).map(|token| token.as_str()), module.clone(), &mut found);
    }
    found
}

/// The imports that lie on a cycle, or between two cycles.
///
/// An import counts between the two siblings that contain its ends, so folders cannot import each other either. A module
/// depends on its children, so a child that uses an item of its parent's makes a cycle.
fn tangled_imports(modules: &BTreeMap<Module, String>) -> BTreeSet<(String, String)> {
    let mut imports = BTreeSet::new();
    for (module, code) in modules {
        if let Some((_, parent)) = module.split_last() {
            imports.insert((parent.join("::"), module.join("::")));
        }
        for mut used in paths(module, code) {
            while !modules.contains_key(&used) {
                used.pop();
            }
            let shared = module.iter().zip(&used).take_while(|(own, other)| own == other).count();
            let sibling = |path: &Module| path[..path.len().min(shared + 1)].join("::");
            if used != *module {
                imports.insert((sibling(module), sibling(&used)));
            }
        }
    }
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        if imports.extract_if(.., |(from, to)| !importers.contains(to) || !imported.contains(from)).count() == 0 {
            return imports;
        }
    }
}

#[test]
fn the_runtimes_modules_import_no_cycle() {
    let modules = modules();
    assert!(modules.iter().map(|(module, code)| paths(module, code).len()).sum::<usize>() > 500);
    assert_eq!(tangled_imports(&modules), BTreeSet::new());
}

#[test]
fn each_kind_of_cycle_would_be_noticed() {
    for (module, addition) in [
        ("sys::file", "use crate::{text, faults::arm};"),
        ("rewind::peer::address", "use super::sockets::EAGAIN;"),
        ("rewind::files", "fn f() { super::escape::escape(0) }"),
        ("rewind::peer::address", "use crate::rewind::begin;"),
    ] {
        let mut modules = modules();
        modules.get_mut(&Vec::from_iter(module.split("::").map(String::from))).unwrap().push_str(addition);
        assert!(!tangled_imports(&modules).is_empty(), "{addition}");
    }
}

#[test]
fn only_arch_has_assembly_or_intrinsics() {
    let specific = Regex::new(r"asm!|(core|std)::(arch|\{[^;]*\barch\b)|target_feature").unwrap();
    let (allowed, others): (Vec<_>, Vec<_>) = modules()
        .into_iter()
        .filter(|(_, code)| specific.is_match(code))
        .map(|(module, _)| module.join("::"))
        // The engine runs the scan too, so it cannot be in the runtime's own folder.
        .partition(|module| module.starts_with("arch::") || module == "abi::scan::x86_64");
    assert!(allowed.len() > 1);
    assert_eq!(others, Vec::<String>::new());
}
