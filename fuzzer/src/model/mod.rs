//! The data types of a campaign, which every other layer shares.

mod assessment;
mod case;
mod endpoint;
mod evidence;
mod fault;
mod feed;
mod finding;
mod names;
mod progress;
mod recipe;
mod spec;
mod stress;
mod word;

pub use assessment::{Blocker, Coverage, Score, Share, Totals};
pub use case::{Case, CaseFile};
pub use endpoint::{Address, Endpoint};
pub use evidence::Evidence;
pub use fault::{Fault, FaultKind, FaultSettings, Remark, Stream, Verdict};
pub use feed::Feed;
pub use finding::{Diagnosis, Excerpt, Finding, Frame, Kind, Reproduction, Severity, Stack, State};
pub use names::{content_name, name_of, plain_name};
pub use progress::{FaultProgress, Mode, NodeProgress, NodeState, Progress, Replies};
pub use recipe::{CargoOptions, CargoRecipe, Recipe, SourceFile};
pub use spec::{BuildKind, Limits, Placed, Placement, TargetSpec, Variant};
pub use stress::{Crowd, Link, Load, Needs, PowerModel, ProcessFault, Stress, Trial};
pub use word::Word;
