//! Context switches in snapshot files. The first release did not save them.

use std::sync::mpsc;
use std::thread;

use throng_archive::{Compression, Metadata, SnapshotFile};
use throng_scan::table::SAVED_ALWAYS;
use throng_scan::{ContextSwitches, Fields, Pid, Scan, Scope, Snapshot};

/// Scans this process while it has a second thread. Returns the snapshot, and a copy that has been
/// written to a file and read back.
fn live_and_saved(fields: Fields) -> [Snapshot; 2] {
    let (_finish, is_finished) = mpsc::channel::<()>();
    thread::spawn(move || is_finished.recv());
    let scan = Scan::new(fields).pids([Pid(std::process::id())]);
    let live = scan.scope(Scope::ProcessesAndThreads).run().unwrap();

    let (metadata, mut bytes) = (Metadata::new(live.host().clone()), Vec::new());
    throng_archive::write(&metadata, &live, Compression::None, &mut bytes).unwrap();
    let saved = SnapshotFile::read("the buffer", &bytes[..]).unwrap();
    [live, saved.snapshot()]
}

#[test]
fn a_file_keeps_each_threads_context_switches() {
    let [live, saved] = live_and_saved(SAVED_ALWAYS).map(|snapshot| {
        let with_field = snapshot
            .iter()
            .filter(|task| task.fields.contains(Fields::CONTEXT_SWITCHES));
        with_field
            .map(|task| (task.subject, task.tid, task.context_switches))
            .collect::<Vec<_>>()
    });
    assert!(live.len() >= 3, "{live:?}");
    assert!(
        live.iter()
            .any(|(.., counts)| *counts != ContextSwitches::default())
    );
    assert_eq!(saved, live);
}

#[test]
fn a_file_without_context_switches_opens_and_lacks_the_field() {
    let [_, saved] = live_and_saved(SAVED_ALWAYS - Fields::CONTEXT_SWITCHES);
    assert!(saved.len() >= 3);
    for task in saved.iter() {
        assert!(!task.fields.contains(Fields::CONTEXT_SWITCHES));
        assert_eq!(task.context_switches, ContextSwitches::default());
    }
}
