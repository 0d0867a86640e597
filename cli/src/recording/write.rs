//! Writing a whole file.

use std::collections::HashSet;
use std::io::Write;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::Compression;
use flate2::write::GzEncoder;
use throng_scan::stored::INHERITED;
use throng_scan::{Fields, Pid, Snapshot, State, Subject, Task, Tid};

use super::{Facts, evidence, header, lineage, members, source};
use crate::json::Object;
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
    /// For a process, its leader as a thread.
    own: Option<u32>,
    /// What the threads other than the leader inherit from: their process, or if its leader has exited, the first of them.
    model: Option<u32>,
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
    let (record, bytes) = (
        |index: u32| {
            tasks
                .get(index as usize)
                .expect("drafts are made from the snapshot")
        },
        AtomicU64::new(0),
    );
    output::write_rows_to(file, drafts.len(), || {
        |batch: Range<usize>, out: &mut Vec<u8>| {
            for family in drafts[batch].chunk_by(|a, b| a.model == b.model) {
                let model = family[0].model.map(record);
                for draft in family {
                    let mut task = record(draft.record);
                    task.parent = draft.parent;
                    json::push_line(out, |object| {
                        object
                            .text("type", "task")
                            .number("pid", task.pid.0)
                            .number("tid", task.tid.0);
                        match draft.place {
                            0 => put_process(
                                &task,
                                draft.own.map(record),
                                model.as_ref(),
                                fields,
                                object,
                            ),
                            place => put_thread(
                                &task,
                                model.as_ref(),
                                fields,
                                object.number("place", place),
                            ),
                        }
                    });
                }
            }
            bytes.fetch_add(out.len() as u64, Relaxed);
            packing.apply(out);
        }
    })?;
    if bytes.into_inner() > source::MOST_BYTES {
        crate::warn(format_args!(
            "throng will not read this file, since {} (try --no-args)",
            source::too_large()
        ));
    }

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

fn put_thread(task: &Task<'_>, model: Option<&Task<'_>>, fields: Fields, object: &mut Object<'_>) {
    let own = model.map_or(fields, |model| {
        (fields - INHERITED) | members::differing(task, model, fields & INHERITED)
    });
    members::put(task, own, object);
}

fn put_process(
    task: &Task<'_>,
    leader: Option<Task<'_>>,
    model: Option<&Task<'_>>,
    fields: Fields,
    object: &mut Object<'_>,
) {
    members::put(task, fields, object);
    for (key, other, fields) in [
        ("own", leader.as_ref(), fields - Fields::PARENT),
        ("others", model, fields & INHERITED),
    ] {
        if let Some((other, differing)) =
            other.map(|other| (other, members::differing(other, task, fields)))
            && !differing.is_empty()
        {
            object.object(key, |inner| members::put(other, differing, inner));
        }
    }
}

fn drafts(tasks: &Snapshot) -> Vec<Draft> {
    let mut drafts: Vec<Draft> = Vec::with_capacity(tasks.len());
    let mut lacks_model = false;
    for (task, record) in tasks.iter().zip(0..) {
        let Task {
            pid, tid, parent, ..
        } = task;
        // It ended while it was read.
        if !task.fields.contains(members::REQUIRED) {
            continue;
        }
        let draft = Draft {
            pid,
            tid,
            parent,
            record,
            own: None,
            model: None,
            place: 1,
        };
        match (
            task.subject,
            drafts.last_mut().filter(|last| last.pid == pid),
        ) {
            (Subject::Process, _) => {
                lacks_model = task.state == State::ZOMBIE;
                drafts.push(Draft {
                    model: Some(record),
                    place: 0,
                    ..draft
                });
            }
            (_, Some(leader)) if leader.tid == tid => leader.own = Some(record),
            _ if tid.0 == pid.0 => {}
            (_, Some(last)) => {
                if last.place == 0 && lacks_model {
                    last.model = Some(record);
                }
                let (model, place) = (last.model, last.place + 1);
                drafts.push(Draft {
                    model,
                    place,
                    ..draft
                });
            }
            (_, None) => drafts.push(draft),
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
            own: None,
            model: None,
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
