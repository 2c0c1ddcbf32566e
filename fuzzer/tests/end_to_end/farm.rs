//! Nodes that share through a folder. Those that need servers are in `services`.

use crate::support::*;
use nix::sys::signal::Signal::SIGTERM;

/// Nothing guides a search to either word, so a node has them only from its seeds or from the farm.
pub const SECRETS: &str = r#"static void deep(void) { abort(); }
__attribute__((no_sanitize("coverage"), noinline)) static int is(const uint8_t *data, size_t size, const char *word) {
    uint64_t hash = size;
    while (size--) hash = hash * 0x100000001b3 ^ (uint8_t)(*data++ - 1);
    uint64_t wanted = __builtin_strlen(word);
    while (*word) wanted = wanted * 0x100000001b3 ^ *word++;
    return hash == wanted;
}
HARNESS {
    if (getenv("AWS_SECRET_ACCESS_KEY")) *(volatile int *)0 = 0;
    if (is(data, size, "rgzqd-ld")) sink++;
    if (is(data, size, "aqdzj-ld")) deep();
    return 0;
}"#;
pub const SHARED: &str = "sh{re.me";
pub const BREAKS: &str = "bre{k.me";

pub fn has(project: &Project, campaign: &str, input: &str) -> bool {
    project.files(&format!("{campaign}/target/corpus")).contains(&input.into())
}

#[test]
fn nodes_share_inputs_and_findings_and_a_pull_is_an_ordinary_campaign() {
    let mut project = Project::harness(SECRETS);
    project.environment.push(("AWS_SECRET_ACCESS_KEY", "hush".into()));
    project.seeds(&[BREAKS]).fuzz(0, "-C first --store store").exits(1);
    // This one has nothing but the store.
    project.shell("rm target; mv store 'the store'").exits(0);
    let second = project.start("run -j 1 -C second --store 'the store'");
    wait_until(|| project.squall("findings -C second").stdout.contains("abort in deep"));
    project
        .write("more/a", SHARED)
        .write("more/b", BREAKS)
        .squall("run -j 1 -C third -i more --runs 0 --store 'the store'")
        .exits(1);
    wait_until(|| has(&project, "second", SHARED));
    let status = project.squall("status --json --store 'the store'").exits(0).json();
    let states =
        Vec::from_iter(status["targets"][0]["nodes"].as_array().unwrap().iter().map(|node| text(&node["state"])));
    assert_eq!((states, &status["findings"]), (vec!["running", "ended", "ended"], &1.into()));
    project.squall("status --store 'the store'").says("synced").says("sent");
    send(second.id(), SIGTERM);
    finish(second).exits(1);
    project.squall("watch --store 'the store'").exits(0).says("abort in deep");

    project.squall("farm pull 'the store'").exits(0).says("1 finding");
    project.squall("farm pull 'the store'").exits(0);
    assert!(number(&project.finding()["count"]) >= 2.0 && has(&project, "squall-out", SHARED));
    project.squall("replay").exits(1).says("still fails");
    project.squall("run -j 1 --runs 100").exits(1);
    project.shell("! grep -r hush 'the store' squall-out second").exits(0);
}

#[test]
fn a_finding_that_only_another_node_ran_into_has_failed_once() {
    let project = Project::harness(SECRETS);
    project.seeds(&[BREAKS]).fuzz(0, "-C first --store store").exits(1);
    project.squall("run -j 1 --runs 0 --store store").exits(1);
    assert_eq!(project.finding()["count"], 1);
}

#[test]
fn a_node_goes_on_without_its_store_and_believes_no_damaged_pack() {
    let project = Project::harness(SECRETS);
    project.seeds(&[SHARED]).fuzz(0, "-C first --store up/store").exits(0);
    project.shell("for pack in up/store/target/packs/*; do sed -i 's/sh{re/SH{RE/' $pack; done").exits(0);
    project.squall("run -j 1 -C second --runs 0 --store up/store").exits(0).says("does not match its hash");
    let node = project.start("run -j 1 -C second --store up/store");
    wait_until(|| project.files("up/store/target/nodes").len() == 1);
    project.shell("mv up down; until touch up && [ -f up ]; do rm -r up; done").exits(0);
    wait_until(|| project.squall("status -C second").stdout.contains("cannot be reached"));
    project.write("late", SHARED).squall("corpus import -C second late").exits(0);
    project.shell("rm up; mv -T down up || cp -r down/. up").exits(0);
    wait_until(|| project.squall("farm pull up/store").status == 0 && has(&project, "squall-out", SHARED));
    send(node.id(), SIGTERM);
    finish(node).exits(0).says("can be reached again");
}

