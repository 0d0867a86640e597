//! The commands that the three kinds share.

use crate::data::Words;
use crate::error::{Result, ensure};
use crate::flags::SHM_DEST;
use crate::registry::{self, Table};
use crate::{Address, Caller, Error, Id, Ipc, Key, Kind, Privilege, Store, object};

/// Which object to describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// `IPC_STAT`.
    Id(Id),
    /// `*_STAT`: the one in this slot.
    Index(i32),
    /// `*_STAT_ANY`: the same, even if the caller may not read it.
    AnyIndex(i32),
}

/// `struct ipc_perm`, with the id and the time of the last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permissions {
    /// The object's.
    pub id: Id,
    /// Private once a segment is removed.
    pub key: Key,
    /// The owner.
    pub uid: u32,
    /// The owner's group.
    pub gid: u32,
    /// The creator.
    pub cuid: u32,
    /// The creator's group.
    pub cgid: u32,
    /// Nine bits of permission, and a segment's `SHM_DEST` and `SHM_LOCKED`.
    pub mode: u32,
    /// The part of the id that counts the uses of its slot.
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
    /// Only its low nine bits count.
    pub mode: u32,
}

/// What `SEM_INFO`, `MSG_INFO` and `SHM_INFO` add to the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Objects of the kind.
    pub objects: u64,
    /// The highest slot in use, or 0. The `*_INFO` commands return it.
    pub highest_index: i32,
    /// Their semaphores, messages or pages.
    pub units: u64,
    /// The bytes of their messages.
    pub bytes: u64,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `IPC_RMID`. Waiters get [`Error::Removed`]. An attached segment loses its key, and goes with its last
    /// attachment. It costs as much as the object holds, and never allocates.
    pub fn remove(&mut self, kind: Kind, id: Id) -> Result<()> {
        self.on_registered(kind, id, |ipc, cell| {
            ipc.check_owner(cell, Privilege::Control)?;
            if kind == Kind::Segment && ipc.attachments(cell) > 0 {
                ipc.remove_key(kind.into(), cell);
                ipc.store.set(
                    cell,
                    object::MODE,
                    ipc.store.get(cell, object::MODE) | SHM_DEST,
                );
            } else {
                ipc.destroy(cell);
            }
            Ok(())
        })
    }

    /// Tears the namespace down, whoever owns what: every waiter is woken, and every segment is
    /// [released](Caller::release), attached or not. It never allocates.
    pub fn remove_all(&mut self) {
        for table in Kind::ALL.map(Table::from) {
            let mut index = 0;
            while let Some(cell) = self.cell_at(table, index) {
                self.alone(|ipc| {
                    ipc.lock_registry(table);
                    ipc.lock_object(cell);
                    if ipc.is_live(cell) {
                        ipc.destroy(cell);
                    }
                });
                index += 1;
            }
        }
    }

    /// What one kind uses. It visits the vacant slots above the highest in use, and for queues every slot,
    /// since a total kept as they go would make them all share a lock.
    pub fn usage(&mut self, kind: Kind) -> Usage {
        let table = Table::from(kind);
        let mut usage = self.alone(|ipc| {
            ipc.lock_registry(table);
            let is_used = |&index: &u32| {
                ipc.cell_at(table, index)
                    .is_some_and(|cell| ipc.is_live(cell))
            };
            Usage {
                objects: ipc.store.get(table.0, registry::LIVING),
                highest_index: (0..ipc.store.get(table.0, registry::SLOT_COUNT) as u32)
                    .rfind(is_used)
                    .unwrap_or(0) as i32,
                units: ipc.store.get(table.0, registry::TOTAL),
                bytes: 0,
            }
        });
        if kind == Kind::Queue {
            for queue in (0..=usage.highest_index)
                .filter_map(|index| self.msg_stat(Pick::AnyIndex(index)).ok())
            {
                usage.units += queue.qnum;
                usage.bytes += queue.cbytes;
            }
        }
        usage
    }

    pub(crate) fn stat<T>(
        &mut self,
        kind: Kind,
        pick: Pick,
        describe: impl FnOnce(&Self, Address, Permissions) -> T,
    ) -> Result<T> {
        // As on Linux, an id serves as its own index.
        let (Pick::Id(Id(number)) | Pick::Index(number) | Pick::AnyIndex(number)) = pick;
        ensure(number >= 0, Error::Invalid)?;
        self.alone(|ipc| {
            let is_plain =
                !matches!(pick, Pick::Id(_)) && ipc.cell_at(kind.into(), number as u32).is_some();
            let index = if is_plain {
                number as u32
            } else {
                Id(number).index()
            };
            let cell = ipc.cell_at(kind.into(), index).ok_or(Error::Invalid)?;
            ipc.lock_object(cell);
            let id = ipc.id_of(cell);
            ensure(
                ipc.is_live(cell) && !matches!(pick, Pick::Id(wanted) if wanted != id),
                Error::Invalid,
            )?;
            if !matches!(pick, Pick::AnyIndex(_)) {
                ipc.check_access(cell, object::READ)?;
            }
            let get = |field| ipc.store.get(cell, field);
            let permissions = Permissions {
                id,
                key: Key(get(object::KEY) as i32),
                uid: get(object::UID),
                gid: get(object::GID),
                cuid: get(object::CREATOR_UID),
                cgid: get(object::CREATOR_GID),
                mode: get(object::MODE) & !object::LIVE,
                seq: id.sequence(),
                ctime: ipc.store.get(cell, object::CHANGED) as i64,
            };
            Ok(describe(ipc, cell, permissions))
        })
    }

    pub(crate) fn set_ownership(&mut self, kind: Kind, id: Id, ownership: Ownership) -> Result<()> {
        self.on_registered(kind, id, |ipc, cell| {
            ipc.check_owner(cell, Privilege::Control)?;
            ipc.change_owner(cell, ownership)
        })
    }

    pub(crate) fn change_owner(
        &mut self,
        cell: Address,
        Ownership { uid, gid, mode }: Ownership,
    ) -> Result<()> {
        ensure(uid != u32::MAX && gid != u32::MAX, Error::Invalid)?;
        self.store.set(cell, object::UID, uid);
        self.store.set(cell, object::GID, gid);
        self.store.set(
            cell,
            object::MODE,
            self.store.get(cell, object::MODE) & !0o777 | mode & 0o777,
        );
        self.stamp(cell, object::CHANGED);
        Ok(())
    }
}
