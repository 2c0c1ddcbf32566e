//! The ways in which an input reaches a target, besides a file or standard input: arguments, environment variables, a
//! terminal or a socket.

use super::{Endpoint, Word};
use crate::abi::parts::{self, ARGUMENTS_MARK, Piece};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Feed {
    /// Whether the target's command has `@@@`, which stands for arguments taken from the input's first line.
    pub arguments: bool,
    /// The environment variables that each take their value from one line of the input.
    pub variables: Vec<String>,
    /// Whether the rest of the input is typed on a terminal.
    pub terminal: bool,
    /// If set, the input is a sequence of messages for this socket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

/// An input, split into the pieces that its [`Feed`] asks for.
#[derive(PartialEq, Debug)]
pub struct Parts<'a> {
    pub arguments: Vec<OsString>,
    /// The variables for which the input has a value.
    pub variables: Vec<(&'a str, OsString)>,
    pub rest: &'a [u8],
}

impl Feed {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Combines the options that the user has given, in `self`, with those that the target had before. The user's take
    /// precedence.
    pub fn over(&self, old: Self) -> Self {
        let variables = if self.variables.is_empty() { old.variables } else { self.variables.clone() };
        Self {
            arguments: old.arguments,
            variables,
            terminal: self.terminal || old.terminal,
            endpoint: self.endpoint.clone().or(old.endpoint),
        }
    }

    /// The command-line options that ask for this feed.
    pub fn options(&self) -> Vec<String> {
        self.variables
            .iter()
            .map(|name| format!("--env {name}"))
            .chain(self.terminal.then(|| "--terminal".into()))
            .chain(self.endpoint.as_ref().map(Endpoint::option))
            .collect()
    }

    pub fn split<'a>(&'a self, input: &'a [u8]) -> Parts<'a> {
        let (mut strings, mut count) = (Vec::<Vec<u8>>::new(), 0);
        let take = |piece| match piece {
            Piece::Byte(byte) => strings.last_mut().into_iter().for_each(|last| last.push(byte)),
            Piece::Argument | Piece::Value(_) => {
                strings.push(Vec::new());
                count += usize::from(piece == Piece::Argument);
            }
        };
        let has_lines = self.arguments || !self.variables.is_empty();
        let rest = if has_lines { parts::split(input, self.arguments, self.variables.len(), take) } else { input };
        let mut strings = strings.into_iter().map(OsString::from_vec);
        let arguments = strings.by_ref().take(count).collect();
        Parts { arguments, variables: self.variables.iter().map(String::as_str).zip(strings).collect(), rest }
    }
}

impl Parts<'_> {
    /// The target's own arguments, with the input's arguments in place of `@@@`.
    pub fn among(&self, own: &[Word]) -> Vec<Word> {
        let mut all = own.to_vec();
        if let Some(mark) = own.iter().position(|word| word.0 == ARGUMENTS_MARK) {
            all.splice(mark..=mark, self.arguments.iter().cloned().map(Word));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn feed() -> Feed {
        Feed { arguments: true, variables: vec!["A".into(), "B".into()], ..Feed::default() }
    }

    #[test]
    fn lines_are_read_as_people_write_them() {
        let (feed, words) = (feed(), ["-d", "1 day", "", "a\"b c", "x", "y"].map(OsString::from));
        for input in [
            "-d '1 day'  \"\" \"a\\\"b\"\\ c x\0y\none\n\nrest\n",
            "\u{feff}-d \"1 day\" '' 'a\"b c' x y\r\none\r\n\r\nrest\n",
        ] {
            let variables = vec![("A", "one".into()), ("B", "".into())];
            assert_eq!(feed.split(input.as_bytes()), Parts { arguments: words.to_vec(), variables, rest: b"rest\n" });
        }
        assert_eq!(feed.split(b"\none").variables, [("A", "one".into())]);
    }

    proptest! {
        #![proptest_config(crate::sys::seeded())]

        #[test]
        fn any_input_gives_strings_that_a_program_can_have(input in "[ab \\x00\n\r'\"\\\\]{0,40}") {
            let feed = feed();
            let Parts { arguments, variables, rest } = feed.split(input.as_bytes());
            let mut strings = arguments.iter().chain(variables.iter().map(|(_, value)| value));
            prop_assert!(strings.all(|string| !string.as_encoded_bytes().contains(&0)) && input.as_bytes().ends_with(rest));
        }
    }
}
