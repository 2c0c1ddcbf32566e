//! Finds the mutants of a C or C++ file. Each mutant replaces one expression, so a mutant that does not compile can be
//! left out without affecting the others.

use crate::model::content_name;
use anyhow::{Context, Result};
use serde::Serialize;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use tree_sitter::{Node, Parser};

/// Code that is nested more deeply is not mutated, because each level adds brackets and compilers limit their depth.
const MAX_DEPTH: usize = 400;
const MAX_EXPRESSION: usize = 2000;
/// The kinds of node whose expressions are evaluated at compile time, or not at all.
#[rustfmt::skip]
const NOT_RUN: [&str; 16] = [
    "sizeof_expression", "alignof_expression", "offsetof_expression", "decltype", "static_assert_declaration", "array_declarator",
    "enum_specifier", "bitfield_clause", "template_argument_list", "attribute_specifier", "attribute_declaration", "gnu_asm_expression",
    "subscript_designator", "parameter_list", "type_descriptor", "ERROR",
];
#[rustfmt::skip]
const SWAPS: [(&str, &str, Kind); 25] = {
    use Kind::*;
    [
        ("<", "<=", Decision), ("<=", "<", Decision), (">", ">=", Decision), (">=", ">", Decision), ("==", "!=", Decision),
        ("!=", "==", Decision), ("&&", "||", Decision), ("||", "&&", Decision),
        ("+", "-", Value), ("-", "+", Value), ("*", "/", Value), ("/", "*", Value), ("%", "/", Value), ("&", "|", Value),
        ("|", "&", Value), ("^", "|", Value), ("<<", ">>", Value), (">>", "<<", Value), ("+=", "-=", Value), ("-=", "+=", Value),
        ("*=", "/=", Value), ("|=", "&=", Value), ("&=", "|=", Value), ("++", "--", Value), ("--", "++", Value),
    ]
};

#[derive(Clone, Copy, PartialEq, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Value,
    Decision,
    Statement,
}

/// The conversion that gives the original expression the type of its replacement: to `void`, to a truth value, or none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Cast {
    Nothing,
    Truth,
    Same,
}

#[derive(Clone, Debug)]
pub struct Site {
    /// An id that stays the same until the mutant's own line is edited.
    pub id: String,
    pub function: String,
    pub kind: Kind,
    pub range: Range<usize>,
    /// The replacement as reports show it.
    pub shown: Vec<u8>,
    /// The replacement as it is compiled: on one line, and without comments.
    pub flat: Vec<u8>,
    pub cast: Cast,
}

struct Finder<'a> {
    text: &'a [u8],
    name: String,
    function: String,
    sites: Vec<Site>,
    /// How many earlier mutants have had each description, which keeps the ids of identical lines apart.
    seen: HashMap<Vec<u8>, usize>,
}

pub fn find(path: &Path, text: &[u8], is_cxx: bool) -> Result<Vec<Site>> {
    let mut parser = Parser::new();
    parser.set_language(&if is_cxx { tree_sitter_cpp::LANGUAGE } else { tree_sitter_c::LANGUAGE }.into())?;
    let tree = parser.parse(text, None).with_context(|| format!("cannot parse {}", path.display()))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    let mut finder = Finder { text, name, function: String::new(), sites: Vec::new(), seen: HashMap::new() };
    finder.visit(tree.root_node(), 0);
    Ok(finder.sites)
}

