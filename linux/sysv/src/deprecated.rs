//! Names from release 0.1.0 that have since changed.

use throng_ipc::{Id, Ipc, Kind};

use crate::{Member, Process, SharedStore};

impl<'n> Member<'n> {
    /// The former name of [`ipc_after_reaping`](Self::ipc_after_reaping).
    #[deprecated(note = "renamed to `ipc_after_reaping`")]
    pub fn settled(&mut self, kind: Kind, id: Id) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        self.ipc_after_reaping(kind, id)
    }

    /// The former name of [`reap_dead`](Self::reap_dead).
    #[deprecated(note = "renamed to `reap_dead`")]
    pub fn bury_the_dead(&mut self) -> usize {
        self.reap_dead()
    }
}
