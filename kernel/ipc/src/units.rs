//! The names of things.

/// The name by which unrelated programs find an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub i32);

impl Key {
    /// `IPC_PRIVATE`: always a new object, which no key finds.
    pub const PRIVATE: Self = Self(0);
}

/// An object of some kind: the index of its slot, and how often that slot has been used.
///
/// An id comes back after 32,768 uses of one of the first 32,768 slots, or 64 of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub i32);

const FAR: u32 = 1 << 30;
const NEAR_BITS: u32 = 15;
const FAR_BITS: u32 = 24;

impl Id {
    pub(crate) fn new(index: u32, uses: u32) -> Self {
        let (mark, bits) = if index >> NEAR_BITS == 0 {
            (0, NEAR_BITS)
        } else {
            (FAR, FAR_BITS)
        };
        Self((mark | (uses << bits) & (FAR - 1) | index) as i32)
    }

    #[inline]
    fn index_bits(self) -> u32 {
        if self.0 as u32 & FAR == 0 {
            NEAR_BITS
        } else {
            FAR_BITS
        }
    }

    #[inline]
    pub(crate) fn index(self) -> u32 {
        self.0 as u32 & ((1 << self.index_bits()) - 1)
    }

    pub(crate) fn sequence(self) -> u32 {
        (self.0 as u32 & (FAR - 1)) >> self.index_bits()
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

/// What must be put right when a task ends. To a kernel it is an undo list. It can also hold waits and
/// attachments, for a host that cannot end those one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Account(pub(crate) Id);
