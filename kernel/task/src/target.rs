//! The targets of `wait` and `kill`.

use crate::records::{GroupRecord, ThreadRecord};
use crate::store::Ix;
use crate::{Error, Group, Host, Namespace, Pid, Process, ProcessHandle, Table, ThreadHandle};

/// The processes that a wait or a kill applies to. IDs are in the caller's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// For a wait, any child or tracee. For a kill, every process that the caller can see, except
    /// the caller's own process and the init of the caller's namespace.
    Any,
    /// One process. Given the TID of a thread that is not a leader, a wait applies to that thread
    /// as a tracee, and a kill applies to its process.
    Pid(Pid),
    /// The process that a pidfd stands for.
    Process(ProcessHandle),
    /// A process group.
    Group(Pid),
    /// The caller's group.
    OwnGroup,
}

impl Target {
    /// Parses the first argument of `wait4` or `kill`. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`] for `i32::MIN`, which cannot be negated.
    pub const fn from_raw(pid: i32) -> Result<Self, Error> {
        Ok(match pid {
            i32::MIN => return Err(Error::NotFound),
            -0x7fff_ffff..-1 => Self::Group(Pid(pid.unsigned_abs())),
            -1 => Self::Any,
            0 => Self::OwnGroup,
            1.. => Self::Pid(Pid(pid.unsigned_abs())),
        })
    }

    /// Parses the first two arguments of `waitid`. Constant time.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an unknown ID type, an ID out of range, or `P_PIDFD`. For a pidfd,
    /// the host must build a [`Target::Process`] itself.
    pub const fn from_waitid(kind: u32, id: i32) -> Result<Self, Error> {
        const ALL: u32 = 0;
        const PID: u32 = 1;
        const PGID: u32 = 2;
        Ok(match (kind, id) {
            (ALL, _) => Self::Any,
            (PID, 1..) => Self::Pid(Pid(id.unsigned_abs())),
            (PGID, 0) => Self::OwnGroup,
            (PGID, 1..) => Self::Group(Pid(id.unsigned_abs())),
            _ => return Err(Error::Invalid),
        })
    }
}

/// A [`Target`] that has been looked up.
#[derive(Clone, Copy)]
pub(crate) enum ResolvedTarget {
    Any,
    Thread(Ix<ThreadRecord>),
    Group(Ix<GroupRecord>),
}

impl<H: Host> Table<H> {
    #[inline]
    pub(crate) fn resolve_target(
        &self,
        caller: Ix<ThreadRecord>,
        target: Target,
    ) -> Option<ResolvedTarget> {
        let upid = |Pid(number)| self.find_pid(self.namespace_of(caller), number);
        Some(match target {
            Target::Any => ResolvedTarget::Any,
            Target::Pid(pid) => ResolvedTarget::Thread(upid(pid)?.thread?),
            Target::Process(handle) => ResolvedTarget::Thread(
                self.processes[self.processes.find_committed(handle.0)?].leader,
            ),
            Target::Group(pgid) => ResolvedTarget::Group(upid(pgid)?.group?),
            Target::OwnGroup => ResolvedTarget::Group(self.process_of(caller).group),
        })
    }

    /// The processes that kill(2) would signal, including zombies, as Linux's `kill_something_info`
    /// selects them. The host checks permission and delivers the signal. Constant time for each
    /// process.
    ///
    /// # Errors
    /// [`Error::NotFound`] if there is none. [`Error::Invalid`] for the handle of a process that
    /// the caller's namespace cannot see, as in pidfd_send_signal(2).
    pub fn kill_targets(
        &self,
        caller: ThreadHandle,
        target: Target,
    ) -> Result<impl Iterator<Item = Process<'_, H>> + use<'_, H>, Error> {
        let caller = self.find_living(caller)?;
        let (own, namespace) = (self.threads[caller].process, self.namespace_of(caller));
        let (mut one, mut group, mut all) = (None, None, None);
        match self.resolve_target(caller, target).ok_or(Error::NotFound)? {
            ResolvedTarget::Thread(thread)
                if self.pid_nr_ns(Some(self.threads[thread].upid), namespace) == 0 =>
            {
                return Err(Error::Invalid);
            }
            ResolvedTarget::Thread(thread) => {
                one = Some(Process::new(self, self.threads[thread].process))
            }
            ResolvedTarget::Group(index) => group = Some(Group::new(self, index).members()),
            ResolvedTarget::Any => {
                all = Some(Namespace::new(self, namespace).processes_from(Pid(0)))
            }
        }
        let except = [Some(own), self.init_of(namespace)];
        let all = all
            .into_iter()
            .flatten()
            .filter(move |process| !except.contains(&Some(process.index)));
        let mut targets = one
            .into_iter()
            .chain(group.into_iter().flatten())
            .chain(all)
            .peekable();
        targets.peek().ok_or(Error::NotFound)?;
        Ok(targets)
    }
}
