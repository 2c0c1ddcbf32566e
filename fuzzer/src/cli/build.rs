//! `squall build`

use super::Exit;
use super::options::Cargo;
use crate::report::text;
use crate::toolchain::{self, Built, CargoProject};
use anyhow::{Context, Result};
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  squall build -- sh -c './configure && make'\n  squall build -- ./build.sh      an OSS-Fuzz script\n  squall build                    a Cargo project's fuzz targets"
)]
pub struct Build {
    /// The build command. It gets Squall's compilers as CC and CXX, and as cc, gcc and clang on its path
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    cargo: Cargo,
}

impl Build {
    pub(super) fn run(self) -> Result<Exit> {
        let built = match self.command.split_first() {
            Some((program, arguments)) => toolchain::build(program, arguments)?,
            None => CargoProject::find()?
                .context("this is no Cargo project, so name the build to run: squall build -- COMMAND")?
                .build(None, &self.cargo.options())?,
        };
        if built.is_empty() {
            text::say(
                "The build linked no program with Squall. That is normal after a configure step, or for a library. \
                 Otherwise, clean the build and configure it again under `squall build`.",
            );
            return Ok(Exit::Clean);
        }
        let here = std::env::current_dir()?;
        let row = |Built { path, is_harness }: &Built| {
            let path = path.strip_prefix(&here).map_or(path.clone(), |inside| std::path::Path::new(".").join(inside));
            let (kind, arguments) = if *is_harness { ("harness", "") } else { ("program", " @@") };
            if self.command.is_empty() && *is_harness {
                return vec![
                    format!("  {kind}"),
                    format!("squall run {}", text::quoted(path.file_name().unwrap_or_default())),
                ];
            }
            vec![format!("  {kind}"), format!("squall run -- {}{arguments}", text::quoted(path))]
        };
        text::print(&format!("Ready to fuzz:\n{}", text::table(&built.iter().map(row).collect::<Vec<_>>())))?;
        if built.iter().any(|built| !built.is_harness) {
            text::say(
                "Give a program the arguments that it needs. @@ is the input file: leave it out for standard input.",
            );
        }
        Ok(Exit::Clean)
    }
}
