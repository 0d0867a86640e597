//! Allocating, translating and freeing PIDs. Each is linear in the depth of the task's namespace.
//!
//! A *chain* is the list of one task's PIDs, with one [`Upid`] for each namespace from its own out
//! to the root. It corresponds to Linux's `struct pid`.

use throng_id::{Bounds, InUse, Strategy};

use crate::records::{Init, NamespaceRecord, ThreadRecord, Upid};
use crate::store::{Ix, Radix};
use crate::{Error, Host, Table};

/// Allocates from `ids`, and checks the result: a strategy written by the host could return a
/// number that the radix tree cannot hold.
#[inline]
pub(crate) fn allocate(
    ids: &mut impl Strategy,
    in_use: &(impl InUse + ?Sized),
) -> Result<u32, Error> {
    match ids.allocate(in_use) {
        Ok(number @ 1..Bounds::MAX_LIMIT) => Ok(number),
        Err(throng_id::Error::OutOfMemory) => Err(Error::OutOfMemory),
        _ => Err(Error::OutOfNumbers),
    }
}

impl<H: Host> Table<H> {
    /// Allocates a PID in `namespace` and in each of its ancestors, as Linux's `alloc_pid`. No
    /// thread, group or session uses them yet.
    #[inline]
    pub(crate) fn alloc_pid(&mut self, namespace: Ix<NamespaceRecord>) -> Result<Ix<Upid>, Error> {
        let first = self.alloc_upid(namespace, None)?;
        let (mut last, mut next) = (first, self.namespaces[namespace].parent);
        while let Some(namespace) = next {
            let outer = self
                .alloc_upid(namespace, Some(first))
                .inspect_err(|_| self.free_pid(first))?;
            self.upids[last].outer = Some(outer);
            (last, next) = (outer, self.namespaces[namespace].parent);
        }
        Ok(first)
    }

    /// Allocates one entry of a chain. `first` is the chain's first entry, or `None` when
    /// allocating that entry. Only a first entry can take the PID kept for the namespace's init.
    #[inline]
    fn alloc_upid(
        &mut self,
        namespace: Ix<NamespaceRecord>,
        first: Option<Ix<Upid>>,
    ) -> Result<Ix<Upid>, Error> {
        self.upids.reserve(1)?;
        self.nodes.reserve(Radix::NODES)?;
        let (record, (ids, _)) = self.namespaces.both_mut(namespace);
        let number = match &mut record.init {
            Init::Living(_) => allocate(ids, &record.upids.in_use(&self.nodes, record.upid_count))?,
            Init::Pending {
                number,
                is_reserved: is_reserved @ false,
            } if first.is_none() => {
                *is_reserved = true;
                *number
            }
            Init::Pending { .. } => return Err(Error::NotYet),
            Init::Draining(_) | Init::Gone => return Err(Error::NamespaceEnded),
        };
        let upid = self.upids.insert(Upid {
            number,
            namespace,
            ..Upid::default()
        });
        record
            .upids
            .insert(&mut self.nodes, number, first.unwrap_or(upid));
        record.upid_count += 1;
        Ok(upid)
    }

    /// Frees a chain of PIDs, as Linux's `free_pid`, unless a thread, group or session still uses
    /// it.
    #[inline]
    pub(crate) fn free_pid(&mut self, upid: Ix<Upid>) {
        let first = &self.upids[upid];
        if first.thread.is_some() || first.group.is_some() || first.session.is_some() {
            return;
        }
        let (innermost, mut next) = (first.namespace, Some(upid));
        while let Some(upid) = next {
            let Upid {
                number,
                namespace,
                outer,
                ..
            } = self.upids[upid];
            let (record, (ids, _)) = self.namespaces.both_mut(namespace);
            if let Init::Pending { is_reserved, .. } = &mut record.init {
                // The fork of the init was aborted. Its PID stays allocated for the next attempt.
                *is_reserved = false;
            } else {
                let released =
                    ids.release(number, &record.upids.in_use(&self.nodes, record.upid_count));
                debug_assert_eq!(released, Ok(()));
            }
            record.upids.remove(&mut self.nodes, number);
            record.upid_count -= 1;
            self.upids.remove(upid);
            next = outer;
        }
        // Each outer namespace still has a child namespace, so only the innermost can be unused
        // now.
        self.queue_namespace_if_dead(innermost);
    }

    /// Counts a thread in each namespace that sees it and, for a leader, sets the radix tree mark
    /// that `processes_from` searches for. With `false`, it undoes both.
    #[inline]
    pub(crate) fn set_visible<const IS_VISIBLE: bool>(&mut self, thread: Ix<ThreadRecord>) {
        let (is_leader, mut next) = (self.is_leader(thread), Some(self.threads[thread].upid));
        while let Some(upid) = next {
            let upid = &self.upids[upid];
            let namespace = &mut self.namespaces[upid.namespace];
            if IS_VISIBLE {
                namespace.thread_count += 1;
            } else {
                namespace.thread_count -= 1;
            }
            if is_leader {
                namespace
                    .upids
                    .set_mark::<IS_VISIBLE>(&mut self.nodes, upid.number);
            }
            next = upid.outer;
        }
    }

    /// The entries of a chain of PIDs, from the innermost namespace to the root.
    #[inline]
    pub(crate) fn chain(&self, upid: Option<Ix<Upid>>) -> impl Iterator<Item = &Upid> {
        let get = |upid: Option<Ix<Upid>>| upid.map(|upid| &self.upids[upid]);
        core::iter::successors(get(upid), move |upid| get(upid.outer))
    }

    /// A chain's PID in `namespace`, or 0 if it has none there, as Linux's `pid_nr_ns`.
    #[inline]
    pub(crate) fn pid_nr_ns(&self, upid: Option<Ix<Upid>>, namespace: Ix<NamespaceRecord>) -> u32 {
        self.chain(upid)
            .find(|upid| upid.namespace == namespace)
            .map_or(0, |upid| upid.number)
    }

    /// Finds a PID in a namespace, as Linux's `find_pid_ns`, and returns the first entry of its
    /// chain.
    #[inline]
    pub(crate) fn find_pid(&self, namespace: Ix<NamespaceRecord>, number: u32) -> Option<&Upid> {
        Some(&self.upids[self.namespaces[namespace].upids.get(&self.nodes, number)?])
    }

    #[inline]
    pub(crate) fn namespace_of(&self, thread: Ix<ThreadRecord>) -> Ix<NamespaceRecord> {
        self.upids[self.threads[thread].upid].namespace
    }
}
