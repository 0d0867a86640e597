//! The System V calls, except those that map memory. Flags have Linux's values.

use core::task::Poll;

use super::{IpcCaller, IpcContext};
use crate::error::{Error, INVALID, Result, ensure};
use crate::ipc::flags::SEM_UNDO;
use crate::ipc::{
    self, HeapStore, Id, Ipc, Key, Outcome, QueueStat, SegmentStat, SemOp, SemState, StatTarget,
};
use crate::task::NamespaceHandle;
use crate::thread::Call;
use crate::{Host, Kernel, Pid, Task, Tid};

type IpcResult<T> = core::result::Result<T, ipc::Error>;

impl<H: Host> Kernel<H> {
    /// `semget`.
    pub fn semget(&self, task: &Task<H>, key: Key, nsems: i32, flags: i32) -> Result<Id> {
        self.ipc(task, |ipc| ipc.semget(key, nsems, flags))
    }

    /// `msgget`.
    pub fn msgget(&self, task: &Task<H>, key: Key, flags: i32) -> Result<Id> {
        self.ipc(task, |ipc| ipc.msgget(key, flags))
    }

    /// `shmget`.
    pub fn shmget(&self, task: &Task<H>, key: Key, size: u64, flags: i32) -> Result<Id> {
        self.ipc(task, |ipc| ipc.shmget(key, size, flags))
    }

    /// `semop`. To implement `semtimedop`, [interrupt](Task::interrupt) the call when the timeout
    /// expires, and then return `EAGAIN` in place of [`Error::Interrupted`].
    pub fn semop(&self, task: &Task<H>, id: Id, ops: &[SemOp]) -> Result<Poll<()>> {
        if ops.iter().any(|op| i32::from(op.sem_flg) & SEM_UNDO != 0) {
            self.undo_list(task, &mut task.0.own_resources())?;
        }
        Ok(self
            .poll_ipc(task, (Call::Semop, id), &mut [][..], |ipc, _| {
                ipc.semop(id, ops)
            })?
            .map(drop))
    }

    /// `msgsnd`.
    pub fn msgsnd(
        &self,
        task: &Task<H>,
        id: Id,
        mtype: i64,
        text: &[u8],
        flags: i32,
    ) -> Result<Poll<()>> {
        Ok(self
            .poll_ipc(task, (Call::Send, id), &mut [][..], |ipc, _| {
                ipc.msgsnd(id, mtype, text, flags)
            })?
            .map(drop))
    }

    /// `msgrcv`. Returns the message's type and length. When a pending call is repeated, its buffer
    /// must be as long as the first time.
    pub fn msgrcv(
        &self,
        task: &Task<H>,
        id: Id,
        mtype: i64,
        buffer: &mut [u8],
        flags: i32,
    ) -> Result<Poll<(i64, usize)>> {
        self.msgrcv_into(task, id, mtype, buffer, flags)
    }

    pub(crate) fn msgrcv_into(
        &self,
        task: &Task<H>,
        id: Id,
        mtype: i64,
        buffer: &mut (impl ipc::Buffer + ?Sized),
        flags: i32,
    ) -> Result<Poll<(i64, usize)>> {
        match self.poll_ipc(task, (Call::Receive, id), buffer, |ipc, buffer| {
            ipc.msgrcv_into(id, mtype, buffer, flags)
        })? {
            Poll::Ready(Outcome::Received { mtype, length }) => Ok(Poll::Ready((mtype, length))),
            _ => Ok(Poll::Pending),
        }
    }

    /// `semctl`'s `GETVAL` and `GETPID`.
    ///
    /// The PID is in the caller's namespace. For a caller outside the root PID namespace,
    /// a process that has been reaped shows as 0.
    pub fn sem_value(&self, task: &Task<H>, id: Id, semnum: i32) -> Result<(u16, Pid)> {
        let (value, mut pid) = self.ipc(task, |ipc| ipc.sem_value(id, semnum))?;
        self.translate_for(task, [&mut pid])
            .map(|()| (value, Pid(pid)))
    }

    /// `semctl`'s `GETVAL`, `GETPID`, `GETNCNT` and `GETZCNT`. The PID is translated as by
    /// [`sem_value`](Self::sem_value).
    pub fn sem_state(&self, task: &Task<H>, id: Id, semnum: i32) -> Result<SemState> {
        let mut state = self.ipc(task, |ipc| ipc.sem_state(id, semnum))?;
        self.translate_for(task, [&mut state.pid]).map(|()| state)
    }

    /// `msgctl`'s `IPC_STAT`, `MSG_STAT` and `MSG_STAT_ANY`. PIDs are translated as by
    /// [`sem_value`](Self::sem_value).
    pub fn msg_stat(&self, task: &Task<H>, target: StatTarget) -> Result<QueueStat> {
        let mut stat = self.ipc(task, |ipc| ipc.msg_stat(target))?;
        self.translate_for(task, [&mut stat.lspid, &mut stat.lrpid])
            .map(|()| stat)
    }

