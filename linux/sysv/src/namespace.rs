//! Creating, opening and growing a namespace, and choosing a slot in it.

use std::fs::{self, DirBuilder};
use std::io;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{FlockOperation, RenameFlags, flock};
use rustix::io::{Errno, retry_on_intr};
use rustix::rand::{GetRandomFlags, getrandom};
use throng_ipc::Address;

use crate::directory::{Descriptor, Directory, Name};
use crate::file_map::FileMap;
use crate::liveness::{self, SlotClaim};
use crate::slot::{self, SLOTS, Slot};
use crate::{OpenError, header};

/// The largest size of the `state` file, in words.
const MAX_WORDS: usize = header::WORDS + (1 << Address::BITS);
/// When the file grows, it gets at most this many words more than are needed.
const MAX_SPARE_WORDS: u64 = 1 << 15;

/// A directory of System V objects, mapped into this process. It keeps no file descriptor open.
/// It reserves 33 GiB of address space if that is unlimited, and otherwise maps its files as they
/// grow.
pub struct Namespace {
    pub(crate) directory: Directory,
    /// The key of the hash function that `throng-ipc` applies to IPC keys.
    pub(crate) seed: [u64; 2],
    state: FileMap,
    slots: FileMap,
}

impl Namespace {
    /// Opens the namespace in `directory`, or creates one there. A missing directory is created
    /// with mode 0700. Whoever can write to the directory can join, and can bypass every object's
    /// mode.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let given = directory.as_ref();
        if !given.join("state").exists() {
            create(given).map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::OPNOTSUPP) => OpenError::Unsupported(given.into(), "fallocate"),
                _ => OpenError::Io(given.into(), error),
            })?;
        }
        Self::open_existing(given)
    }

    /// Opens the namespace in `directory`, and fails if there is none.
    pub fn open_existing(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let given = directory.as_ref();
        // `absolute` would cost a new process two page faults.
        let root = match given.is_absolute() {
            true => given.into(),
            false => {
                std::path::absolute(given).map_err(|error| OpenError::Io(given.into(), error))?
            }
        };
        let mut directory = Directory { root, tag: 0 };
        let state = directory
            .open(Name::State)
            .map_err(io_error_on(&directory, Name::State))?;
        let seed = directory.with_path(Name::State, |path| header::read(&state, path))?;
        directory.tag = header::checksum(seed);
        let state =
            FileMap::new(&state, MAX_WORDS).map_err(io_error_on(&directory, Name::State))?;
        let slots = directory
            .open(Name::Slots)
            .and_then(|file| FileMap::new(&file, SLOTS as usize * slot::WORDS));
        let slots = slots.map_err(io_error_on(&directory, Name::Slots))?;
        Ok(Self {
            directory,
            seed,
            state,
            slots,
        })
    }

    /// The store's words from address 0: all of them, unless the address space is limited.
    #[inline]
    pub(crate) fn words(&self) -> &[AtomicU64] {
        &self.state.first().words()[header::WORDS..]
    }

    /// A word for every address, and the slot with this number, if they are mapped.
    #[inline(always)]
    pub(crate) fn all_words_and_slot(&self, number: u32) -> Option<(&[AtomicU64], Slot<'_>)> {
        let words = self.state.first().words();
        let slots = self.slots.first().words().as_chunks().0;
        Some((
            words.get(header::WORDS..MAX_WORDS)?,
            Slot(slots.get(number as usize)?),
        ))
    }

    /// Any word of the store. [`words`](Self::words) is faster.
    #[cold]
    #[inline(never)]
    pub(crate) fn word(&self, at: Address) -> &AtomicU64 {
        &self.words_from(&self.state, Name::State, header::WORDS + at as usize)[0]
    }

    /// The slot with this number. The caller must know that the `seats` file has space for it, as
    /// it does for any slot that has had a member. Touching a slot past the end of the file raises
    /// `SIGBUS`.
    #[inline]
    pub(crate) fn slot(&self, number: u32) -> Slot<'_> {
        match self
            .slots
            .first()
            .words()
            .as_chunks()
            .0
            .get(number as usize)
        {
            Some(words) => Slot(words),
            None => self.later_slot(number),
        }
    }

    #[cold]
    fn later_slot(&self, number: u32) -> Slot<'_> {
        assert!(number < SLOTS);
        let words = self.words_from(&self.slots, Name::Slots, number as usize * slot::WORDS);
        Slot(words.first_chunk().expect("a mapping holds whole slots"))
    }

    /// Maps a part of a file that another process has added. This can happen in the middle of a
    /// transaction, which cannot fail. So a failure ends the process, and others recover as from any
    /// death.
    fn words_from<'n>(&self, map: &'n FileMap, name: Name, start: usize) -> &'n [AtomicU64] {
        map.words_from(start, || self.reopen(name))
            .unwrap_or_else(|errno| {
                let message = format!(
                    "throng: cannot map more of {}: {errno} (raise ulimit -v)\n",
                    self.directory.path(name).display()
                );
                let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
                std::process::abort()
            })
    }

    /// Opens one of this namespace's files again. The name `state` may now belong to another
    /// namespace, made in the same directory since this one was mapped.
    fn reopen(&self, name: Name) -> Result<Descriptor, Errno> {
        let file = self.directory.open(name)?;
        let is_own = |seed| header::checksum(seed) == self.directory.tag;
        match name {
            Name::State if !header::read(&file, &self.directory.root).is_ok_and(is_own) => {
                Err(Errno::STALE)
            }
            _ => Ok(file),
        }
    }

    /// The word of the file's header with this index.
    fn header(&self, index: usize) -> &AtomicU64 {
        &self.state.first().words()[index]
    }

    /// Whether the slot lies within the `seats` file.
    pub(crate) fn has_slot(&self, number: u32) -> bool {
        u64::from(number) < self.header(header::ALLOCATED_SLOTS).load(Acquire)
    }

    /// Whether the slot's member has died or left. If the lock file cannot be opened, the member
    /// counts as alive.
    pub(crate) fn is_gone(&self, number: u32) -> bool {
        // A new member may take over the slot between the first two tests, and its liveness lock
        // would then be mistaken for the dead member's. The new member marks the slot as vacated
        // before it takes that lock, so the mark is tested again.
        let slot = self.slot(number);
        slot.is_vacated()
            || liveness::is_alive(&self.directory, number) == Ok(false)
            || slot.is_vacated()
    }

    /// Makes the file long enough for the store's words before `end`. The caller holds the lock of
    /// the store's allocator, `Level::Space`.
    pub(crate) fn grow(&self, end: Address) -> io::Result<()> {
        let (allocated, end) = (self.header(header::ALLOCATED_WORDS), u64::from(end));
        (self.state).map(0..header::WORDS + end as usize, || self.reopen(Name::State))?;
        let old = allocated.load(Acquire);
        if end > old {
            let file = self.reopen(Name::State)?;
            let extend = |new: u64| {
                file.allocate((header::WORDS as u64 + old) * 8, (new - old) * 8)
                    .map(|()| new)
            };
            // Allocate up to a quarter more than is needed. If that fails, as on a full disk,
            // allocate only what is needed.
            let new = extend(end + (end / 4).min(MAX_SPARE_WORDS)).or_else(|_| extend(end))?;
            allocated.store(new, Release);
            // Prefault small growths only, as a large block may never be touched in full.
            if end - old < MAX_SPARE_WORDS {
                self.state
                    .first()
                    .fault_in(header::WORDS + old as usize..header::WORDS + new as usize);
            }
        }
        Ok(())
    }

    /// Claims a slot for a new member, and makes the `seats` file long enough for it.
    ///
    /// It first tries the next two slots that are marked as taken, from the cursor
    /// `header::NEXT_PROBE`, so that dead members' slots are reused even if no one else notices the
    /// deaths. Then it tries the free slots, and last all the taken ones.
    pub(crate) fn claim_slot(&self) -> Result<(u32, SlotClaim), OpenError> {
        let next_probe = self.header(header::NEXT_PROBE);
        let candidates = (0..2).filter_map(|_| {
            let from = next_probe.load(Relaxed) as u32;
            let next = self.taken_slots(from).chain(self.taken_slots(0)).next();
            next.inspect(|&number| next_probe.store(u64::from(number) + 1, Relaxed))
        });
        for number in candidates
            .chain(self.free_slots())
            .chain(self.taken_slots(0))
        {
            let claim =
                SlotClaim::try_claim(&self.directory, number).map_err(|errno| match errno {
                    liveness::NO_OFD_LOCKS => OpenError::Unsupported(
                        self.directory.root.clone(),
                        "open file description locks (F_OFD_SETLK)",
                    ),
                    _ => io_error_on(&self.directory, liveness::file_of(number))(errno),
                })?;
            if let Some(claim) = claim {
                self.allocate_slots(u64::from(number) + 1)
                    .map_err(io_error_on(&self.directory, Name::Slots))?;
                self.taken_bitmap()[number as usize / 64].fetch_or(1 << (number % 64), Relaxed);
                return Ok((number, claim));
            }
        }
        Err(OpenError::Full(self.directory.root.clone()))
    }

    /// Makes the `seats` file long enough for `count` slots.
    pub(crate) fn allocate_slots(&self, count: u64) -> Result<(), Errno> {
        let (allocated, bytes) = (self.header(header::ALLOCATED_SLOTS), slot::WORDS as u64 * 8);
        (self.slots).map(0..count as usize * slot::WORDS, || self.reopen(Name::Slots))?;
        let old = allocated.load(Acquire);
        if count > old {
            self.directory
                .open(Name::Slots)?
                .allocate(old * bytes, (count - old) * bytes)?;
            allocated.fetch_max(count, Release);
        }
        Ok(())
    }

    /// Clears the slot's bit in the bitmap of taken slots. The caller has claimed the slot.
    pub(crate) fn mark_free(&self, number: u32) {
        self.taken_bitmap()[number as usize / 64].fetch_and(!(1 << (number % 64)), Relaxed);
    }

    /// The slots from `from` on that are marked as taken.
    pub(crate) fn taken_slots(&self, from: u32) -> impl Iterator<Item = u32> {
        let allocated = self.header(header::ALLOCATED_SLOTS).load(Acquire);
        self.slots_marked(true, from..allocated as u32)
    }

    fn free_slots(&self) -> impl Iterator<Item = u32> {
        self.slots_marked(false, 0..SLOTS)
    }

    fn slots_marked(&self, is_taken: bool, among: Range<u32>) -> impl Iterator<Item = u32> {
        let words = (0..among.end.div_ceil(64))
            .zip(self.taken_bitmap())
            .skip(among.start as usize / 64);
        let marked = words.flat_map(move |(index, word): (u32, _)| {
            let bits = if is_taken {
                word.load(Relaxed)
            } else {
                !word.load(Relaxed)
            };
            (bits.trailing_zeros()..64)
                .filter(move |bit| bits >> bit & 1 == 1)
                .map(move |bit| index * 64 + bit)
        });
        marked.filter(move |&number| among.contains(&number))
    }

    fn taken_bitmap(&self) -> &[AtomicU64] {
        &self.state.first().words()[header::TAKEN..][..SLOTS as usize / 64]
    }
}

