//! Divides an input that holds more than a file: first a line of arguments, then a line for each variable's value, and
//! then the file, standard input or keys.

/// The argument that is replaced by the arguments from the input.
pub const ARGUMENTS_MARK: &str = "@@@";
/// The rest of a longer line is dropped. The kernel refuses an argument of four times this length.
pub const MAX_LINE: usize = 32 << 10;
pub const MAX_VARIABLES: usize = 32;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Piece {
    /// An argument starts.
    Argument,
    /// The value of the variable with this index starts. A variable that has no line stays unset.
    Value(usize),
    /// The next byte of the current argument or value. It is never NUL.
    Byte(u8),
}

/// Passes the arguments and the values to `take`, and returns the rest of the input.
pub fn split(mut input: &[u8], has_arguments: bool, variables: usize, mut take: impl FnMut(Piece)) -> &[u8] {
    input = input.strip_prefix(b"\xef\xbb\xbf").unwrap_or(input);
    if has_arguments {
        input = &input[arguments(input, &mut take)..];
    }
    for index in 0..variables {
        let Some(line) = input.split_inclusive(|&byte| byte == b'\n').next() else { break };
        input = &input[line.len()..];
        let value = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        take(Piece::Value(index));
        value.iter().take(MAX_LINE).take_while(|&&byte| byte != 0).for_each(|&byte| take(Piece::Byte(byte)));
    }
    input
}

/// Quotes and backslashes work as in a shell, and a NUL always ends an argument. Returns the length of the line.
fn arguments(input: &[u8], take: &mut impl FnMut(Piece)) -> usize {
    let (mut quote, mut is_escaped, mut is_inside) = (None, false, false);
    for (index, &byte) in input.iter().enumerate() {
        let is_plain = core::mem::take(&mut is_escaped);
        let kept = match (byte, quote) {
            (b'\n', None) if !is_plain => return index + 1,
            (0, _) | (b' ' | b'\t' | b'\r', None) if byte == 0 || !is_plain => {
                (is_inside, quote) = (false, None);
                continue;
            }
            _ if is_plain => Some(byte),
            (b'\\', None | Some(b'"')) => {
                is_escaped = true;
                None
            }
            (b'\'' | b'"', _) if quote.is_none_or(|open| open == byte) => {
                quote = quote.xor(Some(byte));
                None
            }
            _ => Some(byte),
        };
        if index < MAX_LINE {
            if !core::mem::replace(&mut is_inside, true) {
                take(Piece::Argument);
            }
            kept.into_iter().for_each(|byte| take(Piece::Byte(byte)));
        }
    }
    input.len()
}
