//! Numbers and handles.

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
    /// The number of a process, group or session, in some namespace. As in Linux, 0 stands for one
    /// that has no number there.
    Pid;
    /// The number of a thread, in some namespace, or 0. A leader has its process's number.
    Tid;
    /// Whom a thread is counted against: its real user ID, unique across user namespaces.
    Uid;
}

macro_rules! handles {
    ($($name:ident: $what:literal;)*) => {$(
        #[doc = concat!("Names one ", $what, ", in any namespace, and never another. It is for its own table only.")]
        #[doc = "It holds nothing alive: once stale it gives [`NotFound`](crate::Error::NotFound)."]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) Key);
    )*};
}

handles! {
    ThreadHandle: "thread";
    ProcessHandle: "process";
    GroupHandle: "process group";
    SessionHandle: "session";
    NamespaceHandle: "PID namespace";
}
