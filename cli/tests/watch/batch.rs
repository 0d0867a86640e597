//! `top -b` against procps.

use std::os::unix::fs::symlink;

use rustix::mount::mount_bind;
use throng_testkit::{Fixtures, Need, Procps, require};

use crate::compare::{Comparison, DEFAULT_TOPRC};
use crate::fake_proc::{FakeProc, PLAIN, Process};
use crate::sandbox::{Reader, Run, Sandbox, command, rows, text};

on_both_readers!(frames_are_those_of_procps);

/// Options of `top`, as [`Comparison::frames`] takes them.
const LINES_FOR_EVERY_VERSION: &[&str] = &[
    "",
    "-c -w512",
    "-H -c -w200",
    "-1 -w200",
    "-o -COMMAND -c",
    "-n2 -d0.1 -p1",
    "COLUMNS=100 LINES=30 -w",
];

/// More options, for the default version only, because each run sleeps between its first two scans.
const LINES: &[&str] = &[
    "-w512",
    "-w 100",
    "-w79",
    "-w78",
    "-w72",
    "-w40",
    "-w12",
    "COLUMNS=120",
    "-c",
    "-H",
    "-p 1",
    "-p 2,1,1800,99999",
    "-p 1100 -p 700 -H",
    "-p 1801",
    "-u regular",
    "-u !root",
    "-U 4100",
    "-U !regular",
    "-o PID",
    "-o -PID",
    "-o +COMMAND",
    "-o USER",
    "-o S",
    "-o TIME+",
    "-o PR",
    "-o -NI",
    "-o VIRT",
    "-o +%MEM",
    "-o RES",
    "-o SHR",
    "-o PPID",
    "-o nTH",
    "-o TTY",
    "-o RUSER",
    "-S -o TIME",
    "-Eg -em",
    "-Ek -eg",
    "-c -i -o +%CPU -w512",
    "--threads-show --pid=1300 --width=90",
];

fn frames_are_those_of_procps(sandbox: &Sandbox) {
    require!(Need::Procps);
    Fixtures::start_all(sandbox.namespace).unwrap();
    let mut comparison = Comparison::new(sandbox);
    for line in LINES.iter().chain(LINES_FOR_EVERY_VERSION) {
        comparison.check(Procps::V4_0_2, line, "without a toprc");
    }
    // conda-forge builds procps with other defaults than Debian and Fedora do.
    comparison.set_toprc(DEFAULT_TOPRC);
    for version in [Procps::V4_0_4, Procps::V4_0_6] {
        if !Need::ProcpsVersion(version).met_or_skip() {
            continue;
        }
        for line in LINES_FOR_EVERY_VERSION {
            comparison.check(version, line, "with the default toprc");
        }
    }
    comparison.finish();
}

#[test]
fn huge_sizes_and_times_are_scaled_as_procps_scales_them() {
    // conda-forge's programs cannot be checked once `/proc` is covered.
    let versions = Procps::installed();
    Sandbox::run(Reader::Automatic, |sandbox| {
        let fake = FakeProc::new(sandbox.namespace.scratch().join("fake"));
        let minutes = [
            0,
            59,
            360,
            361,
            96 * 60 + 59,
            97 * 60,
            15 * 1440 - 1,
            15 * 1440,
            1 << 20,
            1 << 30,
            1 << 34,
        ];
        let sizes = [
            4,
            999_996,
            1_000_000,
            1_023_996,
            9_999_996,
            10_239_900,
            1 << 27,
            1 << 30,
            1 << 36,
            1 << 44,
            1 << 50,
        ];
        for (pid, (minutes, kib)) in (1..).zip(minutes.into_iter().zip(sizes)) {
            let state = "RSDTtZXIP".chars().cycle().nth(pid as usize).unwrap();
            fake.add(
                pid,
                Process {
                    ticks: minutes * 6000 + 5999,
                    kib,
                    state,
                    priority: -94 - pid as i32,
                    ..PLAIN
                },
            );
        }
        symlink("1", fake.root.join("self")).unwrap();
        mount_bind(&fake.root, "/proc").unwrap();
        let comparison = Comparison::new(sandbox);
        comparison.set_toprc(DEFAULT_TOPRC);
        for version in versions {
            for (uptime, kib) in [
                (59, 24_000_000),
                (3700, 2_400_000_000_000),
                (90_001, 240_000_000),
                (34_560_100, 1000),
            ] {
                fake.set("uptime", format!("{uptime}.00 1.00\n"));
                fake.set_memory(kib);
                let frames = comparison.frames(version, "-o -PID");
                let [ours, theirs] = frames
                    .each_ref()
                    .map(|frame| &frame["top - 00:00:00".len()..]);
                assert!(ours == theirs, "ours:\n{ours}\n{version:?}:\n{theirs}");
            }
        }
    });
}

#[test]
fn each_cpu_has_a_line_where_two_do_not_fit() {
    let directory = tempfile::tempdir().unwrap();
    let fake = FakeProc::new(directory.path().into());
    fake.add(1, PLAIN);
    fake.set(
        "stat",
        "cpu  1 0 1 9\ncpu0 1 0 1 9\ncpu2 1 0 1 9\ncpu10 1 0 1 9\n",
    );
    let mut top = command(crate::sandbox::THRONG, Reader::Automatic);
    let frame = top
        .args(["top", "-bn1", "-1", "--proc"])
        .arg(&fake.root)
        .listing();
    let starts: Vec<_> = frame
        .lines()
        .skip(2)
        .take(5)
        .map(|line| &line[..9])
        .collect();
    assert_eq!(
        starts,
        [
            "%Cpu0  : ",
            "%Cpu2  : ",
            "%Cpu10 : ",
            "MiB Mem :",
            "MiB Swap:"
        ]
    );
    assert_eq!(
        rows(&frame).last().unwrap(),
        "1 root 20 0 4000 4000 4000 S 0.0 0.0 0:00.00 plain"
    );
}

#[test]
fn usage_errors_are_named_and_exit_with_1() {
    for (line, cause) in [
        ("-b -o nonesuch", "nonesuch"),
        ("-b --by user -o VIRT", "COUNT"),
        ("-b -u no-such-user", "no-such-user"),
        ("-b -p x", "process ID"),
        ("-b -p 1 -u root", "cannot be used with"),
        ("-b -d -1", "seconds"),
        ("-b -d inf", "seconds"),
        ("-b -n 0", "--iterations"),
        ("-b -w 600", "512"),
        ("-b --proc /nonesuch", "/nonesuch"),
        ("", "needs a terminal"),
    ] {
        let output = command(crate::sandbox::THRONG, Reader::Automatic)
            .arg("top")
            .args(line.split_whitespace())
            .output()
            .unwrap();
        let stderr = text(&output.stderr);
        assert!(
            output.status.code() == Some(1) && stderr.contains(cause),
            "top {line}: {stderr}"
        );
    }
}
