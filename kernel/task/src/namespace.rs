//! PID namespaces. A namespace is created empty, its first process becomes its init, and it *ends*
//! when that init exits: its other processes are killed, and no task can be created in it. The host
//! *closes* a namespace by dropping its reference. A closed namespace is removed once it has no PID
//! in use and no child namespace.

use throng_id::{Bitmap, Bounds};

use crate::host::Notify;
use crate::records::{Init, NamespaceRecord, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::{
    Error, Event, Host, Namespace, NamespaceHandle, Pid, Refused, Removed, Table, ThreadState, pids,
};

/// The deepest level below the root, as Linux's `MAX_PID_NS_LEVEL`.
const MAX_LEVEL: u32 = 32;

impl<H: Host> Table<H> {
    /// Creates a child namespace of `parent`, as Linux's `create_pid_namespace`. Its PIDs come from
    /// `ids`, which must be unused. The first process [created in it](crate::Fork::in_namespace) is
    /// its init. The host gets one reference to the namespace, and must drop it with
    /// [`close_namespace`](Self::close_namespace). On failure `ids` is dropped, and `data` is
    /// returned. Constant time.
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
                        level: MAX_LEVEL, ..
                    } => Err(Error::TooDeep),
                    NamespaceRecord {
                        init: Init::Pending { .. },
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

    /// Drops the host's reference to a namespace, like Linux's `put_pid_ns`. Its tasks can still
    /// fork. Once none of its PIDs is in use and it has no child namespace,
    /// [`release_next`](Self::release_next) drops its allocator and returns its data. Constant
    /// time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] for the root namespace or a second call.
    pub fn close_namespace(&mut self, namespace: NamespaceHandle) -> Result<(), Error> {
        let namespace = self.find_namespace(namespace)?;
        if namespace == self.root || !core::mem::take(&mut self.namespaces[namespace].is_open) {
            return Err(Error::Invalid);
        }
        self.queue_namespace_if_dead(namespace);
        Ok(())
    }

    /// Reserves a slot for a namespace, and allocates the PID for its init.
    pub(crate) fn prepare_namespace(&mut self, ids: &mut H::Ids) -> Result<u32, Error> {
        self.namespaces.reserve(1)?;
        pids::allocate(ids, &[][..])
    }

    /// Creates a namespace in the slot that `prepare_namespace` reserved. `number` is the PID kept
    /// for its init.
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
        // The slot needs no reset: a removed namespace leaves its map empty and its counts at zero.
        let (namespace, record) = self.namespaces.reuse();
        (record.parent, record.level, record.is_open) = (parent, level, true);
        record.init = Init::Pending {
            number,
            is_reserved: false,
        };
        self.namespaces.set_data(namespace, data);
        namespace
    }

    /// Queues a namespace for release if it is closed, has no PID in use and has no child
    /// namespace.
    #[inline]
    pub(crate) fn queue_namespace_if_dead(&mut self, namespace: Ix<NamespaceRecord>) {
        let record = &mut self.namespaces[namespace];
        if record.is_dead() {
            record.next_dead = self.dead_namespaces.replace(namespace);
        }
    }

    /// Removes the namespace at the head of the release queue, and returns the host's data for it.
    #[cold]
    pub(crate) fn release_namespace(&mut self, namespace: Ix<NamespaceRecord>) -> Removed<H> {
        let NamespaceRecord {
            parent, next_dead, ..
        } = self.namespaces[namespace];
        self.dead_namespaces = next_dead;
        if let Some(parent) = parent {
            self.namespaces[parent].child_count -= 1;
            self.queue_namespace_if_dead(parent);
        }
        let namespace = self.namespaces.remove(namespace).map(|(_, data)| data);
        Removed {
            namespace,
            ..Removed::default()
        }
    }

    /// A namespace and then its ancestors, up to the root.
    pub(crate) fn ancestors(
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
            Init::Pending { .. } | Init::Gone => None,
        }
    }

    /// Ends a namespace when the last thread of its init exits, as Linux's `zap_pid_ns_processes`.
    /// Every other process in it is to be killed, and from now on init's children are reaped
    /// automatically.
    #[cold]
    pub(crate) fn zap_pid_ns_processes(
        &mut self,
        thread: Ix<ThreadRecord>,
        notify: &mut impl Notify<H>,
    ) {
        let namespace = self.namespace_of(thread);
        self.namespaces[namespace].init = Init::Draining(thread);
        self.threads[thread].state = Some(ThreadState::Draining);
        self.reindex_thread(thread);
        for process in Namespace::new(self, namespace).processes_from(Pid(0)) {
            if !process.has_exited() {
                notify(Event::Doomed { process });
            }
        }
        // Init will never wait again, so reap those of its children that are already zombies. A
        // traced zombie must be seen by its tracer first.
        let mut next = self.threads[thread].children.first;
        while let Some(link) = next {
            next = self.threads[thread].children.after(&self.wait_links, link);
            let child = self.wait_links[link].watched;
            if self.is_reapable(child) && self.threads[child].tracer_link.is_none() {
                self.mark_dead(child);
            }
        }
        self.finish_init_exit_if_alone(namespace, notify);
    }

    /// If the namespace's init has exited and every other process in the namespace and its
    /// descendants has been released, makes the init a zombie.
    #[inline]
    pub(crate) fn finish_init_exit_if_alone(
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
    /// Sets a namespace's `pid_max`, and the lowest PID that it uses after wrapping around (Linux's
    /// `RESERVED_PIDS`). Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_bounds(&mut self, namespace: NamespaceHandle, bounds: Bounds) -> Result<(), Error> {
        let namespace = self.find_namespace(namespace)?;
        self.namespaces.data_mut(namespace).0.set_bounds(bounds);
        Ok(())
    }
}
