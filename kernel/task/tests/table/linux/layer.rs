//! The remote threads over again, on a host that serves their calls with `throng-kernel`'s system call layer.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::{replace, swap, take};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::time::Duration;

use libc::c_long;
use throng_kernel::procfs::{self, Fields, Optional, State, TaskInfo};
use throng_kernel::syscall::{CloneArgs, Context, Errno, File, Outcome, Pidfd, UserMemory};
use throng_kernel::{
    Credentials, Error, Exit, Extent, Host, Kernel, Namespace, Signal, Tid, flags,
};
use throng_testkit::{RemoteThreads, Request};

use super::INTERRUPTED;
use super::pair::{Memory, SYS_VFORK, Threads};

type Task = throng_kernel::Task<Machine>;

/// It queues what it is told, since it may not call the kernel from a callback.
#[derive(Default)]
struct Machine {
    woken: Mutex<Vec<Task>>,
    signalled: Mutex<Vec<(Task, Signal)>>,
}

struct Thread {
    label: u32,
    credentials: Mutex<Credentials>,
    pending: AtomicU64,
}

impl Thread {
    fn new(label: u32, credentials: Credentials) -> Self {
        Self {
            label,
            credentials: credentials.into(),
            pending: 0.into(),
        }
    }
}

#[derive(Default)]
struct Signals {
    pending: AtomicU64,
    /// The last that was queued for the process or for one of its threads.
    last: Mutex<Option<Signal>>,
    reaps_automatically: AtomicBool,
}

fn signals(task: &Task) -> &Signals {
    task.process_data().unwrap()
}

impl Host for Machine {
    type Lock = spin::Mutex<()>;
    type Thread = Thread;

    const PROC_ENTRIES: Optional = Optional::NAMESPACES;

    throng_testkit::fixed_clock_and_random!();

    fn credentials(&self, task: &Task) -> Credentials {
        *task.data().credentials.lock().unwrap()
    }

    fn wake(&self, task: &Task) {
        self.woken.lock().unwrap().push(task.clone());
    }

    fn signal(&self, task: &Task, signal: Signal) {
        self.signalled.lock().unwrap().push((task.clone(), signal));
    }

    fn describe(
        &self,
        task: &Task,
        _: Fields,
        mut info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        info.task.signals.shared_pending = signals(task).pending.load(Relaxed);
        info.task.signals.pending = task.data().pending.load(Relaxed);
        if info.task.state == State::RUNNING {
            info.task.state = State::SLEEPING;
        }
        show(&info);
    }
}

enum Open {
    Pidfd(Pidfd),
    Namespace(Namespace<Machine>),
}

/// What the host keeps for all threads. They share one table of descriptors.
struct Shared {
    memory: Memory,
    word: [u8; 4],
    /// Whether a futex waiter on the word has been woken, and has yet to run.
    is_word_woken: bool,
    now: Duration,
    tasks: BTreeMap<u32, Task>,
    files: Vec<Option<Open>>,
    /// The label and credentials for a new thread.
    next: (u32, Credentials),
    thread_signals: Vec<(Task, Signal)>,
}

