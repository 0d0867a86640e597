//! What the table asks of the kernel around it, and what it gives back.

use core::fmt;

use throng_id::Strategy;

use crate::{Change, CpuClock, Exit, Group, Process, Thread};

/// The embedder's types.
///
/// Data is stored in the table, 32 to an allocation. Keep each under 256 bytes, as a pointer is,
/// and with [`Bitmap`](crate::Bitmap) no call allocates more than 64 KiB.
pub trait Host: Sized {
    /// How numbers are chosen. [`Bitmap`](crate::Bitmap) suits nearly everyone.
    type Ids: Strategy;
    /// Its data on a thread.
    type Thread;
    /// Its data on a process.
    type Process;
    /// Its data on a process group.
    type Group;
    /// Its data on a session, such as the controlling terminal.
    type Session;
    /// Its data on a PID namespace, such as the user namespace that owns it.
    type Namespace;

    /// The number of `SIGCHLD`.
    const SIGCHLD: u8 = 17;

    /// The counters that the process's threads charge.
    fn clock(process: &Self::Process) -> &CpuClock;
}

/// Something that the host must act on.
///
/// It comes to a callback, under the table's lock and part way through a call. The callback should
/// read what it needs, and queue signals and wake-ups.
#[non_exhaustive]
pub enum Event<'a, H: Host> {
    /// A child or tracee has changed. Wake the threads of `watcher`'s process that are waiting, and
    /// send that process `signal`. `SA_NOCLDSTOP` and `SIG_IGN` are the host's to apply.
    #[non_exhaustive]
    Changed {
        /// The parent or tracer.
        watcher: Thread<'a, H>,
        /// The child's leader, or the tracee.
        child: Thread<'a, H>,
        /// For the signal's `siginfo_t`.
        change: Change,
        /// `None` for a child that was made with no exit signal.
        signal: Option<u8>,
    },
    /// A process has no thread left but its dead leader. Its pidfds become readable. If it leads a
    /// session, its terminal hangs up.
    #[non_exhaustive]
    Exited {
        /// Which.
        process: Process<'a, H>,
        /// How.
        exit: Exit,
    },
    /// The thread that was a process's parent has exited. Send it any `PR_SET_PDEATHSIG` signal.
    #[non_exhaustive]
    Reparented {
        /// The process, which has its new parent.
        child: Process<'a, H>,
    },
    /// An exit has orphaned a group. If it [has a stopped member](Group::has_stopped_member), send
    /// each member `SIGHUP` and then `SIGCONT`.
    #[non_exhaustive]
    Orphaned {
        /// Which.
        group: Group<'a, H>,
    },
    /// A namespace's init has exited. Send `SIGKILL` to this process, which is in that namespace.
    #[non_exhaustive]
    Doomed {
        /// Which.
        process: Process<'a, H>,
    },
    /// A tracer has exited, or an exec has replaced a traced leader. Resume the tracee if it is
    /// trapped, and wake the threads of the tracer's process that are waiting.
    #[non_exhaustive]
    Detached {
        /// The former tracer.
        tracer: Thread<'a, H>,
        /// The former tracee.
        tracee: Thread<'a, H>,
    },
    /// The threads that an exec named are gone. Wake the thread, to
    /// [finish](crate::Table::finish_exec) it.
    #[non_exhaustive]
    ExecReady {
        /// Which.
        thread: Thread<'a, H>,
    },
}

impl<H: Host> fmt::Debug for Event<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed {
                watcher,
                child,
                change,
                signal,
            } => {
                write!(f, "Changed({watcher:?}, {child:?}, {change:?}, {signal:?})")
            }
            Self::Exited { process, exit } => write!(f, "Exited({process:?}, {exit:?})"),
            Self::Reparented { child } => write!(f, "Reparented({child:?})"),
            Self::Orphaned { group } => write!(f, "Orphaned({group:?})"),
            Self::Doomed { process } => write!(f, "Doomed({process:?})"),
            Self::Detached { tracer, tracee } => write!(f, "Detached({tracer:?}, {tracee:?})"),
            Self::ExecReady { thread } => write!(f, "ExecReady({thread:?})"),
        }
    }
}

/// The callback, inside the crate.
pub(crate) trait Notify<H: Host>: FnMut(Event<'_, H>) {}

impl<H: Host, F: FnMut(Event<'_, H>)> Notify<H> for F {}

/// The data of whatever a call removed, to be dropped outside the table's lock.
#[non_exhaustive]
pub struct Remains<H: Host> {
    /// That of a thread.
    pub thread: Option<H::Thread>,
    /// That of its process, if it was the last.
    pub process: Option<H::Process>,
    /// That of a group that lost its last member.
    pub group: Option<H::Group>,
    /// That of a session that lost its last group.
    pub session: Option<H::Session>,
    /// That of a namespace that is closed and empty.
    pub namespace: Option<H::Namespace>,
}

impl<H: Host> Default for Remains<H> {
    fn default() -> Self {
        Self {
            thread: None,
            process: None,
            group: None,
            session: None,
            namespace: None,
        }
    }
}

impl<H: Host> fmt::Debug for Remains<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remains")
            .field("thread", &self.thread.is_some())
            .field("process", &self.process.is_some())
            .field("group", &self.group.is_some())
            .field("session", &self.session.is_some())
            .field("namespace", &self.namespace.is_some())
            .finish()
    }
}
