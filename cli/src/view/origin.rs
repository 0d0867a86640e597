//! Where a command's data comes from: a procfs, a snapshot file, or a sample of a recording.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FsWord, PROC_SUPER_MAGIC};
use throng_archive::{SnapshotFile, recording};
use throng_scan::namespaces::NamespaceTree;
use throng_scan::table::SAVED_AS_DETAIL;
use throng_scan::{
    CgroupFs, Cgroups, DataSource, Device, FUSE_SUPER_MAGIC, Fields, Pid, ProcDir, Scan, Scope,
    Snapshot, Task,
};

use super::accounts::{self, AccountKind, Accounts};
use super::output::warn;
use super::recording::Recorded;
use super::recording::time::Time;
use super::terminal::Devices;
use super::{copied_proc, descriptors};

/// The fields of threads that a snapshot file may lack.
///
/// `SAVED_AS_DETAIL` is the set of fields that are slow to read. On a host with many threads,
/// `throng snapshot` saves them only for processes and for threads in state D, unless it is given
/// `--full`. The fields that are subtracted here are the same for all of a process's threads, so
/// the process's record supplies them.
const THREAD_DETAILS: Fields = SAVED_AS_DETAIL.difference(
    Fields::ADDRESSES
        .union(Fields::SEGMENTS)
        .union(Fields::EXE)
        .union(Fields::OOM)
        .union(Fields::AUTOGROUP),
);

/// The number of a NUMA node, and a range of its CPUs.
pub type NumaCpus = (u32, RangeInclusive<u32>);

/// The options that choose the origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct OriginOptions {
    /// Read this procfs, or a copy of one, instead of /proc
    #[arg(long = "proc", value_name = "DIR")]
    pub proc_dir: Option<PathBuf>,
    /// Read this snapshot, or this directory of throng record, instead; - is standard input
    #[arg(long, value_name = "FILE|DIR", conflicts_with = "proc_dir")]
    pub from: Option<PathBuf>,
    /// Show the recording's last sample at or before this time, and not its newest: 03:14,
    /// 2026-12-27 03:14:05, RFC 3339, @UNIX or -10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub at: Option<Time>,
}

impl OriginOptions {
    /// Returns the origin that the options name. A snapshot file is read whole. For a copy of a
    /// procfs, it warns of the files that are missing.
    pub fn open(&self) -> Result<Origin, String> {
        descriptors::raise_limit();
        descriptors::check()?;
        match (&self.proc_dir, &self.from) {
            (_, None) if self.at.is_some() => {
                Err("--at needs --from DIR, with a directory of throng record".into())
            }
            (None, None) => Ok(Origin::local()),
            (Some(directory), None) => {
                let origin = Origin::Procfs(ProcDir::new(directory));
                if origin.is_copy() {
                    copied_proc::what_it_lacks(directory).inspect(|lack| warn(lack));
                }
                Ok(origin)
            }
            (None, Some(path)) => open_saved(path, self.at),
            (Some(_), Some(_)) => Err("--from cannot be combined with --proc".into()),
        }
    }
}

/// Reads a snapshot file, or a sample of the recording in a directory. The path `-` means standard input.
pub fn open_saved(path: &Path, at: Option<Time>) -> Result<Origin, String> {
    let is_input = path == Path::new("-");
    if !is_input && path.is_dir() {
        return Ok(Origin::Recorded(Arc::new(Recorded::open(path, at)?)));
    }
    let file = if !is_input {
        SnapshotFile::open(path)
    } else if io::stdin().is_terminal() {
        return Err("cannot read a snapshot from a terminal (name a file)".into());
    } else {
        SnapshotFile::read("standard input", io::stdin().lock())
    };
    match file {
        Ok(file) if at.is_some() => Err(format!(
            "{} is a snapshot, which has only one time: --at needs a directory of throng record",
            file.name()
        )),
        Ok(file) => Ok(Origin::File(Arc::new(file))),
        Err(_) if is_segment(path) => Err(format!(
            "{path:?} is one file of a recording (name its directory)"
        )),
        Err(error) => Err(error.to_string()),
    }
}

fn is_segment(path: &Path) -> bool {
    let mut start = [0; 16];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && recording::is_segment(&start)
}

/// Applies `LIBPROC_HIDE_KERNEL`, which procps's library honours for `ps`, `top` and `pgrep`.
pub fn as_libproc(scan: Scan) -> Scan {
    match std::env::var_os("LIBPROC_HIDE_KERNEL") {
        Some(_) => scan.without_kernel_threads(),
        None => scan,
    }
}

