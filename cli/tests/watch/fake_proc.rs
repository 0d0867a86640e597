//! A directory of plain files that imitates `/proc`, for hosts that a test cannot really create.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::sandbox::{Reader, THRONG, command};

pub struct FakeProc {
    pub root: PathBuf,
}

/// The fields that differ between its processes.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub name: &'a [u8],
    pub state: char,
    pub user: u32,
    pub threads: u32,
    pub priority: i32,
    pub ticks: u64,
    pub kib: u64,
    pub task_limit: &'a str,
    pub cgroup: &'a [u8],
}

pub const PLAIN: Process<'_> = Process {
    name: b"plain",
    state: 'S',
    user: 0,
    threads: 1,
    priority: 20,
    ticks: 0,
    kib: 4000,
    task_limit: "unlimited",
    cgroup: b"/",
};

pub fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

impl FakeProc {
    pub fn new(root: PathBuf) -> Self {
        let fake = Self { root };
        for (name, contents) in [
            (
                "stat",
                "cpu  1 0 1 9 0 0 0 0 0 0\ncpu0 1 0 1 9 0 0 0 0 0 0\nbtime 1700000000\n",
            ),
            ("cpuinfo", "processor\t: 0\n\n"),
            ("loadavg", "0.50 1.25 130.00 1/400 9999\n"),
            ("uptime", "1000.00 1.00\n"),
            ("sys/kernel/osrelease", "6.1.0\n"),
            ("sys/kernel/pid_max", "32768\n"),
            ("sys/kernel/threads-max", "100000\n"),
        ] {
            fake.set(name, contents);
        }
        fake.set_memory(24_000_000);
        fake
    }

    pub fn set(&self, name: &str, contents: impl AsRef<[u8]>) {
        write(&self.root.join(name), contents);
    }

    /// `throng` with the words of `line`, reading this directory.
    pub fn throng(&self, line: &str) -> Command {
        let mut throng = command(THRONG, Reader::Automatic);
        throng.args(line.split(' ')).arg("--proc").arg(&self.root);
        throng
    }

    pub fn set_memory(&self, kib: u64) {
        let parts = [
            ("MemTotal", 1),
            ("MemFree", 7),
            ("MemAvailable", 3),
            ("Buffers", 90),
            ("Cached", 11),
        ];
        let more = [("SwapTotal", 4), ("SwapFree", 5), ("SReclaimable", 70)];
        let lines = parts
            .into_iter()
            .chain(more)
            .map(|(key, part)| format!("{key}: {} kB\n", kib / part));
        self.set("meminfo", lines.collect::<String>());
    }

    pub fn add(&self, pid: u32, process: Process<'_>) {
        let Process {
            name,
            state,
            user,
            threads,
            priority,
            ticks,
            kib,
            task_limit,
            cgroup,
        } = process;
        let (bytes, pages) = (kib * 1024, kib / 4);
        let rest = format!(
            ") {state} 1 1 1 0 -1 4194560 90 0 0 0 {ticks} 0 0 0 {priority} 0 {threads} 0 512 {bytes} {pages} 0 1 1 \
             0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0\n"
        );
        let set = |file: &str, contents: &[u8]| self.set(&format!("{pid}/{file}"), contents);
        set(
            "stat",
            &[format!("{pid} (").as_bytes(), name, rest.as_bytes()].concat(),
        );
        set(
            "statm",
            format!("{pages} {pages} {pages} 1 0 1 0\n").as_bytes(),
        );
        let status = format!(
            "Name:\tx\nState:\t{state}\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t1\nUid:\t{user}\t{user}\t{user}\t{user}\n\
             Gid:\t0\t0\t0\t0\nVmSize:\t{kib} kB\nVmRSS:\t{kib} kB\nRssFile:\t{kib} kB\nThreads:\t{threads}\n"
        );
        set("status", status.as_bytes());
        set(
            "limits",
            format!("Max processes             {task_limit}    unlimited    processes\n")
                .as_bytes(),
        );
        set("cgroup", &[b"0::", cgroup, b"\n"].concat());
    }
}
