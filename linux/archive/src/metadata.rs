//! What a snapshot file holds besides its tasks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use throng_scan::namespaces::NamespaceTree;
use throng_scan::{CgroupFs, Cgroups, DataSource, Device, Host, Pid, ProcDir, Subject, Task, Tid};

/// Everything in a snapshot file besides its tasks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metadata {
    /// The host's boot time, uptime, memory size and `pid_max`, at the end of the scan.
    pub host: Host,
    /// The host's name.
    pub host_name: Vec<u8>,
    /// The CPU architecture, as [`std::env::consts::ARCH`] names it. System call numbers depend on
    /// it.
    pub architecture: String,
    /// How far the host's time zone is east of UTC, in seconds.
    pub utc_offset: i32,
    /// How many CPUs were online.
    pub cpus: u32,
    /// The page size.
    pub page_bytes: u32,
    /// The process that took the snapshot, if it is among the tasks.
    pub taken_by: Option<Pid>,
    /// How many login sessions `utmp` listed.
    pub logins: u32,
    /// Whether command lines were saved. If it is false, [`write`](crate::write()) leaves them out.
    /// In a file that has been read, it is true only if some task has a command line.
    pub has_arguments: bool,
    /// Whether the proportional and unique set sizes (PSS and USS) were saved.
    pub has_proportional_sizes: bool,
    /// Whether the files of `/proc/PID` that give details, such as `cgroup` and `io`, were read for
    /// every thread. If not, they were read only for main threads and threads in state D.
    pub has_thread_details: bool,
    /// The names of the user IDs that occur in the file.
    pub users: BTreeMap<u32, Vec<u8>>,
    /// The names of the group IDs that occur in the file.
    pub groups: BTreeMap<u32, Vec<u8>>,
    /// The tasks' terminals, each with its path within `/dev`.
    pub terminals: BTreeMap<Device, String>,
    /// Pairs of a NUMA node's number and a range of its CPUs' numbers.
    pub numa_nodes: Vec<(u32, RangeInclusive<u32>)>,
    /// The processes for which a read of a file in `/proc/PID` hung, so that their records lack
    /// fields. It was the read that blocked: for tasks in state D, see [`stuck`](Self::stuck).
    pub blocked: Vec<Pid>,
    /// System-wide files, by their paths within `/proc`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The cgroups that limit the number of tasks, and a message for each part of the hierarchy
    /// that could not be read.
    pub cgroups: Cgroups,
    /// The files of the other cgroup controllers. Only files that `CgroupFs` holds in memory, as
    /// after `throng_analysis::cgroup::Reader::into_saved`, are written.
    #[doc(hidden)]
    pub cgroup_fs: CgroupFs,
    #[doc(hidden)]
    pub namespaces: NamespaceTree,
    /// The threads that were in uninterruptible sleep (state D) both in the scan and
    /// [`stuck_delay`](Self::stuck_delay) later. Each TID maps to whether the thread ran in
    /// between, if that is known.
    pub stuck: BTreeMap<Tid, Option<bool>>,
    /// The time between the two checks of the threads in state D that [`stuck`](Self::stuck) comes
    /// from.
    pub stuck_delay: Duration,
    /// CPU usage, if `throng snapshot --delay` measured it.
    pub interval: Option<Interval>,
}

/// CPU usage over an interval that began with the scan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interval {
    /// How long it lasted.
    pub length: Duration,
    /// The contents of `/proc/stat` at the end of the interval.
    pub stat: Vec<u8>,
    /// The %CPU of each process and thread that used any CPU time, by PID and TID. The TID is
    /// `None` for a whole process. 100 is one whole CPU.
    pub percents: BTreeMap<(Pid, Option<Tid>), f32>,
}

impl Metadata {
    /// Makes metadata with this machine's architecture and page size, and with `has_arguments`
    /// true. All else is empty, zero or false.
    pub fn new(host: Host) -> Self {
        Self {
            host,
            host_name: Vec::new(),
            architecture: std::env::consts::ARCH.into(),
            utc_offset: 0,
            cpus: 0,
            page_bytes: ProcDir::default().page_bytes(),
            taken_by: None,
            logins: 0,
            has_arguments: true,
            has_proportional_sizes: false,
            has_thread_details: false,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
            terminals: BTreeMap::new(),
            numa_nodes: Vec::new(),
            blocked: Vec::new(),
            files: BTreeMap::new(),
            cgroups: Cgroups::default(),
            cgroup_fs: CgroupFs::default(),
            namespaces: NamespaceTree::default(),
            stuck: BTreeMap::new(),
            stuck_delay: Duration::ZERO,
            interval: None,
        }
    }
}

impl Interval {
    /// The key of a task in [`percents`](Self::percents).
    pub fn key(task: &Task<'_>) -> (Pid, Option<Tid>) {
        (
            task.pid,
            (task.subject == Subject::Thread).then_some(task.tid),
        )
    }

    /// A task's %CPU over the interval.
    pub fn cpu_percent(&self, task: &Task<'_>) -> f32 {
        self.percents.get(&Self::key(task)).copied().unwrap_or(0.0)
    }
}