/// The whole lines that a range is on.
pub fn lines_of(text: &[u8], range: &Range<usize>) -> Range<usize> {
    memchr::memrchr(b'\n', &text[..range.start]).map_or(0, |at| at + 1)
        ..memchr::memchr(b'\n', &text[range.end..]).map_or(text.len(), |at| range.end + at)
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

impl Finder<'_> {
    fn of(&self, node: Node) -> &[u8] {
        &self.text[node.byte_range()]
    }

    fn visit(&mut self, node: Node, depth: usize) {
        let is_constant = |child: &Node| {
            let word = self.of(*child);
            [&b"constexpr"[..], b"consteval"].contains(&word) || word == b"static" && node.kind() == "declaration"
        };
        let is_in_function = !self.function.is_empty();
        if depth > MAX_DEPTH
            || is_in_function && NOT_RUN.contains(&node.kind())
            || children(node).iter().any(is_constant)
        {
            return;
        }
        if let Some(body) =
            node.child_by_field_name("body").filter(|_| node.kind() == "function_definition" && !is_in_function)
        {
            let name = std::iter::successors(Some(node), |node| {
                node.child_by_field_name("declarator")
                    .or(node.named_child(0).filter(|_| node.kind() == "reference_declarator"))
            });
            self.function = String::from_utf8_lossy(self.of(name.last().unwrap_or(node))).into();
            // The harness is the test and not the code under test, so it is not mutated.
            if !self.function.starts_with("LLVMFuzzer") {
                self.visit(body, depth + 1);
            }
            return self.function.clear();
        }
        if is_in_function {
            self.mutate(node);
        }
        let fixed = match node.kind() {
            "case_statement" => node.child_by_field_name("value"),
            kind if kind.starts_with("preproc_") => node.child_by_field_name("condition"),
            _ => None,
        };
        children(node).into_iter().filter(|child| Some(*child) != fixed).for_each(|child| self.visit(child, depth + 1));
    }

    fn mutate(&mut self, node: Node) {
        match node.kind() {
            "binary_expression" | "assignment_expression" | "update_expression" => {
                let Some(operator) = node.child_by_field_name("operator") else { return };
                if let Some((_, new, kind)) = SWAPS.iter().find(|(old, ..)| old.as_bytes() == self.of(operator)) {
                    self.add(node, *kind, Cast::Same, (operator, new));
                }
            }
            "unary_expression"
                if let Some(operator) =
                    node.child_by_field_name("operator").filter(|operator| self.of(*operator) == b"!") =>
            {
                self.add(node, Kind::Decision, Cast::Same, (operator, "!!"));
            }
            "number_literal" => {
                let text = String::from_utf8_lossy(self.of(node)).to_lowercase();
                let digits = text.trim_end_matches(['u', 'l']);
                let next = match digits.strip_prefix("0x") {
                    Some(hex) => u64::from_str_radix(hex, 16).ok().map(|value| format!("{:#x}", value ^ 1)),
                    None => digits
                        .parse::<i32>()
                        .ok()
                        .filter(|_| digits == "0" || !digits.starts_with('0'))
                        .and_then(|value| Some(value.checked_add(1)?.to_string())),
                };
                next.into_iter()
                    .for_each(|next| self.add(node, Kind::Value, Cast::Same, (node, &(next + &text[digits.len()..]))));
            }
            "true" | "false" => {
                self.add(node, Kind::Value, Cast::Same, (node, if node.kind() == "true" { "!true" } else { "!false" }))
            }
            "if_statement" | "conditional_expression" | "while_statement" | "for_statement" | "do_statement" => {
                let Some(mut condition) = node.child_by_field_name("condition") else { return };
                if node.kind() != "conditional_expression" && node.kind() != "for_statement" {
                    let inner = condition.child_by_field_name("value").or(condition.named_child(0));
                    let Some(inner) = inner.filter(|inner| inner.kind() != "declaration" && !inner.is_extra()) else {
                        return;
                    };
                    condition = inner;
                }
                // A loop's condition is not made always true, because any input would notice the endless loop.
                let values = if matches!(node.kind(), "if_statement" | "conditional_expression") {
                    &["0", "1"][..]
                } else {
                    &["0"]
                };
                for value in values.iter().filter(|_| !matches!(condition.kind(), "number_literal" | "true" | "false"))
                {
                    self.add(condition, Kind::Decision, Cast::Truth, (condition, value));
                }
            }
            "expression_statement" => {
                let has_effect = |inner: &Node| {
                    matches!(
                        inner.kind(),
                        "call_expression" | "assignment_expression" | "update_expression" | "delete_expression"
                    )
                };
                if let Some(inner) = node.named_child(0).filter(has_effect).filter(|_| !node.has_error()) {
                    self.add(inner, Kind::Statement, Cast::Nothing, (inner, "(void)0"));
                }
            }
            _ => {}
        }
    }

    /// Adds a mutant of `node`, in which the text `new` replaces `part`.
    fn add(&mut self, node: Node, kind: Kind, cast: Cast, (part, new): (Node, &str)) {
        let (range, cut) = (node.byte_range(), part.byte_range());
        let has_directive =
            self.of(node).split(|&byte| byte == b'\n').any(|line| line.trim_ascii_start().starts_with(b"#"));
        if node.has_error() || has_directive || range.len() > MAX_EXPRESSION {
            return;
        }
        let (mut words, mut left) = (Vec::new(), vec![node]);
        while let Some(next) = left.pop() {
            match next.kind() {
                "comment" => {}
                _ if next == part => words.push(new.as_bytes()),
                kind if next.child_count() == 0 || kind.ends_with("_literal") => words.push(self.of(next)),
                _ => left.extend(children(next).into_iter().rev()),
            }
        }
        let (flat, mut shown) = (
            words.join(&b' '),
            [&self.text[range.start..cut.start], new.as_bytes(), &self.text[cut.end..range.end]].concat(),
        );
        if part != node
            && node.parent().is_some_and(|parent| parent.kind() == "binary_expression")
            && ["&&", "||", "&", "|"].contains(&new)
        {
            shown = [b"(", &shown[..], b")"].concat();
        }
        let key =
            [self.name.as_bytes(), self.function.as_bytes(), self.text[lines_of(self.text, &cut)].trim_ascii(), &flat]
                .join(&0);
        let number = self.seen.entry(key.clone()).and_modify(|count| *count += 1).or_default();
        let id = content_name(&[key, number.to_le_bytes().into()].concat())[..10].into();
        if !flat.contains(&b'\n') {
            self.sites.push(Site { id, function: self.function.clone(), kind, range, shown, flat, cast });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_is_mutated() {
        let text = "int size = 4;\nint *f(int n) { static int k = 1; char b[8]; switch (n) { case 2: g(n /* c */ < sizeof(b[3])); }\n#if A > 1\nwhile (!n) return 0x10u;\n#endif\n}";
        let sites = find("a.c".as_ref(), text.as_bytes(), false).unwrap();
        let flat = Vec::from_iter(sites.iter().map(|site| String::from_utf8_lossy(&site.flat)));
        assert_eq!(flat, ["(void)0", "n <= sizeof ( b [ 3 ] )", "0", "!! n", "0x11u"]);
        assert!(sites.iter().all(|site| site.function == "f"));
    }
}
