//! Records one run's operations on the files of the data, in order.

use crate::exec::stress::sites::Site;
use crate::exec::stress::tracer::syscalls::{Syscall, descriptor_path};
use crate::exec::stress::tracer::{Environment, files::real};
use crate::exec::stress::workspace::{Identity, Workspace, identity};
use nix::unistd::Pid;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The node of the data's own folder.
pub const ROOT: usize = 0;

/// A folder's node, and a name in it.
pub type Name = (usize, OsString);

/// A file, folder or link, whatever names it has. There are nodes only for those that the run has touched.
pub struct Node {
    pub status: Metadata,
    /// The node's path before the run, if it existed then.
    pub origin: Option<PathBuf>,
    pub leads_to: Option<PathBuf>,
    /// The node's latest path.
    pub path: PathBuf,
    /// The indexes of the operations on the node's contents.
    pub changes: Vec<usize>,
}

pub enum Change {
    Create(Name, usize),
    Remove(Name, usize),
    Rename {
        from: Name,
        to: Name,
        node: usize,
        replaced: Option<usize>,
        swaps: bool,
    },
    Write {
        node: usize,
        offset: u64,
        bytes: Vec<u8>,
    },
    Resize {
        node: usize,
        len: u64,
    },
    /// Syncs one node, or with None everything.
    Sync(Option<usize>),
    /// Standard output has this many bytes now.
    Print(usize),
}

pub struct Operation {
    pub change: Change,
    /// Such as `rename a.new to a`.
    pub text: String,
    pub site: Arc<Site>,
}

pub struct Recording {
    pub nodes: Vec<Node>,
    /// The node that each name led to before the run.
    pub before: BTreeMap<Name, usize>,
    pub operations: Vec<Operation>,
    /// The calls that may have changed a file in a way that is not recorded.
    pub unseen: Vec<&'static str>,
    /// The campaign's copy of the data, which has what the files held before the run.
    pub originals: PathBuf,
    known: HashMap<Identity, usize>,
}

/// What a call will have done if it succeeds.
pub enum Intent {
    Open {
        is_new: bool,
    },
    Name(PathBuf),
    Known(Change, String),
    Write {
        descriptor: i32,
        node: usize,
        offset: Option<u64>,
        syncs: bool,
    },
    /// Resizes a node, which can be reached at this path.
    Resize(PathBuf, usize),
    Print(i32),
}

impl Change {
    pub fn names(&self) -> Vec<&Name> {
        match self {
            Self::Create(name, _) | Self::Remove(name, _) => vec![name],
            Self::Rename { from, to, .. } => vec![to, from],
            _ => Vec::new(),
        }
    }

    /// The file whose contents the operation changes.
    pub fn file(&self) -> Option<usize> {
        if let Self::Write { node, .. } | Self::Resize { node, .. } = self { Some(*node) } else { None }
    }
}

impl Recording {
    pub fn new(workspace: &Workspace) -> Self {
        let (nodes, before, operations, unseen, known) = Default::default();
        let mut recording = Self { nodes, before, operations, unseen, originals: workspace.from.clone(), known };
        recording.original(workspace, Path::new(""));
        recording
    }

    fn new_node(&mut self, status: &Metadata, path: &Path, at: &Path, origin: Option<PathBuf>) -> usize {
        let leads_to = fs::read_link(at).ok().filter(|_| status.is_symlink());
        self.nodes.push(Node { status: status.clone(), origin, leads_to, path: path.into(), changes: Vec::new() });
        self.known.insert(identity(status), self.nodes.len() - 1);
        self.nodes.len() - 1
    }

    fn original(&mut self, workspace: &Workspace, path: &Path) -> usize {
        let status = &workspace.placed()[path];
        if let Some(&node) = self.known.get(&identity(status)) {
            return node;
        }
        let name =
            path.parent().map(|folder| (self.original(workspace, folder), path.file_name().unwrap_or_default().into()));
        let node = self.new_node(status, path, &workspace.from.join(path), Some(path.into()));
        self.before.extend(name.map(|name| (name, node)));
        node
    }

