//! Checks on the table of fields that catch a half-added field.

use throng_procfs::table::{self, File};
use throng_procfs::{Device, Fields, Pid, State, Subject, Task, TaskInfo, Ticks, Tid};

/// A value other than the type's default, and valid in every file.
trait Sample {
    const SAMPLE: Self;
}

macro_rules! samples {
    ($($type:ty: $sample:expr;)*) => {$(
        impl Sample for $type {
            const SAMPLE: Self = $sample;
        }
    )*};
}

samples! {
    u32: 8;
    i32: 8;
    u64: 8;
    Pid: Pid(8);
    Tid: Tid(8);
    Ticks: Ticks(8);
    Device: Device(8);
    State: State::SLEEPING;
    &[u8]: b"8";
}

impl<T: Sample> Sample for Option<T> {
    const SAMPLE: Self = Some(T::SAMPLE);
}

macro_rules! sample_task {
    ($($field:ident: $($($path:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
        /// A record in which every value that the table lists for `fields` is set.
        fn sample(fields: Fields) -> Task<'static> {
            let mut task = Task::default();
            $(if fields.contains(Fields::$field) {
                $(task.$($path).+ = Sample::SAMPLE;)+
            })*
            task.fields = fields;
            task
        }

        /// Each value's field, and its key if it has one.
        const KEYS: &[(Fields, &[&str])] = &[$($((Fields::$field, &[$($key)?]),)+)*];
    };
}
throng_procfs::for_each_field!(sample_task);

#[test]
fn every_member_of_a_task_is_a_value_of_some_field() {
    let mut task = sample(Fields::all());
    (task.pid, task.tid, task.subject) = (Pid(8), Tid(8), Subject::Thread);
    let text = format!("{task:#?}");
    let is_default = |line: &&str| {
        let value = line.rsplit(' ').next();
        matches!(value, Some("0," | "None," | "[]," | "false,"))
    };
    assert_eq!(text.lines().find(is_default), None, "{text}");
}

#[test]
fn each_parser_reads_back_exactly_the_fields_that_list_its_file() {
    let mut task = sample(Fields::all());
    (task.pid, task.tid) = (Pid(7), Tid(7));
    for file in [File::Stat, File::Statm, File::Status] {
        let (info, mut text) = (TaskInfo::from(task), Vec::new());
        let out = &mut |bytes: &[u8]| text.extend(bytes);
        let mut parsed = Task::default();
        match file {
            File::Stat => {
                info.write_stat(4_096, None, out);
                parsed.parse_stat(&text)
            }
            File::Statm => {
                info.write_statm(4_096, out);
                parsed.parse_statm(&text, 4_096)
            }
            _ => {
                info.write_status(out);
                parsed.parse_status(&text)
            }
        }
        .unwrap();

        let mut expected = sample(file.fields());
        (expected.pid, expected.tid) = (parsed.pid, parsed.tid);
        // `switches` has no line of its own in `status`: it is the sum of two other values.
        expected.switches *= 2;
        assert_eq!(parsed, expected, "{file:?}");
    }
}

#[test]
fn every_saved_value_has_a_key_of_its_own() {
    // Snapshot files use these keys for values that belong to no field.
    let mut seen =
        std::collections::HashSet::from(["type", "pid", "tid", "place", "own", "others"]);
    for &(field, key) in KEYS {
        assert_eq!(
            key.is_empty(),
            table::NEVER_SAVED.contains(field),
            "{field:?}"
        );
        assert!(key.iter().all(|key| seen.insert(key)), "{key:?}");
    }
}
