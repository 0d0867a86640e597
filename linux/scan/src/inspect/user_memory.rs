//! Reading a few words of other processes' memory, without waiting long for one that is stuck.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::Duration;

use throng_procfs::Pid;

use crate::helpers;

/// How long a read may take before its process is given up on.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same with [reserved](helpers::reserve) helpers, and how many of those are never used.
const BRIEFLY: Duration = Duration::from_millis(100);
const SPARED_HELPERS: usize = 4;

/// A reader of `/proc/PID/mem`, which waits for the process's `mmap_lock`.
#[derive(Debug, Default)]
pub struct UserMemory {
    /// The processes for which a read has hung.
    hung: BTreeSet<Pid>,
}

impl UserMemory {
    /// The three 32-bit words at each address. A helper thread reads them. If none can be started
    /// the caller does, provided that `is_safe` says that the process is not stuck.
    pub fn read(
        &mut self,
        pid: Pid,
        addresses: &[u64],
        is_safe: impl Fn() -> bool,
    ) -> Vec<Option<[u32; 3]>> {
        let (mut words, unread) = (None, || vec![None; addresses.len()]);
        if !self.hung.contains(&pid) {
            let ((sender, receiver), copy) = (mpsc::channel(), addresses.to_vec());
            let work = move || drop(sender.send(read(pid, &copy)));
            words = match helpers::idle() {
                // Scans have more need of reserved helpers.
                Some(idle) if idle <= SPARED_HELPERS || !is_safe() => return unread(),
                Some(_) => helpers::start(work).and_then(|_| receiver.recv_timeout(BRIEFLY).ok()),
                None => match helpers::start(work) {
                    Some(_) => receiver.recv_timeout(PATIENCE).ok(),
                    None => is_safe().then(|| read(pid, addresses)),
                },
            };
            self.hung.extend(words.is_none().then_some(pid));
        }
        words.unwrap_or_else(unread)
    }
}

fn read(pid: Pid, addresses: &[u64]) -> Vec<Option<[u32; 3]>> {
    let memory = File::open(format!("/proc/{pid}/mem")).ok();
    let at = |&address: &u64| {
        let mut words = [[0; 4]; 3];
        (memory
            .as_ref()?
            .read_exact_at(words.as_flattened_mut(), address))
        .ok()?;
        Some(words.map(u32::from_ne_bytes))
    };
    addresses.iter().map(at).collect()
}
