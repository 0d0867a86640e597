//! The segments in an address space. Page tables are the host's, and so is a lock that keeps its calls here in
//! step with them. Each call costs a step for each attachment of the space.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use lock_api::Mutex;
use portable_atomic::AtomicUsize;
use triomphe::Arc;

use super::IpcNamespace;
use crate::chunks::Chunks;
use crate::error::{Error, Result, share};
use crate::ipc::{self, Attach, Id};
use crate::{Host, Kernel, Segment, Task};

/// An attach adds a piece, and may split another.
const PIECES_FOR_ATTACH: usize = 2;

/// One mapping of a segment, or of part of one. It is an attachment, and a user of its namespace.
struct Piece<H: Host> {
    namespace: Arc<IpcNamespace<H>>,
    id: Id,
    /// Where the segment's first byte is, or would be.
    base: u64,
    range: Range<u64>,
}

struct Pieces<H: Host> {
    all: Chunks<Piece<H>>,
    /// Room that attaches under way count on.
    promised: usize,
}

impl<H: Host> Pieces<H> {
    fn reserve(&mut self, more: usize) -> Result<()> {
        self.all.reserve(self.promised + more)
    }

    /// Promises the room that cutting this range out needs, and returns how much.
    fn promise_for(&mut self, gone: &Range<u64>) -> Result<usize> {
        let splits = self
            .all
            .iter()
            .filter(|piece| piece.range.start < gone.start && gone.end < piece.range.end)
            .count();
        self.reserve(splits)?;
        self.promised += splits;
        Ok(splits)
    }
}

pub struct Space<H: Host> {
    users: AtomicUsize,
    pieces: Mutex<H::Lock, Pieces<H>>,
}

impl<H: Host> Space<H> {
    /// It has one user.
    pub fn new() -> Result<Arc<Self>> {
        share(Self {
            users: AtomicUsize::new(1),
            pieces: Mutex::new(Pieces {
                all: Chunks::new(),
                promised: 0,
            }),
        })
    }

    pub fn another_user(this: &Arc<Self>) -> Arc<Self> {
        this.users.fetch_add(1, Relaxed);
        this.clone()
    }
}

impl<H: Host> Kernel<H> {
    /// `shmat`. If it is allowed, `map` is to map the segment's memory as it is told, making that memory if it is
    /// new, and to return the address or an errno. It runs under no lock.
    pub fn shmat(
        &self,
        task: &Task<H>,
        id: Id,
        address: u64,
        flags: i32,
        map: impl FnOnce(Segment, &Attach) -> core::result::Result<u64, i32>,
    ) -> Result<u64> {
        let (space, namespace) = {
            let holdings = &mut *task.0.holdings.lock();
            (holdings.space()?.clone(), holdings.ipc()?.clone())
        };
        let attach = self.in_namespace(Some(task), &namespace, |ipc| {
            ipc.begin_attach(id, address, flags)
        })?;
        let promise = {
            let pieces = &mut *space.pieces.lock();
            pieces
                .reserve(PIECES_FOR_ATTACH)
                .map(|()| pieces.promised += PIECES_FOR_ATTACH)
        };
        let mapped = promise.and_then(|()| {
            map(
                Segment {
                    namespace: namespace.serial,
                    id,
                },
                &attach,
            )
            .map_err(Error::Host)
        });

        let pieces = &mut *space.pieces.lock();
        pieces.promised -= promise.map_or(0, |()| PIECES_FOR_ATTACH);
        let bytes = attach.bytes;
        self.in_namespace(Some(task), &namespace, |ipc| {
            if mapped.is_ok() {
                ipc.commit_attach(attach)
            } else {
                ipc.abort_attach(attach)
            }
        })?;
        mapped.inspect(|&base| {
            let range = base..base.saturating_add(bytes);
            self.cut(task, pieces, &range);
            pieces.all.push(Piece {
                namespace: IpcNamespace::another_user(&namespace),
                id,
                base,
                range,
            });
        })
    }

    /// `shmdt`. `unmap` is given each range that is left of the attachment, under no lock. It needs no memory.
    pub fn shmdt(
        &self,
        task: &Task<H>,
        address: u64,
        mut unmap: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let (space, mut first) = (self.space_of(task)?, None);
        let mut take_next = || {
            let pieces = &mut space.as_ref()?.pieces.lock().all;
            let name = |piece: &Piece<H>| (piece.namespace.serial, piece.id);
            let is_part = |piece: &Piece<H>| {
                piece.base == address && first.is_none_or(|first| first == name(piece))
            };
            let (index, _) = pieces
                .iter()
                .enumerate()
                .filter(|(_, piece)| is_part(piece))
                .min_by_key(|(_, piece)| piece.range.start)?;
            first = Some(name(&pieces[index]));
            Some(pieces.swap_remove(index))
        };
        while let Some(piece) = take_next() {
            unmap(piece.range.clone());
            self.close(task, piece);
        }
        first.map(drop).ok_or(ipc::Error::Invalid.into())
    }

