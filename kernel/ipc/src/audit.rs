//! Checks every invariant of a namespace that no one else is using, as `fsck` does for a file
//! system.

use core::fmt;

use crate::data::{FieldAccess, radix};
use crate::registry::{self, Table};
use crate::store::allocator;
use crate::{Address, Caller, Ipc, Key, Kind, Level, Store, keys, link, msg, object, shm, wait};

/// Statistics of a namespace that has passed [`Ipc::audit`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The size of the store in bytes.
    pub bytes: u64,
    /// The bytes that are allocated. Headers and hash buckets count even after their objects are
    /// removed, as they are kept for reuse.
    pub used_bytes: u64,
    /// Open accounts.
    pub accounts: u64,
    /// How many links there are: undo entries, attach entries, and blocked calls whose results have
    /// not been collected.
    pub ties: u64,
}

/// The invariant that [`Ipc::audit`] found broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corruption(&'static str);

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the IPC namespace is damaged: {}", self.0)
    }
}

impl core::error::Error for Corruption {}

type Checked = Result<(), Corruption>;

fn check(holds: bool, otherwise: &'static str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(Corruption(otherwise))
    }
}

/// A summary of a set of blocks, for comparing two sets without allocating: their total size in
/// words, and a checksum of their addresses.
#[derive(Default, PartialEq, Eq)]
struct Blocks(u64, u64);

impl Blocks {
    fn add(&mut self, store: &impl Store, block: Address) {
        self.0 += 1 << allocator::order_of(store, block).min(allocator::MAX_ORDER);
        self.1 = self.1.wrapping_add(u64::from(block).pow(2));
    }
}

#[derive(Default)]
struct Totals {
    /// The blocks that can be reached from the registry.
    reachable: Blocks,
    /// The links on all objects' lists.
    links: u64,
    /// Links that point to an account, minus links that are on an account's list. It must end at 0.
    link_imbalance: i64,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// A consistency check, like `fsck`; it is unrelated to Linux's audit subsystem. It finishes
    /// any work that killed callers left, and checks the invariants: each block is either free or
    /// used exactly once, each key finds its object, and each counter is right.
    ///
    /// No other call may run meanwhile. It visits everything, and assumes that stored addresses lie
    /// within the store.
    pub fn audit(&mut self) -> Result<Audit, Corruption> {
        let tables = [
            Kind::Set.into(),
            Kind::Queue.into(),
            Kind::Segment.into(),
            Table::ACCOUNTS,
        ];
        // Take each lock once. That makes the store roll back the transaction of any holder that
        // was killed, and runs any unfinished intent.
        for table in tables {
            self.transaction(|ipc| ipc.lock_table(table));
            let mut index = 0;
            while let Some(header) = self.header_at(table, index) {
                self.transaction(|ipc| match table {
                    Table::ACCOUNTS => ipc.store.lock(Level::Account, header + object::LOCK),
                    _ => ipc.lock_object(header),
                });
                index += 1;
            }
        }
        self.transaction(|ipc| {
            ipc.store.lock(Level::Space, allocator::LOCK);
            let mut totals = Totals::default();
            tables
                .into_iter()
                .try_for_each(|table| ipc.audit_table(table, &mut totals))?;
            check(
                totals.link_imbalance == 0,
                "accounts and objects disagree about their links",
            )?;
            ipc.audit_allocator(&totals.reachable)?;
            Ok(Audit {
                bytes: u64::from(allocator::end(&ipc.store)) * 8,
                used_bytes: totals.reachable.0 * 8,
                accounts: ipc.store.get(Table::ACCOUNTS.0, registry::IN_USE),
                ties: totals.links,
            })
        })
    }

    /// Walks every block in address order. The free blocks must be those on the free lists, and the
    /// rest must be those that are `reachable`.
    fn audit_allocator(&self, reachable: &Blocks) -> Checked {
        let (mut used, mut free, mut listed) =
            (Blocks::default(), Blocks::default(), Blocks::default());
        let mut block = allocator::START;
        while block < allocator::end(&self.store) {
            let order = allocator::order_of(&self.store, block);
            let is_valid = (allocator::MIN_ORDER..=allocator::MAX_ORDER).contains(&order)
                && block.is_multiple_of(1 << order);
            // "Header" here is the block's first word, which holds its order.
            check(is_valid, "a block's header is wrong")?;
            (if self.store.load(block) & allocator::FREE == 0 {
                &mut used
            } else {
                &mut free
            })
            .add(&self.store, block);
            block += 1 << order;
        }
        for list in (allocator::MIN_ORDER..=allocator::MAX_ORDER).map(allocator::free_list) {
            check(list.is_consistent(&self.store), "a free list is broken")?;
            list.iter(&self.store)
                .for_each(|block| listed.add(&self.store, block));
        }
        check(free == listed, "the free lists do not hold the free blocks")?;
        check(used == *reachable, "a block has leaked, or is used twice")
    }

