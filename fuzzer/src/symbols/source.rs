//! Reads the source files that debug information names, if they are still what was compiled.

use super::Symbol;
use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

const MAX_SOURCE: u64 = 32 << 20;
const MAX_LINE_NUMBER: usize = 1 << 20;

#[derive(Default)]
pub struct Sources(HashMap<String, Option<Arc<[String]>>>);

impl Sources {
    pub fn lines(&mut self, symbol: &Symbol) -> Option<Arc<[String]>> {
        let path = symbol.frame.file.as_ref()?;
        self.0.entry(path.clone()).or_insert_with(|| read(path, symbol)).clone()
    }
}

fn read(path: &str, symbol: &Symbol) -> Option<Arc<[String]>> {
    let file = fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_SOURCE)?;
    let text = fs::read(path).ok()?;
    let is_current = match symbol.checksum {
        Some(checksum) => md5::compute(&text).0 == checksum,
        // gcc records none.
        None => file.modified().ok()? <= fs::metadata(&symbol.module).ok()?.modified().ok()?,
    };
    is_current.then(|| numbered(&String::from_utf8_lossy(crate::sys::without_bom(&text))).into())
}

/// Each line at the number that the compiler gave it, which `#line` changes.
fn numbered(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text.lines() {
        match line.strip_prefix("#line ").and_then(|number| number.trim().parse::<usize>().ok()) {
            Some(number @ 1..=MAX_LINE_NUMBER) => lines.resize(number - 1, String::new()),
            _ => lines.push(line.into()),
        }
    }
    lines
}
