//! The [`Host`] implementation: everything that `throng-kernel` needs from this kernel.

use alloc::collections::VecDeque;
use alloc::format;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use spin::Mutex;
use throng_kernel::procfs::{self, Directory, Extra, Fields, Kind, Sink, Slab, TaskInfo, Ticks};
use throng_kernel::{Credentials, Host, Signal, slab_of};

use crate::board;
use crate::heap::HEAP;
use crate::scheduler::Context;

pub type Task = throng_kernel::Task<Machine>;

pub struct Thread {
    pub name: &'static str,
    /// The saved context, while the thread is not running.
    pub context: Mutex<Option<Context>>,
    /// Whether the thread is on the run queue.
    pub is_queued: AtomicBool,
    /// A mask of the signals it has been sent. This kernel never delivers them.
    pub pending_signals: AtomicU64,
}

impl Thread {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            context: Mutex::new(None),
            is_queued: AtomicBool::new(false),
            pending_signals: AtomicU64::new(0),
        }
    }
}

pub struct Machine {
    /// The value of [`board::clock`] at boot.
    booted: u64,
    /// A real kernel would use an intrusive list, so that waking a thread never allocates.
    pub run_queue: Mutex<VecDeque<Task>>,
    /// The number of context switches, which `/proc/switches` shows.
    pub switches: AtomicU64,
}

/// `/proc/switches`, a file that this kernel adds. Its ID is 0.
const SWITCHES: Extra = Extra::new(0, Kind::File, 0o444);

impl Machine {
    pub fn new() -> Self {
        Self {
            booted: board::clock(),
            run_queue: Mutex::default(),
            switches: AtomicU64::new(0),
        }
    }
}

impl Host for Machine {
    type Lock = Mutex<()>;
    type Thread = Thread;

    fn boot_time(&self) -> i64 {
        (self.booted / Ticks::PER_SECOND) as i64
    }

    fn uptime(&self) -> Ticks {
        Ticks(board::clock().saturating_sub(self.booted))
    }

    fn random(&self) -> u64 {
        board::entropy()
    }

    fn credentials(&self, _: &Task) -> Credentials {
        Credentials::new(0, 0)
    }

    fn wake(&self, task: &Task) {
        if !task.data().is_queued.swap(true, Relaxed) {
            self.run_queue.lock().push_back(task.clone());
        }
    }

    fn signal(&self, task: &Task, signal: Signal) {
        task.data()
            .pending_signals
            .fetch_or(1 << (signal.number - 1), Relaxed);
    }

    fn describe(
        &self,
        task: &Task,
        _: Fields,
        mut info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        info.task.name = task.data().name.as_bytes();
        info.task.signals.shared_pending = task.data().pending_signals.load(Relaxed);
        show(&info);
    }

    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {
        for (layout, stats) in HEAP.stats().filter(|(_, stats)| stats.slabs > 0) {
            visit(&slab_of(
                &format!("heap-{}", layout.size()),
                layout.size(),
                stats,
            ));
        }
    }

    fn find_extra(&self, directory: Directory, _: Option<&Task>, name: &[u8]) -> Option<Extra> {
        (directory == Directory::Root && name == b"switches").then_some(SWITCHES)
    }

    fn list_extras(
        &self,
        directory: Directory,
        _: Option<&Task>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        if directory == Directory::Root && from == 0 {
            visit(0, b"switches", SWITCHES);
        }
    }

    fn read_extra(
        &self,
        _: u64,
        _: Option<&Task>,
        out: &mut dyn Sink,
    ) -> Result<(), procfs::Error> {
        writeln!(out, "{}", self.switches.load(Relaxed));
        Ok(())
    }
}
