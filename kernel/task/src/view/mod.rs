//! Read-only views. A view is a reference to the table and an index, and is cheap to copy.

mod group;
mod namespace;
mod process;
mod thread;

use core::fmt;

pub use group::{Group, Session};
pub use namespace::Namespace;
pub use process::Process;
pub use thread::{Thread, ThreadState};

use crate::records::{GroupRecord, NamespaceRecord, ProcessRecord, SessionRecord, ThreadRecord};
use crate::store::Ix;
use crate::{
    GroupHandle, Host, NamespaceHandle, ProcessHandle, SessionHandle, Table, ThreadHandle,
};

macro_rules! views {
    ($($view:ident: $record:ident in $arena:ident, $handle:ident;)*) => {$(
        impl<'a, H: Host> $view<'a, H> {
            #[inline]
            pub(crate) fn new(table: &'a Table<H>, index: Ix<$record>) -> Self {
                Self { table, index }
            }

            #[inline]
            fn record(self) -> &'a $record {
                &self.table.$arena[self.index]
            }

            /// Its handle, which outlasts this borrow.
            #[inline]
            pub fn handle(self) -> $handle {
                $handle(self.table.$arena.key(self.index))
            }
        }

        impl<H: Host> Clone for $view<'_, H> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<H: Host> Copy for $view<'_, H> {}

        impl<H: Host> PartialEq for $view<'_, H> {
            fn eq(&self, other: &Self) -> bool {
                core::ptr::eq(self.table, other.table) && self.index == other.index
            }
        }

        impl<H: Host> Eq for $view<'_, H> {}

        impl<H: Host> fmt::Debug for $view<'_, H> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:?})", stringify!($view), self.handle().0)
            }
        }
    )*};
}

views! {
    Thread: ThreadRecord in threads, ThreadHandle;
    Process: ProcessRecord in processes, ProcessHandle;
    Group: GroupRecord in groups, GroupHandle;
    Session: SessionRecord in sessions, SessionHandle;
    Namespace: NamespaceRecord in namespaces, NamespaceHandle;
}
