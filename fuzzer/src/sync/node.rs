//! The protocol by which one node syncs with the store, in rounds.
//!
//! Each node uploads what it finds as packs. If every node read every pack, the number of requests would grow with the
//! square of the number of nodes. So in each round a node reads all of one leader's new packs, and only a few packs of
//! other nodes. The leader reads every pack, uploads what was new to it, and deletes the packs that it has read. From
//! time to time it also uploads a *base*, which is a pack with everything that it has.
//!
//! Each node works out the leader from the heartbeats, without a vote. Two leaders at once only cost extra requests,
//! because a leader deletes nothing that its own packs do not cover.

use super::heartbeat::{self, Heartbeat};
use super::{Pack, PackName, Remote};
use crate::model::{Fault, content_name};
use anyhow::Result;
use rand::seq::SliceRandom;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

/// In one round, a node reads at most this many packs from nodes that are not leaders.
const PEER_PACKS_PER_ROUND: usize = 8;
const MAX_ROUND_BYTES: u64 = 256 << 20;
const ITEMS_PER_PACK: usize = 16_384;
/// When a leader has this many packs, it writes a new base and deletes them, except the last few for nodes that lag.
const PACKS_PER_BASE: usize = 32;
const MAX_KNOWN: usize = 1 << 22;

/// A reference to something that the host has and the node should upload.
#[derive(Clone, PartialEq)]
pub enum Item {
    Case(String, Vec<Fault>),
    /// A finding's id and its revision.
    Finding(String, String),
}

/// What a node needs from the campaign that it runs in.
pub trait Host {
    /// The items that the campaign has saved since the last call, whichever node found them.
    fn news(&mut self) -> Vec<Item>;
    fn everything(&mut self) -> Result<Vec<Item>>;
    /// Removes items from the end of `items` and reads them into a pack, until the pack has about `bytes`.
    fn load(&mut self, items: &mut Vec<Item>, bytes: u64) -> Pack;
    /// Gives the campaign a downloaded pack. Returns the findings that the campaign adopted from it.
    fn take_in(&mut self, pack: Pack, is_same_build: bool) -> Result<Vec<Item>>;
    /// Whether the campaign has run every input that it was given.
    fn is_idle(&self) -> bool;
    fn heartbeat(&mut self) -> Heartbeat;
    fn complain(&mut self, note: String);
}

pub struct Node {
    pub remote: Remote,
    pub name: String,
    build: String,
    rounds: u64,
    /// The number of the last pack that this node uploaded.
    number: u64,
    /// The number of nodes that are alive, whatever their build.
    pub farm_size: usize,
    pub is_leader: bool,
    /// Whether this node has uploaded a base since it last became the leader.
    has_base: bool,
    has_caught_up: bool,
    outbox: Vec<Item>,
    /// The hashes of the items that the store is known to have.
    known: FxHashSet<u64>,
    /// The packs in the store that this node has dealt with, each with whether it could be decoded.
    seen: BTreeMap<PackName, bool>,
    /// For each node that has a base, the pack number up to which this node has read everything.
    through: BTreeMap<String, u64>,
    /// The packs whose inputs the host had finished running by the previous round. Whatever the host kept of them is
    /// uploaded in this round, after which a leader can delete them.
    settled: BTreeSet<PackName>,
    pub sent: u64,
    pub received: u64,
}

impl Item {
    fn key(&self) -> u64 {
        match self {
            Self::Case(name, faults) => FxBuildHasher.hash_one((name, serde_json::to_string(faults).ok())),
            Self::Finding(_, revision) => FxBuildHasher.hash_one(revision),
        }
    }
}

impl Node {
    /// `name` has to be one that the store has never seen, and must not contain a dot.
    pub fn new(remote: Remote, name: String, build: String, host: &mut impl Host) -> Result<Self> {
        let (known, seen, through, settled) = Default::default();
        let outbox = host.everything()?;
        Ok(Self {
            remote,
            name,
            build,
            rounds: 0,
            number: 0,
            farm_size: 1,
            is_leader: false,
            has_base: false,
            has_caught_up: false,
            outbox,
            known,
            seen,
            through,
            settled,
            sent: 0,
            received: 0,
        })
    }