/// Checks that `file` has the data for a listing with these fields, of the processes or threads
/// that `scope` selects. It prints a warning for missing data that has a substitute, as when tasks'
/// names are shown in place of their command lines.
///
/// # Errors
/// A field is missing and has no substitute.
pub fn check_fields(file: &SnapshotFile, fields: Fields, scope: Scope) -> Result<(), String> {
    let (metadata, lacks) = (file.metadata(), |what| {
        format!("{} lacks {what}", file.name())
    });
    if fields.contains(Fields::ENVIRON) {
        return Err(lacks("environments, which no snapshot holds"));
    }
    if fields.intersects(Fields::SHMEM | Fields::PROPORTIONAL_PARTS) {
        return Err(lacks(
            "RSfd, RSsh and the parts of PSS, which no snapshot holds",
        ));
    }
    if fields.contains(Fields::PROPORTIONAL) && !metadata.has_proportional_sizes {
        return Err(lacks("pss and uss (snapshot --full takes them)"));
    }
    // No flag in the header records these, and a file from an earlier version never has them.
    for (field, what) in [
        (
            Fields::HUGETLB,
            "htprv and htshr (snapshot --full takes them)",
        ),
        (
            Fields::DESCRIPTORS,
            "fds, which the first release did not save",
        ),
    ] {
        let has_field = |task: Task<'_>| task.fields.contains(field);
        if fields.contains(field) && !file.snapshot().iter().any(has_field) {
            return Err(lacks(what));
        }
    }
    if fields.contains(Fields::CMDLINE) && !metadata.has_arguments {
        warn(lacks("command lines, so names stand in for them"));
    }
    if fields.intersects(THREAD_DETAILS)
        && scope != Scope::Processes
        && !metadata.has_thread_details
    {
        warn(lacks(
            "some columns of threads, which show their leader's value or none (snapshot --full takes them)",
        ));
    }
    Ok(())
}

/// Where tasks are read from. It is a [`DataSource`] that also knows the host's user names,
/// terminals and NUMA nodes. It is cheap to clone.
#[derive(Clone, Debug)]
pub enum Origin {
    /// `/proc`, or the directory that `--proc` names.
    Procfs(ProcDir),
    /// The snapshot that `--from` names.
    File(Arc<SnapshotFile>),
    /// What was chosen of the recording that it names.
    Recorded(Arc<Recorded>),
}

impl throng_scan::Sealed for Origin {}

impl DataSource for Origin {
    fn scan(&self, fields: Fields) -> Scan {
        descriptors::fit(self.source().scan(fields))
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.source().file(path)
    }

    fn page_bytes(&self) -> u32 {
        self.source().page_bytes()
    }

    fn cgroups(&self) -> Cgroups {
        self.source().cgroups()
    }

    fn cgroup_fs(&self) -> CgroupFs {
        self.source().cgroup_fs()
    }

    fn namespaces(&self, processes: &Snapshot) -> NamespaceTree {
        self.source().namespaces(processes)
    }

    fn proc_dir(&self) -> &Path {
        self.source().proc_dir()
    }
}

impl Origin {
    /// This host's `/proc`.
    pub fn local() -> Self {
        Self::Procfs(ProcDir::default())
    }

    fn source(&self) -> &dyn DataSource {
        match self {
            Self::Procfs(directory) => directory,
            Self::File(file) => &**file,
            Self::Recorded(recorded) => &recorded.file,
        }
    }

    /// The procfs directory, or `None` for a snapshot file.
    pub fn procfs_root(&self) -> Option<&Path> {
        self.snapshot_file().is_none().then(|| self.proc_dir())
    }

    /// The snapshot file, or a recording's sample in the form of one.
    pub fn snapshot_file(&self) -> Option<&SnapshotFile> {
        match self {
            Self::Procfs(_) => None,
            Self::File(file) => Some(file),
            Self::Recorded(recorded) => Some(&recorded.file),
        }
    }

    /// The snapshot file, unless it is a recording's sample. Nothing precedes it, so it gives no rates.
    pub fn lone_snapshot(&self) -> Option<&SnapshotFile> {
        self.snapshot_file().filter(|_| self.recorded().is_none())
    }

    #[inline]
    pub fn recorded(&self) -> Option<&Recorded> {
        match self {
            Self::Recorded(recorded) => Some(recorded),
            _ => None,
        }
    }

    /// Whether the origin is the path `/proc`, so that `/dev`, `/sys` and `/run` describe the same
    /// host as the tasks.
    pub fn is_local(&self) -> bool {
        self.procfs_root() == Some(Path::new("/proc"))
    }

    /// Whether the origin is a real procfs, rather than a copy of one or a snapshot file.
    pub fn is_real_procfs(&self) -> bool {
        self.file_system() == Some(PROC_SUPER_MAGIC)
    }

    /// Whether the origin is a directory of ordinary files.
    fn is_copy(&self) -> bool {
        !matches!(
            self.file_system(),
            None | Some(PROC_SUPER_MAGIC | FUSE_SUPER_MAGIC)
        )
    }

    /// The magic number of the procfs directory's file system.
    fn file_system(&self) -> Option<FsWord> {
        Some(rustix::fs::statfs(self.procfs_root()?).ok()?.f_type)
    }

