//! Allocating, translating and freeing PIDs. Each is linear in the depth of the task's namespace.
//!
//! A *chain* is the list of one task's PIDs, with one [`Upid`] for each namespace from its own out
//! to the root. It corresponds to Linux's `struct pid`.
//!
//! The functions that only read need no lock.

use crate::namespace::MAX_LEVEL;
use crate::records::{GroupRecord, NamespaceRecord, ProcessRecord, Records, ThreadRecord, Upid};
use crate::store::{Key, Node, Record, Store};
use crate::supply::{Request, Supply};
use crate::{Error, Pid};

impl Records {
    /// Allocates a PID in `namespace` and in each of its ancestors, as Linux's `alloc_pid`. The first of
    /// them are those in `chosen`. No thread, group or session uses them yet.
    #[inline(always)]
    pub(crate) fn alloc_pid<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        namespace: &'r NamespaceRecord,
        is_process: bool,
        chosen: &[Pid],
    ) -> Result<&'r Upid, Error> {
        let request = |depth: usize| Request {
            is_own: depth == 0,
            is_process,
            chosen: chosen.get(depth).map(|pid| pid.0),
        };
        let (first, leaf) = alloc_upid(supply, namespace, request(0)).inspect_err(|&error| {
            if error == Error::NamespaceEnded {
                self.skip_outer(supply, namespace, request);
            }
        })?;
        leaf.set(first.number.get(), first.index());
        if namespace.parent.is_some() {
            (self.alloc_outer(supply, first, request))
                .inspect_err(|_| self.free_pid(supply, first))?;
        }
        Ok(first)
    }

    #[inline(never)]
    fn alloc_outer<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        first: &'r Upid,
        request: impl Fn(usize) -> Request,
    ) -> Result<(), Error> {
        let mut last = first;
        for (depth, namespace) in self.ancestors(first.namespace.at(self)).enumerate().skip(1) {
            let (outer, leaf) = alloc_upid(supply, namespace, request(depth))?;
            last.outer.point_at(outer);
            leaf.set(outer.number.get(), first.index());
            last = outer;
        }
        Ok(())
    }

    /// Linux allocates at every level before it finds that a namespace has ended, so the fork that fails
    /// moves the cursors of the outer ones.
    #[cold]
    fn skip_outer<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        ended: &'r NamespaceRecord,
        request: impl Fn(usize) -> Request,
    ) {
        for (depth, namespace) in self.ancestors(ended).enumerate().skip(1) {
            if let Ok((upid, _)) = alloc_upid(supply, namespace, request(depth)) {
                self.free_pid(supply, upid);
            }
        }
    }

    /// Frees a chain of PIDs, as Linux's `free_pid`, unless a thread, group or session still uses
    /// it.
    #[inline(always)]
    pub(crate) fn free_pid<'r>(&'r self, supply: &mut impl Supply<'r>, first: &'r Upid) {
        if first.thread.is_some() || first.group.is_some() || first.session.is_some() {
            return self.unmark_if_no_thread(first);
        }
        let mut next = Some(first);
        while let Some(upid) = next {
            next = upid.outer.follow(self);
            let (leaf, number): (&Node, _) =
                (self.nodes.record(upid.leaf.get()), upid.number.get());
            leaf.set(number, 0);
            supply.give_number(upid.namespace.at(self), leaf, number);
            supply.give(upid);
        }
    }

    /// Keeps listings of processes from stopping at the ID of a group or session whose leader has gone.
    #[cold]
    fn unmark_if_no_thread(&self, first: &Upid) {
        for upid in self.chain(Some(first)).filter(|_| !first.thread.is_some()) {
            let (map, leaf) = (&upid.namespace.at(self).numbers.upids, upid.leaf.get());
            map.unmark(&self.nodes, self.nodes.record(leaf), upid.number.get());
        }
    }

    /// The entries of a chain of PIDs, from the innermost namespace to the root.
    #[inline(always)]
    fn chain<'r>(&'r self, first: Option<&'r Upid>) -> impl Iterator<Item = &'r Upid> {
        // To a reader with no lock, entries that are being reused can seem to form a circle.
        core::iter::successors(first, |upid| upid.outer.follow(self)).take(MAX_LEVEL as usize + 1)
    }

    /// A chain's PID in `namespace`, or 0 if it has none there, as Linux's `pid_nr_ns`.
    #[inline(always)]
    pub(crate) fn pid_nr_ns(&self, first: Option<&Upid>, namespace: &NamespaceRecord) -> u32 {
        match first {
            Some(upid) if upid.namespace.is(namespace) => upid.number.get(),
            _ => self.outer_nr(first, namespace),
        }
    }

    fn outer_nr(&self, first: Option<&Upid>, namespace: &NamespaceRecord) -> u32 {
        let upid = self.chain(first).find(|upid| upid.namespace.is(namespace));
        upid.map_or(0, |upid| upid.number.get())
    }

    /// The thread with this TID, as Linux's `find_task_by_pid_ns`, and its key at that moment.
    #[inline]
    pub(crate) fn find_thread(
        &self,
        namespace: &NamespaceRecord,
        number: u32,
    ) -> Option<(&ThreadRecord, Key)> {
        self.thread_at(
            namespace,
            number,
            namespace.numbers.upids.get(&self.nodes, number),
        )
    }

    /// Checks an entry of a namespace's map. It may come from a node that has been reused, and its
    /// thread may be released and reused meanwhile.
    #[inline]
    fn thread_at(
        &self,
        namespace: &NamespaceRecord,
        number: u32,
        entry: u32,
    ) -> Option<(&ThreadRecord, Key)> {
        let upid = self.upids.get(entry)?;
        let thread = upid.thread.follow(self)?;
        let key = thread.header.published_key()?;
        let is_it = thread.upid.is(upid) && self.pid_nr_ns(Some(upid), namespace) == number;
        (is_it && number != 0 && thread.header.has(key)).then_some((thread, key))
    }

    /// The first entry of the chain that has this PID, as Linux's `find_pid_ns`. Without all locks, it
    /// stays that only if a group or session uses it.
    pub(crate) fn find_pid(&self, namespace: &NamespaceRecord, number: u32) -> Option<&Upid> {
        let upid = (self.upids).get(namespace.numbers.upids.get(&self.nodes, number));
        upid.filter(|_| number != 0 && self.pid_nr_ns(upid, namespace) == number)
    }

    pub(crate) fn find_group(
        &self,
        namespace: &NamespaceRecord,
        pgid: u32,
    ) -> Option<&GroupRecord> {
        self.find_pid(namespace, pgid)?.group.follow(self)
    }

    /// The process with the lowest PID that is at least `from`, as Linux's `next_tgid`, with that PID and
    /// its key.
    pub(crate) fn next_process(
        &self,
        namespace: &NamespaceRecord,
        mut from: u32,
    ) -> Option<(u32, &ProcessRecord, Key)> {
        loop {
            let (number, entry) = namespace.numbers.upids.next_marked(&self.nodes, from)?;
            if let Some((thread, thread_key)) = self.thread_at(namespace, number, entry) {
                let process = thread.process.at(self);
                let key = process.header.key();
                if process.leader.is(thread) && thread.header.has(thread_key) {
                    return Some((number, process, key));
                }
            }
            from = number + 1;
        }
    }
}

/// Allocates one entry of a chain.
#[inline(always)]
fn alloc_upid<'r>(
    supply: &mut impl Supply<'r>,
    namespace: &'r NamespaceRecord,
    request: Request,
) -> Result<(&'r Upid, &'r Node), Error> {
    let upid: &Upid = supply.take()?;
    let (number, leaf) =
        (supply.take_number(namespace, request)).inspect_err(|_| supply.give(upid))?;
    upid.number.set(number);
    upid.namespace.point_at(namespace);
    upid.outer.clear();
    upid.leaf.set(leaf.index());
    Ok((upid, leaf))
}
