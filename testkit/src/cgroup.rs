//! Cgroups for tests.

use std::fs;
use std::path::{Path, PathBuf};

/// A cgroup beneath the test's own, which is removed when it is dropped. It holds its directory.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes one with the `pids` controller, if this machine allows it. Call it in a [`Namespace`](crate::Namespace).
    pub fn make(name: &str) -> Option<Self> {
        Self::make_for("pids", name)
    }

    /// Makes one with this controller, of either version. If `controller` is empty, it is any
    /// version 2 cgroup.
    pub fn make_for(controller: &str, name: &str) -> Option<Self> {
        let own = fs::read_to_string("/proc/1/cgroup").ok()?;
        let path_for = |wanted: &str| {
            own.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|name| name == wanted)
                    .then_some(path)
            })
        };
        let version_1 = path_for(controller).filter(|_| !controller.is_empty());
        let parent = match version_1 {
            Some(path) => format!("/sys/fs/cgroup/{controller}{path}"),
            None if Path::new("/sys/fs/cgroup/unified").exists() => {
                format!("/sys/fs/cgroup/unified{}", path_for("")?)
            }
            None => format!("/sys/fs/cgroup{}", path_for("")?),
        };
        let directory = Path::new(&parent).join(name);
        fs::create_dir(&directory).ok()?;
        let is_enabled = version_1.is_some()
            || controller.is_empty()
            || directory.join(format!("{controller}.max")).exists();
        Some(Self(directory)).filter(|_| is_enabled)
    }

    /// Writes each value to its file, if this version has that file.
    pub fn set<T: ToString>(&self, values: impl IntoIterator<Item = (&'static str, T)>) {
        for (name, value) in values {
            if self.0.join(name).exists() {
                fs::write(self.0.join(name), value.to_string()).expect(name);
            }
        }
    }

    /// Moves a process here, given its PID in the caller's namespace.
    pub fn add(&self, pid: u32) {
        self.set([("cgroup.procs", pid)]);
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
