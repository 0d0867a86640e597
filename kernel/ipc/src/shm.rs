//! Shared memory segments. The memory itself is the host's, which keeps it by id until
//! [`Caller::release`], and may make it at the first attach.

use crate::data::{Narrow, Wide, Words};
use crate::error::{Result, ensure};
use crate::flags::{SHM_DEST, SHM_EXEC, SHM_LOCKED, SHM_RDONLY, SHM_REMAP, SHM_RND};
use crate::registry::{self, Table};
use crate::{
    Address, Caller, Error, Id, Ipc, Key, Kind, Ownership, Permissions, Pick, Privilege, Store,
};
use crate::{limits, object, tie};

const OWN: u32 = object::OWN_WORDS.start;
const ATTACHMENTS: Wide = Wide(OWN);
const ATTACHED: Wide = Wide(OWN + 1);
const DETACHED: Wide = Wide(OWN + 2);
const CREATOR: Narrow = Narrow::low(OWN + 3);
const LAST_USER: Narrow = Narrow::high(OWN + 3);

/// In a stake: how many of the attachments are its account's.
pub const SHARE: Wide = Wide(tie::BODY);

/// `struct shmid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentStat {
    /// Whose it is.
    pub perm: Permissions,
    /// Its size in bytes, as it was asked for.
    pub segsz: u64,
    /// When it was last attached, or 0.
    pub atime: i64,
    /// When it was last detached, or 0.
    pub dtime: i64,
    /// Who created it.
    pub cpid: u32,
    /// Who last attached or detached it.
    pub lpid: u32,
    /// Its mappings, and attaches under way.
    pub nattch: u64,
}

/// An attach that is allowed, and what the host is to map. It keeps the segment until it is committed or aborted.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "an attach must be committed or aborted"]
#[non_exhaustive]
pub struct Attach {
    /// The segment.
    pub id: Id,
    /// Its size, in whole pages.
    pub bytes: u64,
    /// Exactly where, or `None` for anywhere.
    pub address: Option<u64>,
    /// Whether it may replace other mappings. If not, fail with `EINVAL` where there are any.
    pub may_replace: bool,
    /// Whether to map it for writing.
    pub is_writable: bool,
    /// Whether to map it for executing.
    pub is_executable: bool,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `shmget`.
    pub fn shmget(&mut self, key: Key, size: u64, flags: i32) -> Result<Id> {
        let weigh = |ipc: &Self| {
            ensure(
                (1..=ipc.limit(limits::SHMMAX)).contains(&size),
                Error::Invalid,
            )?;
            let page = ipc.caller.page_bytes();
            let weight = size.checked_next_multiple_of(page).ok_or(Error::Limit)? / page;
            let total = ipc
                .store
                .get(Table::from(Kind::Segment).0, registry::TOTAL)
                .checked_add(weight);
            ensure(
                total.is_some_and(|total| total <= ipc.limit(limits::SHMALL)),
                Error::Limit,
            )?;
            // No file is larger.
            ensure(i64::try_from(size).is_ok(), Error::Invalid)?;
            Ok(weight)
        };
        self.get_object((Kind::Segment, key, flags), size, weigh, |ipc, segment| {
            ipc.store.set(segment, CREATOR, ipc.caller.pid());
            Ok(())
        })
    }

