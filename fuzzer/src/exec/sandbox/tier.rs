//! The tiers of the sandbox, and the choice among them.

use super::{Invocation, supervisor_command};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Stdio;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    Namespaces,
    Landlock,
    #[value(skip)]
    None,
}

impl Sandbox {
    /// Checks the tier that the user asked for, or else finds the best tier that works on this machine.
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
        let invocation = Invocation::of_squall(self, self.scratch_folder()?.into(), &["--version"]);
        let mut command = supervisor_command();
        command.arg(serde_json::to_string(&invocation)?).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut supervisor = command.spawn()?;
        // Waiting would close the supervisor's standard input, and so tell it to end at once.
        let _lifeline = supervisor.stdin.take();
        let output = supervisor.wait_with_output()?;
        if !output.status.success() {
            bail!("{}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it ended without a word"));
        }
        Ok(())
    }

    /// The path of a scratch folder, as the target sees it. Without namespaces this call makes the folder, and the
    /// supervisor removes it.
    pub fn scratch_folder(self) -> Result<PathBuf> {
        if self == Self::Namespaces {
            return Ok("/tmp".into());
        }
        let make = |parent: &Path| tempfile::Builder::new().prefix("squall-").tempdir_in(parent);
        Ok(make(Path::new("/dev/shm")).or_else(|_| make(&std::env::temp_dir()))?.keep())
    }
}