    /// `munmap`, or an `mmap` that replaces. `unmap` is to take these whole pages away, or return an errno. It runs
    /// under no lock, and before any segment is released. Memory is needed only to split a mapping in two.
    pub fn munmap(
        &self,
        task: &Task<H>,
        range: Range<u64>,
        unmap: impl FnOnce() -> core::result::Result<(), i32>,
    ) -> Result<()> {
        let Some(space) = self.space_of(task)?.filter(|_| !range.is_empty()) else {
            return unmap().map_err(Error::Host);
        };
        let promise = space.pieces.lock().promise_for(&range)?;
        let unmapped = unmap();
        let pieces = &mut *space.pieces.lock();
        pieces.promised -= promise;
        unmapped.map_err(Error::Host)?;
        self.cut_with_room(task, pieces, &range)
    }

    /// Call it when `mprotect` or the like splits a mapping at this page. As on Linux, both halves count.
    pub fn split_mapping(&self, task: &Task<H>, address: u64) -> Result<()> {
        let Some(space) = self.space_of(task)? else {
            return Ok(());
        };
        self.cut_with_room(task, &mut space.pieces.lock(), &(address..address))
    }

    /// For `fork`. A space with no attachment needs no copy.
    pub(crate) fn copy_space(
        &self,
        task: &Task<H>,
        space: &Space<H>,
    ) -> Result<Option<Arc<Space<H>>>> {
        let originals = &space.pieces.lock().all;
        if originals.len() == 0 {
            return Ok(None);
        }
        let mut all = Chunks::new();
        all.reserve(originals.len())?;
        let copy = Space::new()?;
        originals
            .iter()
            .for_each(|piece| all.push(self.duplicate(task, piece, piece.range.clone())));
        copy.pieces.lock().all = all;
        Ok(Some(copy))
    }

    pub(crate) fn leave_space(&self, task: &Task<H>, space: &Space<H>) {
        if space.users.fetch_sub(1, AcqRel) == 1 {
            let pieces = &mut space.pieces.lock().all;
            core::iter::from_fn(|| pieces.pop()).for_each(|piece| self.close(task, piece));
        }
    }

    fn space_of(&self, task: &Task<H>) -> Result<Option<Arc<Space<H>>>> {
        let holdings = task.0.holdings.lock();
        holdings.ipc().map(|_| holdings.space.clone())
    }

    fn cut_with_room(
        &self,
        task: &Task<H>,
        pieces: &mut Pieces<H>,
        gone: &Range<u64>,
    ) -> Result<()> {
        let promise = pieces.promise_for(gone)?;
        pieces.promised -= promise;
        self.cut(task, pieces, gone);
        Ok(())
    }

    /// There is room for one more piece, if one is to be split.
    fn cut(&self, task: &Task<H>, Pieces { all, .. }: &mut Pieces<H>, gone: &Range<u64>) {
        for index in (0..all.len()).rev() {
            let Range { start, end } = all[index].range;
            match (start < gone.start, gone.end < end) {
                _ if end <= gone.start || gone.end <= start => {}
                (true, true) => {
                    all.push(self.duplicate(task, &all[index], gone.end..end));
                    all[index].range.end = gone.start;
                }
                (true, false) => all[index].range.end = gone.start,
                (false, true) => all[index].range.start = gone.end,
                (false, false) => self.close(task, all.swap_remove(index)),
            }
        }
    }

    fn duplicate(&self, task: &Task<H>, piece: &Piece<H>, range: Range<u64>) -> Piece<H> {
        // The piece keeps the segment, and no account needs memory.
        let _ = self.in_namespace(Some(task), &piece.namespace, |ipc| {
            ipc.mapping_opened(piece.id)
        });
        Piece {
            namespace: IpcNamespace::another_user(&piece.namespace),
            range,
            ..*piece
        }
    }

    fn close(&self, task: &Task<H>, piece: Piece<H>) {
        let _ = self.in_namespace(Some(task), &piece.namespace, |ipc| {
            ipc.mapping_closed(piece.id)
        });
        self.leave_ipc(task, &piece.namespace);
    }
}
