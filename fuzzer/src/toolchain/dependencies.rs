//! Records the source files of a build, so that later commands can tell whether they are still what was compiled.

use crate::model::SourceFile;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// Hashes the prerequisites of the first rule in a compiler's dependency file. Relative paths are taken from the working
/// folder.
pub fn read(file: &Path) -> Vec<SourceFile> {
    let paths = prerequisites(&std::fs::read(file).unwrap_or_default());
    paths.into_iter().filter_map(|path| SourceFile::at(&path.canonicalize().ok()?)).collect()
}

fn prerequisites(text: &[u8]) -> Vec<PathBuf> {
    let start = memchr::memmem::find(text, b": ").map_or(text.len(), |at| at + 2);
    let (mut bytes, mut words) = (text[start..].iter().copied().peekable(), vec![Vec::new()]);
    while let Some(byte) = bytes.next().filter(|&byte| byte != b'\n') {
        let escaped = bytes.next_if(|next| byte == b'\\' && b" #\n".contains(next) || byte == b'$' && *next == b'$');
        match (byte, escaped) {
            (b' ', _) | (_, Some(b'\n')) => words.push(Vec::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(escaped.unwrap_or(byte))),
        }
    }
    words.into_iter().filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_continued_lines_are_read() {
        let paths = super::prerequisites(b"a.o: my\\ file.c \\\n  $$x\\#.h\n\nother.h: \n");
        assert_eq!(paths, ["my file.c", "$x#.h"].map(std::path::PathBuf::from));
    }
}
