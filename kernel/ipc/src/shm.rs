//! Shared memory segments, as Linux's `ipc/shm.c`.
//!
//! Only the bookkeeping is here. The host allocates each segment's memory, and may put that off
//! until the first attach. It keeps its own map from ids to memory, and frees the memory in
//! [`Caller::release`].

use crate::data::{FieldAccess, U32Field, U64Field};
use crate::error::{Result, ensure};
use crate::flags::{SHM_DEST, SHM_EXEC, SHM_LOCKED, SHM_RDONLY, SHM_REMAP, SHM_RND};
use crate::registry::{self, Table};
use crate::{
    Address, Caller, Error, Id, Ipc, Key, Kind, Ownership, Permissions, Privilege, StatTarget,
    Store,
};
use crate::{limits, link, object};

// Fields of a segment's header, named as in `struct shmid_ds`.
const KIND_DATA: u32 = object::KIND_WORDS.start;
const NATTCH: U64Field = U64Field(KIND_DATA);
const ATIME: U64Field = U64Field(KIND_DATA + 1);
const DTIME: U64Field = U64Field(KIND_DATA + 2);
const CPID: U32Field = U32Field::low(KIND_DATA + 3);
const LPID: U32Field = U32Field::high(KIND_DATA + 3);

/// The one field of an attach entry: how many of the segment's attachments belong to the entry's
/// account.
pub const ATTACH_COUNT: U64Field = U64Field(link::BODY);

/// `struct shmid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentStat {
    /// Its owner, mode, key and id.
    pub perm: Permissions,
    /// Its size in bytes, as it was asked for.
    pub segsz: u64,
    /// When it was last attached, or 0.
    pub atime: i64,
    /// When it was last detached, or 0.
    pub dtime: i64,
    /// The PID of its creator.
    pub cpid: u32,
    /// The PID of the last process to attach or detach it.
    pub lpid: u32,
    /// How many mappings it has, including any that are between [`Ipc::begin_attach`] and
    /// [`Ipc::commit_attach`].
    pub nattch: u64,
}

/// What the host must map for an `shmat` that passed its checks. Pass it to [`Ipc::commit_attach`]
/// or [`Ipc::abort_attach`]. It already counts as an attachment, so `IPC_RMID` does not destroy the
/// segment meanwhile.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "an attach must be committed or aborted"]
#[non_exhaustive]
pub struct Attach {
    /// The segment.
    pub id: Id,
    /// Its size in bytes, rounded up to whole pages.
    pub bytes: u64,
    /// The exact address to map it at, or `None` for any.
    pub address: Option<u64>,
    /// Whether the mapping may replace existing ones (`SHM_REMAP`). If not, and the range is in
    /// use, the host must fail the call with `EINVAL`.
    pub may_replace: bool,
    /// Whether to map it for writing.
    pub is_writable: bool,
    /// Whether to map it for executing.
    pub is_executable: bool,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `shmget`, as `ksys_shmget` and `newseg`.
    pub fn shmget(&mut self, key: Key, size: u64, flags: i32) -> Result<Id> {
        let check_new = |ipc: &Self| {
            ensure(
                (1..=ipc.limit(limits::SHMMAX)).contains(&size),
                Error::Invalid,
            )?;
            let page = ipc.caller.page_bytes();
            let units = size.checked_next_multiple_of(page).ok_or(Error::Limit)? / page;
            let total = ipc
                .store
                .get(Table::from(Kind::Segment).0, registry::TOTAL)
                .checked_add(units);
            ensure(
                total.is_some_and(|total| total <= ipc.limit(limits::SHMALL)),
                Error::Limit,
            )?;
            // Linux backs a segment with a file, whose size is a signed 64-bit number.
            ensure(i64::try_from(size).is_ok(), Error::Invalid)?;
            Ok(units)
        };
        self.get_object(
            (Kind::Segment, key, flags),
            size,
            check_new,
            |ipc, segment| {
                ipc.store.set(segment, CPID, ipc.caller.pid());
                Ok(())
            },
        )
    }