impl Shared {
    fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8], Errno> {
        let start = address.checked_sub(RemoteThreads::ADDRESS as u64);
        let rest = match address == RemoteThreads::WORD as u64 {
            true => Some(&mut self.word[..]),
            false => start.and_then(|start| self.memory.get_mut(start as usize..)),
        };
        rest.and_then(|rest| rest.get_mut(..length))
            .ok_or(Errno::FAULT)
    }

    fn add(&mut self, file: Open) -> i32 {
        self.files.push(Some(file));
        self.files.len() as i32 - 1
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
    fn now(&self) -> Option<Duration> {
        Some(self.now)
    }

    fn new_thread(&mut self, _: &CloneArgs) -> Result<Thread, Errno> {
        Ok(Thread::new(self.next.0, self.next.1))
    }

    fn prepare_thread(&mut self, task: &Task, args: &CloneArgs) -> Result<(), Errno> {
        let is_new_process = task.set_process_data(Box::<Signals>::default()).is_ok();
        assert_eq!(is_new_process, args.flags & flags::CLONE_THREAD == 0);
        Ok(())
    }

    fn start_thread(&mut self, task: Task, _: &CloneArgs) {
        self.tasks.insert(task.data().label, task);
    }

    fn wake_futex(&mut self, address: u64) {
        self.is_word_woken |= address == RemoteThreads::WORD as u64;
    }

    fn signal_thread(&mut self, task: &Task, signal: Signal) -> Result<(), Errno> {
        self.thread_signals.push((task.clone(), signal));
        Ok(())
    }

    fn add_pidfd(&mut self, pidfd: Pidfd) -> Result<i32, Errno> {
        Ok(self.add(Open::Pidfd(pidfd)))
    }

    fn file(&mut self, descriptor: i32) -> Result<File<'_, Machine>, Errno> {
        match self.files.get(descriptor as usize) {
            Some(Some(Open::Pidfd(pidfd))) => Ok(File::Pidfd(*pidfd)),
            Some(Some(Open::Namespace(namespace))) => Ok(File::Namespace(namespace)),
            _ => Err(Errno(libc::EBADF)),
        }
    }
}

/// A system call that has blocked, with the memory that came with it.
struct Blocked {
    number: c_long,
    args: [i32; 5],
    memory: Memory,
    deadline: Option<Duration>,
}

pub struct Layer {
    kernel: Kernel<Machine>,
    init: Task,
    shared: Shared,
    trapped: Vec<Task>,
    /// These two are by label.
    blocked: BTreeMap<u32, Blocked>,
    answers: BTreeMap<u32, (i32, Memory)>,
}

impl Layer {
    /// Starts an init, and its child with label 0.
    pub fn boot() -> Self {
        let kernel = Kernel::new(Machine::default()).unwrap();
        let of_root = |label| Thread::new(label, Credentials::new(0, 0));
        let init = kernel.spawn(of_root(u32::MAX)).unwrap();
        let mut shared = Shared {
            memory: [0; _],
            word: [0; _],
            is_word_woken: false,
            now: Duration::from_secs(1),
            tasks: BTreeMap::new(),
            files: Vec::new(),
            next: (0, Credentials::new(0, 0)),
            thread_signals: Vec::new(),
        };
        for task in [kernel.fork(&init, of_root(0)).unwrap(), init.clone()] {
            shared.prepare_thread(&task, &CloneArgs::default()).unwrap();
            shared.start_thread(task, &CloneArgs::default());
        }
        Self {
            kernel,
            init,
            shared,
            trapped: Vec::new(),
            blocked: BTreeMap::new(),
            answers: BTreeMap::new(),
        }
    }

    /// Returns `None` if the call has blocked, or the thread has exited.
    fn syscall(&mut self, task: &Task, number: c_long, args: [i32; 5]) -> Option<i32> {
        let [a, b, c, d, e] = args;
        let registers = [a, b, c, d, e, 0].map(|it| it as u64);
        let deadline = match (self.kernel).syscall(task, number as u64, registers, &mut self.shared)
        {
            Outcome::Return(value) => return Some(value as i32),
            Outcome::Exited => return None,
            Outcome::Blocked(deadline) => deadline,
            Outcome::BlockedKillable => None,
            // The only futex call of any script is a wait for the word to change.
            Outcome::Unknown if number == libc::SYS_futex => {
                match self.shared.word == c.to_ne_bytes() {
                    true => None,
                    false => return Some(-libc::EAGAIN),
                }
            }
            Outcome::Unknown => return Some(self.serve_for_host(task, number, a, b)),
            Outcome::Interrupted(_) => return Some(-libc::EINTR),
        };
        let blocked = Blocked {
            number,
            args,
            memory: self.shared.memory,
            deadline,
        };
        self.blocked.insert(task.data().label, blocked);
        None
    }