    /// How to find the names of the tasks' terminals.
    pub fn devices(&self) -> Devices<'_> {
        match self.snapshot_file() {
            Some(file) => Devices::Saved(&file.metadata().terminals),
            _ if self.is_local() => Devices::Local,
            _ => Devices::Foreign,
        }
    }

    /// How to find the names of the tasks' users or groups.
    pub fn accounts(&self, kind: AccountKind) -> Accounts<'_> {
        match (self.snapshot_file(), kind) {
            (None, _) => Accounts::local(kind),
            (Some(file), AccountKind::User) => Accounts::saved(kind, &file.metadata().users),
            (Some(file), AccountKind::Group) => Accounts::saved(kind, &file.metadata().groups),
        }
    }

    pub fn users(&self) -> Accounts<'_> {
        self.accounts(AccountKind::User)
    }

    pub fn groups(&self) -> Accounts<'_> {
        self.accounts(AccountKind::Group)
    }

    /// Calls [`check_fields`] for a snapshot file. A procfs always passes.
    pub fn check_fields(&self, fields: Fields, scope: Scope) -> Result<(), String> {
        self.snapshot_file()
            .map_or(Ok(()), |file| check_fields(file, fields, scope))
    }

    /// Warns if the origin lacks `fields`, for a caller who can do without them. Returns those that
    /// it lacks.
    pub fn warn_if_missing(&self, fields: Fields, scope: Scope) -> Fields {
        let checked = self.check_fields(fields, scope).map_err(warn);
        checked.map_or(fields, |()| Fields::empty())
    }

    /// The PID of this process as the origin numbers it, or `None` if it is not visible there or
    /// the origin is only a copy of a procfs. For a snapshot file, it is the PID of the process
    /// that took the snapshot.
    pub fn own_pid(&self) -> Option<Pid> {
        if let Some(file) = self.snapshot_file() {
            return file.metadata().taken_by;
        }
        let link = self.proc_dir().join("self").read_link().ok()?;
        let pid = link.to_str()?.parse().ok();
        pid.map(Pid).filter(|_| self.is_real_procfs())
    }

    /// The PID of the process that has the thread `id`, or `id` itself if there is no such thread.
    pub fn process_of(&self, id: u32) -> Pid {
        let found = match self.snapshot_file() {
            Some(file) => (file.snapshot().iter())
                .find(|task| task.tid.0 == id)
                .map(|task| task.pid),
            None => self.file(&format!("{id}/status")).and_then(|text| {
                let mut task = Task::default();
                task.parse_status(&text).ok().map(|()| task.pid)
            }),
        };
        found.unwrap_or(Pid(id))
    }

    /// Calls `read` on the record of the process that took the snapshot file, if there is one.
    fn read_snapshot_author<T>(&self, read: impl FnOnce(Task<'_>) -> T) -> Option<T> {
        let scan = self
            .snapshot_file()?
            .scan(Fields::all())
            .pids(self.own_pid());
        scan.run().ok()?.get(0).map(read)
    }

    /// The effective user of this process, or of the one that took the snapshot file.
    pub fn own_user(&self) -> u32 {
        self.read_snapshot_author(|task| task.user.effective)
            .unwrap_or_else(|| rustix::process::geteuid().as_raw())
    }

    /// The controlling terminal of this process, or of the one that took the snapshot file.
    pub fn own_terminal(&self) -> Device {
        if self.snapshot_file().is_some() {
            return self
                .read_snapshot_author(|task| task.terminal)
                .unwrap_or_default();
        }
        let text = std::fs::read("/proc/self/stat").unwrap_or_default();
        let mut task = Task::default();
        task.parse_stat(&text).map_or(Device(0), |()| task.terminal)
    }

    /// The number of login sessions, or 0 for a procfs other than `/proc`. Call it from one thread
    /// only: see [`accounts::logins`].
    pub fn logins(&self) -> u32 {
        match self.snapshot_file() {
            Some(file) => file.metadata().logins,
            _ if self.is_local() => accounts::logins() as u32,
            _ => 0,
        }
    }

    /// The CPUs of each NUMA node. A node appears once for each range in its `cpulist`. For any
    /// procfs, even that of `--proc`, the nodes are this host's.
    pub fn numa_nodes(&self) -> Vec<NumaCpus> {
        self.snapshot_file().map_or_else(
            || local_numa_nodes().unwrap_or_default(),
            |file| file.metadata().numa_nodes.clone(),
        )
    }
}

/// Reads this host's NUMA nodes from sysfs.
fn local_numa_nodes() -> Option<Vec<NumaCpus>> {
    let mut nodes = Vec::new();
    for entry in std::fs::read_dir("/sys/devices/system/node")
        .ok()?
        .flatten()
    {
        let name = entry.file_name();
        let Some(node) = name
            .to_str()
            .and_then(|name| name.strip_prefix("node")?.parse().ok())
        else {
            continue;
        };
        let list = std::fs::read_to_string(entry.path().join("cpulist")).ok()?;
        nodes.extend(list.trim().split(',').filter_map(|run| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            Some((node, first.parse().ok()?..=last.parse().ok()?))
        }));
    }
    Some(nodes)
}
