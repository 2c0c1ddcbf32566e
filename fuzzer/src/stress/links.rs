//! The named profiles of poor links.

use crate::model::Link;

pub fn profiles() -> Vec<Link> {
    let link = |name: &str, latency_ms, kilobits: u64| Link {
        name: name.into(),
        latency_ms,
        bandwidth: Some(kilobits * 125),
        ..Link::default()
    };
    vec![
        link("3g", 100, 750),
        link("2g", 400, 100),
        Link { outage_ms: Some((150, 2000)), ..link("tunnel", 100, 750) },
        Link { reset: Some(1), ..link("handover", 50, 4000) },
    ]
}
