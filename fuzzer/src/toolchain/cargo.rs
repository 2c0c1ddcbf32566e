//! Builds a Cargo project's fuzz targets, or its own programs, once for each variant.
//!
//! Cargo is given a `--target`, which keeps Squall's flags from build scripts and procedural macros. rustc runs Squall
//! as its linker, which is how the runtime gets into each program.

use super::build::{Built, cache_folder, link_to_self};
use super::driver::scratch_file;
use super::{clang, dependencies, link, tables};
use crate::abi::TWIN_SECTION;
use crate::model::{CargoOptions, CargoRecipe, SourceFile, Variant, name_of};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const PLATFORM: &str = "x86_64-unknown-linux-gnu";
const LINKER: &str = "squall-link-";
/// The flags for both variants, which follow cargo-fuzz's defaults. A panic aborts, so that the stack shows where it was.
const BOTH: &[&str] = &[
    "--cfg=fuzzing",
    "--check-cfg=cfg(fuzzing)",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Cpanic=abort",
    "-Cdebuginfo=limited",
    "-Cstrip=none",
    "-Ccodegen-units=1",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-simplifycfg-branch-fold-threshold=0",
];
const FAST: &[&str] = &[
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-control-flow",
];
const TWIN: &[&str] = &[
    "-Cllvm-args=-sanitizer-coverage-level=1",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Cllvm-args=-enable-tail-merge=false",
    "-Cforce-frame-pointers",
];

pub struct CargoProject {
    manifest: PathBuf,
    output: PathBuf,
    pub programs: Vec<String>,
}

impl CargoProject {
    /// Looks in the working folder and its parents for the nearest `fuzz/Cargo.toml`, or else the nearest `Cargo.toml`.
    pub fn find() -> Result<Option<Self>> {
        let here = env::current_dir()?;
        let nearest = |name: &str| here.ancestors().map(|folder| folder.join(name)).find(|path| path.is_file());
        let Some(own) = nearest("Cargo.toml") else { return Ok(None) };
        Self::at(nearest("fuzz/Cargo.toml").unwrap_or(own)).map(Some)
    }

    /// The project that has a program of this name, in its `fuzz` folder or outside it.
    pub fn with_program(name: &OsStr) -> Result<Option<Self>> {
        let has = |project: &Self| project.programs.iter().any(|program| name == &**program);
        let Some(first) = Self::find()? else { return Ok(None) };
        let outer = first.folder().with_file_name("Cargo.toml");
        match has(&first) {
            true => Ok(Some(first)),
            false if first.folder().ends_with("fuzz") && outer.is_file() => Ok(Some(Self::at(outer)?).filter(has)),
            false => Ok(None),
        }
    }

