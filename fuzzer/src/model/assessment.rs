//! The results of `squall coverage` and `squall mutants`, which the campaign keeps for `squall report`.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Share {
    pub covered: u64,
    pub count: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub functions: Share,
    pub lines: Share,
    pub regions: Share,
    pub branches: Share,
    pub mcdc: Share,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub build: String,
    pub inputs: usize,
    /// The number of inputs that crashed or hung.
    pub failing: usize,
    pub cases_with_faults: usize,
    pub totals: Totals,
    pub lines_only_through_faults: usize,
    pub blockers: Vec<Blocker>,
}

/// A branch that has only ever gone one way.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blocker {
    pub file: PathBuf,
    pub line: u32,
    pub function: String,
    pub source: String,
    /// The text of the branch's condition, and the value that it never had. Both are `None` if they are not known.
    pub condition: Option<String>,
    pub never: Option<bool>,
    pub hidden_lines: usize,
    pub hidden_functions: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Score {
    pub build: String,
    /// The source files that do not compile with their mutants in them.
    pub files_left_out: Vec<PathBuf>,
    /// Whether the time ran out before every surviving mutant's code was compared with the original's.
    pub proofs_cut_short: bool,
    pub mutants: usize,
    /// The number of mutants that were tested, which is less than `mutants` for a sample. The counts below are of the
    /// tested mutants.
    pub tested: usize,
    pub killed_by_crash: usize,
    pub killed_by_hang: usize,
    pub killed_by_status: usize,
    pub killed_by_output: usize,
    pub survived: usize,
    pub unreached: usize,
    pub proved_equivalent: usize,
    pub marked_equivalent: usize,
}

impl Share {
    pub fn percent(self) -> Option<f64> {
        (self.count > 0).then(|| 100.0 * self.covered as f64 / self.count as f64)
    }
}

impl Totals {
    pub fn all(&self) -> [Share; 5] {
        [self.functions, self.lines, self.regions, self.branches, self.mcdc]
    }

    pub fn plus(&self, other: &Self) -> Self {
        let sum = |index: usize| {
            let (own, other) = (self.all()[index], other.all()[index]);
            Share { covered: own.covered + other.covered, count: own.count + other.count }
        };
        Self { functions: sum(0), lines: sum(1), regions: sum(2), branches: sum(3), mcdc: sum(4) }
    }
}

impl Score {
    /// The killed mutants as a share of all tested mutants that are not equivalent.
    pub fn share(&self) -> Share {
        let killed = self.killed_by_crash + self.killed_by_hang + self.killed_by_status + self.killed_by_output;
        Share { covered: killed as u64, count: (killed + self.survived + self.unreached) as u64 }
    }

    /// Wilson's 95% confidence interval for the score, in percent. `None` unless only a sample was tested.
    pub fn interval(&self) -> Option<[f64; 2]> {
        const Z: f64 = 1.96;
        let (share, count) =
            (self.share().percent().filter(|_| self.tested < self.mutants)? / 100.0, self.share().count as f64);
        let spread = Z * (share * (1.0 - share) / count + Z * Z / (4.0 * count * count)).sqrt();
        Some([-spread, spread].map(|spread| 100.0 * (share + Z * Z / (2.0 * count) + spread) / (1.0 + Z * Z / count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_wilsons_interval() {
        let score = Score {
            mutants: 1000,
            tested: 101,
            killed_by_crash: 80,
            survived: 15,
            unreached: 5,
            proved_equivalent: 1,
            ..Score::default()
        };
        assert_eq!(score.interval().map(|ends| ends.map(|end| (end * 10.0).round())), Some([711.0, 867.0]));
        assert_eq!(Score { mutants: 101, ..score }.interval(), None);
    }
}
