//! Listing a directory.
//!
//! | Offset | Entry |
//! |---|---|
//! | 0, 1 | `.` and `..` |
//! | From 2 | Built-in entries |
//! | From 64 | Extras, by the position that `SystemInfo::list_extras` gives each |
//! | From 1,024, in the root | Processes, by PID. In [`Layout::Dotted`], threads by PID and then by sequence number |
//! | From 1,024, in `fd` and `ns` | Links, by descriptor or in Linux's order |
//! | From 1,024, in `task` | Threads, by the sequence number that `Tasks::threads` gives each |

use super::cursor::FIRST_NUMBERED;
use super::node::{NodeType, built_in};
use crate::{
    Cursor, Directory, Error, Layout, Node, Pid, Procfs, RangeSink, Sink, Subject, SystemInfo,
    TaskId, Tasks,
};

const FIRST_BUILT_IN: u64 = 2;
const FIRST_EXTRA: u64 = 64;
/// In the root of [`Layout::Dotted`], an entry's number has the thread's sequence number in this
/// many low bits, and the PID above them.
const SEQUENCE_BITS: u32 = 40;
/// The highest PID that the root lists in [`Layout::Dotted`]. It keeps offsets below 2^63.
const MAX_DOTTED_PID: u32 = (1 << 23) - 2;

/// One entry of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// The node that it names. For `..` this is the directory itself, because only the host's VFS
    /// knows the parent.
    pub node: Node,
    /// The offset at which the listing continues after this entry: `d_off`.
    pub next: Cursor,
}

/// Receives an entry, and returns whether it fitted in the reader's buffer.
type Emit<'t> = &'t mut dyn FnMut(Entry<'_>) -> bool;

/// Offers the directory of a task as the entry with this `number`. Its name is `prefix` followed by
/// the TID.
fn offer_task(cursor: &mut Cursor, number: u64, prefix: &str, node: Node, emit: Emit) -> bool {
    let mut buffer = [0; 11];
    let mut name = RangeSink::new(0, &mut buffer);
    write!(name, "{prefix}{}", node.task().map_or(0, |task| task.tid.0));
    cursor.offer(number, |next| {
        emit(Entry {
            name: name.bytes(),
            node,
            next,
        })
    })
}

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// Lists a directory, as `iterate_shared` does. It passes entries to `emit`, from `cursor` on,
    /// until `emit` returns false or there are no more. The cursor moves past each entry that was
    /// accepted. An entry that exists from the start of a listing to its end is listed exactly
    /// once.
    ///
    /// `emit` is called from within the view's methods, so it runs under any lock that they hold.
    ///
    /// # Errors
    /// [`Error::NotADirectory`], or [`Error::NotFound`] if the directory's task no longer exists.
    pub fn list(
        &self,
        directory: Node,
        cursor: &mut Cursor,
        mut emit: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<(), Error> {
        let which = self.directory_of(directory)?;
        if self.list_named(directory, which, cursor, &mut emit) {
            match (which, directory.task()) {
                (Directory::Root, _) if self.layout == Layout::Dotted => {
                    self.list_dotted(cursor, &mut emit)
                }
                (Directory::Root, _) => {
                    if let Ok(from) = u32::try_from(cursor.next_number()) {
                        self.view.processes(Pid(from), &mut |task| {
                            offer_task(
                                cursor,
                                task.pid.0.into(),
                                "",
                                Node::task_directory(task, Subject::Process),
                                &mut emit,
                            )
                        });
                    }
                }
                (Directory::Threads, Some(member)) => {
                    self.view
                        .threads(member, cursor.next_number(), &mut |sequence, task| {
                            offer_task(
                                cursor,
                                sequence,
                                "",
                                Node::task_directory(task, Subject::Thread),
                                &mut emit,
                            )
                        })
                }
                (Directory::Descriptors | Directory::Namespaces, Some(task)) => {
                    self.list_links(directory, task, cursor, &mut emit)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Lists the entries that have names rather than numbers. Returns whether `emit` accepted them
    /// all.
    fn list_named(
        &self,
        directory: Node,
        which: Directory,
        cursor: &mut Cursor,
        emit: Emit,
    ) -> bool {
        let built_ins = built_in(which);
        let names = [".", ".."]
            .into_iter()
            .chain(built_ins.iter().map(|&(name, _)| name))
            .map(str::as_bytes);
        for (offset, name) in (0..).zip(names).skip(cursor.0.min(FIRST_EXTRA) as usize) {
            if offset >= FIRST_BUILT_IN && self.find_built_in(which, name).is_none() {
                continue;
            }
            let node = (offset >= FIRST_BUILT_IN)
                .then(|| self.find_named(directory, which, name))
                .flatten()
                .unwrap_or(directory);
            if !cursor.offer_at(offset, |next| emit(Entry { name, node, next })) {
                return false;
            }
        }

        if matches!(which, Directory::Descriptors | Directory::Namespaces) {
            return true;
        }
        // In a directory that lists tasks, the extras must end where the tasks' offsets begin.
        let end = if matches!(which, Directory::Root | Directory::Threads) {
            FIRST_NUMBERED
        } else {
            i64::MAX as u64
        };
        let mut has_room = true;
        if cursor.0 < end {
            self.view.list_extras(
                which,
                directory.task(),
                cursor.0.saturating_sub(FIRST_EXTRA),
                &mut |position, name, extra| {
                    let (offset, node) = (
                        position.saturating_add(FIRST_EXTRA),
                        directory.child(NodeType::Extra(extra)),
                    );
                    // Skip an extra with the name of a built-in entry: that name has been listed
                    // already.
                    if offset < end && self.find_built_in(which, name).is_none() {
                        has_room = cursor.offer_at(offset, |next| emit(Entry { name, node, next }));
                    }
                    offset < end && has_room
                },
            );
        }
        has_room
    }

    /// Lists every process in the root, each followed by its other threads as `.TID`.
    fn list_dotted(&self, cursor: &mut Cursor, emit: Emit) {
        let (mut from, mut from_sequence) = (
            (cursor.next_number() >> SEQUENCE_BITS) as u32,
            cursor.next_number() % (1 << SEQUENCE_BITS),
        );
        let mut has_room = true;
        while has_room
            && let Some(leader) = self
                .first_process(Pid(from))
                .filter(|leader| leader.pid.0 <= MAX_DOTTED_PID)
        {
            let base = u64::from(leader.pid.0) << SEQUENCE_BITS;
            self.view.threads(
                leader,
                if leader.pid.0 == from {
                    from_sequence
                } else {
                    0
                },
                &mut |sequence, task| {
                    let (prefix, subject) = if task.is_leader() {
                        ("", Subject::Process)
                    } else {
                        (".", Subject::Thread)
                    };
                    has_room = offer_task(
                        cursor,
                        base + sequence,
                        prefix,
                        Node::task_directory(task, subject),
                        emit,
                    );
                    has_room
                },
            );
            (from, from_sequence) = (leader.pid.0 + 1, 0);
        }
    }

    /// The leader with the lowest PID that is at least `from`.
    fn first_process(&self, from: Pid) -> Option<TaskId> {
        let mut first = None;
        // `replace` returns `None` for the first task, so the closure returns false and the view
        // visits no other.
        self.view
            .processes(from, &mut |task| first.replace(task).is_some());
        first
    }
}
