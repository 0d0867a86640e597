//! The interface to the host: its types, the events it must act on, and the data returned to it.

use core::fmt;

use throng_id::Strategy;

use crate::exit::ReleaseQueue;
use crate::records::{Records, ThreadRecord};
use crate::{Change, CpuClock, Exit, Group, Process, Table, Thread};

/// The types of the kernel that embeds the table.
///
/// The table stores values of these types inline, and allocates room for 32 at a time. If each type
/// is smaller than 256 bytes (a pointer, for example) and `Ids` is [`Bitmap`](crate::Bitmap), no
/// call allocates more than 64 KiB.
pub trait Host: Sized {
    /// The PID allocator. [`Bitmap`](crate::Bitmap) allocates in increasing order and wraps around,
    /// as Linux does. For another policy, use another [`Strategy`] of `throng-id`, or implement
    /// that trait.
    type Ids: Strategy;
    /// The host's data for a thread.
    type Thread;
    /// The host's data for a process.
    type Process;
    /// The host's data for a process group.
    type Group;
    /// The host's data for a session, such as the controlling terminal.
    type Session;
    /// The host's data for a PID namespace, such as the user namespace that owns it.
    type Namespace;

    /// The number of `SIGCHLD`.
    const SIGCHLD: u8 = 17;

    /// Returns the CPU time counters that the process's threads charge.
    fn clock(process: &Self::Process) -> &CpuClock;
}

/// Something that the host must act on.
///
/// An event is passed to a callback in the middle of a call, with the table's lock held. The
/// callback should read what it needs, and queue any signals and wake-ups.
#[non_exhaustive]
pub enum Event<'a, H: Host> {
    /// A child or tracee has changed state. Wake the threads of `watcher`'s process that are
    /// blocked in a wait, and send that process `signal`. The host must apply `SA_NOCLDSTOP` and
    /// `SIG_IGN` itself.
    #[non_exhaustive]
    Changed {
        /// The parent or tracer.
        watcher: Thread<'a, H>,
        /// The child's leader, or the tracee.
        child: Thread<'a, H>,
        /// What happened, for the signal's `siginfo_t`.
        change: Change,
        /// The signal to send, or `None` for a child that was created with no exit signal.
        signal: Option<u8>,
    },
    /// A process has exited, and only its zombie leader remains. Its pidfds become readable. If it
    /// is a session leader, hang up its terminal.
    #[non_exhaustive]
    Exited {
        /// The process.
        process: Process<'a, H>,
        /// Its exit status.
        exit: Exit,
    },
    /// The thread that was a process's parent has exited. Send the process its
    /// `PR_SET_PDEATHSIG` signal, if it has one.
    #[non_exhaustive]
    Reparented {
        /// The process, which has its new parent.
        child: Process<'a, H>,
    },
    /// An exit has orphaned a group. If it [has a stopped member](Group::has_stopped_member), send
    /// each member `SIGHUP` and then `SIGCONT`.
    #[non_exhaustive]
    Orphaned {
        /// The group.
        group: Group<'a, H>,
    },
    /// The process must be killed, because the init of its PID namespace, or of an ancestor
    /// namespace, has exited. Send the process `SIGKILL`, as Linux's `zap_pid_ns_processes` does.
    #[doc(alias = "zap_pid_ns_processes")]
    #[non_exhaustive]
    Doomed {
        /// The process to kill.
        process: Process<'a, H>,
    },
    /// A tracer has exited, or an exec has replaced a traced leader. Resume the tracee if it is in
    /// a ptrace stop, and wake the threads of the tracer's process that are blocked in a wait.
    #[non_exhaustive]
    Detached {
        /// The former tracer.
        tracer: Thread<'a, H>,
        /// The former tracee.
        tracee: Thread<'a, H>,
    },
    /// The other threads of a process that is in exec are gone. Wake this thread, so that it can
    /// call [`finish_exec`](crate::Table::finish_exec).
    #[non_exhaustive]
    ExecReady {
        /// The thread that is in exec.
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

/// What a call needs in order to make changes that the host must hear of.
pub(crate) struct Notifier<'t, H: Host, F> {
    pub table: &'t Table<H>,
    pub records: &'t Records,
    /// Where the threads that it marks as dead go.
    pub dead: &'t ReleaseQueue,
    notify: F,
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    #[inline(always)]
    pub fn new(table: &'t Table<H>, dead: &'t ReleaseQueue, notify: F) -> Self {
        Self {
            table,
            records: &table.records,
            dead,
            notify,
        }
    }

    #[inline(always)]
    pub fn notify(&mut self, event: Event<'t, H>) {
        (self.notify)(event);
    }

    #[inline(always)]
    pub fn view(&self, thread: &'t ThreadRecord) -> Thread<'t, H> {
        Thread::new(self.table, thread)
    }
}

/// The host's data for the objects that a call removed. Drop it after releasing the table's lock.
#[non_exhaustive]
pub struct Removed<H: Host> {
    /// The data of a thread.
    pub thread: Option<H::Thread>,
    /// The data of its process, if it was the last thread.
    pub process: Option<H::Process>,
    /// The data of a group that lost its last member.
    pub group: Option<H::Group>,
    /// The data of a session that lost its last group.
    pub session: Option<H::Session>,
    /// The data of a namespace that the host has passed to
    /// [`close_namespace`](crate::Table::close_namespace), and that has no PID in use and no child
    /// namespace.
    pub namespace: Option<H::Namespace>,
}

impl<H: Host> Default for Removed<H> {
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

impl<H: Host> fmt::Debug for Removed<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Removed")
            .field("thread", &self.thread.is_some())
            .field("process", &self.process.is_some())
            .field("group", &self.group.is_some())
            .field("session", &self.session.is_some())
            .field("namespace", &self.namespace.is_some())
            .finish()
    }
}
