//! The library, as a program would use it.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use throng_scan::table::File;
use throng_scan::{Error, Fields, Pid, Reader, Scan, Scope, Subject, Task};
use throng_testkit::{Need, SleepingShell, require};

/// A scan of only this shell, through `/proc`.
fn scan_of(shell: &SleepingShell, fields: Fields) -> Scan {
    Scan::new(fields)
        .pids([Pid(shell.pid())])
        .reader(Reader::Proc)
}

#[test]
fn a_record_holds_what_was_asked_for_and_reads_no_other_file() {
    let sleeper = SleepingShell::start();
    let snapshot = scan_of(&sleeper, Fields::PARENT | Fields::CMDLINE | Fields::ENVIRON)
        .run()
        .unwrap();
    let task = snapshot.get(0).unwrap();
    assert_eq!((snapshot.len(), task.subject), (1, Subject::Process));
    assert_eq!(task.parent, Pid(std::process::id()));
    let cmdline = SleepingShell::COMMAND_LINE.join("\0") + "\0";
    assert_eq!(
        (task.cmdline, task.environ),
        (cmdline.as_bytes(), &b"MARK=1\0"[..])
    );
    assert!(
        !task
            .fields
            .intersects(Fields::CGROUP | Fields::SIGNALS | Fields::RESIDENT)
    );
}

#[test]
fn both_readers_give_the_same_record() {
    require!(Need::Bpf);
    let sleeper = SleepingShell::start();
    let fields = Fields::all() - AFFECTED_BY_OTHERS;
    for scope in [
        Scope::Processes,
        Scope::Threads,
        Scope::ProcessesAndOtherThreads,
    ] {
        let [by_bpf, by_proc] = [Reader::Bpf, Reader::Proc].map(|reader| {
            scan_of(&sleeper, fields)
                .scope(scope)
                .reader(reader)
                .run()
                .unwrap()
        });
        assert_eq!(
            (by_bpf.reader(), by_proc.reader()),
            (Reader::Bpf, Reader::Proc)
        );
        assert_eq!(by_bpf.get(0).unwrap(), by_proc.get(0).unwrap(), "{scope:?}");
    }
}

