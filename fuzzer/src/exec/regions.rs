//! The engine's own record of where each loaded object's counters are, which a wild write cannot change.

use crate::abi::session::TRANSITIONS;
use crate::abi::{MAX_EDGES, MAX_REGIONS, PAGE, Region, Shared, Span};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Regions {
    known: Vec<Region>,
    reported: usize,
    /// The counters below this are for a conversation's transitions, and no object's.
    pub first_edge: usize,
}

impl Regions {
    pub fn for_conversations() -> Self {
        let known = vec![Region { edges: Span::new(0, TRANSITIONS), path: [0; _] }];
        Self { known, reported: 1, first_edge: TRANSITIONS }
    }

    /// Takes in regions that the runtime has added, and undoes anything else.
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

    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn edges(&self) -> usize {
        self.known.iter().map(|region| region.edges.len as usize).sum::<usize>() - self.first_edge
    }

    /// The objects that have been loaded since this was last asked.
    pub fn take_new_paths(&mut self) -> impl Iterator<Item = PathBuf> {
        let new = &self.known[std::mem::replace(&mut self.reported, self.known.len())..];
        new.iter()
            .map(|region| OsStr::from_bytes(region.path.split(|&byte| byte == 0).next().unwrap_or_default()).into())
    }
}
