//! Exchanges inputs with AFL++ instances. Squall acts as one more instance, with its own queue in their common output
//! folder.

use anyhow::{Context, Result};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) struct AflSync {
    folder: PathBuf,
    queue: PathBuf,
    next_id: usize,
    read: HashSet<PathBuf>,
    /// The content hashes of the inputs that have been exchanged in either direction.
    shared: HashSet<String>,
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl AflSync {
    pub fn join(folder: &Path) -> Result<Self> {
        let queue = folder.join("squall/queue");
        // Tools that read an AFL++ output folder recognise an instance by its `queue` and `crashes` folders.
        fs::create_dir_all(&queue)
            .and_then(|()| fs::create_dir_all(queue.with_file_name("crashes")))
            .with_context(|| format!("cannot make {}", queue.display()))?;
        let name = |path: PathBuf| Some(path.to_str()?.rsplit_once(",sha1:")?.1.into());
        Ok(Self {
            folder: folder.into(),
            next_id: files(&queue).count(),
            read: HashSet::new(),
            shared: files(&queue).filter_map(name).collect(),
            queue,
        })
    }

    /// Adds an input to Squall's queue. The ids have to keep rising, because AFL++ only reads ids above the highest
    /// that it has taken from a queue.
    pub fn give(&mut self, input: &[u8]) -> Result<()> {
        let name = crate::model::content_name(input);
        if self.shared.insert(name.clone()) {
            crate::store::write_whole(
                &self.queue.join(format!("id:{:06},sha1:{name}", self.next_id)),
                input,
                0o666,
                false,
            )?;
            self.next_id += 1;
        }
        Ok(())
    }

    /// Returns the inputs that are new in the other instances' queues. An empty file is skipped for now, since it is
    /// still being written.
    pub fn take(&mut self, max_len: usize) -> Vec<Vec<u8>> {
        let queues = files(&self.folder).map(|instance| instance.join("queue")).filter(|queue| *queue != self.queue);
        let is_new = |path: &PathBuf| {
            !self.read.contains(path)
                && fs::metadata(path).is_ok_and(|file| file.is_file() && (1..=max_len as u64).contains(&file.len()))
        };
        let new: Vec<_> = queues.flat_map(|queue| files(&queue)).filter(is_new).collect();
        let inputs = new
            .iter()
            .flat_map(fs::read)
            .filter(|input| self.shared.insert(crate::model::content_name(input)))
            .collect();
        self.read.extend(new);
        inputs
    }
}
