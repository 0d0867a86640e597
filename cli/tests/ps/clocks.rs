//! Containers whose uptime or boot time is not the kernel's.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use throng_testkit::{Launch, Need, ShortLived, require};

use crate::differential::assert_agreement;
use crate::sandbox::{Run, Sandbox};

const TIME_NAMESPACES: Need = Need::File("/proc/1/ns/time");
const DAY: i64 = 86_400;

/// In seconds. Boot time and start time are each truncated to whole seconds.
const TOLERANCE: i64 = 2;

on_both_readers!(
    a_time_namespace_changes_no_start_time_or_age,
    a_process_older_than_its_viewers_boot_has_sane_times,
    a_short_uptime_gives_no_negative_age,
    a_late_boot_time_gives_no_start_in_the_future,
    old_processes_are_dated_as_procps_dates_them,
);

/// A process whose true times are known.
struct Subject {
    pid: u32,
    started: Instant,
    started_unix: i64,
}

/// The times that a listing shows for a [`Subject`].
#[derive(Debug)]
struct Times {
    start_unix: i64,
    age: i64,
}

impl Subject {
    fn start(sandbox: &Sandbox) -> Subject {
        let (started, started_unix) = (Instant::now(), now_unix());
        Subject {
            pid: ShortLived::start(sandbox.namespace).unwrap().pid(),
            started,
            started_unix,
        }
    }

    /// Lists the process with a `ps` that `shift` has adjusted, and returns its times. Fails if the
    /// start is in the future, or the age is negative or more than the true age.
    fn sane_times(&self, sandbox: &Sandbox, shift: impl Fn(&mut Command) -> &mut Command) -> Times {
        let arguments = format!("-o etimes=,etime=,pcpu=,lstart= -p {}", self.pid);
        let row = shift(&mut sandbox.ps(&arguments)).listing();
        let words: Vec<&str> = row.split_whitespace().collect();
        let [age, elapsed, cpu, _, month, day, clock, year] = words[..] else {
            panic!("unexpected row: {row}");
        };
        let days = days_since_1970(year.parse().unwrap(), month, day.parse().unwrap());
        let times = Times {
            start_unix: days * DAY + seconds(clock),
            age: age.parse().unwrap(),
        };

        let true_age = self.started.elapsed().as_secs() as i64;
        assert!(
            times.start_unix <= now_unix(),
            "starts in the future: {row}"
        );
        assert!(
            (0..=true_age + TOLERANCE).contains(&times.age),
            "{true_age} s old: {row}"
        );
        assert_eq!(seconds(elapsed), times.age, "{row}");
        assert!(
            (0.0..=200.0).contains(&cpu.parse::<f64>().unwrap()),
            "{row}"
        );
        times
    }
}

fn now_unix() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64
}

fn uptime() -> i64 {
    let text = fs::read_to_string("/proc/uptime").unwrap();
    text.split('.').next().unwrap().parse().unwrap()
}

/// Parses `[HH:]MM:SS`.
fn seconds(clock: &str) -> i64 {
    let parts = clock
        .split(':')
        .map(|part| i64::from(part.parse::<u8>().expect(clock)));
    parts.fold(0, |total, part| total * 60 + part)
}

fn days_since_1970(year: i64, month: &str, day: i64) -> i64 {
    let is_leap = |year: i64| i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    let lengths = [
        31,
        28 + is_leap(year),
        31,
        30,
        31,
        30,
        31,
        31,
        30,
        31,
        30,
        31,
    ];
    let month = "JanFebMarAprMayJunJulAugSepOctNovDec".find(month).unwrap() / 3;
    let past_years: i64 = (1970..year).map(|year| 365 + is_leap(year)).sum();
    past_years + lengths[..month].iter().sum::<i64>() + day - 1
}

fn fake_uptime(sandbox: &Sandbox, seconds: i64) {
    sandbox
        .namespace
        .cover("/proc/uptime", &format!("{seconds}.00 0.00\n"))
        .unwrap();
}

fn fake_boot_time(sandbox: &Sandbox, unix: i64) {
    let edit = |line: &str| match line.starts_with("btime ") {
        true => format!("btime {unix}\n"),
        false => format!("{line}\n"),
    };
    let stat: String = fs::read_to_string("/proc/stat")
        .unwrap()
        .lines()
        .map(edit)
        .collect();
    sandbox.namespace.cover("/proc/stat", &stat).unwrap();
}

fn a_time_namespace_changes_no_start_time_or_age(sandbox: &Sandbox) {
    require!(TIME_NAMESPACES);
    let behind = -uptime() / 2;
    let subject = Subject::start(sandbox);
    let latest_start = now_unix();
    thread::sleep(Duration::from_millis(1100));
    for offset in [400 * DAY, behind] {
        let times = subject.sane_times(sandbox, |command| command.boot_clock_offset(offset));
        let start_range = subject.started_unix - TOLERANCE..=latest_start;
        assert!(
            start_range.contains(&times.start_unix),
            "{offset}: {times:?}, not in {start_range:?}"
        );
        assert!(times.age >= 1, "{offset}: {times:?}");
    }
}

/// The process's start time in `stat` is then a negative number, printed as an unsigned one.
fn a_process_older_than_its_viewers_boot_has_sane_times(sandbox: &Sandbox) {
    require!(TIME_NAMESPACES);
    let subject = Subject::start(sandbox);
    thread::sleep(Duration::from_millis(1100));
    subject.sane_times(sandbox, |command| command.boot_clock_offset(-uptime()));
}

fn a_short_uptime_gives_no_negative_age(sandbox: &Sandbox) {
    let subject = Subject::start(sandbox);
    for seconds in [1, 0] {
        fake_uptime(sandbox, seconds);
        subject.sane_times(sandbox, |command| command);
    }
}

fn a_late_boot_time_gives_no_start_in_the_future(sandbox: &Sandbox) {
    let subject = Subject::start(sandbox);
    fake_boot_time(sandbox, now_unix());
    subject.sane_times(sandbox, |command| command);
    fake_uptime(sandbox, 1);
    subject.sane_times(sandbox, |command| command);
}

/// Moving boot back and uptime forward by one amount makes every process that much older.
fn old_processes_are_dated_as_procps_dates_them(sandbox: &Sandbox) {
    require!(Need::Procps);
    let fixtures = sandbox.fixtures(&["cpu-time"]);
    let (now, uptime) = (now_unix(), uptime());
    for age in [100, 2 * 3600, DAY + 3600, 45 * DAY, 400 * DAY] {
        fake_boot_time(sandbox, now - uptime - age);
        fake_uptime(sandbox, uptime + age);
        // procps 4.0.6 takes ages from the kernel's clock, which is not moved here.
        let lines = [
            "@skip=4.0.6 ps -ef",
            "@skip=4.0.6 ps aux",
            "@skip=4.0.6 ps -eL -o pid,lstart,start,stime,bsdstart,start_time,etime,etimes,pcpu,cuu,cp,c",
            "TZ=Pacific/Kiritimati ps -e -o pid,lstart,start,stime,bsdstart",
        ];
        assert_agreement(sandbox, &fixtures, 0, &lines);
    }
}
