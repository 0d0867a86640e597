//! The other commands on a recording.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use throng_testkit::{Need, Workload, require};

use crate::recorder::{Recorder, unix};
use crate::sandbox::{Reader, Run, Sandbox, text};

fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

#[test]
fn every_command_shows_the_past_while_the_recorder_runs() {
    require!(Need::Fuse);
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.05");
        sandbox.namespace.set_next_pid(777).unwrap();
        let mut sleep = Command::new("/bin/sleep").arg("12345").spawn().unwrap();
        let then = unix(recorder.next_sample());
        sleep.kill().unwrap();
        sleep.wait().unwrap();
        recorder.next_sample();
        for line in [
            "ps -ef",
            "top -b -c -w 200",
            "top --json -c",
            "pgrep -af 1234[5]",
            "snapshot",
        ] {
            assert!(
                recorder
                    .read(&format!("{line} --at {then}"))
                    .listing()
                    .contains("12345"),
                "{line}"
            );
        }
        assert_eq!(
            recorder
                .read("pgrep -x sleep")
                .output()
                .unwrap()
                .status
                .code(),
            Some(1)
        );
        assert!(
            recorder
                .read(&format!("limits -p 777 --at {then}"))
                .listing()
                .contains("pid_max")
        );
        assert!(recorder.read("limits -p 777").error_line().contains("777"));
        let mut replay = recorder.read(&format!("replay --at {then}"));
        assert_eq!(
            replay
                .args(["--", "/bin/cat", "/proc/777/cmdline"])
                .listing(),
            "/bin/sleep\u{0}12345\0"
        );
        recorder.stop();
    });
}

#[test]
fn a_time_in_a_gap_or_outside_says_what_there_is() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let recorder = Recorder::new(sandbox, "recording");
        recorder.record("-n 2 -d 0.01").listing();
        let gap = recorder.last_time().unwrap() + Duration::from_millis(1100);
        std::thread::sleep(gap.duration_since(SystemTime::now()).unwrap_or_default());
        recorder.record("-n 2 -d 0.01").listing();
        let error = |line: &str| recorder.read(line).error_line();
        assert!(error(&format!("ps --at {}", unix(gap))).contains(", with a gap from 20"));
        for line in [
            "ps --at -1h",
            "top -b --at 2099-01-01",
            "report --until -1d",
            "ps --exited --since 2099-01-01",
        ] {
            let error = error(line);
            assert!(
                error.contains("it runs from 20") && !error.contains("gap"),
                "{error}"
            );
        }
        assert!(error("ps --at yesterday").contains("such as 03:14"));
        assert!(error("report --since -1m --until -2m").contains("is after --until"));
        assert!(error("ps --since -1m").contains("need --exited"));
        let mut ambiguous = recorder.read("ps --at 2026-10-25T02:30");
        assert!(
            ambiguous
                .env("TZ", "Europe/Berlin")
                .error_line()
                .contains("ambiguous")
        );
        assert!(
            sandbox
                .ps("--at 03:14")
                .error_line()
                .contains("needs --from DIR")
        );
        assert!(
            sandbox
                .ps("--from /etc")
                .error_line()
                .contains("holds no recording")
        );
        let segment = recorder.directory.join("throng-0000000001.rec");
        assert!(
            sandbox
                .ps("--from")
                .arg(&segment)
                .error_line()
                .contains("name its directory")
        );

        let mut bytes = fs::read(&segment).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(segment, bytes).unwrap();
        let output = recorder.record("--status").output().unwrap();
        assert!(
            text(&output.stderr).contains("is damaged")
                && text(&output.stdout).contains("3 samples"),
            "{output:?}"
        );
    });
}

