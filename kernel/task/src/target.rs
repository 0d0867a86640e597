//! Whom `wait` and `kill` are aimed at.

use crate::records::{GroupRecord, ThreadRecord};
use crate::store::Ix;
use crate::{Error, Group, Host, Namespace, Pid, Process, ProcessHandle, Table, ThreadHandle};

/// Some processes, by the caller's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// For a wait, any child or tracee. For a kill, all that the caller can see but its init and
    /// itself.
    Any,
    /// One process. Given the number of a thread that is not a leader, a wait is for that tracee,
    /// and a kill for its process.
    Pid(Pid),
    /// The process that a pidfd stands for.
    Process(ProcessHandle),
    /// A process group.
    Group(Pid),
    /// The caller's group.
    OwnGroup,
}

impl Target {
    /// Reads the first argument of `wait4` or `kill`. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`] for the one value that cannot be negated.
    pub const fn from_raw(pid: i32) -> Result<Self, Error> {
        Ok(match pid {
            i32::MIN => return Err(Error::NotFound),
            -0x7fff_ffff..-1 => Self::Group(Pid(pid.unsigned_abs())),
            -1 => Self::Any,
            0 => Self::OwnGroup,
            1.. => Self::Pid(Pid(pid.unsigned_abs())),
        })
    }

    /// Reads the first two arguments of `waitid`. Constant time.
    ///
    /// # Errors
    /// [`Error::Invalid`], also for `P_PIDFD`, which the host turns into [`Target::Process`].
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

/// A target that exists.
#[derive(Clone, Copy)]
pub(crate) enum Aim {
    Any,
    Thread(Ix<ThreadRecord>),
    Group(Ix<GroupRecord>),
}

impl<H: Host> Table<H> {
    #[inline]
    pub(crate) fn aim(&self, caller: Ix<ThreadRecord>, target: Target) -> Option<Aim> {
        let name = |Pid(number)| self.look_up(self.namespace_of(caller), number);
        Some(match target {
            Target::Any => Aim::Any,
            Target::Pid(pid) => Aim::Thread(name(pid)?.thread?),
            Target::Process(handle) => {
                Aim::Thread(self.processes[self.processes.find_whole(handle.0)?].leader)
            }
            Target::Group(pgid) => Aim::Group(name(pgid)?.group?),
            Target::OwnGroup => Aim::Group(self.process_of(caller).group),
        })
    }

    /// The processes that kill(2) would signal, zombies among them. Permission and delivery are the
    /// host's. Constant time for each process.
    ///
    /// # Errors
    /// [`Error::NotFound`] if there is none. [`Error::Invalid`] for the handle of a process that
    /// the caller's namespace cannot see, as in pidfd_send_signal(2).
    pub fn kill_targets(
        &self,
        caller: ThreadHandle,
        target: Target,
    ) -> Result<impl Iterator<Item = Process<'_, H>> + use<'_, H>, Error> {
        let caller = self.living(caller)?;
        let (own, namespace) = (self.threads[caller].process, self.namespace_of(caller));
        let (mut one, mut group, mut all) = (None, None, None);
        match self.aim(caller, target).ok_or(Error::NotFound)? {
            Aim::Thread(thread) if self.number(Some(self.threads[thread].name), namespace) == 0 => {
                return Err(Error::Invalid);
            }
            Aim::Thread(thread) => one = Some(Process::new(self, self.threads[thread].process)),
            Aim::Group(members) => group = Some(Group::new(self, members).members()),
            Aim::Any => all = Some(Namespace::new(self, namespace).processes_from(Pid(0))),
        }
        let spared = [Some(own), self.init_of(namespace)];
        let all = all
            .into_iter()
            .flatten()
            .filter(move |process| !spared.contains(&Some(process.index)));
        let mut targets = one
            .into_iter()
            .chain(group.into_iter().flatten())
            .chain(all)
            .peekable();
        targets.peek().ok_or(Error::NotFound)?;
        Ok(targets)
    }
}
