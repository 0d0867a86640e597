//! `shmat` and `shmctl`.

use linux_raw_sys::errno::EINVAL;

use super::layout::Struct;
use super::sysv::{IPC_INFO, IPC_RMID, IPC_SET, stat_target};
use super::{Call, Context, DONE, Errno, Result, ensure, value};
use crate::Host;
use crate::ipc::{Id, Kind};

const SHM_LOCK: i32 = 11;
const SHM_UNLOCK: i32 = 12;
const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;

/// The size of `struct shmid64_ds`.
const SHMID_BYTES: usize = 112;

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    pub(super) fn shmat(&mut self, id: Id, address: u64, flags: i32) -> Result {
        let (kernel, task) = (self.kernel, self.task);
        let attached = self.with_memory_locked(|context| {
            kernel.shmat(task, id, address, flags, |segment, attach| {
                context.map_segment(segment, attach).map_err(|Errno(it)| it)
            })
        });
        Ok(value(attached? as i64))
    }

    pub(super) fn shmctl(&mut self, id: Id, command: i32, address: u64) -> Result {
        ensure(id.0 >= 0, EINVAL)?;
        let (kernel, task) = (self.kernel, self.task);
        if let Some(target) = stat_target(id, command, [SHM_STAT, SHM_STAT_ANY]) {
            let it = kernel.shm_stat(task, target)?;
            return self.write_stat(address, target, it.perm, |start| {
                let times = (start.longs(&[it.segsz]))
                    .longs(&[it.atime, it.dtime, it.perm.ctime].map(|time| time as u64));
                times.ints(&[it.cpid, it.lpid]).longs(&[it.nattch, 0, 0])
            });
        }
        Ok(match command {
            IPC_SET => {
                let bytes = self.read::<SHMID_BYTES>(address)?;
                let ownership = self.ownership(&bytes);
                (kernel.ipc(task, |ipc| ipc.shm_set(id, ownership))).map(|()| DONE)?
            }
            IPC_RMID => self.remove(Kind::Segment, id)?,
            SHM_LOCK => kernel.ipc(task, |ipc| ipc.shm_lock(id)).map(|()| DONE)?,
            SHM_UNLOCK => kernel.ipc(task, |ipc| ipc.shm_unlock(id)).map(|()| DONE)?,
            IPC_INFO => self.write_info(Kind::Segment, address, |it, _| {
                Struct::new().longs(&[it.shmmax, 1, it.shmmni, it.shmmni, it.shmall, 0, 0, 0, 0])
            })?,
            // Only the host knows how many pages are resident or in swap, so those are 0.
            SHM_INFO => self.write_info(Kind::Segment, address, |_, it| {
                Struct::new()
                    .ints(&[it.objects as u32])
                    .longs(&[it.units, 0, 0, 0, 0])
            })?,
            _ => return Err(Errno::INVALID),
        })
    }
}
