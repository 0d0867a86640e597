//! A host for tests, and a seeded random number generator.

use std::marker::PhantomData;
use std::sync::Arc;

use throng_task::*;

/// A host whose data for each object is an integer label. A process also has a clock, which can be
/// charged from outside the table.
pub struct LabelHost<S = Bitmap>(PhantomData<S>);

impl<S: Strategy> Host for LabelHost<S> {
    type Ids = S;
    type Thread = usize;
    type Process = (usize, Arc<CpuClock>);
    type Group = usize;
    type Session = usize;
    type Namespace = usize;

    fn clock(process: &Self::Process) -> &CpuClock {
        &process.1
    }
}

/// A table with an init, and shorthand for calls that are expected to succeed.
pub struct Kernel {
    pub table: Table<LabelHost>,
    pub init: ThreadHandle,
}

impl Kernel {
    pub fn boot(bounds: Bounds) -> Self {
        let mut table = Table::new(Bitmap::new(bounds), 0, 0, 0).unwrap();
        let new = table.reserve_parentless(Uid(0)).unwrap();
        let init = table.commit_process(new, 0, Default::default()).unwrap();
        Self { table, init }
    }

    pub fn clone_process(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
        label: usize,
    ) -> Result<ThreadHandle, Error> {
        let new = self.table.reserve_process(creator, fork)?;
        Ok(self
            .table
            .commit_process(new, label, (label, Arc::default()))?)
    }

    pub fn fork(&mut self, creator: ThreadHandle) -> ThreadHandle {
        self.clone_process(creator, Fork::new(), 0).unwrap()
    }

    /// Creates a thread in `creator`'s process.
    pub fn clone_thread(&mut self, creator: ThreadHandle, label: usize) -> ThreadHandle {
        let new = self.table.reserve_thread(creator, None).unwrap();
        self.table.commit_thread(new, label).unwrap()
    }

    /// Creates a child of `creator`'s namespace.
    pub fn unshare(&mut self, creator: ThreadHandle) -> Result<NamespaceHandle, Error> {
        let parent = self.thread(creator).namespace().handle();
        Ok(self
            .table
            .create_namespace(parent, Bitmap::new(Bounds::PIDS), 0)?)
    }

    pub fn exit(&mut self, thread: ThreadHandle) {
        self.table
            .finish_exit(thread, Exit::Code(0), |_| {})
            .unwrap();
        while self.table.release_next(|_| {}).is_some() {}
    }

    pub fn reap(&mut self, waiter: ThreadHandle) -> Report<LabelHost> {
        match self
            .table
            .wait(waiter, Target::Any, WaitOptions::EXITED, |_| {})
        {
            Ok(Waited::Found(report)) => report,
            other => panic!("{other:?}"),
        }
    }

    pub fn thread(&self, thread: ThreadHandle) -> Thread<'_, LabelHost> {
        self.table.thread(thread).unwrap()
    }

    pub fn process(&self, thread: ThreadHandle) -> Process<'_, LabelHost> {
        self.thread(thread).process()
    }
}

/// SplitMix64.
pub struct Rng(pub u64);

impl Rng {
    pub fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % count as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| items[self.below(items.len())])
    }

    /// Random wait options that select at least one kind of change. Common options are likelier.
    pub fn wait_options(&mut self) -> WaitOptions {
        let mut options = WaitOptions::empty();
        for (option, rarity) in [
            (WaitOptions::STOPPED, 2),
            (WaitOptions::CONTINUED, 2),
            (WaitOptions::NO_WAIT, 4),
            (WaitOptions::NO_THREAD, 4),
            (WaitOptions::ALL, 3),
            (WaitOptions::CLONE, 5),
        ] {
            options.set(option, self.one_in(rarity));
        }
        let needs_exits = !options.intersects(WaitOptions::STOPPED | WaitOptions::CONTINUED);
        options.set(WaitOptions::EXITED, needs_exits || !self.one_in(4));
        options
    }
}

/// How many random scripts to run: `SCRIPTS` if it is set, or else `usual`.
pub fn scripts(usual: u64) -> u64 {
    std::env::var("SCRIPTS").map_or(usual, |count| count.parse().unwrap())
}
