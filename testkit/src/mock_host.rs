//! An implementation of `throng-kernel`'s [`Host`] that runs no tasks, and records the kernel's callbacks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use spin::Mutex;
use throng_kernel::procfs::{
    self, Cpu, Directory, Extra, Fields, Kind, Machine, Sink, State, Subject, TaskInfo, Ticks,
};
use throng_kernel::{Credentials, Host, Segment, Signal, Task};

/// Describes a machine with two CPUs and 1 GiB of memory, that has been up for 100 seconds. It adds one
/// file to procfs, the link `/proc/PID/exe`.
#[derive(Debug, Default)]
pub struct MockHost {
    /// How many times the kernel has called `release_segment`, to free a shared memory segment.
    pub released: AtomicUsize,
}

/// The host's data for a thread. In procfs a running thread shows as sleeping, and every thread but a
/// zombie has 8 MiB mapped and 2 MiB resident.
#[derive(Debug)]
pub struct MockThread {
    name: &'static str,
    uid: u32,
    is_woken: AtomicBool,
    last_signal: Mutex<Option<Signal>>,
}

const EXE: Extra = Extra::new(1, Kind::Link, 0o777);

impl MockThread {
    /// A thread whose gid is the same as its uid.
    pub fn new(name: &'static str, uid: u32) -> Self {
        Self {
            name,
            uid,
            is_woken: AtomicBool::new(false),
            last_signal: Mutex::new(None),
        }
    }

    /// Whether the kernel has woken the thread since the previous call to this method.
    pub fn take_wake(&self) -> bool {
        self.is_woken.swap(false, SeqCst)
    }

    /// The last signal sent to the thread since the previous call to this method.
    pub fn take_signal(&self) -> Option<Signal> {
        self.last_signal.lock().take()
    }
}

impl Host for MockHost {
    type Lock = spin::mutex::Mutex<(), spin::Yield>;
    type Thread = MockThread;

    fn boot_time(&self) -> i64 {
        1_700_000_000
    }

    fn uptime(&self) -> Ticks {
        Ticks(10_000)
    }

    fn random(&self) -> u64 {
        4
    }

    fn credentials(&self, task: &Task<Self>) -> Credentials {
        Credentials::new(task.data().uid, task.data().uid)
    }

    fn wake(&self, task: &Task<Self>) {
        task.data().is_woken.store(true, SeqCst);
    }

    fn signal(&self, task: &Task<Self>, signal: Signal) {
        *task.data().last_signal.lock() = Some(signal);
    }

    fn release_segment(&self, _: Segment) {
        self.released.fetch_add(1, SeqCst);
    }

    fn describe(
        &self,
        task: &Task<Self>,
        fields: Fields,
        info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        let name = task.data().name;
        let cmdline = if fields.contains(Fields::CMDLINE) {
            format!("/bin/{name}\0--mock\0")
        } else {
            String::new()
        };
        let mut info: TaskInfo<'_> = info;
        let record = &mut info.task;
        record.name = name.as_bytes();
        if record.state != State::ZOMBIE {
            (
                record.cmdline,
                record.memory.virtual_kib,
                record.memory.resident_kib,
            ) = (cmdline.as_bytes(), 8_192, 2_048);
        }
        if record.state == State::RUNNING {
            record.state = State::SLEEPING;
        }
        show(&info);
    }

    fn machine(&self) -> Machine<'_> {
        let mut machine = Machine::default();
        (
            machine.memory.total_kib,
            machine.memory.free_kib,
            machine.memory.available_kib,
        ) = (1 << 20, 1 << 18, 1 << 19);
        machine.load.averages = [150, 75, 5];
        machine
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        for number in 0..2 {
            let mut cpu = Cpu::default();
            (cpu.number, cpu.model, cpu.user, cpu.idle) =
                (number, "mock", Ticks(1_000), Ticks(9_000));
            visit(&cpu);
        }
    }

    fn find_extra(
        &self,
        directory: Directory,
        _: Option<&Task<Self>>,
        name: &[u8],
    ) -> Option<Extra> {
        (directory == Directory::Task(Subject::Process) && name == b"exe").then_some(EXE)
    }

    fn list_extras(
        &self,
        directory: Directory,
        _: Option<&Task<Self>>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        if directory == Directory::Task(Subject::Process) && from == 0 {
            visit(0, b"exe", EXE);
        }
    }

    fn read_extra(
        &self,
        _: u64,
        task: Option<&Task<Self>>,
        out: &mut dyn Sink,
    ) -> Result<(), procfs::Error> {
        task.map(|task| write!(out, "/bin/{}", task.data().name))
            .ok_or(procfs::Error::NotFound)
    }
}

/// Defines `boot_time`, `uptime` and `random` for a test's own `Host`. It has always been up for a second.
#[macro_export]
macro_rules! fixed_clock_and_random {
    () => {
        fn boot_time(&self) -> i64 {
            1_700_000_000
        }

        fn uptime(&self) -> throng_kernel::procfs::Ticks {
            throng_kernel::procfs::Ticks(100)
        }

        fn random(&self) -> u64 {
            4
        }
    };
}
