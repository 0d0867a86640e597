//! PID namespaces. A namespace is created empty, its first process becomes its init, and it *ends*
//! when that init exits: its other processes are killed, and no task can be created in it. The host
//! *closes* a namespace by dropping its reference. A closed namespace is removed once it has no PID
//! in use and no child namespace.

use throng_id::{Bitmap, Bounds, Strategy};

use crate::records::{Init, NamespaceRecord, ProcessRecord, Records};
use crate::store::{Ix, Pack, Record};
use crate::table::Slots;
use crate::{Error, Host, NamespaceHandle, Pid, Refused, Removed, Table, supply};

/// The deepest level below the root, as Linux's `MAX_PID_NS_LEVEL`.
pub(crate) const MAX_LEVEL: u32 = 32;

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
        ids: H::Ids,
        data: H::Namespace,
    ) -> Result<NamespaceHandle, Refused<H::Namespace>> {
        let namespace = match self.records.find_namespace(parent) {
            Ok(parent) => {
                self.records
                    .add_namespace(&mut self.namespaces, Some(parent), ids, data)?
            }
            Err(error) => return Err(Refused { error, data }),
        };
        Ok(NamespaceHandle(namespace.header.key()))
    }

    /// Takes another reference to a namespace, like Linux's `get_pid_ns`, for an open
    /// `/proc/PID/ns/pid` or for `setns`. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn open_namespace(&mut self, namespace: NamespaceHandle) -> Result<(), Error> {
        self.records.open_namespace(namespace)
    }

    /// Drops one of the host's references to a namespace, like Linux's `put_pid_ns`. Its tasks can still
    /// fork. Once it has no reference, none of its PIDs is in use and it has no child namespace,
    /// [`release_next`](Self::release_next) drops its allocator and returns its data. Constant
    /// time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] if the host has no reference. It starts with none to the
    /// root namespace.
    pub fn close_namespace(&mut self, namespace: NamespaceHandle) -> Result<(), Error> {
        self.records.close_namespace(namespace)
    }

    /// Removes the namespace at the head of the release queue, and returns the host's data for it.
    #[cold]
    pub(crate) fn release_namespace(&mut self) -> Removed<H> {
        let namespace = self.namespaces.take(self.records.release_namespace());
        Removed {
            namespace: namespace.map(|(_, data)| data),
            ..Removed::default()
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
        let namespace = self.records.find_namespace(namespace)?;
        self.namespaces
            .at_mut(namespace.index())
            .0
            .set_bounds(bounds);
        Ok(())
    }

    /// Sets the PID after which a namespace's next is looked for, as a write to `ns_last_pid` does. Constant
    /// time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] for one that is above `pid_max`.
    pub fn set_last_pid(&mut self, namespace: NamespaceHandle, last: Pid) -> Result<(), Error> {
        let namespace = self.records.find_namespace(namespace)?;
        (self.namespaces.at_mut(namespace.index()).0.set_last(last.0)).map_err(|_| Error::Invalid)
    }
}

impl Records {
    /// Creates a namespace with one reference, and allocates the PID for its init.
    pub(crate) fn add_namespace<I: Strategy, N>(
        &self,
        slots: &mut Slots<(I, N)>,
        parent: Option<&NamespaceRecord>,
        mut ids: I,
        data: N,
    ) -> Result<&NamespaceRecord, Refused<N>> {
        let prepared = match parent.map(|it| (it.level.get(), it.init.get())) {
            Some((MAX_LEVEL, _)) => Err(Error::TooDeep),
            Some((_, Init::Pending { .. })) => Err(Error::Invalid),
            _ => (slots.reserve(&self.namespaces)).and_then(|()| {
                Ok((
                    supply::allocate(&mut ids, &[][..])?,
                    self.namespaces.take()?,
                ))
            }),
        };
        let (number, namespace) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(Refused { error, data }),
        };
        parent.inspect(|parent| _ = parent.child_count.add(1));
        namespace.parent.point(parent);
        namespace
            .level
            .set(parent.map_or(0, |parent| parent.level.get() + 1));
        namespace.references.set(1);
        namespace.init.set(Init::Pending {
            number,
            is_reserved: false,
        });
        namespace.header.publish();
        slots.set(namespace.index(), (ids, data));
        Ok(namespace)
    }

    pub(crate) fn open_namespace(&self, handle: NamespaceHandle) -> Result<(), Error> {
        let references = &self.find_namespace(handle)?.references;
        references.set(references.get().checked_add(1).ok_or(Error::OutOfMemory)?);
        Ok(())
    }

    pub(crate) fn close_namespace(&self, handle: NamespaceHandle) -> Result<(), Error> {
        let namespace = self.find_namespace(handle)?;
        // The table keeps the first reference to the root.
        if namespace.references.get() == u32::from(self.root.is(namespace)) {
            return Err(Error::Invalid);
        }
        namespace.references.add(-1);
        self.queue_namespace_if_dead(namespace);
        Ok(())
    }

    /// Queues a namespace for release if it has no reference, no PID in use and no child namespace. Its
    /// handle is stale from then on.
    #[cold]
    pub(crate) fn queue_namespace_if_dead(&self, namespace: &NamespaceRecord) {
        if namespace.is_dead() {
            namespace.header.withdraw();
            namespace.header.next.set(self.dead_namespaces.get().0);
            self.dead_namespaces.point_at(namespace);
        }
    }

    /// Removes the namespace at the head of the release queue, and returns its index, or 0 if there is none.
    pub(crate) fn release_namespace(&self) -> u32 {
        let Some(namespace) = self.dead_namespaces.follow(self) else {
            return 0;
        };
        self.dead_namespaces
            .set(Ix::unpack(namespace.header.next.get()));
        if let Some(parent) = namespace.parent.follow(self) {
            parent.child_count.add(-1);
            self.queue_namespace_if_dead(parent);
        }
        namespace.numbers.upids.clear(&self.nodes);
        self.namespaces.give_unless_spent(namespace);
        namespace.index()
    }

    /// Whether a namespace is `outer` or a descendant of it.
    pub(crate) fn is_within(&self, namespace: &NamespaceRecord, outer: &NamespaceRecord) -> bool {
        self.ancestors(namespace)
            .any(|above| core::ptr::eq(above, outer))
    }

    pub(crate) fn init_of(&self, namespace: &NamespaceRecord) -> Option<&ProcessRecord> {
        match namespace.init.get() {
            Init::Living(process) => process.follow(self),
            Init::Draining(thread) => Some(thread.follow(self)?.process.at(self)),
            Init::Pending { .. } | Init::Gone => None,
        }
    }

    #[inline(always)]
    pub(crate) fn is_init(&self, process: &ProcessRecord) -> bool {
        let namespace = process.namespace.at(self);
        match namespace.init.get() {
            Init::Living(init) => init.0 == process.index(),
            _ => self
                .init_of(namespace)
                .is_some_and(|init| core::ptr::eq(init, process)),
        }
    }
}
