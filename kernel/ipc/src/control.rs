//! The commands that `semctl`, `msgctl` and `shmctl` share: `IPC_RMID`, `IPC_STAT`, `IPC_SET` and
//! `*_INFO`.

use crate::data::FieldAccess;
use crate::error::{Result, ensure};
use crate::flags::SHM_DEST;
use crate::registry::{self, Table};
use crate::{Address, Caller, Error, Id, Ipc, Key, Kind, Privilege, Store, object};

/// Which object a `*_stat` method describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatTarget {
    /// `IPC_STAT`: the object with this id.
    Id(Id),
    /// `SEM_STAT`, `MSG_STAT` or `SHM_STAT`: the object at this index of its table.
    Index(i32),
    /// `*_STAT_ANY`: like `Index`, but without the check for read permission.
    AnyIndex(i32),
}

/// `struct ipc_perm`, with the id and the time of the last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permissions {
    /// The object's id.
    pub id: Id,
    /// Its key. That of a removed segment is [`Key::PRIVATE`].
    pub key: Key,
    /// The owner.
    pub uid: u32,
    /// The owner's group.
    pub gid: u32,
    /// The creator.
    pub cuid: u32,
    /// The creator's group.
    pub cgid: u32,
    /// The nine permission bits, and for a segment `SHM_DEST` and `SHM_LOCKED`.
    pub mode: u32,
    /// The sequence number in the id, which counts how often the object's slot (its index in the
    /// table of its kind) had been used before. It wraps around: see [`Id`].
    pub seq: u32,
    /// When it was created or last changed.
    pub ctime: i64,
}

/// What `IPC_SET` sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// The new owner.
    pub uid: u32,
    /// The new group.
    pub gid: u32,
    /// The new permission bits. Only the low nine are used.
    pub mode: u32,
}

