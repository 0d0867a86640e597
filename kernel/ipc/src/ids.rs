//! The types that identify things: keys, ids, kinds of object and accounts.

/// A `key_t`: the number by which unrelated programs find an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub i32);

impl Key {
    /// `IPC_PRIVATE`: always creates a new object, which cannot be found by key.
    pub const PRIVATE: Self = Self(0);
}

/// A `semid`, `msqid` or `shmid`. It combines the index of the object's *slot*, which is its
/// position in the table of its kind, with a sequence number, which counts the uses of that slot.
///
/// An id repeats after 32,768 uses of one of the first 32,768 slots, or after 64 uses of a later
/// slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub i32);

/// Set in an id whose index needs more than `INDEX_BITS`. The index then takes
/// `EXTENDED_INDEX_BITS` bits, which leaves fewer for the sequence number.
const EXTENDED: u32 = 1 << 30;
const INDEX_BITS: u32 = 15;
const EXTENDED_INDEX_BITS: u32 = 24;
/// The highest bit of a sequence number. [`Store::HAS_HIGH_IDS`](crate::Store::HAS_HIGH_IDS) keeps
/// it set. An `EXTENDED` id has no room for it, and is high without it.
pub(crate) const HIGH_SEQUENCE: u32 = EXTENDED >> INDEX_BITS >> 1;

impl Id {
    pub(crate) fn new(index: u32, sequence: u32) -> Self {
        let (mark, bits) = if index >> INDEX_BITS == 0 {
            (0, INDEX_BITS)
        } else {
            (EXTENDED, EXTENDED_INDEX_BITS)
        };
        Self((mark | (sequence << bits) & (EXTENDED - 1) | index) as i32)
    }

    #[inline]
    fn index_bits(self) -> u32 {
        if self.0 as u32 & EXTENDED == 0 {
            INDEX_BITS
        } else {
            EXTENDED_INDEX_BITS
        }
    }

    #[inline]
    pub(crate) fn index(self) -> u32 {
        self.0 as u32 & ((1 << self.index_bits()) - 1)
    }

    pub(crate) fn sequence(self) -> u32 {
        (self.0 as u32 & (EXTENDED - 1)) >> self.index_bits()
    }
}

/// The three kinds of object. Each has its own keys and ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// A set of semaphores.
    Set,
    /// A message queue.
    Queue,
    /// A shared memory segment.
    Segment,
}

impl Kind {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Set, Self::Queue, Self::Segment];
}

/// The record of what must be cleaned up when a task exits. It is reference-counted, so that tasks
/// can share it, and has nothing to do with users or resource accounting.
///
/// In a kernel it is the task's undo list, Linux's `sem_undo_list`. It can also record blocked
/// calls and attachments, for a host that cannot cancel a dead task's calls and detach its segments
/// itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Account(pub(crate) Id);
