//! The recorder outlives trouble.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::mount::{MountFlags, mount};
use rustix::process::Signal;
use throng_archive::recording::Recording;
use throng_testkit::{Need, Stuck, Workload, require};

use crate::recorder::{Recorder, wait_until};
use crate::sandbox::{Reader, Run, Sandbox, command, text};

fn samples(recorder: &Recorder) -> usize {
    Recording::open(&recorder.directory).map_or(0, |it| it.samples().count())
}

#[test]
fn a_kill_at_any_moment_loses_no_sample_that_was_seen_and_a_restart_appends() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let (mut recorder, mut random) = (
            Recorder::new(sandbox, "recording"),
            fastrand::Rng::with_seed(1),
        );
        for round in 0..12 {
            let before = samples(&recorder);
            recorder.spawn(&mut recorder.record("-d 0.01"));
            // Some are killed while they start.
            wait_until(|| round % 3 == 2 || samples(&recorder) > before);
            sleep(Duration::from_micros(random.u64(..60_000)));
            let seen = samples(&recorder);
            recorder.signal(Signal::KILL);
            assert!(samples(&recorder) >= seen);
            assert!(text(&recorder.read("ps -e").output().unwrap().stdout).contains("throng"));
        }
        let status = recorder.status();
        let gaps = status["gaps"].as_array().unwrap();
        assert!(
            gaps.len() >= 7 && gaps.iter().all(|gap| gap["cause"] == "stopped"),
            "{status}"
        );
    });
}

#[test]
fn its_files_are_private_and_a_second_recorder_is_refused() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.05");
        assert!(
            recorder
                .record("-n 1")
                .error_line()
                .contains("another recorder is using it")
        );
        let mode = |name| {
            recorder
                .directory
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777
        };
        assert_eq!([".", "throng-0000000001.rec"].map(mode), [0o700, 0o600]);
        assert!(
            recorder
                .read("ps")
                .unprivileged()
                .error_line()
                .contains("Permission denied")
        );
        assert_eq!(recorder.stop(), "");
    });
}

#[test]
fn on_a_full_disk_it_pauses_and_later_goes_on() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::new(sandbox, "disk/recording");
        let disk = sandbox.namespace.scratch().join("disk");
        fs::create_dir(&disk).unwrap();
        mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), c"size=1m").unwrap();
        recorder
            .spawn(&mut recorder.record("-d 0.01"))
            .next_sample();
        assert!(fs::write(disk.join("filler"), vec![0; 2 << 20]).is_err());
        let mut warnings =
            std::io::BufReader::new(recorder.child.as_mut().unwrap().stderr.take().unwrap());
        let mut next_warning = || {
            std::io::BufRead::lines(&mut warnings)
                .next()
                .unwrap()
                .unwrap()
        };
        assert!(next_warning().contains("No space left on device"));
        let kept = samples(&recorder);
        assert!(kept >= 2 && recorder.read("ps -e").listing().contains("throng"));

        fs::remove_file(disk.join("filler")).unwrap();
        assert_eq!(next_warning(), "throng: recording again");
        recorder.next_sample();
        recorder.stop();
        assert!(samples(&recorder) > kept);
        assert_eq!(recorder.status()["gaps"].as_array().unwrap().len(), 1);
    });
}

#[test]
fn when_it_fills_the_disk_itself_it_drops_its_oldest_samples() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::new(sandbox, "disk");
        fs::create_dir(&recorder.directory).unwrap();
        mount(
            "tmpfs",
            &recorder.directory,
            "tmpfs",
            MountFlags::empty(),
            c"size=128k",
        )
        .unwrap();
        recorder
            .spawn(&mut recorder.record("-d 0.01 --max-size 200k"))
            .next_sample();
        wait_until(|| !recorder.directory.join("throng-0000000001.rec").exists());
        recorder.next_sample();
        assert_eq!(recorder.stop(), "");
        assert_eq!(recorder.status()["gaps"], serde_json::json!([]));
    });
}

#[test]
fn a_stuck_process_is_recorded_and_no_thread_is_started() {
    require!(Need::Fuse);
    for reader in [Reader::Bpf, Reader::Proc] {
        Sandbox::run(reader, record_a_stuck_process);
    }
}

