//! The [`Store`] trait: the memory, locks and transactions that the rest of the crate is built on.

pub mod allocator;
pub mod heap;

/// The index of a 64-bit word in a store. In a pointer field, 0 is null.
pub type Address = u32;

/// How many words a store has from the start. They hold the registry's tables, the allocator's free
/// lists and the limits. If they are all zero, the namespace is empty.
pub const ROOT_WORDS: Address = 128;

/// The most calls of [`Store::store`] in one transaction.
pub const MAX_WRITES: usize = 480;

/// The most calls of [`Store::store`] in one step of work that spans transactions, such as waking
/// many waiters.
pub const MAX_STEP_WRITES: usize = 320;

/// What a lock guards. A caller holds at most one lock of each level, and takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// One table of the registry: the keys and ids of one kind of object, or of accounts.
    Registry,
    /// One object.
    Object,
    /// One account's list of links. It is held until the commit.
    Account,
    /// The allocator of the store's free space, and changes to the limits. "The allocator's lock"
    /// means this one. It is held until the commit.
    Space,
}

/// One caller's access to the words of a namespace.
///
/// A transaction is the writes since the last commit. If a caller can be killed, the store must
/// roll those back before it lets anyone else take that caller's locks. To do so it saves each
/// word's old value in a *journal*. This crate never aborts a transaction itself.
pub trait Store {
    /// Whether the ids of new objects are to be 2^29 or more. Linux's start at 0, so then an id that
    /// is passed to Linux by mistake names no object there. An id repeats twice as soon.
    const HAS_HIGH_IDS: bool = false;

    /// Whether keys are to be looked up without a lock when that is possible. Choose this if a
    /// caller can be stopped while it holds one, and implement [`is_unlocked`](Self::is_unlocked).
    const HAS_LOCKLESS_LOOKUP: bool = false;

    /// The key of the hash function: random, and the same for as long as the namespace lasts.
    fn seed(&self) -> [u64; 2];

    /// Reads a word, with acquire ordering. Some words are read without a lock.
    fn load(&self, at: Address) -> u64;

    /// Writes a word as part of the transaction, with release ordering.
    fn store(&mut self, at: Address, value: u64);

    /// Writes consecutive words of a block that this transaction allocated. A rollback need not
    /// restore them, since it frees the block.
    fn fill(&mut self, from: Address, values: impl Iterator<Item = u64>);

    /// Extends the store so that every word before `end` exists, and returns whether it could. A
    /// rollback does not shrink it. The caller holds the [`Level::Space`] lock.
    fn grow(&mut self, end: Address) -> bool;

    /// Prepares the lock that the address `at` identifies, and returns whether it could. The word
    /// at `at` is 0, and the store may use it for the lock.
    ///
    /// Lock addresses are at least 32 words apart. The exceptions are the addresses below
    /// [`ROOT_WORDS`], which are 16 apart and are used without this call.
    fn make_lock(&mut self, at: Address) -> bool {
        let _ = at;
        true
    }

    /// Takes the lock that `at` identifies, unless this caller holds it already.
    fn lock(&mut self, level: Level, at: Address);

    /// Whether no caller holds the lock that `at` identifies, read with acquire ordering. False is
    /// always a safe answer.
    fn is_unlocked(&self, at: Address) -> bool {
        let _ = at;
        false
    }

    /// Releases the lock of this level, if one is held. No write is uncommitted when this is
    /// called.
    fn unlock(&mut self, level: Level);

    /// Ends the transaction, and releases the locks of [`Level::Account`] and [`Level::Space`].
    fn commit(&mut self);

    /// Whether the journal has room for another step, of up to [`MAX_STEP_WRITES`] writes, in this
    /// transaction.
    ///
    /// If not, this crate commits before the next step. It then also wakes the waiters that have
    /// [stopped polling](crate::Ipc::can_block), so that one of them can finish the work if this
    /// task is killed. The default, false, is always safe: it commits after every step.
    fn has_room(&self) -> bool {
        false
    }

    /// Allocates a block of at least `words` words, as part of the transaction. The first word
    /// belongs to the allocator, and the rest are uninitialized.
    ///
    /// This crate never allocates after a free in the same transaction: [`fill`](Self::fill) could
    /// overwrite the freed block, and a rollback would not restore it.
    fn allocate(&mut self, words: u32) -> Option<Address>
    where
        Self: Sized,
    {
        allocator::allocate(self, words)
    }

    /// Frees a block in the transaction.
    fn free(&mut self, block: Address)
    where
        Self: Sized,
    {
        allocator::free(self, block);
    }
}
