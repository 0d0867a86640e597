//! The reads that have hung, so that no scan starts them again.
//!
//! A helper that the watchdog abandons keeps its thread and descriptors until its read returns.
//! While it does, every scan in this process leaves out the files of that process that would hang
//! too. So a stuck process costs one helper and one timeout, however many scans follow. (If several
//! workers reach its threads before the first is seen to block, it costs one helper for each.)

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::fs::AtFlags;
use throng_procfs::table::{File, Lock, NEVER_BLOCKS, TAKES_MMAP_LOCK};
use throng_procfs::{Fields, Pid};

use crate::files::Root;
use crate::{helpers, watchdog};

/// Which request a worker is reading, and which file. Aligned so that no two workers write to one
/// cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CurrentRead {
    /// One more than the number of the request, or 0 between requests.
    item: AtomicUsize,
    /// An index in [`File::ALL`].
    file: AtomicU8,
}

impl CurrentRead {
    pub fn begin(&self, item: usize) {
        self.set_file(File::Status);
        self.item.store(item + 1, Relaxed);
    }

    pub fn set_file(&self, file: File) {
        self.file.store(file as u8, Relaxed);
    }

    pub fn end(&self) {
        self.item.store(0, Relaxed);
    }

    /// The request and the file, unless the worker is between requests.
    pub fn get(&self) -> Option<(usize, File)> {
        let item = self.item.load(Relaxed).checked_sub(1)?;
        Some((item, File::ALL[usize::from(self.file.load(Relaxed))]))
    }
}

/// Tells a process from a later one with the same PID, and from one in another procfs.
///
/// The start time would not do, because reading `stat` can hang. procfs gives each process's
/// directory a new inode number, which lasts for as long as the blocked helper uses a file in it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    device: u64,
    inode: u64,
    /// A new name is taken as a sign of `execve`, which replaces the address space and its lock.
    name: Option<Vec<u8>>,
}

impl Identity {
    /// The identity of the process that has this PID now, if one does.
    pub fn of(root: &Root, pid: Pid) -> Option<Self> {
        let directory = rustix::fs::statat(root, pid.to_string(), AtFlags::empty()).ok()?;
        let name = root.is_live().then(|| root.text(&format!("{pid}/comm")));
        Some(Self {
            device: directory.st_dev,
            inode: directory.st_ino,
            name: name.flatten(),
        })
    }
}

/// A read that an abandoned helper began.
struct HungRead {
    pid: Pid,
    identity: Identity,
    file: File,
    /// It cannot be upgraded once the read has returned and the helper has exited.
    helper: Weak<CurrentRead>,
}

/// Shared by all scans, because a caller need not tell one scan about the one before.
static HUNG_READS: Mutex<Vec<HungRead>> = Mutex::new(Vec::new());

/// The reads that have still not returned.
fn hung_reads() -> MutexGuard<'static, Vec<HungRead>> {
    let mut reads = HUNG_READS.lock().unwrap_or_else(PoisonError::into_inner);
    reads.retain(|read| read.helper.strong_count() > 0);
    reads
}

/// What cannot be read of a process.
#[derive(Clone, Copy, Default)]
struct Avoid {
    fields: Fields,
    /// Whether `stat` must not be opened, even for the fields that `status` has too.
    stat: bool,
}

impl Avoid {
    /// Adds a file that hung, and the others that wait for the same lock.
    fn add(&mut self, file: File) {
        self.stat |= file.lock() == Lock::Exec;
        self.fields |= match (file, file.lock()) {
            // `status` is the last resort.
            (File::Status, _) => Fields::all(),
            (_, Lock::None) => file.fields(),
            (_, Lock::Mmap) => TAKES_MMAP_LOCK,
            (_, Lock::Exec) => NEVER_BLOCKS.complement(),
        };
    }
}

/// The processes of one procfs whose reads are known to hang.
#[derive(Default)]
pub(crate) struct HungProcesses {
    by_pid: BTreeMap<Pid, Avoid>,
    /// What is avoided in every process, because no helper is left to risk on it.
    everywhere: Option<Avoid>,
    is_live: bool,
}

impl HungProcesses {
    /// The processes on which the helpers of earlier scans are still blocked.
    pub fn find(root: &Root) -> Self {
        let reads: Vec<_> = (hung_reads().iter())
            .map(|read| (read.pid, read.identity.clone(), read.file))
            .collect();
        let mut hung = Self {
            is_live: root.is_live(),
            ..Self::default()
        };
        for (pid, identity, file) in reads {
            if Identity::of(root, pid) == Some(identity) {
                hung.by_pid.entry(pid).or_default().add(file);
            }
        }
        hung.check_budget();
        hung
    }

    /// Records that `helper` was abandoned while it read `file` of this process. `identity` is
    /// `None` if the process has exited.
    pub fn add(
        &mut self,
        pid: Pid,
        identity: Option<Identity>,
        file: File,
        helper: &Arc<CurrentRead>,
    ) {
        self.by_pid.entry(pid).or_default().add(file);
        hung_reads().extend(identity.map(|identity| HungRead {
            pid,
            identity,
            file,
            helper: Arc::downgrade(helper),
        }));
        self.check_budget();
    }

    /// Once no more helpers may be abandoned, avoids in every process the files that hung in any.
    fn check_budget(&mut self) {
        let reads = hung_reads();
        if !reads.is_empty() && watchdog::helper_budget() == 0 {
            let avoid = self.everywhere.get_or_insert_default();
            reads.iter().for_each(|read| avoid.add(read.file));
        }
        // The calling thread is about to read, and a program that reserves helpers must not block.
        if helpers::idle() == Some(0) {
            self.everywhere.get_or_insert_default().add(File::Stat);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_pid.is_empty() && self.everywhere.is_none()
    }

    /// The fields to ask for in place of `fields`, or `None` if no read of those is known to hang.
    pub fn instead_of(&self, pid: Pid, fields: Fields) -> Option<Fields> {
        let [own, everywhere] =
            [self.by_pid.get(&pid).copied(), self.everywhere].map(Option::unwrap_or_default);
        let avoided = own.fields | everywhere.fields;
        if (own.stat || everywhere.stat) && fields.intersects(Fields::STAT) {
            // Asking for credentials makes the reader open `status`, which then also supplies the
            // fields that it shares with `stat`.
            let mut instead = (fields | Fields::CREDENTIALS) - avoided;
            // Unless the procfs is live, the reader takes the name from `stat` and not `comm`.
            instead.set(Fields::NAME, self.is_live && instead.contains(Fields::NAME));
            return Some(instead);
        }
        fields.intersects(avoided).then(|| fields - avoided)
    }
}
