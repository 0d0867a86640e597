//! What the threads of a process whose main thread has exited inherit in a snapshot file.

use std::sync::Arc;
use std::time::Duration;

use throng_archive::{Compression, Metadata, SnapshotFile};
use throng_scan::{Fields, Pid, Scan, Scope, State, Subject, Task, Tid, stored};

/// A thread that is traced stays a zombie until its tracer waits for it.
#[test]
fn threads_inherit_from_the_first_that_is_not_a_zombie() {
    let records = [
        (Subject::Process, 10, State::ZOMBIE, Some(0)),
        (Subject::Thread, 10, State::ZOMBIE, Some(0)),
        (Subject::Thread, 11, State::ZOMBIE, Some(0)),
        (Subject::Thread, 12, State::SLEEPING, Some(7)),
        (Subject::Thread, 13, State::SLEEPING, None),
    ];
    let mut builder = stored::Builder::default();
    for ((subject, tid, state, descriptors), position) in records.into_iter().zip(0..) {
        let mut task = Task::default();
        (task.subject, task.pid, task.tid, task.state) = (subject, Pid(10), Tid(tid), state);
        task.fields = Fields::NAME | Fields::STATE | Fields::PARENT | Fields::CREDENTIALS;
        task.fields.set(Fields::DESCRIPTORS, descriptors.is_some());
        task.descriptors = descriptors.unwrap_or(0);
        builder.push(&task, position);
    }
    let host = stored::host(Duration::from_secs(9), Duration::from_secs(1), None, None).unwrap();
    let list = Arc::new(builder.finish_list(host.clone(), |position| position));
    let scan = Scan::new(Fields::all()).scope(Scope::ProcessesAndThreads);
    let tasks = scan.stored(list).run().unwrap();

    let mut bytes = Vec::new();
    throng_archive::write(&Metadata::new(host), &tasks, Compression::None, &mut bytes).unwrap();
    let saved = SnapshotFile::read("the buffer", &bytes[..])
        .unwrap()
        .snapshot();
    let counts = Vec::from_iter(saved.iter().map(|task| (task.tid.0, task.descriptors)));
    assert_eq!(counts, [(10, 0), (10, 0), (11, 0), (12, 7), (13, 7)]);
}
