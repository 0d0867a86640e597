//! The three parsers, on Linux's text and on damaged copies of it.

use proptest::prelude::*;
use throng_procfs::{Device, Fields, Pid, State, Task, Ticks, Tid};

/// A `stat` file from the end of the name on. Each value after the state equals its position in
/// `proc_pid_stat(5)`, except that `priority` and `nice` are negated, and `vsize`, value 23, is 23
/// KiB in bytes.
const AFTER_NAME: &str = ") D 4 5 6 7 8 9 10 11 12 13 14 15 16 17 -18 -19 20 21 22 23552 24 25 \
                          26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44\n";

const STATUS: &[u8] = b"Name:\tUid: 9\\n\nState:\tt (tracing stop)\nTgid:\t70\nPid:\t71\n\
    PPid:\t1\nUid:\t1\t2\t3\t4\nGid:\t5\t6\t7\t4294967294\nGroups:\t20 30 \nNStgid:\t70\t9\t1\n\
    NSpid:\t71\t10\t2\nVmSize:\t  900 kB\nVmLck:\t 4 kB\nVmRSS:\t 500 kB\nRssFile:\t 100 kB\n\
    RssShmem:\t 8 kB\nVmData:\t 12 kB\nVmStk:\t 16 kB\nVmExe:\t 20 kB\nVmLib:\t 24 kB\n\
    VmSwap:\t 28 kB\nThreads:\t3\nSigPnd:\t0000000000000001\nShdPnd:\t0000000000000002\n\
    SigBlk:\tfffffffffffbfeff\nSigIgn:\t0000000000001000\nSigCgt:\t0000000180000000\n\
    CapInh:\t0000000000000001\nCapPrm:\t000001ffffffffff\nCapEff:\t0000000000000003\n\
    CapBnd:\t0000000000000004\nCapAmb:\t0000000000000005\nNew:\tx\n";

fn stat(name: &[u8]) -> Vec<u8> {
    [b"1 (", name, AFTER_NAME.as_bytes()].concat()
}

#[test]
fn each_stat_value_is_parsed_into_its_member() {
    let text = stat(b"init");
    let mut task = Task::default();
    task.parse_stat(&text).unwrap();

    assert_eq!((task.tid, task.state), (Tid(1), State::UNINTERRUPTIBLE));
    assert_eq!(
        [task.parent, task.process_group, task.session],
        [4, 5, 6].map(Pid)
    );
    assert_eq!(
        (task.terminal, task.foreground_group, task.flags),
        (Device(7), Some(Pid(8)), 9)
    );
    let (own, children) = (task.faults, task.child_faults);
    assert_eq!(
        [own.minor, children.minor, own.major, children.major],
        [10, 11, 12, 13]
    );
    let (own, children) = (task.cpu, task.child_cpu);
    assert_eq!(
        [own.user, own.system, children.user, children.system],
        [14, 15, 16, 17].map(Ticks)
    );
    assert_eq!((task.scheduling.priority, task.scheduling.nice), (-18, -19));
    assert_eq!((task.threads, task.started), (20, Ticks(22)));
    assert_eq!(
        (task.memory.virtual_kib, task.memory.resident_limit_bytes),
        (23, 25)
    );
    let at = task.addresses;
    assert_eq!(
        [
            at.code_start,
            at.code_end,
            at.stack_start,
            at.stack_pointer,
            at.instruction_pointer
        ],
        [26, 27, 28, 29, 30]
    );
    assert_eq!(task.processor, 39);
    assert_eq!(
        (task.scheduling.realtime_priority, task.scheduling.policy),
        (40, 41)
    );
    assert_eq!(task.fields, Fields::STAT);
}

#[test]
fn a_task_being_reaped_has_no_group_session_or_terminal() {
    let text = format!("1 (x{}", AFTER_NAME.replace(" 5 6 7 8 ", " -1 -1 0 -1 "));
    let mut task = Task::default();
    task.parse_stat(text.as_bytes()).unwrap();
    assert_eq!(
        (task.process_group, task.session, task.foreground_group),
        (Pid(0), Pid(0), None)
    );
}

#[test]
fn a_truncated_stat_names_the_missing_value_and_changes_nothing() {
    let mut task = Task::default();
    let error = task.parse_stat(b"1 (init) S 0 1 1").unwrap_err();
    assert_eq!(error.to_string(), "`tty_nr` is missing or malformed");
    assert_eq!(task, Task::default());
}

#[test]
fn statm_pages_become_kib() {
    let mut task = Task::default();
    task.parse_statm(b"30 20 10 5 0 7 0\n", 16384).unwrap();
    let memory = task.memory;
    assert_eq!(
        [memory.virtual_kib, memory.resident_kib, memory.shared_kib],
        [480, 320, 160]
    );
    assert!(task.parse_statm(b"18446744073709551615 1 1", 4096).is_err());
}

