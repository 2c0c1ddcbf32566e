//! Which sanitizers the twin gets.

use std::collections::BTreeSet;

const DEFAULT: [&str; 2] = ["address", "undefined"];
/// The checks of UBSan that the twin does without. `vptr` and `function` need type information that many builds turn off.
/// The bugs that `object-size` and `null` find also show in ASan or as a segmentation fault. `alignment` and
/// `pointer-overflow` test every pointer, which makes the twin take 70% longer to compile.
pub const LEFT_OUT: &str = "-fno-sanitize=vptr,function,object-size,null,alignment,pointer-overflow";
/// Naming one of these sanitizers turns the default ones off, because it cannot run beside ASan or makes ASan needless.
const INSTEAD_OF_DEFAULT: [&str; 6] = ["memory", "thread", "leak", "hwaddress", "dataflow", "safe-stack"];

#[derive(Default)]
pub struct Sanitizers {
    /// Whether `-fsanitize=fuzzer` was given.
    pub harness: bool,
    /// Whether `-fno-sanitize-recover` was given.
    pub halts: bool,
    named: BTreeSet<String>,
    refused: BTreeSet<String>,
    no_default: bool,
    /// Flags that tune a sanitizer, which mean nothing to the fast variant.
    tuning: Vec<String>,
}

impl Sanitizers {
    /// Takes in a flag if it is about sanitizers, and returns whether it was.
    pub fn take(&mut self, flag: &str) -> bool {
        if let Some(names) = flag.strip_prefix("-fsanitize=") {
            for name in names.split(',') {
                self.harness |= name == "fuzzer";
                self.no_default |= INSTEAD_OF_DEFAULT.contains(&name);
                if !name.starts_with("fuzzer") {
                    self.refused.remove(name);
                    self.named.insert(name.into());
                }
            }
        } else if let Some(names) = flag.strip_prefix("-fno-sanitize=") {
            for name in names.split(',') {
                match name {
                    "all" => (self.named, self.no_default) = (BTreeSet::new(), true),
                    "fuzzer" => self.harness = false,
                    _ => _ = self.refused.insert(name.into()),
                }
            }
        } else if ["-fsanitize-", "-fno-sanitize-"].iter().any(|start| flag.starts_with(start))
            && !flag.contains("coverage")
        {
            self.tuning.push(flag.into());
        } else {
            return false;
        }
        true
    }

    pub fn names(&self) -> BTreeSet<String> {
        let default = DEFAULT.iter().filter(|_| !self.no_default).map(|&name| name.into());
        default.chain(self.named.iter().cloned()).filter(|name| !self.refused.contains(name)).collect()
    }

    /// The sanitizers whose runtimes a link needs: those that its objects were `compiled` with, and those that it names.
    pub fn names_to_link(&self, compiled: BTreeSet<String>) -> BTreeSet<String> {
        &compiled | &(&self.named - &self.refused)
    }

    pub fn compile_flags(&self) -> Vec<String> {
        let mut flags = link_flags(&self.names());
        flags.extend(self.refused.iter().map(|name| format!("-fno-sanitize={name}")));
        flags.extend(self.tuning.iter().cloned());
        flags
    }
}

pub fn link_flags(names: &BTreeSet<String>) -> Vec<String> {
    let explicit = names.iter().filter(|name| *name != "undefined");
    let undefined = ["-fsanitize=undefined", LEFT_OUT].into_iter().filter(|_| names.contains("undefined"));
    undefined.map(String::from).chain(explicit.map(|name| format!("-fsanitize={name}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_stays_unless_the_build_names_others() {
        for (flags, names) in [
            ("-fsanitize=fuzzer", "address undefined"),
            ("-fsanitize=fuzzer,address", "address undefined"),
            ("-fsanitize=memory,fuzzer-no-link", "memory"),
            ("-fsanitize=thread,undefined", "thread undefined"),
            ("-fno-sanitize=undefined", "address"),
            ("-fsanitize=address -fno-sanitize=all", ""),
            ("-fno-sanitize=all -fsanitize=address", "address"),
        ] {
            let mut sanitizers = Sanitizers::default();
            assert!(flags.split(' ').all(|flag| sanitizers.take(flag)));
            assert_eq!(Vec::from_iter(sanitizers.names()).join(" "), names, "{flags}");
        }
    }
}
