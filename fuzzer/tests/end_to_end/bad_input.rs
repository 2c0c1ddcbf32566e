//! Mistakes get one clear message and exit status 2, and nothing is written over.

use crate::support::*;

#[test]
fn each_mistake_is_named_and_leaves_no_campaign() {
    let project = Project::harness("HARNESS { return 0; }");
    project
        .shell("mkdir seeds; ln -s nowhere seeds/dangling; echo 'int x;' | squall cc -shared -x c - -o library.so")
        .exits(0);
    for (arguments, message) in [
        ("run -- ./missing", "the target ./missing does not exist"),
        ("run -- seeds", "is not a file"),
        ("run -- ./target.c", "is not a compiled program"),
        ("run -- ./library.so", "is a library"),
        ("run ./target", "squall run -- ./target"),
        ("run", "Name a target"),
        ("run --fast -- ./target", "unexpected argument '--fast'"),
        ("run --time soon -- ./target", "expected a time"),
        ("run -j 0 -- ./target", "invalid value '0'"),
        ("run --max-len 1G -- ./target", "from 1 to 64M"),
        ("run -i missing -- ./target", "cannot read the seeds in missing"),
        ("run -i seeds -- ./target", "cannot read the seed seeds/dangling"),
        ("run --dict missing -- ./target", "cannot read the dictionary missing"),
        ("run -C target.c -- ./target", "cannot make the campaign folder target.c"),
        ("status", "holds no campaign"),
        ("findings", "holds no campaign"),
        ("replay", "holds no campaign"),
        ("build -- false", "the build failed"),
        ("build -- no-such-command", "cannot run no-such-command"),
    ] {
        project.squall(arguments).exits(2).says(message);
        assert!(!project.path("squall-out").exists(), "{arguments}");
    }
}

#[test]
fn someone_elses_folder_is_left_alone() {
    let project = Project::harness("HARNESS { return 0; }");
    project.write("squall-out/thesis.txt", "precious");
    project.fuzz(10, "").exits(2).says("holds other files, such as thesis.txt");
    assert_eq!(project.files("squall-out"), [b"precious"]);

    project.fuzz(10, "-C mine").exits(0);
    project.write("mine/other/notes.txt", "precious").shell("cp target other").exits(0);
    project.fuzz(10, "-C mine -- ./other").exits(2).says("is not Squall's");
    assert_eq!(project.files("mine/other"), [b"precious"]);
}

#[test]
fn a_file_past_its_limit_is_refused_without_being_read() {
    let project = Project::harness("HARNESS { return 0; }");
    project.fuzz(0, "").exits(0);
    project.shell("truncate -s 1T huge; mkdir data").exits(0);
    for (arguments, message) in [
        ("run --dict huge -- ./target", "dictionary huge: it is over 16 MiB"),
        ("run --grammar huge -- ./target", "grammar huge: it is over 4 MiB"),
        ("replay huge", "huge: it is over 64 MiB"),
        ("minimize huge -- ./target", "huge: it is over 64 MiB"),
        ("coverage huge", "huge: it is over 64 MiB"),
        ("corpus import huge", "huge: it is over 64 MiB"),
        ("triage huge -- ./target", "1 file could not be tried"),
        ("stress --data data --serve tcp:8080 --request huge -- true", "huge: it is over 1 MiB"),
    ] {
        project.squall(arguments).exits(2).says(message);
    }
    project.shell("mv huge squall.toml; squall run").exits(2).says("squall.toml: it is over 4 MiB");
}

#[test]
fn files_as_editors_save_them_read_as_clean_ones_do() {
    let project = Project::harness("HARNESS { return 0; }");
    let read = |save: fn(&str) -> String| {
        project.write("words", save("# two\n\"a b\"\nname=\"\\x00\"\n"));
        project.write("rules", save("[\n[\"A\", \"x{A}\"],\n[\"A\", \"y\"]\n]\n"));
        let settings = "[targets.target]\ncommand = [\"./target\"]\ndictionaries = [\"words\"]\ngrammar = \"rules\"\nmax-len = 9\n";
        project.write("squall.toml", save(settings));
        project.shell("rm -rf squall-out; squall run --runs 0").exits(0).never_says("Note");
        ["target.json", "tokens.json"].map(|name| project.read(format!("squall-out/target/{name}")))
    };
    let clean = read(|text| text.into());
    assert!(
        clean[0].contains("x{A}") && clean[0].contains(r#""max_len":9"#) && clean[1] == "[[97,32,98],[0]]\n",
        "{clean:?}"
    );
    assert_eq!(read(|text| format!("\u{feff}\r\n{}", text.replace('\n', " \r\n\r\n"))), clean);
}

#[test]
fn no_name_in_a_campaign_leads_out_of_it() {
    let project = Project::harness(r#"HARNESS { if (STARTS("boom")) abort(); return 0; }"#);
    project.write("thesis", "precious").seeds(&["boom"]).fuzz(0, "").exits(1);
    let input = std::path::PathBuf::from(text(&project.finding()["input"]));
    let log = project.read("squall-out/target/findings.log");
    let forged =
        log.lines().map(|line| line[9..].replace(input.file_name().unwrap().to_str().unwrap(), "../../../../thesis"));
    let sealed = forged.map(|record| format!("{:08x} {record}\n", crc32fast::hash(record.as_bytes())));
    project.write("squall-out/target/findings.log", sealed.collect::<String>());
    project.fuzz(0, "").exits(1);
    assert_eq!(project.read("thesis"), "precious");
}

#[test]
fn mistakes_about_a_campaign_are_named() {
    let project = Project::harness("HARNESS { return 0; }");
    project.fuzz(10, "").exits(0);
    project.squall("show beef").exits(2).says("no finding beef");
    project.squall("replay beef").exits(2).says("neither a finding nor a file");
    project.squall("replay").exits(2).says("nothing to replay");
    project.squall("run other").exits(2).says("no target named other, only target");
    project.write("squall-out/squall.json", r#"{"format":99}"#);
    project.fuzz(10, "").exits(2).says("format 99");
}
