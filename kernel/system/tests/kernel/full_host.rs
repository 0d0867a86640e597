//! A host with everything that is optional: user namespaces, usage, and all of `/proc`. Its lock counts
//! how often it is taken, and how many records are looked up while it is held.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use throng_kernel::lock_api::{GuardNoSend, RawMutex};
use throng_kernel::procfs::{self, Access, Link, LinkTarget, Mapping, Mount, Optional};
use throng_kernel::task::shared::lookups;
use throng_kernel::{Capability, Credentials, Exit, Host, Kernel, Pid, Signal, Usage};

pub type Task = throng_kernel::Task<FullHost>;

thread_local! {
    /// The most look-ups that this thread has made while it held one lock.
    pub static LONGEST_HOLD: Cell<u64> = const { Cell::new(0) };
    /// The addresses of the locks that this thread has taken, if it is `Some`.
    static TAKEN: RefCell<Option<BTreeSet<usize>>> = const { RefCell::new(None) };
}

thread_local! {
    static HELD: Cell<u32> = const { Cell::new(0) };
    static BETWEEN_STEPS: Cell<Option<Box<dyn FnMut()>>> = const { Cell::new(None) };
}

/// Calls `other` whenever `work` has released all its locks, as if on another CPU.
pub fn interleave(work: impl FnOnce(), other: impl FnMut() + 'static) {
    BETWEEN_STEPS.set(Some(Box::new(other)));
    work();
    BETWEEN_STEPS.set(None);
}

/// The addresses of the locks that `work` takes.
pub fn locks_taken_by(work: impl FnOnce()) -> BTreeSet<usize> {
    TAKEN.set(Some(BTreeSet::new()));
    work();
    TAKEN.take().unwrap()
}

pub struct CountingLock {
    is_held: AtomicBool,
    lookups_before: AtomicU64,
}

// SAFETY: only the thread that has changed `is_held` to true holds it.
unsafe impl RawMutex for CountingLock {
    const INIT: Self = Self {
        is_held: AtomicBool::new(false),
        lookups_before: AtomicU64::new(0),
    };
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        while !self.try_lock() {
            std::thread::yield_now();
        }
    }

    fn try_lock(&self) -> bool {
        let is_taken = !self.is_held.swap(true, Acquire);
        if is_taken {
            HELD.set(HELD.get() + 1);
            self.lookups_before.store(lookups(), Relaxed);
            TAKEN.with_borrow_mut(|taken| {
                taken
                    .as_mut()
                    .map(|it| it.insert(&raw const *self as usize))
            });
        }
        is_taken
    }

    unsafe fn unlock(&self) {
        LONGEST_HOLD.set(
            LONGEST_HOLD
                .get()
                .max(lookups() - self.lookups_before.load(Relaxed)),
        );
        self.is_held.store(false, Release);
        if HELD.replace(HELD.get() - 1) == 1
            && let Some(mut other) = BETWEEN_STEPS.take()
        {
            other();
            BETWEEN_STEPS.set(Some(other));
        }
    }
}

/// User namespace N maps the IDs from 0 to 999 to those from 1,000 N. All are children of the initial one.
#[derive(Default)]
pub struct Thread {
    pub user_namespace: u64,
    /// Its kernel user and group ID.
    pub uid: u32,
    /// Whether its real user ID is 0 instead.
    pub was_root: bool,
    pub faults: AtomicU64,
    pub wake_ups: AtomicU32,
    pub signals: AtomicU32,
    pub last_sender: AtomicU32,
}

impl Thread {
    pub fn of(user_namespace: u32, uid: u32) -> Self {
        Self {
            user_namespace: user_namespace.into(),
            uid: 1_000 * user_namespace + uid,
            ..Self::default()
        }
    }

    fn base(&self) -> u32 {
        1_000 * self.user_namespace as u32
    }
}

pub const OVERFLOW_ID: u32 = 65_534;

#[derive(Default)]
pub struct FullHost {
    pub last_exit: Mutex<Option<(Pid, Exit)>>,
    pub host_name: Mutex<Vec<u8>>,
}

impl Host for FullHost {
    type Lock = CountingLock;
    type Thread = Thread;
    const HAS_USER_NAMESPACES: bool = true;
    const PROC_ENTRIES: Optional = Optional::all();

    throng_testkit::fixed_clock_and_random!();

    fn credentials(&self, task: &Task) -> Credentials {
        let mut ids = Credentials::new(task.data().uid, task.data().uid);
        if task.data().was_root {
            (ids.real_uid, ids.real_gid) = (0, 0);
        }
        ids
    }

    fn wake(&self, task: &Task) {
        task.data().wake_ups.fetch_add(1, Relaxed);
    }

    fn signal(&self, task: &Task, signal: Signal) {
        task.data().signals.fetch_add(1, Relaxed);
        task.data().last_sender.store(signal.uid, Relaxed);
    }

    fn is_capable(&self, task: &Task, _: Capability) -> bool {
        task.data().uid == task.data().base()
    }

