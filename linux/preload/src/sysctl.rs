//! A namespace's limits, under the names that they have in `/proc/sys/kernel`.

use throng_sysv::ipc::{Kind, Limits};

/// One limit.
pub struct Sysctl {
    /// Its name. The four parts of `kernel.sem` have the lower-case names of their macros.
    pub name: &'static str,
    /// The kind of object that it applies to.
    pub kind: Kind,
    /// What it limits.
    pub meaning: &'static str,
    /// Where it is kept.
    pub field: fn(&mut Limits) -> &mut u64,
}

macro_rules! sysctls {
    ($($name:ident $kind:ident $meaning:literal,)*) => {
        &[$(Sysctl {
            name: stringify!($name),
            kind: Kind::$kind,
            meaning: $meaning,
            field: |limits| &mut limits.$name,
        },)*]
    };
}

impl Sysctl {
    /// Every limit. The first four are the numbers of `kernel.sem`, in order.
    pub const ALL: &[Self] = sysctls![
        semmsl Set "semaphores in a set",
        semmns Set "semaphores in all sets",
        semopm Set "operations in one semop call",
        semmni Set "sets",
        msgmax Queue "bytes in a message",
        msgmnb Queue "bytes in a new queue",
        msgmni Queue "queues",
        shmmax Segment "bytes in a segment",
        shmall Segment "pages in all segments",
        shmmni Segment "segments",
    ];

    /// The limits that a name stands for: four for `sem`, and otherwise one.
    pub fn named(name: &str) -> Option<&'static [Self]> {
        if name == "sem" {
            return Some(&Self::ALL[..4]);
        }
        let found = Self::ALL.iter().find(|sysctl| sysctl.name == name);
        found.map(std::slice::from_ref)
    }

    /// Its value among `limits`.
    pub fn value(&self, mut limits: Limits) -> u64 {
        *(self.field)(&mut limits)
    }
}
