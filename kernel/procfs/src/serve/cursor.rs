//! Where a listing has got to.

/// The offsets of entries that have names, and not numbers, lie below this.
pub const FIRST_NUMBERED: u64 = 1_024;

/// A directory's file offset. It is a number and never a task, so it stays valid whatever exits, and
/// resuming from it costs the same anywhere.
///
/// It serves any listing whose entries have rising numbers that do not change, such as PIDs:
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
    /// Where a directory is when it is opened or rewound.
    pub const START: Self = Self(0);

    /// The least number that is still to be listed.
    pub const fn next_number(self) -> u64 {
        self.0.saturating_sub(FIRST_NUMBERED)
    }

    /// Offers the entry with this number to `take`, with the cursor that follows it. Only if that says that it
    /// had room does the cursor move on. Returns what it said.
    pub fn offer(&mut self, number: u64, take: impl FnOnce(Self) -> bool) -> bool {
        self.offer_at(number.saturating_add(FIRST_NUMBERED), take)
    }

    pub(crate) fn offer_at(&mut self, offset: u64, take: impl FnOnce(Self) -> bool) -> bool {
        let after = Self(offset.saturating_add(1));
        let is_taken = take(after);
        if is_taken {
            *self = after;
        }
        is_taken
    }
}
