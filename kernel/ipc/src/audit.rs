//! Checking every invariant of a quiet namespace.

use core::fmt;

use crate::data::{Words, radix};
use crate::registry::{self, Table};
use crate::store::space;
use crate::{Address, Caller, Ipc, Key, Kind, Level, Store, keys, msg, object, shm, tie, wait};

/// What a sound namespace holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// How far the store has grown.
    pub bytes: u64,
    /// What is not free. Slots and buckets stay, for later objects.
    pub used_bytes: u64,
    /// Open accounts.
    pub accounts: u64,
    /// Stakes, and waits that have not been collected.
    pub ties: u64,
}

/// An invariant that does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage(&'static str);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the IPC namespace is damaged: {}", self.0)
    }
}

impl core::error::Error for Damage {}

type Checked = Result<(), Damage>;

fn check(holds: bool, otherwise: &'static str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(Damage(otherwise))
    }
}

/// Some blocks, as their words and a sum that tells one set of them from another.
#[derive(Default, PartialEq, Eq)]
struct Blocks(u64, u64);

impl Blocks {
    fn add(&mut self, store: &impl Store, block: Address) {
        self.0 += 1 << space::order_of(store, block).min(space::MOST_ORDER);
        self.1 = self.1.wrapping_add(u64::from(block).pow(2));
    }
}

#[derive(Default)]
struct Tally {
    reached: Blocks,
    ties: u64,
    /// Ties that name an account, less those that accounts list.
    unlisted: i64,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Finishes any work that killed callers left, and checks the invariants: each block is free or in use
    /// once, each key finds its object, and each count agrees with what it counts. No other call may overlap
    /// it. It visits everything, and trusts that addresses lie within the store.
    pub fn audit(&mut self) -> Result<Audit, Damage> {
        let tables = [
            Kind::Set.into(),
            Kind::Queue.into(),
            Kind::Segment.into(),
            Table::ACCOUNTS,
        ];
        for table in tables {
            self.alone(|ipc| ipc.lock_registry(table));
            let mut index = 0;
            while let Some(cell) = self.cell_at(table, index) {
                self.alone(|ipc| match table {
                    Table::ACCOUNTS => ipc.store.lock(Level::Account, cell + object::LOCK),
                    _ => ipc.lock_object(cell),
                });
                index += 1;
            }
        }
        self.alone(|ipc| {
            ipc.store.lock(Level::Space, space::LOCK);
            let mut tally = Tally::default();
            tables
                .into_iter()
                .try_for_each(|table| ipc.audit_table(table, &mut tally))?;
            check(
                tally.unlisted == 0,
                "accounts and objects disagree about their ties",
            )?;
            ipc.audit_space(&tally.reached)?;
            Ok(Audit {
                bytes: u64::from(space::end(&ipc.store)) * 8,
                used_bytes: tally.reached.0 * 8,
                accounts: ipc.store.get(Table::ACCOUNTS.0, registry::LIVING),
                ties: tally.ties,
            })
        })
    }

    fn audit_space(&self, reached: &Blocks) -> Checked {
        let (mut used, mut free, mut listed) =
            (Blocks::default(), Blocks::default(), Blocks::default());
        let mut block = space::START;
        while block < space::end(&self.store) {
            let order = space::order_of(&self.store, block);
            let is_sound = (space::LEAST_ORDER..=space::MOST_ORDER).contains(&order)
                && block.is_multiple_of(1 << order);
            check(is_sound, "a block's header is wrong")?;
            (if self.store.load(block) & space::FREE == 0 {
                &mut used
            } else {
                &mut free
            })
            .add(&self.store, block);
            block += 1 << order;
        }
        for list in (space::LEAST_ORDER..=space::MOST_ORDER).map(space::free_list) {
            check(list.is_whole(&self.store), "a free list is broken")?;
            list.iter(&self.store)
                .for_each(|block| listed.add(&self.store, block));
        }
        check(free == listed, "the free lists do not hold the free blocks")?;
        check(used == *reached, "a block has leaked, or is used twice")
    }

