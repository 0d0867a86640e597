//! Which processes `pkill` signals. Every test runs in a private PID namespace.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use throng_testkit::{Call, Launch, ShortLived, Workload};

use crate::sandbox::{Reader, Run, Sandbox, command, text};

on_both_readers!(
    signals_can_be_given_by_name_or_number_and_with_a_value,
    a_dry_run_and_a_usage_error_send_nothing,
    a_process_that_reuses_a_matched_pid_is_not_signalled,
    it_skips_itself_and_reports_those_it_may_not_signal,
);

/// Starts a process named `catcher`, which catches signals and reports each one as a number.
fn catcher(sandbox: &Sandbox) -> Workload {
    Workload::start(sandbox.namespace, "catch", |_| {}).unwrap()
}

/// Checks that the catcher has had no signal, by sending it the highest one. Pending signals are
/// delivered lowest first, so it would report any other before that.
fn assert_untouched(sandbox: &Sandbox, catcher: &mut Workload) {
    sandbox.line("pkill -RTMAX catcher").listing();
    assert_eq!(catcher.next_number().unwrap(), 64);
}

fn signals_can_be_given_by_name_or_number_and_with_a_value(sandbox: &Sandbox) {
    let mut catcher = catcher(sandbox);
    let link = sandbox.link().with_file_name("pkill");
    symlink("throng", &link).unwrap();
    let echo = format!("catcher killed (pid {})\n", catcher.pid());
    for (line, number, output) in [
        ("catcher", 15, ""),
        ("-HUP -e catcher", 1, &echo),
        ("catcher -sigusr1 -c", 10, "1\n"),
        ("-12 -ecf testproc.catch", 12, &format!("{echo}1\n")),
        ("--signal RTMIN+1 -q 7 catcher", 735, ""),
        ("--signal=3 --inverse testproc", 3, ""),
    ] {
        for has_pidfd in [true, false] {
            let mut pkill = command(&link, sandbox.reader);
            if !has_pidfd {
                pkill.without_syscall(libc::SYS_pidfd_send_signal);
            }
            assert_eq!(pkill.args(line.split(' ')).listing(), output, "{line}");
            assert_eq!(catcher.next_number().unwrap(), number, "{line}");
        }
    }
}

fn a_dry_run_and_a_usage_error_send_nothing(sandbox: &Sandbox) {
    let mut catcher = catcher(sandbox);
    let message = sandbox.line("pkill -9 --dry-run catcher").listing();
    assert_eq!(
        message,
        format!("catcher would be killed (pid {})\n", catcher.pid())
    );
    for line in [
        "",
        "-9",
        "-v testproc",
        "-99 catcher",
        "--signal nonesuch catcher",
        "-O soon catcher",
        "--proc /proc catcher",
    ] {
        assert_eq!(
            sandbox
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
        sandbox
            .line("pkill nonesuch")
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
    assert_untouched(sandbox, &mut catcher);
}

/// Reuses the PID at each of the steps between the scan and the signal.
fn a_process_that_reuses_a_matched_pid_is_not_signalled(sandbox: &Sandbox) {
    // The PID is reused once `pkill` has opened `trigger`, but not before it has opened `prior`.
    for (trigger, prior) in [
        ("/proc/meminfo", None),
        ("/proc/500", None),
        ("/proc/500/stat", Some("/proc/500")),
    ] {
        sandbox.namespace.set_next_pid(500).unwrap();
        let (mut matched, mut successor) =
            (Some(ShortLived::start(sandbox.namespace).unwrap()), None);
        sandbox.namespace.set_next_pid(600).unwrap();
        sleep(Duration::from_millis(20));
        let mut awaited = prior;
        let output = sandbox
            .namespace
            .trace(&mut sandbox.line("pkill -e -x crowd"), |call| {
                let is = |path: &str| call == Call::Open(Some(Path::new(path).into()));
                awaited.take_if(|path| is(path));
                if let Some(matched) = matched.take_if(|_| awaited.is_none() && is(trigger)) {
                    matched.reap().unwrap();
                    sandbox.namespace.set_next_pid(500).unwrap();
                    successor = Some(catcher(sandbox));
                }
            });
        let (output, mut successor) = (output.unwrap(), successor.expect(trigger));
        assert_eq!(
            (successor.pid(), output.status.code(), text(&output.stdout)),
            (500, Some(1), String::new()),
            "{trigger}"
        );
        assert_untouched(sandbox, &mut successor);
        successor.reap().unwrap();
    }
}

fn it_skips_itself_and_reports_those_it_may_not_signal(sandbox: &Sandbox) {
    let mut catcher = catcher(sandbox);
    assert_eq!(
        sandbox
            .line("pkill -9 -f pkill")
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
    let error_line = sandbox
        .line("pkill catcher")
        .unprivileged()
        .env("THRONG_READER", "proc")
        .error_line();
    assert!(
        error_line.contains(&format!(
            "killing pid {} failed: Operation not permitted",
            catcher.pid()
        )),
        "{error_line}"
    );
    assert_untouched(sandbox, &mut catcher);
}

#[test]
fn mrelease_frees_the_memory_of_a_killed_process_and_reports_one_that_lives_on() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut catcher = catcher(sandbox);
        let message = sandbox.line("pkill -m -HUP catcher").error_line();
        assert_eq!(catcher.next_number().unwrap(), 1);
        if message.contains("needs Linux") {
            return throng_testkit::skip("needs process_mrelease");
        }
        // Only the kernel's answer to the call can tell that the process is not exiting.
        assert!(message.contains("not exiting"), "{message}");
        assert_eq!(
            sandbox.line("pkill -KILL -me catcher").listing(),
            format!("catcher killed (pid {})\n", catcher.pid())
        );
    });
}

/// A scan can give a process another's cgroups, so `pkill` reads them again before it signals.
#[test]
fn a_process_that_is_not_in_the_cgroup_after_the_scan_is_not_signalled() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let mut catcher = catcher(sandbox);
        let file = format!("/proc/{}/cgroup", catcher.pid());
        // Whatever the criteria, a process that started in the scan's clock tick is checked again.
        sleep(Duration::from_millis(20));
        let status_if_then_in = |cgroup: &str| {
            sandbox.namespace.cover(&file, "0::/job\n").unwrap();
            let mut pkill = sandbox.line("pkill --cgroup /job");
            let output = sandbox.namespace.trace(&mut pkill, |call| {
                // A scan reads this file last.
                if call == Call::Open(Some("/proc/meminfo".into())) {
                    sandbox.namespace.cover(&file, cgroup).unwrap();
                }
            });
            output.unwrap().status.code()
        };
        assert_eq!(status_if_then_in("0::/other\n"), Some(1));
        assert_untouched(sandbox, &mut catcher);
        assert_eq!(status_if_then_in("0::/job\n"), Some(0));
        assert_eq!(catcher.next_number().unwrap(), 15);
    });
}
