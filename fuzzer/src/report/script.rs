//! Writes `reproduce.sh`, which shows a finding without Squall. The script can rebuild the target from the compiler
//! commands that are stored in the target.

use super::export::homes;
use super::shim;
use super::text::quoted;
use crate::exec::{self, Build, BuildProperties, sandbox, terminal};
use crate::model::{Evidence, Kind, Placed, Recipe, TargetSpec, Variant, Word};
use crate::sys::elf;
use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A placeholder for the scratch folder in the target's arguments. [`Words`] replaces it with a shell variable.
const SCRATCH: &str = "/squall-scratch";

/// Quotes words for the shell. It holds a list of folders, and replaces each of them with the shell variable that is
/// paired with it.
struct Words(Vec<(String, &'static str)>);

impl Words {
    fn one(&self, word: impl AsRef<OsStr>) -> String {
        let word = word.as_ref().as_bytes();
        let found = self.0.iter().find_map(|(folder, variable)| {
            Some((memchr::memmem::find(word, folder.as_bytes())?, folder.len(), variable))
        });
        let Some((at, len, variable)) = found else { return quoted(OsStr::from_bytes(word)) };
        let part = |bytes: &[u8]| if bytes.is_empty() { String::new() } else { self.one(OsStr::from_bytes(bytes)) };
        format!("{}\"${variable}\"{}", part(&word[..at]), part(&word[at + len..]))
    }

    fn all(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        words.into_iter().map(|word| format!(" {}", self.one(word))).collect()
    }
}

type Files = Vec<(String, Vec<u8>)>;

/// Returns the script, and the names and contents of the files that have to be beside it.
pub fn script(spec: &TargetSpec, build: &Build, evidence: &Evidence) -> Result<(String, Files)> {
    let variables = homes().into_iter().map(|home| (home, "HOME"));
    let mut words = Words([(SCRATCH.into(), "scratch")].into_iter().chain(variables).collect());
    let properties = BuildProperties::of(spec);
    let is_harness = properties.is_called_directly
        && elf::defines(&elf::map(&build.program(Variant::Fast))?, "__squall_harness_main");
    let has_faults = !evidence.case.faults.is_empty();
    let has_recipes = elf::section(&elf::map(&build.program(Variant::Fast))?, Recipe::SECTION).is_some();
    let (alone, default) = match properties.records_sources && has_recipes {
        true => (
            "builds one with clang, from the sources in $SOURCE,\n# which have to be configured as the original was",
            compile(build, is_harness, has_faults, &mut words),
        ),
        false => ("runs the one that the bug was found in", format!("    program={}\n", words.one(&spec.origin))),
    };

    let earlier =
        evidence.case.earlier.iter().zip(1..).map(|(input, number)| (format!("earlier-{number}"), input.clone()));
    let parts = spec.feed.split(&evidence.case.input);
    let mut files: Files = earlier.chain([("input".into(), parts.rest.into())]).collect();
    let inputs: String = files.iter().map(|(name, _)| format!(" \"$here\"/{name}")).collect();
    files.extend(has_faults.then(|| (shim::FILE.into(), shim::source(&evidence.case, is_harness).into())));
    let (input, arguments) = exec::with_input_file(&spec.arguments, Path::new(SCRATCH));
    let arguments = parts.among(&arguments);
    let mut furnish = format!("cp \"$here\"/input {}\n", words.one(&input));
    for placement in &spec.placements {
        let path = Path::new(SCRATCH).join(&placement.at);
        let (at, folder) = (words.one(&path), words.one(path.parent().unwrap_or(&path)));
        furnish += &match &placement.what {
            Placed::Folder => format!("mkdir -p {at}\n"),
            Placed::Link(original) => format!("mkdir -p {folder} && ln -s {} {at}\n", words.one(original)),
            Placed::Copy(name) => {
                files.push((format!("file-{name}"), std::fs::read(build.file(name))?));
                format!("mkdir -p {folder} && cp \"$here\"/{} {at}\n", quoted(format!("file-{name}")))
            }
        };
    }
    let kind = evidence.diagnosis.kind;
    let seconds = spec.limits.timeout_ms.div_ceil(1000) * 10;
    let limit = if kind == Kind::Hang { format!("timeout --verbose {seconds} ") } else { String::new() };
    let feed = match () {
        _ if is_harness => inputs,
        _ if spec.feed.terminal
            || spec.feed.endpoint.is_some()
            || spec.arguments.iter().any(|argument| exec::names_input_file(&argument.0)) =>
        {
            words.all(&arguments)
        }
        _ => format!("{} <{}", words.all(&arguments), words.one(&input)),
    };
    let (about_faults, preload) = match (has_faults, is_harness) {
        (false, _) => ("", String::new()),
        (true, true) => {
            ("\n# The bug needs the faults that fault.c causes, so PROGRAM has to be linked with that.", String::new())
        }
        (true, false) => (
            "\n# The bug needs the faults that fault.c causes. That is preloaded into PROGRAM, which does not reach the allocations of\n\
             # one with a static sanitizer: link it in there.",
            "    preload=$scratch/fault.so\n    \"${CC:-cc}\" -w -shared -fPIC \"$here\"/fault.c -o \"$preload\"\n"
                .into(),
        ),
    };
    let unset = spec.feed.variables.iter().map(|name| format!("-u {} ", quoted(name)));
    let set = parts
        .variables
        .iter()
        .map(|(name, value)| format!("{} ", quoted(OsString::from_iter([name.as_ref(), "=".as_ref(), &**value]))));
    let variables: String =
        unset.chain(set).chain(has_faults.then(|| "${preload:+\"LD_PRELOAD=$preload\"} ".into())).collect();
    let env = if variables.is_empty() { String::new() } else { format!("env {variables}") };
    let mut run = format!("{limit}{env}\"$program\"{feed}");
    if let Some(endpoint) = &spec.feed.endpoint {
        files.push(("talk.py".into(), include_bytes!("shim/talk.py").into()));
        run = format!("python3 \"$here\"/talk.py{} \"$here\"/input {run}", words.all(endpoint.option().splitn(2, ' ')));
    }
    if spec.feed.terminal {
        let settings: String = terminal::ENVIRONMENT.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        run = format!(
            "run() {{ stty {}; {run}; }}\nexport -f run\nexport program scratch preload{settings}\n\
             (sleep 1; cat \"$here\"/input; sleep 2) | SHELL=$BASH script --quiet --return --command run /dev/null",
            terminal::STTY
        );
    }
    let run = match kind {
        Kind::DataLoss => format!(
            "status=0\n{run} >standard-output || status=$?\n\
             echo \"It exited with $status, and left these bytes. NO_FAULTS=1 shows what they should be.\"\n\
             find \"$scratch\"/{} \"$scratch\"/{}* -type f -exec cksum {{}} + 2>/dev/null || true",
            sandbox::WORK,
            crate::abi::INPUT_NAME
        ),
        Kind::Mismatch if let Some(reference) = &spec.reference => {
            let (file, arguments) = exec::with_input_file(&reference.arguments, Path::new(SCRATCH));
            let is_copied = |word: &Word| {
                reference
                    .placements
                    .iter()
                    .any(|placed| Path::new(sandbox::WORK).join(word).components().eq(placed.at.components()))
            };
            // The script runs in a temporary folder, so a relative path to a copied file is resolved against the folder
            // that the script was started in.
            let arguments = parts.among(&arguments).into_iter().map(|word| {
                if is_copied(&word) { format!(" \"$from\"/{}", words.one(&word)) } else { words.all([word]) }
            });
            format!(
                "from=$OLDPWD\nanswer() {{ local status=0; \"$@\" || status=$?; echo \"[exit status $status]\"; }}\n\
                 answer {run} >target.out\ncp \"$here\"/input {file}\nanswer {env}{}{} <{file} >reference.out\ndiff --text -u target.out reference.out",
                words.one(&reference.origin),
                arguments.collect::<String>(),
                file = words.one(&file)
            )
        }
        _ => run,
    };
    // The line that sets `SOURCE` moves to the top of the script, because paths in the target's arguments use that
    // variable too.
    let (source, default) = default
        .strip_prefix("    SOURCE")
        .and_then(|rest| rest.split_once('\n'))
        .map_or((String::new(), &*default), |(line, rest)| (format!("SOURCE{line}\n"), rest));
    let script = format!(
        "#!/usr/bin/env bash
# usage: reproduce.sh [PROGRAM]
# Runs PROGRAM on the input, in a temporary folder. Without PROGRAM, it {alone}.{about_faults}
set -eu
here=$(cd \"$(dirname \"$0\")\" && pwd)
{source}scratch=$(mktemp -d)
trap 'rm -rf \"$scratch\"' EXIT

if [ $# -gt 0 ]; then
    program=$(realpath \"$(command -v \"$1\" || echo \"$1\")\")
{preload}else
{default}fi

mkdir \"$scratch\"/{work}
cd \"$scratch\"/{work}
{furnish}export ASAN_OPTIONS=verify_asan_link_order=0:allocator_may_return_null=1:handle_abort=1:handle_sigill=1:detect_leaks={leaks}:hard_rss_limit_mb={memory}
export UBSAN_OPTIONS=print_stacktrace=1:halt_on_error={halts}
{run}
",
        work = sandbox::WORK,
        leaks = u8::from(kind == Kind::Leak),
        halts = u8::from(kind == Kind::Undefined),
        memory = (spec.limits.memory >> 20) + 256,
    );
    Ok((script, files))
}

/// The lines of the script that compile the objects of the program and of its libraries, and link them all into one
/// `program`.
fn compile(build: &Build, is_harness: bool, has_faults: bool, words: &mut Words) -> String {
    let (mut objects, mut links) = (Vec::new(), Vec::new());
    for file in build
        .objects(Variant::Fast)
        .iter()
        .filter(|path| !path.starts_with(build.plugins(Variant::Fast)))
        .flat_map(|path| elf::map(path))
    {
        let mut recipes = Recipe::all(elf::section(&file, Recipe::SECTION).unwrap_or_default());
        links.extend(recipes.pop());
        objects.extend(recipes);
    }
    let shared =
        |root: PathBuf, path: &Path| root.ancestors().find(|folder| path.starts_with(folder)).unwrap_or(&root).into();
    let first = links.first().map(|link| link.folder.to_path_buf()).unwrap_or_default();
    let built_in: PathBuf = objects.iter().map(|recipe| &*recipe.folder).fold(first, shared);
    // The root is the common ancestor of the build folder and the sources, since the build folder may be inside the
    // sources or beside them.
    let sources = objects.iter().filter_map(|recipe| Some(&*recipe.sources.as_ref()?.first()?.path));
    let root = Some(sources.fold(built_in.clone(), shared)).filter(|root| root.parent().is_some()).unwrap_or(built_in);
    let mut lines = format!(
        "    SOURCE=${{SOURCE:-{}}}\n    CC=${{CC:-$(command -v clang-19 || echo clang)}}\n    echo \"Compiling in $SOURCE\" >&2\n",
        words.one(&root)
    );
    if root.parent().is_some() {
        words.0.insert(0, (root.to_string_lossy().into(), "SOURCE"));
    }
    let sanitize = |recipe: &Recipe| {
        let flags =
            crate::toolchain::sanitizer_flags(&recipe.sanitizers).into_iter().map(|flag| format!(" {}", quoted(flag)));
        flags.chain(has_faults.then(|| " -fno-sanitize=vptr".into())).collect::<String>()
    };
    for (number, recipe) in objects.iter().enumerate() {
        let (folder, arguments) = (words.one(&recipe.folder), words.all(&recipe.arguments));
        lines += &format!(
            "    (cd {folder} && \"$CC\"{arguments}{} -w -g -c -o \"$scratch\"/{number}.o)\n",
            sanitize(recipe)
        );
    }
    if has_faults {
        lines += "    \"$CC\" -w -g -c \"$here\"/fault.c -o \"$scratch\"/fault.o\n";
    }
    for link in links.iter().take(1) {
        let is_library = |word: &&Word| {
            [&b"-l"[..], b"-L", b"-pthread"]
                .iter()
                .any(|start| word.0.as_bytes().starts_with(start) && word.0.len() > 2)
        };
        // The original archives are linked too, because with other flags an object may need a member that the original
        // link did not use.
        let archives = link.arguments.iter().filter(|word| word.extension().is_some_and(|end| end == "a"));
        let archives = words.all(archives.map(|word| link.folder.join(word)));
        lines += &format!(
            "    archives=({archives} )\n    for index in \"${{!archives[@]}}\"; do [ -f \"${{archives[index]}}\" ] || unset 'archives[index]'; done\n"
        );
        let libraries = format!(
            " \"${{archives[@]}}\"{}",
            words.all(links.iter().flat_map(|link| &link.arguments).filter(is_library))
        );
        // With faults, the link uses the C driver. `operator new` then comes from the C++ library and calls `malloc`,
        // where `fault.c` can make it fail.
        let driver = if has_faults { "" } else { " --driver-mode=g++" };
        let extras = [
            (is_harness, "-fsanitize=fuzzer"),
            (has_faults, "-lstdc++"),
            (has_faults, "-lm"),
            (has_faults && is_harness, shim::HARNESS_FLAGS),
        ];
        let fuzzer = words.all(extras.into_iter().filter_map(|(is_needed, flag)| is_needed.then_some(flag)));
        lines += &format!(
            "    program=$scratch/program\n    (cd {} && \"$CC\"{driver} \"$scratch\"/*.o -Wl,--as-needed,-z,muldefs{libraries}{}{fuzzer} -o \"$program\")\n",
            words.one(&link.folder),
            sanitize(link)
        );
    }
    lines
}
