//! What the kernel says of the machine's memory and of the process's limits.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use super::super::available::Available;
use super::super::available::cgroup::{Mount, field};
use super::super::machine_bytes;
use super::cgroup;

fn read(file: &str) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

pub fn physical() -> Available {
    static MOUNTS: LazyLock<Vec<Mount>> = LazyLock::new(|| Mount::all(&read("/proc/self/mountinfo")));
    let (total, (bytes, free_swap)) = (machine_bytes(), in_machine(&read("/proc/meminfo"), machine_bytes()));
    let in_cgroups = cgroup::left(&MOUNTS, &read("/proc/self/cgroup"), total, free_swap);
    Available { bytes, place: "in the machine's memory" }
        .min(Available { bytes: in_cgroups, place: "under the cgroup's memory limit" })
}

/// What is left, and the free swap. `MemAvailable` would be too strict: it takes ZFS's cache to be in use.
fn in_machine(meminfo: &str, total: u64) -> (u64, u64) {
    let bytes = |name| field(meminfo, name).unwrap_or(0).saturating_mul(1024);
    let (used, free_swap) = (bytes("AnonPages:") + bytes("Shmem:"), bytes("SwapFree:"));
    (total.saturating_sub(used.saturating_sub(free_swap)), free_swap)
}

pub fn under_rlimits() -> Available {
    let [address_space, data] = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    // Linux takes a soft limit of no data at all to mean the hard one.
    let data = if data == Some(0) { getrlimit(Resource::Data).maximum } else { data };
    if address_space.or(data).is_none() {
        return Available::UNLIMITED;
    }
    let statm = read("/proc/self/statm");
    let left = |limit: Option<u64>, column: usize, place| {
        let pages = statm.split(' ').nth(column).and_then(|pages| pages.parse().ok()).unwrap_or(0u64);
        let used = pages.saturating_mul(rustix::param::page_size() as u64);
        Available { bytes: limit.map_or(u64::MAX, |limit| limit.saturating_sub(used)), place }
    };
    left(address_space, 0, "under the process's limit of address space (`ulimit -v`)").min(left(
        data,
        5,
        "under the process's limit of data (`ulimit -d`)",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_cache_is_free_and_swap_makes_up_for_what_is_used() {
        let meminfo = |swap| {
            format!("MemFree: 1 kB\nCached: 70 kB\nSwapFree: {swap} kB\nAnonPages:   20 kB\nShmem: 9 kB\n")
        };
        let left = |swap| in_machine(&meminfo(swap), 100 << 10).0 >> 10;
        assert_eq!([left(0), left(10), left(500)], [71, 81, 100]);
        assert_eq!(in_machine("", 100), (100, 0));
    }
}
