//! Files and directories, and the table of those that are built in.

use crate::{Extra, IpcKind, Kind, Subject, TaskId};

/// Identifies a directory. For one within `PID`, the task is passed separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Directory {
    /// The root.
    Root,
    /// `sys`.
    Sys,
    /// `sys/kernel`.
    SysKernel,
    /// `sysvipc`.
    SysVIpc,
    /// `PID`, or a thread's `PID/task/TID` or `.TID`.
    Task(Subject),
    /// `PID/task`.
    Threads,
    /// A directory that the host added, by its [`Extra::id`].
    Extra(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskFile {
    Stat,
    Statm,
    Status,
    Cmdline,
    Comm,
    Cgroup,
    Wchan,
}

/// A file that belongs to no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RootFile {
    Stat,
    MemInfo,
    CpuInfo,
    Uptime,
    LoadAvg,
    SlabInfo,
    Ipc(IpcKind),
    Setting(Setting),
}

/// A file of `sys/kernel`. The numbers are indices into the arrays of `Settings`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    System,
    Release,
    HostName,
    PidMax,
    ThreadsMax,
    Sets,
    Queues(u8),
    Segments(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeType {
    Directory(Directory),
    OfTask(TaskFile),
    OfMachine(RootFile),
    /// `self` or `thread-self`.
    SelfLink(Subject),
    Extra(Extra),
}

/// A file, link or directory. It holds no reference to its task. Once the task no longer exists,
/// reading the node gives [`Error::Gone`](crate::Error::Gone), even if the PID has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub(crate) node_type: NodeType,
    pub(crate) owner: Option<(TaskId, Subject)>,
}

impl Node {
    /// The root directory.
    pub const ROOT: Self = Self {
        node_type: NodeType::Directory(Directory::Root),
        owner: None,
    };

    /// The file type.
    pub const fn kind(self) -> Kind {
        match self.node_type {
            NodeType::Directory(_) => Kind::Directory,
            NodeType::OfTask(_) | NodeType::OfMachine(_) => Kind::File,
            NodeType::SelfLink(_) => Kind::Link,
            NodeType::Extra(extra) => extra.kind,
        }
    }

    /// The task that it belongs to, if it is a task's directory or lies within one.
    pub fn task(self) -> Option<TaskId> {
        self.owner.map(|(task, _)| task)
    }

    /// The inode number, for `d_ino` and `st_ino`. It is a hash of the node, unless the host chose
    /// one with [`Extra::with_inode`]. The root's is 1, and none is 0.
    pub fn inode(self) -> u64 {
        if let NodeType::Extra(Extra {
            inode: Some(inode), ..
        }) = self.node_type
        {
            return inode.max(2);
        }
        struct InodeHasher(u64);
        impl core::hash::Hasher for InodeHasher {
            fn write(&mut self, bytes: &[u8]) {
                self.0 = bytes.iter().fold(self.0, |hash, &byte| {
                    (hash ^ u64::from(byte))
                        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                        .rotate_left(23)
                });
            }

            fn finish(&self) -> u64 {
                self.0
            }
        }
        let mut hasher = InodeHasher(1);
        core::hash::Hash::hash(&self, &mut hasher);
        if self == Self::ROOT {
            1
        } else {
            (hasher.0 >> 1).max(2)
        }
    }

    pub(crate) const fn of(task: TaskId, subject: Subject) -> Self {
        Self {
            node_type: NodeType::Directory(Directory::Task(subject)),
            owner: Some((task, subject)),
        }
    }

    pub(crate) const fn child(self, node_type: NodeType) -> Self {
        match node_type {
            NodeType::Extra(Extra { inode: Some(_), .. }) => Self {
                node_type,
                owner: None,
            },
            _ => Self { node_type, ..self },
        }
    }

    pub(crate) const fn directory(self) -> Option<Directory> {
        match self.node_type {
            NodeType::Directory(directory) => Some(directory),
            NodeType::Extra(Extra {
                id,
                kind: Kind::Directory,
                ..
            }) => Some(Directory::Extra(id)),
            _ => None,
        }
    }
}

/// A directory's built-in entries, other than the directories of tasks.
pub fn built_in(directory: Directory) -> &'static [(&'static str, NodeType)] {
    use NodeType::{OfMachine, OfTask, SelfLink};
    const fn setting(setting: Setting) -> NodeType {
        OfMachine(RootFile::Setting(setting))
    }
    /// A process's directory. A thread's has all of these but the first.
    const OF_PROCESS: &[(&str, NodeType)] = &[
        ("task", NodeType::Directory(Directory::Threads)),
        ("status", OfTask(TaskFile::Status)),
        ("comm", OfTask(TaskFile::Comm)),
        ("cmdline", OfTask(TaskFile::Cmdline)),
        ("stat", OfTask(TaskFile::Stat)),
        ("statm", OfTask(TaskFile::Statm)),
        ("wchan", OfTask(TaskFile::Wchan)),
        ("cgroup", OfTask(TaskFile::Cgroup)),
    ];
    const SETTINGS: &[(&str, NodeType)] = &[
        ("hostname", setting(Setting::HostName)),
        ("msgmax", setting(Setting::Queues(0))),
        ("msgmnb", setting(Setting::Queues(1))),
        ("msgmni", setting(Setting::Queues(2))),
        ("osrelease", setting(Setting::Release)),
        ("ostype", setting(Setting::System)),
        ("pid_max", setting(Setting::PidMax)),
        ("sem", setting(Setting::Sets)),
        ("shmall", setting(Setting::Segments(1))),
        ("shmmax", setting(Setting::Segments(0))),
        ("shmmni", setting(Setting::Segments(2))),
        ("threads-max", setting(Setting::ThreadsMax)),
    ];
    match directory {
        Directory::Root => &[
            ("sys", NodeType::Directory(Directory::Sys)),
            ("stat", OfMachine(RootFile::Stat)),
            ("uptime", OfMachine(RootFile::Uptime)),
            ("cpuinfo", OfMachine(RootFile::CpuInfo)),
            ("loadavg", OfMachine(RootFile::LoadAvg)),
            ("meminfo", OfMachine(RootFile::MemInfo)),
            ("sysvipc", NodeType::Directory(Directory::SysVIpc)),
            ("slabinfo", OfMachine(RootFile::SlabInfo)),
            ("self", SelfLink(Subject::Process)),
            ("thread-self", SelfLink(Subject::Thread)),
        ],
        Directory::Sys => &[("kernel", NodeType::Directory(Directory::SysKernel))],
        Directory::SysKernel => SETTINGS,
        Directory::SysVIpc => &[
            ("msg", OfMachine(RootFile::Ipc(IpcKind::Queue))),
            ("sem", OfMachine(RootFile::Ipc(IpcKind::Set))),
            ("shm", OfMachine(RootFile::Ipc(IpcKind::Segment))),
        ],
        Directory::Task(Subject::Process) => OF_PROCESS,
        Directory::Task(Subject::Thread) => &OF_PROCESS[1..],
        Directory::Threads | Directory::Extra(_) => &[],
    }
}
