//! Numeric IDs and handles.

use core::fmt;

use crate::store::Key;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// The ID of a process, group or session in some namespace. As in Linux, 0 means that the
    /// object has no ID in that namespace.
    Pid;
    /// The ID of a thread in some namespace, or 0. A leader's TID is its process's PID.
    Tid;
    /// The user that a thread is charged to: its real user ID, which must be unique across user
    /// namespaces, like Linux's `kuid_t`.
    Uid;
}

macro_rules! handles {
    ($($name:ident: $what:literal;)*) => {$(
        #[doc = concat!("Identifies a ", $what, ". Unlike a PID, a handle is the same in every namespace and is never reused. It is valid only for the table that issued it.")]
        #[doc = "It does not keep the object alive: once the object is removed, lookups give [`NotFound`](crate::Error::NotFound)."]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) Key);

        #[doc(hidden)]
        impl $name {
            /// A number that no other handle of this type has.
            pub fn serial(self) -> u64 {
                self.0.bits()
            }

            /// A small number that is never 0, and that no other existing object of this type has.
            #[inline]
            pub fn index(self) -> u32 {
                self.0.index()
            }
        }
    )*};
}

handles! {
    ThreadHandle: "thread";
    ProcessHandle: "process";
    GroupHandle: "process group";
    SessionHandle: "session";
    NamespaceHandle: "PID namespace";
}
