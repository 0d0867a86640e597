//! Writing a whole file.

use std::collections::HashSet;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use flate2::write::GzEncoder;
use throng_scan::stored::INHERITED;
use throng_scan::{Fields, Pid, Snapshot, State, Subject, Task, Tid, batches};

use crate::json::{self, Object};
use crate::{Metadata, cycles, header, host_lines, limit_lines, members};

/// The size of the largest file that can be read, before any compression.
pub const MAX_FILE_BYTES: u64 = 2 << 30;

/// How a file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Plain JSON Lines.
    None,
    /// gzip. Lines are formatted in batches, on several threads. Each batch is compressed
    /// separately, as one member of a multi-member gzip file, so that several cores can compress.
    Gzip,
}

impl Compression {
    fn apply(self, text: &mut Vec<u8>) {
        if self == Self::Gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            *text = encoder
                .write_all(text)
                .and_then(|()| encoder.finish())
                .expect("writing to a Vec cannot fail");
        }
    }
}

/// What will go on a task's line. Each record is given by its index in the snapshot.
#[derive(Clone, Copy)]
struct LinePlan {
    pid: Pid,
    tid: Tid,
    parent: Pid,
    /// The record that the line describes. For a main thread, it is that of the whole process.
    record: u32,
    /// For a process of several threads, the record of its main thread. Its values that differ from
    /// the process's go under the key `own`.
    own: Option<u32>,
    /// The record that supplies defaults for the threads other than the main one. The [`INHERITED`]
    /// fields, such as the command line, are those that a thread normally shares with its process.
    /// A thread's line leaves out each of them that has the same value as in this record. This
    /// record is the process's or, if the main thread is a zombie and so has no command line or
    /// memory, the first living thread's. Where this record differs from the process's, its values
    /// go under the key `others`.
    thread_defaults: Option<u32>,
    /// The thread's index in the order in which the scan listed its process's threads. The main
    /// thread's is 0. It goes under the key `place`.
    thread_index: u32,
}

