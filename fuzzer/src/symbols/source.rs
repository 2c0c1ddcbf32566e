//! Reads the source files that debug information names, if they are still what was compiled.
//!
//! The grouping of findings depends on their text. Each file is therefore copied beside the build when it is first read,
//! so that later edits do not change the groups.

use super::Symbol;
use crate::model::content_name;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_SOURCE: u64 = 32 << 20;
const MAX_LINE_NUMBER: usize = 1 << 20;

pub struct Sources {
    copies: PathBuf,
    files: HashMap<PathBuf, Option<Arc<[String]>>>,
}

impl Sources {
    pub fn new(copies: PathBuf) -> Self {
        Self { copies, files: HashMap::new() }
    }

    pub fn lines(&mut self, symbol: &Symbol) -> Option<Arc<[String]>> {
        self.read(symbol.frame.file.as_ref()?.as_ref(), symbol.checksum, &symbol.module)
    }

    /// The symbol's file, and the headers beside it that it includes.
    pub fn with_headers(&mut self, symbol: &Symbol) -> Vec<Arc<[String]>> {
        let (Some(own), Some(path)) = (self.lines(symbol), &symbol.frame.file) else { return Vec::new() };
        let names = own.iter().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
        let headers = names.filter_map(|name| self.read(&Path::new(path).parent()?.join(name), None, &symbol.module));
        headers.chain([own.clone()]).collect()
    }

    /// A file is current if it matches its checksum. gcc records none, and then the file has to be older than the campaign's
    /// copy of the program.
    fn read(&mut self, path: &Path, checksum: Option<[u8; 16]>, module: &Path) -> Option<Arc<[String]>> {
        let copy = self.copies.join(content_name(path.as_os_str().as_encoded_bytes()));
        let original = || {
            let file = fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_SOURCE)?;
            let text = fs::read(path).ok()?;
            let is_current = match checksum {
                Some(checksum) => md5::compute(&text).0 == checksum,
                None => file.modified().ok()? <= fs::metadata(module).ok()?.modified().ok()?,
            };
            // A failure to save the copy is ignored, because the campaign may be read-only.
            is_current.then_some(text).inspect(|text| _ = crate::store::write_durably(&copy, text, 0o666))
        };
        let lines = || {
            let text = fs::read(&copy).ok().or_else(original)?;
            Some(numbered(&String::from_utf8_lossy(crate::sys::without_bom(&text))).into())
        };
        self.files.entry(path.into()).or_insert_with(lines).clone()
    }
}

/// Splits text into lines, and puts each at the number that the compiler gave it, which `#line` can change.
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
