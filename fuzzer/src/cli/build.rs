//! `squall build`

use super::Exit;
use crate::report::text;
use crate::toolchain::{self, Built};
use anyhow::Result;
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall build -- sh -c './configure && make'")]
pub struct Build {
    /// The build to run. It gets Squall as CC and CXX, and as cc, gcc and clang on its path
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Build {
    pub(super) fn run(self) -> Result<Exit> {
        let built = toolchain::build(&self.command[0], &self.command[1..])?;
        if built.is_empty() {
            text::say(
                "The build linked no program with Squall. That is as it should be after a configure step, or for a library. \
                 Otherwise, clean the build and configure it again under `squall build`.",
            );
            return Ok(Exit::Clean);
        }
        let here = std::env::current_dir()?;
        let row = |Built { path, is_harness }: &Built| {
            let path = path.strip_prefix(&here).map_or(path.clone(), |inside| std::path::Path::new(".").join(inside));
            let (kind, arguments) = if *is_harness { ("harness", "") } else { ("program", " @@") };
            vec![format!("  {kind}"), format!("squall run -- {}{arguments}", text::quoted(path))]
        };
        text::print(&format!("Ready to fuzz:\n{}", text::table(&built.iter().map(row).collect::<Vec<_>>())))?;
        Ok(Exit::Clean)
    }
}
