//! Writes a farm's job as a Slurm script or a Kubernetes manifest. Neither form contains a credential.

use super::text::quoted;
use serde_json::{Value, json};
use std::time::Duration;

/// The variables that are copied into a Kubernetes job. They say where the store is, and are not secret.
const PASSED_ON: [&str; 4] = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AWS_REGION", "AWS_DEFAULT_REGION"];
/// Added to a job's time limit, for downloading the target and for the last sync.
const MARGIN: Duration = Duration::from_secs(600);
const CAMPAIGN: &str = "/campaign";

pub struct FarmJob {
    pub name: String,
    pub nodes: u32,
    /// The cores and the memory are for each node.
    pub cores: u16,
    pub memory: u64,
    pub time: Option<Duration>,
    /// The arguments for `squall`, without `-C` and `-j`.
    pub arguments: Vec<String>,
}

impl FarmJob {
    /// The script for `sbatch`. Its tasks inherit the environment of `sbatch`, which is how they get the credentials.
    pub fn for_slurm(&self, squall: &std::path::Path) -> String {
        let Self { name, nodes, cores, .. } = self;
        let limit = self
            .time
            .map(|time| format!("#SBATCH --time={}\n", (time + MARGIN).as_secs().div_ceil(60)))
            .unwrap_or_default();
        let arguments: String = self.arguments.iter().map(|word| format!(" {}", quoted(word))).collect();
        format!(
            "#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --array=0-{}
#SBATCH --cpus-per-task={cores}
#SBATCH --output={name}-%A-%a.log
#SBATCH --open-mode=append
#SBATCH --requeue
{limit}squall={}
[ -x \"$squall\" ] || squall=squall
campaign=${{TMPDIR:-/tmp}}/{name}-$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID
# The shell outlasts a signal, so that Squall has time to send what it has. A task that is put back resumes this folder.
trap : TERM
\"$squall\"{arguments} -j {cores} -C \"$campaign\" && rm -rf \"$campaign\"
",
            nodes - 1,
            quoted(squall)
        )
    }

    /// The manifest for `kubectl`. `secret` names the Kubernetes Secret that holds the credentials.
    pub fn for_kubernetes(&self, image: &str, secret: Option<&str>) -> Value {
        // Dollar signs are doubled, because Kubernetes would otherwise expand `$(NAME)`.
        let plain = |word: &str| word.replace('$', "$$");
        let own = ["-j".into(), self.cores.to_string(), "-C".into(), CAMPAIGN.into()];
        let arguments = Vec::from_iter(self.arguments.iter().chain(&own).map(|word| plain(word)));
        let is_public = |value: &String| !value.contains('@');
        let variable =
            |name: &&str| Some(json!({"name": name, "value": plain(&std::env::var(name).ok().filter(is_public)?)}));
        let labels = json!({"app.kubernetes.io/name": "squall"});
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "completionMode": "Indexed",
                "completions": self.nodes,
                "parallelism": self.nodes,
                "backoffLimit": 6 * self.nodes,
                // A pod that is pre-empted is always replaced, and does not count towards `backoffLimit`.
                "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "restartPolicy": "Never",
                        "automountServiceAccountToken": false,
                        "containers": [{
                            "name": "squall",
                            "image": image,
                            "command": ["squall"],
                            "args": arguments,
                            "env": Vec::from_iter(PASSED_ON.iter().filter_map(variable)),
                            "envFrom": Vec::from_iter(secret.map(|name| json!({"secretRef": {"name": name}}))),
                            "resources": {"requests": {"cpu": self.cores.to_string(), "memory": self.memory.to_string()}},
                            "volumeMounts": [{"name": "campaign", "mountPath": CAMPAIGN}, {"name": "scratch", "mountPath": "/dev/shm"}],
                        }],
                        "volumes": [{"name": "campaign", "emptyDir": {}}, {"name": "scratch", "emptyDir": {"medium": "Memory"}}],
                    },
                },
            },
        })
    }
}
