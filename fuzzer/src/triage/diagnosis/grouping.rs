//! Makes the key that is the same for two failures of one bug, and different for two bugs. `docs/findings.md` has the
//! rules.
//!
//! A finding's id comes from its key. A key therefore holds no path, and counts lines only from the start of their
//! function.

use super::blame::{self, Act, Function};
use super::report::Report;
use crate::model::{Fault, Stream};
use crate::symbols::stack::is_library;
use crate::symbols::{Sources, Symbol};
use std::collections::HashMap;

/// Parts of the names of functions that only allocate, free or give up. They are used where the source does not show
/// this.
const ALLOCATORS: &[&str] = &["alloc", "dup"];
const CONSTRUCTORS: &[&str] = &["new", "create"];
const DESTRUCTORS: &[&str] =
    &["free", "destroy", "delete", "release", "dispose", "unref", "~", "drop_in_place", "realloc", "grow", "resize"];
const QUITTERS: &[&str] = &["die", "fatal", "panic", "abort", "assert", "throw"];
/// A function whose source is missing is taken for a helper if it fails within this many lines of its start.
const SHORT: u32 = 2;
/// This many frames reach from the signal, through libc or the C++ library, to the function that gave up.
const OPAQUE_ABORT_FRAMES: usize = 8;
/// An access that is further than this many bytes from a block is near that block only by chance.
const ADJACENT: u64 = 32;

pub struct Key {
    pub text: String,
    /// The frames that the key was made from, innermost first.
    pub frames: Vec<Symbol>,
}

/// The stacks of a report, each with only the frames that can be to blame.
pub struct Stacks<'a> {
    pub report: &'a Report,
    /// The failure was inside libc or a sanitizer.
    pub is_in_runtime: bool,
    /// The program is static and stripped. No frame has a name, so libc's frames cannot be told from the program's.
    pub is_opaque: bool,
    pub stack: Vec<&'a Symbol>,
    pub allocated: Vec<&'a Symbol>,
    pub freed: Vec<&'a Symbol>,
    /// The other side of a race.
    pub other: Vec<&'a Symbol>,
    /// The stack of the last fault.
    pub faulted: Vec<&'a Symbol>,
}

pub fn suspects(symbols: &[Symbol]) -> Vec<&Symbol> {
    let own: Vec<_> = symbols.iter().filter(|symbol| !is_library(symbol)).collect();
    if own.is_empty() { symbols.iter().collect() } else { own }
}

/// The innermost frame that needed a call's result itself, as opposed to a wrapper that only passes the request on.
pub fn asker(stack: &[Symbol]) -> Option<&Symbol> {
    let suspects = suspects(stack);
    suspects.get(helpers(&suspects, |symbol| is_named(symbol, ALLOCATORS))).copied()
}

fn key(family: &str, frames: &[&Symbol], detail: &str) -> Key {
    let sites: Vec<_> = frames.iter().map(|symbol| symbol.site()).collect();
    let text = format!("{family} {} {detail}", sites.join(" < ")).trim_end().into();
    Key { text, frames: frames.iter().copied().cloned().collect() }
}

/// Whether the function's name contains one of these parts. A short part has to start or end a word of the name.
fn is_named(symbol: &Symbol, parts: &[&str]) -> bool {
    let name = symbol.name().rsplit("::").next().unwrap_or_default().to_ascii_lowercase();
    parts.iter().any(|part| {
        name.contains(part)
            && (part.len() > 3
                || *part == "~"
                || name.split('_').any(|word| word.ends_with(part) || word.starts_with(part)))
    })
}

fn function(symbol: &Symbol, sources: &mut Sources) -> Option<Function> {
    let (line, above) = (symbol.frame.line? as usize, symbol.line_in_function? as usize);
    Function::read(symbol.name(), sources.lines(symbol)?.get(line.checked_sub(above + 1)?..line)?)
}

/// How many frames at the top of a stack only do what their callers ask. The last frame never counts, because it has no
/// caller to blame.
fn helpers(stack: &[&Symbol], mut is_helper: impl FnMut(&Symbol) -> bool) -> usize {
    stack.iter().take(stack.len().saturating_sub(1)).take_while(|symbol| is_helper(symbol)).count()
}

