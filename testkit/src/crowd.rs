//! Crowds, which are large sets of sleeping tasks, and the lock that allows only one crowd at a time
//! on a machine.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, geteuid};
use rustix::process::{kill_process_group, test_kill_process_group, waitpgid};

use crate::{Namespace, testproc};

/// The most tasks that a crowd may have. Each also takes a PID in the initial PID namespace, where
/// `pid_max` may be only 32,768.
pub const MAX_TASKS: u32 = 20_000;

const LOCK_PATH: &str = "/tmp/throng-crowd.lock";

/// The machine-wide lock that must be held to run a crowd. It is released on drop.
pub struct CrowdLock {
    _file: File,
}

impl CrowdLock {
    /// Waits until no one else, of any uid, holds the lock.
    pub fn acquire() -> io::Result<CrowdLock> {
        // An existing file is opened read-only: flock needs no more, and in a sticky
        // directory even root may be refused `O_CREAT` on another user's file.
        let file = match File::create_new(LOCK_PATH) {
            Ok(file) => {
                file.set_permissions(Permissions::from_mode(0o644))?;
                file
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => File::open(LOCK_PATH)?,
            Err(error) => return Err(error),
        };
        file.lock()?;
        Ok(CrowdLock { _file: file })
    }
}

/// How a crowd's tasks are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of processes.
    pub processes: u32,
    /// The number of threads in each process, including the main thread.
    pub threads: u32,
}

impl Shape {
    /// The number of tasks in all.
    pub fn tasks(self) -> u32 {
        self.processes.saturating_mul(self.threads)
    }
}

/// How a crowd's program is linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Every process maps the system's C library, as most real processes do. Whenever the kernel walks
    /// the mappings of one of its pages, other dynamically linked programs wait to start or exit.
    Dynamic,
    /// The processes share no file with any other program.
    Static,
}

/// Sleeping tasks, all named `crowd`. Dropping the crowd kills them and waits until their PIDs are free.
pub struct Crowd<'a> {
    /// The process group, as numbered in the caller's PID namespace. Under [`Namespace::run`] that is
    /// not the number that `/proc` shows.
    group: Pid,
    pid: u32,
    /// Keeps the namespace alive, and the lock held, for as long as the crowd exists.
    held: PhantomData<(&'a Namespace, &'a mut CrowdLock)>,
}

impl<'a> Crowd<'a> {
    /// Starts a dynamically linked crowd, and returns once every task exists. `owner` is the tasks' uid
    /// and gid; `None` keeps the caller's.
    pub fn start(
        namespace: &'a Namespace,
        lock: &'a mut CrowdLock,
        shape: Shape,
        owner: Option<u32>,
    ) -> io::Result<Crowd<'a>> {
        Self::start_linked(namespace, lock, shape, Linkage::Dynamic, owner)
    }

    /// As [`start`](Self::start), with a choice of how the crowd's program is linked.
    pub fn start_linked(
        namespace: &'a Namespace,
        _lock: &'a mut CrowdLock,
        shape: Shape,
        linkage: Linkage,
        owner: Option<u32>,
    ) -> io::Result<Crowd<'a>> {
        if !(1..=MAX_TASKS).contains(&shape.tasks()) {
            let cause = format!("a crowd has 1 to {MAX_TASKS} tasks, not {}", shape.tasks());
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let mut command = match linkage {
            Linkage::Dynamic => namespace.testproc("crowd"),
            Linkage::Static => namespace.static_testproc("crowd")?,
        };
        command.args([shape.processes, shape.threads].map(|count| count.to_string()));
        if let Some(uid) = owner.filter(|&uid| uid != geteuid().as_raw()) {
            command.uid(uid).gid(uid);
        }
        let mut first = command.process_group(0).spawn()?;
        let mut crowd = Crowd {
            group: Pid::from_child(&first),
            pid: 0,
            held: PhantomData,
        };
        crowd.pid = testproc::read_number(&mut first)?;
        Ok(crowd)
    }

    /// The PID, in the private namespace, of the crowd's first process, which is the parent of the
    /// others.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns a function that briefly wakes one thread of each process. Any thread may call
    /// the function.
    pub fn waker(&self) -> impl Fn() + Send + use<> {
        let group = self.group;
        move || _ = kill_process_group(group, Signal::URG)
    }
}

impl Drop for Crowd<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
        // Orphans are reparented to the namespace's PID 1. After `Namespace::enter` that is this
        // process, which must reap them. Under `Namespace::run`, wait for PID 1 to do so.
        while test_kill_process_group(self.group).is_ok() {
            while waitpgid(self.group, WaitOptions::empty()).is_ok() {}
            thread::sleep(Duration::from_millis(2));
        }
    }
}
