//! Read-only views. A view is a reference to the table and one to a record, and is cheap to copy.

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
use crate::{
    GroupHandle, Host, NamespaceHandle, ProcessHandle, SessionHandle, Table, ThreadHandle,
};

macro_rules! views {
    ($($view:ident: $record:ident, $handle:ident;)*) => {$(
        impl<'a, H: Host> $view<'a, H> {
            #[inline(always)]
            pub(crate) fn new(table: &'a Table<H>, record: &'a $record) -> Self {
                Self { table, record }
            }

            /// Its handle, which outlasts this borrow.
            #[inline]
            pub fn handle(self) -> $handle {
                $handle(self.record.header.key())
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
                core::ptr::eq(self.record, other.record)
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
    Thread: ThreadRecord, ThreadHandle;
    Process: ProcessRecord, ProcessHandle;
    Group: GroupRecord, GroupHandle;
    Session: SessionRecord, SessionHandle;
    Namespace: NamespaceRecord, NamespaceHandle;
}