    fn serve_for_host(&mut self, task: &Task, number: c_long, first: i32, second: i32) -> i32 {
        match number {
            libc::SYS_openat => self.open(task).unwrap_or_else(|error| -error.errno()),
            libc::SYS_close => {
                if let Some(Open::Namespace(it)) = self.shared.files[first as usize].take() {
                    self.kernel.close_namespace(it);
                }
                0
            }
            libc::SYS_ptrace => self
                .ptrace(task, first as u32, Tid(second as u32))
                .map_or_else(|error| -error.errno(), |()| 0),
            _ => panic!("system call {number}"),
        }
    }

    /// Opens the namespace whose path is in the memory.
    fn open(&mut self, task: &Task) -> Result<i32, procfs::Error> {
        let path = CStr::from_bytes_until_nul(&self.shared.memory).unwrap();
        let proc = self
            .kernel
            .procfs(Some(&self.init))
            .view()
            .for_reader(Some(task));
        let node = proc.resolve(path.to_bytes().strip_prefix(b"/proc").unwrap())?;
        let namespace = proc.view().open_namespace(node)?.unwrap();
        Ok(self.shared.add(Open::Namespace(namespace)))
    }

    /// Makes a thread's blocked call again, if it has one.
    fn repeat(&mut self, task: &Task) {
        let label = task.data().label;
        if let Some(mut call) = self.blocked.remove(&label) {
            swap(&mut self.shared.memory, &mut call.memory);
            let result = self.syscall(task, call.number, call.args);
            let memory = replace(&mut self.shared.memory, call.memory);
            self.answers.extend(result.map(|it| (label, (it, memory))));
        }
    }

