//! Whether the executable is statically linked.
//!
//! glibc loads NSS modules and character set converters with dlopen(3). In a static executable they
//! bring in the host's own libc, which can crash the program if it is another version. So the static
//! executable uses neither.
//!
//! `main.rs` says how it was linked, and this library has no `cfg` for that. So both executables are
//! linked from the same compiled crates.

use std::sync::OnceLock;

use super::accounts::Database;

static CURRENT: OnceLock<Linkage> = OnceLock::new();

/// How the executable is linked to the C library.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// It holds the C library's functions for looking up accounts.
    Dynamic(Database),
    Static,
}

impl Linkage {
    /// Records this as the executable's linkage, before any command runs.
    pub fn declare(self) {
        CURRENT.get_or_init(|| self);
    }

    /// `None` in a unit test or a fuzz target, which has no `main.rs`.
    pub fn current() -> Option<Self> {
        CURRENT.get().copied()
    }

    pub fn is_static() -> bool {
        matches!(Self::current(), Some(Self::Static))
    }
}
