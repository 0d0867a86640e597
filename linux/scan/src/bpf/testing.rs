//! What the BPF reader's unit tests share.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use throng_procfs::Tid;

/// A shell that sleeps reading its standard input, and exits when this is dropped.
pub(super) struct Sleeper(Child);

impl Sleeper {
    pub fn start() -> Self {
        Self::with_arguments(&[])
    }

    /// Its command line is `sh`, `-c`, `echo; read line`, and then `arguments`.
    pub fn with_arguments(arguments: &[&str]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", "echo; read line"]).args(arguments);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        // `wchan` is 0 until the task is off its run queue, and on some kernels for ever.
        let (wchan, began) = (format!("/proc/{}/wchan", child.id()), Instant::now());
        while std::fs::read(&wchan).unwrap() == b"0" && began.elapsed().as_secs() < 5 {
            std::thread::yield_now();
        }
        Self(child)
    }

    pub fn tid(&self) -> Tid {
        Tid(self.0.id())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Whether the running kernel's version is this one or later.
pub(super) fn kernel_is_at_least(major: u32, minor: u32) -> bool {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2);
    numbers
        .map(|number| number.parse::<u32>().unwrap())
        .ge([major, minor])
}
