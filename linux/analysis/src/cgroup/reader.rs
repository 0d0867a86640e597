//! Reading a cgroup's figures from its files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use throng_scan::CgroupFs;
use throng_scan::cgroup_fs::{Hierarchy, Location};

use super::{Cpu, Figures, Frozen, Memory, Pressure, Pressures, path_for_controller};

/// Version 1 shows "no limit" as `i64::MAX`, rounded down to a page.
const UNLIMITED_BYTES: u64 = 1 << 62;

/// One reading of a host's cgroups. It reads each file at most once, when it is first needed, so
/// make a new `Reader` for each sample.
///
/// ```
/// use throng_analysis::cgroup::Reader;
/// use throng_scan::{DataSource, ProcDir};
///
/// let cgroups = ProcDir::default().cgroup_fs();
/// let figures = Reader::new(&cgroups).figures(&std::fs::read("/proc/self/cgroup")?);
/// if let Some(memory) = figures.tightest_memory() {
///     println!("{:?} has room for {:?} bytes", memory.path, memory.room_bytes());
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Reader<'a> {
    fs: &'a CgroupFs,
    files: BTreeMap<PathBuf, Option<String>>,
}

impl<'a> Reader<'a> {
    /// Starts a reading. [`DataSource::cgroup_fs`](throng_scan::DataSource::cgroup_fs) gives the
    /// file systems of a live or saved host.
    pub fn new(fs: &'a CgroupFs) -> Self {
        let files = BTreeMap::new();
        Self { fs, files }
    }

    /// All the figures for a task, given the contents of its `/proc/PID/cgroup`. Many tasks have
    /// the same contents: call it once for them all.
    pub fn figures(&mut self, file: &[u8]) -> Figures {
        let mut figures = Figures::default();
        if let Some((hierarchy, ancestry)) = self.ancestry("cpu", file) {
            figures.cpu = self.cpu(hierarchy, &ancestry[0]);
            figures.cpu_limits = (ancestry.iter())
                .filter_map(|cgroup| self.limited_cpu(hierarchy, cgroup))
                .collect();
        }
        if let Some((hierarchy, ancestry)) = self.ancestry("memory", file) {
            figures.memory = self.memory(hierarchy, &ancestry[0]);
            figures.memory_limits = (ancestry.iter())
                .filter_map(|cgroup| self.limited_memory(hierarchy, cgroup))
                .collect();
        }
        figures.pressure = (self.ancestry("", file)).and_then(|found| self.pressures(&found.1[0]));
        figures.frozen = self.frozen(file);
        figures
    }

    /// Only [`Figures::frozen`].
    pub fn frozen(&mut self, file: &[u8]) -> Option<Frozen> {
        ["freezer", ""].into_iter().find_map(|controller| {
            let (hierarchy, ancestry) = self.ancestry(controller, file)?;
            (ancestry.iter()).find_map(|cgroup| self.freezer(hierarchy, cgroup))
        })
    }

    /// Every cgroup that has a CPU quota, whether or not a task is in it.
    pub fn all_cpu_limits(&mut self) -> Vec<Cpu> {
        self.all("cpu", Self::limited_cpu)
    }

    /// Every cgroup that has a limit on memory, whether or not a task is in it.
    pub fn all_memory_limits(&mut self) -> Vec<Memory> {
        self.all("memory", Self::limited_memory)
    }

    /// Every cgroup that has been told to freeze, whether or not a task is in it.
    pub fn all_frozen(&mut self) -> Vec<Frozen> {
        let mut all = self.all("", Self::freezer);
        if (self.fs.hierarchy("freezer")).is_some_and(|found| !found.is_version_2()) {
            all.extend(self.all("freezer", Self::freezer));
        }
        all
    }

    /// The files that have been read, from which another `Reader` gives the same figures.
    pub fn into_saved(self) -> CgroupFs {
        let files = (self.files.into_iter()).filter_map(|(path, text)| Some((path, text?)));
        CgroupFs {
            hierarchies: self.fs.hierarchies.clone(),
            saved: Some(BTreeMap::from_iter(files).into()),
        }
    }