#[test]
fn no_args_keeps_command_lines_out_of_a_recording_and_of_an_export() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let has_secret = |recorder: &Recorder| {
            let (segment, mut found) = (
                fs::read(recorder.directory.join("throng-0000000001.rec")).unwrap(),
                [false; 2],
            );
            throng_archive::recording::rewrite(&segment, |_, parts| {
                found = [0, 1].map(|index| found[index] || text(&parts[index]).contains("s3cret"));
            });
            found
        };
        let (mut whole, mut bare) = (
            Recorder::start(sandbox, "-d 0.05"),
            Recorder::new(sandbox, "bare"),
        );
        bare.spawn(&mut bare.record("-d 0.05 --no-args"))
            .next_sample();
        Command::new("/bin/sh")
            .args(["-c", "sleep 0.5; :", "s3cret"])
            .listing();
        let since = unix(whole.next_sample());
        assert_eq!([whole.stop(), bare.stop()], ["", ""]);
        let (export, part) = (
            Recorder::new(sandbox, "export"),
            Recorder::new(sandbox, "part"),
        );
        whole
            .record("--no-args")
            .arg("--export")
            .arg(&export.directory)
            .listing();
        whole
            .record(&format!("--since {since}"))
            .arg("--export")
            .arg(&part.directory)
            .listing();

        assert_eq!(
            [&whole, &bare, &export].map(has_secret),
            [[true; 2], [false; 2], [false; 2]]
        );
        let names = |recorder: &Recorder| {
            recorder
                .read("ps --exited -o pid,ended,runtime,comm")
                .listing()
        };
        assert_eq!(names(&export), names(&whole));
        assert_eq!(
            part.read("ps -eLf").listing(),
            whole.read("ps -eLf").listing()
        );
        assert!(part.status()["samples"].as_u64() < whole.status()["samples"].as_u64());
    });
}

#[test]
fn a_report_says_when_a_finding_began_and_where_a_process_spent_its_time() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.1");
        let waits = Workload::start(sandbox.namespace, "causes", |_| ()).unwrap();
        let pause = || (0..12).map(|_| recorder.next_sample()).max().unwrap();
        let began = pause();
        let mut spin = Command::new("/bin/sh")
            .args(["-c", "while :; do :; done"])
            .spawn()
            .unwrap();
        let ended = pause().max(pause());
        spin.kill().unwrap();
        spin.wait().unwrap();
        let last = pause();
        recorder.stop();

        let report = json(&mut recorder.read("report --json"));
        let finding = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["comm"] == "sh");
        let finding = finding.unwrap_or_else(|| panic!("{report:#}"));
        let seconds = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap()
                .as_secs_f64()
        };
        let margin = (seconds(last) - seconds(ended)) * 0.75;
        for (key, time) in [("began", began), ("ended", ended)] {
            assert!(
                (finding[key].as_f64().unwrap() - seconds(time)).abs() < margin,
                "{key} {time:?}: {report:#}"
            );
        }
        let before = json(&mut recorder.read(&format!("report --json --until {}", unix(began))));
        assert!(
            before["findings"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["comm"] != "sh")
        );

        let spent = |pid| {
            json(&mut recorder.read(&format!("report --json -p {pid}")))["time_spent"].clone()
        };
        let shell = &spent(finding["pid"].as_u64().unwrap() as u32)[0];
        let runnable = shell["running"].as_f64().unwrap() + shell["run_queue"].as_f64().unwrap();
        assert!(
            (runnable / (seconds(ended) - seconds(began)) - 1.0).abs() < 0.2,
            "{shell}"
        );
        let pools = spent(waits.pid());
        let locked = pools
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["comm"] == "locked")
            .unwrap();
        assert!(
            locked["threads"] == 5 && locked["waits"][0]["syscall"] == "futex",
            "{locked}"
        );
        assert!(
            locked["waits"][0]["seconds"].as_f64().unwrap()
                > 5.0 * (seconds(last) - seconds(began)),
            "{locked}"
        );
        let page = text(
            &recorder
                .read(&format!("report -p {}", waits.pid()))
                .output()
                .unwrap()
                .stdout,
        );
        assert!(
            page.contains("5 threads named locked") && page.contains("asleep in futex"),
            "{page}"
        );
    });
}
