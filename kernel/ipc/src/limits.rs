//! A namespace's limits, which Linux has under `/proc/sys/kernel`.

use crate::data::radix;
use crate::error::{Result, ensure};
use crate::{Address, Caller, Error, Ipc, Level, Store, store::allocator};

/// The address of the first limit, among the store's first [`ROOT_WORDS`](crate::ROOT_WORDS).
const ROOT: Address = 96;

/// A limit's address and its default. The stored word is the value XORed with the default, so that
/// an all-zero store has the default limits.
#[derive(Clone, Copy)]
pub(crate) struct Limit(Address, u64);

macro_rules! limits {
    ($($index:literal $name:ident $constant:ident = $default:expr, $max:expr, $text:literal;)*) => {
        /// A namespace's limits. The defaults are Linux's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $(#[doc = $text] pub $name: u64,)*
        }

        $(pub(crate) const $constant: Limit = Limit(ROOT + $index, $default);)*

        impl Limits {
            /// The highest value that each limit can be set to.
            pub const MAX: Self = Self { $($name: $max,)* };

            /// For each limit: where the store keeps it, its field in `self`, and its highest
            /// value.
            fn each(&mut self) -> [(Limit, &mut u64, u64); 10] {
                [$(($constant, &mut self.$name, $max),)*]
            }
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }
    };
}

/// The most slots that one table can have.
pub(crate) const MAX_OBJECTS: u64 = 16_000_000;
const _: () = assert!(MAX_OBJECTS <= radix::CAPACITY as u64);
const INT_MAX: u64 = i32::MAX as u64;

limits! {
    0 semmsl SEMMSL = 32_000, 65_536, "Semaphores in a set.";
    1 semmns SEMMNS = 1_024_000_000, INT_MAX, "Semaphores in all sets together.";
    2 semopm SEMOPM = 500, 65_536, "Operations in one call.";
    3 semmni SEMMNI = 32_000, MAX_OBJECTS, "Sets.";
    4 msgmax MSGMAX = 8_192, 64 << 20, "Bytes in a message.";
    5 msgmnb MSGMNB = 16_384, INT_MAX, "The capacity of a new queue in bytes, and the most that `IPC_SET` allows without privilege.";
    6 msgmni MSGMNI = 32_000, MAX_OBJECTS, "Queues.";
    7 shmmax SHMMAX = u64::MAX - (1 << 24), u64::MAX, "Bytes in a segment.";
    8 shmall SHMALL = u64::MAX - (1 << 24), u64::MAX, "Pages in all segments.";
    9 shmmni SHMMNI = 4_096, MAX_OBJECTS, "Segments.";
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// The current limits, as `IPC_INFO` reports them.
    pub fn limits(&mut self) -> Limits {
        self.transaction(|ipc| {
            ipc.store.lock(Level::Space, allocator::LOCK);
            let mut limits = Limits::default();
            limits
                .each()
                .into_iter()
                .for_each(|(limit, value, _)| *value = ipc.limit(limit));
            limits
        })
    }

    /// Changes the limits, for later calls. The host must check permission. A value above
    /// [`Limits::MAX`] gives `EINVAL`.
    pub fn set_limits(&mut self, mut limits: Limits) -> Result<()> {
        ensure(
            limits.each().iter().all(|(_, value, max)| **value <= *max),
            Error::Invalid,
        )?;
        self.transaction(|ipc| {
            ipc.store.lock(Level::Space, allocator::LOCK);
            for (Limit(at, default), value, _) in limits.each() {
                ipc.store.store(at, *value ^ default);
            }
            Ok(())
        })
    }

    /// `semopm` and `msgmax`, which bound what a call copies from user memory. It takes no lock.
    #[doc(hidden)]
    pub fn call_limits(&self) -> (usize, usize) {
        (self.limit(SEMOPM) as usize, self.limit(MSGMAX) as usize)
    }

    #[inline]
    pub(crate) fn limit(&self, Limit(at, default): Limit) -> u64 {
        self.store.load(at) ^ default
    }
}
