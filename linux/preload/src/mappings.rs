//! The calls that change a segment's mapping without `shmdt`: `mmap`, `munmap`, `mremap` and
//! `madvise`.

use std::ffi::{c_int, c_long};
use std::ops::Range;

use throng_sysv::{Attachments, Member, page_bytes};

use crate::process::{Process, test_attachments};
use crate::thread::Thread;

/// What a system call does to the mappings in a range of pages.
enum Change {
    /// `munmap`, or `mmap` with `MAP_FIXED`, which replaces what was there.
    Unmap(Range<usize>),
    /// `mremap`.
    Remap {
        /// What is unmapped. It is empty under `MREMAP_DONTUNMAP`, and for an old length of 0. Both
        /// make a second mapping of what is at its start.
        old: Range<usize>,
        new_length: usize,
        /// The new address, under `MREMAP_FIXED`.
        target: Option<usize>,
    },
    /// `MADV_DONTFORK` if true, or else `MADV_DOFORK`.
    DontFork(Range<usize>, bool),
}

/// The range of `length` bytes from `start`, with its end rounded up to a page boundary.
fn pages(start: usize, length: usize) -> Range<usize> {
    let end = (start.saturating_add(length)).checked_next_multiple_of(page_bytes());
    start..end.unwrap_or(usize::MAX)
}

impl Change {
    /// Decodes a system call's number and arguments. Returns `None` if it cannot affect a segment.
    fn of(
        number: c_long,
        &[address, length, third, flags, target, _]: &[usize; 6],
    ) -> Option<Self> {
        let has = |flag| flags as c_int & flag != 0;
        match (number, third as c_int) {
            (libc::SYS_mmap, _) if !has(libc::MAP_FIXED) => None,
            (libc::SYS_mmap | libc::SYS_munmap, _) => Some(Self::Unmap(pages(address, length))),
            (libc::SYS_mremap, _) => Some(Self::Remap {
                old: pages(
                    address,
                    if has(libc::MREMAP_DONTUNMAP) {
                        0
                    } else {
                        length
                    },
                ),
                new_length: third,
                target: has(libc::MREMAP_FIXED).then_some(target),
            }),
            (libc::SYS_madvise, advice @ (libc::MADV_DONTFORK | libc::MADV_DOFORK)) => Some(
                Self::DontFork(pages(address, length), advice == libc::MADV_DONTFORK),
            ),
            _ => None,
        }
    }

    fn affects(&self, all: &Attachments) -> bool {
        match self {
            Self::Unmap(range) | Self::DontFork(range, _) => all.overlaps(range.clone()),
            Self::Remap {
                old,
                new_length,
                target,
            } => {
                all.overlaps(pages(old.start, old.len().max(1)))
                    || target.is_some_and(|target| all.overlaps(pages(target, *new_length)))
            }
        }
    }

    /// Updates the attachments, after the system call has returned `result`.
    fn record(self, result: c_long, all: &mut Attachments, member: &mut Member) {
        match self {
            // `madvise` gives `ENOMEM` for a hole in the range, but still changes the rest.
            Self::DontFork(range, dont_fork)
                if result == 0 || result == -c_long::from(libc::ENOMEM) =>
            {
                all.note_dont_fork(member, range, dont_fork)
            }
            Self::DontFork(..) => {}
            _ if (-4_095..0).contains(&result) => {}
            Self::Unmap(range) => all.note_unmapped(member, range),
            Self::Remap {
                old, new_length, ..
            } => {
                // SAFETY: `mremap` has just succeeded with these arguments.
                unsafe { all.note_remapped(member, old, pages(result as usize, new_length)) }
            }
        }
    }
}

/// Whether the system call with this number and these arguments could change a mapping of a segment.
#[unsafe(no_mangle)]
extern "C" fn throng_affects_attachments(number: c_long, arguments: &[usize; 6]) -> bool {
    Change::of(number, arguments).is_some_and(|change| test_attachments(|all| change.affects(all)))
}

/// Makes such a call through `system_call`, and updates the attachments that it affected.
/// `system_call` returns a result or a negated errno, and so does this.
#[unsafe(no_mangle)]
extern "C" fn throng_mapping_call(
    thread: &Thread,
    number: c_long,
    arguments: &[usize; 6],
    system_call: extern "C" fn(c_long, &[usize; 6]) -> c_long,
) -> c_long {
    let mut has_joined = false;
    let result = thread.call(|member| {
        has_joined = true;
        Process::with(thread, |process| {
            process.change_attachments(|all| {
                all.reserve()?;
                let result = system_call(number, arguments);
                if let Some(change) = Change::of(number, arguments) {
                    change.record(result, all, member);
                }
                Ok(result)
            })
        })
    });
    // Make the call even if this thread could not join the namespace.
    match has_joined {
        true => result,
        false => system_call(number, arguments),
    }
}
