//! What a call is on, and what has happened to each file.

use super::Tracer;
use super::calls::{Asked, descriptor_path};
use super::inject::Entered;
use crate::abi::faults::{Call, Facts};
use crate::fault::Scope;
use crate::model::Stream;
use crate::stress::workspace::identity;
use crate::sys::trace;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Subject {
    /// None if the call is not to fail.
    pub facts: Option<Facts>,
    pub status: Option<Metadata>,
    pub stream: Option<Stream>,
    /// The inode, if it is a socket.
    pub socket: Option<u64>,
    /// Only where someone will read it.
    pub name: Option<String>,
    /// It is neither the data, nor named, nor written to.
    pub is_the_systems: bool,
}

/// With no link in its folder.
pub fn real(path: &Path) -> Option<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Some(folder.canonicalize().ok()?.join(name)),
        _ => path.canonicalize().ok(),
    }
}

impl Tracer<'_> {
    pub(super) fn subject(&mut self, call: &Entered, asked: &Asked) -> Subject {
        let of = |facts| Subject { facts: Some(facts), ..Subject::default() };
        let number = match *asked {
            Asked::Open { ref path, flags } => {
                let status = fs::metadata(path).ok();
                let needs_space = status.is_none() && flags & libc::O_CREAT != 0;
                let can_fail = status.as_ref().map_or(needs_space, |status| status.is_file() || status.is_dir());
                let writes = needs_space || flags & libc::O_ACCMODE != libc::O_RDONLY;
                let facts = Facts { needs_space, writes, ..Facts::of(Call::Open, 0) };
                return self.on_file((can_fail && flags & libc::O_PATH == 0).then_some(facts), status, || {
                    path.canonicalize().ok().or_else(|| real(path))
                });
            }
            Asked::MakeFolder(ref path) => {
                let facts = Facts { needs_space: true, writes: true, ..Facts::of(Call::Open, 1) };
                return self.on_file((!path.exists()).then_some(facts), None, || real(path));
            }
            Asked::Rename { ref from, ref to, .. } => {
                let facts = Facts { writes: true, ..Facts::of(Call::Rename, 0) };
                return self.on_file(fs::symlink_metadata(from).ok().map(|_| facts), None, || real(to));
            }
            Asked::Allocate(len) => return of(Facts::of(Call::Allocate, len as usize)),
            Asked::Spawn => return of(Facts::of(Call::Spawn, 0)),
            Asked::Accept => return of(Facts::of(Call::Accept, 0)),
            Asked::LookUp { name } => {
                let name = trace::string(call.thread, name).map(|name| name.to_string_lossy().into_owned());
                let name = name.filter(|name| name.parse::<std::net::IpAddr>().is_err());
                return Subject {
                    facts: name.as_ref().map(|_| Facts::of(Call::LookUp, 0)),
                    name,
                    ..Subject::default()
                };
            }
            Asked::Transfer(ref transfer) => transfer.descriptor,
            Asked::Resize { descriptor, .. }
            | Asked::Connect { descriptor, .. }
            | Asked::SocketError { descriptor, .. } => descriptor,
            Asked::Sync(descriptor) | Asked::Close(descriptor) | Asked::WatchEdges(descriptor) => descriptor,
            _ => return Subject::default(),
        };
        let link = descriptor_path(call.thread, number);
        let Ok(status) = fs::metadata(&link) else { return Subject::default() };
        if status.file_type().is_socket() {
            let facts = self.socket_facts(call, asked, number, status.ino());
            return Subject { facts, socket: Some(status.ino()), status: Some(status), ..Subject::default() };
        }
        let facts = match *asked {
            Asked::Transfer(ref transfer) if transfer.flags_at.is_none() => {
                Some(Facts::of(if transfer.sends { Call::Write } else { Call::Read }, transfer.len))
            }
            Asked::Resize { end, .. } => {
                Some(Facts { needs_space: end > status.len(), writes: true, ..Facts::of(Call::Resize, 0) })
            }
            Asked::Sync(_) => {
                Some(Facts { needs_space: self.dirty.contains(&identity(&status)), ..Facts::of(Call::Sync, 0) })
            }
            Asked::Close(_) => {
                let has_written = self.process(call.thread).written.get(&number) == Some(&status.ino());
                Some(Facts {
                    needs_space: has_written && self.dirty.contains(&identity(&status)),
                    ..Facts::of(Call::Close, 0)
                })
            }
            _ => None,
        };
        // Files in `/proc`, `/sys` and `memfd_create`'s are on no disk.
        let stream = self.scene.streams.iter().position(|stream| *stream == (status.dev(), status.ino()));
        let is_on_a_disk = (status.is_file() || status.is_dir())
            && match stream {
                Some(number) => number != 2,
                None if status.dev() == self.scene.workspace.device => true,
                None => status.nlink() > 0 && status.blocks() > 0 || status.dev() == self.scene.streams[1].0,
            };
        self.on_file(facts.filter(|_| is_on_a_disk), Some(status), || fs::read_link(link).ok())
    }

    fn on_file(
        &self,
        facts: Option<Facts>,
        status: Option<Metadata>,
        path: impl FnOnce() -> Option<PathBuf>,
    ) -> Subject {
        let settings = &self.order.stress.faults;
        let is_wanted = |facts: &Facts| {
            facts.allowed() != 0 && (self.order.surveys || self.plan.is_some() || self.world.is_troubled())
        };
        let Some((facts, path)) = facts.filter(is_wanted).and_then(|facts| Some((facts, path()?))) else {
            return Subject { status, ..Subject::default() };
        };
        let is = |number: usize| {
            status.as_ref().is_some_and(|status| self.scene.streams[number] == (status.dev(), status.ino()))
        };
        let path = if is(0) {
            "/dev/stdin".into()
        } else if is(1) {
            "/dev/stdout".into()
        } else {
            path
        };
        let is_named = path.file_name().is_some_and(|name| self.scene.named.contains(&*name.to_string_lossy()));
        let own = path.strip_prefix(&self.scene.workspace.root).ok();
        let was_there =
            own.is_none() || status.as_ref().is_some_and(|status| self.scene.workspace.origin(status).is_some());
        let stream = match () {
            _ if is(1) => Some(Stream::StandardOutput),
            _ => (facts.call == Call::Read && (is(0) || is_named && was_there)).then_some(Stream::Input),
        };
        let name = match own {
            _ if is(0) => "standard input".into(),
            _ if is(1) => "standard output".into(),
            Some(own) if own.as_os_str().is_empty() => ".".into(),
            _ => own.unwrap_or(&path).display().to_string(),
        };
        Subject {
            facts: Scope::admits_path(settings, &path).then_some(facts),
            is_the_systems: own.is_none() && stream.is_none() && !is_named && !facts.writes && !facts.needs_space,
            name: Some(name),
            socket: None,
            status,
            stream,
        }
    }

    /// For a call that is about to be made, unless it `is_answered`.
    pub(super) fn note_file_call(
        &mut self,
        call: &Entered,
        asked: &Asked,
        subject: &Subject,
        has_fault: bool,
        is_answered: bool,
    ) {
        let Some(status) = subject.status.as_ref() else {
            if let &Asked::Close(number @ 0..) = asked {
                let is_twice = self.process(call.thread).closed.contains(&number) && self.ran.fired.is_some();
                let program = self.process(call.thread).program.clone();
                if self.ran.bad_closes.iter().all(|(other, report)| *other != program || report.is_some() != is_twice) {
                    let stack = is_twice.then(|| self.scene.sites.stacks.text(call.thread, false));
                    self.ran.bad_closes.push((
                        program,
                        stack.map(|stack| format!("==squall==ERROR: Descriptor: double-close\n{stack}")),
                    ));
                }
            }
            self.network.has_server |= matches!(asked, Asked::Listen);
            return;
        };
        match *asked {
            Asked::Open { flags, .. } if !is_answered && flags & libc::O_TRUNC != 0 => {
                self.ran.unsaved.remove(&identity(status));
                self.ran.overwritten.extend(self.scene.workspace.origin(status).cloned());
            }
            Asked::Open { flags, .. } if flags & libc::O_ACCMODE != libc::O_WRONLY => {
                self.ran.read.extend(self.scene.workspace.origin(status).cloned());
            }
            Asked::Transfer(ref transfer) if transfer.sends && !is_answered && status.is_file() => {
                self.dirty.insert(identity(status));
                self.process(call.thread).written.insert(transfer.descriptor, status.ino());
            }
            // As in Linux, the error is told once, and what could not be written is given up.
            Asked::Sync(_) | Asked::Close(_) if has_fault && self.dirty.remove(&identity(status)) => {
                self.ran.is_output_unsaved |= subject.stream == Some(Stream::StandardOutput);
                self.ran.unsaved.insert(identity(status));
            }
            Asked::Sync(_) => _ = self.dirty.remove(&identity(status)),
            _ => {}
        }
        if let Asked::Close(number) = *asked {
            let process = self.process(call.thread);
            process.closed.insert(number);
            process.written.remove(&number);
        }
    }
}
