//! Linux's system call layer: numbers, arguments, structures and errno values.
//!
//! Pass every system call to [`Kernel::syscall`], and serve those that it does not know yourself.
//!
//! | Subject | Calls |
//! |---|---|
//! | Tasks | `clone`, `clone3`, `fork`, `vfork`, `exit`, `exit_group`, `set_tid_address` |
//! | IDs | `getpid`, `gettid`, `getppid`, `getpgrp`, `getpgid`, `setpgid`, `getsid`, `setsid`, and `prctl` for subreapers |
//! | Waits | `wait4`, `waitid`, `getrusage`, `times` |
//! | Signals | `kill`, `tkill`, `tgkill`, `rt_sigqueueinfo`, `pidfd_open`, `pidfd_send_signal` |
//! | Namespaces | `unshare`, `setns` |
//! | System V | `semget`, `semop`, `semtimedop`, `semctl`, `msgget`, `msgsnd`, `msgrcv`, `msgctl`, `shmget`, `shmat`, `shmdt`, `shmctl` |

mod clone;
mod context;
mod layout;
mod msg;
mod numbers;
mod process;
mod sem;
mod shm;
mod signal;
mod sysv;
mod wait;

use core::task::Poll;
use core::time::Duration;

use linux_raw_sys::errno::{EINVAL, ENOMEM};

pub use clone::CloneArgs;
pub use context::{Context, File, Pidfd, UserMemory};
pub use numbers::Arch;

use crate::ipc::{Id, Key};
use crate::{Error, Exit, Extent, Host, Kernel, Pid, Task};
use numbers::Name;

/// An errno value, as a positive number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    /// `EFAULT`, for [`UserMemory`].
    pub const FAULT: Self = Self::of(linux_raw_sys::errno::EFAULT);
    const INVALID: Self = Self::of(EINVAL);

    const fn of(number: u32) -> Self {
        Self(number as i32)
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self(error.errno())
    }
}

impl From<crate::procfs::Error> for Errno {
    fn from(error: crate::procfs::Error) -> Self {
        Self(error.errno())
    }
}

/// What became of a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It has ended. Return this to the program. An error is a negated errno.
    Return(i64),
    /// It is pending. Sleep until [`Host::wake`], or until this time of [`Context::now`] if there is one, and
    /// make the same call again. If a signal ends the sleep, first call [`Task::interrupt`].
    Blocked(Option<Duration>),
    /// It is pending, and only being [killed](Task::is_killed) ends it early, as in Linux's `TASK_KILLABLE`.
    /// Sleep until [`Host::wake`], whatever signals come, and make the same call again.
    BlockedKillable,
    /// It was interrupted, or the thread was killed. Restart it or return `-EINTR`.
    Interrupted(Restart),
    /// The thread has exited, and must not run again.
    Exited,
    /// It is not one that this layer serves, and nothing was done.
    Unknown,
}

/// When Linux restarts a call that a signal has interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// Unless a handler without `SA_RESTART` runs: `ERESTARTSYS`.
    IfRequested,
    /// Unless any handler runs: `ERESTARTNOHAND`.
    IfNoHandler,
    /// It always fails with `EINTR`.
    Never,
}

type Result<T = Outcome> = core::result::Result<T, Errno>;

fn ensure(condition: bool, errno: u32) -> Result<()> {
    condition.then_some(()).ok_or(Errno::of(errno))
}

fn value(number: impl Into<i64>) -> Outcome {
    Outcome::Return(number.into())
}

const DONE: Outcome = Outcome::Return(0);

/// A vector of `len` copies of `element`.
fn try_vec<T: Clone>(element: T, len: usize) -> Result<alloc::vec::Vec<T>> {
    let mut vector = alloc::vec::Vec::new();
    (vector.try_reserve_exact(len)).map_err(|_| Errno::of(ENOMEM))?;
    vector.resize(len, element);
    Ok(vector)
}

/// One system call that is being served.
struct Call<'a, H: Host, C> {
    kernel: &'a Kernel<H>,
    task: &'a Task<H>,
    context: &'a mut C,
}

impl<H: Host> Kernel<H> {
    /// Serves a system call of the thread `task`, given its number and its arguments' registers. It holds no
    /// lock while it calls `context`, so that may sleep.
    pub fn syscall(
        &self,
        task: &Task<H>,
        number: u64,
        args: [u64; 6],
        context: &mut impl Context<H>,
    ) -> Outcome {
        let Some(name) = context.arch().name_of(number) else {
            return Outcome::Unknown;
        };
        let mut call = Call {
            kernel: self,
            task,
            context,
        };
        (call.serve(name, args)).unwrap_or_else(|Errno(errno)| value(-errno))
    }

    /// Ends a thread as the system calls `exit` and `exit_group` do, for one that was
    /// [killed](Task::is_killed) or has a fatal signal. It clears the word that `set_tid_address` named, and
    /// lets `context` release what the thread had, in Linux's order.
    pub fn exit_thread(
        &self,
        task: &Task<H>,
        extent: Extent,
        exit: Exit,
        context: &mut impl Context<H>,
    ) -> core::result::Result<(), Error> {
        let exiting = self.begin_exit_with(task, extent, exit, || {
            clear_child_tid(task, context);
            context.release_memory();
        })?;
        context.release_files(exiting.is_last());
        self.finish_exit(exiting);
        Ok(())
    }

