//! The one interface to the ways of delivering an input.

use super::session::Session;
use super::terminal::Terminal;
use crate::abi::{MAX_SLOTS, Shared};
use crate::exec::Results;
use crate::model::Feed;
use anyhow::{Context, Result};
use std::path::Path;

/// What came of one attempt to give a running program more of its input.
#[derive(PartialEq)]
pub enum Delivered {
    /// The program is not ready for more.
    Nothing,
    /// The program has been given the next part.
    Part,
    /// The program has dealt with the whole input, and is waiting for more.
    All,
}

/// The engine's part in delivering inputs to one server process.
pub enum Delivery {
    /// The server puts each input in a file or on standard input, with no help from the engine.
    File,
    Terminal(Box<Terminal>),
    Session(Box<Session>),
}

impl Delivery {
    pub fn new(feed: &Feed, working_folder: &Path) -> Result<Self> {
        Ok(match &feed.endpoint {
            Some(endpoint) => Self::Session(Box::new(Session::new(endpoint, working_folder))),
            None if feed.terminal => {
                Self::Terminal(Box::new(Terminal::new().context("cannot open a pseudo-terminal")?))
            }
            None => Self::File,
        })
    }

    pub fn terminal(&self) -> Option<&Terminal> {
        if let Self::Terminal(terminal) = self { Some(terminal) } else { None }
    }

    pub fn session(&self) -> Option<&Session> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }

    /// Whether the next turn may be rewound. A rewound session has only simulated sockets, and faults act on the
    /// kernel's.
    pub fn permits_rewinding(&self, has_faults: bool) -> bool {
        self.session().is_none_or(|session| !has_faults && !session.needs_sockets())
    }

    /// Gets ready for a turn that starts with `input`. `insider` is a process in the target's namespaces.
    pub fn begin_turn(&mut self, feed: &Feed, input: &[u8], insider: i32, rewinds: bool, records: bool) -> Result<()> {
        match self {
            Self::Terminal(terminal) => Ok(terminal.begin(feed.split(input).rest)?),
            Self::Session(session) if !rewinds => session.begin(input, insider, records),
            _ => Ok(()),
        }
    }

    /// Whether the engine has to call [`Delivery::step`] while this turn's run goes on.
    pub fn is_interactive(&self) -> bool {
        self.terminal().is_some() || self.is_on_sockets()
    }

    /// Whether this turn is a session over real sockets, which needs a new runner.
    pub fn is_on_sockets(&self) -> bool {
        self.session().is_some_and(Session::is_on_sockets)
    }

    /// The most slots that this turn may have.
    pub fn max_slots(&self) -> usize {
        if self.is_interactive() { 1 } else { MAX_SLOTS }
    }

    /// Gives the runner the next part of its input, if it is ready for one.
    pub fn step(&mut self, runner: i32, shared: &Shared) -> Delivered {
        match self {
            Self::File => Delivered::Nothing,
            Self::Terminal(terminal) => terminal.step(runner),
            Self::Session(session) => session.step(runner, shared),
        }
    }

    /// Whether the target is sitting out a timer before it takes more input, which does not count towards a hang.
    pub fn is_delayed(&self) -> bool {
        self.session().is_some_and(Session::is_delayed)
    }

    /// Whether this turn's target has yet to listen or to connect.
    pub fn awaits_connection(&self) -> bool {
        self.session().is_some_and(Session::awaits_connection)
    }

    /// `has_escaped` says that the turn ended at a rewound run which could not go on without real sockets.
    pub fn end_turn(&mut self, has_escaped: bool, results: &mut Results) {
        if let Self::Session(session) = self {
            session.end_turn(has_escaped, results);
        }
    }
}
