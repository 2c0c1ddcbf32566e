//! Divides the cores among several targets, in favour of the targets that still find new edges.

use std::time::Duration;

/// The cores are allocated again after this long.
pub(super) const SLICE: Duration = Duration::from_millis(500);
/// A target's weight halves once it has used this many core-seconds without finding a new edge.
const HALF: f64 = 1.0;

pub(super) struct CoreAllocator {
    cores: usize,
    /// For each target: the core slices that it is owed, its number of edges, and the core-seconds that it has used
    /// since that number last grew.
    accounts: Vec<(f64, usize, f64)>,
}

impl CoreAllocator {
    pub fn new(cores: usize, targets: usize) -> Self {
        Self { cores, accounts: vec![Default::default(); targets] }
    }

    /// Returns each target's number of cores for the next slice, given its number of edges. No weight reaches zero, so
    /// every target runs again in the end.
    pub fn allocate(&mut self, edges: impl Iterator<Item = usize>) -> Vec<usize> {
        for ((_, known, quiet), edges) in
            self.accounts.iter_mut().zip(edges).filter(|((_, known, _), edges)| edges > known)
        {
            (*known, *quiet) = (edges, 0.0);
        }
        let weight = |quiet: f64| 1.0 / (1.0 + quiet / HALF);
        let total: f64 = self.accounts.iter().map(|(.., quiet)| weight(*quiet)).sum();
        self.accounts.iter_mut().for_each(|(owed, _, quiet)| *owed += self.cores as f64 * weight(*quiet) / total);
        let mut allocated = vec![0; self.accounts.len()];
        for _ in 0..self.cores {
            if let Some((index, (owed, _, quiet))) =
                self.accounts.iter_mut().enumerate().max_by(|(_, a), (_, b)| a.0.total_cmp(&b.0))
            {
                (*owed, *quiet, allocated[index]) = (*owed - 1.0, *quiet + SLICE.as_secs_f64(), allocated[index] + 1);
            }
        }
        allocated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_follow_progress_and_come_back() {
        let mut allocator = CoreAllocator::new(2, 3);
        let mut play = |lively: usize, from: usize| {
            let allocated = Vec::from_iter(
                (from..from + 400)
                    .map(|slice| allocator.allocate((0..3).map(|target| if target == lively { slice } else { 0 }))),
            );
            assert!(allocated.iter().all(|cores| cores.iter().sum::<usize>() == 2));
            [0, 1, 2].map(|target| allocated.iter().map(|cores| cores[target]).sum::<usize>())
        };
        assert!(matches!(play(0, 1), [(650..), (10..), (10..)]));
        assert!(matches!(play(2, 1), [(1..), (1..), (650..)]));
    }
}
