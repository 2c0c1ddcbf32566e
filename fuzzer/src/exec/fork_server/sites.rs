//! The call sites at which one variant can be given a fault.
//!
//! A *site* is a call with its raw stack, which the runtime knows by a hash. Its *context* is the same call in terms of
//! the source, and so is the same in every build. The runtime logs each new site, and the engine replies with its context.

use crate::abi::faults::{self, Function, MAX_SITES, SPARED};
use crate::exec::Launch;
use crate::fault::{self, Place, Scope};
use crate::model::{Fault, Variant};
use crate::sys::shared::append;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How many of the target's own frames make up a site. The fast variant reads few, because it does so at every call. The
/// twin runs mostly for findings, which need more. A pattern that can match any frame needs the whole stack.
const FAST_DEPTH: u32 = 8;
const TWIN_DEPTH: u32 = 24;
const WHOLE_DEPTH: u32 = 64;

struct Site {
    context: u64,
    function: Function,
    /// The return addresses, each as an index into [`Sites::objects`] and an offset in that object.
    addresses: Box<[(u32, u32)]>,
}

pub struct Sites {
    launch: Arc<Launch>,
    variant: Variant,
    /// See [`Scope::harness_stands_alone`]. It is worked out when the first site is learned.
    harness_stands_alone: Option<bool>,
    objects: Vec<PathBuf>,
    sites: FxHashMap<u64, Site>,
    /// The hash of the first site that was seen in each context.
    contexts: FxHashMap<u64, u64>,
}

impl Sites {
    pub(super) fn new(launch: Arc<Launch>, variant: Variant) -> Self {
        let (objects, sites, contexts) = Default::default();
        Self { launch, variant, harness_stands_alone: None, objects, sites, contexts }
    }

    /// Writes the settings for faults. Each turn does so again, in case the target has written over them.
    pub(super) fn send_settings(&self, memory: &faults::Memory) {
        let settings = &self.launch.spec.faults;
        let depth = match self.variant {
            _ if (Scope { settings, harness_stands_alone: false }).needs_whole_stacks() => WHOLE_DEPTH,
            Variant::Fast => FAST_DEPTH,
            Variant::Twin => TWIN_DEPTH,
        };
        memory.depth.store(depth, Relaxed);
        memory.memory_budget.store(settings.memory_budget.unwrap_or(0), Relaxed);
        memory.disk_budget.store(settings.disk_budget.unwrap_or(0), Relaxed);
    }

    /// Reads the sites that the runtime has logged, and tells it the context of each.
    pub(super) fn learn(&mut self, memory: &faults::Memory) {
        let mut log = Vec::new();
        append(&memory.site_log, 0..memory.site_log_len.swap(0, Relaxed) as usize, &mut log);
        // When the table is half full, only the first site of each context is kept. The runtime logs the others again.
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

    /// A record is `#HASH FUNCTION`, and then `OFFSET PATH` for each frame. The numbers are hexadecimal.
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

    /// The place where a fault has fired, or where a planned fault would. Returns None if faults are not allowed there.
    pub fn place(&self, fault: &faults::Fault) -> Option<Place> {
        let site = self.sites.get(&fault.site).or_else(|| self.sites.get(self.contexts.get(&fault.context)?))?;
        (site.context != SPARED).then(|| self.place_of(site))
    }

    pub fn describe(&self, fault: &faults::Fault) -> Option<Fault> {
        fault::decode(fault, &self.place(fault)?, self.variant)
    }

    /// The hash of each site, with its context.
    pub fn all(&self) -> Vec<[u64; 2]> {
        self.sites.iter().map(|(&hash, site)| [hash, site.context]).collect()
    }
}

/// Enters a site's hash and context in the runtime's table.
pub(super) fn publish(memory: &faults::Memory, entry: [u64; 2]) {
    memory.find_site(entry[0]).into_iter().for_each(|(place, _)| memory.sites.set(place, entry));
}
