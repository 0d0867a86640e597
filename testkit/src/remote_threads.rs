//! Real threads that make whatever system calls a test tells them to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::Namespace;

/// What one of the [`RemoteThreads`] is to do. Threads are identified by *labels*: numbers that the
/// test chooses, which are unrelated to their TIDs.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// Create a process with this label, and with these flags of `clone`.
    Fork(u32, i32),
    /// Create a thread with this label.
    Thread(u32),
    /// Exec, and keep the same label.
    Exec,
    /// `waitid(idtype, id, options)`. The answer is `si_pid`, `si_code` and `si_status`.
    WaitId(u32, u32, u32),
    /// Set or clear `SA_NOCLDWAIT` for `SIGCHLD`.
    AutoReap(bool),
    /// Discard any pending `SIGCHLD`, `SIGHUP` and `SIGUSR1`, which are always blocked.
    TakeSignals,
    /// Any system call whose arguments are integers.
    Call(libc::c_long, [i32; 4]),
}

/// Threads in other processes, which make system calls on [`Request`]: the thread with label 0, and all
/// its descendants. They are killed when their namespace ends.
pub struct RemoteThreads {
    /// The process that began with label 0. Every thread writes its answers to its standard
    /// output.
    first: Child,
    directory: PathBuf,
    /// For each label, the FIFO in `directory` from which that thread reads its requests.
    fifos: BTreeMap<u32, File>,
}

impl RemoteThreads {
    /// Starts the thread with label 0.
    pub fn start(namespace: &Namespace) -> io::Result<Self> {
        let directory = namespace.scratch().join("remote-threads");
        fs::create_dir(&directory)?;
        let fifos = BTreeMap::from([(0, fifo(&directory, 0)?)]);
        let first = namespace
            .testproc("remote")
            .arg(&directory)
            .arg("0")
            .spawn()?;
        let mut threads = Self {
            first,
            directory,
            fifos,
        };
        threads.answer()?;
        Ok(threads)
    }

    /// Sends a request that has no answer, such as `exit`.
    pub fn tell(&mut self, label: u32, request: Request) -> io::Result<()> {
        if let Request::Fork(new, _) | Request::Thread(new) = request {
            self.fifos.insert(new, fifo(&self.directory, new)?);
        }
        // The negative codes are those of the enum in `c/remote.c`.
        let words = match request {
            Request::Fork(new, flags) => [-1, new as i32, flags, 0, 0],
            Request::Thread(new) => [-2, new as i32, 0, 0, 0],
            Request::Exec => [-3, 0, 0, 0, 0],
            Request::WaitId(kind, id, options) => [-4, kind as i32, id as i32, options as i32, 0],
            Request::AutoReap(is_on) => [-5, is_on.into(), 0, 0, 0],
            Request::TakeSignals => [-6, 0, 0, 0, 0],
            Request::Call(number, [a, b, c, d]) => [number as i32, a, b, c, d],
        };
        (&self.fifos[&label]).write_all(words.map(i32::to_ne_bytes).as_flattened())
    }

    /// Sends a request, and waits for the answer. The first number is the call's result, or its negated
    /// errno. The other two are 0, except for [`Request::WaitId`].
    pub fn ask(&mut self, label: u32, request: Request) -> io::Result<[i32; 3]> {
        self.tell(label, request)?;
        self.answer()
    }

    fn answer(&mut self) -> io::Result<[i32; 3]> {
        let output = self
            .first
            .stdout
            .as_mut()
            .expect("testproc's output is piped");
        let timeout = Timespec {
            tv_sec: 20,
            tv_nsec: 0,
        };
        if rustix::event::poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&timeout))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut line = [0; 80];
        let len = output.read(&mut line)?;
        let line = String::from_utf8_lossy(&line[..len]);
        let numbers: Vec<_> = line.split_whitespace().flat_map(str::parse).collect();
        numbers
            .try_into()
            .map_err(|_| io::Error::other(format!("a remote thread answered {line:?}")))
    }
}

fn fifo(directory: &std::path::Path, label: u32) -> io::Result<File> {
    let path = directory.join(label.to_string());
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into())?;
    File::options().read(true).write(true).open(path)
}
