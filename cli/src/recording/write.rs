//! Writing a whole file.

use std::collections::HashSet;
use std::io::Write;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use flate2::Compression;
use flate2::write::GzEncoder;
use throng_scan::stored::INHERITED;
use throng_scan::{Fields, Pid, Snapshot, Subject, Task, Tid};

use super::{Facts, evidence, header, lineage, members};
use crate::{Failure, json, output};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Plain,
    /// Each batch of lines is a member of its own, so that all cores pack.
    Gzip,
}

impl Packing {
    fn apply(self, text: &mut Vec<u8>) {
        if self == Self::Gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            *text = encoder
                .write_all(text)
                .and_then(|()| encoder.finish())
                .expect("a Vec takes all");
        }
    }
}

/// A task's line, by the indices of its records.
#[derive(Clone, Copy)]
struct Draft {
    pid: Pid,
    tid: Tid,
    parent: Pid,
    record: u32,
    /// For a thread its process, and for a process its leader as a thread.
    kin: Option<u32>,
    /// Among its process's threads.
    place: u32,
}

/// `tasks` has each process followed by its threads.
pub fn write(
    facts: &Facts,
    tasks: &Snapshot,
    file: BorrowedFd<'_>,
    packing: Packing,
) -> Result<(), Failure> {
    let drafts = &mended(drafts(tasks));
    let mut text = Vec::new();
    json::push_line(&mut text, |object| header::put(facts, object));
    packing.apply(&mut text);
    output::write_to(file, &text)?;

    let fields = if facts.has_arguments {
        Fields::all()
    } else {
        Fields::CMDLINE.complement()
    };
    output::write_rows_to(file, drafts.len(), || {
        |batch: Range<usize>, out: &mut Vec<u8>| {
            for family in drafts[batch].chunk_by(|a, b| a.kin == b.kin) {
                let kin = family[0].kin.and_then(|index| tasks.get(index as usize));
                for draft in family {
                    let mut task = tasks
                        .get(draft.record as usize)
                        .expect("drafts are made from the snapshot");
                    task.parent = draft.parent;
                    push_task(&task, kin.as_ref(), draft.place, fields, out);
                }
            }
            packing.apply(out);
        }
    })?;

    text.clear();
    let evidence = evidence::put(facts, &mut text);
    json::push_line(&mut text, |object| {
        _ = object
            .text("type", "end")
            .number("tasks", drafts.len())
            .number("evidence", evidence)
    });
    packing.apply(&mut text);
    output::write_to(file, &text)
}

fn push_task(
    task: &Task<'_>,
    kin: Option<&Task<'_>>,
    place: u32,
    fields: Fields,
    out: &mut Vec<u8>,
) {
    json::push_line(out, |object| {
        object
            .text("type", "task")
            .number("pid", task.pid.0)
            .number("tid", task.tid.0);
        if task.subject == Subject::Thread {
            let own = kin.map_or(fields, |process| {
                (fields - INHERITED) | members::differing(task, process, fields & INHERITED)
            });
            return members::put(task, own, object.number("place", place));
        }
        members::put(task, fields, object);
        if let Some(leader) = kin {
            object.object("own", |own| {
                members::put(
                    leader,
                    members::differing(leader, task, fields - Fields::PARENT),
                    own,
                )
            });
        }
    });
}

fn drafts(tasks: &Snapshot) -> Vec<Draft> {
    let mut drafts: Vec<Draft> = Vec::with_capacity(tasks.len());
    let mut process = None;
    for (task, record) in tasks.iter().zip(0..) {
        let Task {
            pid, tid, parent, ..
        } = task;
        // It ended while it was read.
        if !task.fields.contains(members::REQUIRED) {
            continue;
        }
        let earlier = drafts.last_mut().filter(|last| last.pid == pid);
        let place = earlier.as_ref().map_or(1, |last| last.place + 1);
        process = process.filter(|_| earlier.is_some());
        match (task.subject, earlier) {
            (Subject::Process, _) => {
                process = Some(record);
                drafts.push(Draft {
                    pid,
                    tid,
                    parent,
                    record,
                    kin: None,
                    place: 0,
                });
            }
            (_, Some(leader)) if leader.tid == tid => leader.kin = Some(record),
            _ if tid.0 == pid.0 => {}
            _ => drafts.push(Draft {
                pid,
                tid,
                parent,
                record,
                kin: process,
                place,
            }),
        }
    }
    drafts
}

/// A number that is reused during a scan can be seen twice, or make a process its own ancestor. Processes keep theirs.
fn mended(mut drafts: Vec<Draft>) -> Vec<Draft> {
    let families = || {
        drafts
            .chunk_by(|a, b| a.pid == b.pid)
            .map(|family| (family[0].pid, family[0].parent))
    };
    let mut taken = HashSet::with_capacity(drafts.len());
    taken.extend(families().map(|family| family.0.0));
    let loops: HashSet<_> = lineage::loops(&families().collect::<Vec<_>>())
        .into_iter()
        .collect();
    drafts.retain_mut(|draft| {
        if loops.contains(&draft.pid) {
            draft.parent = Pid(0);
        }
        draft.place == 0 || taken.insert(draft.tid.0)
    });
    drafts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_number_leaves_no_duplicate_and_no_loop() {
        let draft = |(pid, tid, parent)| Draft {
            pid: Pid(pid),
            tid: Tid(tid),
            parent: Pid(parent),
            record: 0,
            kin: None,
            place: u32::from(pid != tid),
        };
        let seen = [(5, 5, 7), (5, 7, 7), (5, 9, 7), (7, 7, 5), (7, 9, 5)];
        let kept: Vec<_> = mended(seen.map(draft).into())
            .iter()
            .map(|d| (d.pid.0, d.tid.0, d.parent.0))
            .collect();
        assert_eq!(kept, [(5, 5, 0), (5, 9, 0), (7, 7, 5)]);
    }
}
