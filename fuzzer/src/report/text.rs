//! Prints and formats text for the terminal. Text goes through [`printable`], so that a target's output cannot send
//! escape sequences to the terminal.

use crate::sys::printable;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write, stderr, stdout};
use std::os::unix::fs::FileTypeExt;

/// Whether anything still reads standard output.
#[derive(PartialEq)]
pub enum Reader {
    Present,
    Gone,
}

/// Prints a command's result on standard output.
pub fn print(text: &str) -> Result<()> {
    print_to_reader(text).map(drop)
}

/// Prints a line, for a command that should end once nothing reads its output.
pub fn print_to_reader(text: &str) -> Result<Reader> {
    check_written(writeln!(stdout(), "{}", printable(text)))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_raw((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

/// Prints bytes that are already escaped for their format, such as a report or a script.
pub fn print_raw(bytes: &[u8]) -> Result<()> {
    check_written(stdout().write_all(bytes)).map(drop)
}

/// Flushes standard output after a write, and turns a failure of either step into an error.
///
/// A closed pipe or a terminal that has hung up is not an error, because a command's exit status must not depend on
/// whether anyone read its output.
pub fn check_written(written: io::Result<()>) -> Result<Reader> {
    // `is_terminal` is false after a hang-up, so the file's type is used to tell a terminal from a failing disk.
    let is_device = || fs::metadata("/proc/self/fd/1").is_ok_and(|file| file.file_type().is_char_device());
    match written.and_then(|()| stdout().flush()) {
        Ok(()) => Ok(Reader::Present),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(error) if error.raw_os_error() == Some(libc::EIO) && is_device() => Ok(Reader::Gone),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

/// Prints progress or an error on standard error. A failure is ignored: there is nowhere to report it, and it should
/// not stop a campaign.
pub fn say(text: &str) {
    let _ = writeln!(stderr(), "{}", printable(text));
}

/// Quotes a word, so that it can be pasted into a shell.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    match word.to_str().filter(|text| !text.contains(char::is_control)).map(shlex::try_quote) {
        Some(Ok(quoted)) => quoted.into(),
        _ => format!("$'{}'", word.as_encoded_bytes().escape_ascii()),
    }
}

/// One line about a farm's node: when it last synced, what it has exchanged, and its speed or state.
pub fn node(node: &crate::model::NodeProgress) -> String {
    let synced =
        node.seconds_since_sync.map_or("never synced".into(), |seconds| format!("synced {} ago", time(seconds)));
    let state = match node.state {
        crate::model::NodeState::Running => format!("{}/s", number(node.executions_per_second as u64)),
        other => crate::model::name_of(other),
    };
    format!("{}: {synced}, sent {}, received {}, {state}", node.name, number(node.sent), number(node.received))
}

pub fn replies(replies: crate::model::Replies) -> String {
    format!("{}, {}", count(replies.states, "state"), count(replies.transitions, "transition"))
}

/// A number with separators, such as `1,234,567`.
pub fn number(value: impl TryInto<u64>) -> String {
    let digits = value.try_into().unwrap_or(0).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A number with its noun, such as `1 finding` or `2 findings`.
pub fn count(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn time(seconds: f64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds as u64)).to_string()
}

/// Formats rows as a table with aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_string()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A progress bar. It is drawn only on a terminal, and disappears when it is dropped.
pub fn bar(what: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}").expect("it is valid");
    ProgressBar::new(total as u64).with_style(style).with_message(what)
}

/// Like [`bar`], for work of unknown length.
pub fn spinner(what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("it is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(what);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}

pub fn say_notes(notes: &[String]) {
    notes.iter().for_each(|note| say(&format!("Note: {note}")));
}
