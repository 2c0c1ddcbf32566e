//! Links the fast variant, links the twin from the units that went into the fast variant, and stores the twin inside it.

use super::arguments::{Argument, Source};
use super::clang::{self, prefixed};
use super::compile::{self, COMPARING_FUNCTIONS};
use super::driver::{Driver, scratch_file};
use super::unit::{self, Unit};
use super::{build, sanitizers, tables};
use crate::abi::TWIN_SECTION;
use crate::model::Recipe;
use crate::sys::elf;
use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const FAST_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fast.o"));
const TWIN_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/twin.o"));
const OBJECT_GLUE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/object.o"));
const HARNESS_MAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/harness.a"));

#[derive(Clone, Copy, PartialEq)]
enum Product {
    Program,
    Library,
    /// One object that is made of several, as `-r` asks for.
    Object,
    /// A program that does not start through libc, so the runtime has nowhere to take over.
    Bare,
}

/// What Squall adds to the link of a program or a shared library.
pub(super) struct Additions {
    pub is_program: bool,
    /// Whether to offer the `main` that runs a harness. The linker takes it only if the program has no `main` of its own.
    pub may_be_harness: bool,
    pub is_twin: bool,
    pub is_static: bool,
}

pub(super) fn runtime_hash() -> u32 {
    crc32fast::hash(&[FAST_RUNTIME, TWIN_RUNTIME, OBJECT_GLUE, HARNESS_MAIN].concat())
}

impl Additions {
    /// Returns the linker arguments that go before the user's arguments, and the ones that go after them.
    pub fn words(&self, scratch: &Path) -> Result<(Vec<OsString>, Vec<OsString>)> {
        let (mut first, mut last): (Vec<OsString>, Vec<OsString>) = Default::default();
        if self.is_program {
            first.extend(["--wrap=main", "--undefined=main", "--export-dynamic-symbol=__squall_*"].map(Into::into));
            if self.may_be_harness {
                last.push(scratch_file(scratch, ".a", HARNESS_MAIN)?.into());
            }
            if self.is_twin {
                first.extend(
                    ["__sanitizer_cov_trace_*", "__wrap_*"]
                        .map(|names| format!("--export-dynamic-symbol={names}").into()),
                );
                // The program's own `signal` wins over the runtime's, as it would over libc's.
                first.push("--allow-multiple-definition".into());
            }
            last.push(scratch_file(scratch, ".o", if self.is_twin { TWIN_RUNTIME } else { FAST_RUNTIME })?.into());
        }
        if self.is_twin {
            first.extend(COMPARING_FUNCTIONS.map(|name| format!("--wrap={name}").into()));
        }
        first.extend((!self.is_static).then(|| "--wrap=dlopen".into()));
        last.push(scratch_file(scratch, ".o", OBJECT_GLUE)?.into());
        Ok((first, last))
    }
}

struct Link<'a> {
    driver: &'a Driver,
    product: Product,
    output: PathBuf,
    /// The user's arguments, with each source file replaced by its object.
    arguments: Vec<Argument>,
}

pub(super) fn link(driver: &Driver) -> Result<()> {
    let invocation = &driver.invocation;
    let product = if invocation.has(&["-r"]) || invocation.arguments.iter().any(|word| word.is_linker_word(&["-r"])) {
        Product::Object
    } else if invocation.has(&["-shared", "--shared"]) {
        Product::Library
    } else if invocation.has(&["-nostdlib", "-nostartfiles"]) {
        Product::Bare
    } else {
        Product::Program
    };
    let output = invocation.output.clone().unwrap_or_else(|| "a.out".into());
    let arguments = invocation.arguments.iter().map(|argument| match argument {
        Argument::Source(source) => compile_for_link(driver, source, &output).map(Argument::File),
        other => Ok(other.clone()),
    });
    let link = Link { driver, product, arguments: arguments.collect::<Result<_>>()?, output };

    let words = link.words(&link.arguments, false, &link.output)?;
    clang::succeeded(driver.clang.command(&words, driver.scratch.path())?.status()?)?;
    if !link.output.is_file() {
        return Ok(());
    }
    tables::hide_relocations(&link.output).inspect_err(|_| _ = fs::remove_file(&link.output))?;
    if product == Product::Bare {
        return Ok(());
    }
    link.add_twin().inspect_err(|_| _ = fs::remove_file(&link.output))?;
    if product == Product::Program {
        build::record(&link.output)?;
    }
    Ok(())
}