#[test]
fn each_status_value_is_parsed_into_its_member() {
    let mut task = Task::default();
    task.parse_status(STATUS).unwrap();

    assert_eq!(
        (task.pid, task.tid, task.parent),
        (Pid(70), Tid(71), Pid(1))
    );
    assert_eq!((task.inner_pid, task.inner_tid), (Pid(1), Tid(2)));
    assert_eq!(
        (task.state, task.threads, task.groups),
        (State::TRACED, 3, &b"20 30"[..])
    );
    let user = task.user;
    assert_eq!(
        [user.real, user.effective, user.saved, user.filesystem],
        [1, 2, 3, 4]
    );
    assert_eq!(task.group.filesystem, u32::MAX - 1);
    let m = task.memory;
    assert_eq!(
        [m.virtual_kib, m.locked_kib, m.resident_kib, m.shared_kib],
        [900, 4, 500, 108]
    );
    assert_eq!(
        [
            m.data_kib,
            m.stack_kib,
            m.text_kib,
            m.library_kib,
            m.swapped_kib
        ],
        [12, 16, 20, 24, 28]
    );
    let s = task.signals;
    assert_eq!(
        [s.pending, s.shared_pending, s.blocked, s.ignored, s.caught],
        [1, 2, 0xffff_ffff_fffb_feff, 0x1000, 0x1_8000_0000]
    );
}

#[test]
fn context_switches_are_read_from_the_end_of_status() {
    let tail = b"voluntary_ctxt_switches:\t150\nnonvoluntary_ctxt_switches:\t7\nLater:\t1\n";
    let text = [STATUS, tail].concat();
    let mut task = Task::default();
    task.parse_status(&text).unwrap();
    let counts = task.context_switches;
    assert_eq!(
        [counts.voluntary, counts.involuntary, task.switches],
        [150, 7, 157]
    );
    assert_eq!(task.fields, Fields::STATUS);
}

#[test]
fn a_status_without_context_switches_lacks_that_field() {
    let mut task = Task::default();
    task.parse_status(STATUS).unwrap();
    assert_eq!(task.fields, Fields::STATUS - Fields::CONTEXT_SWITCHES);
}

#[test]
fn capabilities_are_known_only_if_status_has_them() {
    let sets = |from: &str, to: &str| {
        let text = str::from_utf8(STATUS).unwrap().replace(from, to);
        let mut task = Task::default();
        task.parse_status(text.as_bytes()).unwrap();
        let c = task.capabilities;
        let sets = [
            c.inheritable,
            c.permitted,
            c.effective,
            c.bounding,
            c.ambient,
        ];
        task.fields.contains(Fields::CAPABILITIES).then_some(sets)
    };
    assert_eq!(sets("", ""), Some([1, 0x1ff_ffff_ffff, 3, 4, 5]));
    assert_eq!(sets("CapAmb", "Other"), Some([1, 0x1ff_ffff_ffff, 3, 4, 0]));
    assert_eq!(sets("CapPrm", "Other"), None);
    assert_eq!(sets("0000000000000003", "x"), None);
}

#[test]
fn a_status_without_credentials_is_refused() {
    let error = Task::default().parse_status(b"State:\tS\nTgid:\t1\nPid:\t1\nPPid:\t0\n");
    assert_eq!(
        error.unwrap_err().to_string(),
        "`Uid` is missing or malformed"
    );
}

proptest! {
    #![proptest_config(throng_testkit::seeded!())]

    #[test]
    fn no_name_shifts_the_later_values(
        name in prop::collection::vec(prop::sample::select(&b"() \nR1\xff"[..]), 0..64),
    ) {
        let text = stat(&name);
        let mut task = Task::default();
        task.parse_stat(&text).unwrap();
        prop_assert_eq!((task.name, task.parent, task.scheduling.policy), (&name[..], Pid(4), 41));
    }

    #[test]
    fn damaged_text_fills_the_record_or_leaves_it_alone(
        at: prop::sample::Index, byte: u8, cut: prop::sample::Index, is_stat: bool,
    ) {
        let mut text = if is_stat { stat(b"x") } else { STATUS.to_vec() };
        *at.get_mut(&mut text) = byte;
        text.truncate(cut.index(text.len() * 2));
        let mut task = Task::default();
        match if is_stat { task.parse_stat(&text) } else { task.parse_status(&text) } {
            Ok(()) => prop_assert!(task.fields.contains(Fields::STATE)),
            Err(_) => prop_assert_eq!(task, Task::default()),
        }
    }

    #[test]
    fn device_numbers_survive_encoding(major in 0..1u32 << 12, minor in 0..1u32 << 20) {
        let device = Device::new(major, minor);
        prop_assert_eq!((device.major(), device.minor()), (major, minor));
    }
}
