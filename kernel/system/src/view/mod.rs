//! The kernel as `/proc` sees it.

mod facts;
mod file;
mod tasks;

use core::fmt;

use triomphe::Arc;

#[cfg(feature = "zone")]
pub use facts::slab_of;
pub use file::ProcFile;

use crate::procfs::Procfs;
use crate::sysv::IpcNamespace;
use crate::task::NamespaceHandle;
use crate::{Host, Kernel, Task};

/// The tasks of one PID namespace and the objects of one IPC namespace. It takes the table's lock anew for
/// each question, and keeps no namespace from ending.
pub struct ProcView<'k, H: Host> {
    kernel: &'k Kernel<H>,
    reader: Option<Task<H>>,
    /// `None` if the reader has gone.
    pids: Option<NamespaceHandle>,
    ipc: Option<Arc<IpcNamespace<H>>>,
}

impl<H: Host> Kernel<H> {
    /// `/proc` from the reader's namespaces, or without one from the first. Constant time. A node has the numbers
    /// of the PID namespace that it was found in, so a mount keeps one view, and reads [for](ProcView::for_reader) each caller.
    ///
    /// While a listing offers tasks it holds the table's lock, so let it fill one buffer at a time.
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
    /// The same PID namespace, with another reader's `self` and IPC namespace, as a mount of Linux's has them.
    pub fn for_reader(&self, reader: Option<&Task<H>>) -> Procfs<Self> {
        Self::of(self.kernel, self.pids, reader)
    }

    fn of(
        kernel: &'k Kernel<H>,
        pids: Option<NamespaceHandle>,
        reader: Option<&Task<H>>,
    ) -> Procfs<Self> {
        let ipc = reader.map_or_else(
            || Some(kernel.first_ipc.clone()),
            |reader| reader.0.holdings.lock().ipc.clone(),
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