    /// The first half of `shmat`, as `do_shmat` up to its `mmap`: checks the call, and counts the
    /// attachment. `address` is the caller's `shmaddr`, with 0 for any.
    pub fn begin_attach(&mut self, id: Id, address: u64, flags: i32) -> Result<Attach> {
        let (page, may_replace) = (self.caller.page_bytes(), flags & SHM_REMAP != 0);
        let rounded = address & !(page - 1);
        ensure(
            (rounded == address || flags & SHM_RND != 0) && !(rounded == 0 && may_replace),
            Error::Invalid,
        )?;
        let (is_writable, is_executable) = (flags & SHM_RDONLY == 0, flags & SHM_EXEC != 0);
        self.with_object(Kind::Segment, id, |ipc, segment| {
            let writes = if is_writable { object::WRITE } else { 0 };
            ipc.check_access(
                segment,
                object::READ | writes | if is_executable { object::EXECUTE } else { 0 },
            )?;
            let size = ipc.store.get(segment, object::SIZE);
            let bytes = size.next_multiple_of(page);
            ensure(
                may_replace || rounded.checked_add(size).is_some(),
                Error::Invalid,
            )?;
            rounded.checked_add(bytes).ok_or(Error::OutOfMemory)?;
            ipc.add_attachment(segment)?;
            Ok(Attach {
                id,
                bytes,
                address: (address != 0).then_some(rounded),
                may_replace,
                is_writable,
                is_executable,
            })
        })
    }

    /// Finishes `shmat` once the host has mapped the segment: sets `shm_atime` and `shm_lpid`.
    pub fn commit_attach(&mut self, attach: Attach) -> Result<()> {
        self.with_object(Kind::Segment, attach.id, |ipc, segment| {
            ipc.record_use(segment, ATIME);
            Ok(())
        })
    }

    /// Reverses [`begin_attach`](Self::begin_attach), because the host could not map the segment.
    pub fn abort_attach(&mut self, attach: Attach) -> Result<()> {
        self.remove_attachment(attach.id, None)
    }

    /// Counts one more mapping of the segment, made by `fork` or by splitting a mapping. As
    /// `shm_open` in Linux's `ipc/shm.c`, not the POSIX function. It allocates only for a caller
    /// with an [account](Caller::account).
    pub fn mapping_opened(&mut self, id: Id) -> Result<()> {
        self.with_object(Kind::Segment, id, |ipc, segment| {
            ipc.add_attachment(segment)
                .map(|()| ipc.record_use(segment, ATIME))
        })
    }

    /// Counts one mapping fewer, after `shmdt`, `munmap`, `exec` or exit. As `shm_close`. It never
    /// allocates. If the caller has an [account](Caller::account), the mapping must have been
    /// counted under that account: one with no attachment to the segment gives `EINVAL`.
    pub fn mapping_closed(&mut self, id: Id) -> Result<()> {
        self.remove_attachment(id, Some(DTIME))
    }

    /// `IPC_STAT`, `SHM_STAT` and `SHM_STAT_ANY`, as `shmctl_stat`.
    pub fn shm_stat(&mut self, target: StatTarget) -> Result<SegmentStat> {
        self.stat(Kind::Segment, target, |ipc, segment, perm| SegmentStat {
            perm,
            segsz: ipc.store.get(segment, object::SIZE),
            atime: ipc.store.get(segment, ATIME) as i64,
            dtime: ipc.store.get(segment, DTIME) as i64,
            cpid: ipc.store.get(segment, CPID),
            lpid: ipc.store.get(segment, LPID),
            nattch: ipc.attachments(segment),
        })
    }

    /// `IPC_SET`, as `shmctl_down`.
    pub fn shm_set(&mut self, id: Id, ownership: Ownership) -> Result<()> {
        self.set_ownership(Kind::Segment, id, ownership)
    }

