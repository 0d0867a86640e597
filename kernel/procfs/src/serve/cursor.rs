//! The position in a directory listing.

/// The offset of the entry with number 0. A task's entry is *numbered*, by its PID or by the
/// sequence number that `Tasks::threads` gives it. *Named* entries, such as `meminfo`, have lower
/// offsets in any directory that lists tasks.
pub const FIRST_NUMBERED: u64 = 1_024;

/// The file offset of an open directory. It is a number, not a reference to a task, so it stays
/// valid when tasks exit. A listing resumes by looking that number up, and not by counting entries
/// from the start.
///
/// It suits any listing whose entries have fixed numbers in ascending order, such as PIDs:
///
/// ```
/// use throng_procfs::Cursor;
///
/// let pids = std::collections::BTreeSet::from([1, 7, 300]);
/// let (mut cursor, mut listed) = (Cursor::START, Vec::new());
/// for room in [2, 2] {
///     let end = listed.len() + room;
///     for &pid in pids.range(cursor.next_number()..) {
///         if !cursor.offer(pid, |_offset_after| listed.len() < end) { break }
///         listed.push(pid);
///     }
/// }
/// assert_eq!(listed, [1, 7, 300]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor(pub u64);

impl Cursor {
    /// The offset of a directory that has just been opened or rewound.
    pub const START: Self = Self(0);

    /// The lowest entry number, such as a PID, that is still to be listed.
    pub const fn next_number(self) -> u64 {
        self.0.saturating_sub(FIRST_NUMBERED)
    }

    /// Offers the entry with this number to the reader. It calls `emit` with the cursor that
    /// follows the entry, for use as `d_off`. Like Linux's `dir_emit`, `emit` returns whether the
    /// entry fitted in the reader's buffer. The cursor advances only if the entry fitted. Returns
    /// what `emit` returned.
    pub fn offer(&mut self, number: u64, emit: impl FnOnce(Self) -> bool) -> bool {
        self.offer_at(number.saturating_add(FIRST_NUMBERED), emit)
    }

    /// As [`offer`](Self::offer), but it takes the entry's directory offset, to which it does not
    /// add `FIRST_NUMBERED`.
    pub(crate) fn offer_at(&mut self, offset: u64, emit: impl FnOnce(Self) -> bool) -> bool {
        let after = Self(offset.saturating_add(1));
        let has_fitted = emit(after);
        if has_fitted {
            *self = after;
        }
        has_fitted
    }
}
