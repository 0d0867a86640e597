//! `/proc`: the traits of `throng-procfs`, implemented over the kernel.

mod file;
mod optional;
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
/// does not keep either namespace alive.
pub struct ProcView<'k, H: Host> {
    kernel: &'k Kernel<H>,
    /// The thread that `/proc/self` refers to.
    reader: Option<Task<H>>,
    /// The PID namespace, or `None` if the reader had been reaped before the view was created.
    pid_namespace: Option<NamespaceHandle>,
    /// The reader's IPC namespace, or `None` if the reader had begun to exit.
    ipc: Option<Arc<IpcNamespace<H>>>,
}

impl<H: Host> Kernel<H> {
    /// Returns a `/proc` that shows the PID and IPC namespaces of `reader`, the thread that will
    /// read it. For `None` it shows the initial namespaces, and has no `/proc/self`. Constant time.
    ///
    /// A [`Node`](crate::procfs::Node) (an inode of `/proc`) is valid only in the PID namespace
    /// that it was found in. So call this method once, at mount time. For each operation, call
    /// [`view().for_reader(..)`](ProcView::for_reader) on the result.
    pub fn procfs(&self, reader: Option<&Task<H>>) -> Procfs<ProcView<'_, H>> {
        let table = self.table.table();
        let pid_namespace = match reader {
            Some(reader) => table
                .thread(reader.0.handle)
                .ok()
                .map(|_| reader.0.process.namespace),
            None => Some(table.root().handle()),
        };
        ProcView::of(self, pid_namespace, reader)
    }
}

impl<'k, H: Host> ProcView<'k, H> {
    /// Returns a `/proc` for the same PID namespace and another reader. As in a Linux mount,
    /// `/proc/self` and the IPC namespace are those of the reader.
    pub fn for_reader(&self, reader: Option<&Task<H>>) -> Procfs<Self> {
        Self::of(self.kernel, self.pid_namespace, reader)
    }

    fn of(
        kernel: &'k Kernel<H>,
        pid_namespace: Option<NamespaceHandle>,
        reader: Option<&Task<H>>,
    ) -> Procfs<Self> {
        let ipc = reader.map_or_else(
            || Some(kernel.init_ipc.clone()),
            |reader| {
                kernel
                    .ipc_of(reader, &reader.0.resources.lock())
                    .ok()
                    .cloned()
            },
        );
        Procfs::new(Self {
            kernel,
            reader: reader.cloned(),
            pid_namespace,
            ipc,
        })
    }
}

impl<H: Host> fmt::Debug for ProcView<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProcView").field(&self.reader).finish()
    }
}
