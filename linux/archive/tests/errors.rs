//! What cannot be saved whole is refused, and what cannot be read says why.

use std::io::ErrorKind;

use throng_archive::{Compression, Interval, Metadata, SnapshotFile};
use throng_scan::{Fields, Pid, Scan, Scope, Snapshot};

fn own(fields: Fields, scope: Scope) -> Snapshot {
    Scan::new(fields)
        .pids([Pid(std::process::id())])
        .scope(scope)
        .run()
        .unwrap()
}

#[test]
fn a_snapshot_that_would_lose_tasks_is_not_written() {
    for tasks in [
        own(Fields::STAT | Fields::CREDENTIALS, Scope::Threads),
        own(Fields::NAME, Scope::ProcessesAndThreads),
    ] {
        let (metadata, mut bytes) = (Metadata::new(tasks.host().clone()), Vec::new());
        let error =
            throng_archive::write(&metadata, &tasks, Compression::None, &mut bytes).unwrap_err();
        assert_eq!((error.kind(), bytes.len()), (ErrorKind::InvalidInput, 0));
    }
}

#[test]
fn a_percentage_that_is_not_a_number_is_left_out() {
    let tasks = own(Fields::STAT | Fields::CREDENTIALS, Scope::Processes);
    let (mut metadata, mut interval, mut bytes) = (
        Metadata::new(tasks.host().clone()),
        Interval::default(),
        Vec::new(),
    );
    interval.percents = [((Pid(1), None), f32::NAN), ((Pid(2), None), 5.0)].into();
    metadata.interval = Some(interval);
    throng_archive::write(&metadata, &tasks, Compression::None, &mut bytes).unwrap();
    let file = SnapshotFile::read("it", &bytes[..]).unwrap();
    assert_eq!(
        file.metadata().interval.as_ref().unwrap().percents,
        [((Pid(2), None), 5.0)].into()
    );
}

#[test]
fn a_missing_file_is_told_from_a_damaged_one() {
    let missing = SnapshotFile::open("/nonexistent/snapshot").unwrap_err();
    assert_eq!(
        (missing.kind(), missing.line()),
        (ErrorKind::NotFound, None)
    );
    let damaged = SnapshotFile::read("it", &b"{"[..]).unwrap_err();
    assert_eq!(
        (damaged.kind(), damaged.line()),
        (ErrorKind::InvalidData, Some(1))
    );
}