/// The current usage that `SEM_INFO`, `MSG_INFO` and `SHM_INFO` report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many objects of the kind exist.
    pub objects: u64,
    /// The highest table index in use, or 0. The `*_INFO` commands return it.
    pub highest_index: i32,
    /// The total number of semaphores in all sets, of messages in all queues, or of pages in all
    /// segments.
    pub units: u64,
    /// For queues, the total bytes of their messages. Otherwise 0.
    pub bytes: u64,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `IPC_RMID`, as `freeary`, `freeque` and `do_shm_rmid`. Waiters get [`Error::Removed`]. A
    /// segment that is still attached loses its key, and is destroyed at its last detach.
    ///
    /// Its cost is linear in the number of waiters, undo entries and messages. It never allocates.
    pub fn remove(&mut self, kind: Kind, id: Id) -> Result<()> {
        self.with_table_and_object(kind, id, |ipc, header| {
            ipc.check_owner(header, Privilege::Control)?;
            if kind == Kind::Segment && ipc.attachments(header) > 0 {
                ipc.remove_key(kind.into(), header);
                ipc.store.set(
                    header,
                    object::MODE,
                    ipc.store.get(header, object::MODE) | SHM_DEST,
                );
            } else {
                ipc.destroy(header);
            }
            Ok(())
        })
    }

    /// Whether a segment has been removed but is still attached. It takes no lock and writes
    /// nothing, so the answer is only a hint. It visits every slot for a segment.
    #[doc(hidden)]
    pub fn has_removed_segments(&self) -> bool {
        let bits = object::LIVE | SHM_DEST;
        (0..)
            .map_while(|index| self.header_at(Kind::Segment.into(), index))
            .any(|header| self.store.get(header, object::MODE) & bits == bits)
    }

    /// Removes every object with no permission check, as `free_ipcs`. Every waiter is woken, and
    /// every segment is [released](Caller::release), attached or not. It never allocates.
    pub fn remove_all(&mut self) {
        for table in Kind::ALL.map(Table::from) {
            let mut index = 0;
            while let Some(header) = self.header_at(table, index) {
                self.transaction(|ipc| {
                    ipc.lock_table(table);
                    ipc.lock_object(header);
                    if ipc.is_live(header) {
                        ipc.destroy(header);
                    }
                });
                index += 1;
            }
        }
    }

    /// The totals for `SEM_INFO`, `MSG_INFO` or `SHM_INFO`.
    ///
    /// It visits the free slots above the highest one in use. For queues it visits every slot,
    /// because keeping a running total would make all queues share a lock.
    pub fn usage(&mut self, kind: Kind) -> Usage {
        let table = Table::from(kind);
        let mut usage = self.transaction(|ipc| {
            ipc.lock_table(table);
            let is_used = |&index: &u32| {
                ipc.header_at(table, index)
                    .is_some_and(|header| ipc.is_live(header))
            };
            Usage {
                objects: ipc.store.get(table.0, registry::IN_USE),
                highest_index: (0..ipc.store.get(table.0, registry::SLOT_COUNT) as u32)
                    .rfind(is_used)
                    .unwrap_or(0) as i32,
                units: ipc.store.get(table.0, registry::TOTAL),
                bytes: 0,
            }
        });
        if kind == Kind::Queue {
            for queue in (0..=usage.highest_index)
                .filter_map(|index| self.msg_stat(StatTarget::AnyIndex(index)).ok())
            {
                usage.units += queue.qnum;
                usage.bytes += queue.cbytes;
            }
        }
        usage
    }

    /// Finds and locks the object, checks read permission, and lets `describe` build the result.
    pub(crate) fn stat<T>(
        &mut self,
        kind: Kind,
        target: StatTarget,
        describe: impl FnOnce(&Self, Address, Permissions) -> T,
    ) -> Result<T> {
        // As on Linux, `*_STAT` also accepts a whole id, and uses its index part. But a table can
        // have more than 32,768 slots, so a number that is the index of an existing slot is taken
        // as an index.
        let (StatTarget::Id(Id(number)) | StatTarget::Index(number) | StatTarget::AnyIndex(number)) =
            target;
        ensure(number >= 0, Error::Invalid)?;
        self.transaction(|ipc| {
            let is_index = !matches!(target, StatTarget::Id(_))
                && ipc.header_at(kind.into(), number as u32).is_some();
            let index = if is_index {
                number as u32
            } else {
                Id(number).index()
            };
            let header = ipc.header_at(kind.into(), index).ok_or(Error::Invalid)?;
            ipc.lock_object(header);
            let id = ipc.id_of(header);
            ensure(
                ipc.is_live(header) && !matches!(target, StatTarget::Id(wanted) if wanted != id),
                Error::Invalid,
            )?;
            if !matches!(target, StatTarget::AnyIndex(_)) {
                ipc.check_access(header, object::READ)?;
            }
            let get = |field| ipc.store.get(header, field);
            let permissions = Permissions {
                id,
                key: Key(get(object::KEY) as i32),
                uid: get(object::UID),
                gid: get(object::GID),
                cuid: get(object::CREATOR_UID),
                cgid: get(object::CREATOR_GID),
                mode: get(object::MODE) & !object::LIVE,
                seq: id.sequence(),
                ctime: ipc.store.get(header, object::CTIME) as i64,
            };
            Ok(describe(ipc, header, permissions))
        })
    }

    /// `IPC_SET` for a set or a segment.
    pub(crate) fn set_ownership(&mut self, kind: Kind, id: Id, ownership: Ownership) -> Result<()> {
        self.with_table_and_object(kind, id, |ipc, header| {
            ipc.check_owner(header, Privilege::Control)?;
            ipc.change_owner(header, ownership)
        })
    }

    /// As `ipc_update_perm`.
    pub(crate) fn change_owner(
        &mut self,
        header: Address,
        Ownership { uid, gid, mode }: Ownership,
    ) -> Result<()> {
        ensure(uid != u32::MAX && gid != u32::MAX, Error::Invalid)?;
        self.store.set(header, object::UID, uid);
        self.store.set(header, object::GID, gid);
        self.store.set(
            header,
            object::MODE,
            self.store.get(header, object::MODE) & !0o777 | mode & 0o777,
        );
        self.set_time(header, object::CTIME);
        Ok(())
    }
}
