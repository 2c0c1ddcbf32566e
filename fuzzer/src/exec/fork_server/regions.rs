//! The engine's own record of where each loaded object's counters are, which a wild write cannot change.

use crate::abi::session::TRANSITIONS;
use crate::abi::{MAX_EDGES, MAX_REGIONS, PAGE, Region, Shared, Span};
use crate::exec::{Build, EdgeMap};
use crate::symbols::{EdgeIndex, EdgeRegion};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Regions {
    known: Vec<Region>,
    /// How many of the known regions [`Regions::take_new_paths`] has seen.
    reported: usize,
    /// The counters below this belong to no object. They count the transitions between a session's replies.
    first_edge: usize,
}

impl Regions {
    pub fn for_sessions() -> Self {
        let known = vec![Region { edges: Span::new(0, TRANSITIONS), path: [0; _] }];
        Self { known, reported: 1, first_edge: TRANSITIONS }
    }

    /// Takes in the regions that the runtime has added, as far as they make sense, and undoes any other change to the count.
    pub fn update(&mut self, shared: &Shared) {
        let count = (shared.header.region_count.load(Relaxed) as usize).min(MAX_REGIONS);
        for region in (self.known.len()..count).map_while(|index| shared.regions.get(index)) {
            let edges = region.edges.range();
            if edges.start != self.end().next_multiple_of(PAGE) || edges.is_empty() || edges.end > MAX_EDGES {
                break;
            }
            self.known.push(region);
        }
        shared.header.region_count.store(self.known.len() as u32, Relaxed);
    }

    pub fn publish(&self, shared: &Shared) {
        shared.regions.write(0, &self.known);
        shared.header.region_count.store(self.known.len() as u32, Relaxed);
    }

    /// Every edge's number is below this.
    pub fn end(&self) -> usize {
        self.known.last().map_or(0, |region| region.edges.range().end)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.end() > MAX_EDGES / 2 || self.known.len() == MAX_REGIONS
    }

    pub fn edge_map(&self) -> EdgeMap {
        let counters: usize = self.known.iter().map(|region| region.edges.len as usize).sum();
        EdgeMap { first: self.first_edge, limit: self.end(), total: counters - self.first_edge }
    }

    /// The paths of the objects that have been loaded since the last call. A region without a path is left out.
    pub fn take_new_paths(&mut self) -> impl Iterator<Item = PathBuf> {
        let new = &self.known[std::mem::replace(&mut self.reported, self.known.len())..];
        new.iter().map(path_of).filter(|path| !path.as_os_str().is_empty())
    }

    /// The index reads the campaign's copy of each object, because a plug-in's original may change or go.
    pub fn edge_index(&self, build: &Build) -> EdgeIndex {
        let in_build =
            |region: &Region| EdgeRegion { object: build.copy_of(path_of(region)), edges: region.edges.range() };
        EdgeIndex::new(self.known.iter().map(in_build))
    }
}

fn path_of(region: &Region) -> PathBuf {
    OsStr::from_bytes(region.path.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
