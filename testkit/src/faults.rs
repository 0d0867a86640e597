//! Processes that block a reader of `/proc`, or exit while it reads.

use std::{fs, io};

use crate::{CrowdLock, Namespace, Workload, testproc};

/// A process named `stuck` whose `mmap_lock` is held, so that reading its `cmdline` blocks.
///
/// Starting one needs `/dev/fuse`; `c/stuck.c` explains how it works. The lock is released when the
/// namespace ends, or after 40 seconds.
pub struct Stuck {
    pid: u32,
}

impl Stuck {
    /// Starts the process, and returns once a read of its `cmdline` has been seen to block.
    pub fn start(namespace: &Namespace) -> io::Result<Stuck> {
        Ok(Self::start_many(namespace, 1)?.remove(0))
    }

    /// Starts `count` such processes, in parallel.
    pub fn start_many(namespace: &Namespace, count: usize) -> io::Result<Vec<Stuck>> {
        let spawn = |_| {
            // Each mount point adds an entry, so the number of entries gives a new name.
            let unused_number = fs::read_dir(namespace.scratch())?.count();
            let mount_point = namespace.scratch().join(format!("hung-{unused_number}"));
            fs::create_dir(&mount_point)?;
            namespace.testproc("stuck").arg(mount_point).spawn()
        };
        let mut servers = (0..count).map(spawn).collect::<io::Result<Vec<_>>>()?;
        let ready = |server| testproc::read_number(server).map(|pid| Stuck { pid });
        servers.iter_mut().map(ready).collect()
    }

    /// The process's PID in the private namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }
}

/// A sleeping process of two threads, which the test kills and reaps at a moment of its choice.
pub struct ShortLived(Workload);

impl ShortLived {
    /// Starts the process.
    pub fn start(namespace: &Namespace) -> io::Result<ShortLived> {
        Workload::start(namespace, "crowd", |command| _ = command.args(["1", "2"])).map(ShortLived)
    }

    /// The process's PID in the private namespace.
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// Kills and reaps the process.
    pub fn reap(self) -> io::Result<()> {
        self.0.reap()
    }
}

/// Starts 300 processes and 300 threads named `churn`. Until the namespace ends, half of the processes
/// and half of the threads keep exiting and being replaced. The rest never exit.
pub fn start_churn(namespace: &Namespace, _lock: &mut CrowdLock) -> io::Result<()> {
    testproc::read_number(&mut namespace.testproc("churn").spawn()?).map(drop)
}
