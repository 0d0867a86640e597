//! Cgroups for tests.

use std::fs;
use std::path::{Path, PathBuf};

/// A cgroup beneath the test's own, which is removed when it is dropped. It holds its directory.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes one with the `pids` controller, if this machine allows it. Call it in a [`Namespace`](crate::Namespace).
    pub fn make(name: &str) -> Option<Self> {
        let own = fs::read_to_string("/proc/1/cgroup").ok()?;
        let under = |mark: &str, mount: &str| {
            own.lines()
                .find_map(|line| Some(format!("{mount}{}", line.split_once(mark)?.1)))
        };
        let parent =
            under(":pids:", "/sys/fs/cgroup/pids").or_else(|| under("0::", "/sys/fs/cgroup"))?;
        let directory = Path::new(&parent).join(name);
        fs::create_dir(&directory).ok()?;
        Some(Self(directory)).filter(|cgroup| cgroup.0.join("pids.max").exists())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // After a failed test its tasks are still there, so move them to the parent cgroup.
        for pid in fs::read_to_string(self.0.join("cgroup.procs"))
            .unwrap_or_default()
            .lines()
        {
            let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.0);
    }
}
