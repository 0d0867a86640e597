//! Files and directories, and the table of those that are built in.

use crate::{Extra, IpcKind, Kind, Link, Subject, TaskId};

/// Identifies a directory. It does not say which task the directory belongs to: methods that take a
/// `Directory` take the task as another argument.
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
    /// A task's directory: `PID` for a process, and `PID/task/TID` or `.TID` for a thread. As on
    /// Linux, `/proc/TID` can be looked up even for a thread that is not a leader. That directory
    /// is not listed, and has `Subject::Process`.
    Task(Subject),
    /// `PID/task`.
    Threads,
    /// A directory that the host added, by its [`Extra::id`].
    Extra(u64),
    /// `PID/fd`.
    Descriptors,
    /// `PID/ns`.
    Namespaces,
}

/// A built-in file in a task's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskFile {
    Stat,
    Statm,
    Status,
    Cmdline,
    Comm,
    Cgroup,
    Wchan,
    Maps,
    Mounts,
}

/// A built-in file about the whole machine, which belongs to no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MachineFile {
    Stat,
    MemInfo,
    CpuInfo,
    Uptime,
    LoadAvg,
    SlabInfo,
    Ipc(IpcKind),
    Setting(Setting),
}

/// A file of `sys/kernel`. Each variant is named after a member of `Settings`, and a `u8` is an
/// index into that member's array.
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
    /// `ns_last_pid`, which is a member of `Load`.
    LastPid,
}

/// Which file, link or directory a node is. It does not say which task the node belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeType {
    Directory(Directory),
    OfTask(TaskFile),
    OfMachine(MachineFile),
    /// `self` or `thread-self`.
    SelfLink(Subject),
    Extra(Extra),
    Link(Link),
    /// `mounts` in the root.
    MountsLink,
}

/// A file, link or directory. It holds no reference to its task. Once the task no longer exists,
/// reading a file or link gives [`Error::Gone`](crate::Error::Gone), and listing a directory
/// [`Error::NotFound`](crate::Error::NotFound). That holds even if the TID has been reused, because
/// the new task has another [`serial`](TaskId::serial).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub(crate) node_type: NodeType,
    /// The task that the node belongs to, and whether it shows that thread or the whole process.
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
            NodeType::SelfLink(_) | NodeType::Link(_) | NodeType::MountsLink => Kind::Link,
            NodeType::Extra(extra) => extra.kind,
        }
    }

    /// The task that it belongs to, if it is a task's directory or lies within one. An extra with a
    /// [fixed inode number](Extra::with_inode) belongs to no task.
    pub fn task(self) -> Option<TaskId> {
        self.owner.map(|(task, _)| task)
    }

    /// Which of its task's links it is, if it is one of the [optional](crate::Optional) ones. Opening such a
    /// link must open the file itself, whatever its path now is.
    pub const fn link(self) -> Option<Link> {
        match self.node_type {
            NodeType::Link(link) => Some(link),
            _ => None,
        }
    }

    /// The inode number, for `d_ino` and `st_ino`. It is a hash of the node, unless the host chose
    /// one with [`Extra::with_inode`]. Two nodes can therefore, rarely, have the same number. The
    /// root's is 1, and all others are at least 2.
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

    /// The directory of a task.
    pub(crate) const fn task_directory(task: TaskId, subject: Subject) -> Self {
        Self {
            node_type: NodeType::Directory(Directory::Task(subject)),
            owner: Some((task, subject)),
        }
    }

    /// An entry of this directory. It belongs to the directory's task, unless it is an extra with a
    /// fixed inode number.
    pub(crate) const fn child(self, node_type: NodeType) -> Self {
        match node_type {
            NodeType::Extra(Extra { inode: Some(_), .. }) => Self {
                node_type,
                owner: None,
            },
            _ => Self { node_type, ..self },
        }
    }

    /// Which directory this is, if it is one.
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

/// A directory's built-in entries, other than the directories of tasks. Some are [optional](NodeType::needs).
pub fn built_in(directory: Directory) -> &'static [(&'static str, NodeType)] {
    use NodeType::{OfMachine, OfTask, SelfLink};
    const fn setting(setting: Setting) -> NodeType {
        OfMachine(MachineFile::Setting(setting))
    }
    /// The entries of a process's directory. A thread's directory has all but `task`.
    const OF_PROCESS: &[(&str, NodeType)] = &[
        ("task", NodeType::Directory(Directory::Threads)),
        ("status", OfTask(TaskFile::Status)),
        ("comm", OfTask(TaskFile::Comm)),
        ("cmdline", OfTask(TaskFile::Cmdline)),
        ("stat", OfTask(TaskFile::Stat)),
        ("statm", OfTask(TaskFile::Statm)),
        ("wchan", OfTask(TaskFile::Wchan)),
        ("cgroup", OfTask(TaskFile::Cgroup)),
        ("fd", NodeType::Directory(Directory::Descriptors)),
        ("ns", NodeType::Directory(Directory::Namespaces)),
        ("maps", OfTask(TaskFile::Maps)),
        ("cwd", NodeType::Link(Link::WorkingDirectory)),
        ("root", NodeType::Link(Link::Root)),
        ("exe", NodeType::Link(Link::Executable)),
        ("mounts", OfTask(TaskFile::Mounts)),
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
        ("ns_last_pid", setting(Setting::LastPid)),
    ];
    match directory {
        Directory::Root => &[
            ("sys", NodeType::Directory(Directory::Sys)),
            ("stat", OfMachine(MachineFile::Stat)),
            ("uptime", OfMachine(MachineFile::Uptime)),
            ("cpuinfo", OfMachine(MachineFile::CpuInfo)),
            ("loadavg", OfMachine(MachineFile::LoadAvg)),
            ("meminfo", OfMachine(MachineFile::MemInfo)),
            ("sysvipc", NodeType::Directory(Directory::SysVIpc)),
            ("slabinfo", OfMachine(MachineFile::SlabInfo)),
            ("self", SelfLink(Subject::Process)),
            ("thread-self", SelfLink(Subject::Thread)),
            ("mounts", NodeType::MountsLink),
        ],
        Directory::Sys => &[("kernel", NodeType::Directory(Directory::SysKernel))],
        Directory::SysKernel => SETTINGS,
        Directory::SysVIpc => &[
            ("msg", OfMachine(MachineFile::Ipc(IpcKind::Queue))),
            ("sem", OfMachine(MachineFile::Ipc(IpcKind::Set))),
            ("shm", OfMachine(MachineFile::Ipc(IpcKind::Segment))),
        ],
        Directory::Task(Subject::Process) => OF_PROCESS,
        Directory::Task(Subject::Thread) => &OF_PROCESS[1..],
        Directory::Threads
        | Directory::Extra(_)
        | Directory::Descriptors
        | Directory::Namespaces => &[],
    }
}
