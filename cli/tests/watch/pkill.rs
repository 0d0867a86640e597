//! Whom `pkill` signals. Every test runs in a private PID namespace.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use throng_testkit::{Antic, Call, Launch, Mayfly};

use crate::stage::{Run, Stage, command, text};

on_both_readers!(
    signals_go_by_name_and_number_with_a_value,
    a_dry_run_and_a_mistake_send_nothing,
    an_heir_to_a_matched_pid_is_not_signalled,
    it_spares_itself_and_reports_those_it_may_not_signal,
);

fn catcher(stage: &Stage) -> Antic {
    Antic::start(stage.namespace, "catch", |_| {}).unwrap()
}

/// Signals come lowest first, so any that was sent before the highest would show.
fn assert_untouched(stage: &Stage, catcher: &mut Antic) {
    stage.line("pkill -RTMAX catcher").listing();
    assert_eq!(catcher.next_number().unwrap(), 64);
}

fn signals_go_by_name_and_number_with_a_value(stage: &Stage) {
    let mut catcher = catcher(stage);
    let link = stage.link().with_file_name("pkill");
    symlink("throng", &link).unwrap();
    let echo = format!("catcher killed (pid {})\n", catcher.pid());
    for (line, number, output) in [
        ("catcher", 15, ""),
        ("-HUP -e catcher", 1, &echo),
        ("catcher -sigusr1 -c", 10, "1\n"),
        ("-12 -ecf actor.catch", 12, &format!("{echo}1\n")),
        ("--signal RTMIN+1 -q 7 catcher", 735, ""),
        ("--signal=3 --inverse actor", 3, ""),
    ] {
        for has_descriptors in [true, false] {
            let mut pkill = command(&link, stage.reader);
            if !has_descriptors {
                pkill.lacking(libc::SYS_pidfd_send_signal);
            }
            assert_eq!(pkill.args(line.split(' ')).listing(), output, "{line}");
            assert_eq!(catcher.next_number().unwrap(), number, "{line}");
        }
    }
}

fn a_dry_run_and_a_mistake_send_nothing(stage: &Stage) {
    let mut catcher = catcher(stage);
    let said = stage.line("pkill -9 --dry-run catcher").listing();
    assert_eq!(
        said,
        format!("catcher would be killed (pid {})\n", catcher.pid())
    );
    for line in [
        "",
        "-9",
        "-v actor",
        "-99 catcher",
        "--signal nonesuch catcher",
        "-O soon catcher",
        "--proc /proc catcher",
    ] {
        assert_eq!(
            stage
                .line(&format!("pkill {line}"))
                .output()
                .unwrap()
                .status
                .code(),
            Some(2),
            "{line}"
        );
    }
    assert_eq!(
        stage.line("pkill nonesuch").output().unwrap().status.code(),
        Some(1)
    );
    assert_untouched(stage, &mut catcher);
}

/// The number changes hands at each step between the scan and the signal.
fn an_heir_to_a_matched_pid_is_not_signalled(stage: &Stage) {
    for (moment, skipped) in [
        ("/proc/meminfo", None),
        ("/proc/500", None),
        ("/proc/500/stat", Some("/proc/500")),
    ] {
        stage.namespace.set_next_pid(500).unwrap();
        let (mut matched, mut heir) = (Some(Mayfly::start(stage.namespace).unwrap()), None);
        stage.namespace.set_next_pid(600).unwrap();
        sleep(Duration::from_millis(20));
        let mut awaited = skipped;
        let output = stage
            .namespace
            .trace(&mut stage.line("pkill -e -x crowd"), |call| {
                let is = |path: &str| call == Call::Open(Some(Path::new(path).into()));
                awaited.take_if(|path| is(path));
                if let Some(matched) = matched.take_if(|_| awaited.is_none() && is(moment)) {
                    matched.reap().unwrap();
                    stage.namespace.set_next_pid(500).unwrap();
                    heir = Some(catcher(stage));
                }
            });
        let (output, mut heir) = (output.unwrap(), heir.expect(moment));
        assert_eq!(
            (heir.pid(), output.status.code(), text(&output.stdout)),
            (500, Some(1), String::new()),
            "{moment}"
        );
        assert_untouched(stage, &mut heir);
        heir.reap().unwrap();
    }
}

fn it_spares_itself_and_reports_those_it_may_not_signal(stage: &Stage) {
    let mut catcher = catcher(stage);
    assert_eq!(
        stage
            .line("pkill -9 -f pkill")
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
    let complaint = stage
        .line("pkill catcher")
        .by_visitor()
        .env("THRONG_READER", "proc")
        .complaint();
    assert!(
        complaint.contains(&format!(
            "killing pid {} failed: Operation not permitted",
            catcher.pid()
        )),
        "{complaint}"
    );
    assert_untouched(stage, &mut catcher);
}
