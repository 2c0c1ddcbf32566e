//! A campaign and a farm's store that the first release wrote keep opening, and their findings keep replaying.
//!
//! `formats/1/released` holds the sample, with its sources and the script that made it. The sample has no programs in it,
//! so the quick tests rebuild those. `scripts/check-compatibility` runs the slow test, which uses the stored programs.

use crate::support::*;
use serde_json::Value;
use std::collections::BTreeMap;

impl Project {
    /// Starts with a copy of these entries of the sample's folder.
    fn from_sample(entries: &str) -> Self {
        let project = Self::new();
        project.shell(&format!("to=$PWD; cd {ROOT}/fuzzer/tests/formats/1/released; cp -r {entries} \"$to\"")).exits(0);
        project
    }

    /// What the released binary printed.
    fn expected(&self, name: &str) -> Value {
        parse(&self.read(format!("expected/{name}.json")))
    }

    fn actual(&self, arguments: &str, status: i32) -> Value {
        parse(&self.squall(arguments).exits(status).stdout)
    }
}

/// Parses JSON, without the part of each input's path that depends on where the campaign is.
fn parse(json: &str) -> Value {
    let campaign_path = regex_lite::Regex::new(r#""/[^"]*/findings/"#).unwrap();
    serde_json::from_str(&campaign_path.replace_all(json, "\"findings/")).unwrap()
}

/// A later release may add fields to an object, but may neither drop nor change one.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value, place: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (name, expected) in expected {
                let Some(actual) = actual.get(name) else { panic!("{place}.{name} is missing") };
                assert_includes(actual, expected, &format!("{place}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_includes(actual, expected, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{place}"),
    }
}

/// One field of each finding in a list, by the finding's id.
fn by_id(list: &Value, field: &str) -> BTreeMap<String, String> {
    list.as_array().unwrap().iter().map(|each| (text(&each["id"]).into(), text(&each[field]).into())).collect()
}

fn assert_opens_whole(project: &Project) {
    for (name, arguments) in
        [("status", "status"), ("findings", "findings"), ("findings-in-store", "findings --store store")]
    {
        assert_includes(&project.actual(&format!("{arguments} --json"), 0), &project.expected(name), name);
    }
    let (titles, states) = ["title", "state"].map(|field| by_id(&project.expected("findings"), field)).into();
    assert_eq!(titles.len(), 14, "{titles:#?}");
    for (id, title) in &titles {
        assert_includes(&project.actual(&format!("show --json {id}"), 0), &project.expected(&format!("show-{id}")), id);
        project.squall(&format!("show {id}")).exits(0).says(title);
    }
    for format in ["markdown", "html", "sarif", "junit"] {
        let report = project.squall(&format!("report --format {format}")).exits(0).stdout;
        for (id, _) in states.iter().filter(|(_, state)| *state != "fixed") {
            assert!(report.contains(id), "{id} is not in the {format} report");
        }
    }
}

fn assert_replays_and_exports(project: &Project) {
    let verdicts = by_id(&project.expected("replay"), "verdict");
    assert!(verdicts.values().all(|verdict| verdict == "same" || verdict == "fixed"), "{verdicts:#?}");
    assert_eq!(by_id(&project.actual("replay --json", 1), "verdict"), verdicts);
    for finding in project.findings() {
        let id = text(&finding["id"]);
        project.squall(&format!("export {id} --to exported")).exits(0);
        assert!(project.read(format!("exported/{id}/README.md")).contains(text(&finding["title"])));
        if finding["stress"].is_null() {
            assert_eq!(std::fs::read(project.path(format!("exported/{id}/input"))).unwrap(), input_of(&finding));
            project.shell(&format!("bash -n exported/{id}/reproduce.sh")).exits(0);
        }
    }
}

#[test]
fn the_released_sample_opens_whole() {
    let project = Project::from_sample("squall-out store expected");
    assert_opens_whole(&project);

    // Each fault is in the store's packs as well as in the campaign's log, and both have to be read.
    let faulted = |campaign: &str| {
        project.shell(&format!("cut -d ' ' -f 2- {campaign}/allocator/faults.log | sort -u")).exits(0).stdout
    };
    assert!(!faulted("squall-out").is_empty());
    assert_eq!(faulted(".cache/squall/farm-*/*"), faulted("squall-out"));
}

#[test]
fn the_released_samples_findings_keep_their_ids_on_rebuilt_programs() {
    let project = Project::from_sample("squall-out expected sources campaign.sh");
    // A finding of `stress` keeps its program among its data.
    let restore = "for data in squall-out/saver/data/*; do cp build/data/saver $data/files; done";
    project.shell(&format!("./campaign.sh build; {restore}; ./campaign.sh resume")).exits(0).never_says("] New ");
    assert_eq!(by_id(&project.actual("findings --json", 0), "state"), by_id(&project.expected("findings"), "state"));
    assert_replays_and_exports(&project);
}

#[test]
#[ignore = "it needs a binary of the release, which scripts/check-compatibility provides"]
fn a_released_campaign_replays_from_its_own_copies_of_the_programs() {
    let released = std::env::var("SQUALL_RELEASED").expect("SQUALL_RELEASED names the released binary");
    let project = Project::from_sample("sources campaign.sh");
    project.shell(&format!("mkdir bin; cp '{released}' bin/squall; PATH=$PWD/bin:$PATH ./campaign.sh write")).exits(0);
    project.shell("rm -rf bin build .cache").exits(0);

    // A store has no copy of the sources, which grouping reads, so its findings are replayed while those still exist.
    project.squall("farm pull store -C pulled").exits(0);
    let shared = by_id(&project.expected("findings-in-store"), "id").into_keys().map(|id| (id, "same".into()));
    assert_eq!(by_id(&project.actual("replay --json -C pulled", 1), "verdict"), shared.collect());

    project.shell("rm -r sources").exits(0);
    assert_opens_whole(&project);
    assert_replays_and_exports(&project);
}
