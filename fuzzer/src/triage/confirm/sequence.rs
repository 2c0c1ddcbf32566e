//! Shortens the list of earlier inputs that a crash needs.

use anyhow::Result;

/// These bound the work when a crash needs most of a long history.
const MAX_TESTS: usize = 3000;
const MAX_RUNS: usize = 4_000_000;

/// Removes items for as long as `still_fails` holds. It has to hold for the whole list.
pub fn shorten<T: Copy>(mut items: Vec<T>, mut still_fails: impl FnMut(&[T]) -> Result<bool>) -> Result<Vec<T>> {
    let (mut tests, mut runs) = (0, 0);
    let mut chunk = items.len().next_power_of_two();
    while chunk > 1 {
        chunk /= 2;
        let mut start = 0;
        while start < items.len() && tests < MAX_TESTS && runs < MAX_RUNS {
            let rest = [&items[..start], &items[(start + chunk).min(items.len())..]].concat();
            (tests, runs) = (tests + 1, runs + rest.len());
            if still_fails(&rest)? {
                items = rest;
            } else {
                start += chunk;
            }
        }
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn keeps_exactly_what_is_needed(needed in prop::collection::btree_set(0..2000usize, 1..5)) {
            let shortest = shorten((0..2000).collect(), |items| Ok(needed.iter().all(|item| items.contains(item)))).unwrap();
            prop_assert_eq!(shortest, Vec::from_iter(needed));
        }
    }
}
