//! The values that a command varies, which combinations of them are run, and which of them a failure needs.

use super::covering::{self, Combination, completed};
use anyhow::{Context, Result, ensure};

const MAX_ROWS: usize = 10_000;
/// The most combinations that a table may have to cover.
const MAX_COMBINATIONS: f64 = 2e6;

/// Each name with its value.
pub type Values = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Strategy {
    /// Every name's first value, and then each other value in turn.
    BaseChoice,
    /// Every combination of this many names' values.
    Wise(usize),
}

#[derive(Default)]
pub struct Configurations {
    factors: Vec<(String, Vec<String>)>,
    excluded: Vec<Combination>,
}

impl Configurations {
    /// Reads the values of `--vary`, such as `level=1,5,9`, and of `--exclude`, such as `level=9,threads=4`.
    pub fn read(varied: &[String], excluded: &[String]) -> Result<Self> {
        let mut all = Self::default();
        for text in varied {
            let is_name = |(name, _): &(&str, &str)| !name.trim().is_empty() && !name.contains(['{', '}', ',']);
            let (name, values) = text
                .split_once('=')
                .filter(is_name)
                .with_context(|| format!("--vary takes NAME=VALUE,VALUE, and not `{text}`"))?;
            let (name, mut distinct) = (name.trim().to_string(), Vec::<String>::new());
            ensure!(all.factors.iter().all(|(other, _)| *other != name), "--vary has {name} twice");
            for value in values.split(',').map(str::trim) {
                distinct.extend((!distinct.iter().any(|other| other == value)).then(|| value.into()));
            }
            all.factors.push((name, distinct));
        }
        for text in excluded {
            let find = |pair: &str| {
                let (name, value) = pair.split_once('=')?;
                let factor = all.factors.iter().position(|(other, _)| other == name.trim())?;
                Some((factor, all.factors[factor].1.iter().position(|other| other == value.trim())?))
            };
            let pair = |pair| {
                find(pair).with_context(|| format!("--exclude has `{pair}`, which is not a NAME=VALUE of any --vary"))
            };
            let combination = text.split(',').map(pair).collect::<Result<_>>()?;
            all.excluded.push(combination);
        }
        Ok(all)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.factors.iter().map(|(name, _)| &**name)
    }

    fn values(&self, row: &[usize]) -> Values {
        self.factors.iter().zip(row).map(|((name, values), &value)| (name.clone(), values[value].clone())).collect()
    }

    /// The configurations to run. With nothing to vary there is one, which has no values.
    pub fn rows(&self, strategy: Strategy) -> Result<Vec<Values>> {
        let sizes = Vec::from_iter(self.factors.iter().map(|(_, values)| values.len()));
        let base =
            completed(vec![None; sizes.len()], &sizes, &self.excluded).context("--exclude leaves no combination")?;
        let rows = match strategy {
            Strategy::BaseChoice => {
                let changes = (0..sizes.len()).flat_map(|factor| (0..sizes[factor]).map(move |value| (factor, value)));
                // If an exclusion forbids changing this value alone, other values change too.
                let changed = |(factor, value): (usize, usize)| {
                    let with = |others: &dyn Fn(usize) -> Option<usize>| {
                        (0..sizes.len()).map(|own| if own == factor { Some(value) } else { others(own) }).collect()
                    };
                    completed(with(&|own| Some(base[own])), &sizes, &self.excluded)
                        .or_else(|| completed(with(&|_| None), &sizes, &self.excluded))
                };
                [base.clone()]
                    .into_iter()
                    .chain(changes.filter(|&(factor, value)| base[factor] != value).filter_map(changed))
                    .collect()
            }
            Strategy::Wise(strength) => {
                let strength = strength.min(sizes.len());
                let mut sorted = sizes.clone();
                sorted.sort();
                let least: f64 = sorted.iter().rev().take(strength).map(|&size| size as f64).product();
                let groups: f64 =
                    (0..strength).map(|taken| (sizes.len() - taken) as f64 / (taken + 1) as f64).product();
                ensure!(
                    least <= MAX_ROWS as f64 && least * groups <= MAX_COMBINATIONS,
                    "that is more than 10,000 configurations, or 2,000,000 combinations to cover. Give fewer values, or a weaker --combine"
                );
                let mut rows = covering::cover(&sizes, strength, &self.excluded);
                rows.sort();
                rows
            }
        };
        Ok(rows.iter().map(|row| self.values(row)).collect())
    }

    /// Finds the values that a failure needs, by changing one value at a time. Returns each name for which some other
    /// value passes, with its values that fail.
    pub fn narrow(
        &self,
        failing: &Values,
        mut fails: impl FnMut(Values) -> Result<bool>,
    ) -> Result<crate::model::Needs> {
        let place = |((_, values), (_, value)): (&(String, Vec<String>), &(String, String))| {
            values.iter().position(|other| other == value)
        };
        let (row, mut needs) = (Vec::from_iter(self.factors.iter().zip(failing).map(place)), Vec::new());
        for (factor, (name, values)) in self.factors.iter().enumerate() {
            let (mut failing, mut matters) = (Vec::new(), false);
            for (index, value) in values.iter().enumerate() {
                let mut other = row.clone();
                other[factor] = Some(index);
                if !covering::is_allowed(&other, &self.excluded) {
                    continue;
                }
                match other == row || fails(self.values(&Vec::from_iter(other.into_iter().flatten())))? {
                    true => failing.push(value.clone()),
                    false => matters = true,
                }
            }
            needs.extend(matters.then(|| (name.clone(), failing)));
        }
        Ok(needs)
    }
}