    fn user_namespace(&self, task: &Task) -> u64 {
        task.data().user_namespace
    }

    fn is_capable_in(&self, task: &Task, user_namespace: u64, capability: Capability) -> bool {
        [0, user_namespace].contains(&task.data().user_namespace)
            && self.is_capable(task, capability)
    }

    fn uid_for(&self, viewer: &Task, uid: u32) -> u32 {
        let inner = uid.checked_sub(viewer.data().base());
        inner
            .filter(|&it| it < 1_000 || viewer.data().base() == 0)
            .unwrap_or(OVERFLOW_ID)
    }

    fn gid_for(&self, viewer: &Task, gid: u32) -> u32 {
        self.uid_for(viewer, gid)
    }

    fn kernel_uid(&self, task: &Task, uid: u32) -> Option<u32> {
        (uid < 1_000 || task.data().base() == 0).then(|| uid + task.data().base())
    }

    fn kernel_gid(&self, task: &Task, gid: u32) -> Option<u32> {
        self.kernel_uid(task, gid)
    }

    fn usage(&self, task: &Task) -> Usage {
        let (mut usage, faults) = (Usage::default(), task.data().faults.load(Relaxed));
        (usage.minor_faults, usage.max_resident_kib) = (faults, 4 * faults);
        (usage.major_faults, usage.blocks_read, usage.blocks_written) =
            (2 * faults, 3 * faults, 5 * faults);
        (usage.voluntary_switches, usage.involuntary_switches) = (6 * faults, 7 * faults);
        usage
    }

    fn exited(&self, leader: &Task, status: Exit) {
        *self.last_exit.lock().unwrap() = Some((leader.getpid(), status));
    }

    fn link(
        &self,
        _: &Task,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), procfs::Error> {
        show(match link {
            Link::Executable => LinkTarget::Deleted(b"/bin/old"),
            Link::WorkingDirectory | Link::Root => LinkTarget::Path(b"/"),
            Link::Descriptor(0) => LinkTarget::Pipe(7),
            Link::Descriptor(12) => LinkTarget::Anonymous("[eventfd]"),
            _ => return Err(procfs::Error::NotFound),
        });
        Ok(())
    }

    fn descriptors(
        &self,
        _: &Task,
        from: u32,
        visit: &mut dyn FnMut(u32, Access) -> bool,
    ) -> Result<(), procfs::Error> {
        let open = [(0, Access::Read), (12, Access::ReadWrite)].into_iter();
        open.filter(|it| it.0 >= from)
            .all(|(number, access)| visit(number, access));
        Ok(())
    }

    fn mappings(&self, _: &Task, visit: &mut dyn FnMut(&Mapping<'_>)) -> Result<(), procfs::Error> {
        visit(&Mapping::new(0x1000..0x3000, 3, b""));
        Ok(())
    }

    fn mounts(&self, _: &Task, visit: &mut dyn FnMut(&Mount<'_>)) -> Result<(), procfs::Error> {
        visit(&Mount::new(b"", b"/my disk", "tmpfs", "rw"));
        Ok(())
    }

    fn set_host_name(&self, _: Option<&Task>, name: &[u8]) -> Result<(), procfs::Error> {
        *self.host_name.lock().unwrap() = name.into();
        Ok(())
    }
}

/// A kernel on that host, and its init.
pub struct System {
    kernel: Kernel<FullHost>,
    pub init: Task,
}

impl Deref for System {
    type Target = Kernel<FullHost>;

    fn deref(&self) -> &Self::Target {
        &self.kernel
    }
}

impl System {
    pub fn boot() -> Self {
        let kernel = Kernel::new(FullHost::default()).unwrap();
        Self {
            init: kernel.spawn(Thread::default()).unwrap(),
            kernel,
        }
    }

    pub fn clone_as(&self, creator: &Task, flags: u64, data: Thread) -> Task {
        let task = self
            .commit_clone(self.begin_clone(creator, flags, data).unwrap())
            .unwrap();
        self.set_user(&task, task.data().uid)
            .map(|()| task)
            .unwrap()
    }

    pub fn clone_of(&self, creator: &Task, flags: u64) -> Task {
        self.commit_clone(self.begin_clone(creator, flags, Thread::default()).unwrap())
            .unwrap()
    }

    pub fn child_of(&self, creator: &Task) -> Task {
        self.clone_of(creator, throng_kernel::flags::SIGCHLD)
    }

    /// A file's contents or a link's target, or else the errno.
    pub fn read(&self, reader: &Task, path: &str) -> Result<String, i32> {
        let (proc, mut text) = (self.procfs(Some(reader)), Vec::new());
        let read = (proc.resolve(path.as_bytes()))
            .and_then(|it| proc.read(it, &mut |bytes: &[u8]| text.extend(bytes)));
        read.map(|()| String::from_utf8(text).unwrap())
            .map_err(|it| it.errno())
    }
}
