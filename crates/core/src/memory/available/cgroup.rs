//! The memory that is left in the process's cgroup and in those above it, in either version.

use std::fs;
use std::path::{Path, PathBuf};

/// A mounted hierarchy that may have the memory controller.
#[derive(Debug)]
pub struct Mount {
    is_v2: bool,
    /// The cgroup that is at `folder`. In a container it is often not the hierarchy's root.
    root: PathBuf,
    folder: PathBuf,
}

impl Mount {
    /// From the text of `/proc/self/mountinfo`.
    pub fn all(mountinfo: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let (mount, file_system) = line.split_once(" - ")?;
            let is_v2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => true,
                ["cgroup", _, options, ..] if has_memory(options) => false,
                _ => return None,
            };
            let mut paths =
                mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
            Some(Self { is_v2, root: paths.next()?.into(), folder: paths.next()?.into() })
        };
        mountinfo.lines().filter_map(parse).collect()
    }

    /// The process's own folder, by the text of `/proc/self/cgroup`.
    fn own_folder(&self, memberships: &str) -> Option<PathBuf> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_this = if self.is_v2 { controllers.is_empty() } else { has_memory(controllers) };
            // A process outside its namespace's root is shown by way of `..`, where no mount reaches.
            let below =
                Path::new(path).strip_prefix(&self.root).ok().filter(|below| !below.starts_with(".."))?;
            is_this.then(|| self.folder.join(below))
        })
    }
}

fn has_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

/// The number after `name`, in a text with one on each line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|&first| first == name).and_then(|_| words.next()?.parse().ok())
    })
}

/// The least that any of the process's cgroups has left. A limit above `machine_bytes` is none.
pub fn left(mounts: &[Mount], memberships: &str, machine_bytes: u64, free_swap: u64) -> u64 {
    let mut least = u64::MAX;
    for mount in mounts {
        let Some(own) = mount.own_folder(memberships) else { continue };
        for folder in own.ancestors().take_while(|folder| folder.starts_with(&mount.folder)) {
            let usage = match mount.is_v2 {
                true => Usage::of_v2(folder, machine_bytes),
                false => Usage::of_v1(folder, machine_bytes, folder == own),
            };
            least = usage.map_or(least, |usage| usage.left(free_swap).min(least));
        }
    }
    least
}

struct Usage {
    limit: u64,
    /// What the kernel cannot drop: anonymous memory, and the files of a tmpfs.
    used: u64,
    /// How much more the cgroup may swap out.
    swap: u64,
}

impl Usage {
    fn of_v2(folder: &Path, machine_bytes: u64) -> Option<Self> {
        let limit = number(folder, "memory.max").filter(|&limit| limit < machine_bytes)?;
        let (stat, swapped) = (stat(folder), number(folder, "memory.swap.current").unwrap_or(0));
        let swap = number(folder, "memory.swap.max").map_or(u64::MAX, |most| most.saturating_sub(swapped));
        Some(Self { limit, used: sum(&stat, ["anon", "shmem"]), swap })
    }

    /// Version 1 also tells the least limit above a cgroup, even of those that a container cannot see.
    fn of_v1(folder: &Path, machine_bytes: u64, is_own: bool) -> Option<Self> {
        let own_limit = number(folder, "memory.limit_in_bytes")?;
        let stat = (is_own || own_limit < machine_bytes).then(|| stat(folder))?;
        let limit = field(&stat, "hierarchical_memory_limit").map_or(own_limit, |above| above.min(own_limit));
        let swap = field(&stat, "hierarchical_memsw_limit")
            .map_or(u64::MAX, |both| both.saturating_sub(limit).saturating_sub(sum(&stat, ["total_swap"])));
        (limit < machine_bytes).then(|| Self { limit, used: sum(&stat, ["total_rss", "total_shmem"]), swap })
    }

    fn left(&self, free_swap: u64) -> u64 {
        self.limit.saturating_sub(self.used.saturating_sub(self.swap.min(free_swap)))
    }
}

/// `None` for "max" too.
fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

fn stat(folder: &Path) -> String {
    fs::read_to_string(folder.join("memory.stat")).unwrap_or_default()
}

fn sum<const N: usize>(stat: &str, names: [&str; N]) -> u64 {
    names.into_iter().filter_map(|name| field(stat, name)).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: u64 = 10_000;

    /// `kind` is the end of a line of `mountinfo`.
    fn left_in(kind: &str, root: &str, memberships: &str, free_swap: u64, files: &[(&str, &str)]) -> u64 {
        let folder = tempfile::Builder::new().prefix("a cgroup").tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join("mount").join(name);
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
        }
        let at = folder.path().join("mount").display().to_string().replace(' ', "\\040");
        let mountinfo =
            format!("1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 {root} {at} rw shared:4 - {kind}\n");
        left(&Mount::all(&mountinfo), memberships, MACHINE, free_swap)
    }

    #[test]
    fn version_2_takes_the_tightest_ancestor_and_does_not_count_the_page_cache() {
        let left = |memberships, files| left_in("cgroup2 cgroup2 rw", "/", memberships, 0, files);
        let files = [
            ("../memory.max", "1\n"),
            ("job/memory.max", "2000\n"),
            ("job/memory.current", "2000\n"),
            ("job/memory.stat", "anon_thp 7\nanon 500\nfile 1500\nshmem 100\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/task/memory.max", "1800\n"),
            ("job/step/task/memory.stat", "anon 200\nfile 1600\nshmem 0\n"),
        ];
        assert_eq!(left("0::/job/step/task\n", &files), 1400);
        assert_eq!(left("0::/job/step/task\n", &files[4..]), 1600);
        for elsewhere in ["0::/other\n", "0::/../mount/job\n", "3:cpu:/job\n", ""] {
            assert_eq!(left(elsewhere, &files), u64::MAX);
        }
    }

    #[test]
    fn version_1_is_found_in_a_container_and_knows_of_hidden_ancestors() {
        let left = |kind, above: u64| {
            let stat = format!(
                "rss 1\nhierarchical_memory_limit {above}\ntotal_cache 900\ntotal_rss 300\ntotal_shmem 50\n"
            );
            let files = [("memory.limit_in_bytes", "9223372036854771712\n"), ("memory.stat", &stat)];
            left_in(kind, "/docker/abc", "5:cpu:/\n4:blkio,memory:/docker/abc\n0::/\n", 0, &files)
        };
        assert_eq!(left("cgroup cgroup rw,blkio,memory", 1000), 650);
        assert_eq!(left("cgroup cgroup rw,blkio,memory", MACHINE + 1), u64::MAX);
        assert_eq!(left("cgroup cgroup rw,cpu", 1000), u64::MAX);
    }

    #[test]
    fn swap_makes_up_for_what_is_used_as_far_as_the_cgroup_and_the_machine_have_it() {
        let left = |most, free_swap| {
            let files = [
                ("memory.max", "1000\n"),
                ("memory.stat", "anon 900\n"),
                ("memory.swap.max", most),
                ("memory.swap.current", "100\n"),
            ];
            left_in("cgroup2 cgroup2 rw", "/", "0::/\n", free_swap, &files)
        };
        assert_eq!(
            [left("0", 5000), left("300", 5000), left("max", 50), left("max", 5000)],
            [100, 300, 150, 1000]
        );
    }
}