    fn audit_table(&self, table: Table, tally: &mut Tally) -> Checked {
        let store = &self.store;
        let chained = self.count_chained(table);
        radix::walk(store, (table.0, registry::SLOTS), 1, &mut |block, _| {
            tally.reached.add(store, block)
        });
        let chain = |first| {
            core::iter::successors(first, |&cell| store.link(cell, object::NEXT)).count() as u64
        };
        radix::walk(store, (table.0, keys::BUCKETS), 1, &mut |block, depth| {
            if depth < 4 {
                tally.reached.add(store, block)
            }
        });

        let (mut living, mut keyed, mut total) = (0, 0, 0);
        for cell in (0..).map_while(|index| self.cell_at(table, index)) {
            let key = Key(store.get(cell, object::KEY) as i32);
            if self.is_live(cell) {
                living += 1;
                total += store.get(cell, object::WEIGHT);
                keyed += u64::from(key != Key::PRIVATE);
                check(
                    key == Key::PRIVATE || self.find_key(table, key) == Some(cell),
                    "a key does not find its object",
                )?;
            }
            if table == Table::ACCOUNTS {
                let ring = tie::account_ring(cell);
                check(
                    ring.is_whole(store) && (self.is_live(cell) || ring.first(store).is_none()),
                    "an account's ties are broken",
                )?;
                tally.unlisted -= ring.iter(store).count() as i64;
            } else {
                self.audit_object(cell, tally)?;
            }
        }
        let counts = [
            registry::LIVING,
            registry::TOTAL,
            keys::KEY_COUNT,
            keys::KEY_COUNT,
            registry::SLOT_COUNT,
        ];
        let vacant = chain(store.link(table.0, registry::FIRST_VACANT));
        check(
            counts.map(|field| store.get(table.0, field))
                == [living, total, keyed, chained, living + vacant],
            "a table's counts are wrong",
        )
    }

    fn audit_object(&self, cell: Address, tally: &mut Tally) -> Checked {
        let store = &self.store;
        let (mut pending, mut shares) = (0, 0);
        check(
            tie::ring_of(cell).is_whole(store),
            "an object's ties are broken",
        )?;
        for tie in tie::ring_of(cell).iter(store) {
            check(
                tie::tree_of(cell).find(store, store.get(tie, tie::KEY)) == Some(tie),
                "a tie cannot be found",
            )?;
            tally.reached.add(store, tie);
            tally.ties += 1;
            tally.unlisted += i64::from(store.link(tie, tie::ACCOUNT_CELL).is_some());
            if !self.is_wait(tie) {
                check(self.is_live(cell), "a stake has outlived its object")?;
                shares += if self.kind_of(cell) == Kind::Segment {
                    store.get(tie, shm::SHARE)
                } else {
                    0
                };
            } else if self.is_pending(tie) {
                let queue = self.queue_of(tie);
                check(
                    self.is_live(cell)
                        && queue.is_whole(store)
                        && queue.iter(store).any(|wait| wait == tie),
                    "a wait is not queued",
                )?;
                pending += 1;
            } else if let Some(message) = store.link(tie, wait::MESSAGE) {
                tally.reached.add(store, message);
            }
        }
        check(
            pending == store.get(cell, object::WAITING),
            "a count of waits is wrong",
        )?;
        self.spares(cell)
            .for_each(|block| tally.reached.add(store, block));
        if !self.is_live(cell) {
            return Ok(());
        }
        match self.kind_of(cell) {
            Kind::Set => {
                self.block_of_semaphores(cell)
                    .inspect(|&block| tally.reached.add(store, block));
                check(
                    self.are_adjustments_summed(cell),
                    "a semaphore's sums of adjustments are wrong",
                )?;
            }
            Kind::Queue => {
                check(msg::messages(cell).is_whole(store), "a queue is broken")?;
                let held =
                    msg::messages(cell)
                        .iter(store)
                        .fold([0, 0], |[count, bytes], message| {
                            tally.reached.add(store, message);
                            [count + 1, bytes + store.get(message, msg::LENGTH)]
                        });
                check(
                    held == [msg::COUNT, msg::BYTES].map(|field| store.get(cell, field)),
                    "a queue's counts are wrong",
                )?;
            }
            Kind::Segment => check(
                shares <= self.attachments(cell),
                "a count of attachments is wrong",
            )?,
        }
        Ok(())
    }
}
