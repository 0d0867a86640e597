//! `top -b` against procps.

use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::mount::mount_bind;
use throng_testkit::{Need, Zoo, require};

use crate::copy::{Copy, PLAIN, Process};
use crate::stage::{Reader, Run, Stage, command, rows, text};

on_both_readers!(frames_are_those_of_procps);

/// Words with `=` are variables.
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
    "-u visitor",
    "-u !root",
    "-U 4100",
    "-U !visitor",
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

/// The lines, without the viewer's own row, and with the summary's passing figures blanked.
fn stable(frames: &[u8], viewer: u32) -> Vec<String> {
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
fn is_excused(line: &str, theirs: &str) -> bool {
    let pid = theirs.split_whitespace().next().unwrap_or_default();
    // procps gives a leader its whole process's time.
    (line.contains("-H") && pid == "1800") || theirs.contains(|c: char| c.is_control())
}

fn frames_are_those_of_procps(stage: &Stage) {
    require!(Need::Procps);
    Zoo::open(stage.namespace).unwrap();
    let link = stage.link().with_file_name("top");
    symlink("throng", &link).unwrap();
    let mut failures = Vec::new();
    for line in LINES {
        let run = |program| {
            // The last of the PIDs, so that it can neither displace nor reorder others.
            stage.namespace.set_next_pid(31_500).unwrap();
            stable(&top(program, line), 31_500)
        };
        let agree = || {
            let (mut ours, mut theirs) = (
                run(command(&link, stage.reader)),
                run(command("/usr/bin/top", stage.reader)),
            );
            if line.contains("LINES") {
                // The viewer's row may or may not be among them.
                assert!((29..=30).contains(&ours.len()));
                ours.truncate(29);
                theirs.truncate(29);
            }
            match ours
                .iter()
                .zip(&theirs)
                .find(|(ours, theirs)| ours != theirs && !is_excused(line, theirs))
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
    Stage::run(Reader::Automatic, |stage| {
        let copy = Copy::new(stage.namespace.scratch().join("copy"));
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
            copy.add(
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
        symlink("1", copy.root.join("self")).unwrap();
        mount_bind(&copy.root, "/proc").unwrap();
        for (uptime, kib) in [
            (59, 24_000_000),
            (3700, 2_400_000_000_000),
            (90_000, 240_000_000),
            (173_000, 1000),
        ] {
            copy.set("uptime", format!("{uptime}.00 1.00\n"));
            copy.set_memory(kib);
            let [ours, theirs] = [stage.line("top"), command("/usr/bin/top", stage.reader)]
                .map(|program| text(&top(program, "-o -PID")["top - 00:00:00".len()..]));
            assert!(ours == theirs, "ours:\n{ours}\nprocps:\n{theirs}");
        }
    });
}

#[test]
fn each_cpu_has_a_line_where_two_do_not_fit() {
    let directory = tempfile::tempdir().unwrap();
    let copy = Copy::new(directory.path().into());
    copy.add(1, PLAIN);
    copy.set(
        "stat",
        "cpu  1 0 1 9\ncpu0 1 0 1 9\ncpu2 1 0 1 9\ncpu10 1 0 1 9\n",
    );
    let mut top = command(crate::stage::THRONG, Reader::Automatic);
    let frame = top
        .args(["top", "-bn1", "-1", "--proc"])
        .arg(&copy.root)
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
fn mistakes_are_named_and_end_with_1() {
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
        let output = command(crate::stage::THRONG, Reader::Automatic)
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
