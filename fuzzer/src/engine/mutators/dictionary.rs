//! Reads dictionaries in the format of AFL and libFuzzer: `"value"` or `name="value"` or `name@level="value"`.

use crate::sys::without_bom;

pub const MAX_TOKEN: usize = 1024;

#[derive(Default, PartialEq, Debug)]
pub struct Dictionary {
    pub tokens: Vec<Vec<u8>>,
    /// The number of each line that is not valid, and why.
    pub bad_lines: Vec<(usize, &'static str)>,
}

pub fn parse(text: &[u8]) -> Dictionary {
    let mut dictionary = Dictionary::default();
    let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    for (index, line) in without_bom(text).split(|&byte| byte == line_end).map(<[u8]>::trim_ascii).enumerate() {
        if !line.is_empty() && !line.starts_with(b"#") {
            match token(line) {
                Ok(token) => dictionary.tokens.push(token),
                Err(reason) => dictionary.bad_lines.push((index + 1, reason)),
            }
        }
    }
    dictionary
}

fn token(line: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (name, quoted) = line.split_at(memchr::memchr(b'"', line).ok_or("the value must be in double quotes")?);
    if !name.is_empty() && !name.trim_ascii_end().ends_with(b"=") {
        return Err("only `name=` may come before the value");
    }
    let mut rest = quoted[1..].strip_suffix(b"\"").ok_or("the line must end with a double quote")?;
    let mut token = Vec::new();
    loop {
        let hex = |digit: &u8| char::from(*digit).to_digit(16);
        let (byte, len) = match rest {
            [] if token.is_empty() => return Err("the value is empty"),
            [] if token.len() > MAX_TOKEN => return Err("the value is longer than 1024 bytes"),
            [] => return Ok(token),
            [b'\\', escaped @ (b'\\' | b'"'), ..] => (*escaped, 2),
            [b'\\', b'x' | b'X', high, low, ..] if let Some((high, low)) = hex(high).zip(hex(low)) => {
                ((high * 16 + low) as u8, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', ..] => return Err(r#"a backslash must start \\, \", \n, \r, \t or \xNN"#),
            [byte, ..] => (*byte, 1),
        };
        token.push(byte);
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    #[test]
    fn reads_what_is_valid_and_numbers_what_is_not() {
        let dictionary = parse(
            b"\xef\xbb\xbf# words\r\n\r\n\"a\"\r\n kw@2 = \"\\x00\\\"\\\\\" \r\nbare\r\n\"\\q\"\r\n\"\"\r\nx=\"z\"",
        );
        assert_eq!(dictionary.tokens, [&b"a"[..], b"\0\"\\", b"z"]);
        assert_eq!(dictionary.bad_lines.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [5, 6, 7]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_token_can_be_written(token in prop::collection::vec(any::<u8>(), 1..50)) {
            let escaped: String = token.iter().map(|byte| format!("\\x{byte:02X}")).collect();
            prop_assert_eq!(parse(format!("name=\"{escaped}\"").as_bytes()).tokens, [token]);
        }

        #[test]
        fn each_line_is_a_token_or_an_error(lines in prop::collection::vec(r#"["\\xa0=@][ "\\xa0=@#]{0,8}"#, 0..9)) {
            let dictionary = parse(lines.join("\n").as_bytes());
            prop_assert_eq!(dictionary.tokens.len() + dictionary.bad_lines.len(), lines.len());
        }
    }
}
