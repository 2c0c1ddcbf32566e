//! Reads an input as one side of a network session. The engine follows this script over real sockets, and the runtime
//! over simulated sockets.

use core::ops::Range;

/// The separator between two messages.
pub const NEXT: &[u8] = b"<|next|>";
/// Messages after this many are not sent.
pub const MAX_MESSAGES: usize = 256;
/// A session ends at a reply that is longer than this, because the reply may be an endless stream.
const MAX_REPLY: usize = 16 << 20;
/// A session ends after this many connections that took no message.
const MAX_RETRIES: u8 = 3;
/// The port from which the target is called.
pub const PEER_PORT: u16 = 40_404;

/// A state is a class of reply. The first [`TRANSITIONS`] edge counters are reserved, one for each pair of states.
pub const STATES: usize = 128;
pub const TRANSITIONS: usize = STATES * STATES;
const START: usize = 0;
const SILENT: usize = 1;
const CLOSED: usize = 2;

fn first_len(input: &[u8]) -> usize {
    (0..input.len()).find(|&at| input[at] == NEXT[0] && input[at..].starts_with(NEXT)).unwrap_or(input.len())
}

/// The range of each message in the input. There is always at least one message.
pub fn spans(input: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let from = |start: usize| Some(start..start + first_len(input.get(start..)?));
    core::iter::successors(from(0), move |last| from(last.end + NEXT.len()))
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Step<'a> {
    /// Drop the old connection, and connect again.
    Connect,
    Send(&'a [u8]),
    /// Send no more on this connection.
    HangUp,
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Never,
    Open,
    HungUp,
}

#[derive(Clone, Copy)]
pub struct Script {
    pub is_client: bool,
    pub is_datagram: bool,
    /// Where in the input the last message started.
    asked: Option<usize>,
    /// Where in the input the next message starts.
    next: usize,
    sent: usize,
    retries: u8,
    link: Link,
    is_closed: bool,
    state: usize,
    reply: [u8; 32],
    reply_len: usize,
}

impl Script {
    pub const fn new(is_client: bool, is_datagram: bool) -> Self {
        let link = if is_datagram { Link::Open } else { Link::Never };
        let (asked, reply) = (None, [0; _]);
        Self {
            is_client,
            is_datagram,
            asked,
            next: 0,
            sent: 0,
            retries: 0,
            link,
            is_closed: false,
            state: START,
            reply,
            reply_len: 0,
        }
    }

    /// Records that the target has sent `len` bytes, which start with `bytes`. Returns whether the session can go on.
    pub fn hear(&mut self, bytes: &[u8], len: usize) -> bool {
        self.reply.iter_mut().skip(self.reply_len).zip(bytes).for_each(|(to, from)| *to = *from);
        self.reply_len = self.reply_len.saturating_add(len);
        self.reply_len <= MAX_REPLY
    }

    /// The target will send no more on this connection.
    pub fn note_closed(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Records a new connection, whichever side made it. Returns whether the session can go on.
    pub fn note_connected(&mut self) -> bool {
        self.retries += u8::from(self.link != Link::Never && self.asked.is_none());
        (self.link, self.is_closed, self.state, self.asked, self.reply_len) = (Link::Open, false, START, None, 0);
        self.retries <= MAX_RETRIES
    }

    /// Says what to do now that the target is waiting. `mark` is called with the state transition that the target's
    /// reply has made.
    pub fn step<'a>(&mut self, input: &'a [u8], mark: impl FnOnce(usize)) -> Step<'a> {
        if self.link == Link::Open {
            let state = match &self.reply[..self.reply_len.min(self.reply.len())] {
                [] if self.is_closed => CLOSED,
                [] => SILENT,
                reply => class(reply, self.asked.and_then(|start| input.get(start..)).unwrap_or_default()),
            };
            mark(core::mem::replace(&mut self.state, state) * STATES + state);
        }
        self.reply_len = 0;
        let has_more = self.next <= input.len() && self.sent < MAX_MESSAGES;
        if self.link != Link::Open {
            return if has_more && !self.is_client { Step::Connect } else { Step::End };
        }
        if has_more && !self.is_closed {
            let message = &input[self.next..][..first_len(&input[self.next..])];
            (self.asked, self.next, self.sent) =
                (Some(self.next), self.next + message.len() + NEXT.len(), self.sent + 1);
            if self.is_datagram || !message.is_empty() {
                return Step::Send(message);
            }
        }
        self.link = Link::HungUp;
        if self.is_datagram { Step::End } else { Step::HangUp }
    }
}

/// Classifies a reply by its status code, or else its first word, or else its first few bytes. Parts that only echo the
/// request are ignored.
fn class(reply: &[u8], asked: &[u8]) -> usize {
    fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        let line = text[..text.len().min(32)].split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        line.split(|&byte| byte == b' ').take(2)
    }
    fn hash(bytes: impl Iterator<Item = u8>) -> usize {
        let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        CLOSED + 1 + (hash >> 8) as usize % (STATES - CLOSED - 1)
    }
    if reply.len() < 2 || !reply.iter().take(8).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        return hash(reply.iter().take(4).zip(asked.iter().chain(&[0; 4])).map(|(reply, asked)| reply & !asked));
    }
    let is_code = |word: &&[u8]| word.iter().take_while(|byte| byte.is_ascii_digit()).count() == 3;
    let is_own = |word: &&[u8]| words(asked).all(|echo| echo.is_empty() || !word.starts_with(echo));
    match words(reply).filter(is_own).find(is_code) {
        Some(code) => hash(code[..3].iter().copied()),
        None => hash(
            words(reply)
                .find(is_own)
                .unwrap_or_default()
                .iter()
                .copied()
                .take_while(|byte| !byte.is_ascii_digit())
                .take(12),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_message_hangs_up_and_the_next_calls_again() {
        let (input, mut script) = (b"one<|next|><|next|>two", Script::new(false, false));
        let steps = [(); 7].map(|()| {
            let step = script.step(input, |_| {});
            assert!(step != Step::Connect || script.note_connected());
            step
        });
        use Step::*;
        assert_eq!(steps, [Connect, Send(b"one"), HangUp, Connect, Send(b"two"), HangUp, End]);
    }

    #[test]
    fn replies_go_by_their_codes_and_not_by_what_they_echo() {
        let of = |reply: &str, asked: &str| class(reply.as_bytes(), asked.as_bytes());
        assert_eq!(of("HTTP/1.1 404 Not Found", "GET /a"), of("HTTP/1.0 404 Gone", "PUT /b"));
        assert_ne!(of("HTTP/1.1 404 Not Found", "GET /a"), of("HTTP/1.1 200 OK", "GET /a"));
        assert_eq!(of("a1 NO such box\r\n", "a1 SELECT"), of("zz NO way\r\n", "zz LOGIN"));
        assert_ne!(of("a1 NO such box\r\n", "a1 SELECT"), of("a1 OK\r\n", "a1 SELECT"));
        assert_eq!(class(b"\x12\x34\x81\x05", b"\x12\x34\x01\0"), class(b"\0\x07\x80\x05", b"\0\x07\0\0"));
    }
}
