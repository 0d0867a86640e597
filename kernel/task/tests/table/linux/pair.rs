//! Makes the same requests of Linux and of the layer, and checks that they agree.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use libc::c_long;
use throng_testkit::{Namespace, RemoteThreads, Request};

use super::layer::Layer;
use super::listing::{self, Listing};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Only x86-64 has numbers for `fork`, `vfork` and `getpgrp`.
pub const HAS_LEGACY_CALLS: bool = cfg!(target_arch = "x86_64");
pub const SYS_FORK: c_long = 57;
pub const SYS_VFORK: c_long = 58;
pub const SYS_GETPGRP: c_long = 111;

pub type Memory = [u8; RemoteThreads::MEMORY_BYTES];

/// The request for a system call, whose remaining arguments are 0.
pub fn call(number: c_long, args: &[i32]) -> Request {
    Request::Call(
        number,
        std::array::from_fn(|index| args.get(index).copied().unwrap_or(0)),
    )
}

/// Threads that take requests, by label.
pub trait Threads {
    /// Makes a request without waiting for an answer.
    fn tell(&mut self, label: u32, request: Request);
    /// Makes a request that must block in the system call `number`, and returns once it has.
    fn block(&mut self, label: u32, request: Request, number: c_long);
    /// Waits for the answer to the thread's last request.
    fn answer(&mut self, label: u32) -> i32;
    fn memory(&mut self) -> &mut Memory;
    /// The `status` of every thread, or `None` if one exited while they were being read.
    fn status_files(&self) -> Option<Vec<String>>;
    /// The time on the clock that timeouts go by.
    fn now(&self) -> Duration;

    fn request(&mut self, label: u32, request: Request) -> i32 {
        self.tell(label, request);
        self.answer(label)
    }

    fn call(&mut self, label: u32, number: c_long, args: &[i32]) -> i32 {
        self.request(label, call(number, args))
    }

    /// The directory in `/proc` of the thread that has this TID in the script's namespace.
    fn directory(&self, tid: i32) -> String {
        let files = self.status_files().unwrap();
        format!("/proc/{}", listing::outer_tid(&files, tid as u32).unwrap())
    }
}

impl Threads for RemoteThreads {
    fn tell(&mut self, label: u32, request: Request) {
        RemoteThreads::tell(self, label, request).unwrap();
    }

    /// The thread must be in the script's namespace, and not in a nested one.
    fn block(&mut self, label: u32, request: Request, number: c_long) {
        let tid = self.call(label, libc::SYS_gettid, &[]);
        let path = self.directory(tid) + "/syscall";
        Threads::tell(self, label, request);
        // The file says "running" unless the thread sleeps.
        let is_asleep = || {
            fs::read_to_string(&path)
                .unwrap()
                .starts_with(&format!("{number} "))
        };
        assert!(eventually(is_asleep), "{request:?} does not block on Linux");
    }

    fn answer(&mut self, label: u32) -> i32 {
        RemoteThreads::answer(self, label).unwrap()
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn status_files(&self) -> Option<Vec<String>> {
        listing::status_files_of_linux()
    }

    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// Polls `condition`, and returns false if it has not held within `TIMEOUT`.
fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

/// The same threads on Linux and on the layer.
pub struct Pair {
    remote: RemoteThreads,
    layer: Layer,
    /// What has been done, for failure messages.
    pub log: Vec<String>,
}

impl Pair {
    /// Thread 0 leads a session. Its child, thread 1, is the init of the script's PID namespace, and has an
    /// IPC namespace of its own.
    pub fn boot(namespace: &Namespace) -> Self {
        let (mut remote, mut layer) = (RemoteThreads::start(namespace).unwrap(), Layer::boot());
        let flags = libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::SIGCHLD;
        for threads in [&mut remote as &mut dyn Threads, &mut layer] {
            assert!(threads.call(0, libc::SYS_setsid, &[]) > 0);
            assert!(threads.request(0, Request::Fork(1, flags)) > 0);
        }
        Self {
            remote,
            layer,
            log: Vec::new(),
        }
    }

    /// Makes some `calls` on Linux and through the layer, and returns what both gave.
    #[track_caller]
    pub fn on_both<T: Debug + PartialEq>(&mut self, calls: impl Fn(&mut dyn Threads) -> T) -> T {
        let (linux, layer) = (calls(&mut self.remote), calls(&mut self.layer));
        assert_eq!(
            linux,
            layer,
            "Linux, then the layer, after:\n{}",
            self.log.join("\n")
        );
        linux
    }

    /// Polls Linux's `/proc` until it matches the layer's, and returns that listing. `clear` removes what
    /// cannot be compared.
    #[track_caller]
    pub fn await_agreement(&self, clear: impl Fn(&mut Listing)) -> Listing {
        let read = |threads: &dyn Threads| {
            let mut listing = listing::of_status_files(&threads.status_files()?)?;
            clear(&mut listing);
            Some(listing)
        };
        let (layer, mut linux) = (read(&self.layer).unwrap(), None);
        if eventually(|| {
            linux = read(&self.remote);
            linux.as_ref() == Some(&layer)
        }) {
            return layer;
        }
        let linux = linux.unwrap_or_default();
        let tids: BTreeSet<_> = linux.keys().chain(layer.keys()).collect();
        let row = |tid| match (linux.get(tid), layer.get(tid)) {
            (a, b) if a == b => format!("both  {a:?}"),
            (a, b) => format!("linux {a:?}\nlayer {b:?}"),
        };
        let rows: Vec<_> = tids.into_iter().map(row).collect();
        panic!("{}\n{}", self.log.join("\n"), rows.join("\n"));
    }
}
