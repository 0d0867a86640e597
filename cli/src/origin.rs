//! Where a command's facts come from.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use throng_scan::{Device, Fields, Pid, Scan, Scope, Snapshot, Task};

use crate::locale;
use crate::recording::{self, NumaRun, Recording};
use crate::terminal::Devices;

/// More than Linux puts in any file that is read here.
const MOST_FILE_BYTES: u64 = 64 << 20;

/// The options that choose it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Choice {
    /// Read this procfs, or a copy of one, instead of /proc
    #[arg(long = "proc", value_name = "DIR")]
    pub proc_dir: Option<PathBuf>,
    /// Read this snapshot instead; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "proc_dir")]
    pub from: Option<PathBuf>,
}

impl Choice {
    /// A process reads one file at most, and from then on the names of accounts are that file's.
    pub fn open(&self) -> Result<Origin, String> {
        static LOADED: OnceLock<Result<Recording, String>> = OnceLock::new();
        match (&self.proc_dir, &self.from) {
            (None, None) => Ok(Origin::local()),
            (Some(directory), None) => Ok(Origin::Procfs(directory.clone())),
            (None, Some(path)) => {
                let recording = LOADED.get_or_init(|| recording::load(path)).as_ref()?;
                locale::adopt_names(&recording.facts.names);
                Ok(Origin::File(recording))
            }
            (Some(_), Some(_)) => Err("--from cannot be combined with --proc".into()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Origin {
    Procfs(PathBuf),
    File(&'static Recording),
}

impl Origin {
    pub fn local() -> Self {
        Self::Procfs("/proc".into())
    }

    pub fn root(&self) -> Option<&Path> {
        match self {
            Self::Procfs(root) => Some(root),
            Self::File(_) => None,
        }
    }

    pub fn recording(&self) -> Option<&'static Recording> {
        match self {
            Self::Procfs(_) => None,
            Self::File(recording) => Some(recording),
        }
    }

    /// Whether `/dev`, `/sys` and `/run` here describe the same host.
    pub fn is_local(&self) -> bool {
        self.root() == Some(Path::new("/proc"))
    }

    /// Whether the tasks are the running kernel's.
    pub fn is_live(&self) -> bool {
        let kind = self.root().and_then(|root| rustix::fs::statfs(root).ok());
        kind.is_some_and(|fs| fs.f_type == rustix::fs::PROC_SUPER_MAGIC)
    }

    pub fn devices(&self) -> Devices {
        match self {
            Self::File(recording) => Devices::Recorded(&recording.facts.terminals),
            _ if self.is_local() => Devices::Local,
            _ => Devices::Foreign,
        }
    }

    pub fn scan(&self, fields: Fields) -> Scan {
        let root = match self {
            Self::Procfs(root) => root,
            Self::File(recording) => return recording.scan(fields),
        };
        // Waiting for each stuck process takes a few descriptors, and the usual soft limit covers only 300.
        let limit = getrlimit(Resource::Nofile);
        let current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
        Scan::new(fields).proc_dir(root)
    }

    /// Warns of what a file lacks for such a listing.
    ///
    /// # Errors
    /// Nothing can stand in for it.
    pub fn require(&self, fields: Fields, scope: Scope) -> Result<(), String> {
        if let Self::File(recording) = self {
            recording
                .shortfall(fields, scope)?
                .iter()
                .for_each(crate::warn);
        }
        Ok(())
    }

    /// This process's number there, if it has one. In a file, the process that took it stands for this one.
    pub fn own_pid(&self) -> Option<Pid> {
        match self {
            Self::File(recording) => recording.facts.taker,
            Self::Procfs(root) => {
                let link = root.join("self").read_link().ok()?;
                link.to_str()?
                    .parse()
                    .ok()
                    .map(Pid)
                    .filter(|_| self.is_live())
            }
        }
    }

    /// The process of the thread with this number, or else the number itself.
    pub fn process_of(&self, id: u32) -> Pid {
        let found = match self {
            Self::File(recording) => recording
                .all()
                .iter()
                .find(|task| task.tid.0 == id)
                .map(|task| task.pid),
            Self::Procfs(_) => self.bytes(&format!("{id}/status")).and_then(|text| {
                let mut task = Task::default();
                task.parse_status(&text).ok().map(|()| task.pid)
            }),
        };
        found.unwrap_or(Pid(id))
    }

    fn of_taker<T>(&self, read: impl FnOnce(Task<'_>) -> T) -> Option<T> {
        let scan = self.recording()?.scan(Fields::all()).pids(self.own_pid());
        scan.run().ok()?.get(0).map(read)
    }

    /// The effective user who is asking.
    pub fn own_user(&self) -> u32 {
        self.of_taker(|task| task.user.effective)
            .unwrap_or_else(|| rustix::process::geteuid().as_raw())
    }

    pub fn own_terminal(&self) -> Device {
        if let Self::File(_) = self {
            return self.of_taker(|task| task.terminal).unwrap_or_default();
        }
        let text = std::fs::read("/proc/self/stat").unwrap_or_default();
        let mut task = Task::default();
        task.parse_stat(&text).map_or(Device(0), |()| task.terminal)
    }

    pub fn page_bytes(&self) -> u32 {
        self.recording().map_or_else(
            || rustix::param::page_size() as u32,
            |recording| recording.facts.page_bytes,
        )
    }

    /// How many sessions there are. Call it from one thread only.
    pub fn logins(&self) -> u32 {
        match self {
            Self::File(recording) => recording.facts.logins,
            _ if self.is_local() => locale::logins() as u32,
            _ => 0,
        }
    }

    pub fn numa_nodes(&self) -> Vec<NumaRun> {
        self.recording().map_or_else(
            || own_numa_nodes().unwrap_or_default(),
            |recording| recording.facts.numa_nodes.clone(),
        )
    }

    /// A file about the whole host, if it can be read.
    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        match self {
            Self::Procfs(root) => read(&root.join(name)),
            Self::File(recording) => recording.facts.files.get(name).cloned(),
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Such a file's word at `index`.
    pub fn value<T: FromStr>(&self, name: &str, index: usize) -> Option<T> {
        self.text(name)?.split_whitespace().nth(index)?.parse().ok()
    }
}

fn own_numa_nodes() -> Option<Vec<NumaRun>> {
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

/// A whole file. It could be a FIFO or endless, in a directory that only looks like the kernel's.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(MOST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn warn_of_stuck(snapshot: &Snapshot) {
    for pid in snapshot.stuck() {
        crate::warn(format_args!(
            "process {pid} is stuck: what could not be read of it is left out"
        ));
    }
}