impl Stacks<'_> {
    /// `class` is as in the title, and `message` as in the diagnosis.
    pub fn key(&self, class: &str, message: &str, sources: &mut Sources) -> Key {
        let top = &self.stack[..self.stack.len().min(1)];
        match class {
            "stack-overflow" => self.recursion(),
            "heap-use-after-free" | "double-free" if !self.freed.is_empty() => self.dangling_pointer(sources),
            "memory-leak" if !self.faulted.is_empty() => self.error_path(),
            "memory-leak" => self.up_to(
                class,
                helpers(&self.stack, |symbol| is_named(symbol, ALLOCATORS) || is_named(symbol, CONSTRUCTORS)),
                "",
            ),
            "data-race" => {
                let mut sides: Vec<_> = top.iter().chain(self.other.first()).copied().collect();
                sides.sort_by_key(|symbol| symbol.site());
                Key { frames: top.iter().copied().cloned().collect(), ..key(class, &sides, "") }
            }
            // The optimiser may merge the calls of two assertions, but their messages still differ.
            "assertion-failure" => key(class, top, message),
            "abort" | "uncaught-exception" if self.is_opaque => self.top(class, OPAQUE_ABORT_FRAMES),
            _ if self.is_opaque && is_out_of_bounds(class) => self.top("out-of-bounds", 2),
            "abort" | "uncaught-exception" | "panic" | "illegal-instruction" => {
                let quits = |symbol: &Symbol| {
                    is_named(symbol, QUITTERS)
                        || function(symbol, sources).is_some_and(|code| code.is_helper(Act::Stop))
                };
                let thrown = message.split('\'').nth(1).filter(|_| class == "uncaught-exception");
                self.up_to(class, helpers(&self.stack, quits), thrown.unwrap_or_default())
            }
            "stack-use-after-return" | "stack-use-after-scope" if let Some((name, _)) = &self.report.variable => {
                let owner = self.allocated.last().map_or("", |symbol| symbol.name());
                Key { frames: top.iter().copied().cloned().collect(), ..key(class, &[], &format!("{name} of {owner}")) }
            }
            "null-dereference" => self.access(class, sources),
            // These classes share a key, because the class only depends on how far the stray access went.
            _ if is_out_of_bounds(class) => {
                self.overflowing_write(sources).unwrap_or_else(|| self.access("out-of-bounds", sources))
            }
            _ => key(class, top, ""),
        }
    }

    fn top(&self, family: &str, frames: usize) -> Key {
        key(family, &self.stack[..self.stack.len().min(frames)], "")
    }

    /// Keys a failure by the name of its outermost helper and the line that called that helper. If that line is in a
    /// library without source, the key also has the target's line that called into the library.
    fn up_to(&self, family: &str, helpers: usize, detail: &str) -> Key {
        let rest = self.stack.get(helpers..).unwrap_or_default();
        let with_source = rest.iter().position(|symbol| symbol.frame.line.is_some()).filter(|&index| index > 0);
        let blamed: Vec<_> = rest.first().into_iter().chain(with_source.map(|index| &rest[index])).copied().collect();
        let through = self.stack[..helpers].last().map_or("", |helper| helper.name());
        let mut key = key(family, &blamed, format!("{through} {detail}").trim());
        key.frames.splice(0..0, self.stack[..helpers.min(1)].iter().copied().cloned());
        key
    }

    /// Blames a leak after a fault on the function that got both the block and the error. That function may have many
    /// ways out and lose many blocks on each, so the key has no line.
    fn error_path(&self) -> Key {
        let caller = |stack: &[&Symbol], index: usize| stack.get(index + 1).map(|symbol| symbol.frame.clone());
        let is_owner = |symbol: &Symbol| !is_named(symbol, ALLOCATORS) && symbol.name() != "LLVMFuzzerTestOneInput";
        // A frame of the same function with another caller belongs to another call.
        let got_both = |&index: &usize| {
            let is_same = |other: usize| {
                self.faulted[other].frame.function == self.stack[index].frame.function
                    && caller(&self.stack, index).is_none_or(|frame| Some(frame) == caller(&self.faulted, other))
            };
            is_owner(self.stack[index]) && (0..self.faulted.len()).any(is_same)
        };
        let got_the_error = || {
            self.faulted
                [helpers(&self.faulted, |symbol| is_named(symbol, ALLOCATORS) || is_named(symbol, CONSTRUCTORS))]
        };
        let symbol = (0..self.stack.len()).find(got_both).map_or_else(got_the_error, |index| self.stack[index]);
        Key { text: format!("leak-on-error {}", symbol.frame.function), frames: vec![symbol.clone()] }
    }

    /// Keys a write by its cause, where one mistake can make writes fail in several places: a size that is too small,
    /// or a wrong check inside a macro.
    fn overflowing_write(&self, sources: &mut Sources) -> Option<Key> {
        let symbol = *self.stack.first()?;
        let is_write = self.report.access.as_ref()?.starts_with("WRITE") && self.report.class == "heap-buffer-overflow";
        let code = function(symbol, sources).filter(|_| is_write)?;
        let mut headers = None;
        let is_checked = |name: &&str| {
            headers
                .get_or_insert_with(|| sources.with_headers(symbol))
                .iter()
                .any(|lines| blame::defines_checked_write(lines, name))
        };
        if let Some(name) = code.macros().find(is_checked) {
            return Some(Key { text: format!("out-of-bounds {name}"), frames: vec![symbol.clone()] });
        }
        let origin = symbol.lines_up(code.sized_block()? as u32)?;
        Some(Key { frames: vec![symbol.clone(), origin.clone()], ..key("out-of-bounds", &[&origin], "") })
    }

    fn access(&self, family: &str, sources: &mut Sources) -> Key {
        let (owner, buffer) = self.buffer().unzip();
        let is_own = |index: usize, code: &Function| match owner {
            Some(Some(owner)) => owner == index,
            Some(None) => buffer.as_ref().is_some_and(|global| code.mentions(global)),
            None => false,
        };
        let (mut index, mut whose_buffer_matters) = (0, true);
        let helpers = helpers(&self.stack, |symbol| {
            index += 1;
            match function(symbol, sources) {
                Some(code) => {
                    whose_buffer_matters = !is_own(index - 1, &code) && !code.is_off_by_one();
                    whose_buffer_matters && code.is_helper(Act::Access)
                }
                None if owner == Some(Some(index - 1)) => false,
                // In a stripped program, a call of libc may be a whole helper.
                None if symbol.frame.file.is_none() => index == 1 && self.is_in_runtime,
                None => index == 1 && symbol.line_in_function.is_some_and(|line| line <= SHORT),
            }
        });
        let is_callers = owner.is_some_and(|owner| owner.is_none_or(|owner| owner > helpers));
        let buffer = buffer.filter(|_| is_callers && whose_buffer_matters && helpers == 0);
        let mut key = self.up_to(family, helpers, &buffer.clone().unwrap_or_default());
        key.frames.extend(owner.flatten().filter(|_| buffer.is_some()).map(|owner| self.stack[owner].clone()));
        key
    }

    /// Identifies the overrun buffer, if it is a global or was made by a function on the stack. Returns that function's
    /// index, or None for a global, and a name for the buffer.
    fn buffer(&self) -> Option<(Option<usize>, String)> {
        if let Some((name, line)) = &self.report.variable {
            let declares = |symbol: &&Symbol| {
                let lines = symbol.frame.line.zip(symbol.line_in_function).map(|(at, above)| at - above..=at);
                lines.zip(*line).is_some_and(|(lines, line)| lines.contains(&line))
            };
            let physical = |symbol: &&Symbol| self.allocated.last().is_some_and(|frame| frame.name() == symbol.name());
            let owner = self.stack.iter().position(declares).or_else(|| self.stack.iter().position(physical))?;
            return Some((Some(owner), format!("{name} of {}", self.stack[owner].name())));
        }
        let location = self.report.location.as_ref()?;
        let is_adjacent = location.contains("inside") || location.split(' ').next()?.parse::<u64>().ok()? <= ADJACENT;
        if let Some(global) = location.split('\'').nth(1) {
            return is_adjacent.then(|| (None, global.rsplit(['.', ':']).next().unwrap_or(global).into()));
        }
        let maker = self.allocated.get(helpers(&self.allocated, |symbol| is_named(symbol, ALLOCATORS)))?;
        let owner = self.stack.iter().position(|symbol| symbol.frame.function == maker.frame.function)?;
        (is_adjacent || owner == 0).then(|| (Some(owner), maker.site()))
    }

    /// Keys a use after free by where the block was freed, because one stale pointer may be used in many places.
    fn dangling_pointer(&self, sources: &mut Sources) -> Key {
        let only_frees = |symbol: &Symbol| {
            // A function that goes on to use what it has freed has the bug itself.
            !self
                .stack
                .first()
                .is_some_and(|user| user.frame.function == symbol.frame.function && self.report.access.is_some())
                && (is_named(symbol, DESTRUCTORS)
                    || function(symbol, sources).is_some_and(|code| code.is_helper(Act::Free)))
        };
        let freer = self.freed[helpers(&self.freed, only_frees)];
        let mut key = key("dangling-pointer", &[freer], "");
        key.frames.splice(0..0, self.stack.first().copied().cloned());
        key
    }

    /// Keys a stack overflow by the alphabetically first function of the cycle, because the stack can run out at any
    /// point of the cycle.
    fn recursion(&self) -> Key {
        let mut counts = HashMap::<&str, usize>::new();
        for symbol in &self.stack {
            *counts.entry(&symbol.frame.function).or_default() += 1;
        }
        let most = counts.values().copied().max().filter(|&most| most > 2);
        let in_cycle = |symbol: &&&Symbol| most.is_some_and(|most| counts[&*symbol.frame.function] + 1 >= most);
        // The frame at the very top may be anywhere in its function.
        match self.stack.iter().skip(1).filter(in_cycle).min_by_key(|symbol| &symbol.frame.function) {
            Some(symbol) => {
                Key { text: format!("stack-overflow {}", symbol.frame.function), frames: vec![(*symbol).clone()] }
            }
            None => self.top("stack-overflow", 1),
        }
    }
}

