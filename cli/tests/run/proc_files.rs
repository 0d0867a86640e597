//! Inside a run, `/proc/sysvipc` and `/proc/sys/kernel` show the namespace, and so the system's
//! `ipcs` and `lsipc` do.

use std::time::{SystemTime, UNIX_EPOCH};

use throng_testkit::{Namespace, Need, require};

use crate::limits::{in_a_run, on_the_kernel};
use crate::test_dir::{TestDir, succeed, with_private_kernel_ipc};

/// A different value for each limit.
const LIMITS: [&str; 7] = [
    "sem=250 32001 100 128",
    "msgmax=12345",
    "msgmnb=23456",
    "msgmni=77",
    "shmmax=68719476736",
    "shmall=4294967296",
    "shmmni=99",
];

fn now() -> u64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap().as_secs()
}

/// Runs `script` beside the same objects in a run and on the kernel, and checks that it prints the
/// same words, apart from PIDs, ids and times. Returns both outputs, without their lines of ids.
fn assert_same_words(script: &str) -> [String; 2] {
    let began = now();
    // In this zone it is noon, so the date does not change.
    let zone = format!("NOON{}", (began / 3600 % 24) as i64 - 12);
    // PIDs there are short enough for their columns.
    let outputs = Namespace::run(|_| {
        [in_a_run, on_the_kernel].map(|start| {
            let dir = TestDir::new();
            let mut command = start(&dir, &LIMITS, &["run_beside_objects", script]);
            succeed(command.env("TZ", &zone).env("LC_ALL", "C"))
        })
    });
    let [ours, theirs] = (outputs.each_ref()).map(|output| output.split_once('\n').unwrap());
    let same_objects: Vec<_> = ours.0.split(' ').zip(theirs.0.split(' ')).collect();
    let is_time = |word: &str| {
        let is_clock = word.contains(':') && word.bytes().all(|byte| matches!(byte, b'0'..=b':'));
        is_clock || (word.parse()).is_ok_and(|time: u64| (began - 1..=now()).contains(&time))
    };
    let agrees = |(ours, theirs)| {
        ours == theirs || same_objects.contains(&(ours, theirs)) || is_time(ours) && is_time(theirs)
    };
    let both = format!("ours:\n{}\nthe kernel's:\n{}", ours.1, theirs.1);
    assert_eq!(ours.1.lines().count(), theirs.1.lines().count(), "{both}");
    for lines in ours.1.lines().zip(theirs.1.lines()) {
        let [ours, theirs] = [lines.0, lines.1].map(|line| {
            let words = line.split([' ', '\t', '=']);
            words.filter(|word| !word.is_empty()).collect::<Vec<_>>()
        });
        let is_same = ours.len() == theirs.len() && ours.into_iter().zip(theirs).all(agrees);
        assert!(is_same, "{lines:#?}\n{both}");
    }
    [ours.1.into(), theirs.1.into()]
}

#[test]
fn the_files_have_the_kernels_words_in_the_kernels_columns() {
    require!(Need::Root);
    let script = "cd /proc; cat sysvipc/* sys/kernel/sem sys/kernel/msgm* sys/kernel/shm[am]*";
    let [ours, theirs] = assert_same_words(script).map(|text| {
        // Everything is aligned on the right.
        let bytes = text.as_bytes().windows(2).enumerate();
        let ends = bytes.filter(|(_, pair)| pair[0] > b' ' && pair[1] <= b' ');
        ends.map(|(at, pair)| (at, pair[1])).collect::<Vec<_>>()
    });
    assert_eq!(ours, theirs);
}

#[test]
fn ipcs_and_lsipc_print_what_they_print_on_the_kernel() {
    require!(Need::Root, Need::File("/usr/bin/lsipc"));
    let [ours, _] = assert_same_words(
        "for options in -a -t -p -c -l -u -b --human; do ipcs $options; done
        lsipc; for options in -s -q -m '-s -t' '-q -c' '-m -t'; do lsipc $options; done
        for one in \"-s -i $1\" \"-q -i $3\" \"-q -i $4\" \"-m -i $5\" \"-m -i $6\"; do
            ipcs $one; lsipc $one
        done",
    );
    for word in ["0xfffffff9", "0x7fffffff", "dest", "locked", "= 12345"] {
        assert!(ours.contains(word), "{word}: {ours}");
    }
}

#[test]
fn ipcrm_removes_what_ipcs_lists() {
    require!(Need::Root);
    let [ours, _] = assert_same_words(
        "count() { ipcs | grep -c ^0x; }
        count; ipcs -s | awk '/^0x/ { print $2 }' | xargs -n1 ipcrm -s; count; ipcrm -a; count",
    );
    // The segment that is attached stays.
    assert_eq!(ours, "7\n5\n1\n");
}

/// Runs a scenario of `c/proc_files.c` in a run, and then on the kernel.
fn run_on_both(scenario: &str) {
    succeed(&mut in_a_run(&TestDir::new(), &LIMITS, &[scenario]));
    require!(Need::Root);
    succeed(&mut on_the_kernel(&TestDir::new(), &LIMITS, &[scenario]));
}

#[test]
fn every_way_of_opening_shows_the_namespace() {
    run_on_both("every_way_of_opening_shows_msgmax_12345");
}

#[test]
fn other_files_open_as_ever_and_do_not_join_the_namespace() {
    run_on_both("other_files_open_as_ever");
}

#[test]
fn a_removed_segment_is_not_listed_once_its_user_is_killed() {
    run_on_both("a_removed_segment_is_not_listed_once_its_user_is_killed");
}

#[test]
fn the_files_are_there_on_a_kernel_that_lacks_them() {
    require!(Need::Root);
    let script = "mount -t tmpfs none /proc/sysvipc; mount -t tmpfs none /proc/sys
        $throng run --limit msgmax=12345 sh -ec '$scenario a_missing_msgmax_shows_12345
            ipcmk -Q >/dev/null; wc -l </proc/sysvipc/msg; ipcs -ql | grep -c 12345'";
    let output = Namespace::run(|_| succeed(&mut TestDir::new().shell(script)));
    assert_eq!(output, "2\n1\n");
}

#[test]
fn writing_a_limit_fails_with_the_way_out_and_changes_nothing() {
    require!(Need::Root, Need::File("/usr/sbin/sysctl"));
    let script = "file=/proc/sys/kernel/msgmax; echo 7000 >$file
        $throng run $scenario no_way_of_opening_can_write_msgmax 2>said
        $throng run sh -c \"/usr/sbin/sysctl -qw kernel.msgmax=1; echo 2 >$file || cat $file\" 2>>said
        cat $file; grep -c 'throng run --limit msgmax=VALUE' said";
    let output = succeed(with_private_kernel_ipc(&mut TestDir::new().shell(script)));
    assert_eq!(output, "8192\n7000\n18\n");
}

/// fakeroot wraps `openat` too, and itself uses two queues and a set.
#[test]
fn the_files_are_shown_under_fakeroot() {
    require!(Need::File("/usr/bin/fakeroot-sysv"));
    let script = "$throng run fakeroot-sysv sh -ec '
        touch file; chown 5 file; stat -c %u file; cd /proc/sysvipc; grep -c . msg sem'";
    let output = succeed(&mut TestDir::new().shell(script));
    assert_eq!(output, "5\nmsg:3\nsem:2\n");
}
