//! The remote threads over again, on a host that serves their calls with `throng-kernel`'s system call layer.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;

use throng_kernel::procfs::{Fields, State, TaskInfo, Ticks};
use throng_kernel::syscall::{CloneArgs, Context, Errno, File, Outcome, Pidfd, UserMemory};
use throng_kernel::{Credentials, Error, Exit, Extent, Host, Kernel, Signal, Tid, flags};
use throng_testkit::{RemoteThreads, Request};

use super::INTERRUPTED;

pub type Memory = [u8; RemoteThreads::MEMORY_BYTES];
type Task = throng_kernel::Task<Machine>;

/// Threads that take requests, by label.
pub trait Threads {
    fn request(&mut self, label: u32, request: Request) -> i32;
    fn memory(&mut self) -> &mut Memory;

    fn call(&mut self, label: u32, number: libc::c_long, args: &[i32]) -> i32 {
        let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        self.request(label, Request::Call(number, args))
    }
}

impl Threads for RemoteThreads {
    fn request(&mut self, label: u32, request: Request) -> i32 {
        self.ask(label, request).unwrap()
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }
}

/// It queues what it is told, since it may not call the kernel from a callback.
#[derive(Default)]
struct Machine {
    woken: Mutex<Vec<Task>>,
    signalled: Mutex<Vec<(Task, u8)>>,
}

#[derive(Default)]
struct Signals {
    pending: AtomicU64,
    reaps_automatically: AtomicBool,
}

fn signals(task: &Task) -> &Signals {
    task.process_data().unwrap()
}

impl Host for Machine {
    type Lock = spin::Mutex<()>;
    /// The label.
    type Thread = u32;

    fn boot_time(&self) -> i64 {
        0
    }

    fn uptime(&self) -> Ticks {
        Ticks(1)
    }

    fn random(&self) -> u64 {
        4
    }

    fn credentials(&self, _: &Task) -> Credentials {
        Credentials::new(0, 0)
    }

    fn wake(&self, task: &Task) {
        self.woken.lock().unwrap().push(task.clone());
    }

    fn signal(&self, task: &Task, signal: Signal) {
        self.signalled
            .lock()
            .unwrap()
            .push((task.clone(), signal.number));
    }

    fn describe(
        &self,
        task: &Task,
        _: Fields,
        mut info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        info.task.signals.shared_pending = signals(task).pending.load(Relaxed);
        if info.task.state == State::RUNNING {
            info.task.state = State::SLEEPING;
        }
        show(&info);
    }
}

/// What the host keeps for all threads. They share one table of descriptors.
struct Shared {
    memory: Memory,
    tasks: BTreeMap<u32, Task>,
    pidfds: Vec<Pidfd>,
    next_label: u32,
}

impl Shared {
    fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8], Errno> {
        let start = address.checked_sub(RemoteThreads::ADDRESS as u64);
        let rest = start.and_then(|start| self.memory.get_mut(start as usize..));
        rest.and_then(|rest| rest.get_mut(..length))
            .ok_or(Errno::FAULT)
    }
}

impl UserMemory for Shared {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        self.bytes(address, buffer.len())
            .map(|bytes| buffer.copy_from_slice(bytes))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.bytes(address, bytes.len())
            .map(|place| place.copy_from_slice(bytes))
    }
}

impl Context<Machine> for Shared {
    fn new_thread(&mut self, _: &CloneArgs) -> Result<u32, Errno> {
        Ok(self.next_label)
    }

    fn prepare_thread(&mut self, task: &Task, args: &CloneArgs) -> Result<(), Errno> {
        let is_new_process = task.set_process_data(Box::<Signals>::default()).is_ok();
        assert_eq!(is_new_process, args.flags & flags::CLONE_THREAD == 0);
        Ok(())
    }

    fn start_thread(&mut self, task: Task, _: &CloneArgs) {
        self.tasks.insert(*task.data(), task);
    }

    fn add_pidfd(&mut self, pidfd: Pidfd) -> Result<i32, Errno> {
        self.pidfds.push(pidfd);
        Ok(self.pidfds.len() as i32 - 1)
    }

    fn file(&mut self, descriptor: i32) -> Result<File<'_, Machine>, Errno> {
        let pidfd = self.pidfds.get(descriptor as usize);
        pidfd.map(|&it| File::Pidfd(it)).ok_or(Errno(libc::EBADF))
    }
}

pub struct Layer {
    kernel: Kernel<Machine>,
    init: Task,
    shared: Shared,
    trapped: Vec<Task>,
}

impl Layer {
    /// Starts an init, and its child with label 0.
    pub fn boot() -> Self {
        let kernel = Kernel::new(Machine::default()).unwrap();
        let init = kernel.spawn(u32::MAX).unwrap();
        let mut shared = Shared {
            memory: [0; _],
            tasks: BTreeMap::new(),
            pidfds: Vec::new(),
            next_label: 0,
        };
        for task in [kernel.fork(&init, 0).unwrap(), init.clone()] {
            shared.prepare_thread(&task, &CloneArgs::default()).unwrap();
            shared.start_thread(task, &CloneArgs::default());
        }
        Self {
            kernel,
            init,
            shared,
            trapped: Vec::new(),
        }
    }