    fn at(manifest: PathBuf) -> Result<Self> {
        let output =
            cargo("metadata", &manifest).args(["--no-deps", "--format-version=1"]).output().context(NO_CARGO)?;
        ensure!(output.status.success(), "cargo cannot read {}", manifest.display());
        let metadata: Value = serde_json::from_slice(&output.stdout)?;
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let is_default = |package: &Value| items(&metadata["workspace_default_members"]).contains(&package["id"]);
        let targets =
            items(&metadata["packages"]).into_iter().filter(is_default).flat_map(|package| items(&package["targets"]));
        let programs = targets
            .filter(|target| target["kind"][0] == "bin")
            .filter_map(|target| Some(target["name"].as_str()?.into()));
        let output =
            Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?).join("squall");
        Ok(Self { manifest, output, programs: programs.collect() })
    }

    fn folder(&self) -> &Path {
        self.manifest.parent().unwrap_or(&self.manifest)
    }

    /// Where cargo-fuzz keeps a target's inputs.
    pub fn corpus(&self, name: &OsStr) -> Option<PathBuf> {
        Some(self.folder().join("corpus").join(name)).filter(|folder| folder.is_dir())
    }

    /// Builds the program with this name, or every program if there is no name.
    pub fn build(&self, name: Option<&OsStr>, options: &CargoOptions) -> Result<Vec<Built>> {
        ensure!(
            !self.programs.is_empty(),
            "{} has no program and no fuzz folder. `squall init` adds a fuzz target",
            self.manifest.display()
        );
        let flags: Vec<_> = match env::var("CARGO_ENCODED_RUSTFLAGS") {
            Ok(own) => own.split_terminator('\x1f').map(String::from).collect(),
            Err(_) => env::var("RUSTFLAGS").unwrap_or_default().split_whitespace().map(String::from).collect(),
        };
        let build = |variant| self.build_variant(variant, name, options, (&name_of(variant), &flags));
        let (fast, twins, scratch) = (build(Variant::Fast)?, build(Variant::Twin)?, tempfile::tempdir()?);
        let join = |(name, fast): (String, PathBuf)| -> Result<Built> {
            let twin = twins.get(&name).with_context(|| format!("cargo did not build the twin of {name}"))?;
            let (path, partial) =
                (self.output.join(&name), tempfile::NamedTempFile::new_in(&self.output)?.into_temp_path());
            fs::copy(&fast, &partial)?;
            let mut sources = dependencies::read(&fast.with_extension("d"));
            sources.extend(self.folder().ancestors().find_map(|folder| SourceFile::at(&folder.join("Cargo.lock"))));
            let recipe = CargoRecipe {
                manifest: self.manifest.clone().into(),
                name,
                options: options.clone(),
                flags: flags.clone(),
                sources,
            };
            let recipe = scratch_file(scratch.path(), ".json", &serde_json::to_vec(&recipe)?)?;
            clang::replace_sections(&partial, TWIN_SECTION, &[(TWIN_SECTION, twin), (CargoRecipe::SECTION, &recipe)])?;
            partial.persist(&path)?;
            Built::at(path).context("the program has gone")
        };
        fast.into_iter().map(join).collect()
    }

    /// Builds the fast variant again with rustc's source-based coverage, and links `object` into it. Returns the
    /// program's path.
    pub fn build_for_coverage(recipe: &CargoRecipe, object: &[u8]) -> Result<PathBuf> {
        let (project, glue) = (
            Self::at(recipe.manifest.to_path_buf())?,
            cache_folder("rust-coverage")?.join(format!("{:08x}.o", crc32fast::hash(object))),
        );
        crate::store::write_whole(&glue, object, 0o666, false)?;
        let flags =
            [&recipe.flags[..], &["-Cinstrument-coverage".into(), format!("-Clink-arg={}", glue.display())]].concat();
        let mut built =
            project.build_variant(Variant::Fast, Some(recipe.name.as_ref()), &recipe.options, ("coverage", &flags))?;
        built.remove(&recipe.name).context("cargo built no program")
    }

    /// Builds one variant with `more` flags for rustc, in a target folder that is named after `label`. Returns each
    /// program's path by its name.
    fn build_variant(
        &self,
        variant: Variant,
        name: Option<&OsStr>,
        options: &CargoOptions,
        (label, more): (&str, &[String]),
    ) -> Result<BTreeMap<String, PathBuf>> {
        // The linker's path holds a hash of the runtime, so a new runtime changes the flags and makes Cargo link again.
        let tools = cache_folder(&format!("rust-{:08x}", link::runtime_hash()))?;
        let linker = link_to_self(&tools, &format!("{LINKER}{}", name_of(variant)))?;
        // libfuzzer-sys is given an empty archive as its engine. Otherwise it would compile libFuzzer.
        let engine = tools.join("libnothing.a");
        if !engine.exists() {
            crate::store::write_durably(&engine, b"!<arch>\n", 0o666)?;
        }
        let has_sanitizer = variant == Variant::Twin && !options.without_sanitizer;
        let mut flags: Vec<String> =
            BOTH.iter().chain(if variant == Variant::Fast { FAST } else { TWIN }).map(|&flag| flag.into()).collect();
        flags.extend(
            [format!("-Clinker={}", linker.display())]
                .into_iter()
                .chain(has_sanitizer.then(|| "-Zsanitizer=address".into())),
        );
        flags.extend_from_slice(more);
        let switches =
            [(options.no_default_features, "--no-default-features"), (options.all_features, "--all-features")];
        let output = cargo("build", &self.manifest)
            .args(["--release", "--target", PLATFORM, "--message-format=json-render-diagnostics", "--target-dir"])
            .arg(self.output.join(format!(".{label}")))
            .arg(name.map_or("--bins".into(), |name| clang::prefixed("--bin=", name)))
            .args(options.features.iter().map(|features| format!("--features={features}")))
            .args(switches.into_iter().filter_map(|(is_set, switch)| is_set.then_some(switch)))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CUSTOM_LIBFUZZER_PATH", engine)
            .env("CUSTOM_LIBFUZZER_STD_CXX", "none")
            .envs(has_sanitizer.then_some(("RUSTC_BOOTSTRAP", "1")))
            .output()
            .context(NO_CARGO)?;
        if !output.status.success() {
            let hint = if has_sanitizer { ". `--sanitizer none` builds it without AddressSanitizer" } else { "" };
            bail!("cargo failed to build the {label} variant{hint}");
        }
        let messages = output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>);
        let program =
            |message: Value| Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()));
        Ok(messages.filter_map(program).collect())
    }
}

const NO_CARGO: &str = "cannot run cargo. https://rustup.rs has it";

fn cargo(command: &str, manifest: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.args([command, "--manifest-path"]).arg(manifest).stderr(Stdio::inherit());
    cargo
}

/// If `program` is one of the names under which rustc runs Squall as its linker, returns the variant to link.
pub fn linker_named(program: &OsStr) -> Option<Variant> {
    let name = Path::new(program).file_name()?.to_str()?.strip_prefix(LINKER)?;
    [Variant::Fast, Variant::Twin].into_iter().find(|&variant| name_of(variant) == name)
}

pub fn link_for_rustc(variant: Variant, words: &[OsString]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let expanded = super::arguments::expand(words.into(), 0)?;
    let is_program = !expanded.iter().any(|word| word == "-shared");
    let additions =
        link::Additions { is_program, may_be_harness: true, is_twin: variant == Variant::Twin, is_static: false };
    let (first, last) = additions.words(scratch.path())?;
    let for_linker = |words: Vec<OsString>| words.into_iter().flat_map(|word| ["-Xlinker".into(), word]);
    // The runtime needs libgcc and libc too, but comes after rustc's mention of them, so they are named again.
    let mut command = Command::new("cc");
    command.args(for_linker(first)).args(words).args(for_linker(last)).args(["-lgcc_s", "-lc"]);
    clang::succeeded(command.status().context("cannot run cc. On Debian: apt-get install build-essential")?)?;
    let output = expanded.array_windows().find_map(|[flag, value]| (flag == "-o").then_some(value));
    output.map_or(Ok(()), |output| tables::hide_relocations(output.as_ref()))
}