fn record_a_stuck_process(sandbox: &Sandbox) {
    sandbox.namespace.set_next_pid(100).unwrap();
    let mut recorder = Recorder::start(sandbox, "-d 0.05");
    let threads = || {
        BTreeSet::from_iter(
            fs::read_dir("/proc/100/task")
                .unwrap()
                .map(|it| it.unwrap().file_name()),
        )
    };
    let at_first = threads();
    let stuck = Stuck::start(sandbox.namespace).unwrap().pid();
    for _ in 0..3 {
        recorder.next_sample();
    }
    assert_eq!(threads(), at_first);
    let listing = text(&recorder.read("stuck").output().unwrap().stdout);
    assert!(
        listing.contains(&stuck.to_string()) && listing.contains("mmap"),
        "{listing}"
    );
    recorder.stop();
    // A thread that came and went between two looks would be listed as having ended.
    assert_eq!(
        text(
            &recorder
                .read("ps --exited -L -p 100 -o tid=")
                .output()
                .unwrap()
                .stdout
        ),
        ""
    );
}

#[test]
fn options_that_make_no_sense_are_refused() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let recorder = Recorder::new(sandbox, "recording");
        for (options, words) in [
            ("-d 0", "from 0.01"),
            ("--max-size 1", "from 64K"),
            ("--max-size lots", "such as 500M"),
            ("--max-age 7", "with its unit"),
            ("--status -n 1", "cannot be used with"),
            ("--since 03:14", "need --export or --status"),
            ("--status", "No such file"),
        ] {
            let output = recorder.record(options).output().unwrap();
            assert!(
                !output.status.success() && text(&output.stderr).contains(words),
                "{options}: {output:?}"
            );
        }
        assert!(!recorder.directory.exists());
        assert!(
            sandbox
                .line("record --dir /etc/passwd")
                .error_line()
                .contains("not a directory")
        );
    });
}

#[test]
fn the_capabilities_of_the_service_are_enough() {
    require!(Need::Fuse);
    Sandbox::run(Reader::Bpf, |sandbox| {
        let unit = include_str!("../../../packaging/throng-record.service");
        let granted = unit
            .lines()
            .find_map(|line| line.strip_prefix("AmbientCapabilities="))
            .unwrap();
        let granted = granted
            .to_lowercase()
            .replace("cap_", "+")
            .replace(' ', ",");
        let mut recorder = Recorder::new(sandbox, "recording");
        fs::create_dir(&recorder.directory).unwrap();
        std::os::unix::fs::chown(&recorder.directory, Some(61_184), None).unwrap();
        let mut service = command("/usr/bin/setpriv", Reader::Automatic);
        service.args(["--reuid=61184", "--regid=61184", "--clear-groups"]);
        service.args(["--inh-caps", &granted, "--ambient-caps", &granted]);
        let record = recorder.record("-d 0.05");
        recorder
            .spawn(service.arg(record.get_program()).args(record.get_args()))
            .next_sample();

        let waits = Workload::start(sandbox.namespace, "causes", |_| ())
            .unwrap()
            .pid();
        Stuck::start(sandbox.namespace).unwrap();
        Command::new("/bin/false").status().unwrap();
        recorder.next_sample();
        assert_eq!(recorder.stop(), "");
        let read = |line: &str| text(&recorder.read(line).output().unwrap().stdout);
        assert_eq!(recorder.exited("-C false -o exit")[0]["exit"], "1");
        let top = read(&format!(
            "top -b -H -w 200 -p {waits} --fields syscall,futex,wchan,exe,wchars"
        ));
        assert!(
            top.contains("0x12340000") && top.contains("futex_") && top.contains("testproc"),
            "{top}"
        );
        assert!(read("snapshot").contains(r#""kernel_stack":"[<0>] "#));
    });
}

#[test]
fn it_appends_to_an_export_or_to_another_hosts_recording_only_by_force() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let [other, export] = ["other", "export"].map(|name| Recorder::new(sandbox, name));
        let mut copy = crate::fixture::throng("record --dir version-1 --export");
        copy.arg(&other.directory).listing();
        assert!(
            other
                .record("-n 1")
                .error_line()
                .contains("of the host \"web1\"")
        );
        other.record("-n 1 --force").listing();
        assert!(
            other
                .record("--status")
                .listing()
                .starts_with("Host     web1, ")
        );

        let mut copy = other.record("");
        copy.arg("--export").arg(&export.directory).listing();
        assert!(
            export
                .record("-n 1")
                .error_line()
                .contains("a copy that --export made")
        );
    });
}
