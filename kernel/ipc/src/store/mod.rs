//! The seam between the rules and their memory.

pub mod heap;
pub mod space;

/// The number of a word. 0 stands for none.
pub type Address = u32;

/// So many words exist from the start. All zeros is an empty namespace.
pub const ROOT_WORDS: Address = 128;

/// No transaction calls [`Store::store`] more often than this.
pub const MOST_WRITES: usize = 480;

/// No step of an object's long work calls it more often than this.
pub const MOST_STEP_WRITES: usize = 320;

/// What a lock guards. A caller holds at most one of each level, and takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The keys and slots of one kind.
    Registry,
    /// One object.
    Object,
    /// One account's list of ties. It is held until the commit.
    Account,
    /// The free space. It is held until the commit.
    Space,
}

/// One caller's way into a namespace's words.
///
/// A transaction is the stores since the last commit. If its caller can be killed, the store must undo
/// them before it lets anyone else have that caller's locks. The rules themselves never abort one.
pub trait Store {
    /// The key of the hash function: random, and the same for as long as the namespace lasts.
    fn seed(&self) -> [u64; 2];

    /// Reads a word, with acquire ordering. Some are read without a lock.
    fn load(&self, at: Address) -> u64;

    /// Writes a word as part of the transaction, with release ordering.
    fn store(&mut self, at: Address, value: u64);

    /// Writes words of a block that this transaction allocated. They need not be undone.
    fn fill(&mut self, from: Address, values: impl Iterator<Item = u64>);

    /// Makes the words before `end` exist, for good, and says whether it could. The space lock is held.
    fn grow(&mut self, end: Address) -> bool;

    /// Prepares a lock named by the word at `at`, and says whether it could. The store may use that word,
    /// which is 0. Such words are 32 apart or more, but for those of the root, which are 16 apart and
    /// are never prepared.
    fn make_lock(&mut self, at: Address) -> bool {
        let _ = at;
        true
    }

    /// Takes the lock named by `at`, unless this caller holds it already.
    fn lock(&mut self, level: Level, at: Address);

    /// Releases the lock of this level, if one is held. The transaction is empty.
    fn unlock(&mut self, level: Level);

    /// Ends the transaction, and releases the account and space locks.
    fn commit(&mut self);

    /// Whether the transaction may go on through [one more step](MOST_STEP_WRITES) of an object's long work.
    /// Work that ends within one transaction need not disturb those who [doze](crate::Ipc::doze).
    fn has_room(&self) -> bool {
        false
    }

    /// Allocates a block in the transaction. Its first word is the allocator's. The others are the
    /// caller's, `words` in all, and hold anything. A transaction never allocates after it has freed.
    fn allocate(&mut self, words: u32) -> Option<Address>
    where
        Self: Sized,
    {
        space::allocate(self, words)
    }

    /// Frees a block in the transaction.
    fn free(&mut self, block: Address)
    where
        Self: Sized,
    {
        space::free(self, block);
    }
}