/// A record with only the values that belong to `field`.
fn only<'a>(field: Fields, task: &Task<'a>) -> Task<'a> {
    let mut part = Task::default();
    macro_rules! copy {
        ($($name:ident: $($($path:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {$(
            if field == Fields::$name {
                $(part.$($path).+ = task.$($path).+;)+
            }
        )*};
    }
    throng_scan::for_each_field!(copy);
    part.fields = task.fields & field;
    part
}

/// The fields that other processes' activity changes, and so may differ between two scans.
const AFFECTED_BY_OTHERS: Fields = Fields::PROPORTIONAL
    .union(Fields::PROPORTIONAL_PARTS)
    .union(Fields::OOM);

/// Checks that a scan for one field gives the same values as a scan of `/proc` for all fields.
fn assert_each_field_alone_is_as_among_all(reader: Reader) {
    let sleeper = SleepingShell::start();
    let all = scan_of(&sleeper, Fields::all()).run().unwrap();
    for field in Fields::all() - AFFECTED_BY_OTHERS {
        let alone = scan_of(&sleeper, field).reader(reader).run().unwrap();
        let [alone, all] = [&alone, &all].map(|snapshot| only(field, &snapshot.get(0).unwrap()));
        assert_eq!(alone, all, "{field:?}");
    }
}

#[test]
fn proc_gives_a_field_alone_as_it_does_among_all() {
    assert_each_field_alone_is_as_among_all(Reader::Proc);
}

#[test]
fn bpf_gives_a_field_alone_as_proc_does_among_all() {
    require!(Need::Bpf);
    assert_each_field_alone_is_as_among_all(Reader::Bpf);
}

#[test]
fn every_field_is_read_if_its_file_can_be() {
    let sleeper = SleepingShell::start();
    let snapshot = scan_of(&sleeper, Fields::all()).run().unwrap();
    for file in File::ALL {
        let path = Path::new("/proc").join(format!("{}/{}", sleeper.pid(), file.name()));
        if path.is_dir() || fs::read(&path).is_ok() {
            let missing = file.fields() - snapshot.get(0).unwrap().fields;
            assert_eq!(missing, Fields::empty(), "{path:?}");
        }
    }
}

/// The voluntary and involuntary context switches in the `status` file of a directory.
fn switches_in(directory: &str) -> [u64; 2] {
    let status = fs::read_to_string(format!("{directory}/status")).unwrap();
    ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|key| {
        let value = status.lines().find_map(|line| line.strip_prefix(key));
        value.unwrap().trim().parse().unwrap()
    })
}

/// Scans this process, in which one thread has slept far more often than the leader. The counts
/// only grow, so each must lie between those that `status` shows before and after the scan.
fn assert_context_switches_match_status(reader: Reader) {
    const SLEEPS: u64 = 300;
    let (ready, is_ready) = mpsc::channel();
    let (_finish, is_finished) = mpsc::channel::<()>();
    thread::spawn(move || {
        (0..SLEEPS).for_each(|_| thread::sleep(Duration::from_millis(1)));
        ready.send(rustix::thread::gettid()).unwrap();
        _ = is_finished.recv();
    });
    let tid = is_ready.recv().unwrap().as_raw_nonzero().get() as u32;
    let pid = std::process::id();
    let records = [
        (Subject::Process, pid, format!("/proc/{pid}")),
        (Subject::Thread, pid, format!("/proc/{pid}/task/{pid}")),
        (Subject::Thread, tid, format!("/proc/{pid}/task/{tid}")),
    ];
    let read_files = || records.each_ref().map(|record| switches_in(&record.2));

    let before = read_files();
    let scan = Scan::new(Fields::CONTEXT_SWITCHES).pids([Pid(pid)]);
    let snapshot = scan
        .scope(Scope::ProcessesAndThreads)
        .reader(reader)
        .run()
        .unwrap();
    let after = read_files();

    assert!(before[2][0] > SLEEPS / 2, "{before:?}");
    for (((subject, tid, path), before), after) in records.iter().zip(before).zip(after) {
        let is_it = |task: &Task<'_>| (task.subject, task.tid.0) == (*subject, *tid);
        let task = snapshot.iter().find(is_it).unwrap();
        let counts = task.context_switches;
        assert!(
            task.fields.contains(Fields::CONTEXT_SWITCHES)
                && (before[0]..=after[0]).contains(&counts.voluntary)
                && (before[1]..=after[1]).contains(&counts.involuntary),
            "{path}: {before:?}, {counts:?}, {after:?}"
        );
    }
}

#[test]
fn proc_gives_each_threads_own_context_switches() {
    assert_context_switches_match_status(Reader::Proc);
}

#[test]
fn bpf_gives_each_threads_own_context_switches() {
    require!(Need::Bpf);
    assert_context_switches_match_status(Reader::Bpf);
}

#[test]
fn a_filter_sees_the_fields_it_needs() {
    let sleeper = SleepingShell::start();
    let scan = Scan::new(Fields::NAME).reader(Reader::Proc);
    let snapshot = scan
        .run_where(Fields::PARENT, |task| task.parent.0 == std::process::id())
        .unwrap();
    assert!(
        snapshot
            .iter()
            .any(|task| task.pid.0 == sleeper.pid() && task.name == b"sh")
    );
    assert!(
        snapshot
            .iter()
            .all(|task| task.parent.0 == std::process::id())
    );
}

#[test]
fn a_directory_that_is_not_a_procfs_or_is_damaged_is_an_error_that_names_it() {
    let directory = tempfile::tempdir().unwrap();
    let error_message = || {
        let error = Scan::new(Fields::STAT)
            .reader(Reader::Proc)
            .proc_dir(directory.path())
            .run();
        assert!(matches!(error, Err(Error::Read { .. })), "{error:?}");
        error.unwrap_err().to_string()
    };
    assert!(error_message().ends_with("is a procfs mounted there?"));

    fs::create_dir(directory.path().join("7")).unwrap();
    fs::write(directory.path().join("7/stat"), "7 (cut) S 1 7").unwrap();
    assert!(error_message().ends_with("7/stat\": `session` is missing or malformed"));
}
