//! `/proc`: the traits of `throng-procfs`, implemented over the kernel.

mod file;
mod system_info;
mod tasks;

use core::fmt;

use triomphe::Arc;

pub use file::ProcFile;
#[cfg(feature = "zone")]
pub use system_info::slab_of;

use crate::procfs::Procfs;
use crate::sysv::IpcNamespace;
use crate::task::NamespaceHandle;
use crate::{Host, Kernel, Task};

/// The source of a `/proc`: the tasks of one PID namespace and the objects of one IPC namespace. It
/// locks the table separately for each lookup, and does not keep either namespace alive.
pub struct ProcView<'k, H: Host> {
    kernel: &'k Kernel<H>,
    reader: Option<Task<H>>,
    /// The PID namespace, or `None` if the reader had been released before the view was created.
    pids: Option<NamespaceHandle>,
    ipc: Option<Arc<IpcNamespace<H>>>,
}

impl<H: Host> Kernel<H> {
    /// Returns a `/proc` for the reader's namespaces or, for `None`, the initial ones. Constant
    /// time.
    ///
    /// A node is valid only in the PID namespace that it was found in. So a mount should keep one
    /// view, and call [`for_reader`](ProcView::for_reader) on it for each caller.
    ///
    /// A directory listing holds the table's lock while it visits tasks, so stop it after each
    /// buffer.
    pub fn procfs(&self, reader: Option<&Task<H>>) -> Procfs<ProcView<'_, H>> {
        let table = self.table.lock();
        let pids = reader.map_or(Ok(table.root()), |reader| {
            table
                .thread(reader.0.handle)
                .map(|thread| thread.namespace())
        });
        let pids = pids.ok().map(|pids| pids.handle());
        drop(table);
        ProcView::of(self, pids, reader)
    }
}

impl<'k, H: Host> ProcView<'k, H> {
    /// Returns a `/proc` for the same PID namespace and another reader. As in a Linux mount, `self`
    /// and the IPC namespace follow the reader.
    pub fn for_reader(&self, reader: Option<&Task<H>>) -> Procfs<Self> {
        Self::of(self.kernel, self.pids, reader)
    }

    fn of(
        kernel: &'k Kernel<H>,
        pids: Option<NamespaceHandle>,
        reader: Option<&Task<H>>,
    ) -> Procfs<Self> {
        let ipc = reader.map_or_else(
            || Some(kernel.init_ipc.clone()),
            |reader| reader.0.resources.lock().ipc.clone(),
        );
        Procfs::new(Self {
            kernel,
            reader: reader.cloned(),
            pids,
            ipc,
        })
    }
}

impl<H: Host> fmt::Debug for ProcView<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProcView").field(&self.reader).finish()
    }
}
