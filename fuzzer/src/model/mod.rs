//! The nouns of a campaign, as plain data.

mod assessment;
mod case;
mod endpoint;
mod evidence;
mod fault;
mod feed;
mod finding;
mod progress;
mod recipe;
mod spec;
mod stress;
mod word;

pub use assessment::{Blocker, Coverage, Score, Share, Totals};
pub use case::{Case, StoredCase};
pub use endpoint::{Address, Endpoint};
pub use evidence::Evidence;
pub use fault::{Fault, FaultKind, FaultSettings, Remark, Stream, Verdict};
pub use feed::Feed;
pub use finding::{Diagnosis, Excerpt, Finding, Frame, Kind, Reproduction, Severity, Stack, State};
pub use progress::{FaultProgress, Mode, NodeProgress, NodeState, Progress, Replies};
pub use recipe::{CargoOptions, CargoRecipe, Recipe, SourceFile};
pub use spec::{BuildKind, Limits, Placed, Placement, TargetSpec};
pub use stress::{Crowd, Link, Load, Needs, PowerModel, ProcessFault, Stress, Trial};
pub use word::Word;

use serde::{Deserialize, Serialize};

/// One of the two programs that each build gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    Fast,
    Twin,
}

/// The name of a file with these contents. libFuzzer uses the same, so corpora merge without duplicates.
pub fn content_name(contents: &[u8]) -> String {
    sha1_smol::Sha1::from(contents).hexdigest()
}

/// Reads a name that will be joined to a folder's path. A campaign may come from someone else.
pub fn plain_name<'a, D: serde::Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_plain { Ok(name) } else { Err(serde::de::Error::custom("a name has more than letters and digits")) }
}

/// How a unit variant is spelled in JSON, which is also how it is shown.
pub fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}
