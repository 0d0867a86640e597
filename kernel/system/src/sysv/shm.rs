//! The shared memory segments that are attached to an address space.
//!
//! The host owns the page tables. It must hold its own lock (Linux's `mmap_lock`) around these
//! calls, so that the page tables and the list of attachments stay consistent. Each call is
//! logarithmic in the address space's attachments, for each mapping that it changes.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use lock_api::Mutex;
use portable_atomic::AtomicUsize;
use triomphe::Arc;

use super::IpcNamespace;
use crate::error::{Error, Result, try_arc};
use crate::ipc::{self, Attach, AttachCounts, Id, Vma, Vmas};
use crate::{Host, Kernel, Segment, Task};

/// An attach adds one mapping and, with `SHM_REMAP`, can split an existing one in two.
const VMAS_PER_ATTACH: usize = 2;
/// `mremap` adds one, and can split both the one that it moves and the one that it replaces.
const VMAS_PER_REMAP: usize = 3;

/// A mapping's reference to its segment. It counts once in `shm_nattch`, and holds a counted
/// reference to the segment's IPC namespace.
struct SegmentRef<H: Host> {
    namespace: Arc<IpcNamespace<H>>,
    id: Id,
}

impl<H: Host> PartialEq for SegmentRef<H> {
    fn eq(&self, other: &Self) -> bool {
        (self.namespace.serial, self.id) == (other.namespace.serial, other.id)
    }
}

/// Counts attachments on behalf of a task.
struct Counts<'a, H: Host>(&'a Kernel<H>, &'a Task<H>);

impl<H: Host> AttachCounts<SegmentRef<H>> for Counts<'_, H> {
    fn open(&mut self, &SegmentRef { ref namespace, id }: &SegmentRef<H>) -> SegmentRef<H> {
        let Self(kernel, task) = self;
        // This cannot fail: the existing mapping keeps the segment alive, and nothing is allocated.
        let _ = kernel.in_namespace(Some(task), namespace, |ipc| ipc.mapping_opened(id));
        let namespace = IpcNamespace::get(namespace);
        SegmentRef { namespace, id }
    }

    fn close(&mut self, SegmentRef { namespace, id }: SegmentRef<H>) {
        let Self(kernel, task) = self;
        let _ = kernel.in_namespace(Some(task), &namespace, |ipc| ipc.mapping_closed(id));
        kernel.put_ipc(Some(task), &namespace);
    }
}

struct VmaList<H: Host> {
    all: Vmas<SegmentRef<H>>,
    /// The number of spare entries set aside for calls that have dropped this list's lock to run
    /// the host's closure. Once the host has changed the page tables, recording the change must not
    /// fail for lack of memory.
    reserved: usize,
}

impl<H: Host> VmaList<H> {
    /// Makes room for `more` entries, beyond those that are already set aside.
    fn reserve(&mut self, more: usize) -> Result<()> {
        Ok(self.all.reserve(self.reserved + more)?)
    }

    fn set_aside(&mut self, entries: usize) -> Result<()> {
        self.reserve(entries).map(|()| self.reserved += entries)
    }

    /// Sets aside an entry if unmapping `hole` would split a mapping in two, and returns how many it
    /// set aside.
    fn reserve_for_unmap(&mut self, hole: &Range<u64>) -> Result<usize> {
        let splits = self.all.would_split(hole).into();
        self.set_aside(splits).map(|()| splits)
    }
}

/// The part of Linux's `mm_struct` that System V shared memory needs.
pub struct AddressSpace<H: Host> {
    /// Its reference count, like `mm_users`: the number of threads that share it.
    users: AtomicUsize,
    vmas: Mutex<H::Lock, VmaList<H>>,
}

impl<H: Host> AddressSpace<H> {
    /// Creates an empty address space with a reference count of 1.
    pub fn new() -> Result<Arc<Self>> {
        try_arc(Self {
            users: AtomicUsize::new(1),
            vmas: Mutex::new(VmaList {
                all: Vmas::new(),
                reserved: 0,
            }),
        })
    }