#[test]
fn a_stores_target_may_name_no_path_of_its_own() {
    let project = Project::program("int main() { return getchar(); }");
    project.write("notes", "text").fuzz(0, "--store store -- ./target notes").exits(0);
    let manifest = project.read("store/target/target.json");
    let json = manifest.split_once('\n').unwrap().1.replace("squall-work/notes", "../../notes");
    project.write("store/target/target.json", format!("{}\n{json}", sha1_smol::Sha1::from(&json).hexdigest()));
    project.squall("farm pull store -C pulled").exits(2).says("names a path that it may not");
    assert!(!project.path("pulled").exists());
}

#[test]
fn mistakes_about_a_store_are_named_at_once() {
    let project = Project::harness("HARNESS { return 0; }");
    for (arguments, complaint) in [
        ("run --store s3://bucket/prefix -- ./target", "there are no credentials"),
        ("status --store s3://bucket", "there are no credentials"),
        ("run --store s3://name:hush@bucket -- ./target", "not in the store's URL"),
        ("run --store ftp://bucket -- ./target", "not ftp://"),
        ("run --store target -- ./target", "is a file"),
        ("run --store empty", "has no target"),
        ("farm stop --store empty", "no job was submitted"),
        ("farm submit --on kubernetes --nodes 2 --store folder -- ./target", "pods share no folder"),
        ("farm submit --on slurm --nodes 2 -- ./target", "needs --store"),
    ] {
        // Were the check to fail, the metadata service would be asked for here, where nothing listens.
        let script = format!(
            "env -i PATH=\"$PATH\" XDG_CACHE_HOME=\"$PWD\" AWS_METADATA_ENDPOINT=http://127.0.0.1:1 AWS_ENDPOINT_URL=http://127.0.0.1:1 squall {arguments}"
        );
        project.shell(&script).exits(2).says(complaint).never_says("hush");
    }
    assert!(!project.path("squall-out").exists());
}

#[test]
fn a_dry_run_prints_a_job_whose_words_stay_words() {
    let mut project = Project::harness("HARNESS { return 0; }");
    project.environment.push(("AWS_SECRET_ACCESS_KEY", "hush".into()));
    let submit = |on| {
        let flags = "--nodes 3 -j 2 --time 1h --dry-run --store s3://bucket/farm --on-finding 'mail $(id)\nboss'";
        project.squall(&format!("farm submit --on {on} {flags} -- ./target")).exits(0).never_says("hush")
    };
    submit("slurm").says("--array=0-2\n").says("--time=70\n").says(r"$'--on-finding=mail $(id)\nboss'");
    let job = submit("kubernetes").says(r"--on-finding=mail $$(id)\nboss").json();
    assert_eq!((&job["spec"]["completionMode"], &job["spec"]["completions"]), (&"Indexed".into(), &3.into()));
    project
        .squall("farm submit --on slurm --nodes 2 --dry-run --store store --pass '--comment=two words' -- ./target")
        .says("sbatch")
        .says(" '--comment=two words'");
    assert!(!project.path("squall-out").exists());
}

#[test]
fn a_new_build_stays_in_the_store_and_is_tried_before_anything_is_called_fixed() {
    let project = Project::harness(SECRETS);
    let node =
        |arguments| project.squall(&format!("run -j 1 --runs 0 --store store --on-finding 'echo >>told' {arguments}"));
    project.seeds(&[BREAKS]);
    node("-C first -i seeds -- ./target").exits(1);
    node("-C follower -i seeds").exits(1);
    project
        .source("target.c", &format!("{SECRETS} int more;"))
        .squall("cc -w target.c -o target -fsanitize=fuzzer")
        .exits(0);
    project.shell("rm store/target/packs/*").exits(0);
    node("-C second -- ./target").exits(0);
    project.squall("findings --store store").says("1 more finding(s) in other builds");
    project.shell("for zip in store/target/builds/*; do echo >$zip; done").exits(0);
    project.squall("farm pull store").exits(2).says("does not match its hash");
    node("-C second -- ./target");
    let manifest = project.read("store/target/target.json");
    node("-C first").exits(1).says("the store has another build");
    assert_eq!(project.read("store/target/target.json"), manifest);
    node("-C follower").exits(1).never_says("Regressed");
    assert_eq!(project.squall("findings --json -C follower").json()[0]["state"], "open");
    assert_eq!(project.read("told"), "\n");

    project.squall("findings --store store").says("abort in deep");
    project.shell("rm -r store").exits(0);
    node("-C third -- ./target").exits(0);
    project.squall("findings --store store").says("No findings");
}
