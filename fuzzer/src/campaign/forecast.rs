//! Estimates whether more fuzzing is worthwhile, from how a target's edges and findings have grown.

use crate::model::Progress;

/// No advice is given until the target has been fuzzed for this long.
const SHORTEST_SECONDS: f64 = 60.0;

#[derive(PartialEq, Debug)]
pub enum Advice {
    TooEarly,
    GoOn,
    /// The target still finds new edges, but only a few.
    Slowing,
    Stop,
}

pub struct Forecast {
    pub advice: Advice,
    /// The edges and findings that were new in the second half of the time.
    pub new_edges: usize,
    pub new_findings: usize,
    /// The new edges to expect from fuzzing for as long again, if the gain from each doubling of the time keeps
    /// shrinking by the same factor.
    pub estimate: usize,
}

/// `history` has the oldest record first.
pub fn forecast(history: &[Progress]) -> Forecast {
    let last = history.last().cloned().unwrap_or_default();
    let at = |share: f64| {
        history.iter().find(|record| record.elapsed_seconds >= last.elapsed_seconds * share).unwrap_or(&last)
    };
    let (new_edges, earlier) = (last.edges.saturating_sub(at(0.5).edges), at(0.5).edges.saturating_sub(at(0.25).edges));
    let new_findings = last.findings_so_far.saturating_sub(at(0.5).findings_so_far);
    let advice = match new_edges {
        _ if last.elapsed_seconds < SHORTEST_SECONDS => Advice::TooEarly,
        _ if new_findings > 0 || new_edges * 100 > last.edges => Advice::GoOn,
        0 => Advice::Stop,
        _ => Advice::Slowing,
    };
    Forecast { advice, new_edges, new_findings, estimate: new_edges * new_edges / earlier.max(new_edges).max(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_follows_the_second_half() {
        let of = |edges: [usize; 3], findings| {
            let record = |index: usize| Progress {
                elapsed_seconds: f64::from(100 << index),
                edges: edges[index],
                findings_so_far: index / 2 * findings,
                ..Progress::default()
            };
            let forecast = forecast(&[0, 1, 2].map(record));
            (forecast.advice, forecast.estimate)
        };
        assert_eq!(of([800, 1000, 1100], 0), (Advice::GoOn, 50));
        assert_eq!(of([800, 1000, 1002], 0), (Advice::Slowing, 0));
        assert_eq!([0, 1].map(|findings| of([800, 1000, 1000], findings).0), [Advice::Stop, Advice::GoOn]);
        assert_eq!(forecast(&[]).advice, Advice::TooEarly);
    }
}