    /// `SHM_LOCK`, as `shmctl_do_lock`. It only sets `SHM_LOCKED`. Locking the pages and checking
    /// `RLIMIT_MEMLOCK` are left to the host.
    pub fn shm_lock(&mut self, id: Id) -> Result<()> {
        self.set_lock_flag(id, SHM_LOCKED)
    }

    /// `SHM_UNLOCK`.
    pub fn shm_unlock(&mut self, id: Id) -> Result<()> {
        self.set_lock_flag(id, 0)
    }

    pub(crate) fn attachments(&self, segment: Address) -> u64 {
        self.store.get(segment, NATTCH)
    }

    /// Drops all the attachments of a closing account. The table and the segment must be locked.
    pub(crate) fn drop_attachments(&mut self, segment: Address, entry: Address) {
        let count = self.store.get(entry, ATTACH_COUNT);
        self.record_use(segment, DTIME);
        self.remove_link(segment, entry);
        self.detach(segment, count);
    }

    fn set_lock_flag(&mut self, id: Id, flag: u32) -> Result<()> {
        self.with_table_and_object(Kind::Segment, id, |ipc, segment| {
            ipc.check_owner(segment, Privilege::Lock)?;
            ipc.store.set(
                segment,
                object::MODE,
                ipc.store.get(segment, object::MODE) & !SHM_LOCKED | flag,
            );
            Ok(())
        })
    }

    fn add_attachment(&mut self, segment: Address) -> Result<()> {
        if let Some(account) = self.caller.account() {
            let entry = self.find_or_add_entry(segment, account, 1)?;
            self.store.add(entry, ATTACH_COUNT, 1);
        }
        self.store.add(segment, NATTCH, 1);
        Ok(())
    }

    /// Removes one attachment, and sets the field `time`, if any, to now. It takes only the
    /// segment's lock if that is enough. The last detach of a removed segment needs the table's
    /// lock too, which comes first in the lock order, so that case starts again.
    fn remove_attachment(&mut self, id: Id, time: Option<U64Field>) -> Result<()> {
        let is_done = self.with_object(Kind::Segment, id, |ipc, segment| {
            match ipc.would_destroy(segment, 1) {
                true => Ok(false),
                false => ipc.remove_attachment_locked(segment, time).map(|()| true),
            }
        })?;
        if is_done {
            Ok(())
        } else {
            self.with_table_and_object(Kind::Segment, id, |ipc, segment| {
                ipc.remove_attachment_locked(segment, time)
            })
        }
    }

    fn remove_attachment_locked(&mut self, segment: Address, time: Option<U64Field>) -> Result<()> {
        ensure(self.attachments(segment) > 0, Error::Invalid)?;
        if let Some(account) = self.caller.account() {
            let entry = self.find_entry(segment, account).ok_or(Error::Invalid)?;
            match self.store.get(entry, ATTACH_COUNT) {
                1 => self.remove_link(segment, entry),
                count => self.store.set(entry, ATTACH_COUNT, count - 1),
            }
        }
        if let Some(time) = time {
            self.record_use(segment, time);
        }
        self.detach(segment, 1);
        Ok(())
    }

    /// Whether the segment must be destroyed once it loses `count` attachments, as
    /// `shm_may_destroy`.
    fn would_destroy(&self, segment: Address, count: u64) -> bool {
        self.attachments(segment) <= count && self.store.get(segment, object::MODE) & SHM_DEST != 0
    }

    /// Subtracts `count` from `shm_nattch`, and destroys a removed segment that has no attachment
    /// left.
    fn detach(&mut self, segment: Address, count: u64) {
        let would_destroy = self.would_destroy(segment, count);
        self.store.set(
            segment,
            NATTCH,
            self.attachments(segment).saturating_sub(count),
        );
        if would_destroy {
            self.destroy(segment);
        }
    }

    /// Sets the field `time` to now, and `shm_lpid` to the caller's PID.
    fn record_use(&mut self, segment: Address, time: U64Field) {
        self.set_time(segment, time);
        self.store.set(segment, LPID, self.caller.pid());
    }
}
