//! Renders the templates in `pages/`. Every value is escaped for its page's language, and has its control characters
//! spelled out.

use crate::sys::printable;
use anyhow::Result;
use minijinja::value::{Serde, Value};
use minijinja::{Environment, escape_formatter};

const PAGES: [(&str, &str); 5] = [
    ("base.html", include_str!("pages/base.html")),
    ("coverage.html", include_str!("pages/coverage.html")),
    ("report.html", include_str!("pages/report.html")),
    ("report.md", include_str!("pages/report.md")),
    ("junit.xml", include_str!("pages/junit.xml")),
];

pub fn render(page: &str, values: &serde_json::Value) -> Result<String> {
    let (mut pages, is_markdown) = (Environment::new(), page.ends_with(".md"));
    PAGES.into_iter().try_for_each(|(name, text)| pages.add_template(name, text))?;
    pages.add_filter("number", |value: u64| super::text::number(value));
    // Markdown treats indented text as code, so such text needs no escaping.
    pages.add_filter("block", |text: &str| {
        Value::from_safe_string(printable(text).lines().map(|line| format!("    {line}\n")).collect())
    });
    pages.set_formatter(move |out, state, value| {
        let Some(text) = value.as_str().filter(|_| !value.is_safe()) else {
            return escape_formatter(out, state, value);
        };
        // XML cannot contain these two characters, even when they are escaped.
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        escape_formatter(out, state, &Value::from(if is_markdown { as_markdown(&text) } else { text }))
    });
    Ok(pages.get_template(page)?.render(Serde(values))? + "\n")
}

/// Escapes text for use in the middle of a line of Markdown.
fn as_markdown(text: &str) -> String {
    let escape = |letter: char| "\\`*_[]<|&~#$@".contains(letter).then_some('\\').into_iter().chain([letter]);
    String::from_iter(text.chars().flat_map(escape)).replace('\n', " ").replace("://", "\\://")
}
