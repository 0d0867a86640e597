//! What one process did.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use throng_scan::{Fields, Pid, Task};

use super::usage::time_of;
use super::{Life, Series, Usage};
use crate::report::words::text;
use crate::{cgroup, is_kernel_thread};

pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub name: Vec<u8>,
    pub cmdline: Vec<u8>,
    /// The text of `/proc/PID/cgroup`.
    pub cgroup: Vec<u8>,
    /// Whether `cmdline` has been read since it last changed its name.
    pub has_cmdline: bool,
    pub is_kernel_thread: bool,
    pub is_zombie: bool,
    pub life: Life,
    /// The totals of its threads, living and ended. Those of I/O include its reaped children's.
    pub usage: Usage,
    /// The last sample before which one of its threads had run, or else the first that showed it.
    pub last_ran: usize,
    /// The CPU time of its reaped children, at first and at last.
    pub reaped_cpu: [Duration; 2],
    /// The indices of its threads.
    pub threads: Vec<usize>,
    /// Its anonymous memory, resident or in swap, in bytes.
    pub memory: Series,
    pub swapped_bytes: u64,
    pub thread_count: Series,
    pub descriptors: Series,
    /// Its soft `RLIMIT_NOFILE`.
    pub descriptor_limit: Option<u64>,
    /// How many of its children are alive, and how many are zombies.
    pub children: Series,
    pub zombies: Series,
    /// Some of its descriptors. They are looked up only if it does much I/O or leaks them.
    pub files: BTreeMap<u32, OpenFile>,
    /// Whether those include the newest, because it has opened many.
    pub has_newest_files: bool,
    /// In how many samples its [title](Self::title) said that it waited for a lock.
    pub lock_waits: usize,
    /// The parent that it is counted toward, and whether as a zombie.
    pub(super) counted_as: Option<(Pid, bool)>,
}

#[derive(Clone, Debug, Default)]
pub struct OpenFile {
    /// A path, or text such as `socket:[5012]`.
    pub target: Vec<u8>,
    /// Its offset, if that was read.
    pub position: Option<u64>,
    /// How far that offset moved between samples, in all.
    pub moved: u64,
}

impl Process {
    pub(super) fn new(task: &Task<'_>, life: Life) -> Self {
        let reaped = time_of(task.child_cpu.total());
        Self {
            pid: task.pid,
            parent: task.parent,
            name: Vec::new(),
            cmdline: Vec::new(),
            cgroup: Vec::new(),
            has_cmdline: false,
            is_kernel_thread: is_kernel_thread(task),
            is_zombie: false,
            usage: Usage::new(&life),
            last_ran: life.first,
            reaped_cpu: [if life.is_new { Duration::ZERO } else { reaped }; 2],
            life,
            threads: Vec::new(),
            memory: Series::default(),
            swapped_bytes: 0,
            thread_count: Series::default(),
            descriptors: Series::default(),
            descriptor_limit: None,
            children: Series::default(),
            zombies: Series::default(),
            files: BTreeMap::new(),
            has_newest_files: false,
            lock_waits: 0,
            counted_as: None,
        }
    }

    /// Takes its record in the last of the samples at `times`.
    pub(super) fn update(&mut self, task: &Task<'_>, times: &[Duration]) {
        let (sample, time) = (times.len() - 1, times[times.len() - 1]);
        self.life.show(sample);
        self.parent = task.parent;
        self.is_zombie = self.life.seen_as_zombie(task, time);
        if self.name != task.name {
            (self.name, self.has_cmdline) = (task.name.into(), false);
        }
        self.usage.update(task);
        self.reaped_cpu[1] = time_of(task.child_cpu.total());
        self.thread_count.push(time, task.threads.into());
        if task.fields.contains(Fields::RESIDENT | Fields::SHARED) && !self.is_zombie {
            let memory = task.memory;
            self.swapped_bytes = memory.swapped_kib.saturating_mul(1024);
            let resident =
                (memory.resident_kib.saturating_sub(memory.shared_kib)).saturating_mul(1024);
            (self.memory).push(time, resident.saturating_add(self.swapped_bytes));
        }
        self.add_details(task, time);
    }

    pub(super) fn add_details(&mut self, task: &Task<'_>, time: Duration) {
        if task.fields.contains(Fields::CMDLINE) {
            task.cmdline.clone_into(&mut self.cmdline);
            self.has_cmdline = true;
        }
        if task.fields.contains(Fields::CGROUP) {
            task.cgroup.clone_into(&mut self.cgroup);
        }
        if task.fields.contains(Fields::DESCRIPTORS) {
            self.descriptors.push(time, task.descriptors.into());
        }
        if task.fields.contains(Fields::DESCRIPTOR_LIMIT) {
            self.descriptor_limit = Some(task.descriptor_limit).filter(|&max| max != u64::MAX);
        }
    }

    /// Forgets all but the last sample, which becomes the first.
    pub(super) fn restart(&mut self) {
        self.life.restart();
        self.usage.restart();
        self.reaped_cpu[0] = self.reaped_cpu[1];
        (self.last_ran, self.lock_waits, self.has_newest_files) = (0, 0, false);
        self.files.clear();
        for series in [
            &mut self.memory,
            &mut self.thread_count,
            &mut self.descriptors,
            &mut self.children,
            &mut self.zombies,
        ] {
            series.restart();
        }
    }

    /// Adds what a descriptor refers to now, and its offset.
    pub fn add_file(&mut self, descriptor: u32, target: Vec<u8>, position: Option<u64>) {
        let file = self.files.entry(descriptor).or_default();
        let distance = file.position.zip(position).map(|(a, b)| a.abs_diff(b));
        file.moved = file.moved.saturating_add(distance.unwrap_or(0));
        (file.target, file.position) = (target, position);
    }

    /// If it is a process of PostgreSQL's, what it has replaced its arguments with.
    pub fn title(&self) -> Option<&[u8]> {
        let title = self.cmdline.strip_prefix(b"postgres: ")?;
        Some(title.split(|&byte| byte == 0).next()?.trim_ascii_end())
    }

    /// Whether it is in or beneath this cgroup, in any hierarchy.
    pub fn is_beneath(&self, cgroup: &Path) -> bool {
        cgroup::paths(&self.cgroup).any(|own| Path::new(OsStr::from_bytes(own)).starts_with(cgroup))
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", text(&self.name), self.pid)
    }
}

impl OpenFile {
    /// Whether it is a file that holds data, as far as its path tells.
    pub fn is_data(&self) -> bool {
        const PSEUDO: &str = "/proc/ /sys/ /dev/null /dev/zero /dev/full /dev/random /dev/urandom \
            /dev/pts/ /dev/tty /dev/console";
        let is_pseudo = |start: &str| self.target.starts_with(start.as_bytes());
        self.target.starts_with(b"/") && !PSEUDO.split(' ').any(is_pseudo)
    }
}
