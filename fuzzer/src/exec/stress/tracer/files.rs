//! Finds out what each system call acts on, and keeps track of what happens to each file.

use super::call::EnteredCall;
use super::network::Network;
use super::run::Run;
use super::syscalls::{Syscall, descriptor_path};
use crate::abi::faults::{Call, Facts};
use crate::exec::stress::workspace::{Identity, identity};
use crate::fault::Scope;
use crate::model::Stream;
use crate::sys::trace;
use rustc_hash::FxHashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// What a system call acts on.
#[derive(Default)]
pub struct CallSubject {
    /// What decides how the call can fail. None if it must not fail.
    pub facts: Option<Facts>,
    pub status: Option<Metadata>,
    pub stream: Option<Stream>,
    /// The inode, if the call is on a socket.
    pub socket: Option<u64>,
    /// The file or host, as the user would name it. It is set only if the call could fail.
    pub name: Option<String>,
    /// The file belongs to the system: it is outside the data, the arguments do not name it, and the call does not
    /// write to it.
    pub is_the_systems: bool,
}

/// Resolves the symbolic links in a path, except in its last component.
pub fn real(path: &Path) -> Option<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Some(folder.canonicalize().ok()?.join(name)),
        _ => path.canonicalize().ok(),
    }
}

#[derive(Default)]
pub(super) struct Files {
    /// The files with data that has not been synced.
    dirty: FxHashSet<Identity>,
}

impl Files {
    /// Finds out what a call acts on. Paths cost time, so they are looked up only in a survey, or if a call `may_fail`.
    pub fn subject(
        &self,
        run: &mut Run,
        network: &mut Network,
        call: &EnteredCall,
        syscall: &Syscall,
        may_fail: bool,
    ) -> CallSubject {
        let needs_path = may_fail || run.spec.surveys;
        let of = |facts| CallSubject { facts: Some(facts), ..CallSubject::default() };
        let number = match *syscall {
            Syscall::Open { ref path, flags } => {
                let status = fs::metadata(path).ok();
                let needs_space = status.is_none() && flags & libc::O_CREAT != 0;
                let can_fail = status.as_ref().map_or(needs_space, |status| status.is_file() || status.is_dir());
                let writes = needs_space || flags & libc::O_ACCMODE != libc::O_RDONLY;
                let facts = Facts { needs_space, writes, ..Facts::of(Call::Open, 0) };
                return on_file(
                    run,
                    (needs_path && can_fail && flags & libc::O_PATH == 0).then_some(facts),
                    status,
                    || path.canonicalize().ok().or_else(|| real(path)),
                );
            }
            Syscall::MakeFolder(ref path) => {
                let facts = Facts { needs_space: true, writes: true, ..Facts::of(Call::Open, 1) };
                return on_file(run, (needs_path && !path.exists()).then_some(facts), None, || real(path));
            }
            Syscall::Rename { ref from, ref to, .. } => {
                let facts = Facts { writes: true, ..Facts::of(Call::Rename, 0) };
                return on_file(run, (needs_path && fs::symlink_metadata(from).is_ok()).then_some(facts), None, || {
                    real(to)
                });
            }
            Syscall::Allocate(len) => return of(Facts::of(Call::Allocate, len as usize)),
            Syscall::Spawn => return of(Facts::of(Call::Spawn, 0)),
            Syscall::Accept => return of(Facts::of(Call::Accept, 0)),
            Syscall::LookUp { name } => {
                let name = trace::string(call.thread, name).map(|name| name.to_string_lossy().into_owned());
                let name = name.filter(|name| name.parse::<std::net::IpAddr>().is_err());
                return CallSubject {
                    facts: name.as_ref().map(|_| Facts::of(Call::LookUp, 0)),
                    name,
                    ..CallSubject::default()
                };
            }
            Syscall::Transfer(ref transfer) => transfer.descriptor,
            Syscall::Resize { descriptor, .. }
            | Syscall::Connect { descriptor, .. }
            | Syscall::SocketError { descriptor, .. } => descriptor,
            Syscall::Sync(descriptor) | Syscall::Close(descriptor) | Syscall::WatchEdges(descriptor) => descriptor,
            _ => return CallSubject::default(),
        };
        let link = descriptor_path(call.thread, number);
        let Ok(status) = fs::metadata(&link) else { return CallSubject::default() };
        if status.file_type().is_socket() {
            let facts = network.facts(run, call, syscall, number, status.ino());
            return CallSubject { facts, socket: Some(status.ino()), status: Some(status), ..CallSubject::default() };
        }
        let facts = match *syscall {
            Syscall::Transfer(ref transfer) if transfer.flags_at.is_none() => {
                Some(Facts::of(if transfer.sends { Call::Write } else { Call::Read }, transfer.len))
            }
            Syscall::Resize { end, .. } => {
                Some(Facts { needs_space: end > status.len(), writes: true, ..Facts::of(Call::Resize, 0) })
            }
            Syscall::Sync(_) => {
                Some(Facts { needs_space: self.dirty.contains(&identity(&status)), ..Facts::of(Call::Sync, 0) })
            }
            Syscall::Close(_) => {
                let has_written = run.tasks.process(call.thread).written.get(&number) == Some(&status.ino());
                Some(Facts {
                    needs_space: has_written && self.dirty.contains(&identity(&status)),
                    ..Facts::of(Call::Close, 0)
                })
            }
            _ => None,
        };
        // Files in `/proc`, `/sys` and `memfd_create`'s are on no disk.
        let stream = run.environment.streams.iter().position(|stream| *stream == (status.dev(), status.ino()));
        let is_on_a_disk = (status.is_file() || status.is_dir())
            && match stream {
                Some(number) => number != 2,
                None if status.dev() == run.environment.workspace.device => true,
                None => status.nlink() > 0 && status.blocks() > 0 || status.dev() == run.environment.streams[1].0,
            };
        on_file(run, facts.filter(|_| needs_path && is_on_a_disk), Some(status), || fs::read_link(link).ok())
    }

