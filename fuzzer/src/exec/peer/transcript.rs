//! A conversation as people read it: `>` is what the target got, and `<` is what it said.

const MAX_LINES: usize = 400;
/// Of each message, and of each reply.
const SHOWN_LINES: usize = 6;
const SHOWN_BYTES: usize = 160;

pub struct Transcript {
    /// None if it is not kept.
    lines: Option<Vec<String>>,
    /// How many lines the reply that is coming has had.
    of_reply: usize,
}

impl Transcript {
    pub fn new(is_kept: bool) -> Self {
        Self { lines: is_kept.then(Vec::new), of_reply: 0 }
    }

    pub fn note(&mut self, what: &str) {
        self.of_reply = 0;
        self.lines.iter_mut().for_each(|lines| lines.push(format!("  ({what})")));
    }

    pub fn add(&mut self, mark: char, bytes: &[u8]) {
        let Some(lines) = &mut self.lines else { return };
        let (mut count, mut lead) = (if mark == '<' { self.of_reply } else { 0 }, mark);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').chain(bytes.is_empty().then_some(bytes)) {
            let more = if line.len() > SHOWN_BYTES { format!("... ({} bytes)", line.len()) } else { String::new() };
            match count {
                ..SHOWN_LINES => {
                    lines.push(format!("{lead} {}{more}", line[..line.len().min(SHOWN_BYTES)].escape_ascii()))
                }
                SHOWN_LINES => lines.push("  ...".into()),
                _ => break,
            }
            (count, lead) = (count + 1, ' ');
        }
        self.of_reply = if mark == '<' { count } else { 0 };
    }

    /// Of a long one, the end.
    pub fn take(&mut self) -> String {
        let lines = self.lines.take().unwrap_or_default();
        lines[lines.len().saturating_sub(MAX_LINES)..].iter().map(|line| format!("{line}\n")).collect()
    }
}
