//! Reads a function's source, to tell one that has a bug from a helper that only does what its caller asks.
//!
//! The stacks alone cannot tell these apart: one faulty function with two callers looks like two callers that each
//! misuse one helper.

use regex_lite::{Captures, Regex};
use std::sync::LazyLock;

/// A helper reaches its failing line within this many lines of its start.
const MAX_HELPER_LINES: usize = 8;

/// What happened at the line.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Act {
    Access,
    /// An abort, a throw or a panic.
    Stop,
    Free,
}

/// A function up to the line that a stack names, without comments, strings and casts.
pub struct Function {
    parameters: Vec<String>,
    body: String,
    lines: usize,
}

macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));
        &*PATTERN
    }};
}

impl Function {
    /// `lines` run from the line with the function's name to the failing line. Returns None if they do not look like a
    /// function.
    pub fn read(name: &str, lines: &[String]) -> Option<Self> {
        let noise = pattern!(r#"/\*(?s:.)*?\*/|//.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|\([\w\s:]+\*+\s*\)"#);
        let text = noise
            .replace_all(&lines.join("\n"), |parts: &Captures| "\n".repeat(parts[0].matches('\n').count()))
            .into_owned();
        let (header, body) = text[text.find(name.rsplit("::").next()?.split('<').next()?)?..].split_once('{')?;
        let mut depth = 1;
        let closes = |character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        };
        let parameters =
            pattern!(r"(\w+)\s*(?:[,)\[=]|:[^:])").captures_iter(header).map(|name| name[1].into()).collect();
        Some(Self { parameters, body: body.split(closes).next()?.into(), lines: lines.len() })
    }

