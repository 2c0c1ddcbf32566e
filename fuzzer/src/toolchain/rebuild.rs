//! Builds a program or a library again from the commands recorded in it, with other flags and into another place.

use super::arguments::{Argument, Invocation};
use super::clang::prefixed;
use super::driver::scratch_file;
use super::link::{Additions, NEEDS_EVERY_SYMBOL, STATIC};
use super::{Clang, Language, compile, unit};
use crate::model::{Recipe, Variant};
use crate::sys::elf;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Output;

/// A program or a shared library.
pub struct Module {
    pub file: PathBuf,
    pub units: Vec<Recipe>,
    link: Recipe,
    pub is_program: bool,
    is_harness: bool,
}

impl Module {
    /// Returns `None` if the file has no recorded commands.
    pub fn at(file: &Path) -> Option<Self> {
        let contents = elf::map(file).ok()?;
        let mut units = Recipe::all(elf::section(&contents, Recipe::SECTION)?);
        let (is_program, is_harness) =
            (elf::section(&contents, ".preinit_array").is_some(), elf::defines(&contents, "__squall_harness_main"));
        Some(Self { file: file.into(), link: units.pop()?, units, is_program, is_harness })
    }
}

pub struct Rebuilder {
    clang: Clang,
    cxx: Clang,
    scratch: tempfile::TempDir,
}

impl Rebuilder {
    pub fn new() -> Result<Self> {
        let rebuilder = Self::for_glue()?;
        ensure!(
            !rebuilder.clang.is_gcc,
            "this takes clang, for a target that gcc has built too. On Debian: apt-get install clang-19 libclang-rt-19-dev"
        );
        Ok(rebuilder)
    }

    /// A rebuilder that is only going to compile [`Rebuilder::glue`], for which gcc will do.
    pub fn for_glue() -> Result<Self> {
        let (clang, cxx) = (Clang::find()?, Clang::find()?.for_language(Language::Cxx));
        Ok(Self { clang, cxx, scratch: tempfile::tempdir()? })
    }

    pub fn version(&self) -> u32 {
        self.clang.version().unwrap_or(0)
    }