    fn all<T>(
        &mut self,
        controller: &str,
        read: fn(&mut Self, &Hierarchy, &Location) -> Option<T>,
    ) -> Vec<T> {
        let (fs, mut all) = (self.fs, Vec::new());
        if let Some(hierarchy) = fs.hierarchy(controller) {
            fs.walk(hierarchy, (), |cgroup, ()| {
                all.extend(read(self, hierarchy, cgroup));
            });
        }
        all
    }

    /// The controller's hierarchy, and a list of the task's cgroup in it and then its ancestors.
    fn ancestry(&self, controller: &str, file: &[u8]) -> Option<(&'a Hierarchy, Vec<Location>)> {
        let hierarchy = self.fs.hierarchy(controller)?;
        let ancestry = ancestry(hierarchy, controller, file);
        (!ancestry.is_empty()).then_some((hierarchy, ancestry))
    }

    fn text(&mut self, cgroup: &Location, name: &str) -> Option<&str> {
        let entry = self.files.entry(cgroup.directory.join(name));
        let text = entry.or_insert_with_key(|file| self.fs.text(file));
        text.as_deref().map(str::trim)
    }

    /// The number that a file holds. It is `None` for `max` and `-1`, which mean no limit.
    fn number(&mut self, cgroup: &Location, name: &str) -> Option<u64> {
        self.text(cgroup, name)?.parse().ok()
    }

    /// The number in a file's line `KEY NUMBER`.
    fn keyed(&mut self, cgroup: &Location, name: &str, key: &str) -> Option<u64> {
        let mut lines = self.text(cgroup, name)?.lines();
        lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }

