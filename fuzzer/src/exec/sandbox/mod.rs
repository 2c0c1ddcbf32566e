//! Keeps a target from changing anything outside its scratch folder. `docs/sandbox.md` says what each tier stops.
//!
//! The engine starts the `squall` binary again as a keeper, which sets up the sandbox, starts the target in it, and
//! clears everything away when the engine's end of its standard input closes, however the engine ended.

mod filter;
mod keeper;
mod mounts;

pub use filter::stopping_at;
pub use keeper::{enter, keep, remove};

use crate::model::{Placement, Word};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The first argument that makes `squall` a keeper.
pub const KEEPER_COMMAND: &str = "__keeper";
/// The target's working folder, inside the scratch folder.
pub const WORK: &str = "squall-work";
pub const UNCOVERED: &str = "/dev/squall";
/// What a target may write, beside room for its input.
pub const SCRATCH_BYTES: u64 = 256 << 20;
/// The keeper's exit status when it could not set up the sandbox.
const KEEPER_FAILED: u8 = 125;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    Namespaces,
    Landlock,
    #[value(skip)]
    None,
}

/// What a keeper is to do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub sandbox: Sandbox,
    /// From [`Sandbox::scratch_folder`].
    pub scratch: Word,
    pub placements: Vec<Placement>,
    pub visible: Vec<Word>,
    pub program: Word,
    /// With the program's name first.
    pub arguments: Vec<Word>,
    /// Added to the keeper's own.
    pub environment: Vec<(String, Word)>,
    pub shared_descriptor: Option<i32>,
    #[serde(default)]
    pub cover: Option<Cover>,
    /// The program may listen on Unix sockets, and for that gives up making connections.
    #[serde(default)]
    pub serves_unix: bool,
}

/// With namespaces: an empty folder that the program can write to, in the place of one of the user's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cover {
    pub at: Word,
    pub bytes: u64,
    /// This folder stays in sight, as [`UNCOVERED`].
    pub kept: Word,
}

impl Sandbox {
    /// The tier that is asked for, or else the best that works here.
    pub fn choose(wanted: Option<Self>) -> Result<Self> {
        let mut reasons = String::new();
        for tier in wanted.map_or(vec![Self::Namespaces, Self::Landlock], |tier| vec![tier]) {
            match tier.try_out() {
                Ok(()) => return Ok(tier),
                Err(error) => reasons += &format!("  {}: {error}\n", crate::model::name_of(tier)),
            }
        }
        bail!(
            "the sandbox cannot be set up here:\n{reasons}`squall doctor` says how to fix that. With --no-sandbox, the \
             target runs with all of your access to files and the network"
        )
    }

    /// Runs `squall --version` in this tier.
    pub fn try_out(self) -> Result<()> {
        let plan = Plan {
            sandbox: self,
            scratch: self.scratch_folder()?.into(),
            placements: Vec::new(),
            visible: Vec::new(),
            program: PathBuf::from("/proc/self/exe").into(),
            arguments: ["squall", "--version"].map(|word| Word(word.into())).into(),
            environment: Vec::new(),
            shared_descriptor: None,
            cover: None,
            serves_unix: false,
        };
        let mut keeper =
            keeper_command().arg(serde_json::to_string(&plan)?).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let _lifeline = keeper.stdin.take();
        let output = keeper.wait_with_output()?;
        if !output.status.success() {
            bail!("{}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it ended without a word"));
        }
        Ok(())
    }

    /// Where the scratch folder is, as the target sees it. Without namespaces this makes it, and the keeper removes it.
    pub fn scratch_folder(self) -> Result<PathBuf> {
        if self == Self::Namespaces {
            return Ok("/tmp".into());
        }
        let make = |parent: &Path| tempfile::Builder::new().prefix("squall-").tempdir_in(parent);
        Ok(make(Path::new("/dev/shm")).or_else(|_| make(&std::env::temp_dir()))?.keep())
    }
}

/// Takes a [`Plan`] as JSON for its last argument.
pub fn keeper_command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("squall").arg(KEEPER_COMMAND).stdin(Stdio::piped());
    // Whatever leads to a farm's store is not the target's to see.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command
}
