//! The places from which one variant has made calls that can fail. Tells the runtime the context of each.

use super::Launch;
use crate::abi::faults::{self, Function, MAX_SITES, SPARED};
use crate::fault::{self, Place, Scope};
use crate::model::{Fault, Variant};
use crate::sys::shared::append;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The target's own frames in a site. The fast variant reads them at every call, and the twin mostly for findings.
const FAST_DEPTH: u32 = 8;
const TWIN_DEPTH: u32 = 24;
const WHOLE_DEPTH: u32 = 64;

struct Site {
    context: u64,
    function: Function,
    /// Each an index into the objects, and an offset in that one.
    addresses: Box<[(u32, u32)]>,
}

pub struct Sites {
    launch: Arc<Launch>,
    variant: Variant,
    harness_stands_alone: Option<bool>,
    objects: Vec<PathBuf>,
    sites: FxHashMap<u64, Site>,
    /// The first site of each context.
    contexts: FxHashMap<u64, u64>,
}

impl Sites {
    pub(super) fn new(launch: Arc<Launch>, variant: Variant) -> Self {
        let (objects, sites, contexts) = Default::default();
        Self { launch, variant, harness_stands_alone: None, objects, sites, contexts }
    }

    /// Sets what the runtime reads, in case it has written over it.
    pub(super) fn prepare(launch: &Launch, variant: Variant, memory: &faults::Memory) {
        let settings = &launch.spec.faults;
        let depth = match variant {
            _ if (Scope { settings, harness_stands_alone: false }).needs_whole_stacks() => WHOLE_DEPTH,
            Variant::Fast => FAST_DEPTH,
            Variant::Twin => TWIN_DEPTH,
        };
        memory.depth.store(depth, Relaxed);
        memory.memory_budget.store(settings.memory_budget.unwrap_or(0), Relaxed);
        memory.disk_budget.store(settings.disk_budget.unwrap_or(0), Relaxed);
    }

    /// Answers the runtime's questions.
    pub(super) fn learn(&mut self, memory: &faults::Memory) {
        let mut log = Vec::new();
        append(&memory.site_log, 0..memory.site_log_len.swap(0, Relaxed) as usize, &mut log);
        // A target with more sites than this forgets those that no context needs, and is asked about them again.
        if self.sites.len() > MAX_SITES / 2 + self.contexts.len() {
            self.sites.retain(|hash, site| self.contexts.get(&site.context) == Some(hash));
            memory.sites.write(0, &vec![[0; 2]; MAX_SITES]);
        }
        let fields: Vec<_> = log.split(|&byte| byte == 0).collect();
        for record in fields.chunk_by(|_, next| !next.starts_with(b"#")) {
            let Some((hash, mut site)) = self.parse(record) else { continue };
            let (place, build) = (self.place_of(&site), &self.launch.build);
            let harness_stands_alone = *self.harness_stands_alone.get_or_insert_with(|| build.has_several_sources());
            if (Scope { settings: &self.launch.spec.faults, harness_stands_alone }).admits(&place) {
                site.context = fault::context_id(site.function.name(), &place.context());
                self.contexts.entry(site.context).or_insert(hash);
            }
            publish(memory, [hash, site.context]);
            self.sites.insert(hash, site);
        }
    }

    fn parse(&mut self, record: &[&[u8]]) -> Option<(u64, Site)> {
        fn split(field: &[u8]) -> Option<(u64, &[u8])> {
            let (number, rest) = field.split_at(memchr::memchr(b' ', field)?);
            Some((u64::from_str_radix(str::from_utf8(number).ok()?, 16).ok()?, &rest[1..]))
        }
        let (hash, function) = split(record[0].strip_prefix(b"#")?)?;
        let function = *Function::ALL.get(usize::from_str_radix(str::from_utf8(function).ok()?, 16).ok()?)?;
        let address = |(offset, path): (u64, &[u8])| {
            let path = OsStr::from_bytes(path);
            let index = self.objects.iter().position(|known| known.as_os_str() == path).unwrap_or_else(|| {
                self.objects.push(path.into());
                self.objects.len() - 1
            });
            (index as u32, offset as u32)
        };
        Some((
            hash,
            Site {
                context: SPARED,
                function,
                addresses: record[1..].iter().copied().filter_map(split).map(address).collect(),
            },
        ))
    }

    fn place_of(&self, site: &Site) -> Place {
        let mut symbolizer = self.launch.build.symbolizer();
        let resolve =
            |&(object, offset): &(u32, u32)| symbolizer.resolve_entry(&self.objects[object as usize], offset.into());
        Place::new(site.function, site.addresses.iter().flat_map(resolve).collect())
    }

    /// Where a fault has fired, or where one that is only planned would. None if that is no place for a fault.
    pub fn place(&self, fault: &faults::Fault) -> Option<Place> {
        let site = self.sites.get(&fault.site).or_else(|| self.sites.get(self.contexts.get(&fault.context)?))?;
        (site.context != SPARED).then(|| self.place_of(site))
    }

    pub fn describe(&self, fault: &faults::Fault) -> Option<Fault> {
        fault::decode(fault, &self.place(fault)?, self.variant)
    }

    /// Each site with its context.
    pub fn all(&self) -> Vec<[u64; 2]> {
        self.sites.iter().map(|(&hash, site)| [hash, site.context]).collect()
    }
}

pub(super) fn publish(memory: &faults::Memory, entry: [u64; 2]) {
    memory.find_site(entry[0]).into_iter().for_each(|(place, _)| memory.sites.set(place, entry));
}