/// Writes a snapshot file to `out`, and returns its size before compression. A file that is larger
/// than [`MAX_FILE_BYTES`] is written whole, but cannot be read back.
///
/// To save every thread, scan with [`Scope::ProcessesAndThreads`](throng_scan::Scope). A
/// record is left out unless it has the fields `NAME`, `STATE`, `PARENT` and `CREDENTIALS`: a task
/// that exits during the scan can lack them. Environments are never written.
///
/// # Errors
/// Returns any error from `out`. Returns [`io::ErrorKind::InvalidInput`], before anything is
/// written, if there are records but none has those four fields, or if the scan had
/// `Scope::Threads`, and so has no records of processes.
pub fn write(
    metadata: &Metadata,
    tasks: &Snapshot,
    compression: Compression,
    out: impl Write + Send,
) -> io::Result<u64> {
    let has_processes =
        (0..tasks.len()).any(|index| tasks.subject(index) == Some(Subject::Process));
    if !has_processes && tasks.iter().any(|task| task.tid.0 == task.pid.0) {
        let cause =
            "the snapshot has threads but no processes (scan with Scope::ProcessesAndThreads)";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    let plans = &without_conflicts(plans(tasks));
    if plans.is_empty() && !tasks.is_empty() {
        let cause = "no task has a name, a state, a parent and credentials";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    let (out, bytes) = (Mutex::new(out), AtomicU64::new(0));
    let lock = || out.lock().unwrap_or_else(PoisonError::into_inner);
    let finish_batch = |text: &mut Vec<u8>| {
        bytes.fetch_add(text.len() as u64, Relaxed);
        compression.apply(text);
    };

    let mut text = Vec::new();
    json::push_line(&mut text, |object| header::encode(metadata, object));
    finish_batch(&mut text);
    lock().write_all(&text)?;

    let fields = if metadata.has_arguments {
        Fields::all()
    } else {
        Fields::CMDLINE.complement()
    };
    let record = |index: u32| {
        tasks
            .get(index as usize)
            .expect("plans are made from the snapshot")
    };
    // `write_rows` calls this once on each worker thread. The closure that it returns formats one
    // batch of task lines, which `write_rows` calls rows.
    let formatter = || {
        |batch: Range<usize>, out: &mut Vec<u8>| {
            for process in plans[batch].chunk_by(|a, b| a.thread_defaults == b.thread_defaults) {
                let thread_defaults = process[0].thread_defaults.map(record);
                for plan in process {
                    let mut task = record(plan.record);
                    task.parent = plan.parent;
                    json::push_line(out, |object| {
                        object
                            .text("type", "task")
                            .number("pid", task.pid.0)
                            .number("tid", task.tid.0);
                        match plan.thread_index {
                            0 => encode_process(
                                &task,
                                plan.own.map(record),
                                thread_defaults.as_ref(),
                                fields,
                                object,
                            ),
                            thread_index => encode_thread(
                                &task,
                                thread_defaults.as_ref(),
                                fields,
                                object.number("place", thread_index),
                            ),
                        }
                    });
                }
            }
            finish_batch(out);
        }
    };
    batches::write_rows(plans.len(), formatter, |text| lock().write_all(text))?;

    text.clear();
    limit_lines::encode(metadata, &mut text);
    let host_lines = host_lines::encode(metadata, &mut text);
    json::push_line(&mut text, |object| {
        _ = object
            .text("type", "end")
            .number("tasks", plans.len())
            .number("evidence", host_lines)
    });
    finish_batch(&mut text);
    lock().write_all(&text)?;
    lock().flush()?;
    Ok(bytes.into_inner())
}

/// Writes the line of a thread other than the main one, without the [`INHERITED`] fields that have
/// the same value in `thread_defaults`.
fn encode_thread(
    task: &Task<'_>,
    thread_defaults: Option<&Task<'_>>,
    fields: Fields,
    object: &mut Object<'_>,
) {
    let written = thread_defaults.map_or(fields, |thread_defaults| {
        (fields - INHERITED) | members::differing(task, thread_defaults, fields & INHERITED)
    });
    members::encode(task, written, object);
}

/// Writes the line that a process shares with its main thread, whose record is `leader`.
fn encode_process(
    task: &Task<'_>,
    leader: Option<Task<'_>>,
    thread_defaults: Option<&Task<'_>>,
    fields: Fields,
    object: &mut Object<'_>,
) {
    members::encode(task, fields, object);
    for (key, other, fields) in [
        // `without_conflicts` may have changed the parent, and `own` must not restore it.
        ("own", leader.as_ref(), fields - Fields::PARENT),
        ("others", thread_defaults, fields & INHERITED),
    ] {
        if let Some((other, differing)) =
            other.map(|other| (other, members::differing(other, task, fields)))
            && !differing.is_empty()
        {
            object.object(key, |inner| members::encode(other, differing, inner));
        }
    }
}

/// Decides which records go on each task's line.
fn plans(tasks: &Snapshot) -> Vec<LinePlan> {
    let mut plans: Vec<LinePlan> = Vec::with_capacity(tasks.len());
    let mut zombie_leader = None;
    for (task, record) in tasks.iter_with(members::REQUIRED).zip(0..) {
        let Task {
            pid, tid, parent, ..
        } = task;
        // The task exited during the scan.
        if !task.fields.contains(members::REQUIRED) {
            continue;
        }
        let plan = LinePlan {
            pid,
            tid,
            parent,
            record,
            own: None,
            thread_defaults: None,
            thread_index: 1,
        };
        match (
            task.subject,
            plans.last_mut().filter(|last| last.pid == pid),
        ) {
            (Subject::Process, _) => {
                zombie_leader = (task.state == State::ZOMBIE).then_some(pid);
                plans.push(LinePlan {
                    thread_defaults: Some(record),
                    thread_index: 0,
                    ..plan
                });
            }
            // The main thread's record shares its process's line.
            (_, Some(leader)) if leader.tid == tid => leader.own = Some(record),
            // A main thread whose process's record was left out is left out too.
            _ if tid.0 == pid.0 => {}
            // Any other thread gets the next index in its process.
            (_, Some(last)) => {
                let (thread_defaults, thread_index) = (last.thread_defaults, last.thread_index + 1);
                plans.push(LinePlan {
                    thread_defaults,
                    thread_index,
                    ..plan
                });
                if task.state != State::ZOMBIE && zombie_leader.take() == Some(pid) {
                    for plan in plans.iter_mut().rev().take_while(|plan| plan.pid == pid) {
                        plan.thread_defaults = Some(record);
                    }
                }
            }
            // The first thread of a process that has no record of its own.
            (_, None) => plans.push(plan),
        }
    }
    plans
}

/// Fixes two conflicts that would make a reader reject the file. An ID that is reused during a scan
/// can be seen twice: then a process is kept rather than a thread, and the first of two threads
/// rather than the second. A reused ID can also make a process its own ancestor: then one process
/// of the cycle gets the parent 0.
fn without_conflicts(mut plans: Vec<LinePlan>) -> Vec<LinePlan> {
    let processes = || {
        plans
            .chunk_by(|a, b| a.pid == b.pid)
            .map(|process| (process[0].pid, process[0].parent))
    };
    let mut seen_ids = HashSet::with_capacity(plans.len());
    seen_ids.extend(processes().map(|process| process.0.0));
    let in_cycles: HashSet<_> = cycles::find(&processes().collect::<Vec<_>>())
        .into_iter()
        .collect();
    plans.retain_mut(|plan| {
        if in_cycles.contains(&plan.pid) {
            plan.parent = Pid(0);
        }
        plan.thread_index == 0 || seen_ids.insert(plan.tid.0)
    });
    plans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_id_leaves_no_duplicate_and_no_cycle() {
        let plan = |(pid, tid, parent)| LinePlan {
            pid: Pid(pid),
            tid: Tid(tid),
            parent: Pid(parent),
            record: 0,
            own: None,
            thread_defaults: None,
            thread_index: u32::from(pid != tid),
        };
        let seen = [(5, 5, 7), (5, 7, 7), (5, 9, 7), (7, 7, 5), (7, 9, 5)];
        let kept: Vec<_> = without_conflicts(seen.map(plan).into())
            .iter()
            .map(|d| (d.pid.0, d.tid.0, d.parent.0))
            .collect();
        assert_eq!(kept, [(5, 5, 0), (5, 9, 0), (7, 7, 5)]);
    }
}
