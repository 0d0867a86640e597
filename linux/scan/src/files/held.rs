//! Keeping files open from one scan of a series to the next.
//!
//! Reading an open file of a live procfs again from offset 0 gives its current text, and saves the
//! path lookup, `open` and `close`. The file stays tied to its task, not to the number: once the task
//! has exited, a read fails even if the PID has been reused.
//!
//! A file is held from the second time that it is read within [`KEPT_SCANS`] scans, and closed when it
//! has not been read for that many. [`super::allowance`] limits how many are held.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::io::Errno;
use throng_procfs::{Pid, Subject, Tid};

use super::allowance::Allowance;
use super::root::Root;
use crate::snapshot::TaskKey;

/// Less than the period at which idle threads are read in full, so that their files are not held.
const KEPT_SCANS: u32 = 8;

/// The number of descriptors held in this process.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// How many descriptors this process holds open between scans.
pub(crate) fn held_descriptors() -> usize {
    HELD.load(Relaxed)
}

/// The files that are worth holding. Each is one short line, and checks `ptrace` access, if at all, on
/// each read. `hidepid` is checked only when a file is opened.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum HeldFile {
    Stat,
    Statm,
    Schedstat,
}

impl HeldFile {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "stat" => Some(Self::Stat),
            "statm" => Some(Self::Statm),
            _ => None,
        }
    }
}

/// A descriptor that counts in [`HELD`].
struct Descriptor(OwnedFd);

impl Descriptor {
    fn new(file: OwnedFd) -> Self {
        HELD.fetch_add(1, Relaxed);
        Self(file)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

/// A file that was read lately.
struct Slot {
    last_scan: u32,
    descriptor: Option<Descriptor>,
}

#[derive(Default)]
struct Slots {
    /// By task, by whether it is the thread's file and not the process's, and by file.
    files: HashMap<(Pid, Tid, bool, HeldFile), Slot>,
    /// The number of the current scan.
    scan: u32,
    allowance: Allowance,
}

/// The files that are held in one procfs. They are closed when it is dropped.
#[derive(Default)]
pub(crate) struct HeldFiles(Mutex<Slots>);

impl HeldFiles {
    /// Returns the files held in this procfs, and closes those that are no longer wanted. All series
    /// of scans in a process share them, so that one that has paused does not use up the allowance.
    pub fn begin_scan(root: &Root) -> Option<Arc<Self>> {
        static BY_DEVICE: Mutex<Vec<(u64, Weak<HeldFiles>)>> = Mutex::new(Vec::new());
        let device = rustix::fs::fstat(root).ok()?.st_dev;
        let mut all = BY_DEVICE.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, held)| held.strong_count() > 0);
        let known = all.iter().find(|(other, _)| *other == device);
        let held = known.and_then(|(_, held)| held.upgrade());
        let held = held.unwrap_or_else(|| {
            let held = Arc::default();
            all.push((device, Arc::downgrade(&held)));
            held
        });
        drop(all);
        held.advance(Allowance::find(root));
        Some(held)
    }

    /// Starts the next scan, under this allowance.
    fn advance(&self, allowance: Allowance) {
        let slots = &mut *self.lock();
        (slots.scan, slots.allowance) = (slots.scan.wrapping_add(1), allowance);
        slots.files.retain(|_, slot| {
            let is_excess = |held: &mut Descriptor| {
                held_descriptors() > allowance.files || held.0.as_raw_fd() >= allowance.below_number
            };
            slot.descriptor.take_if(is_excess);
            slots.scan.wrapping_sub(slot.last_scan) <= KEPT_SCANS
        });
    }

    fn lock(&self) -> MutexGuard<'_, Slots> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces `text` with a task's file. If the file is not held, `open` opens it.
    ///
    /// The descriptor is out of the table during the read, so a read that hangs blocks no other.
    pub(super) fn read(
        &self,
        (task, file): (TaskKey, HeldFile),
        open: impl FnOnce() -> Result<OwnedFd, Errno>,
        text: &mut Vec<u8>,
    ) -> Result<(), Errno> {
        let key = (task.pid, task.tid, task.subject == Subject::Thread, file);
        let (descriptor, is_wanted, allowance) = {
            let slots = &mut *self.lock();
            let slot = slots.files.entry(key).or_insert(Slot {
                last_scan: slots.scan,
                descriptor: None,
            });
            let is_wanted = std::mem::replace(&mut slot.last_scan, slots.scan) != slots.scan;
            (slot.descriptor.take(), is_wanted, slots.allowance)
        };
        let descriptor = match descriptor.filter(|held| read_line(&held.0, text).is_ok()) {
            Some(held) => held,
            // If a held file failed, its task has exited, and another may have its number.
            None => {
                let file = open()?;
                read_line(&file, text)?;
                if !is_wanted
                    || held_descriptors() >= allowance.files
                    || file.as_raw_fd() >= allowance.below_number
                {
                    return Ok(());
                }
                Descriptor::new(file)
            }
        };
        if let Some(slot) = self.lock().files.get_mut(&key) {
            slot.descriptor = Some(descriptor);
        }
        Ok(())
    }
}

/// Replaces `text` with the contents of a [`HeldFile`], in one system call.
pub(super) fn read_line(file: &OwnedFd, text: &mut Vec<u8>) -> Result<(), Errno> {
    text.clear();
    // The longest is `stat`, whose 52 numbers and name take at most about 1,200 bytes.
    text.reserve(4096);
    rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(text), 0))
        .map(drop)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs::File;

    use super::*;

    const PLENTY: Allowance = Allowance {
        files: usize::MAX,
        below_number: i32::MAX,
    };

    /// Runs a scan that reads one task's `stat` from `path`. Returns its text, and whether it had to
    /// be opened.
    fn scan(held: &HeldFiles, allowance: Allowance, path: &str) -> (String, bool) {
        held.advance(allowance);
        let (mut text, is_opened) = (Vec::new(), Cell::new(false));
        let open = || {
            is_opened.set(true);
            Ok(File::open(path).unwrap().into())
        };
        let key = (TaskKey::process(Pid(1)), HeldFile::Stat);
        held.read(key, open, &mut text).unwrap();
        (String::from_utf8(text).unwrap(), is_opened.get())
    }

    #[test]
    fn a_file_is_held_while_it_is_read_often_and_the_allowance_permits() {
        let held = HeldFiles::default();
        let opens = |allowances: &[Allowance]| -> Vec<bool> {
            let opens = |&allowance| scan(&held, allowance, "/proc/self/stat").1;
            allowances.iter().map(opens).collect()
        };
        assert_eq!(opens(&[PLENTY; 4]), [true, true, false, false]);
        (0..KEPT_SCANS).for_each(|_| held.advance(PLENTY));
        assert_eq!(opens(&[PLENTY; 3]), [true, true, false]);

        let (mut no_files, mut no_numbers) = (PLENTY, PLENTY);
        (no_files.files, no_numbers.below_number) = (0, 0);
        for scarce in [no_files, no_numbers] {
            let allowances = [scarce, scarce, PLENTY, PLENTY];
            assert_eq!(opens(&allowances), [true, true, true, false]);
        }
    }

    #[test]
    fn the_file_of_a_task_that_has_exited_gives_way_to_its_successors() {
        let held = HeldFiles::default();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let path = format!("/proc/{}/stat", child.id());
        assert!(![(); 3].map(|()| scan(&held, PLENTY, &path))[2].1);
        child.wait().unwrap();
        let (text, _) = scan(&held, PLENTY, "/proc/self/stat");
        assert!(text.starts_with(&format!("{} (", std::process::id())));
    }
}
