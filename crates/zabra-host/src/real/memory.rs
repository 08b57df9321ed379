//! How much memory this process may use.

use rustix::process::{Resource, getrlimit};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The least of the machine's memory, the limit of the process's control group, and its own limits.
pub(super) fn allowed_bytes() -> u64 {
    let own = [Resource::Data, Resource::As].into_iter().filter_map(|resource| getrlimit(resource).current);
    own.chain(by_the_system()).min().unwrap_or(u64::MAX)
}

fn by_the_system() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let group = system.process(pid).and_then(Process::cgroup_limits);
    // sysinfo says 0 where it cannot tell.
    Some(group.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|&bytes| bytes > 0)
}