    fn audit_table(&self, table: Table, totals: &mut Totals) -> Checked {
        let store = &self.store;
        let chained = self.count_chained(table);
        radix::walk(store, (table.0, registry::SLOTS), 1, &mut |block, _| {
            totals.reachable.add(store, block)
        });
        let chain = |first| {
            core::iter::successors(first, |&header| store.pointer(header, object::NEXT)).count()
                as u64
        };
        radix::walk(store, (table.0, keys::BUCKETS), 1, &mut |block, depth| {
            // Depth 4 is the contents of the buckets, which are not blocks.
            if depth < 4 {
                totals.reachable.add(store, block)
            }
        });

        let (mut in_use, mut keyed, mut total) = (0, 0, 0);
        for header in (0..).map_while(|index| self.header_at(table, index)) {
            let key = Key(store.get(header, object::KEY) as i32);
            if self.is_live(header) {
                in_use += 1;
                total += store.get(header, object::UNITS);
                keyed += u64::from(key != Key::PRIVATE);
                check(
                    key == Key::PRIVATE || self.find_key(table, self.hashed(key)) == Some(header),
                    "a key does not find its object",
                )?;
            }
            if table == Table::ACCOUNTS {
                let list = link::account_list(header);
                check(
                    list.is_consistent(store)
                        && (self.is_live(header) || list.first(store).is_none()),
                    "an account's links are broken",
                )?;
                totals.link_imbalance -= list.iter(store).count() as i64;
            } else {
                self.audit_object(header, totals)?;
            }
        }
        // `KEY_COUNT` must equal both the number of objects with keys and the number of headers in
        // the hash chains.
        let counts = [
            registry::IN_USE,
            registry::TOTAL,
            keys::KEY_COUNT,
            keys::KEY_COUNT,
            registry::SLOT_COUNT,
        ];
        let free = chain(store.pointer(table.0, registry::FIRST_FREE));
        check(
            counts.map(|field| store.get(table.0, field))
                == [in_use, total, keyed, chained, in_use + free],
            "a table's counts are wrong",
        )
    }

    fn audit_object(&self, header: Address, totals: &mut Totals) -> Checked {
        let store = &self.store;
        let (mut pending, mut attach_count) = (0, 0);
        check(
            link::list_of(header).is_consistent(store),
            "an object's links are broken",
        )?;
        for link in link::list_of(header).iter(store) {
            check(
                link::tree_of(header).find(store, store.get(link, link::ID)) == Some(link),
                "a link cannot be found",
            )?;
            totals.reachable.add(store, link);
            totals.links += 1;
            totals.link_imbalance += i64::from(store.pointer(link, link::ACCOUNT_HEADER).is_some());
            if !self.is_waiter(link) {
                check(self.is_live(header), "an entry has outlived its object")?;
                attach_count += if self.kind_of(header) == Kind::Segment {
                    store.get(link, shm::ATTACH_COUNT)
                } else {
                    0
                };
            } else if self.is_pending(link) {
                let queue = self.wait_queue_of(link);
                check(
                    self.is_live(header)
                        && queue.is_consistent(store)
                        && queue.iter(store).any(|waiter| waiter == link),
                    "a waiter is not queued",
                )?;
                pending += 1;
            } else if let Some(message) = store.pointer(link, wait::MESSAGE) {
                totals.reachable.add(store, message);
            }
        }
        check(
            pending == store.get(header, object::WAITING),
            "a count of waiters is wrong",
        )?;
        self.spares(header)
            .for_each(|block| totals.reachable.add(store, block));
        if !self.is_live(header) {
            return Ok(());
        }
        match self.kind_of(header) {
            Kind::Set => {
                self.block_of_semaphores(header)
                    .inspect(|&block| totals.reachable.add(store, block));
                check(
                    self.are_adjustment_sums_correct(header),
                    "a semaphore's sums of adjustments are wrong",
                )?;
            }
            Kind::Queue => {
                check(
                    msg::messages(header).is_consistent(store),
                    "a queue is broken",
                )?;
                let held =
                    msg::messages(header)
                        .iter(store)
                        .fold([0, 0], |[count, bytes], message| {
                            totals.reachable.add(store, message);
                            [count + 1, bytes + store.get(message, msg::LENGTH)]
                        });
                check(
                    held == [msg::QNUM, msg::CBYTES].map(|field| store.get(header, field)),
                    "a queue's counts are wrong",
                )?;
            }
            Kind::Segment => check(
                attach_count <= self.attachments(header),
                "a count of attachments is wrong",
            )?,
        }
        Ok(())
    }
}
