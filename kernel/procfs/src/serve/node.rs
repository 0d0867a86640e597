//! Files and directories, and the table of those that are built in.

use crate::{Extra, IpcKind, Kind, Subject, TaskId};

/// Which directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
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
    /// One of the host's, by its id.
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
pub enum What {
    Directory(Place),
    OfTask(TaskFile),
    OfMachine(RootFile),
    /// `self` or `thread-self`.
    Reader(Subject),
    Extra(Extra),
}

/// A file, link or directory. It holds nothing alive: once its task has gone, it gives
/// [`Error::Gone`](crate::Error::Gone), whoever has that number by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub(crate) what: What,
    pub(crate) owner: Option<(TaskId, Subject)>,
}

impl Node {
    /// Where every path starts.
    pub const ROOT: Self = Self {
        what: What::Directory(Place::Root),
        owner: None,
    };

    /// What it is.
    pub const fn kind(self) -> Kind {
        match self.what {
            What::Directory(_) => Kind::Directory,
            What::OfTask(_) | What::OfMachine(_) => Kind::File,
            What::Reader(_) => Kind::Link,
            What::Extra(extra) => extra.kind,
        }
    }

    /// The task whose directory it is, or is within.
    pub fn task(self) -> Option<TaskId> {
        self.owner.map(|(task, _)| task)
    }

    /// A number for `d_ino` and `st_ino`: a hash or the host's choice, and never 0. The root's is 1.
    pub fn inode(self) -> u64 {
        if let What::Extra(Extra {
            inode: Some(inode), ..
        }) = self.what
        {
            return inode.max(2);
        }
        struct Mixer(u64);
        impl core::hash::Hasher for Mixer {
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
        let mut mixer = Mixer(1);
        core::hash::Hash::hash(&self, &mut mixer);
        if self == Self::ROOT {
            1
        } else {
            (mixer.0 >> 1).max(2)
        }
    }

    pub(crate) const fn of(task: TaskId, subject: Subject) -> Self {
        Self {
            what: What::Directory(Place::Task(subject)),
            owner: Some((task, subject)),
        }
    }

    pub(crate) const fn child(self, what: What) -> Self {
        match what {
            What::Extra(Extra { inode: Some(_), .. }) => Self { what, owner: None },
            _ => Self { what, ..self },
        }
    }

    pub(crate) const fn place(self) -> Option<Place> {
        match self.what {
            What::Directory(place) => Some(place),
            What::Extra(Extra {
                id,
                kind: Kind::Directory,
                ..
            }) => Some(Place::Extra(id)),
            _ => None,
        }
    }
}

/// The entries that a directory has by name.
pub fn built_in(place: Place) -> &'static [(&'static str, What)] {
    use What::*;
    const fn setting(setting: Setting) -> What {
        OfMachine(RootFile::Setting(setting))
    }
    /// A thread's directory lacks the first.
    const OF_PROCESS: &[(&str, What)] = &[
        ("task", Directory(Place::Threads)),
        ("status", OfTask(TaskFile::Status)),
        ("comm", OfTask(TaskFile::Comm)),
        ("cmdline", OfTask(TaskFile::Cmdline)),
        ("stat", OfTask(TaskFile::Stat)),
        ("statm", OfTask(TaskFile::Statm)),
        ("wchan", OfTask(TaskFile::Wchan)),
        ("cgroup", OfTask(TaskFile::Cgroup)),
    ];
    const SETTINGS: &[(&str, What)] = &[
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
    match place {
        Place::Root => &[
            ("sys", Directory(Place::Sys)),
            ("stat", OfMachine(RootFile::Stat)),
            ("uptime", OfMachine(RootFile::Uptime)),
            ("cpuinfo", OfMachine(RootFile::CpuInfo)),
            ("loadavg", OfMachine(RootFile::LoadAvg)),
            ("meminfo", OfMachine(RootFile::MemInfo)),
            ("sysvipc", Directory(Place::SysVIpc)),
            ("slabinfo", OfMachine(RootFile::SlabInfo)),
            ("self", Reader(Subject::Process)),
            ("thread-self", Reader(Subject::Thread)),
        ],
        Place::Sys => &[("kernel", Directory(Place::SysKernel))],
        Place::SysKernel => SETTINGS,
        Place::SysVIpc => &[
            ("msg", OfMachine(RootFile::Ipc(IpcKind::Queue))),
            ("sem", OfMachine(RootFile::Ipc(IpcKind::Set))),
            ("shm", OfMachine(RootFile::Ipc(IpcKind::Segment))),
        ],
        Place::Task(Subject::Process) => OF_PROCESS,
        Place::Task(Subject::Thread) => &OF_PROCESS[1..],
        Place::Threads | Place::Extra(_) => &[],
    }
}
