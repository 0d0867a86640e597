//! `top -b` against procps.

use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::mount::mount_bind;
use throng_testkit::{Fixtures, Need, require};

use crate::fake_proc::{FakeProc, PLAIN, Process};
use crate::sandbox::{Reader, Run, Sandbox, command, rows, text};

on_both_readers!(frames_are_those_of_procps);

/// Options of `top`. A word of the form `NAME=VALUE` sets an environment variable.
const LINES: &[&str] = &[
    "",
    "-w512",
    "-w 100",
    "-w79",
    "-w78",
    "-w72",
    "-w40",
    "-w12",
    "COLUMNS=120",
    "COLUMNS=100 LINES=30 -w",
    "-c",
    "-c -w512",
    "-H",
    "-H -c -w200",
    "-1 -w200",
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
    "-o -COMMAND -c",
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
    "-n2 -d0.1 -p1",
    "--threads-show --pid=1300 --width=90",
];

fn top(mut command: Command, line: &str) -> Vec<u8> {
    command.args(["-b", "-n", "1"]);
    for word in line.split_whitespace() {
        match word.split_once('=').filter(|_| !word.starts_with('-')) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(word),
        };
    }
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        text(&output.stderr)
    );
    output.stdout
}

/// The lines, without the viewer's own row, and with the figures of the summary that change over time blanked.
fn stable_lines(frames: &[u8], viewer: u32) -> Vec<String> {
    let frames = text(frames);
    let lines = frames
        .lines()
        .filter(|line| line.split_whitespace().next() != Some(&viewer.to_string()));
    let blank = |line: &str| match line.get(..4) {
        Some("top ") => line
            .replace(|c: char| c.is_ascii_digit(), "0")
            .replace("00 min", "0 min"),
        Some("%Cpu" | "MiB " | "GiB " | "KiB ") => line.replace(|c: char| c.is_ascii_digit(), " "),
        _ => line.into(),
    };
    lines.map(blank).collect()
}

/// What differs on purpose: see docs/top.md.
fn is_known_difference(line: &str, theirs: &str) -> bool {
    let pid = theirs.split_whitespace().next().unwrap_or_default();
    // procps gives a leader its whole process's time.
    (line.contains("-H") && pid == "1800") || theirs.contains(|c: char| c.is_control())
}

fn frames_are_those_of_procps(sandbox: &Sandbox) {
    require!(Need::Procps);
    Fixtures::start_all(sandbox.namespace).unwrap();
    let link = sandbox.link().with_file_name("top");
    symlink("throng", &link).unwrap();
    let mut failures = Vec::new();
    for line in LINES {
        let run = |program| {
            // The viewer gets the highest PID, so that its row can neither displace nor reorder others.
            sandbox.namespace.set_next_pid(31_500).unwrap();
            stable_lines(&top(program, line), 31_500)
        };
        let agree = || {
            let (mut ours, mut theirs) = (
                run(command(&link, sandbox.reader)),
                run(command("/usr/bin/top", sandbox.reader)),
            );
            if line.contains("LINES") {
                // The viewer's own row, which is removed, may or may not have been among the 30.
                assert!((29..=30).contains(&ours.len()));
                ours.truncate(29);
                theirs.truncate(29);
            }
            match ours
                .iter()
                .zip(&theirs)
                .find(|(ours, theirs)| ours != theirs && !is_known_difference(line, theirs))
            {
                Some((ours, theirs)) => Err(format!(
                    "top {line}\n  ours:   {ours:?}\n  procps: {theirs:?}"
                )),
                None if ours.len() != theirs.len() => Err(format!(
                    "top {line}: {} lines for {}",
                    ours.len(),
                    theirs.len()
                )),
                None => Ok(()),
            }
        };
        // The machine's uptime and load can gain a digit between two runs.
        failures.extend(agree().or_else(|_| agree()).err());
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn huge_sizes_and_times_are_scaled_as_procps_scales_them() {
    require!(Need::Procps);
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
        for (uptime, kib) in [
            (59, 24_000_000),
            (3700, 2_400_000_000_000),
            (90_000, 240_000_000),
            (173_000, 1000),
        ] {
            fake.set("uptime", format!("{uptime}.00 1.00\n"));
            fake.set_memory(kib);
            let [ours, theirs] = [sandbox.line("top"), command("/usr/bin/top", sandbox.reader)]
                .map(|program| text(&top(program, "-o -PID")["top - 00:00:00".len()..]));
            assert!(ours == theirs, "ours:\n{ours}\nprocps:\n{theirs}");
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