    pub fn file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        scratch_file(self.scratch.path(), suffix, contents)
    }

    /// Runs a unit's command with more flags. Warnings are turned off, so the compiler prints only errors.
    pub fn run(&self, unit: &Recipe, flags: &[OsString]) -> Result<Output> {
        let own = unit.arguments.iter().map(|word| word.0.clone());
        let words =
            Vec::from_iter(own.chain(["-w", "-Qunused-arguments"].map(Into::into)).chain(flags.iter().cloned()));
        let output = self.clang.command(&words, self.scratch.path())?.current_dir(&unit.folder).output();
        output.with_context(|| format!("cannot compile in {}, where the target was built", unit.folder.display()))
    }

    /// Returns the object's path, or else the compiler's error messages.
    pub fn compile(&self, unit: &Recipe, flags: &[OsString]) -> Result<Result<PathBuf, String>> {
        let object = self.file(".o", &[])?;
        let output = self.run(unit, &[flags, &["-c".into(), "-o".into(), object.clone().into()]].concat())?;
        Ok(if output.status.success() { Ok(object) } else { Err(String::from_utf8_lossy(&output.stderr).into()) })
    }

    /// The flags that give a build the fast variant's edge counters and debug information.
    pub fn counting_flags() -> impl Iterator<Item = OsString> {
        compile::FAST.iter().chain(&["-g"]).map(Into::into)
    }

    /// Compiles a piece of Squall's own C into an object that can be linked into a program or a library.
    pub fn glue(&self, source: &str, definitions: &[String]) -> Result<PathBuf> {
        let words = ["-O1", "-fPIC"]
            .map(OsString::from)
            .into_iter()
            .chain(definitions.iter().map(|definition| prefixed("-D", definition)));
        let recipe = Recipe {
            folder: self.scratch.path().to_path_buf().into(),
            arguments: words.chain([self.file(".c", source.as_bytes())?.into()]).map(Into::into).collect(),
            ..Recipe::default()
        };
        self.compile(&recipe, &[])?.map_err(anyhow::Error::msg)
    }

    /// Links a module from new objects, and returns the new file's contents. `libraries` are the campaign's copies of
    /// the shared libraries, which are used because `make clean` may have removed the originals.
    pub fn link(
        &self,
        module: &Module,
        objects: &[PathBuf],
        libraries: &[PathBuf],
        variant: Variant,
        flags: &[&str],
    ) -> Result<Vec<u8>> {
        let (output, is_twin) = (self.file(".linked", &[])?, variant == Variant::Twin);
        let additions =
            Additions { is_program: module.is_program, may_be_harness: module.is_harness, is_twin, is_static: false };
        let (first, last) = additions.words(self.scratch.path())?;
        let for_linker = |words: Vec<OsString>| words.into_iter().flat_map(|word| ["-Xlinker".into(), word]);
        let mut words = Vec::from_iter(for_linker(first).chain(objects.iter().map(Into::into)));
        // Libraries are given by name, because the linker would record a path in the program.
        let by_name = |path: &PathBuf| Some([prefixed("-L", path.parent()?), prefixed("-l:", path.file_name()?)]);
        words.extend(libraries.iter().filter(|_| module.is_program).filter_map(by_name).flatten());
        words.extend(self.rest_of_link(&module.link)?.iter().flat_map(Argument::words).chain(for_linker(last)));
        words.extend(flags.iter().chain(&["-Wl,--allow-shlib-undefined", "-Qunused-arguments"]).map(Into::into));
        if flags.contains(&"-fsanitize=address") && module.is_program && !module.is_harness {
            words.extend(
                self.clang
                    .shared_sanitizer_folder()
                    .into_iter()
                    .flat_map(|folder| ["-shared-libasan".into(), prefixed("-Wl,-rpath=", folder)]),
            );
        }
        words.extend(["-o".into(), output.clone().into()]);
        let is_cxx = elf::section(&elf::map(&module.file)?, ".dynstr")
            .is_some_and(|names| memchr::memmem::find(names, b"c++.so").is_some());
        let result = if is_cxx { &self.cxx } else { &self.clang }
            .command(&words, self.scratch.path())?
            .current_dir(&module.link.folder)
            .output();
        let result = result
            .with_context(|| format!("cannot link in {}, where the target was built", module.link.folder.display()))?;
        if !result.status.success() {
            bail!(
                "{} cannot be linked again:\n{}",
                module.file.file_name().unwrap_or_default().display(),
                String::from_utf8_lossy(&result.stderr)
            );
        }
        Ok(std::fs::read(output)?)
    }

    /// The arguments of the recorded link that still apply. Left out are the objects that have been compiled again, files
    /// that have gone, and flags that would write a file into the user's build folder.
    fn rest_of_link(&self, link: &Recipe) -> Result<Vec<Argument>> {
        const SIDE_OUTPUTS: [&str; 3] = ["-Map", "--Map", "--dependency-file"];
        let arguments = Invocation::parse(link.arguments.iter().map(|word| word.0.clone()).collect())?.arguments;
        let is_third_party = |path: &Path| {
            elf::map(&link.folder.join(path)).is_ok_and(|file| {
                [unit::SECTION, Recipe::SECTION].iter().all(|name| elf::section(&file, name).is_none())
            })
        };
        let is_there = |name: &OsStr| {
            [".so", ".a", ""].map(|end| OsString::from_iter(["lib".as_ref(), name, end.as_ref()])).iter().any(|file| {
                link.library_folders().iter().any(|folder| folder.join(file).exists())
                    || self.clang.find_file(file).is_some()
            })
        };
        // A generated list of exported symbols may have been cleaned away. It is then left out, so every symbol is exported.
        let is_lost_list = |index: usize| {
            let word = |index: usize| match arguments.get(index)? {
                Argument::Linker(word) => word.to_str(),
                _ => None,
            };
            let names_list = |option: &str| {
                ["version-script", "dynamic-list", "retain-symbols-file"].contains(&option.trim_start_matches('-'))
            };
            let file = word(index).and_then(|own| match own.split_once('=') {
                Some((option, file)) => names_list(option).then_some(file),
                None if names_list(own) => word(index + 1),
                None => names_list(word(index.checked_sub(1)?)?).then_some(own),
            });
            file.is_some_and(|file| !link.folder.join(file).exists())
        };
        let is_kept = |(index, argument): &(usize, &Argument)| match argument {
            _ if is_lost_list(*index) => false,
            Argument::Source(_) => false,
            Argument::File(path) => is_third_party(path),
            _ if *index > 0 && arguments[index - 1].is_linker_word(&SIDE_OUTPUTS) => false,
            _ if SIDE_OUTPUTS.iter().any(|start| argument.value_of(start).is_some()) => false,
            Argument::Linker(word) if word == "-z" => {
                !arguments.get(index + 1).is_some_and(|next| next.is_linker_word(&["defs"]))
            }
            Argument::Linker(_) => {
                !argument.is_linker_word(&[NEEDS_EVERY_SYMBOL, &["defs", "--whole-archive", "-whole-archive"]].concat())
            }
            _ => {
                !argument.is_flag(STATIC)
                    && argument
                        .value_of("-l")
                        .is_none_or(|name| name.as_encoded_bytes().starts_with(b":") || is_there(name))
            }
        };
        Ok(arguments.iter().enumerate().filter(is_kept).map(|(_, argument)| argument.clone()).collect())
    }
}