impl std::fmt::Debug for Namespace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Namespace")
            .field(&self.directory.root)
            .finish()
    }
}

/// A function for `map_err`, which adds the file's path to an errno.
fn io_error_on(directory: &Directory, name: Name) -> impl FnOnce(Errno) -> OpenError {
    move |errno| OpenError::Io(directory.path(name), errno.into())
}

/// Creates the directory and its files. `state` gets its name last, so a directory that contains
/// `state` is complete. Concurrent creators take turns with `flock`, and only the first initializes
/// the namespace.
fn create(root: &Path) -> io::Result<()> {
    match DirBuilder::new().recursive(true).mode(0o700).create(root) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Errno::NOTDIR.into());
        }
        made => made?,
    }
    let mut directory = Directory {
        root: root.into(),
        tag: 0,
    };
    let temporary = directory.open_or_create(Name::NewState)?;
    retry_on_intr(|| flock(&temporary, FlockOperation::LockExclusive))?;
    let made = match fs::exists(directory.path(Name::State))? {
        true => directory.remove(Name::NewState).or(Ok(())),
        false => initialize(&mut directory, &temporary),
    };
    flock(&temporary, FlockOperation::Unlock)?;
    made
}

/// Picks the seed, creates the lock files and `seats`, writes the header to `temporary`, and
/// renames that file to `state`.
fn initialize(directory: &mut Directory, temporary: &Descriptor) -> io::Result<()> {
    let mut seed = [[0; 8]; 2];
    retry_on_intr(|| getrandom(seed.as_flattened_mut(), GetRandomFlags::empty()))?;
    let seed = seed.map(u64::from_ne_bytes);
    directory.tag = header::checksum(seed);
    // The first `FILES` slots are each in a different lock file, so this names every lock file.
    for name in (0..liveness::FILES)
        .map(liveness::file_of)
        .chain([Name::Slots])
    {
        directory.open_or_create(name)?;
    }
    header::write(temporary, seed)?;
    Ok(directory.rename(Name::NewState, Name::State, RenameFlags::empty())?)
}
