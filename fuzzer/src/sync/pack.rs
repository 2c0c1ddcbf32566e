//! A pack is the batch of cases and findings that a node uploads at one time. It never changes, and its name ends with
//! its hash.

use crate::model::{Case, Evidence, Fault, content_name};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Default, Clone)]
pub struct Pack {
    /// Corpus entries, which have an input and perhaps faults.
    pub cases: Vec<Case>,
    pub findings: Vec<SharedFinding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SharedFinding {
    pub evidence: Evidence,
    pub minimized: bool,
    pub first_seen: String,
}

/// A pack's first line, in JSON. The inputs follow it with nothing between them.
#[derive(Serialize, Deserialize)]
struct Header {
    cases: Vec<(usize, Vec<Fault>)>,
    findings: Vec<SharedFinding>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct PackName {
    pub build: String,
    pub node: String,
    /// A node numbers its packs from 1.
    pub number: u64,
    /// Whether the pack is a base. A base holds everything that its node had, and so replaces that node's packs up to
    /// this number.
    pub is_base: bool,
    pub hash: String,
}

impl std::fmt::Display for PackName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { build, node, number, is_base, hash } = self;
        write!(formatter, "packs/{build}.{node}.{number}.{}.{hash}", if *is_base { "base" } else { "more" })
    }
}

impl PackName {
    /// Parses a pack's name, given without the `packs/` folder.
    pub fn parse(name: &str) -> Option<Self> {
        let [build, node, number, kind @ ("base" | "more"), hash] = name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let number = number.parse::<u32>().ok()?.into();
        Some(Self { build: build.into(), node: node.into(), number, is_base: kind == "base", hash: hash.into() })
    }
}

impl Pack {
    pub fn len(&self) -> usize {
        self.cases.len() + self.findings.len()
    }

    pub fn encode(self) -> Result<Vec<u8>> {
        let cases = self.cases.iter().map(|case| (case.input.len(), case.faults.clone())).collect();
        let mut bytes = serde_json::to_vec(&Header { cases, findings: self.findings })?;
        bytes.push(b'\n');
        self.cases.iter().for_each(|case| bytes.extend(&case.input));
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8], hash: &str) -> Result<Self> {
        ensure!(content_name(bytes) == hash, "it does not match its hash");
        let (line, rest) = bytes.split_at(memchr::memchr(b'\n', bytes).context("it has no header")?);
        let (Header { cases, findings }, mut rest) = (serde_json::from_slice(line)?, &rest[1..]);
        let case = |(len, faults)| Ok(Case { faults, ..Case::of(rest.split_off(..len).context("it is cut short")?) });
        Ok(Self { cases: cases.into_iter().map(case).collect::<Result<_>>()?, findings })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::sys::seeded())]

        #[test]
        fn a_pack_comes_back_whole_or_not_at_all(inputs: Vec<Vec<u8>>, at: prop::sample::Index, change in 1..=255u8) {
            let pack = Pack { cases: inputs.iter().map(|input| Case::of(input)).collect(), findings: Vec::new() };
            let mut bytes = pack.clone().encode().unwrap();
            let (hash, at) = (content_name(&bytes), at.index(bytes.len()));
            prop_assert_eq!(Pack::decode(&bytes, &hash).unwrap().cases, pack.cases);
            bytes[at] ^= change;
            prop_assert!(Pack::decode(&bytes, &hash).is_err());
            // The decoder also has to cope with a changed pack whose name was changed to match.
            let held = Pack::decode(&bytes, &content_name(&bytes)).map_or(0, |pack| pack.cases.iter().map(|case| case.input.len()).sum());
            prop_assert!(held < bytes.len());
        }
    }
}