    #[allow(dead_code, reason = "the system call layer is optional")]
    pub fn is_shared(&self) -> bool {
        self.users.load(Relaxed) > 1
    }

    /// Takes a counted reference, as Linux's `mmget`.
    pub fn get(this: &Arc<Self>) -> Arc<Self> {
        this.users.fetch_add(1, Relaxed);
        this.clone()
    }
}

impl<H: Host> Kernel<H> {
    /// `shmat`, as Linux's `do_shmat`. If the checks pass, it calls `map` with no lock held. `map`
    /// must map the segment as the [`Attach`] describes, allocating its memory on first use, and
    /// return the address or an errno.
    pub fn shmat(
        &self,
        task: &Task<H>,
        id: Id,
        address: u64,
        flags: i32,
        map: impl FnOnce(Segment, &Attach) -> core::result::Result<u64, i32>,
    ) -> Result<u64> {
        let (address_space, namespace) = {
            let resources = &mut *task.0.own_resources();
            let namespace = self.ipc_of(task, resources)?.clone();
            (resources.address_space()?.clone(), namespace)
        };
        let attach = self.in_namespace(Some(task), &namespace, |ipc| {
            ipc.begin_attach(id, address, flags)
        })?;
        let reservation = address_space.vmas.lock().set_aside(VMAS_PER_ATTACH);
        let mapped = reservation.and_then(|()| {
            map(
                Segment {
                    namespace: namespace.serial,
                    id,
                },
                &attach,
            )
            .map_err(Error::Host)
        });

        let vmas = &mut *address_space.vmas.lock();
        vmas.reserved -= reservation.map_or(0, |()| VMAS_PER_ATTACH);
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
            vmas.all.unmap(&range, &mut Counts(self, task));
            let namespace = IpcNamespace::get(&namespace);
            vmas.all
                .insert(Vma::new(SegmentRef { namespace, id }, range));
        })
    }

    /// `shmdt`, as Linux's `ksys_shmdt`. It calls `unmap`, with no lock held, on each range of the
    /// attachment that is still mapped. It does not allocate.
    pub fn shmdt(
        &self,
        task: &Task<H>,
        address: u64,
        mut unmap: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let address_space = self.address_space_of(task)?.ok_or(ipc::Error::Invalid)?;
        let detach = |previous: Option<&_>| address_space.vmas.lock().all.detach(address, previous);
        let mut next = Some(detach(None).ok_or(ipc::Error::Invalid)?);
        while let Some(vma) = next {
            unmap(vma.range.clone());
            next = detach(Some(&vma));
            Counts(self, task).close(vma.segment);
        }
        Ok(())
    }

    /// `munmap`, or an `mmap` that replaces existing pages. `range` must be whole pages. `unmap`
    /// must unmap them or return an errno. It is called with no lock held, and before any segment
    /// is released. This allocates only to split a mapping in two.
    pub fn munmap(
        &self,
        task: &Task<H>,
        range: Range<u64>,
        unmap: impl FnOnce() -> core::result::Result<(), i32>,
    ) -> Result<()> {
        let Some(address_space) = self.address_space_of(task)?.filter(|_| !range.is_empty()) else {
            return unmap().map_err(Error::Host);
        };
        let reservation = address_space.vmas.lock().reserve_for_unmap(&range)?;
        let unmapped = unmap();
        let vmas = &mut *address_space.vmas.lock();
        vmas.reserved -= reservation;
        unmapped.map_err(Error::Host)?;
        self.try_remove_range(task, vmas, &range)
    }

    /// `mremap`. `old` must be whole pages of one mapping. `remap` must move or resize them and return where
    /// they now are, or an errno. It is called with no lock held, and before any segment is released.
    pub fn mremap(
        &self,
        task: &Task<H>,
        old: Range<u64>,
        remap: impl FnOnce() -> core::result::Result<Range<u64>, i32>,
    ) -> Result<Range<u64>> {
        let Some(address_space) = self.address_space_of(task)? else {
            return remap().map_err(Error::Host);
        };
        address_space.vmas.lock().set_aside(VMAS_PER_REMAP)?;
        let remapped = remap();
        let vmas = &mut *address_space.vmas.lock();
        vmas.reserved -= VMAS_PER_REMAP;
        let new = remapped.map_err(Error::Host)?;
        // A mapping that is resized in place stays one mapping.
        if new.start == old.start && new.end <= old.end {
            if new.end < old.end {
                vmas.all.unmap(&(new.end..old.end), &mut Counts(self, task));
            }
        } else if !new.is_empty() {
            vmas.all.remap(&old, &new, &mut Counts(self, task));
        }
        Ok(new)
    }

    /// Records `MADV_DONTFORK` for a range of whole pages, or `MADV_DOFORK` if `dont_fork` is false. A child
    /// is not attached to what it does not inherit. This allocates only if the range has an attachment.
    pub fn set_dont_fork(&self, task: &Task<H>, range: Range<u64>, dont_fork: bool) -> Result<()> {
        let Some(address_space) = self.address_space_of(task)?.filter(|_| !range.is_empty()) else {
            return Ok(());
        };
        let vmas = &mut *address_space.vmas.lock();
        if vmas.all.overlapping(range.clone()).next().is_some() {
            vmas.reserve(2)?;
            (vmas.all).set_dont_fork(&range, dont_fork, &mut Counts(self, task));
        }
        Ok(())
    }

    /// Records that `mprotect` or a similar call has split a mapping at this page, as Linux's
    /// `split_vma`. As on Linux, each half counts in `shm_nattch`.
    pub fn split_mapping(&self, task: &Task<H>, address: u64) -> Result<()> {
        let Some(address_space) = self.address_space_of(task)? else {
            return Ok(());
        };
        // Removing an empty range splits the mapping that contains it.
        self.try_remove_range(task, &mut address_space.vmas.lock(), &(address..address))
    }

    /// Copies the attachments for `fork`, as Linux's `dup_mmap`. Returns `None` if there are none.
    pub(crate) fn dup_address_space(
        &self,
        task: &Task<H>,
        address_space: &AddressSpace<H>,
    ) -> Result<Option<Arc<AddressSpace<H>>>> {
        let originals = &address_space.vmas.lock().all;
        if originals.is_empty() {
            return Ok(None);
        }
        let mut all = Vmas::new();
        all.reserve(originals.len())?;
        let copy = AddressSpace::new()?;
        for vma in originals.iter().filter(|vma| !vma.dont_fork) {
            all.insert(vma.with_segment(Counts(self, task).open(&vma.segment)));
        }
        copy.vmas.lock().all = all;
        Ok(Some(copy))
    }

    /// Drops a counted reference, as Linux's `mmput`. Dropping the last detaches every segment.
    pub(crate) fn put_address_space(&self, task: &Task<H>, address_space: &AddressSpace<H>) {
        if address_space.users.fetch_sub(1, AcqRel) == 1 {
            let vmas = &mut address_space.vmas.lock().all;
            vmas.unmap(&(0..u64::MAX), &mut Counts(self, task));
        }
    }

    fn address_space_of(&self, task: &Task<H>) -> Result<Option<Arc<AddressSpace<H>>>> {
        (task.handle_unless_exiting()).map(|_| task.0.resources.lock().address_space.clone())
    }

    /// Trims, splits or closes each mapping that overlaps `hole`.
    fn try_remove_range(
        &self,
        task: &Task<H>,
        vmas: &mut VmaList<H>,
        hole: &Range<u64>,
    ) -> Result<()> {
        let reservation = vmas.reserve_for_unmap(hole)?;
        vmas.reserved -= reservation;
        vmas.all.unmap(hole, &mut Counts(self, task));
        Ok(())
    }
}
