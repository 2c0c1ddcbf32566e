//! `squall init`

use super::{Exit, settings};
use crate::report::text;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::Path;
use std::process::Command;

const OPTIONS: &str = "\
# seeds = [\"seeds\"]
# dictionaries = [\"words.dict\"]
# faults = [\"memory\"]

# Findings that should not fail a run: ID = \"note\"
[known]
";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall init --language c")]
pub struct Init {
    /// The harness's language [default: the project's]
    #[arg(long, ignore_case = true)]
    language: Option<Language>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    C,
    #[value(name = "c++")]
    Cxx,
    Rust,
}

impl Init {
    pub(super) fn run(self) -> Result<Exit> {
        ensure!(!Path::new(settings::FILE).exists(), "{} exists already", settings::FILE);
        let (targets, mut files) = match self.language.unwrap_or_else(language_here) {
            Language::C => with_compiler("cc", "fuzz/harness.c", include_str!("skeletons/harness.c")),
            Language::Cxx => with_compiler("c++", "fuzz/harness.cc", include_str!("skeletons/harness.cc")),
            Language::Rust => with_cargo()?,
        };
        files.retain(|(path, _)| !Path::new(path).exists());
        files.push((settings::FILE, format!("{targets}{OPTIONS}")));
        for (path, contents) in &files {
            crate::store::write_durably(&std::path::absolute(path)?, contents.as_bytes(), 0o666)?;
        }
        let names: Vec<_> = files.iter().map(|(path, _)| *path).collect();
        text::print(&format!("Wrote {}. Once the harness calls your code: squall run", names.join(", ")))?;
        Ok(Exit::Clean)
    }
}

fn language_here() -> Language {
    let mut files = walkdir::WalkDir::new(".").max_depth(2).into_iter().flatten();
    let is_cxx = |file: walkdir::DirEntry| {
        file.path().extension().is_some_and(|end| ["cc", "cpp", "cxx"].iter().any(|cxx| end == *cxx))
    };
    match () {
        _ if Path::new("Cargo.toml").exists() => Language::Rust,
        _ if files.any(is_cxx) => Language::Cxx,
        _ => Language::C,
    }
}

/// The first part of `squall.toml`, and the path and contents of each other file to write.
type Skeleton = (String, Vec<(&'static str, String)>);

fn with_compiler(compiler: &str, path: &'static str, harness: &str) -> Skeleton {
    let settings = format!(
        "# Runs before each campaign, with Squall as the compiler. Add your sources, or your own build.\n\
         build = \"{compiler} -O2 -fsanitize=fuzzer -I. {path} -o fuzz/harness\"\n\n\
         [targets.harness]\ncommand = [\"fuzz/harness\"]\n"
    );
    (settings, vec![(path, harness.into())])
}

fn with_cargo() -> Result<Skeleton> {
    if Path::new("fuzz/Cargo.toml").exists() {
        let programs = crate::toolchain::CargoProject::find()?.into_iter().flat_map(|project| project.programs);
        return Ok((programs.map(|name| format!("[targets.{}]\n", json!(name))).collect(), Vec::new()));
    }
    let output = Command::new("cargo").arg("read-manifest").output().context("cannot run cargo")?;
    let package: serde_json::Value = serde_json::from_slice(&output.stdout)
        .context("there is no Cargo package here: run this in the folder of the one to fuzz")?;
    let manifest = include_str!("skeletons/manifest.toml").replace("PACKAGE", &package["name"].to_string());
    let files =
        [("fuzz/Cargo.toml", manifest), ("fuzz/fuzz_targets/harness.rs", include_str!("skeletons/harness.rs").into())];
    Ok(("[targets.harness]\n".into(), files.into()))
}
