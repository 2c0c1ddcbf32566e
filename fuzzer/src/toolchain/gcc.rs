//! Translates the clang flags that Squall adds into gcc's.

use std::ffi::OsString;

pub(super) const GLUE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gcc.o"));

pub(super) fn translate(words: &[OsString]) -> Vec<OsString> {
    let (mut words, mut translated) = (words.iter(), Vec::<OsString>::new());
    while let Some(word) = words.next() {
        let instead: &[&str] = match word.to_str().unwrap_or_default() {
            "-Xclang" | "-mllvm" => {
                words.next();
                &[]
            }
            "-Qunused-arguments" | "-fno-addrsig" | "-fno-sanitize-link-runtime" => &[],
            "-fsanitize-coverage=inline-8bit-counters" => &["-fsanitize-coverage=trace-pc"],
            "-fsanitize-coverage=func,inline-8bit-counters,trace-cmp" => {
                &["-fsanitize-coverage=trace-cmp", "-fno-crossjumping", "-fno-tree-tail-merge"]
            }
            super::sanitizers::LEFT_OUT => &["-fno-sanitize=vptr,object-size,null,alignment,pointer-overflow"],
            _ => {
                translated.push(word.clone());
                continue;
            }
        };
        translated.extend(instead.iter().map(Into::into));
    }
    translated
}