    /// `shmctl`'s `IPC_STAT`, `SHM_STAT` and `SHM_STAT_ANY`. PIDs are translated as by
    /// [`sem_value`](Self::sem_value).
    pub fn shm_stat(&self, task: &Task<H>, target: StatTarget) -> Result<SegmentStat> {
        let mut stat = self.ipc(task, |ipc| ipc.shm_stat(target))?;
        self.translate_for(task, [&mut stat.cpid, &mut stat.lpid])
            .map(|()| stat)
    }

    /// Runs `command` in the thread's IPC namespace and with its credentials. Use it for the other
    /// commands of `semctl`, `msgctl` and `shmctl`, and to read or set limits.
    ///
    /// `command` runs with the thread's own lock held. It must not call `begin_attach`,
    /// `open_account` or `close_account` (an account is a `SEM_UNDO` list), or make a call that can
    /// block.
    pub fn ipc<T>(
        &self,
        task: &Task<H>,
        command: impl for<'a> FnOnce(
            &mut Ipc<'a, HeapStore<'a, H::Lock>, IpcCaller<'a, H>>,
        ) -> core::result::Result<T, ipc::Error>,
    ) -> Result<T> {
        self.with_ipc(task, &task.0.resources.lock(), command)
    }

    /// Starts a call that can block or, if it is already pending, checks whether it has completed.
    /// `begin` makes the call. `buffer` receives the message of a `msgrcv`, and is empty for other
    /// calls.
    fn poll_ipc<B: ipc::Buffer + ?Sized>(
        &self,
        task: &Task<H>,
        (call, id): (Call, Id),
        buffer: &mut B,
        begin: impl Fn(&mut IpcContext<'_, H>, &mut B) -> IpcResult<Outcome>,
    ) -> Result<Poll<Outcome>> {
        let resources = &mut *task.0.own_resources();
        // While a call is pending, the thread can only repeat it: the same call, on the same IPC
        // ID. A *ticket* is `throng-ipc`'s handle for a pending call.
        ensure(
            task.0.can_call(call)
                && resources
                    .pending_ipc_call
                    .is_none_or(|ticket| ticket.object().1 == id),
            INVALID,
        )?;
        let (pending, is_interrupted) =
            (resources.pending_ipc_call.take(), task.0.take_interrupt());
        let outcome = self.with_ipc(task, resources, |ipc| {
            let mut outcome = match pending {
                Some(ticket) => ipc.take_result(ticket, buffer, Outcome::Blocked(ticket)),
                None => begin(ipc, buffer),
            }?;
            // `Retry` means that the thread was woken to make its call again. The object existed
            // when the call blocked, so an invalid ID now means that it was removed: `EIDRM`.
            if outcome == Outcome::Retry {
                outcome = begin(ipc, buffer).map_err(|error| {
                    if error == ipc::Error::Invalid {
                        ipc::Error::Removed
                    } else {
                        error
                    }
                })?;
            }
            match outcome {
                Outcome::Blocked(ticket) if is_interrupted => {
                    ipc.take_result(ticket, buffer, Outcome::Cancelled)
                }
                outcome => Ok(outcome),
            }
        });
        if let Ok(Outcome::Blocked(ticket)) = outcome {
            resources.pending_ipc_call = Some(ticket);
        }
        task.0
            .set_blocked_in(resources.pending_ipc_call.map(|_| call));
        match outcome? {
            Outcome::Blocked(_) => Ok(Poll::Pending),
            Outcome::Cancelled | Outcome::Retry => Err(Error::Interrupted),
            outcome => Ok(Poll::Ready(outcome)),
        }
    }

    /// Translates PIDs from the root namespace to the thread's.
    fn translate_for<const N: usize>(&self, task: &Task<H>, pids: [&mut u32; N]) -> Result<()> {
        task.handle_unless_exiting()?;
        (pids.into_iter()).for_each(|pid| *pid = self.translate(task.0.process.namespace, *pid).0);
        Ok(())
    }

    /// Translates a PID from the root namespace to `namespace`. Outside the root, it returns 0 for a
    /// process that is gone or is not visible there.
    pub(crate) fn translate(&self, namespace: NamespaceHandle, global: u32) -> Pid {
        self.table
            .read(None, |table| match table.namespace(namespace) {
                Ok(namespace) if namespace == table.root() => Pid(global),
                namespace => namespace
                    .and_then(|namespace| {
                        self.table.look_at(table.root(), Tid(global), |it| {
                            it.is_leader().then(|| it.process().pid_in(namespace))
                        })
                    })
                    .unwrap_or_default()
                    .unwrap_or_default(),
            })
    }
}
