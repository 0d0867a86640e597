//! How many files may be held open between scans, without starving the program or the host.

use std::os::fd::RawFd;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use super::{Root, value_of};
use crate::source::read_file;

/// Enough for two files of each of 16,000 tasks. With 4 KiB pages they pin about 180 MiB.
const MAX_FILES: u64 = 32_768;

/// The kernel memory that a held file pins, besides the page that `seq_file` formats its text in: the
/// `file`, the `seq_file`, the dentry and the inode.
const BYTES_BESIDES_PAGE: u64 = 1536;

/// Held files take at most one part in this many of the host's available memory, of each limit on the
/// memory of the caller's cgroup, which they are charged to, and of what is left of `fs.file-max`.
const SHARE: u64 = 32;

/// The descriptors that are always left for the rest of the program.
const SPARE_DESCRIPTORS: u64 = 128;
/// Half of the others, up to this many, are left for the helpers that the watchdog starts.
const MAX_FOR_HELPERS: u64 = 2048;

/// The limits on held files. The default allows none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Allowance {
    /// How many may be held.
    pub files: usize,
    /// A descriptor may be held only if its number is lower. The kernel gives out the lowest free
    /// number, so this leaves those from here to `RLIMIT_NOFILE`, however many the program has open.
    pub below_number: RawFd,
}

impl Allowance {
    /// The allowance under the present limits.
    pub fn find(root: &Root) -> Self {
        let text = |name| root.text(name).unwrap_or_default();
        let available = value_of::<u64>(&text("meminfo"), "MemAvailable:");
        let available = available.map(|kib| kib.saturating_mul(1024));
        let limit = memory_limit(Path::new("/sys/fs/cgroup"), &text("self/cgroup"));
        Self::within(
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            available.into_iter().chain(limit).min().unwrap_or(u64::MAX),
            free_files(&text("sys/fs/file-nr")).unwrap_or(u64::MAX),
        )
    }

    fn within(descriptors: u64, memory_bytes: u64, free_files: u64) -> Self {
        let bytes_each = rustix::param::page_size() as u64 + BYTES_BESIDES_PAGE;
        let usable = descriptors.saturating_sub(SPARE_DESCRIPTORS);
        let below_number = usable - (usable / 2).min(MAX_FOR_HELPERS);
        Self {
            files: MAX_FILES.min((memory_bytes / bytes_each).min(free_files) / SHARE) as usize,
            below_number: below_number.try_into().unwrap_or(RawFd::MAX),
        }
    }
}

/// How many more files the host may open, from the text of `file-nr`: allocated, 0 and the maximum.
fn free_files(file_nr: &[u8]) -> Option<u64> {
    let mut numbers = str::from_utf8(file_nr).ok()?.split_ascii_whitespace();
    let allocated: u64 = numbers.next()?.parse().ok()?;
    Some(
        numbers
            .nth(1)?
            .parse::<u64>()
            .ok()?
            .saturating_sub(allocated),
    )
}

/// The lowest limit on memory, in bytes, of the cgroups in `own_cgroups`, which is the text of
/// `/proc/self/cgroup`, and of their ancestors. A container may have its own cgroup mounted in place
/// of the root, and that is found as the last ancestor.
fn memory_limit(mount: &Path, own_cgroups: &[u8]) -> Option<u64> {
    let mut limits = Vec::new();
    for line in String::from_utf8_lossy(own_cgroups).lines() {
        let (files, path): (&[_], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (&[("", "memory.max"), ("", "memory.high")], path),
            [_, "memory", path] => (&[("memory", "memory.limit_in_bytes")], path),
            _ => continue,
        };
        for cgroup in Path::new(path.trim_start_matches('/')).ancestors() {
            for (hierarchy, name) in files {
                let text = read_file(&mount.join(hierarchy).join(cgroup).join(name));
                limits.extend(text.and_then(|text| value_of::<u64>(&text, "")));
            }
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn descriptors_are_always_left_over() {
        let below = |limit| Allowance::within(limit, u64::MAX, u64::MAX).below_number;
        let limits = [64, 1024, 20_000, u64::MAX];
        assert_eq!(limits.map(below), [0, 448, 17_824, RawFd::MAX]);
    }

    #[test]
    fn scarce_memory_or_files_lower_the_allowance() {
        let files = |memory, free| Allowance::within(u64::MAX, memory, free).files;
        assert_eq!(files(u64::MAX, u64::MAX), 32_768);
        let pinned = files(256 << 20, u64::MAX) * rustix::param::page_size();
        assert!((4 << 20..8 << 20).contains(&pinned), "{pinned}");
        assert_eq!(
            files(u64::MAX, free_files(b"6800\t0\t10000\n").unwrap()),
            100
        );
    }

    #[test]
    fn the_lowest_memory_limit_above_the_caller_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.high", "9000\n"),
            ("a/memory.max", "5000\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |own: &str| memory_limit(mount.path(), own.as_bytes());
        assert_eq!(limit("0::/a/b\n"), Some(5000));
        assert_eq!(
            limit("4:memory:/docker/1\n3:cpu:/other\n0::/\n"),
            Some(7000)
        );
        assert_eq!(limit("0::/\n"), None);
    }
}
