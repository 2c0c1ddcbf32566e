//! A unit is what the fast variant's object file carries: the twin's object, and the command that compiled both.
//!
//! The linker joins these sections end to end, so a program has the units of exactly the objects that went into it.

use anyhow::{Context, Result};

pub const SECTION: &str = ".squall.units";
const MAGIC: &[u8; 8] = b"squall\0\x01";

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Unit<'a> {
    /// A [`Recipe`](crate::model::Recipe) as JSON.
    pub recipe: &'a [u8],
    pub twin: &'a [u8],
}

impl<'a> Unit<'a> {
    pub fn encode(self) -> Vec<u8> {
        let [recipe_len, twin_len] = [self.recipe, self.twin].map(|part| (part.len() as u64).to_le_bytes());
        [MAGIC, &recipe_len[..], self.recipe, &twin_len, self.twin].concat()
    }

    pub fn decode_all(mut section: &'a [u8]) -> Result<Vec<Self>> {
        fn part<'a>(section: &mut &'a [u8]) -> Option<&'a [u8]> {
            let len = u64::from_le_bytes(section.split_off(..8)?.try_into().ok()?);
            section.split_off(..len as usize)
        }
        let mut units = Vec::new();
        while !section.is_empty() {
            let mut next = || {
                section = section.strip_prefix(MAGIC)?;
                Some(Self { recipe: part(&mut section)?, twin: part(&mut section)? })
            };
            units.push(
                next().context("an object is damaged, or comes from another version of Squall: rebuild from clean")?,
            );
        }
        Ok(units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn joined_units_come_apart_and_a_cut_is_an_error(parts: Vec<(Vec<u8>, Vec<u8>)>) {
            let units: Vec<_> = parts.iter().map(|(recipe, twin)| Unit { recipe, twin }).collect();
            let section: Vec<u8> = units.iter().flat_map(|unit| unit.encode()).collect();
            prop_assert_eq!(Unit::decode_all(&section).unwrap(), units);
            prop_assert!(section.is_empty() || Unit::decode_all(&section[..section.len() - 1]).is_err());
        }
    }
}
