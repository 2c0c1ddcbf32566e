//! The patterns with which a user chooses the functions and files that get faults.

/// Whether the pattern matches all of the text. A `*` in the pattern stands for any text.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    let rest = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last.unwrap_or_default()));
    let after =
        |rest: &'_ [u8], part: &[u8]| Some((0..=rest.len()).find(|&at| rest[at..].starts_with(part))? + part.len());
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(&rest[after(rest, part)?..])))
        .is_some_and(|rest| last.is_some() || rest.is_empty())
}

/// Whether the pattern matches the path, its last components, or a folder on it.
pub fn matches_path(pattern: &[u8], path: &[u8]) -> bool {
    let pattern = pattern.strip_prefix(b"./").unwrap_or(pattern);
    let pattern = pattern.strip_suffix(b"/").unwrap_or(pattern);
    let ends = || (0..=path.len()).filter(|&at| path.get(at).is_none_or(|&byte| byte == b'/'));
    let mut starts = [0].into_iter().chain(ends().map(|slash| slash + 1));
    starts.any(|start| ends().any(|end| start < end && matches(pattern, &path[start..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for (pattern, text, expected) in [
            ("parse", "parse", true),
            ("parse", "parse_node", false),
            ("parse*", "parse_node", true),
            ("*_node", "parse_node", true),
            ("p*_*e", "parse_node", true),
            ("ab*ba", "aba", false),
            ("*", "", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
        for (pattern, expected) in [
            ("a.c", true),
            ("*.c", true),
            ("lib/", true),
            ("./lib/a.c", true),
            ("/src", true),
            ("b", false),
            ("/lib", false),
        ] {
            assert_eq!(matches_path(pattern.as_bytes(), b"/src/lib/a.c"), expected, "{pattern}");
        }
    }
}
