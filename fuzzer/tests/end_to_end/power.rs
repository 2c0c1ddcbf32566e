//! `squall stress --faults power`.

use crate::support::*;

/// Replaces `in`, with as many of its two syncs as `SYNCS` says.
const REPLACE: &str = r#"int main(void) { static char text[9000]; memset(text, 'n', 9000);
    int file = creat("in.new", 0600); for (int at = 0; at < 9000; at += 3000) if (write(file, text + at, 3000) != 3000) return 1;
    if (SYNCS > 0 && fsync(file) || close(file) || rename("in.new", "in") || SYNCS > 1 && fsync(open(".", O_RDONLY))) return 1;
    return write(1, "saved\n", 6) != 6; }"#;

#[test]
fn a_deleted_input_with_an_unsynced_output_is_lost_and_replay_rebuilds_that() {
    let project = Project::new();
    project.write("notes", "precious\n".repeat(1000));
    project.squall("stress --faults power --power-model kill -- gzip notes").exits(0);
    project.squall("stress --faults power -- gzip --synchronous notes").exits(0);
    project.squall("stress --faults power -- gzip notes").exits(1);
    let id = project.finding()["id"].as_str().unwrap().to_string();
    let shown = project.squall(&format!("show {id}")).says("create notes.gz").says("LOST").says("-- the power goes --");
    shown.says("An fsync of notes.gz after operation 2 and before 3 (delete notes)");
    project.shell("rm notes").exits(0);
    project.squall(&format!("replay {id} --to state")).exits(1).says("same");
    assert_eq!((project.files("state"), project.read("state/notes.gz")), (vec![vec![]], String::new()));
}

#[test]
fn each_model_asks_for_the_syncs_that_it_needs() {
    let check = "--check 'test $(wc -c <in) = 9000 && { ! grep -q saved || grep -q nnn in; }'";
    for (syncs, statuses) in [(0, [0, 0, 1, 0, 1, 1]), (1, [0, 0, 0, 0, 1, 1]), (2, [0; 6])] {
        let project = Project::plain(REPLACE, &format!("-DSYNCS={syncs}"));
        let run = |check: &str, model| {
            project.squall(&format!("stress --faults power --power-model {model} {check} -- ./target")).status
        };
        assert_eq!(
            ["", check].map(|check| ["kill", "journal", "weak"].map(|model| run(check, model))).concat(),
            statuses,
            "{syncs}"
        );
    }
}

#[test]
fn sqlite_loses_what_its_manual_says() {
    let project = Project::new();
    project.write(
        "check",
        r#"said=$(tail -n 1); [ "$(sqlite3 db 'pragma integrity_check' 2>&1)" = ok ] || { echo corrupt; exit 1; }
           [ "$(sqlite3 db 'select count(*) from t')" -ge "${said:-0}" ] || { echo forgotten; exit 1; }"#,
    );
    project.shell("sqlite3 db 'create table t(a); create index i on t(a)'").exits(0);
    project.write("work", "insert into t values(zeroblob(5000));\nselect count(*) from t;\n".repeat(2));
    let lost = |level: &str| {
        let command = format!(
            "squall stress -C out/{level} --json --faults power --check 'sh check' -- sqlite3 -cmd 'pragma synchronous={level}' db <work"
        );
        let found = project.shell(&command).stdout;
        ["1: corrupt", "1: forgotten"].map(|word| found.contains(word))
    };
    assert_eq!((lost("EXTRA"), lost("FULL"), lost("OFF")[0]), ([false, false], [false, true], true));
}

#[test]
fn it_says_when_it_cannot_judge() {
    let project = Project::plain(
        r#"int main(int count, char **words) { int file = open("in", O_RDWR);
            if (count > 1) *(char *)mmap(0, 1, PROT_WRITE, MAP_SHARED, file, 0) = 'x'; else write(file, "x", 1); }"#,
        "",
    );
    project.squall("stress --faults power -- ./target").exits(0).says("updates in in place, and only a --check");
    project.squall("stress --faults power -- ./target map").exits(0).says("unsupported: mmap").says("not tested");
}

#[test]
fn the_record_adds_up_for_folders_links_and_appends() {
    let project = Project::new();
    project.write("tree/a/one", "1").write("tree/two", "2").write("log", "old\n");
    let script = "set -e; cp -a tree copy; mv tree moved; ln -s log link; echo new >>link; ln log hard; truncate -s 2 moved/two; rm -r copy/a";
    let check = "grep -q old log && cat */a/one | grep -q 1";
    let ran =
        project.squall(&format!("stress --faults power --power-model weak --check '{check}' -- sh -c '{script}'"));
    ran.exits(0).says("crash states").never_says("unsupported");
}

#[test]
fn squalls_own_store_loses_nothing() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.seeds(&["boom"]).fuzz(10, "-C data/campaign").exits(1);
    let id = project.squall("findings --json -C data/campaign").json()[0]["id"].as_str().unwrap().to_string();
    let check = format!(
        "--check 'set -e; said=$(cat); squall findings -C campaign | grep {id} | grep -E \"${{said:+known}} \"'"
    );
    let command = format!("squall mark {id} known -C campaign");
    project
        .squall(&format!("stress --faults disk,power --power-model weak --data data {check} -- {command}"))
        .exits(0)
        .says("crash states");
}