    fn node(&mut self, workspace: &Workspace, status: &Metadata) -> Option<usize> {
        let known = self.known.get(&identity(status)).copied().filter(|_| status.dev() == workspace.device);
        known.or_else(|| Some(self.original(workspace, workspace.origin(status)?)))
    }

    /// The name that a path stands for, and the same path relative to the root.
    fn name(&mut self, workspace: &Workspace, path: &Path) -> Option<(Name, PathBuf)> {
        let path = real(path)?;
        let folder = self.node(workspace, &fs::metadata(path.parent()?).ok()?)?;
        Some(((folder, path.file_name()?.into()), path.strip_prefix(&workspace.root).ok()?.into()))
    }

    /// A node's name for the user.
    pub fn shown(&self, node: usize) -> String {
        if node == ROOT { "the data's folder".into() } else { self.nodes[node].path.display().to_string() }
    }

    /// What a call that is about to be made will do to the data, if anything.
    pub fn intent(
        &mut self,
        Environment { workspace, streams, .. }: &Environment,
        thread: Pid,
        syscall: Syscall,
    ) -> Option<Intent> {
        let open = |number| fs::metadata(descriptor_path(thread, number)).ok();
        Some(match syscall {
            Syscall::Open { path, flags } => {
                let is_new = flags & libc::O_CREAT != 0 && !path.exists() || flags & libc::O_TMPFILE == libc::O_TMPFILE;
                let empties = || flags & libc::O_TRUNC != 0 && fs::metadata(&path).is_ok_and(|status| status.len() > 0);
                (is_new || empties()).then_some(Intent::Open { is_new })?
            }
            Syscall::MakeFolder(path) | Syscall::Name(path) => Intent::Name(path),
            Syscall::Remove(path) => {
                let (node, (name, path)) =
                    (self.node(workspace, &fs::symlink_metadata(&path).ok()?)?, self.name(workspace, &path)?);
                Intent::Known(Change::Remove(name, node), format!("delete {}", path.display()))
            }
            Syscall::Rename { from, to, swaps } => {
                let [node, replaced] = [&from, &to].map(|path| self.node(workspace, &fs::symlink_metadata(path).ok()?));
                // A folder's contents move with it, so they need nodes too.
                for origin in Vec::from_iter(
                    [node, replaced].into_iter().flatten().filter_map(|node| self.nodes[node].origin.clone()),
                ) {
                    let inside =
                        workspace.placed().range(origin.clone()..).take_while(|(path, _)| path.starts_with(&origin));
                    inside.for_each(|(path, _)| _ = self.original(workspace, path));
                }
                let (node, (from, old)) = (node.filter(|node| Some(*node) != replaced)?, self.name(workspace, &from)?);
                let Some((to, new)) = self.name(workspace, &to) else {
                    return Some(Intent::Known(Change::Remove(from, node), format!("move {} out", old.display())));
                };
                Intent::Known(
                    Change::Rename { from, to, node, replaced, swaps },
                    format!("rename {} to {}", old.display(), new.display()),
                )
            }
            Syscall::Truncate(path) => Intent::Resize(path.clone(), self.node(workspace, &fs::metadata(path).ok()?)?),
            Syscall::Resize { descriptor, .. } => {
                Intent::Resize(descriptor_path(thread, descriptor), self.node(workspace, &open(descriptor)?)?)
            }
            Syscall::Transfer(transfer) if transfer.sends => match open(transfer.descriptor)? {
                status if (status.dev(), status.ino()) == streams[1] => Intent::Print(transfer.descriptor),
                status => {
                    let node = self.node(workspace, &status).filter(|_| status.is_file())?;
                    Intent::Write {
                        descriptor: transfer.descriptor,
                        node,
                        offset: transfer.offset,
                        syncs: transfer.syncs,
                    }
                }
            },
            Syscall::Sync(descriptor) => {
                let node = self.node(workspace, &open(descriptor)?)?;
                Intent::Known(Change::Sync(Some(node)), format!("sync {}", self.shown(node)))
            }
            Syscall::SyncAll => Intent::Known(Change::Sync(None), "sync everything".into()),
            Syscall::Unseen { descriptor, call } => {
                if descriptor
                    .is_none_or(|number| open(number).and_then(|status| self.node(workspace, &status)).is_some())
                {
                    self.unseen.push(call);
                }
                return None;
            }
            _ => return None,
        })
    }

