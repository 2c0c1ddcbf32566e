//! Fills shared memory for a target that runs one case in its own process and then exits, with no engine to talk to.

use super::protocol::flag;
use super::sites::{self, Sites};
use crate::abi::{self, Shared, batch, setup};
use crate::exec::{Batch, Launch};
use crate::model::{Case, Variant};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// `sites` are the call sites that the case's faults need, each with its context.
pub fn prepare_single_run(shared: &Shared, launch: &Arc<Launch>, variant: Variant, case: &Case, sites: &[[u64; 2]]) {
    let inputs = Batch::of_bound(case);
    Sites::new(launch.clone(), variant).send_settings(&shared.faults);
    sites.iter().for_each(|&site| sites::publish(&shared.faults, site));
    shared.faults.plans.write(0, &inputs.faults);
    shared.inputs.write(0, &inputs.bytes);
    shared.requests.write(0, &inputs.requests);
    let header = &shared.header;
    header.engine_version.store(abi::VERSION, Relaxed);
    header.setup.store(launch.setup() & !setup::FORK_EARLY | setup::ONCE, Relaxed);
    header.batch.store(batch::CAPTURE | batch::TIDY | flag(inputs.has_faults(), batch::FAULTS), Relaxed);
    header.end.store(inputs.len() as u32, Relaxed);
    header.memory_limit.store(u64::MAX, Relaxed);
}