    fn is_parameter(&self, name: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter == name)
    }

    fn last_line(&self) -> &str {
        self.body.rsplit('\n').next().unwrap_or_default()
    }

    pub fn mentions(&self, name: &str) -> bool {
        pattern!(r"\w+").find_iter(&self.body).any(|word| word.as_str() == name)
    }

    /// Whether the function goes one past a length that it was given. The bug is then its own, whoever owns the buffer.
    pub fn is_off_by_one(&self) -> bool {
        let bounds = pattern!(r"(?:for|while)\s*\([^()]*<=\s*(\w+)\s*[;)]").captures_iter(&self.body);
        let indexes = pattern!(r"\[\s*(n|count|\w*(?:len|length|size))\s*\]").captures_iter(self.last_line());
        bounds.chain(indexes).any(|length| self.is_parameter(&length[1]))
    }

    /// If the failing line writes to a block whose size this function computed, returns how many lines earlier the
    /// block was allocated.
    pub fn sized_block(&self) -> Option<usize> {
        let written = pattern!(r"^\s*\*\s*\(?\s*(\w+)|(\w+)\s*\[[^=]*\]\s*=[^=]|^\s*\w+\s*\(\s*(\w+)")
            .captures(self.last_line())?;
        let (mut pointer, mut end) = (written.iter().skip(1).flatten().next()?.as_str(), self.body.len());
        loop {
            let assignments =
                pattern!(r"(?:^|[^\w>.*\s]|\w\s*\*+|\w\s)\s*(\w+)\s*=\s*([^=;][^;]*)").captures_iter(&self.body[..end]);
            let value = assignments.filter(|parts| parts[1] == *pointer).last()?.get(2)?;
            end = value.start();
            let Some(call) = pattern!(r"^[\w.>:-]+\s*\(((?s:.)*)\)").captures(value.as_str()) else {
                pointer = pattern!(r"\w+").find(value.as_str())?.as_str();
                continue;
            };
            let size =
                pattern!(r"sizeof\s*(?:\([^)]*\)|\*?\w+)").replace_all(call[1].rsplit(',').next()?, "").into_owned();
            return pattern!(r"\b[a-z_]").is_match(&size).then(|| self.body[end..].matches('\n').count());
        }
    }

    /// The macros that the failing line uses. A name in capitals is taken for a macro.
    pub fn macros(&self) -> impl Iterator<Item = &str> {
        pattern!(r"\b([A-Z][A-Z_0-9]+)\s*\(")
            .captures_iter(self.last_line())
            .filter_map(|parts| Some(parts.get(1)?.as_str()))
    }

    /// Whether the function makes no decision before the failing line, and acts there only on what it was given.
    pub fn is_helper(&self, act: Act) -> bool {
        // Counting up to a given length and testing a parameter for null do not count as decisions.
        let obedient = pattern!(
            r"for\s*\([^;]*;\s*\w+\s*<\s*(\w+)\s*;|while\s*\(\s*(\w+)--[^)]*\)|if\s*\(\s*(?:!(\w+)|(\w+)\s*==\s*(?:NULL|nullptr))\s*\)"
        );
        let by_parameter =
            |parts: &Captures| parts.iter().skip(1).flatten().all(|name| self.is_parameter(name.as_str()));
        let mut allowed = obedient.captures_iter(&self.body).filter(by_parameter).count();
        if act == Act::Free {
            allowed += pattern!(r"if\s*\(\s*(\w+)\s*(?:!=\s*\w+\s*)?\)")
                .captures_iter(&self.body)
                .filter(by_parameter)
                .count();
        }
        let decisions = pattern!(r"\b(?:if|for|while|switch|match|goto)\b|\?").find_iter(&self.body).count();
        let line = self.last_line();
        self.lines <= MAX_HELPER_LINES
            && decisions == allowed
            && match act {
                Act::Stop => {
                    pattern!(r"\b(?:abort|__builtin_trap|raise|terminate)\s*\(|\bthrow\b|\bpanic!").is_match(line)
                }
                Act::Free => {
                    let freed = pattern!(r"(?:\w\s*\(|delete\s*(?:\[\])?)\s*(\w+)\s*[,);]").captures_iter(line);
                    freed.into_iter().any(|pointer| self.is_parameter(&pointer[1]))
                }
                Act::Access => !self.is_off_by_one() && self.only_uses_what_it_was_given(line),
            }
    }

    fn only_uses_what_it_was_given(&self, line: &str) -> bool {
        let mut indexes = pattern!(r"\[\s*(\w+)\s*\]").captures_iter(line);
        if indexes.any(|index| self.is_parameter(&index[1])) {
            return true;
        }
        // A function that follows a pointer inside a structure is responsible for that structure, and so is no helper.
        if pattern!(r"(?:->|\.)\w+\s*(?:\[|->)|[*(,]\s*\w+->").is_match(line) {
            return false;
        }
        let followed = pattern!(r"(\w+)\s*(?:\[|->)|(?:^|[=(,;{)+|]|return)\s*\*+\s*\(?\s*(\w+)").captures_iter(line);
        let pointers: Vec<_> =
            followed.filter_map(|parts| parts.get(1).or(parts.get(2))).map(|name| name.as_str()).collect();
        match pointers[..] {
            [] => {
                let calls = pattern!(r"\w\s*\((.*)\)").captures(line);
                calls.is_some_and(|call| {
                    pattern!(r"\w+").find_iter(&call[1]).any(|word| self.is_parameter(word.as_str()))
                })
            }
            _ => pointers.iter().all(|pointer| self.is_parameter(pointer)),
        }
    }
}

/// Whether a file defines this macro so that it tests something and then writes through a pointer. A write out of
/// bounds is then the macro's bug, wherever the macro is used.
pub fn defines_checked_write(lines: &[String], name: &str) -> bool {
    let starts =
        |line: &String| pattern!(r"^\s*#\s*define\s+(\w+)\(").captures(line).is_some_and(|parts| parts[1] == *name);
    let Some(first) = lines.iter().position(|line| line.contains(name) && starts(line)) else { return false };
    let count = lines[first..].iter().take_while(|line| line.trim_end().ends_with('\\')).count();
    let body = lines[first..lines.len().min(first + count + 1)].concat();
    pattern!(r"(?:\bif\b|\?).*(?:\*\s*\(.*\)|\]|\+\+)\s*=[^=]").is_match(&body)
}

