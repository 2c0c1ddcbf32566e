//! Output that cannot be written is an error, and output that nobody reads is not.

use crate::support::*;
use std::fs::File;
use std::process::Stdio;

/// Each command, with its exit status on a campaign that has one open finding.
const COMMANDS: [(&str, i32); 12] = [
    ("run -j 1 --runs 0", 1),
    ("replay", 1),
    ("replay --json", 1),
    ("triage -j 1 --json seeds -- ./target", 1),
    ("stress -j 1 --json -C stressed --data seeds --faults none -- true", 0),
    ("coverage --json", 0),
    ("findings --json", 0),
    ("status --json", 0),
    ("report --format sarif", 0),
    ("watch", 0),
    ("completions bash", 0),
    ("--help", 0),
];

#[test]
fn a_full_disk_is_an_error_and_a_closed_pipe_leaves_the_exit_status_alone() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.seeds(&["boom", "calm"]).fuzz(0, "").exits(1);
    for (arguments, status) in COMMANDS {
        let run = |output: Stdio| {
            Ran::from(project.command(SQUALL).args(arguments.split(' ')).stdout(output).output().unwrap())
        };
        let full = File::options().write(true).open("/dev/full").unwrap();
        run(full.into()).says("squall: cannot write to standard output: No space left on device").exits(2);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        run(writer.into()).never_says("squall: ").exits(status);
    }
}
