//! The cores and the open files that this process may use.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

/// How many cores this process can keep busy, given its affinity and any container's limit.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The cores that this thread may run on.
pub fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect()
}

/// Keeps this thread, and the processes that it starts from now on, to one core.
pub fn pin_to(core: usize) {
    let mut cores = CpuSet::new();
    let _ = cores.set(core).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cores));
}

/// Raises the limit on open files to suit the number of cores. Each worker holds several descriptors, and the usual soft
/// limit is only 1024.
pub fn allow_many_files() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(16 * usable_cores() as u64)), hard);
    }
}

/// Runs `work` with the limit on open files raised as far as it can go.
pub fn with_many_files<T>(work: impl FnOnce() -> T) -> T {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    let _ = limits.and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let result = work();
    let _ = limits.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
    result
}
