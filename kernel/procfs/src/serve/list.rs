//! Listing a directory.
//!
//! | Offset | Entry |
//! |---|---|
//! | 0, 1 | `.` and `..` |
//! | From 2 | Those that are built in |
//! | From 64 | The host's, by position |
//! | From 1,024, in the root | Processes, by PID. In the dotted layout, threads by PID and then by place |
//! | From 1,024, in `task` | Threads, by place |

use super::cursor::FIRST_NUMBERED;
use super::node::{What, built_in};
use crate::{
    Cursor, Error, Facts, Layout, Node, Pid, Place, Procfs, Sink, Subject, TaskId, Tasks, Window,
};

const FIRST_BUILT_IN: u64 = 2;
const FIRST_EXTRA: u64 = 64;
const PLACE_BITS: u32 = 40;
/// So that an offset stays below 2^63.
const MOST_DOTTED_PID: u32 = (1 << 23) - 2;

/// One entry of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// What it names. For `..`, that is the directory itself, as only the host's VFS knows a parent.
    pub node: Node,
    /// Where the listing goes on after it: `d_off`.
    pub next: Cursor,
}

type Take<'t> = &'t mut dyn FnMut(Entry<'_>) -> bool;

fn offer_task(cursor: &mut Cursor, number: u64, prefix: &str, node: Node, take: Take) -> bool {
    let mut buffer = [0; 11];
    let mut name = Window::new(0, &mut buffer);
    write!(name, "{prefix}{}", node.task().map_or(0, |task| task.tid.0));
    cursor.offer(number, |next| {
        take(Entry {
            name: name.bytes(),
            node,
            next,
        })
    })
}

impl<V: Tasks + Facts> Procfs<V> {
    /// Offers entries to `take`, from `cursor` on, until it returns false or they end. The cursor moves past
    /// those that were taken. Every entry that exists from a listing's start to its end is given exactly once.
    ///
    /// `take` may run under the view's lock.
    ///
    /// # Errors
    /// [`Error::NotADirectory`], or [`Error::NotFound`] once its task has gone.
    pub fn list(
        &self,
        directory: Node,
        cursor: &mut Cursor,
        mut take: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<(), Error> {
        let place = self.enter(directory)?;
        if self.list_named(directory, place, cursor, &mut take) {
            match (place, directory.task()) {
                (Place::Root, _) if self.layout == Layout::Dotted => {
                    self.list_dotted(cursor, &mut take)
                }
                (Place::Root, _) => {
                    if let Ok(from) = u32::try_from(cursor.next_number()) {
                        self.view.processes(Pid(from), &mut |task| {
                            offer_task(
                                cursor,
                                task.pid.0.into(),
                                "",
                                Node::of(task, Subject::Process),
                                &mut take,
                            )
                        });
                    }
                }
                (Place::Threads, Some(member)) => {
                    self.view
                        .threads(member, cursor.next_number(), &mut |place, task| {
                            offer_task(
                                cursor,
                                place,
                                "",
                                Node::of(task, Subject::Thread),
                                &mut take,
                            )
                        })
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Says whether all were taken.
    fn list_named(&self, directory: Node, place: Place, cursor: &mut Cursor, take: Take) -> bool {
        let own = built_in(place);
        let names = [".", ".."]
            .into_iter()
            .chain(own.iter().map(|&(name, _)| name))
            .map(str::as_bytes);
        for (offset, name) in (0..).zip(names).skip(cursor.0.min(FIRST_EXTRA) as usize) {
            let node = (offset >= FIRST_BUILT_IN)
                .then(|| self.named(directory, place, name))
                .flatten()
                .unwrap_or(directory);
            if !cursor.offer_at(offset, |next| take(Entry { name, node, next })) {
                return false;
            }
        }

        let end = if matches!(place, Place::Root | Place::Threads) {
            FIRST_NUMBERED
        } else {
            i64::MAX as u64
        };
        let mut has_room = true;
        if cursor.0 < end {
            self.view.list_extras(
                place,
                directory.task(),
                cursor.0.saturating_sub(FIRST_EXTRA),
                &mut |position, name, extra| {
                    let (offset, node) = (
                        position.saturating_add(FIRST_EXTRA),
                        directory.child(What::Extra(extra)),
                    );
                    // One that overrides has been listed already.
                    if offset < end && !own.iter().any(|(own, _)| own.as_bytes() == name) {
                        has_room = cursor.offer_at(offset, |next| take(Entry { name, node, next }));
                    }
                    offset < end && has_room
                },
            );
        }
        has_room
    }

    fn list_dotted(&self, cursor: &mut Cursor, take: Take) {
        let (mut from, mut from_place) = (
            (cursor.next_number() >> PLACE_BITS) as u32,
            cursor.next_number() % (1 << PLACE_BITS),
        );
        let mut has_room = true;
        while has_room
            && let Some(leader) = self
                .first_process(Pid(from))
                .filter(|leader| leader.pid.0 <= MOST_DOTTED_PID)
        {
            let base = u64::from(leader.pid.0) << PLACE_BITS;
            self.view.threads(
                leader,
                if leader.pid.0 == from { from_place } else { 0 },
                &mut |place, task| {
                    let (prefix, subject) = if task.is_leader() {
                        ("", Subject::Process)
                    } else {
                        (".", Subject::Thread)
                    };
                    has_room =
                        offer_task(cursor, base + place, prefix, Node::of(task, subject), take);
                    has_room
                },
            );
            (from, from_place) = (leader.pid.0 + 1, 0);
        }
    }

    fn first_process(&self, from: Pid) -> Option<TaskId> {
        let mut first = None;
        self.view
            .processes(from, &mut |task| first.replace(task).is_some());
        first
    }
}
