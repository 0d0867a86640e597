//! Where a command's facts come from.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use throng_scan::{Fields, Pid, Scan, Snapshot};

use crate::columns::terminal::Devices;
use crate::columns::{Context, Modifiers};
use crate::locale::Charset;

/// More than Linux puts in any file that is read here.
const MOST_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Origin {
    /// Read this procfs, or a copy of one, instead of /proc
    #[arg(long = "proc", value_name = "DIR")]
    pub proc_dir: Option<PathBuf>,
}

impl Origin {
    pub fn root(&self) -> &Path {
        self.proc_dir.as_deref().unwrap_or(Path::new("/proc"))
    }

    /// Whether `/dev`, `/sys` and `/run` here describe the same host.
    pub fn is_local(&self) -> bool {
        self.root() == Path::new("/proc")
    }

    /// Whether the tasks are the running kernel's.
    pub fn is_live(&self) -> bool {
        rustix::fs::statfs(self.root()).is_ok_and(|fs| fs.f_type == rustix::fs::PROC_SUPER_MAGIC)
    }

    pub fn devices(&self) -> Devices {
        if self.is_local() {
            Devices::Local
        } else {
            Devices::Foreign
        }
    }

    pub fn scan(&self, fields: Fields) -> Scan {
        // Waiting for each stuck process takes a few descriptors, and the usual soft limit covers only 300.
        let limit = getrlimit(Resource::Nofile);
        let current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
        Scan::new(fields).proc_dir(self.root())
    }

    pub fn context(&self, snapshot: &Snapshot, modifiers: Modifiers, charset: Charset) -> Context {
        Context::new(snapshot.host(), modifiers, charset, self.devices())
    }

    /// This process's number there, if it has one.
    pub fn own_pid(&self) -> Option<Pid> {
        let link = self.root().join("self").read_link().ok()?;
        link.to_str()?
            .parse()
            .ok()
            .map(Pid)
            .filter(|_| self.is_live())
    }

    /// A file about the whole host, if it can be read.
    pub fn text(&self, name: &str) -> Option<String> {
        read(&self.root().join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Such a file's word at `index`.
    pub fn value<T: FromStr>(&self, name: &str, index: usize) -> Option<T> {
        self.text(name)?.split_whitespace().nth(index)?.parse().ok()
    }
}

/// A whole file. It could be a FIFO or endless, in a directory that only looks like the kernel's.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(MOST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn warn_of_stuck(snapshot: &Snapshot) {
    for pid in snapshot.stuck() {
        crate::warn(format_args!(
            "process {pid} is stuck: what could not be read of it is left out"
        ));
    }
}
