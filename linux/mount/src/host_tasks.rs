//! Finding the process of a host thread, since FUSE gives only the requester's TID.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC};
use throng_procfs::{Pid, Task, Tid};

/// The host's procfs for the mounter's PID namespace, which is the one that FUSE's TIDs are in.
pub struct HostTasks(OwnedFd);

impl HostTasks {
    /// Opens `/proc`, if it is that procfs. Call it before mounting: the view may be mounted on
    /// `/proc`, and a server that read its own mount would deadlock.
    pub fn open() -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let host = Self(rustix::fs::open("/proc", flags, Mode::empty()).ok()?);
        if rustix::fs::fstatfs(&host.0).ok()?.f_type != PROC_SUPER_MAGIC {
            return None;
        }
        // `NSpid` has one ID for each namespace from the procfs's down to this process's.
        let status = host.status("self").ok()?;
        let mut lines = status.split(|&byte| byte == b'\n');
        let ids = lines.find_map(|line| line.strip_prefix(b"NSpid:"));
        ids.is_none_or(|ids| !ids.trim_ascii().contains(&b'\t'))
            .then_some(host)
    }

    /// The process that has this thread. The thread may be waiting for this server, but holds no
    /// lock that reading its `status` takes.
    pub fn process_of(&self, tid: Tid) -> Option<Pid> {
        let (status, mut task) = (self.status(&tid.to_string()).ok()?, Task::default());
        task.parse_status(&status).ok().map(|()| task.pid)
    }

    fn status(&self, task: &str) -> io::Result<Vec<u8>> {
        let path = format!("{task}/status");
        let file = rustix::fs::openat(&self.0, path, OFlags::CLOEXEC, Mode::empty())?;
        let mut text = Vec::with_capacity(4096);
        File::from(file).read_to_end(&mut text)?;
        Ok(text)
    }
}
