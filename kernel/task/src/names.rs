//! Giving numbers, translating them and taking them back. Each costs a step for each namespace
//! from the task's own to the root.

use throng_id::{Bounds, InUse, Strategy};

use crate::records::{Init, Name, NamespaceRecord, ThreadRecord};
use crate::store::{Ix, Radix};
use crate::{Error, Host, Table};

/// A host's own strategy may run past what the maps cover.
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
    /// Takes a number in `namespace` and in each above it. Nothing holds them yet.
    #[inline]
    pub(crate) fn new_name(&mut self, namespace: Ix<NamespaceRecord>) -> Result<Ix<Name>, Error> {
        let first = self.add_number(namespace, None)?;
        let (mut last, mut next) = (first, self.namespaces[namespace].parent);
        while let Some(namespace) = next {
            let outer = self
                .add_number(namespace, Some(first))
                .inspect_err(|_| self.free_name(first))?;
            self.names[last].outer = Some(outer);
            (last, next) = (outer, self.namespaces[namespace].parent);
        }
        Ok(first)
    }

    #[inline]
    fn add_number(
        &mut self,
        namespace: Ix<NamespaceRecord>,
        first: Option<Ix<Name>>,
    ) -> Result<Ix<Name>, Error> {
        self.names.reserve(1)?;
        self.nodes.reserve(Radix::NODES)?;
        let (record, (ids, _)) = self.namespaces.both_mut(namespace);
        let number = match &mut record.init {
            Init::Living(_) => allocate(ids, &record.names.in_use(&self.nodes, record.name_count))?,
            Init::Awaited {
                number,
                is_reserved: is_reserved @ false,
            } if first.is_none() => {
                *is_reserved = true;
                *number
            }
            Init::Awaited { .. } => return Err(Error::NotYet),
            Init::Draining(_) | Init::Gone => return Err(Error::NamespaceEnded),
        };
        let name = self.names.insert(Name {
            number,
            namespace,
            ..Name::default()
        });
        record
            .names
            .insert(&mut self.nodes, number, first.unwrap_or(name));
        record.name_count += 1;
        Ok(name)
    }

    /// Takes the numbers back, unless a thread, group or session holds them.
    #[inline]
    pub(crate) fn free_name(&mut self, name: Ix<Name>) {
        let first = &self.names[name];
        if first.thread.is_some() || first.group.is_some() || first.session.is_some() {
            return;
        }
        let (innermost, mut next) = (first.namespace, Some(name));
        while let Some(name) = next {
            let Name {
                number,
                namespace,
                outer,
                ..
            } = self.names[name];
            let (record, (ids, _)) = self.namespaces.both_mut(namespace);
            if let Init::Awaited { is_reserved, .. } = &mut record.init {
                *is_reserved = false;
            } else {
                let released =
                    ids.release(number, &record.names.in_use(&self.nodes, record.name_count));
                debug_assert_eq!(released, Ok(()));
            }
            record.names.remove(&mut self.nodes, number);
            record.name_count -= 1;
            self.names.remove(name);
            next = outer;
        }
        self.collect_namespace(innermost);
    }

    /// Counts a thread into or out of each namespace that sees it, and lists it if it is a leader.
    #[inline]
    pub(crate) fn set_listed<const IS_LISTED: bool>(&mut self, thread: Ix<ThreadRecord>) {
        let (is_leader, mut next) = (self.is_leader(thread), Some(self.threads[thread].name));
        while let Some(name) = next {
            let name = &self.names[name];
            let namespace = &mut self.namespaces[name.namespace];
            if IS_LISTED {
                namespace.thread_count += 1;
            } else {
                namespace.thread_count -= 1;
            }
            if is_leader {
                namespace
                    .names
                    .set_mark::<IS_LISTED>(&mut self.nodes, name.number);
            }
            next = name.outer;
        }
    }

    /// The numbers of a name, from its own namespace outwards.
    #[inline]
    pub(crate) fn chain(&self, name: Option<Ix<Name>>) -> impl Iterator<Item = &Name> {
        let get = |name: Option<Ix<Name>>| name.map(|name| &self.names[name]);
        core::iter::successors(get(name), move |name| get(name.outer))
    }

    /// Its number in `namespace`, or 0.
    #[inline]
    pub(crate) fn number(&self, name: Option<Ix<Name>>, namespace: Ix<NamespaceRecord>) -> u32 {
        self.chain(name)
            .find(|name| name.namespace == namespace)
            .map_or(0, |name| name.number)
    }

    #[inline]
    pub(crate) fn look_up(&self, namespace: Ix<NamespaceRecord>, number: u32) -> Option<&Name> {
        Some(&self.names[self.namespaces[namespace].names.get(&self.nodes, number)?])
    }

    #[inline]
    pub(crate) fn namespace_of(&self, thread: Ix<ThreadRecord>) -> Ix<NamespaceRecord> {
        self.names[self.threads[thread].name].namespace
    }
}