/// The first line of the innermost loop around the lines `first` to `last`, all counted from the function's start.
/// Loops are recognised by their indentation.
pub fn loop_around(lines: &[String], first: usize, last: usize) -> Option<usize> {
    let indentation = |line: &String| line.len() - line.trim_start().len();
    let is_code = |line: &&String| !line.trim_start().starts_with(['#', '{', '}']) && !line.trim().is_empty();
    (0..=first).rev().find(|&start| {
        lines.get(start).is_some_and(|line| pattern!(r"\b(?:for|while|do|loop)\b").is_match(line))
            && lines
                .iter()
                .take(last + 1)
                .skip(start + 1)
                .filter(is_code)
                .all(|line| indentation(line) > indentation(&lines[start]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    fn lines(source: &str) -> Vec<String> {
        source.lines().map(String::from).collect()
    }

    #[test]
    fn helpers_are_told_from_functions_with_a_bug() {
        for (is_helper, act, source) in [
            (true, Act::Access, "uint32_t f(const uint8_t *p) {\n return p[0] | p[1] << 8;"),
            (true, Act::Access, "uint32_t f(const void *p) { return *(const uint32_t *)p; }"),
            (true, Act::Access, "void f(char *to, const char *from, size_t n) { /* if */\n memcpy(to, from, n);"),
            (
                true,
                Act::Access,
                "void f(char *to, char *from, int n) {\n for (int i = 0; i < n; i++)\n to[i] = from[i];",
            ),
            (true, Act::Access, "int f(struct node *node) { return node->len; }"),
            (true, Act::Access, "int Table::f(size_t at) const { return cells[at]; }"),
            (false, Act::Access, "void f(char *to, int n) {\n for (int i = 0; i <= n; i++)\n to[i] = 0;"),
            (false, Act::Access, "int f(const char *text, size_t len) { return text[len]; }"),
            (false, Act::Access, "char *f(char *p) {\n while (*p == ' ') p++;"),
            (false, Act::Access, "int f(char *key) {\n entry *found = find(key);\n return found->value;"),
            (false, Act::Access, "void f(buffer *b, char c) { b->bytes[b->len++] = c; }"),
            (false, Act::Access, "void f(buffer *b, char *p, int n) { memcpy(b->bytes, p, n); }"),
            (false, Act::Access, "void f(char *data) { *(volatile int *)0 = data[0]; }"),
            (true, Act::Stop, "void f(const char *why) {\n puts(\"if?\");\n abort();"),
            (true, Act::Stop, "void f(int holds) { if (!holds) throw Broken(); }"),
            (false, Act::Stop, "void f(int depth) { if (depth > 3) abort(); }"),
            (true, Act::Free, "void f(void *block) { if (block) free(block); }"),
            (false, Act::Free, "void f(list *all) { free(all->first); }"),
        ] {
            assert_eq!(Function::read("f", &lines(source)).unwrap().is_helper(act), is_helper, "{source}");
        }
    }

    #[test]
    fn a_write_is_traced_to_the_size_that_was_worked_out_for_it() {
        let block = |size: &str| {
            let source = format!(
                "void f() {{\n char *all = (char *)take(pool, {size});\n /* a\n b */\n at = all + 1;\n *at = *from;\n *at++ = 0;"
            );
            Function::read("f", &lines(&source)).unwrap().sized_block()
        };
        assert_eq!(["len + 1", "8", "sizeof(pair)", "MOST"].map(block), [Some(5), None, None, None]);
    }

    #[test]
    fn a_loop_is_found_around_all_of_its_samples() {
        let function = lines("void f() {\n  for (;;) {\n    while (a)\n      b();\n    c();\n  }\n  do {\n    d();");
        let found = [(3, 3), (2, 3), (3, 4), (7, 7), (0, 0)].map(|(first, last)| loop_around(&function, first, last));
        assert_eq!(found, [Some(2), Some(2), Some(1), Some(6), None]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_function_that_switches_is_never_a_helper(noise in r"[a-z é*\[\]();>\n-]{0,60}") {
            let function = Function::read("f", &lines(&format!("f(p) {{ switch {noise}"))).unwrap();
            prop_assert!([Act::Access, Act::Stop, Act::Free].iter().all(|act| !function.is_helper(*act)));
        }
    }
}
