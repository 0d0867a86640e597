//! The store for kernels: words on the heap, guarded by the host's locks. A task is never killed
//! while it runs kernel code, so this store never rolls back and keeps no journal.
//!
//! An address is translated through three levels, as by a page table: directory, table, page.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lock_api::{Mutex, MutexGuard, RawMutex};
use once_cell::race::OnceBox;
use portable_atomic::AtomicU64;

use super::{Address, Level, ROOT_WORDS, Store};
use crate::{Caller, Ipc};

const PAGE_WORDS: usize = 512;
const PAGES_PER_TABLE: usize = 256;
const TABLES_PER_DIRECTORY: usize = 512;
const DIRECTORIES: usize = 64;
/// The least distances between lock addresses: see [`Store::make_lock`].
const WORDS_PER_LOCK: usize = 32;
const WORDS_PER_ROOT_LOCK: usize = 16;

/// A lock on a cache line of its own, so that unrelated objects do not share one.
#[repr(align(64))]
struct Lock<R>(Mutex<R, ()>);

impl<R: RawMutex> Lock<R> {
    const fn new() -> Self {
        Self(Mutex::new(()))
    }
}

/// Aligned, so that a look-up reads one cache line of an object, and no two objects share one.
#[repr(align(64))]
struct Words([AtomicU64; PAGE_WORDS]);

/// 4 KiB of words, and the locks that their addresses identify. The locks are allocated only for a
/// page that holds a header.
struct Page<R> {
    words: OnceBox<[Words; 1]>,
    locks: OnceBox<[Lock<R>; PAGE_WORDS / WORDS_PER_LOCK]>,
}

type PageTable<R> = OnceBox<[Page<R>; PAGES_PER_TABLE]>;

/// One IPC namespace on the heap, with locks of type `R`.
///
/// Empty, it is about 2 KiB and has allocated nothing. It grows 4 KiB at a time, reuses what is
/// freed, and gives its memory back when it is dropped. Call [`Ipc::remove_all`] before dropping
/// it, so that waiters are woken and segments are released.
pub struct Namespace<R> {
    root: [AtomicU64; ROOT_WORDS as usize],
    root_locks: [Lock<R>; ROOT_WORDS as usize / WORDS_PER_ROOT_LOCK],
    directories: [OnceBox<[PageTable<R>; TABLES_PER_DIRECTORY]>; DIRECTORIES],
    /// How many pages exist, counting `root` as the first.
    pages: AtomicU64,
    seed: [u64; 2],
}

impl<R: RawMutex> Namespace<R> {
    /// Makes an empty namespace. `seed` keys the hash function. It must be random and secret, or
    /// programs can choose IPC keys that collide.
    pub const fn new(seed: [u64; 2]) -> Self {
        Self {
            root: [const { AtomicU64::new(0) }; ROOT_WORDS as usize],
            root_locks: [const { Lock::new() }; ROOT_WORDS as usize / WORDS_PER_ROOT_LOCK],
            directories: [const { OnceBox::new() }; DIRECTORIES],
            pages: AtomicU64::new(1),
            seed,
        }
    }

    /// A handle through which `caller` makes calls. It allocates and locks nothing, so make one for
    /// each system call.
    #[inline]
    pub fn call<'c, C: Caller>(&self, caller: &'c C) -> Ipc<'c, HeapStore<'_, R>, C> {
        let recent = Cell::new((0, &self.root[..]));
        Ipc::new(
            HeapStore {
                namespace: self,
                recent,
                held: [const { None }; 4],
            },
            caller,
        )
    }

    #[inline]
    fn page(&self, at: Address) -> Option<&Page<R>> {
        let (page, table, directory) = page_indices(at as usize / PAGE_WORDS);
        Some(&self.directories[directory].get()?[table].get()?[page])
    }

    fn add_page(&self, number: usize) -> Option<()> {
        let (page, table, directory) = page_indices(number);
        let directory = get_or_allocate(&self.directories[directory], OnceBox::new)?;
        let table = get_or_allocate(&directory[table], || Page {
            words: OnceBox::new(),
            locks: OnceBox::new(),
        })?;
        let zeros = || const { Words([const { AtomicU64::new(0) }; PAGE_WORDS]) };
        get_or_allocate(&table[page].words, zeros).map(drop)
    }
}

