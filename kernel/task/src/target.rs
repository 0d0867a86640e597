//! The targets of `wait` and `kill`.

use crate::records::{GroupRecord, Records, TaskRef, ThreadRecord};
use crate::store::Key;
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
pub(crate) enum ResolvedTarget<'r> {
    Any,
    Thread(&'r ThreadRecord, Key),
    Group(&'r GroupRecord),
}

impl Records {
    #[inline(always)]
    pub(crate) fn resolve_target<'r>(
        &'r self,
        caller: TaskRef<'r>,
        target: Target,
    ) -> Option<ResolvedTarget<'r>> {
        let namespace = || caller.process.namespace.at(self);
        Some(match target {
            Target::Any => ResolvedTarget::Any,
            Target::Pid(pid) => {
                let (thread, key) = self.find_thread(namespace(), pid.0)?;
                ResolvedTarget::Thread(thread, key)
            }
            Target::Process(handle) => {
                let process = self.processes.find(handle.0).ok()?;
                let leader = process.leader.at(self);
                let key = leader.header.key();
                process
                    .header
                    .has(handle.0)
                    .then_some(ResolvedTarget::Thread(leader, key))?
            }
            Target::Group(pgid) => ResolvedTarget::Group(self.find_group(namespace(), pgid.0)?),
            Target::OwnGroup => ResolvedTarget::Group(caller.process.group.at(self)),
        })
    }
}

impl<H: Host> Table<H> {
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
        let (records, caller) = (&self.records, self.records.find_living(caller)?);
        let own = Process::new(self, caller.process);
        let namespace: Namespace<'_, H> = own.namespace();
        let (mut one, mut group, mut all) = (None, None, None);
        match records
            .resolve_target(caller, target)
            .ok_or(Error::NotFound)?
        {
            ResolvedTarget::Thread(thread, _) => {
                let process = Process::new(self, thread.process.at(records));
                one = Some(
                    (process.pid_in(namespace) != Pid(0))
                        .then_some(process)
                        .ok_or(Error::Invalid)?,
                );
            }
            ResolvedTarget::Group(record) => group = Some(Group::new(self, record).members()),
            ResolvedTarget::Any => all = Some(namespace.processes_from(Pid(0))),
        }
        let except = [Some(own), namespace.init()];
        let all =
            (all.into_iter().flatten()).filter(move |&process| !except.contains(&Some(process)));
        let mut targets = one
            .into_iter()
            .chain(group.into_iter().flatten())
            .chain(all)
            .peekable();
        targets.peek().ok_or(Error::NotFound)?;
        Ok(targets)
    }
}
