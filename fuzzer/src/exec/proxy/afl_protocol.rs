//! The messages that AFL++'s fork server exchanges over its two pipes. Each is a 32-bit word.

use crate::sys::descriptor::pass_as;
use anyhow::{Result, ensure};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Command;

/// The fork server reads commands from this descriptor, and replies on the next.
const COMMANDS: i32 = 198;
/// The number of counters of a fork server that does not state one.
const DEFAULT_EDGES: usize = 1 << 16;

/// Since AFL++ 4.20 the greeting is a version, and a word of options follows it.
const VERSIONS: std::ops::RangeInclusive<u32> = 0x4146_4c00..=0x4146_4cff;
const HAS_SIZE: u32 = 1;
const SHARES_INPUT: u32 = 2;
const HAS_DICTIONARY: u32 = 0x800;
/// Before AFL++ 4.20 the greeting itself holds the options, if it has these bits.
const OLD_OPTIONS: u32 = 0x8000_0001;
const OLD_HAS_SIZE: u32 = 0x4000_0000;
const OLD_SHARES_INPUT: u32 = 0x0100_0000;
const OLD_HAS_DICTIONARY: u32 = 0x1000_0000;

/// What a fork server says of its program when it starts.
pub struct Greeting {
    pub edges: usize,
    /// The program takes its input from shared memory.
    pub shares_input: bool,
}

pub struct Pipes {
    commands: PipeWriter,
    replies: PipeReader,
}

impl Pipes {
    /// Gives the command its ends of the pipes. It has to be dropped once it has been spawned, to close them here.
    pub fn new(command: &mut Command) -> io::Result<Self> {
        let ((their_commands, commands), (replies, their_replies)) = (io::pipe()?, io::pipe()?);
        pass_as(command, their_commands.into(), COMMANDS);
        pass_as(command, their_replies.into(), COMMANDS + 1);
        Ok(Self { commands, replies })
    }

    fn receive(&mut self) -> io::Result<u32> {
        let mut word = [0; 4];
        self.replies.read_exact(&mut word).map(|()| u32::from_le_bytes(word))
    }

    fn send(&mut self, word: u32) -> io::Result<()> {
        self.commands.write_all(&word.to_le_bytes())
    }

    pub fn greet(&mut self) -> Result<Greeting> {
        let greeting = self.receive()?;
        if !VERSIONS.contains(&greeting) {
            return Ok(self.greet_old_version(greeting)?);
        }
        self.send(!greeting)?;
        let options = self.receive()?;
        let edges = if options & HAS_SIZE != 0 { self.receive()? as usize } else { DEFAULT_EDGES };
        if options & HAS_DICTIONARY != 0 {
            let len = self.receive()?;
            io::copy(&mut (&mut self.replies).take(len.into()), &mut io::sink())?;
        }
        ensure!(self.receive()? == greeting, "it speaks a version of the protocol that Squall does not know");
        Ok(Greeting { edges, shares_input: options & SHARES_INPUT != 0 })
    }

    fn greet_old_version(&mut self, greeting: u32) -> io::Result<Greeting> {
        let options = if greeting & OLD_OPTIONS == OLD_OPTIONS { greeting } else { 0 };
        let edges = if options & OLD_HAS_SIZE != 0 { (options as usize & 0x00ff_fffe) / 2 + 1 } else { DEFAULT_EDGES };
        if options & (OLD_SHARES_INPUT | OLD_HAS_DICTIONARY) != 0 {
            self.send(OLD_OPTIONS | options & OLD_SHARES_INPUT)?;
        }
        Ok(Greeting { edges, shares_input: options & OLD_SHARES_INPUT != 0 })
    }

    /// Asks for one run, and returns the id and the wait status of the child that made it. `has_child_ended` tells the
    /// fork server that the stopped child which it would have resumed is dead.
    pub fn run(&mut self, has_child_ended: bool) -> io::Result<(i32, i32)> {
        self.send(has_child_ended.into())?;
        Ok((self.receive()? as i32, self.receive()? as i32))
    }
}