fn compile_for_link(driver: &Driver, source: &Source, output: &Path) -> Result<PathBuf> {
    // The dependency file is named after the real output, and not after the object in the scratch folder.
    let given = |option| driver.invocation.arguments.iter().any(|argument| argument.value_of(option).is_some());
    let mut flags: Vec<OsString> = Vec::new();
    if driver.invocation.has(&["-MD", "-MMD"]) {
        if !given("-MF") {
            flags.extend(["-MF".into(), output.with_extension("d").into()]);
        }
        if !given("-MT") && !given("-MQ") {
            flags.extend(["-MQ".into(), output.into()]);
        }
    }
    let object = driver.file(".o", &[])?;
    compile::compile(driver, source, &object, &flags)?;
    Ok(object)
}

impl Link<'_> {
    /// The whole command line for one variant.
    fn words(&self, arguments: &[Argument], twin: bool, output: &Path) -> Result<Vec<OsString>> {
        let driver = self.driver;
        let additions = Additions {
            is_program: self.product == Product::Program,
            may_be_harness: driver.invocation.sanitizers.harness,
            is_twin: twin,
            is_static: arguments.iter().any(|argument| argument.is_flag(STATIC)),
        };
        let (mut first, last) = if self.product == Product::Object {
            Default::default()
        } else {
            additions.words(driver.scratch.path())?
        };
        first.extend(
            (additions.is_program && additions.may_be_harness).then(|| "--undefined=LLVMFuzzerTestOneInput".into()),
        );
        if driver.clang.is_gcc && self.product != Product::Object {
            first.push(driver.file(".o", super::gcc::GLUE)?.into());
        }
        // libtool and CMake read the output of `-v` to learn what the compiler links by default. Squall's arguments go in
        // response files, where those tools do not see them.
        let hidden = |words: &[OsString]| -> Result<_> {
            Ok([prefixed("-Wl,@", driver.file(".rsp", &clang::response_file(words))?)])
        };
        let mut words = Vec::from(hidden(&first)?);
        words.extend(arguments.iter().flat_map(Argument::words));
        words.extend(hidden(&last)?);
        words.extend(["-Qunused-arguments".into(), "-o".into(), output.into()]);
        Ok(words)
    }

    fn add_twin(&self) -> Result<()> {
        let driver = self.driver;
        let (mut arguments, replaced) = self.twin_arguments()?;
        let fast = elf::map(&self.output)?;
        let mut units = Unit::decode_all(elf::section(&fast, unit::SECTION).unwrap_or_default())?;
        // `--gc-sections` drops an unused object's unit, but the twin may still need that object, so it is added back.
        let gathered: HashSet<_> = units.iter().copied().collect();
        units.extend(Unit::decode_all(&replaced)?.into_iter().filter(|unit| !gathered.contains(unit)));

        let mut compiled = BTreeSet::new();
        let mut objects = Vec::new();
        for unit in &units {
            compiled.extend(serde_json::from_slice::<Recipe>(unit.recipe)?.sanitizers);
            objects.push(Argument::File(driver.file(".o", unit.twin)?));
        }
        arguments.splice(0..0, objects);
        let names = driver.invocation.sanitizers.names_to_link(compiled);
        let twin = driver.file(".twin", &[])?;
        let mut words = self.words(&arguments, true, &twin)?;
        if names.is_empty() || self.product == Product::Object {
            words.push("-fno-sanitize-link-runtime".into());
        }
        // A whole program gets ASan as a shared library, so that rewinding can tell its variables from the sanitizer's.
        if self.product == Product::Program
            && !driver.invocation.sanitizers.harness
            && let Some(folder) = names.contains("address").then(|| driver.clang.shared_sanitizer_folder()).flatten()
        {
            words.extend(["-shared-libasan".into(), "-Xlinker".into(), prefixed("-rpath=", folder)]);
        }
        words.extend(sanitizers::link_flags(&names).into_iter().map(Into::into));
        clang::twin_succeeded(driver.clang.command(&words, driver.scratch.path())?.output()?, &self.output)?;
        // An archive member that was joined with `ld -r` can bring units into the twin, which has no use for them.
        if elf::section(&elf::map(&twin)?, unit::SECTION).is_some() {
            clang::replace_sections(&twin, unit::SECTION, &[])?;
        }

        let recipe = compile::recipe(
            driver,
            driver.invocation.arguments.iter().flat_map(Argument::words).collect(),
            names,
            None,
        )?;
        if self.product == Product::Object {
            return compile::embed(driver, &self.output, &twin, &recipe);
        }
        let recipes: Vec<_> = units.iter().map(|unit| unit.recipe).chain([&recipe[..]]).collect();
        let recipes = driver.file(".json", &recipes.join(&b'\n'))?;
        clang::replace_sections(&self.output, unit::SECTION, &[(TWIN_SECTION, &twin), (Recipe::SECTION, &recipes)])
    }

    /// Returns the link's arguments without the fast variant's objects, and the units that those objects carry.
    ///
    /// Archives stay, because they may have members that Squall did not compile. The twin's objects come first and define
    /// the same symbols as the fast members, so the linker takes no fast member. An archive that has to be taken whole is
    /// replaced by its members.
    fn twin_arguments(&self) -> Result<(Vec<Argument>, Vec<u8>)> {
        let (mut arguments, mut units, mut whole_archive) = (Vec::<Argument>::new(), Vec::new(), false);
        for argument in &self.arguments {
            whole_archive |= argument.is_linker_word(&["--whole-archive", "-whole-archive"]);
            whole_archive &= !argument.is_linker_word(&["--no-whole-archive", "-no-whole-archive"]);
            if argument.is_linker_word(&["defs"]) && arguments.last().is_some_and(|last| last.is_linker_word(&["-z"])) {
                arguments.pop();
                continue;
            }
            let is_map_name =
                arguments.pop_if(|last| last.is_linker_word(&["-Map", "--Map", "--dependency-file"])).is_some();
            let names_map =
                ["-Map=", "--Map=", "--dependency-file="].iter().any(|start| argument.value_of(start).is_some());
            if is_map_name || names_map || argument.is_flag(STATIC) || argument.is_linker_word(NEEDS_EVERY_SYMBOL) {
                continue;
            }
            let path = match argument {
                Argument::File(path) => Some(path.clone()),
                Argument::Linker(word) if Path::new(word).is_file() => Some(word.into()),
                _ => argument.value_of("-l").filter(|_| whole_archive).and_then(|name| self.find_archive(name)),
            };
            let contents = path.as_deref().and_then(|path| elf::map(path).ok());
            let contents = contents.as_deref().unwrap_or_default();
            if let Some(section) = elf::section(contents, unit::SECTION).filter(|_| elf::is_object(contents)) {
                units.extend(section);
            } else if let (true, Some(path), Ok(archive)) = (whole_archive, &path, ArchiveFile::parse(contents)) {
                for member in archive.members() {
                    let member = member.with_context(|| format!("cannot read {}", path.display()))?;
                    let object = match member.is_thin() {
                        true => fs::read(path.with_file_name(OsStr::from_bytes(member.name())))?,
                        false => member.data(contents)?.to_vec(),
                    };
                    match elf::section(&object, unit::SECTION) {
                        Some(section) => units.extend(section),
                        None => arguments.push(Argument::File(self.driver.file(".o", &object)?)),
                    }
                }
            } else {
                arguments.push(argument.clone());
            }
        }
        Ok((arguments, units))
    }

    /// The file that `-lNAME` stands for, if it is in one of the link's `-L` folders.
    fn find_archive(&self, name: &OsStr) -> Option<PathBuf> {
        let prefers_static =
            self.arguments.iter().any(|word| word.is_flag(STATIC) || word.is_linker_word(&["-Bstatic"]));
        let files = match name.as_bytes().strip_prefix(b":") {
            Some(exact) => vec![OsStr::from_bytes(exact).into()],
            None => [".so", ".a"][usize::from(prefers_static)..]
                .iter()
                .map(|end| OsString::from_iter([OsStr::new("lib"), name, OsStr::new(end)]))
                .collect(),
        };
        let folders = self.arguments.iter().filter_map(|argument| argument.value_of("-L"));
        folders.flat_map(|folder| files.iter().map(move |file| Path::new(folder).join(file))).find(|path| path.exists())
    }
}

/// The flags for a static link. The twin is linked without them, because sanitizers need the dynamic loader.
pub(super) const STATIC: &[&str] = &["-static", "--static", "-static-pie"];
/// The linker flags that refuse undefined symbols. The twin is linked without them, because a library's twin takes the
/// sanitizers and the runtime from the program that loads it.
pub(super) const NEEDS_EVERY_SYMBOL: &[&str] = &["--no-undefined", "-no-undefined", "-zdefs", "--fatal-warnings"];