    /// [`exec`](Self::exec), which also clears the word that `set_tid_address` named before it switches page
    /// tables, as Linux's `exec_mm_release`.
    pub fn exec_thread<C: Context<H>>(
        &self,
        task: &Task<H>,
        context: &mut C,
        switch_page_tables: impl FnOnce(&mut C),
    ) -> core::result::Result<Poll<()>, Error> {
        self.exec(task, || {
            clear_child_tid(task, context);
            switch_page_tables(context);
        })
    }
}

/// As Linux's `mm_release`, it does nothing unless another thread shares the address space.
fn clear_child_tid<H: Host>(task: &Task<H>, context: &mut impl Context<H>) {
    let resources = task.0.resources.lock();
    let address = resources.for_syscalls.clear_child_tid;
    let is_shared = (resources.address_space.as_ref()).is_some_and(|it| it.is_shared());
    drop(resources);
    if address != 0 && is_shared {
        // As on Linux, a fault is ignored.
        _ = context.write(address, &[0; 4]);
        context.wake_futex(address);
    }
}

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    #[inline]
    fn serve(&mut self, name: Name, args: [u64; 6]) -> Result {
        let (kernel, task, [a, b, c, d, e, _]) = (self.kernel, self.task, args);
        // As in Linux, an argument of type `int` is the low half of its register.
        let [int_a, int_b, int_c, int_d, int_e, _] = args.map(|it| it as i32);
        let (pid, id, key) = (Pid(a as u32), Id(int_a), Key(int_a));
        Ok(match name {
            Name::getpid => value(task.getpid().0),
            Name::gettid => value(task.gettid().0),
            Name::getppid => value(kernel.getppid(task)?.0),
            Name::getpgrp => value(kernel.getpgid(task, Pid(0))?.0),
            Name::getpgid => value(kernel.getpgid(task, pid)?.0),
            Name::getsid => value(kernel.getsid(task, pid)?.0),
            Name::setpgid => kernel.setpgid(task, pid, Pid(b as u32)).map(|()| DONE)?,
            Name::setsid => value(kernel.setsid(task)?.0),
            Name::prctl => self.prctl(a as u32, b)?,
            Name::unshare => self.unshare(a)?,
            Name::setns => self.setns(int_a, b as u32)?,

            Name::clone | Name::clone3 | Name::fork | Name::vfork => self.clone(name, args)?,
            Name::set_tid_address => {
                task.0.own_resources().for_syscalls.clear_child_tid = a;
                value(task.gettid().0)
            }
            Name::exit | Name::exit_group => {
                let extent = if name == Name::exit {
                    Extent::Thread
                } else {
                    Extent::Process
                };
                kernel.exit_thread(task, extent, Exit::Code(a as u8), self.context)?;
                Outcome::Exited
            }

            Name::wait4 => self.wait4(int_a, b, c as u32, d)?,
            Name::waitid => self.waitid(a as u32, int_b, c, d as u32, e)?,
            Name::getrusage => self.getrusage(int_a, b)?,
            Name::times => self.times(a)?,

            Name::kill => kernel.kill(task, int_a, int_b).map(|()| DONE)?,
            Name::tkill => self.tgkill(None, int_a, int_b)?,
            Name::tgkill => self.tgkill(Some(int_a), int_b, int_c)?,
            Name::rt_sigqueueinfo => self.rt_sigqueueinfo(int_a, int_b, c)?,
            Name::pidfd_open => self.pidfd_open(int_a, b as u32)?,
            Name::pidfd_send_signal => self.pidfd_send_signal(int_a, int_b, c, d as u32)?,

            Name::semget => value(kernel.semget(task, key, int_b, int_c)?.0),
            Name::semop => self.semtimedop(id, b, c as u32, 0)?,
            Name::semtimedop => self.semtimedop(id, b, c as u32, d)?,
            Name::semctl => self.semctl(id, int_b, int_c, d)?,
            Name::msgget => value(kernel.msgget(task, key, int_b)?.0),
            Name::msgsnd => self.msgsnd(id, b, c, int_d)?,
            Name::msgrcv => self.msgrcv(id, b, c, d as i64, int_e)?,
            Name::msgctl => self.msgctl(id, int_b, c)?,
            Name::shmget => value(kernel.shmget(task, key, b, int_c)?.0),
            Name::shmat => self.shmat(id, b, int_c)?,
            Name::shmdt => self
                .with_memory_locked(|context| kernel.shmdt(task, a, |range| context.unmap(range)))
                .map(|()| DONE)?,
            Name::shmctl => self.shmctl(id, int_b, c)?,
        })
    }

    /// Keeps the host's page tables and the list of attached segments in step. `change` must not touch the
    /// program's memory.
    fn with_memory_locked<T>(&mut self, change: impl FnOnce(&mut C) -> T) -> T {
        self.context.lock_memory();
        let result = change(self.context);
        self.context.unlock_memory();
        result
    }

    fn read<const N: usize>(&mut self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.context.read(address, &mut bytes).map(|()| bytes)
    }
}