    /// Syncs with the store once. An error loses nothing, because the next round does whatever is left.
    pub fn round(&mut self, host: &mut impl Host) -> Result<()> {
        let is_idle = host.is_idle();
        let mut listed = Vec::from_iter(
            self.remote.list("packs")?.into_iter().filter_map(|pack| Some((PackName::parse(&pack.name)?, pack.len))),
        );
        listed.sort();
        self.seen.retain(|name, _| listed.binary_search_by(|(other, _)| other.cmp(name)).is_ok());
        // The second round sends a heartbeat too, because a new node's statistics change quickly.
        if self.rounds.is_multiple_of(heartbeat::ROUNDS) || self.rounds == 1 {
            self.elect_leader(host, &listed)?;
        }
        self.rounds += 1;
        let is_done = |(name, was_read): &(&PackName, &bool)| {
            is_idle && **was_read && name.build == self.build && name.node != self.name
        };
        let settled = self.seen.iter().filter(is_done).map(|(name, _)| name.clone()).collect();
        let covered = std::mem::replace(&mut self.settled, settled);
        // While the host is still running earlier downloads, more of them would only pile up.
        if is_idle || !self.has_caught_up {
            self.read(host, &listed)?;
        }
        self.publish(host)?;
        if self.is_leader && self.outbox.is_empty() {
            self.lead(host, &listed, covered)?;
        }
        Ok(())
    }

    /// Uploads everything that is left, and records in the store that this node has ended.
    pub fn leave(&mut self, host: &mut impl Host) -> Result<()> {
        self.publish(host)?;
        while !self.outbox.is_empty() {
            self.publish(host)?;
        }
        self.remote.put(&format!("ended/{}", self.heartbeat_name()), heartbeat::seal(&host.heartbeat())?)?;
        self.remote.delete_all(&[format!("nodes/{}", self.heartbeat_name())])
    }

    fn heartbeat_name(&self) -> String {
        format!("{}.{}", self.build, self.name)
    }

    /// Uploads a heartbeat and works out whether this node leads. Among the live nodes with the same build, a node that
    /// has a base is preferred, and then the first by name.
    fn elect_leader(&mut self, host: &mut impl Host, packs: &[(PackName, u64)]) -> Result<()> {
        self.remote.put(&format!("nodes/{}", self.heartbeat_name()), heartbeat::seal(&host.heartbeat())?)?;
        let mut nodes = self.remote.list("nodes")?;
        let Some(now) = nodes.iter().find(|node| node.name == self.heartbeat_name()).map(|own| own.modified) else {
            return Ok(());
        };
        // The silence that is allowed depends on the number of nodes, so silent nodes are removed until that number
        // settles.
        while let count = nodes.len()
            && nodes.extract_if(.., |node| !Heartbeat::is_recent(node, now, count)).count() > 0
        {}
        let bases = BTreeSet::from_iter(packs.iter().filter(|(name, _)| name.is_base).map(|(name, _)| &*name.node));
        let rivals = nodes.iter().filter_map(|node| node.name.strip_prefix(&self.build)?.strip_prefix('.'));
        self.is_leader = rivals.min_by_key(|name| (!bases.contains(name), *name)) == Some(&self.name);
        (self.farm_size, self.has_base) = (nodes.len(), self.has_base && self.is_leader);
        Ok(())
    }

