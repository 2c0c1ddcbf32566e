//! Tests the sync protocol with real nodes, fake campaigns and a store in memory. Set `SQUALL_NODES=1000` to measure a
//! large farm.

use super::*;
use crate::model::Case;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const INPUT_BYTES: usize = 200;
const EDGES: f64 = 20_000.0;

/// Each fake input covers one edge, whose number is in the input's first bytes.
#[derive(Default)]
struct Campaign {
    edges: BTreeSet<u32>,
    corpus: std::collections::HashMap<String, Vec<u8>>,
    news: Vec<Item>,
    replayed: usize,
}

impl Campaign {
    fn run(&mut self, input: Vec<u8>) {
        if self.edges.insert(u32::from_le_bytes(*input.first_chunk().unwrap())) {
            let name = crate::model::content_name(&input);
            self.news.push(Item::Case(name.clone(), Vec::new()));
            self.corpus.insert(name, input);
        }
    }

    /// Edges with low numbers are so common that every node finds its own input for them. Edges with high numbers are
    /// rare.
    fn fuzz(&mut self, random: &mut StdRng, seconds: u64) {
        for _ in 0..4 * seconds {
            let edge = EDGES.powf(random.random::<f64>().powi(3)) as u32;
            if !self.edges.contains(&edge) {
                self.run(
                    edge.to_le_bytes()
                        .into_iter()
                        .chain(std::iter::repeat_with(|| random.random()))
                        .take(INPUT_BYTES)
                        .collect(),
                );
            }
        }
    }
}

impl Host for Campaign {
    fn news(&mut self) -> Vec<Item> {
        std::mem::take(&mut self.news)
    }

    fn everything(&mut self) -> anyhow::Result<Vec<Item>> {
        Ok(self.corpus.keys().map(|name| Item::Case(name.clone(), Vec::new())).collect())
    }

    fn load(&mut self, items: &mut Vec<Item>, _: u64) -> Pack {
        let case = |item| {
            if let Item::Case(name, faults) = item {
                Some(Case { faults, ..Case::of(&self.corpus[&name]) })
            } else {
                None
            }
        };
        Pack { cases: items.drain(..).filter_map(case).collect(), findings: Vec::new() }
    }

    fn take_in(&mut self, pack: Pack, _: bool) -> anyhow::Result<Vec<Item>> {
        self.replayed += pack.len();
        pack.cases.into_iter().for_each(|case| self.run(case.input));
        Ok(Vec::new())
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn heartbeat(&mut self) -> Heartbeat {
        Heartbeat::default()
    }

    fn complain(&mut self, note: String) {
        panic!("{note}");
    }
}

#[test]
fn nothing_is_lost_as_leaders_leave_and_each_nodes_work_is_bounded() {
    const ROUNDS: u64 = 60;
    let size = std::env::var("SQUALL_NODES").map_or(20, |size| size.parse().unwrap());
    let (store, mut random) =
        (Remote::of(String::new(), Arc::new(InMemory::new()), "farm".into()).unwrap(), StdRng::seed_from_u64(1));
    let mut names = 0..;
    let mut join = || {
        let mut campaign = Campaign::default();
        (
            Node::new(store.within("target"), format!("n{}", names.next().unwrap()), "b".into(), &mut campaign)
                .unwrap(),
            campaign,
        )
    };
    let (mut farm, mut found) = (Vec::from_iter((0..size).map(|_| join())), BTreeSet::<u32>::new());
    let mut busiest = 0;
    for round in 0..ROUNDS {
        for (node, campaign) in &mut farm {
            campaign.fuzz(&mut random, if round < ROUNDS - 10 { interval(size).as_secs() } else { 0 });
            node.round(campaign).unwrap();
            busiest = busiest.max(node.remote.traffic.requests.load(Relaxed));
        }
        if [7, 12].contains(&round) {
            let leader = farm.iter().position(|(node, _)| node.is_leader).unwrap();
            let (mut node, mut campaign) = std::mem::replace(&mut farm[leader], join());
            node.leave(&mut campaign).unwrap();
            found.extend(&campaign.edges);
        }
    }
    farm.iter().for_each(|(_, campaign)| found.extend(&campaign.edges));
    assert!(farm.iter().all(|(_, campaign)| campaign.edges == found));
    let (mut late, mut campaign) = join();
    late.round(&mut campaign).unwrap();
    let (first_requests, packs) =
        (late.remote.traffic.requests.load(Relaxed), late.remote.list("packs").unwrap().len());
    assert!(
        campaign.edges == found && campaign.replayed < found.len() * 11 / 10 && packs <= 33,
        "{} {packs}",
        campaign.replayed
    );

    let median = |figure: fn(&(Node, Campaign)) -> u64| {
        let mut all = Vec::from_iter(farm.iter().map(figure));
        *all.select_nth_unstable(size / 2).1
    };
    let requests = median(|(node, _)| node.remote.traffic.requests.load(Relaxed));
    assert!(requests < ROUNDS * 14, "{requests}");
    println!(
        "{size} nodes for {:?}, {} edges. The median node: {requests} requests, {} bytes, {} inputs replayed. The busiest: {busiest} requests. \
         A new node: {first_requests} requests, {} inputs",
        interval(size) * ROUNDS as u32,
        found.len(),
        median(|(node, _)| node.remote.traffic.bytes.load(Relaxed)),
        median(|(_, campaign)| campaign.replayed as u64),
        campaign.replayed
    );
}