    /// Notes what a call is about to do to its file. A call that the tracer has answered itself does nothing.
    pub fn note_call(
        &mut self,
        run: &mut Run,
        call: &EnteredCall,
        syscall: &Syscall,
        subject: &CallSubject,
        has_fault: bool,
    ) {
        let is_answered = call.is_answered();
        let Some(status) = subject.status.as_ref() else {
            if let &Syscall::Close(number @ 0..) = syscall {
                let is_twice = run.tasks.process(call.thread).closed.contains(&number) && run.log.fired.is_some();
                let program = run.tasks.process(call.thread).program.clone();
                if run.log.bad_closes.iter().all(|(other, report)| *other != program || report.is_some() != is_twice) {
                    let stack = is_twice.then(|| run.environment.sites.stacks.text(call.thread, false));
                    run.log.bad_closes.push((
                        program,
                        stack.map(|stack| format!("==squall==ERROR: Descriptor: double-close\n{stack}")),
                    ));
                }
            }
            run.may_wait_for_peer |= matches!(syscall, Syscall::Listen);
            return;
        };
        match *syscall {
            Syscall::Open { flags, .. } if !is_answered && flags & libc::O_TRUNC != 0 => {
                run.log.unsaved.remove(&identity(status));
                run.log.overwritten.extend(run.environment.workspace.origin(status).cloned());
            }
            Syscall::Open { flags, .. } if flags & libc::O_ACCMODE != libc::O_WRONLY => {
                run.log.read.extend(run.environment.workspace.origin(status).cloned());
            }
            Syscall::Transfer(ref transfer) if transfer.sends && !is_answered && status.is_file() => {
                self.dirty.insert(identity(status));
                run.tasks.process(call.thread).written.insert(transfer.descriptor, status.ino());
            }
            // As in Linux, the error is reported once, and the data that could not be written is given up.
            Syscall::Sync(_) | Syscall::Close(_) if has_fault && self.dirty.remove(&identity(status)) => {
                run.log.is_output_unsaved |= subject.stream == Some(Stream::StandardOutput);
                run.log.unsaved.insert(identity(status));
            }
            Syscall::Sync(_) => _ = self.dirty.remove(&identity(status)),
            _ => {}
        }
        if let Syscall::Close(number) = *syscall {
            let process = run.tasks.process(call.thread);
            process.closed.insert(number);
            process.written.remove(&number);
        }
    }
}

/// Describes a call on a file. `path` is called only if the call could fail.
fn on_file(
    run: &Run,
    facts: Option<Facts>,
    status: Option<Metadata>,
    path: impl FnOnce() -> Option<PathBuf>,
) -> CallSubject {
    let settings = &run.spec.stress.faults;
    let Some((facts, path)) = facts.filter(|facts| facts.allowed() != 0).and_then(|facts| Some((facts, path()?)))
    else {
        return CallSubject { status, ..CallSubject::default() };
    };
    let is = |number: usize| {
        status.as_ref().is_some_and(|status| run.environment.streams[number] == (status.dev(), status.ino()))
    };
    let path = if is(0) {
        "/dev/stdin".into()
    } else if is(1) {
        "/dev/stdout".into()
    } else {
        path
    };
    let is_named = path.file_name().is_some_and(|name| run.environment.named.contains(&*name.to_string_lossy()));
    let own = path.strip_prefix(&run.environment.workspace.root).ok();
    let was_there =
        own.is_none() || status.as_ref().is_some_and(|status| run.environment.workspace.origin(status).is_some());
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
    CallSubject {
        facts: Scope::admits_path(settings, &path).then_some(facts),
        is_the_systems: own.is_none() && stream.is_none() && !is_named && !facts.writes && !facts.needs_space,
        name: Some(name),
        socket: None,
        status,
        stream,
    }
}
