//! What is known about one address in a program.

use crate::model::Frame;
use std::path::PathBuf;

#[derive(Clone, PartialEq, Debug, Default)]
pub struct Symbol {
    pub frame: Frame,
    /// How many lines this is below the function's first line. Edits elsewhere in the file do not change that.
    pub line_in_function: Option<u32>,
    /// How many bytes the address is into the function. It is used where there is no line.
    pub offset_in_function: Option<u64>,
    pub module: PathBuf,
    /// Every name that the symbol table has for the function.
    pub aliases: Vec<String>,
    /// The address is in the section that holds the code of Squall's runtime.
    pub(super) is_in_runtime_section: bool,
    /// The MD5 of the source file.
    pub(super) checksum: Option<[u8; 16]>,
}

impl Symbol {
    pub fn name(&self) -> &str {
        self.frame.name()
    }

    /// The function and the place in it, in a form that edits to other functions do not change.
    pub fn site(&self) -> String {
        match (self.line_in_function, self.offset_in_function) {
            (Some(line), _) => format!("{}+{line}", self.frame.function),
            (None, Some(offset)) => format!("{}+{offset:#x}", self.frame.function),
            (None, None) => self.frame.function.clone(),
        }
    }

    /// A place this many lines earlier in the same function.
    pub fn lines_up(&self, lines: u32) -> Option<Self> {
        let frame = Frame { line: Some(self.frame.line?.checked_sub(lines)?), ..self.frame.clone() };
        Some(Self { frame, line_in_function: Some(self.line_in_function?.checked_sub(lines)?), ..self.clone() })
    }
}
