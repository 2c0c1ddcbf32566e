//! Reads a clang command line: what it asks for, and what each word is.

use super::sanitizers::Sanitizers;
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const MAX_RESPONSE_DEPTH: usize = 32;

#[rustfmt::skip]
const TAKES_VALUE: &[&str] = &[
    "-A", "-B", "-D", "-F", "-I", "-L", "-MF", "-MJ", "-MQ", "-MT", "-T", "-U", "-Xanalyzer", "-Xassembler", "-Xclang",
    "-Xpreprocessor", "-arch", "-dependency-file", "-dumpdir", "-e", "-gcc-toolchain", "-idirafter", "-imacros",
    "-include", "-include-pch", "-iprefix", "-iquote", "-isysroot", "-isystem", "-isystem-after", "-ivfsoverlay",
    "-iwithprefix", "-iwithprefixbefore", "-l", "-mllvm", "-resource-dir", "-rpath", "-serialize-diagnostics",
    "-target", "-u", "--config", "--param", "--serialize-diagnostics", "--sysroot",
];
/// With any of these flags, clang makes neither an object nor a program.
const OTHER_OUTPUT: &[&str] = &["-E", "-M", "-MM", "-S", "-fsyntax-only", "-###", "-emit-llvm", "--analyze"];
const SOURCES: &[&str] =
    &["c", "i", "cc", "cp", "cxx", "cpp", "CPP", "c++", "C", "CC", "ii", "m", "mm", "s", "S", "sx"];
const HEADERS: &[&str] = &["h", "hh", "hpp", "hxx", "H"];
/// Prefixes of the flags that are dropped, because Squall decides these things itself. An object for link-time optimisation
/// cannot carry the twin's section, and findings need symbols and real paths.
#[rustfmt::skip]
const DROPPED: &[&str] = &[
    "-flto", "-fwhole-program-vtables", "-fvirtual-function-elimination", "-gsplit-dwarf", "-fsanitize-coverage=",
    "-fno-sanitize-coverage=", "-fsanitize-trap", "-fsanitize-undefined-trap", "-fsanitize-recover",
    "-ffile-prefix-map=", "-fdebug-prefix-map=", "-fcoverage-prefix-map=",
    "-shared-libasan", "-shared-libsan", "-static-libasan", "-static-libubsan",
];
const STRIPS: &[&str] = &["-s", "-S", "--strip-all", "--strip-debug"];

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stage {
    Compile,
    Link,
    /// Precompiling a header.
    Header,
    Other,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// The language that `-x` has chosen for this file.
    pub language: Option<OsString>,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Argument {
    /// An option, and its value if that is a word of its own.
    Flag(OsString, Option<OsString>),
    /// One word from `-Wl,` or `-Xlinker`.
    Linker(OsString),
    Source(Source),
    /// An object, archive, shared library or linker script.
    File(PathBuf),
}

impl Argument {
    pub fn words(&self) -> Vec<OsString> {
        match self {
            Self::Flag(flag, value) => [flag].into_iter().chain(value).cloned().collect(),
            Self::Linker(word) => vec!["-Xlinker".into(), word.clone()],
            Self::Source(Source { path, language: Some(language) }) => {
                vec!["-x".into(), language.clone(), path.into(), "-x".into(), "none".into()]
            }
            Self::Source(Source { path, .. }) | Self::File(path) => vec![path.into()],
        }
    }

    /// The value of an option such as `-L`, whether attached or apart.
    pub fn value_of(&self, option: &str) -> Option<&OsStr> {
        match self {
            Self::Flag(flag, Some(value)) if flag == option => Some(value),
            Self::Flag(word, None) | Self::Linker(word) => {
                word.as_bytes().strip_prefix(option.as_bytes()).map(OsStr::from_bytes)
            }
            _ => None,
        }
    }

    pub fn is_flag(&self, names: &[&str]) -> bool {
        matches!(self, Self::Flag(flag, _) if names.iter().any(|name| flag == name))
    }

    pub fn is_linker_word(&self, names: &[&str]) -> bool {
        matches!(self, Self::Linker(word) if names.iter().any(|name| word == name))
    }
}

pub struct Invocation {
    /// The arguments in their order, without the output and the choice of sanitizers.
    pub arguments: Vec<Argument>,
    pub output: Option<PathBuf>,
    pub stage: Stage,
    pub sanitizers: Sanitizers,
}

impl Invocation {
    pub fn parse(words: Vec<OsString>) -> Result<Self> {
        let mut new =
            Self { arguments: Vec::new(), output: None, stage: Stage::Other, sanitizers: Sanitizers::default() };
        let mut language = None;
        let mut words = expand(words, 0)?.into_iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let mut value = |option: &str| match &word.as_bytes()[option.len()..] {
                [] => words.next().with_context(|| format!("argument to '{option}' is missing")),
                attached => Ok(OsStr::from_bytes(attached).into()),
            };
            match text.as_str() {
                "-s" => {}
                // OSS-Fuzz's older name for its engine.
                "-lFuzzingEngine" => new.sanitizers.harness = true,
                _ if text.starts_with("-fno-sanitize-recover") => new.sanitizers.halts = true,
                _ if DROPPED.iter().any(|dropped| text.starts_with(dropped)) || new.sanitizers.take(&text) => {}
                "-Xlinker" => new.add_linker_words(vec![value(&text)?])?,
                "-z" => new.add_linker_words(vec![word.clone(), value(&text)?])?,
                _ if text.starts_with("-Wl,") => {
                    let list = word.as_bytes().split(|&byte| byte == b',').skip(1).filter(|word| !word.is_empty());
                    new.add_linker_words(list.map(|word| OsStr::from_bytes(word).into()).collect())?;
                }
                _ if text.starts_with("-o") => new.output = Some(value("-o")?.into()),
                _ if text.starts_with("-x") => language = Some(value("-x")?).filter(|language| language != "none"),
                _ if TAKES_VALUE.contains(&text.as_str()) => {
                    let value = value(&text)?;
                    new.arguments.push(Argument::Flag(word, Some(value)));
                }
                _ if text.starts_with('-') && text != "-" => new.arguments.push(Argument::Flag(word, None)),
                _ if language.is_some()
                    || text == "-"
                    || has_extension(&word, SOURCES)
                    || has_extension(&word, HEADERS) =>
                {
                    new.arguments.push(Argument::Source(Source { path: word.into(), language: language.clone() }));
                }
                _ => new.arguments.push(Argument::File(word.into())),
            }
        }
        new.stage = new.stage();
        Ok(new)
    }

    fn add_linker_words(&mut self, words: Vec<OsString>) -> Result<()> {
        let words = expand(words, 0)?.into_iter().map(Argument::Linker);
        self.arguments.extend(words.filter(|word| !word.is_linker_word(STRIPS)));
        Ok(())
    }

    fn stage(&self) -> Stage {
        let is_header = |source: &Source| match &source.language {
            Some(language) => language.as_bytes().ends_with(b"-header"),
            None => has_extension(source.path.as_os_str(), HEADERS),
        };
        let is_linked = |argument: &Argument| match argument {
            Argument::Linker(word) => has_extension(word, &["o", "a"]),
            Argument::Flag(..) => argument.value_of("-l").is_some(),
            _ => true,
        };
        let is_query = |argument: &Argument| {
            ["-print-", "--print-", "--version", "--help"].iter().any(|query| argument.value_of(query).is_some())
                || argument.is_flag(&["-dumpversion", "-dumpmachine", "-dumpspecs"])
        };
        let mut flags = self.arguments.iter().filter(|argument| matches!(argument, Argument::Flag(..)));
        if self.has(OTHER_OUTPUT) || flags.any(is_query) || !self.arguments.iter().any(is_linked) {
            Stage::Other
        } else if self.sources().count() > 0 && self.sources().all(is_header) {
            Stage::Header
        } else if !self.has(&["-c"]) {
            Stage::Link
        } else if self.sources().count() > 0 {
            Stage::Compile
        } else {
            Stage::Other
        }
    }

    pub fn has(&self, flags: &[&str]) -> bool {
        self.arguments.iter().any(|argument| argument.is_flag(flags))
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.arguments
            .iter()
            .filter_map(|argument| if let Argument::Source(source) = argument { Some(source) } else { None })
    }
}

