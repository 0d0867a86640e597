//! Real threads that make whatever system calls a test tells them to.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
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
    /// Create a process with this label, by the system call with this number, which takes no argument.
    ForkBy(u32, libc::c_long),
    /// Create a process with this label by `vfork`.
    Vfork(u32),
    /// Create a thread with this label, and with these further flags of `clone`. Both addresses for its TID
    /// are [`WORD`](RemoteThreads::WORD).
    Thread(u32, i32),
    /// Exec, and keep the same label.
    Exec,
    /// Create a process with this label by `clone3`, whose argument is this many bytes of the memory.
    Clone3(u32, i32),
    /// Set or clear `SA_NOCLDWAIT` for `SIGCHLD`.
    AutoReap(bool),
    /// Discard any pending `SIGCHLD`, `SIGHUP` and `SIGUSR1`, which are always blocked. The `siginfo_t` of
    /// the last is left in the memory.
    TakeSignals,
    /// Set the thread's real, effective and saved user IDs, and stay dumpable.
    SetUser([i32; 3]),
    /// Store this at [`WORD`](RemoteThreads::WORD), and answer with what was there.
    SwapWord(i32),
    /// Any system call. An address must be in the [memory](RemoteThreads::memory), or be the
    /// [word](RemoteThreads::WORD), or else be invalid.
    Call(libc::c_long, [i32; 5]),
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
    /// The answers that have come, by label, until they are asked for.
    answers: BTreeMap<u32, (i32, [u8; Self::MEMORY_BYTES])>,
    /// What a thread has at [`ADDRESS`](Self::ADDRESS). It goes with each request, and comes back with the answer.
    pub memory: [u8; Self::MEMORY_BYTES],
}

impl RemoteThreads {
    /// Where every thread has its [`memory`](Self::memory).
    pub const ADDRESS: i32 = 0x1000_0000;
    /// The size of that.
    pub const MEMORY_BYTES: usize = 320;
    /// The address of an `int` that requests leave alone. All threads share it, until they exec.
    pub const WORD: i32 = 0x1001_0000;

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
            answers: BTreeMap::new(),
            memory: [0; _],
        };
        threads.answer(0)?;
        Ok(threads)
    }

    /// Sends a request without waiting: one that blocks, or that has no answer, such as `exit`.
    pub fn tell(&mut self, label: u32, request: Request) -> io::Result<()> {
        if let Request::Fork(new, _)
        | Request::ForkBy(new, _)
        | Request::Vfork(new)
        | Request::Thread(new, _)
        | Request::Clone3(new, _) = request
        {
            self.fifos.insert(new, fifo(&self.directory, new)?);
        }
        // The negative codes are those of the enum in `c/remote.c`.
        let words = match request {
            Request::Fork(new, flags) => [-1, new as i32, flags, 0, 0, 0],
            Request::Thread(new, flags) => [-2, new as i32, flags, 0, 0, 0],
            Request::Exec => [-3, 0, 0, 0, 0, 0],
            Request::Clone3(new, size) => [-4, new as i32, size, 0, 0, 0],
            Request::AutoReap(is_on) => [-5, is_on.into(), 0, 0, 0, 0],
            Request::TakeSignals => [-6, 0, 0, 0, 0, 0],
            Request::ForkBy(new, number) => [-7, new as i32, number as i32, 0, 0, 0],
            Request::Vfork(new) => [-8, new as i32, 0, 0, 0, 0],
            Request::SetUser([real, effective, saved]) => [-9, real, effective, saved, 0, 0],
            Request::SwapWord(value) => [-10, value, 0, 0, 0, 0],
            Request::Call(number, [a, b, c, d, e]) => [number as i32, a, b, c, d, e],
        };
        (&self.fifos[&label])
            .write_all(&[words.map(i32::to_ne_bytes).as_flattened(), &self.memory].concat())
    }

    /// Sends a request, and waits for the call's result or negated errno.
    pub fn ask(&mut self, label: u32, request: Request) -> io::Result<i32> {
        self.tell(label, request)?;
        self.answer(label)
    }

    /// Waits for a thread's answer to the last thing that it was [told](Self::tell).
    pub fn answer(&mut self, label: u32) -> io::Result<i32> {
        loop {
            if let Some((result, memory)) = self.answers.remove(&label) {
                self.memory = memory;
                return Ok(result);
            }
            self.receive()?;
        }
    }

    fn receive(&mut self) -> io::Result<()> {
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
        let (mut label, mut result, mut memory) = ([0; 4], [0; 4], [0; _]);
        for part in [&mut label[..], &mut result, &mut memory] {
            output.read_exact(part)?;
        }
        self.answers.insert(
            u32::from_ne_bytes(label),
            (i32::from_ne_bytes(result), memory),
        );
        Ok(())
    }
}

fn fifo(directory: &std::path::Path, label: u32) -> io::Result<File> {
    let path = directory.join(label.to_string());
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into())?;
    // The thread may not be root's.
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    File::options().read(true).write(true).open(path)
}