    /// Chooses which of one leader's packs to read, in order. These are the packs that follow on from what has been
    /// read, or the latest base if there is a gap.
    fn needed_of<'a>(&mut self, run: &'a [(PackName, u64)]) -> Vec<&'a (PackName, u64)> {
        let (mut through, mut needed) = (self.through.get(&run[0].0.node).copied().unwrap_or(0), Vec::new());
        loop {
            let is_usable = |(name, _): &&(PackName, u64)| self.seen.get(name) != Some(&false);
            let next = run
                .iter()
                .filter(is_usable)
                .find(|(name, _)| !name.is_base && name.number == through + 1 && through > 0);
            let base = || run.iter().filter(is_usable).rfind(|(name, _)| name.is_base && name.number > through);
            let Some(pack) =
                next.or_else(base).or_else(|| run.iter().filter(is_usable).find(|(name, _)| name.number > through))
            else {
                break;
            };
            through = pack.0.number;
            needed.push(pack);
        }
        // Packs that an earlier base or pack has covered count as read.
        let done = self.through.get(&run[0].0.node).copied().unwrap_or(0);
        run.iter()
            .filter(|(name, _)| name.number <= done)
            .for_each(|(name, _)| _ = self.seen.entry(name.clone()).or_insert(true));
        needed
    }

    fn read(&mut self, host: &mut impl Host, listed: &[(PackName, u64)]) -> Result<()> {
        let (mut wanted, mut others, mut leaders) = (Vec::new(), Vec::new(), BTreeSet::new());
        for run in listed.chunk_by(|a, b| a.0.node == b.0.node) {
            match run.iter().any(|(name, _)| name.is_base) {
                _ if run[0].0.node == self.name => {}
                true => {
                    leaders.insert(&run[0].0.node);
                    wanted.extend(self.needed_of(run));
                }
                false => others.extend(run.iter().filter(|(name, _)| !self.seen.contains_key(name))),
            }
        }
        self.through.retain(|node, _| leaders.contains(node));
        others.shuffle(&mut rand::rng());
        // Packs of this build come first. Packs of another build may have no leader any more, so they are read a few at
        // a time.
        others.sort_by_key(|(name, _)| name.build != self.build);
        let own_build = others.iter().filter(|(name, _)| name.build == self.build).count();
        wanted.extend(others.into_iter().take(PEER_PACKS_PER_ROUND + if self.is_leader { own_build } else { 0 }));
        let mut bytes = 0;
        let fitting = wanted
            .iter()
            .take_while(|(_, len)| {
                bytes += len;
                bytes - len < MAX_ROUND_BYTES
            })
            .count();
        let contents =
            self.remote.get_all(&Vec::from_iter(wanted[..fitting].iter().map(|(name, _)| name.to_string())))?;
        let mut has_gap = BTreeSet::new();
        for ((name, _), bytes) in wanted.iter().zip(contents) {
            // A pack that has been deleted since the listing is covered by one of a leader's packs.
            let Some(bytes) = bytes else {
                has_gap.insert(&name.node);
                continue;
            };
            let pack = Pack::decode(&bytes, &name.hash)
                .inspect_err(|error| host.complain(format!("{name} in the store is skipped: {error}")));
            let was_read = pack.is_ok();
            if let Ok(pack) = pack {
                self.received += pack.len() as u64;
                let cases = Vec::from_iter(
                    pack.cases.iter().map(|case| Item::Case(content_name(&case.input), case.faults.clone())),
                );
                let findings = host.take_in(pack, name.build == self.build)?;
                self.known.extend(cases.iter().chain(&findings).filter(|_| name.build == self.build).map(Item::key));
                if leaders.contains(&name.node) && !has_gap.contains(&name.node) {
                    self.through.insert(name.node.clone(), name.number);
                }
            }
            self.seen.insert(name.clone(), was_read);
        }
        self.has_caught_up = true;
        Ok(())
    }

    fn put(&mut self, pack: Pack, number: u64, is_base: bool) -> Result<()> {
        let (count, bytes) = (pack.len() as u64, pack.encode()?);
        let name = PackName {
            build: self.build.clone(),
            node: self.name.clone(),
            number,
            is_base,
            hash: content_name(&bytes),
        };
        // An upload that fails may still have arrived, so its number is never used again.
        self.number = number;
        self.remote.put(&name.to_string(), bytes)?;
        self.sent += if is_base { 0 } else { count };
        Ok(())
    }

    /// Uploads one pack of new items. A leader also uploads the items that it has kept from other nodes' packs.
    fn publish(&mut self, host: &mut impl Host) -> Result<()> {
        self.outbox.extend(host.news());
        if self.known.len() > MAX_KNOWN {
            self.known.clear();
        }
        let mut keys = FxHashSet::default();
        self.outbox.retain(|item| (self.has_base || !self.known.contains(&item.key())) && keys.insert(item.key()));
        let mut items = self.outbox[self.outbox.len().saturating_sub(ITEMS_PER_PACK)..].to_vec();
        let offered = items.len();
        let pack = host.load(&mut items, MAX_ROUND_BYTES / 4);
        if pack.len() > 0 {
            self.put(pack, self.number + 1, false)?;
        }
        let sent = self.outbox.drain(self.outbox.len() - (offered - items.len())..);
        self.known.extend(sent.map(|item| item.key()));
        Ok(())
    }

    /// The leader's extra work: it uploads a base when one is due, and deletes the packs that its own now cover.
    fn lead(&mut self, host: &mut impl Host, listed: &[(PackName, u64)], covered: BTreeSet<PackName>) -> Result<()> {
        let own = Vec::from_iter(listed.iter().map(|(name, _)| name).filter(|name| name.node == self.name));
        let mut spare = Vec::from_iter(covered.iter().filter(|name| self.seen.contains_key(name)));
        if !self.has_base || own.len() >= PACKS_PER_BASE {
            let mut all = host.everything()?;
            let pack = host.load(&mut all, super::remote::MAX_OBJECT / 2);
            if !all.is_empty() {
                host.complain("the corpus is over 512 MiB, so the store's packs are not compacted".into());
                return Ok(());
            }
            // A first base gets a new number, because it holds items from other nodes' packs and no node may take it as
            // already read.
            let number = self.number + u64::from(!self.has_base);
            self.put(pack, number, true)?;
            self.has_base = true;
            spare.extend(own.iter().filter(|name| {
                name.number < number && (name.is_base || name.number + PEER_PACKS_PER_ROUND as u64 <= number)
            }));
        }
        self.remote.delete_all(&Vec::from_iter(spare.iter().map(ToString::to_string)))
    }
}
