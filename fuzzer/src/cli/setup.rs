//! `squall setup` and `squall completions`, which install the files that `cargo install` cannot.

use super::{Arguments, Exit};
use crate::report::text;
use crate::toolchain;
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::{Path, PathBuf};

/// The path under `share/` at which each shell looks for completions.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/squall"),
    (Shell::Zsh, "zsh/site-functions/_squall"),
    (Shell::Fish, "fish/vendor_completions.d/squall.fish"),
];

const SETUP_HELP: &str = "\
Examples:
  squall setup                            after `cargo install`
  squall setup --share ~/.local/share     where bash and fish look by default";

#[derive(clap::Args)]
#[command(after_help = SETUP_HELP)]
pub struct Setup {
    /// Where manual pages and completions go [default: share/, beside the folder that holds squall]
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
}

impl Setup {
    pub(super) fn run(self) -> Result<Exit> {
        let squall = std::env::current_exe()?;
        let folder = squall.parent().context("squall is in no folder")?;
        toolchain::link_compilers_beside(&squall)?;
        let share = self.share.unwrap_or_else(|| folder.with_file_name("share"));
        write_shared(&share).with_context(|| format!("cannot write to {}", share.display()))?;
        text::say(&format!(
            "squall-cc and squall-c++ are in {}.\nManual pages and completions are in {}.",
            folder.display(),
            share.display()
        ));
        Ok(Exit::Clean)
    }
}

fn write_shared(share: &Path) -> std::io::Result<()> {
    for (shell, name) in COMPLETIONS {
        let file = share.join(name);
        std::fs::create_dir_all(file.parent().unwrap_or(share))?;
        std::fs::write(file, completions(shell))?;
    }
    let pages = share.join("man/man1");
    std::fs::create_dir_all(&pages)?;
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    write_pages(&command, &pages)
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let (page, mut text) =
        (clap_mangen::Man::new(command.clone()).source(concat!("squall ", env!("CARGO_PKG_VERSION"))), Vec::new());
    page.render(&mut text)?;
    std::fs::write(folder.join(page.get_filename()), String::from_utf8_lossy(&text).replace(".SH EXTRA", ".SH USAGE"))?;
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(squall completions bash)")]
pub struct Completions {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<Exit> {
        text::print_raw(&completions(self.shell))?;
        Ok(Exit::Clean)
    }
}

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "squall", &mut script);
    script
}
