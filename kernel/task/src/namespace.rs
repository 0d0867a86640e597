//! The life of a PID namespace: made empty, given an init, ended by that init's exit, and removed
//! when the host has closed it and no number in it is held.

use throng_id::{Bitmap, Bounds, Strategy};

use crate::host::Notify;
use crate::records::{Init, NamespaceRecord, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Error, Event, Host, Namespace, NamespaceHandle, Pid, Table, ThreadState};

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
        ids: H::Ids,
    ) -> Result<NamespaceHandle, Error> {
        let parent = find(&self.namespaces, parent.0)?;
        if self.namespaces[parent].level == MOST_LEVELS {
            return Err(Error::TooDeep);
        }
        if let Init::Awaited { .. } = self.namespaces[parent].init {
            return Err(Error::Invalid);
        }
        let namespace = self.add_namespace(Some(parent), ids)?;
        Ok(NamespaceHandle(self.namespaces.key(namespace)))
    }

    /// Says that the host has no more use for a namespace. It lasts while any number in it is
    /// held, and its tasks can still fork. Costs a step for each namespace that goes.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] for the root and for one that is closed.
    pub fn close_namespace(&mut self, namespace: NamespaceHandle) -> Result<(), Error> {
        let namespace = find(&self.namespaces, namespace.0)?;
        if namespace == self.root || !core::mem::take(&mut self.namespaces[namespace].is_open) {
            return Err(Error::Invalid);
        }
        self.collect_namespace(namespace);
        Ok(())
    }

    pub(crate) fn add_namespace(
        &mut self,
        parent: Option<Ix<NamespaceRecord>>,
        mut ids: H::Ids,
    ) -> Result<Ix<NamespaceRecord>, Error> {
        self.namespaces.reserve(1)?;
        let number = ids.allocate(&[][..]).map_err(Error::of_strategy)?;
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
        self.namespaces.set_data(namespace, ids);
        Ok(namespace)
    }

    /// Removes a namespace that nothing needs, and then any above it that only it needed.
    #[inline]
    pub(crate) fn collect_namespace(&mut self, mut namespace: Ix<NamespaceRecord>) {
        while let NamespaceRecord {
            is_open: false,
            name_count: 0,
            child_count: 0,
            parent: Some(parent),
            ..
        } = self.namespaces[namespace]
        {
            self.namespaces.remove(namespace);
            self.namespaces[parent].child_count -= 1;
            namespace = parent;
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
        let namespace = find(&self.namespaces, namespace.0)?;
        self.namespaces.data_mut(namespace).set_bounds(bounds);
        Ok(())
    }
}