    /// Records a call that has succeeded. A call whose effect cannot be made out is left out, and
    /// [`first_unrecorded`](super::first_unrecorded) then notices the difference.
    pub fn add(
        &mut self,
        workspace: &Workspace,
        thread: Pid,
        intent: Intent,
        result: u64,
        site: Arc<Site>,
    ) -> Option<()> {
        let mut syncs = None;
        let (change, text) = match intent {
            Intent::Known(change, text) => (change, text),
            Intent::Open { is_new } => {
                let link = descriptor_path(thread, result as i32);
                let (status, path) = (fs::metadata(&link).ok()?, fs::read_link(&link).ok()?);
                if is_new {
                    self.new_node(&status, path.strip_prefix(&workspace.root).ok()?, &path, None);
                }
                let intent =
                    if is_new { Intent::Name(path) } else { Intent::Resize(link, self.node(workspace, &status)?) };
                return self.add(workspace, thread, intent, result, site);
            }
            Intent::Name(at) => {
                let (status, (name, path)) = (fs::symlink_metadata(&at).ok()?, self.name(workspace, &at)?);
                let known = self.node(workspace, &status).filter(|_| status.is_file());
                let node = known.unwrap_or_else(|| self.new_node(&status, &path, &at, None));
                self.nodes[node].path.clone_from(&path);
                (Change::Create(name, node), format!("create {}", path.display()))
            }
            Intent::Resize(path, node) => {
                let len = fs::metadata(path).ok()?.len();
                (Change::Resize { node, len }, format!("resize {} to {len} bytes", self.shown(node)))
            }
            Intent::Write { .. } | Intent::Print(_) if result == 0 => return None,
            Intent::Write { descriptor, node, offset, syncs: asks } => {
                let about = fs::read_to_string(format!("/proc/{thread}/fdinfo/{descriptor}")).ok()?;
                let field = |name, radix| {
                    u64::from_str_radix(about.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
                };
                let (file, flags) = (File::open(descriptor_path(thread, descriptor)).ok()?, field("flags:", 8)? as i32);
                let end = if flags & libc::O_APPEND != 0 {
                    file.metadata().ok()?.len()
                } else {
                    offset.map(|offset| offset + result).or(field("pos:", 10))?
                };
                let (offset, mut bytes) = (end.checked_sub(result)?, vec![0; result as usize]);
                file.read_exact_at(&mut bytes, offset).ok()?;
                syncs = (asks || flags & libc::O_DSYNC != 0).then_some(node);
                (
                    Change::Write { node, offset, bytes },
                    format!("write {result} bytes to {} at {offset}", self.shown(node)),
                )
            }
            Intent::Print(descriptor) => {
                self.operations.pop_if(|last| matches!(last.change, Change::Print(_)));
                let len = fs::metadata(descriptor_path(thread, descriptor)).ok()?.len();
                (Change::Print(len as usize), format!("print, up to byte {len}"))
            }
        };
        if let Change::Rename { to: (folder, name), node, .. } = &change {
            self.nodes[*node].path = self.nodes[*folder].path.join(name);
        }
        change.file().into_iter().for_each(|node| self.nodes[node].changes.push(self.operations.len()));
        self.operations.push(Operation { change, text, site: site.clone() });
        let sync = syncs.map(|node| Operation {
            change: Change::Sync(Some(node)),
            text: format!("sync {}", self.shown(node)),
            site,
        });
        self.operations.extend(sync);
        Some(())
    }
}
