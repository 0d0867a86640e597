//! Ordinary programs that have finished starting, and are asleep.
//!
//! `spawn` returns in the middle of `execve`, before the program has its name or arguments. And a
//! program that is not runnable may only be waiting for the disk, in state D.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, openat};

use crate::Namespace;
use crate::task::state_in;

/// Polls until `holds` returns true. Returns false if it has not after this many seconds.
fn poll(seconds: u64, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed().as_secs() >= seconds {
            return false;
        }
        thread::sleep(Duration::from_micros(200));
    }
    true
}

/// Waits until `child` is in state S. `proc` is the procfs of the caller's own PID namespace.
fn wait_until_asleep(proc: &File, child: &Child) {
    let path = format!("{}/stat", child.id());
    let is_asleep = || {
        let file = openat(proc, &path, OFlags::CLOEXEC, Mode::empty()).expect("open stat");
        let stat = io::read_to_string(File::from(file)).expect("read stat");
        state_in(stat.as_bytes()) == Some('S')
    };
    assert!(poll(60, is_asleep), "{path} never showed state S");
}

impl Namespace {
    /// Starts a program such as `sleep` or `cat`, and returns once it is in state S.
    pub fn spawn_sleeping(&self, command: &mut Command) -> Child {
        let child = command.spawn().expect("start the program");
        wait_until_asleep(&self.outer_proc, &child);
        child
    }
}

/// A shell that sleeps reading its standard input, and exits when this is dropped. Its whole
/// environment is `MARK=1`. It needs no privilege, and is not for use in a [`Namespace`].
pub struct SleepingShell(Child);

impl SleepingShell {
    /// Its command line, before any further arguments.
    pub const COMMAND_LINE: [&str; 3] = ["sh", "-c", "echo; read line && exec cat"];

    /// Starts the shell, and returns once nothing about it changes any more.
    pub fn start() -> Self {
        Self::with_arguments(&[])
    }

    /// As [`start`](Self::start), with further arguments that the shell ignores.
    pub fn with_arguments(arguments: &[&str]) -> Self {
        /// Some kernels show no wait channel for any task.
        static LACKS_WCHAN: AtomicBool = AtomicBool::new(false);

        let [program, script @ ..] = Self::COMMAND_LINE;
        let mut command = Command::new(program);
        command.args(script).args(arguments);
        command.env_clear().env("MARK", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = Self(command.spawn().expect("start a shell"));
        shell.read_byte();
        wait_until_asleep(&File::open("/proc").expect("open /proc"), &shell.0);
        // `wchan` is 0 until the task is also off its run queue.
        let wchan = format!("/proc/{}/wchan", shell.pid());
        let has_wchan = || fs::read(&wchan).is_ok_and(|name| name != b"0");
        if !LACKS_WCHAN.load(Relaxed) && !poll(10, has_wchan) {
            LACKS_WCHAN.store(true, Relaxed);
        }
        shell
    }

    /// Its PID.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Has the shell `exec` `cat`, and returns once it has.
    pub fn become_cat(&mut self) {
        let input = self.0.stdin.as_mut().expect("it has not exited");
        input.write_all(b"\n.").expect("write to the shell");
        self.read_byte();
    }

    /// Has it exit, and returns once it is a zombie that has left its CPU.
    pub fn become_zombie(&mut self) {
        drop(self.0.stdin.take());
        let pid = self.pid();
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        // Reading `syscall` waits until a task that is not runnable has left its CPU.
        let has_left =
            || state_in(&read("stat")) == Some('Z') && !read("syscall").starts_with(b"running");
        assert!(poll(60, has_left), "the shell never exited");
    }

    /// Has it exit, and reaps it.
    pub fn reap(&mut self) {
        self.0.wait().expect("wait for the shell");
    }

    fn read_byte(&mut self) {
        let output = self.0.stdout.as_mut().expect("piped at the start");
        output.read_exact(&mut [0]).expect("read from the shell");
    }
}

impl Drop for SleepingShell {
    fn drop(&mut self) {
        self.reap();
    }
}