    /// The first step of `shmat`: checks it, and pins the segment. `address` is the guest's, with 0 for any.
    pub fn begin_attach(&mut self, id: Id, address: u64, flags: i32) -> Result<Attach> {
        let (page, may_replace) = (self.caller.page_bytes(), flags & SHM_REMAP != 0);
        let rounded = address & !(page - 1);
        ensure(
            (rounded == address || flags & SHM_RND != 0) && !(rounded == 0 && may_replace),
            Error::Invalid,
        )?;
        let (is_writable, is_executable) = (flags & SHM_RDONLY == 0, flags & SHM_EXEC != 0);
        self.on(Kind::Segment, id, |ipc, segment| {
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
            ipc.pin(segment)?;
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

    /// The host has mapped it. The pin becomes that mapping's attachment.
    pub fn commit_attach(&mut self, attach: Attach) -> Result<()> {
        self.on(Kind::Segment, attach.id, |ipc, segment| {
            ipc.note_use(segment, ATTACHED);
            Ok(())
        })
    }

    /// The host could not map it.
    pub fn abort_attach(&mut self, attach: Attach) -> Result<()> {
        self.unpin(attach.id, None)
    }

    /// Another mapping of the segment exists: by `fork`, or by splitting one. It allocates only for a
    /// caller with an [account](Caller::account).
    pub fn mapping_opened(&mut self, id: Id) -> Result<()> {
        self.on(Kind::Segment, id, |ipc, segment| {
            ipc.pin(segment).map(|()| ipc.note_use(segment, ATTACHED))
        })
    }

    /// A mapping has gone: by `shmdt`, `munmap`, `exec` or exit. It never allocates.
    pub fn mapping_closed(&mut self, id: Id) -> Result<()> {
        self.unpin(id, Some(DETACHED))
    }

    /// `IPC_STAT`, `SHM_STAT` and `SHM_STAT_ANY`.
    pub fn shm_stat(&mut self, pick: Pick) -> Result<SegmentStat> {
        self.stat(Kind::Segment, pick, |ipc, segment, perm| SegmentStat {
            perm,
            segsz: ipc.store.get(segment, object::SIZE),
            atime: ipc.store.get(segment, ATTACHED) as i64,
            dtime: ipc.store.get(segment, DETACHED) as i64,
            cpid: ipc.store.get(segment, CREATOR),
            lpid: ipc.store.get(segment, LAST_USER),
            nattch: ipc.attachments(segment),
        })
    }

    /// `IPC_SET`.
    pub fn shm_set(&mut self, id: Id, ownership: Ownership) -> Result<()> {
        self.set_ownership(Kind::Segment, id, ownership)
    }

    /// `SHM_LOCK`. It sets the flag. The pages and `RLIMIT_MEMLOCK` are the host's concern.
    pub fn shm_lock(&mut self, id: Id) -> Result<()> {
        self.set_lock_flag(id, SHM_LOCKED)
    }

    /// `SHM_UNLOCK`.
    pub fn shm_unlock(&mut self, id: Id) -> Result<()> {
        self.set_lock_flag(id, 0)
    }

    pub(crate) fn attachments(&self, segment: Address) -> u64 {
        self.store.get(segment, ATTACHMENTS)
    }

    /// Drops all of a closing account's. Both of the segment's locks are held.
    pub(crate) fn drop_attachments(&mut self, segment: Address, stake: Address) {
        let count = self.store.get(stake, SHARE);
        self.note_use(segment, DETACHED);
        self.untie(segment, stake);
        self.detach(segment, count);
    }

    fn set_lock_flag(&mut self, id: Id, flag: u32) -> Result<()> {
        self.on_registered(Kind::Segment, id, |ipc, segment| {
            ipc.check_owner(segment, Privilege::Lock)?;
            ipc.store.set(
                segment,
                object::MODE,
                ipc.store.get(segment, object::MODE) & !SHM_LOCKED | flag,
            );
            Ok(())
        })
    }

    fn pin(&mut self, segment: Address) -> Result<()> {
        if let Some(account) = self.caller.account() {
            let stake = self.stake(segment, account, 1)?;
            self.store.add(stake, SHARE, 1);
        }
        self.store.add(segment, ATTACHMENTS, 1);
        Ok(())
    }

    /// Only the last attachment of a removed segment needs the registry, which is locked first.
    fn unpin(&mut self, id: Id, time: Option<Wide>) -> Result<()> {
        let is_done = self.on(Kind::Segment, id, |ipc, segment| {
            match ipc.is_doomed(segment, 1) {
                true => Ok(false),
                false => ipc.unpin_one(segment, time).map(|()| true),
            }
        })?;
        if is_done {
            Ok(())
        } else {
            self.on_registered(Kind::Segment, id, |ipc, segment| {
                ipc.unpin_one(segment, time)
            })
        }
    }

    fn unpin_one(&mut self, segment: Address, time: Option<Wide>) -> Result<()> {
        ensure(self.attachments(segment) > 0, Error::Invalid)?;
        if let Some(account) = self.caller.account() {
            let stake = self.find_stake(segment, account).ok_or(Error::Invalid)?;
            match self.store.get(stake, SHARE) {
                1 => self.untie(segment, stake),
                share => self.store.set(stake, SHARE, share - 1),
            }
        }
        if let Some(time) = time {
            self.note_use(segment, time);
        }
        self.detach(segment, 1);
        Ok(())
    }

    /// Whether losing `count` attachments destroys it.
    fn is_doomed(&self, segment: Address, count: u64) -> bool {
        self.attachments(segment) <= count && self.store.get(segment, object::MODE) & SHM_DEST != 0
    }

    fn detach(&mut self, segment: Address, count: u64) {
        let is_doomed = self.is_doomed(segment, count);
        self.store.set(
            segment,
            ATTACHMENTS,
            self.attachments(segment).saturating_sub(count),
        );
        if is_doomed {
            self.destroy(segment);
        }
    }

    fn note_use(&mut self, segment: Address, time: Wide) {
        self.stamp(segment, time);
        self.store.set(segment, LAST_USER, self.caller.pid());
    }
}
