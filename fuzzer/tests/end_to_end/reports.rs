//! `squall report`

use crate::support::*;

/// Reads the page and the XML with Python's parsers, and prints the elements and the text of each.
const READER: &str = "
import html.parser, xml.etree.ElementTree as tree
class Page(html.parser.HTMLParser):
    def handle_starttag(self, tag, _): print('element', tag)
    def handle_data(self, text): print(text)
Page().feed(open('report.html').read())
suite = tree.parse('report.xml').getroot()[0]
print('junit', suite.get('name'), suite.get('tests'), suite.get('failures'), suite.get('skipped'))
";

#[test]
fn every_format_has_the_findings_and_keeps_hostile_text_as_text() {
    let (project, name) = (Project::new(), "<img src=x>&[a](b)|.c");
    project.source(
        name,
        r#"__attribute__((noinline)) void one(void) { fputs("\033]0;x\a</pre><script>]]>\n```\n", stderr); abort(); }
        HARNESS { if (STARTS("<script>")) one(); if (STARTS("two")) { char *p = malloc(1); p[size] = 1; sink = *p; free(p); } return 0; }"#,
    );
    project.squall(&format!("cc -w -fsanitize=fuzzer '{name}' -o '<img>'")).exits(0);
    project.seeds(&["fine"]).fuzz(0, "-- './<img>'").exits(0);
    project.squall("report").exits(0).says("No open findings").says("Not measured on this build");
    assert_eq!(project.squall("report --format sarif").json()["runs"][0]["results"], serde_json::json!([]));

    project.seeds(&["<script>\x1b[2J", "two"]).fuzz(0, "-- './<img>'").exits(1);
    let findings = project.findings();
    project.squall(&format!("mark {} known", text(&findings[1]["id"]))).exits(0);
    project.squall("coverage").exits(0);
    for file in ["report.html", "report.md", "report.xml", "report.sarif"] {
        project.squall(&format!("report --to {file}")).exits(0);
        let report = project.read(file);
        assert!(!report.contains(['\x1b', '\x07']), "{report}");
        assert!(findings.iter().all(|finding| report.contains(text(&finding["id"]))), "{report}");
    }
    project
        .write("read.py", READER)
        .shell("python3 read.py")
        .exits(0)
        .says("element svg")
        .says("</pre><script>]]>")
        .says("junit <img> 3 1 1")
        .never_says("element img")
        .never_says("element script");
    let markdown = project.read("report.md");
    assert!(markdown.contains("Open findings: 1 high") && markdown.contains("Lines: "), "{markdown}");
    let mut prose = markdown.lines().filter(|line| !line.starts_with("    "));
    assert!(prose.all(|line| !line.replace("\\<", "").contains('<') && !line.contains("```")), "{markdown}");
    let sarif: serde_json::Value = serde_json::from_str(&project.read("report.sarif")).unwrap();
    let results = &sarif["runs"][0]["results"];
    let place = &results[0]["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "%3Cimg%20src%3Dx%3E%26%5Ba%5D%28b%29%7C.c");
    assert_eq!((&place["region"]["startLine"], &results[0]["level"]), (&2.into(), &"error".into()));
    assert_eq!(results[1]["suppressions"][0]["kind"], "external");
}