    /// The `status` of every thread, found as `ps` would find them.
    pub fn status_files(&self) -> Vec<String> {
        let (proc, mut files) = (self.kernel.procfs(Some(&self.init)), Vec::new());
        let list = |directory| {
            let mut nodes = Vec::new();
            let listed = proc.list(directory, &mut Default::default(), |entry| {
                nodes.extend(entry.name[0].is_ascii_digit().then_some(entry.node));
                true
            });
            listed.map(|()| nodes).unwrap()
        };
        let processes = list(proc.resolve(b"").unwrap()).into_iter();
        for thread in processes.flat_map(|it| list(proc.look_up(it, b"task").unwrap())) {
            let (status, mut text) = (proc.look_up(thread, b"status").unwrap(), Vec::new());
            proc.read(status, &mut |bytes: &[u8]| text.extend(bytes))
                .unwrap();
            files.push(String::from_utf8(text).unwrap());
        }
        files
    }

    fn syscall(&mut self, task: &Task, number: libc::c_long, [a, b, c, d, e]: [i32; 5]) -> i32 {
        let args = [a, b, c, d, e, 0].map(|it| it as u64);
        match self
            .kernel
            .syscall(task, number as u64, args, &mut self.shared)
        {
            Outcome::Return(value) => value as i32,
            Outcome::Exited => 0,
            Outcome::Unknown if number == libc::SYS_close => 0,
            Outcome::Unknown if number == libc::SYS_ptrace => self
                .ptrace(task, a as u32, Tid(b as u32))
                .map_or_else(|error| -error.errno(), |()| 0),
            other => panic!("{other:?}"),
        }
    }

    fn clone(&mut self, task: &Task, label: u32, number: libc::c_long, args: [i32; 2]) -> i32 {
        self.shared.next_label = label;
        let result = self.syscall(task, number, [args[0], args[1], 0, 0, 0]);
        if let Some(child) = self.shared.tasks.get(&label) {
            self.set_auto_reap(child, signals(task).reaps_automatically.load(Relaxed));
        }
        result
    }

    fn set_auto_reap(&self, task: &Task, is_on: bool) {
        signals(task).reaps_automatically.store(is_on, Relaxed);
        self.kernel.set_auto_reap(task, is_on).unwrap();
    }

    fn ptrace(&mut self, tracer: &Task, operation: u32, tid: Tid) -> Result<(), Error> {
        match operation {
            libc::PTRACE_SEIZE => self.kernel.trace(tracer, tid).map(drop),
            libc::PTRACE_CONT => self.kernel.continue_tracee(tracer, tid),
            libc::PTRACE_DETACH => self.kernel.detach_tracee(tracer, tid),
            _ => {
                let tracee = self.kernel.any_tracee(tracer, tid)?;
                assert!(self.kernel.trap(&tracee, INTERRUPTED)?.is_pending());
                self.trapped.push(tracee);
                Ok(())
            }
        }
    }

    /// Delivers signals, and runs the threads that have been woken, until none is left.
    fn settle(&mut self) {
        let kernel = &self.kernel;
        loop {
            let woken = take(&mut *kernel.host().woken.lock().unwrap());
            let signalled = take(&mut *kernel.host().signalled.lock().unwrap());
            if woken.is_empty() && signalled.is_empty() {
                return;
            }
            for (task, number) in signalled {
                match number.into() {
                    libc::SIGSTOP => kernel.stop(&task, number).unwrap(),
                    libc::SIGCONT => _ = kernel.resume(&task),
                    _ => _ = signals(&task).pending.fetch_or(1 << (number - 1), Relaxed),
                }
            }
            for task in woken {
                (self.trapped)
                    .retain(|it| *it != task || kernel.trap(it, INTERRUPTED) == Ok(Poll::Pending));
                if task.is_killed() {
                    _ = kernel.exit_thread(&task, Extent::Thread, Exit::Code(0), &mut self.shared);
                }
            }
        }
    }
}

impl Threads for Layer {
    fn request(&mut self, label: u32, request: Request) -> i32 {
        let task = &self.shared.tasks[&label].clone();
        let mut result = 0;
        match request {
            Request::Fork(new, flags) => {
                result = self.clone(task, new, libc::SYS_clone, [flags, 0])
            }
            Request::Thread(new) => {
                result = self.clone(task, new, libc::SYS_clone, [flags::THREAD as i32, 0])
            }
            Request::Clone3(new, size) => {
                result = self.clone(task, new, libc::SYS_clone3, [RemoteThreads::ADDRESS, size])
            }
            Request::Call(number, args) => result = self.syscall(task, number, args),
            Request::Exec => {
                if self.kernel.exec(task, || ()).unwrap().is_pending() {
                    self.settle();
                    assert!(self.kernel.exec(task, || ()).unwrap().is_ready());
                }
                self.set_auto_reap(task, false);
            }
            Request::AutoReap(is_on) => {
                self.set_auto_reap(task, is_on);
                signals(task)
                    .pending
                    .fetch_and(!(1 << (libc::SIGCHLD - 1)), Relaxed);
            }
            Request::TakeSignals => signals(task).pending.store(0, Relaxed),
        }
        self.settle();
        result
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.shared.memory
    }
}
