//! What `semctl`, `msgctl` and `shmctl` share. `linux-raw-sys` lacks System V's constants and structures.

use core::task::Poll;

use super::layout::{Struct, int_at};
use super::{Call, Context, DONE, Outcome, Restart, Result, value};
use crate::ipc::{Id, Kind, Limits, Ownership, Permissions, StatTarget, Usage};
use crate::{Error, Host};

pub const IPC_RMID: i32 = 0;
pub const IPC_SET: i32 = 1;
pub const IPC_STAT: i32 = 2;
pub const IPC_INFO: i32 = 3;

/// The target of `IPC_STAT`, or of the commands `*_STAT` and `*_STAT_ANY`, whose numbers are given.
pub fn stat_target(id: Id, command: i32, [by_index, any]: [i32; 2]) -> Option<StatTarget> {
    match command {
        IPC_STAT => Some(StatTarget::Id(id)),
        _ if command == by_index => Some(StatTarget::Index(id.0)),
        _ => (command == any).then_some(StatTarget::AnyIndex(id.0)),
    }
}

/// The outcome of a call that can block, given what to do once it has completed.
pub fn outcome_of<T>(
    result: core::result::Result<Poll<T>, Error>,
    restart: Restart,
    complete: impl FnOnce(T) -> Result,
) -> Result {
    match result {
        Ok(Poll::Ready(result)) => complete(result),
        Ok(Poll::Pending) => Ok(Outcome::Blocked(None)),
        Err(Error::Interrupted) => Ok(Outcome::Interrupted(restart)),
        Err(error) => Err(error.into()),
    }
}

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    /// Stores a structure that is a `struct ipc64_perm` and then what `rest` adds.
    pub(super) fn write_stat(
        &mut self,
        address: u64,
        target: StatTarget,
        perm: Permissions,
        rest: impl FnOnce(Struct) -> Struct,
    ) -> Result {
        let (host, task) = (&self.kernel.host, self.task);
        let ([uid, cuid], [gid, cgid]) = (
            [perm.uid, perm.cuid].map(|it| host.uid_for(task, it)),
            [perm.gid, perm.cgid].map(|it| host.gid_for(task, it)),
        );
        let start = Struct::new().ints(&[perm.key.0 as u32, uid, gid, cuid, cgid, perm.mode]);
        (self.context).write(
            address,
            rest(start.shorts(&[perm.seq as u16]).longs(&[0; 2])).bytes(),
        )?;
        Ok(if let StatTarget::Id(_) = target {
            DONE
        } else {
            value(perm.id.0)
        })
    }

    /// What `IPC_SET` takes from a structure that starts with a `struct ipc64_perm`. An ID that is not mapped
    /// becomes -1, which is invalid.
    pub(super) fn ownership(&self, bytes: &[u8]) -> Ownership {
        let (host, [uid, gid, mode]) = (&self.kernel.host, [4, 8, 20].map(|at| int_at(bytes, at)));
        Ownership {
            uid: host.kernel_uid(self.task, uid).unwrap_or(u32::MAX),
            gid: host.kernel_gid(self.task, gid).unwrap_or(u32::MAX),
            mode,
        }
    }

    pub(super) fn remove(&mut self, kind: Kind, id: Id) -> Result {
        Ok(self
            .kernel
            .ipc(self.task, |ipc| ipc.remove(kind, id))
            .map(|()| DONE)?)
    }

    /// Serves `IPC_INFO` or `*_INFO`, whose structure `build` makes.
    pub(super) fn write_info(
        &mut self,
        kind: Kind,
        address: u64,
        build: impl FnOnce(Limits, Usage) -> Struct,
    ) -> Result {
        let (limits, usage) =
            (self.kernel).ipc(self.task, |ipc| Ok((ipc.limits(), ipc.usage(kind))))?;
        self.context.write(address, build(limits, usage).bytes())?;
        Ok(value(usage.highest_index))
    }

    /// `semopm` and `msgmax`.
    pub(super) fn call_limits(&self) -> Result<(usize, usize)> {
        Ok(self.kernel.ipc(self.task, |ipc| Ok(ipc.call_limits()))?)
    }
}
