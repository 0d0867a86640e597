//! The life of a PID namespace: made empty, given an init, ended by that init's exit, and removed
//! when the host has closed it and no number in it is held.

use throng_id::{Bitmap, Bounds};

use crate::host::Notify;
use crate::records::{Init, NamespaceRecord, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::{
    Error, Event, Host, Namespace, NamespaceHandle, Pid, Refused, Remains, Table, ThreadState,
    names,
};

/// How many levels there can be below the root.
const MOST_LEVELS: u32 = 32;

impl<H: Host> Table<H> {
    /// Makes a namespace below `parent`, with its numbers from `ids`, which must be new. The first
    /// process [created in it](crate::Fork::in_namespace) is its init. Constant time.
    ///
    /// # Errors
    /// [`Error::TooDeep`], [`Error::OutOfMemory`], [`Error::NotFound`], or [`Error::Invalid`] if
    /// `parent` has not had an init.
    pub fn create_namespace(
        &mut self,
        parent: NamespaceHandle,
        mut ids: H::Ids,
        data: H::Namespace,
    ) -> Result<NamespaceHandle, Refused<H::Namespace>> {
        let prepared =
            self.find_namespace(parent)
                .and_then(|parent| match self.namespaces[parent] {
                    NamespaceRecord {
                        level: MOST_LEVELS, ..
                    } => Err(Error::TooDeep),
                    NamespaceRecord {
                        init: Init::Awaited { .. },
                        ..
                    } => Err(Error::Invalid),
                    _ => Ok((parent, self.prepare_namespace(&mut ids)?)),
                });
        let (parent, number) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(Refused { error, data }),
        };
        let namespace = self.add_namespace(Some(parent), number, (ids, data));
        Ok(NamespaceHandle(self.namespaces.key(namespace)))
    }

    /// Says that the host has no more use for a namespace. It lasts while any number in it is
    /// held, and its tasks can still fork. Then it goes to [`release_next`](Self::release_next),
    /// which drops its allocator and returns its data. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] for the root and for one that is closed.
    pub fn close_namespace(&mut self, namespace: NamespaceHandle) -> Result<(), Error> {
        let namespace = self.find_namespace(namespace)?;
        if namespace == self.root || !core::mem::take(&mut self.namespaces[namespace].is_open) {
            return Err(Error::Invalid);
        }
        self.collect_namespace(namespace);
        Ok(())
    }

    /// Makes room for one, and returns the number for its init.
    pub(crate) fn prepare_namespace(&mut self, ids: &mut H::Ids) -> Result<u32, Error> {
        self.namespaces.reserve(1)?;
        names::allocate(ids, &[][..])
    }

    pub(crate) fn add_namespace(
        &mut self,
        parent: Option<Ix<NamespaceRecord>>,
        number: u32,
        data: (H::Ids, H::Namespace),
    ) -> Ix<NamespaceRecord> {
        let level = parent.map_or(0, |parent| {
            self.namespaces[parent].child_count += 1;
            self.namespaces[parent].level + 1
        });
        // A namespace leaves its map and its counts empty.
        let (namespace, record) = self.namespaces.reuse();
        (record.parent, record.level, record.is_open) = (parent, level, true);
        record.init = Init::Awaited {
            number,
            is_reserved: false,
        };
        self.namespaces.set_data(namespace, data);
        namespace
    }

    /// Leaves a namespace to be released, if it has just lost the last thing that needed it.
    #[inline]
    pub(crate) fn collect_namespace(&mut self, namespace: Ix<NamespaceRecord>) {
        let record = &mut self.namespaces[namespace];
        if record.is_dead() {
            record.next_dead = self.dead_namespaces.replace(namespace);
        }
    }

    #[cold]
    pub(crate) fn release_namespace(&mut self, namespace: Ix<NamespaceRecord>) -> Remains<H> {
        let NamespaceRecord {
            parent, next_dead, ..
        } = self.namespaces[namespace];
        self.dead_namespaces = next_dead;
        if let Some(parent) = parent {
            self.namespaces[parent].child_count -= 1;
            self.collect_namespace(parent);
        }
        let namespace = self.namespaces.remove(namespace).map(|(_, data)| data);
        Remains {
            namespace,
            ..Remains::default()
        }
    }

    /// A namespace and those above it.
    pub(crate) fn lineage(
        &self,
        namespace: Ix<NamespaceRecord>,
    ) -> impl Iterator<Item = Ix<NamespaceRecord>> {
        core::iter::successors(Some(namespace), |&namespace| {
            self.namespaces[namespace].parent
        })
    }

    pub(crate) fn init_of(&self, namespace: Ix<NamespaceRecord>) -> Option<Ix<ProcessRecord>> {
        match self.namespaces[namespace].init {
            Init::Living(process) => Some(process),
            Init::Draining(thread) => Some(self.threads[thread].process),
            Init::Awaited { .. } | Init::Gone => None,
        }
    }

    /// Ends the namespace of an init whose last thread this is. From now on it reaps every child.
    #[cold]
    pub(crate) fn begin_drain(&mut self, thread: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        let namespace = self.namespace_of(thread);
        self.namespaces[namespace].init = Init::Draining(thread);
        self.threads[thread].state = Some(ThreadState::Draining);
        self.refile_thread(thread);
        for process in Namespace::new(self, namespace).processes_from(Pid(0)) {
            if !process.has_exited() {
                notify(Event::Doomed { process });
            }
        }
        let mut next = self.threads[thread].children.first;
        while let Some(tie) = next {
            next = self.threads[thread].children.after(&self.ties, tie);
            let child = self.ties[tie].target;
            if self.is_reapable(child) && self.threads[child].trace.is_none() {
                self.bury(child);
            }
        }
        self.finish_drain(namespace, notify);
    }

    /// Lets a draining init become a zombie, if nothing else is left in its namespace.
    #[inline]
    pub(crate) fn finish_drain(
        &mut self,
        namespace: Ix<NamespaceRecord>,
        notify: &mut impl Notify<H>,
    ) {
        let record = &self.namespaces[namespace];
        if let Init::Draining(thread) = record.init
            && record.thread_count == self.process_of(thread).thread_count
        {
            self.namespaces[namespace].init = Init::Gone;
            self.become_zombie(thread, notify);
        }
    }
}

impl<H: Host<Ids = Bitmap>> Table<H> {
    /// Changes a namespace's `pid_max`, and the floor that its numbers wrap to. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_bounds(&mut self, namespace: NamespaceHandle, bounds: Bounds) -> Result<(), Error> {
        let namespace = self.find_namespace(namespace)?;
        self.namespaces.data_mut(namespace).0.set_bounds(bounds);
        Ok(())
    }
}