/// Splits a page number into the page's index in its table, the table's index in its directory, and
/// the directory's index.
#[inline]
fn page_indices(page: usize) -> (usize, usize, usize) {
    let table = page / PAGES_PER_TABLE;
    (
        page % PAGES_PER_TABLE,
        table % TABLES_PER_DIRECTORY,
        table / TABLES_PER_DIRECTORY % DIRECTORIES,
    )
}

/// The array in `cell`, which is allocated first if need be. Returns `None` if memory runs out.
fn get_or_allocate<T, const N: usize>(
    cell: &OnceBox<[T; N]>,
    element: impl FnMut() -> T,
) -> Option<&[T; N]> {
    let made = cell.get_or_try_init(|| {
        let mut elements = Vec::new();
        elements.try_reserve_exact(N).map_err(drop)?;
        elements.resize_with(N, element);
        Box::<[T; N]>::try_from(elements).map_err(drop)
    });
    made.ok()
}

/// One caller's [`Store`] on a [`Namespace`]. [`Namespace::call`] makes it.
pub struct HeapStore<'n, R: RawMutex> {
    namespace: &'n Namespace<R>,
    /// The first address and the words of the page used last. Most of a call's accesses are to one
    /// page.
    recent: Cell<(Address, &'n [AtomicU64])>,
    /// The lock that this caller holds at each [`Level`].
    held: [Option<MutexGuard<'n, R, ()>>; 4],
}

impl<'n, R: RawMutex> HeapStore<'n, R> {
    #[inline(always)]
    fn word(&self, at: Address) -> &'n AtomicU64 {
        let (start, words) = self.recent.get();
        words
            .get(at.wrapping_sub(start) as usize)
            .unwrap_or_else(|| self.switch_page(at))
    }

    #[inline(never)]
    fn switch_page(&self, at: Address) -> &'n AtomicU64 {
        let offset = at as usize % PAGE_WORDS;
        let words = match at < ROOT_WORDS {
            true => &self.namespace.root[..],
            false => self
                .namespace
                .page(at)
                .and_then(|page| Some(&page.words.get()?[0].0))
                .expect("the word exists"),
        };
        self.recent.set((at - offset as Address, words));
        &words[offset]
    }
}

impl<R: RawMutex> Store for HeapStore<'_, R> {
    #[inline]
    fn seed(&self) -> [u64; 2] {
        self.namespace.seed
    }

    #[inline(always)]
    fn load(&self, at: Address) -> u64 {
        self.word(at).load(Acquire)
    }

    #[inline(always)]
    fn store(&mut self, at: Address, value: u64) {
        self.word(at).store(value, Release);
    }

    #[inline]
    fn fill(&mut self, from: Address, values: impl Iterator<Item = u64>) {
        values
            .zip(from..)
            .for_each(|(value, at)| self.word(at).store(value, Relaxed));
    }

    fn grow(&mut self, end: Address) -> bool {
        let pages = &self.namespace.pages;
        (pages.load(Relaxed) as usize..(end as usize).div_ceil(PAGE_WORDS)).all(|number| {
            let added = self.namespace.add_page(number);
            added
                .map(|()| pages.store(number as u64 + 1, Relaxed))
                .is_some()
        })
    }

    fn make_lock(&mut self, at: Address) -> bool {
        self.namespace
            .page(at)
            .and_then(|page| get_or_allocate(&page.locks, Lock::new))
            .is_some()
    }

    #[inline]
    fn lock(&mut self, level: Level, at: Address) {
        if self.held[level as usize].is_some() {
            return;
        }
        debug_assert!(
            self.held[level as usize..].iter().all(Option::is_none),
            "{level:?} is out of order"
        );
        let lock = match at < ROOT_WORDS {
            true => &self.namespace.root_locks[at as usize / WORDS_PER_ROOT_LOCK],
            false => {
                let locks = self.namespace.page(at).and_then(|page| page.locks.get());
                &locks.expect("the lock was made")[at as usize % PAGE_WORDS / WORDS_PER_LOCK]
            }
        };
        self.held[level as usize] = Some(lock.0.lock());
    }

    #[inline]
    fn unlock(&mut self, level: Level) {
        self.held[level as usize] = None;
    }

    #[inline]
    fn commit(&mut self) {
        self.unlock(Level::Space);
        self.unlock(Level::Account);
    }
}
