//! A kernel with an init, and shorthand for calls that are expected to succeed.

use std::ops::Deref;
use std::task::Poll;

use throng_kernel::ipc::{Id, Key, SemOp, StatTarget};
use throng_kernel::{Error, Kernel};
use throng_testkit::{MockHost, MockThread};

pub type Task = throng_kernel::Task<MockHost>;

pub struct Fixture {
    pub kernel: Kernel<MockHost>,
    pub init: Task,
}

impl Deref for Fixture {
    type Target = Kernel<MockHost>;

    fn deref(&self) -> &Self::Target {
        &self.kernel
    }
}

/// The host's data for a new thread whose uid is 0.
pub fn root() -> MockThread {
    MockThread::new("task", 0)
}

impl Fixture {
    pub fn new() -> Self {
        let kernel = Kernel::new(MockHost::default()).unwrap();
        Self {
            init: kernel.spawn(MockThread::new("init", 0)).unwrap(),
            kernel,
        }
    }

    pub fn clone_of(&self, task: &Task, flags: u64) -> Task {
        self.commit_clone(self.begin_clone(task, flags, root()).unwrap())
            .unwrap()
    }

    /// Forks a child of init.
    pub fn child(&self) -> Task {
        self.fork(&self.init, root()).unwrap()
    }

    /// Creates a set of two semaphores, the first with this value.
    pub fn set(&self, value: i32) -> Id {
        let set = self.semget(&self.init, Key::PRIVATE, 2, 0o666).unwrap();
        self.ipc(&self.init, |ipc| ipc.sem_set_value(set, 0, value))
            .map(|()| set)
            .unwrap()
    }

    /// A `semop` on the set's first semaphore.
    pub fn add(&self, task: &Task, set: Id, change: i16, flags: i32) -> Result<Poll<()>, Error> {
        self.semop(task, set, &[SemOp::new(0, change, flags)])
    }

    /// The value of the set's first semaphore.
    pub fn value(&self, set: Id) -> u16 {
        self.sem_value(&self.init, set, 0).unwrap().0
    }

    pub fn segment(&self, pages: u64) -> Id {
        self.shmget(&self.init, Key::PRIVATE, pages * 4_096, 0o666)
            .unwrap()
    }

    pub fn attach(&self, task: &Task, id: Id, address: u64) -> Result<u64, Error> {
        self.shmat(task, id, 0, 0, |_, _| Ok(address))
    }

    /// A segment's `shm_nattch`, or `None` if the segment is gone.
    pub fn attachments(&self, id: Id) -> Option<u64> {
        self.shm_stat(&self.init, StatTarget::Id(id))
            .ok()
            .map(|stat| stat.nattch)
    }

    /// Waits for a child that has already changed state, and returns its PID and wait status.
    pub fn reap(&self, parent: &Task) -> (u32, i32) {
        let Ok(Poll::Ready(Some(report))) = self.wait4(parent, -1, 0) else {
            panic!("no child has changed state")
        };
        (report.pid.0, report.change.wait_status())
    }

    pub fn read(&self, reader: &Task, path: &str) -> String {
        let (proc, mut text) = (self.procfs(Some(reader)), Vec::new());
        proc.read(
            proc.resolve(path.as_bytes()).unwrap(),
            &mut |bytes: &[u8]| text.extend(bytes),
        )
        .unwrap();
        String::from_utf8(text).unwrap()
    }

    /// Fields of a `stat` file, by their numbers in `proc_pid_stat(5)`.
    pub fn stat(&self, reader: &Task, directory: &str, fields: &[usize]) -> String {
        let text = self.read(reader, &format!("{directory}/stat"));
        fields
            .iter()
            .map(|field| text.split_whitespace().nth(field - 1).unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