fn has_extension(path: &OsStr, extensions: &[&str]) -> bool {
    Path::new(path).extension().is_some_and(|found| extensions.iter().any(|extension| found == *extension))
}

/// Replaces each `@FILE` with the words in that file. As in clang, the word stays if the file cannot be read.
pub fn expand(words: Vec<OsString>, depth: usize) -> Result<Vec<OsString>> {
    let mut expanded = Vec::new();
    for word in words {
        match word.as_bytes().strip_prefix(b"@").and_then(|path| std::fs::read(OsStr::from_bytes(path)).ok()) {
            Some(_) if depth == MAX_RESPONSE_DEPTH => bail!("{} is nested over {depth} deep", word.display()),
            Some(text) => expanded.extend(expand(split(crate::sys::without_bom(&text)), depth + 1)?),
            None => expanded.push(word),
        }
    }
    Ok(expanded)
}

/// Splits a response file into words. It is not shell text: `#` starts no comment, and a backslash works inside single quotes too.
fn split(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().extend(bytes.next()),
            (b'"' | b'\'', None) => (quote, _) = (Some(byte), word.get_or_insert_default()),
            (_, Some(open)) if byte == open => quote = None,
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use crate::toolchain::clang::response_file;
    use proptest::prelude::*;

    fn parse(line: &str) -> Invocation {
        Invocation::parse(split(line.as_bytes())).unwrap()
    }

    #[test]
    fn tells_the_stages_apart() {
        for (line, stage) in [
            ("-c a.c -MD -MF a.d", Stage::Compile),
            ("a.c b.o -o x", Stage::Link),
            ("-shared -Wl,--whole-archive,libx.a -o x.so", Stage::Link),
            ("-x c - -o x", Stage::Link),
            ("-E a.c", Stage::Other),
            ("-v", Stage::Other),
            ("-Wl,--version", Stage::Other),
            ("-print-file-name=libc.so a.c", Stage::Other),
            ("-include config.h -I src", Stage::Other),
            ("-x c++-header -c all.cxx -o all.pch", Stage::Header),
        ] {
            assert_eq!(parse(line).stage, stage, "{line}");
        }
    }

    #[test]
    fn drops_stripping_and_link_time_optimisation() {
        let words: Vec<_> =
            parse("-s -flto=thin a.o -Wl,-s,-z,now").arguments.iter().flat_map(Argument::words).collect();
        assert_eq!(words, ["a.o", "-Xlinker", "-z", "-Xlinker", "now"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn response_files_keep_every_word(words: Vec<Vec<u8>>) {
            let words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
            prop_assert_eq!(split(&response_file(&words)), words);
        }
    }
}
