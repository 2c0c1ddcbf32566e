//! A session in a form that people can read: `>` marks what the target received, and `<` what it sent.

const MAX_LINES: usize = 400;
/// How many lines are shown of each message and each reply.
const SHOWN_LINES: usize = 6;
/// How many bytes are shown of each line.
const SHOWN_BYTES: usize = 160;

pub struct Transcript {
    /// None if the run is not being recorded.
    lines: Option<Vec<String>>,
    /// How many lines of the current reply have arrived.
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

    /// Returns the text. Only the end of a long session is kept.
    pub fn take(&mut self) -> String {
        let lines = self.lines.take().unwrap_or_default();
        lines[lines.len().saturating_sub(MAX_LINES)..].iter().map(|line| format!("{line}\n")).collect()
    }
}