    fn clone(&mut self, task: &Task, label: u32, number: c_long, args: [i32; 5]) -> Option<i32> {
        self.shared.next = (label, self.kernel.host().credentials(task));
        let result = self.syscall(task, number, args);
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

    /// Stops or continues the process, or else leaves the signal pending in `set`.
    fn deliver(&self, task: &Task, signal: Signal, set: &AtomicU64) {
        match signal.number.into() {
            libc::SIGSTOP => self.kernel.stop(task, signal.number).unwrap(),
            libc::SIGCONT => _ = self.kernel.resume(task),
            _ => {
                set.fetch_or(1 << (signal.number - 1), Relaxed);
                *signals(task).last.lock().unwrap() = Some(signal);
            }
        }
    }

    /// Delivers signals, and runs the threads that have been woken, until none is left.
    fn settle(&mut self) {
        for (task, signal) in take(&mut self.shared.thread_signals) {
            self.deliver(&task, signal, &task.data().pending);
        }
        loop {
            let woken = take(&mut *self.kernel.host().woken.lock().unwrap());
            let signalled = take(&mut *self.kernel.host().signalled.lock().unwrap());
            if woken.is_empty() && signalled.is_empty() {
                break;
            }
            for (task, signal) in signalled {
                self.deliver(&task, signal, &signals(&task).pending);
            }
            for task in woken {
                self.repeat(&task);
                let kernel = &self.kernel;
                (self.trapped)
                    .retain(|it| *it != task || kernel.trap(it, INTERRUPTED) == Ok(Poll::Pending));
                if task.is_killed() {
                    _ = kernel.exit_thread(&task, Extent::Thread, Exit::Code(0), &mut self.shared);
                }
            }
        }
        if take(&mut self.shared.is_word_woken) {
            let waiter = (self
                .blocked
                .extract_if(.., |_, it| it.number == libc::SYS_futex))
            .next();
            self.answers
                .extend(waiter.map(|(label, call)| (label, (0, call.memory))));
        }
    }

    /// Returns `None` as [`syscall`](Self::syscall) does.
    fn execute(&mut self, task: &Task, request: Request) -> Option<i32> {
        const WORD: i32 = RemoteThreads::WORD;
        match request {
            Request::Fork(new, flags) => {
                return self.clone(task, new, libc::SYS_clone, [flags, 0, 0, 0, 0]);
            }
            Request::ForkBy(new, number) => return self.clone(task, new, number, [0; 5]),
            Request::Vfork(new) => return self.clone(task, new, SYS_VFORK, [0; 5]),
            Request::Thread(new, more) => {
                let args = [flags::THREAD as i32 | more, 0, WORD, WORD, WORD];
                return self.clone(task, new, libc::SYS_clone, args);
            }
            Request::Clone3(new, size) => {
                return self.clone(
                    task,
                    new,
                    libc::SYS_clone3,
                    [RemoteThreads::ADDRESS, size, 0, 0, 0],
                );
            }
            Request::Call(number, args) => return self.syscall(task, number, args),
            Request::SwapWord(value) => {
                return Some(i32::from_ne_bytes(replace(
                    &mut self.shared.word,
                    value.to_ne_bytes(),
                )));
            }
            Request::Exec => {
                let exec =
                    |it: &mut Self| it.kernel.exec_thread(task, &mut it.shared, |_| ()).unwrap();
                if exec(self).is_pending() {
                    self.settle();
                    assert!(exec(self).is_ready());
                }
                self.set_auto_reap(task, false);
            }
            Request::AutoReap(is_on) => {
                self.set_auto_reap(task, is_on);
                signals(task)
                    .pending
                    .fetch_and(!(1 << (libc::SIGCHLD - 1)), Relaxed);
            }
            Request::TakeSignals => {
                signals(task).pending.store(0, Relaxed);
                task.data().pending.store(0, Relaxed);
                if let Some(it) = signals(task).last.lock().unwrap().take() {
                    let info = [
                        it.number.into(),
                        0,
                        it.code,
                        0,
                        it.pid.0 as i32,
                        it.uid as i32,
                        it.status,
                    ];
                    self.shared.memory[..28]
                        .copy_from_slice(info.map(i32::to_ne_bytes).as_flattened());
                }
            }
            Request::SetUser(ids) => {
                let mut own = Credentials::new(0, 0);
                [own.real_uid, own.effective_uid, own.saved_uid] = ids.map(|it| it as u32);
                *task.data().credentials.lock().unwrap() = own;
                self.kernel.set_user(task, own.real_uid).unwrap();
            }
        }
        Some(0)
    }
}

impl Threads for Layer {
    fn tell(&mut self, label: u32, request: Request) {
        let task = self.shared.tasks[&label].clone();
        if let Some(result) = self.execute(&task, request) {
            self.answers.insert(label, (result, self.shared.memory));
        }
        self.settle();
    }

    fn block(&mut self, label: u32, request: Request, _: c_long) {
        self.tell(label, request);
        assert!(
            self.blocked.contains_key(&label),
            "{request:?} does not block on the layer"
        );
    }

    /// Time passes only here, for a call that nothing has woken. It must outlast a spurious wake-up just
    /// before its deadline.
    fn answer(&mut self, label: u32) -> i32 {
        if let Some(deadline) = self.blocked.get(&label).and_then(|it| it.deadline) {
            for now in [deadline - Duration::from_nanos(1), deadline] {
                assert!(self.blocked.contains_key(&label), "the timeout is short");
                self.shared.now = now;
                self.repeat(&self.shared.tasks[&label].clone());
            }
        }
        let (result, memory) = self
            .answers
            .remove(&label)
            .expect("the layer ends the call");
        self.shared.memory = memory;
        result
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.shared.memory
    }

    /// It finds the threads as `ps` would.
    fn status_files(&self) -> Option<Vec<String>> {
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
        Some(files)
    }

    fn now(&self) -> Duration {
        self.shared.now
    }
}