    fn limited_cpu(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Cpu> {
        self.quota(hierarchy, cgroup)?;
        self.cpu(hierarchy, cgroup)
    }

    fn quota(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Duration> {
        let text = self.text(cgroup, quota_file(hierarchy))?;
        Some(Duration::from_micros(text.split(' ').next()?.parse().ok()?))
    }

    fn cpu(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Cpu> {
        let fs = self.fs;
        let mut stat = |key| self.keyed(cgroup, "cpu.stat", key);
        let (periods, throttled_periods) = (stat("nr_periods"), stat("nr_throttled"));
        let (throttled, period, usage) = if hierarchy.is_version_2() {
            (
                stat("throttled_usec").map(Duration::from_micros),
                (self.text(cgroup, "cpu.max")).and_then(|max| max.split_once(' ')?.1.parse().ok()),
                self.usage(hierarchy, cgroup),
            )
        } else {
            (
                stat("throttled_time").map(Duration::from_nanos),
                self.number(cgroup, "cpu.cfs_period_us"),
                ["cpuacct", ""].into_iter().find_map(|controller| {
                    let other = fs.hierarchy(controller)?;
                    self.usage(other, other.ancestry_within(&cgroup.path).first()?)
                }),
            )
        };
        let quota = self.quota(hierarchy, cgroup);
        (quota.is_some() || periods.is_some() || usage.is_some()).then(|| Cpu {
            path: cgroup.path.clone(),
            quota_file: cgroup.directory.join(quota_file(hierarchy)),
            quota,
            period: period.map(Duration::from_micros),
            usage,
            periods,
            throttled_periods,
            throttled,
        })
    }

    fn usage(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Duration> {
        if hierarchy.is_version_2() {
            (self.keyed(cgroup, "cpu.stat", "usage_usec")).map(Duration::from_micros)
        } else {
            (self.number(cgroup, "cpuacct.usage")).map(Duration::from_nanos)
        }
    }

    /// Reading `memory.stat` is slow, so this reads it only for a cgroup that has a limit.
    fn limited_memory(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Memory> {
        (self.max_bytes(hierarchy, cgroup)).or_else(|| self.number(cgroup, "memory.high"))?;
        self.memory(hierarchy, cgroup)
    }

    fn max_bytes(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<u64> {
        let inherited = (!hierarchy.is_version_2() && *cgroup == hierarchy.top)
            .then(|| self.keyed(cgroup, "memory.stat", "hierarchical_memory_limit"));
        (inherited.flatten())
            .or_else(|| self.number(cgroup, max_file(hierarchy)))
            .filter(|&bytes| bytes < UNLIMITED_BYTES)
    }

    fn memory(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Memory> {
        let max_bytes = self.max_bytes(hierarchy, cgroup);
        // In version 1's `memory.stat`, only the lines that start so include the cgroups beneath.
        let prefix = if hierarchy.is_version_2() {
            ""
        } else {
            "total_"
        };
        let mut stat = |key| self.keyed(cgroup, "memory.stat", &format!("{prefix}{key}"));
        // tmpfs and shared memory are on the lists of anonymous pages, not on these.
        let cache = stat("active_file").zip(stat("inactive_file"));
        let slab = stat("slab_reclaimable").unwrap_or(0);
        let mut memory = Memory {
            path: cgroup.path.clone(),
            max_file: cgroup.directory.join(max_file(hierarchy)),
            reclaimable_bytes: cache.map(|(a, b)| a.saturating_add(b).saturating_add(slab)),
            major_faults: stat("pgmajfault"),
            refaults: stat("workingset_refault_file"),
            swap_bytes: stat("swap"),
            max_bytes,
            ..Memory::default()
        };
        if hierarchy.is_version_2() {
            memory.used_bytes = self.number(cgroup, "memory.current");
            memory.high_bytes = self.number(cgroup, "memory.high");
            memory.swap_bytes = self.number(cgroup, "memory.swap.current");
            memory.swap_max_bytes = self.number(cgroup, "memory.swap.max");
            memory.oom_kills = self.keyed(cgroup, "memory.events", "oom_kill");
        } else {
            memory.used_bytes = self.number(cgroup, "memory.usage_in_bytes");
            memory.swap_max_bytes = (self.number(cgroup, "memory.memsw.limit_in_bytes"))
                .filter(|&bytes| bytes < UNLIMITED_BYTES)
                .and_then(|both| both.checked_sub(max_bytes?));
            memory.oom_kills = self.keyed(cgroup, "memory.oom_control", "oom_kill");
        }
        (memory.used_bytes.or(memory.limit_bytes())).map(|_| memory)
    }

    fn pressures(&mut self, cgroup: &Location) -> Option<Pressures> {
        let [cpu, memory, io] = ["cpu.pressure", "memory.pressure", "io.pressure"]
            .map(|name| self.text(cgroup, name).and_then(Pressure::parse));
        cpu.or(memory).or(io).map(|_| Pressures {
            path: cgroup.path.clone(),
            cpu,
            memory,
            io,
        })
    }

    /// Whether this very cgroup has been told to freeze. At the mount point, it may instead be an
    /// ancestor that the mount does not show.
    fn freezer(&mut self, hierarchy: &Hierarchy, cgroup: &Location) -> Option<Frozen> {
        let (request, file, thaw_with) = if hierarchy.is_version_2() {
            ("cgroup.freeze", "cgroup.freeze", "0")
        } else {
            ("freezer.self_freezing", "freezer.state", "THAWED")
        };
        let is_requested = self.number(cgroup, request) == Some(1);
        if !is_requested && *cgroup != hierarchy.top {
            return None;
        }
        let is_complete = if hierarchy.is_version_2() {
            self.keyed(cgroup, "cgroup.events", "frozen") == Some(1)
        } else {
            self.text(cgroup, file) == Some("FROZEN")
        };
        (is_requested || is_complete).then(|| Frozen {
            path: cgroup.path.clone(),
            file: cgroup.directory.join(file),
            thaw_with,
            is_complete,
        })
    }
}

/// A task's cgroup for `controller` and then its ancestors, given its `/proc/PID/cgroup`. It is
/// empty if the hierarchy does not show that cgroup.
pub(crate) fn ancestry(hierarchy: &Hierarchy, controller: &str, file: &[u8]) -> Vec<Location> {
    let path = match path_for_controller(file, controller) {
        // The controller belongs to a version 1 hierarchy that is not mounted here.
        Some(_) if hierarchy.is_version_2() && !controller.is_empty() => None,
        None if hierarchy.is_version_2() => path_for_controller(file, ""),
        path => path,
    };
    path.map_or(Vec::new(), |path| {
        hierarchy.ancestry(Path::new(OsStr::from_bytes(path)))
    })
}

fn quota_file(hierarchy: &Hierarchy) -> &'static str {
    if hierarchy.is_version_2() {
        "cpu.max"
    } else {
        "cpu.cfs_quota_us"
    }
}

fn max_file(hierarchy: &Hierarchy) -> &'static str {
    if hierarchy.is_version_2() {
        "memory.max"
    } else {
        "memory.limit_in_bytes"
    }
}
