//! How much memory there is to spend.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The bytes that this process could still allocate without swapping, within its container's limit and `ulimit -v`.
/// Where the system does not say, it is `u64::MAX`.
pub fn available_memory() -> u64 {
    // This fails only on a system that sysinfo does not know.
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let Ok(id) = sysinfo::get_current_pid() else { return system.available_memory() };
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, memory);
    let Some(process) = system.process(id) else { return system.available_memory() };
    // A cgroup's own figure for free memory counts the page cache as used, and a download fills that.
    let in_cgroup = process.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let in_address_space = address_space_limit().map(|limit| limit.saturating_sub(process.virtual_memory()));
    in_cgroup.into_iter().chain(in_address_space).fold(system.available_memory(), u64::min)
}

#[cfg(target_os = "linux")]
fn address_space_limit() -> Option<u64> {
    rlimit::Resource::AS.get_soft().ok()
}

#[cfg(not(target_os = "linux"))]
fn address_space_limit() -> Option<u64> {
    None
}
