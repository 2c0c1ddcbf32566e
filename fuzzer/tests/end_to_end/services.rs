//! Farms on a real Slurm, S3 server and Kubernetes API server, which `scripts/test --farm` starts around these.

use crate::farm::{BREAKS, SECRETS, SHARED, has};
use crate::support::*;
use std::time::Instant;

/// The campaign folders of a Slurm array's tasks.
fn tasks(project: &Project) -> Vec<String> {
    let mut names = Vec::from_iter(
        std::fs::read_dir(project.path("nodes"))
            .unwrap()
            .flatten()
            .map(|entry| format!("nodes/{}", entry.file_name().display())),
    );
    names.retain(|name| project.path(name).join("target/progress.log").exists());
    names.sort();
    names
}

#[test]
#[ignore = "needs scripts/test --farm"]
fn a_slurm_array_shares_through_s3_and_outlasts_an_outage_and_a_requeue() {
    let project = Project::harness(SECRETS);
    project.shell("mkdir nodes; TMPDIR=$PWD/nodes squall farm submit --on slurm --nodes 2 --store s3://fuzz/slurm -- ./target; rm target").exits(0);
    wait_until(|| tasks(&project).len() == 2);
    let tasks = tasks(&project);
    project.write("shared", SHARED).squall(&format!("corpus import -C {} shared", tasks[0])).exits(0);
    let start = Instant::now();
    wait_until(|| has(&project, &tasks[1], SHARED));
    println!("An input reached the other node after {:.1?}", start.elapsed());

    project.shell("\"$S3_SERVER\" stop").exits(0);
    wait_until(|| project.squall(&format!("status -C {}", tasks[1])).stdout.contains("cannot be reached"));
    project.write("breaks", BREAKS).squall(&format!("corpus import -C {} breaks", tasks[1])).exits(0);
    wait_until(|| project.squall(&format!("findings -C {}", tasks[1])).stdout.contains("abort in deep"));
    project.shell("\"$S3_SERVER\" start").exits(0);
    let start = Instant::now();
    wait_until(|| project.squall(&format!("findings -C {}", tasks[0])).stdout.contains("abort in deep"));
    println!("A finding did {:.1?} after the outage", start.elapsed());

    let task = format!("{}_0", tasks[0].rsplit('-').nth(1).unwrap());
    project.shell(&format!("scontrol requeue {task}")).exits(0);
    wait_until(|| project.shell("grep -c Fuzzing squall-*-0.log").stdout.trim() == "2");
    project.squall("farm stop --store s3://fuzz/slurm").exits(0);
    wait_until(|| project.shell("squeue --noheader").stdout.is_empty());
    project.squall("farm pull s3://fuzz/slurm").exits(0);
    assert_eq!(project.finding()["title"], "abort in deep");
    project.squall("replay").exits(1);
    project
        .shell("AWS_SECRET_ACCESS_KEY=wrong squall run --store s3://fuzz/slurm")
        .exits(2)
        .says("refuses these credentials");
    project.shell("! grep -rF -e \"$AWS_SECRET_ACCESS_KEY\" -e \"$AWS_ACCESS_KEY_ID\" .").exits(0);
}

#[test]
#[ignore = "needs scripts/test --farm"]
fn kubernetes_accepts_the_job_and_its_command_fuzzes() {
    let project = Project::harness(SECRETS);
    project
        .seeds(&[SHARED])
        .squall("farm submit --on kubernetes --nodes 2 --store s3://fuzz/pods -i seeds --runs 1000 -- ./target")
        .exits(0);
    let jobs = project.shell("rm target; kubectl get jobs --output=json").exits(0).json();
    let container = &jobs["items"][0]["spec"]["template"]["spec"]["containers"][0];
    for pod in ["pod-0", "pod-1"] {
        let words = container["args"].as_array().unwrap().iter().map(|word| text(word).replace("/campaign", pod));
        Ran::from(project.command(text(&container["command"][0])).args(words).output().unwrap()).exits(0);
    }
    project.squall("farm pull s3://fuzz/pods").exits(0);
    assert!(number(&project.status()["executions"]) >= 2000.0 && has(&project, "squall-out", SHARED));
    project.squall("farm stop --store s3://fuzz/pods").exits(0);
    project.shell("kubectl get jobs").says("No resources found");
}