fn is_out_of_bounds(class: &str) -> bool {
    ["overflow", "underflow", "-param-overlap"].iter().any(|end| {
        class.ends_with(end)
            && !class.contains("integer")
            && class != "pointer-overflow"
            && class != "float-cast-overflow"
    }) || ["segmentation-fault", "bus-error", "unknown-crash", "negative-size-param", "use-after-poison"]
        .contains(&class)
}

/// Keys a run that had to be stopped by the function that was in every sample, and by the loop around the sampled
/// lines. `samples` has that function's frame from each sample.
pub fn of_stopped(class: &str, samples: &[&Symbol], sources: &mut Sources) -> Key {
    let Some(symbol) = samples.last() else { return key(class, &[], "") };
    let lines = || samples.iter().filter_map(|symbol| symbol.line_in_function).map(|line| line as usize);
    let mut start_of_loop = || {
        let first_line = (symbol.frame.line? - symbol.line_in_function?) as usize;
        blame::loop_around(sources.lines(symbol)?.get(first_line.checked_sub(1)?..)?, lines().min()?, lines().max()?)
    };
    let line = start_of_loop().map(|line| format!("+{line}")).unwrap_or_default();
    Key { text: format!("{class} {}{line}", symbol.frame.function), frames: vec![(*symbol).clone()] }
}

/// Keys the data loss that a fault has caused. With stdio, chance decides which call meets the error, so all those
/// calls share a key.
pub fn of_loss(fault: &Fault, stack: &[Symbol]) -> Key {
    let frames = Vec::from_iter(asker(stack));
    let subject = match (fault.on, &fault.through, frames.first()) {
        (Some(Stream::StandardOutput), ..) => "standard output".into(),
        (Some(Stream::Input), Some(_), _) => "reading with stdio".into(),
        (_, Some(name), Some(symbol)) if name.contains("open") => format!("open {}", symbol.frame.function),
        (_, _, Some(symbol)) if fault.result == "ENOMEM" => symbol.site(),
        (_, None, Some(symbol)) => format!("{} {}", fault.call, symbol.frame.function),
        _ => "writing with stdio".into(),
    };
    Key { text: format!("data-loss {subject}"), ..key("", &frames, "") }
}
