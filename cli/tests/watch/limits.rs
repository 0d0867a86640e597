//! `throng limits`, on limits that are really reached, and on fake hosts.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use throng_testkit::{Cgroup, Launch, Need, ShortLived, Workload, require, skip, wait_until_idle};

use crate::fake_proc::{FakeProc, PLAIN, Process, write};
use crate::sandbox::{Reader, Run, Sandbox, THRONG, command, rows, text};
use crate::{assert_no_control_bytes, find_by, objects};

on_both_readers!(
    an_exhausted_rlimit_is_named_with_its_largest_consumer_and_its_zombies,
    an_exhausted_cgroup_is_named_with_its_failures,
    mappings_are_counted_as_the_kernel_counts_them,
);

const PROMTOOL: &str = "/usr/local/bin/promtool";

/// The exit status and the output.
pub fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert_eq!(text(&output.stderr), "");
    assert_no_control_bytes(&output.stdout);
    (output.status.code().unwrap(), text(&output.stdout))
}

pub fn json_report(command: &mut Command) -> Value {
    objects(&run(command.arg("--json")).1).remove(0)
}

/// Lets `hog` create tasks until that fails with `EAGAIN`.
pub fn exhaust(sandbox: &Sandbox, hog: &mut Workload) {
    hog.resume().unwrap();
    assert_eq!(hog.next_number().unwrap(), libc::EAGAIN as u32);
    wait_until_idle(sandbox.namespace).unwrap();
}

fn an_exhausted_rlimit_is_named_with_its_largest_consumer_and_its_zombies(sandbox: &Sandbox) {
    // A user's tasks are counted over the whole machine, so each run has a user of its own.
    let user = 1_000_000 + 2 * std::process::id() + u32::from(sandbox.reader == Reader::Bpf);
    let start = |mode, limit, arguments: &[&str]| {
        Workload::start(sandbox.namespace, mode, |command| {
            _ = command
                .args(arguments)
                .uid(user)
                .gid(user)
                .task_limit(limit)
        })
        .unwrap()
    };
    let (high_limit, _sandboxed) = (start("catch", 1000, &[]), start("catch", 0, &[]));
    let mut hog = start("hog", 40, &["7", "hog\x1b[2J"]);
    exhaust(sandbox, &mut hog);

    let (status, report) = run(&mut sandbox.line("limits"));
    let (lines, pid) = (rows(&report), hog.pid());
    assert_eq!(
        (status, &lines[1]),
        (1, &format!("100% 40 40 RLIMIT_NPROC user {user}")),
        "{report}"
    );
    for line in [
        format!("RLIMIT_NPROC of user {user} is exhausted: 40 of 40 tasks"),
        format!("Binds hog?[2J (pid {pid})"),
        format!("Largest 38 hog?[2J (8 processes; 31 in pid {pid})"),
        format!("Parents 7 hog?[2J (pid {pid})"),
    ] {
        assert!(lines.contains(&line), "{line}\n{report}");
    }
    assert!(
        report.contains(&format!("prlimit --pid {pid} --nproc"))
            && report.contains("nested PID namespace"),
        "{report}"
    );

    let own = json_report(&mut sandbox.line(&format!("limits -p {}", high_limit.pid())));
    let limit = find_by(&own["limits"], "limit", "RLIMIT_NPROC");
    assert_eq!(
        [&limit["used"], &limit["max"], &limit["binds"][0]],
        [40, 1000, high_limit.pid()]
    );
    let frame = &objects(&sandbox.line("top --json -n1").listing())[0];
    assert_eq!(frame["nearest_limit"]["scope"], user.to_string());
}

fn an_exhausted_cgroup_is_named_with_its_failures(sandbox: &Sandbox) {
    // Any other test that ran `limits` meanwhile would see this cgroup.
    let _alone = throng_testkit::CrowdLock::acquire().unwrap();
    let name = format!("throng-test-{}", std::process::id());
    let Some(outer) = Cgroup::make(&name) else {
        return skip("needs to make a cgroup with the pids controller");
    };
    let _ = fs::write(outer.0.join("cgroup.subtree_control"), "+pids");
    let inner = Cgroup::make(&format!("{name}/inner")).unwrap();
    fs::write(outer.0.join("pids.max"), "25").unwrap();
    let mut hog = Workload::start(sandbox.namespace, "hog", |command| {
        _ = command.args(["0", "hog"])
    })
    .unwrap();
    fs::write(inner.0.join("cgroup.procs"), hog.outer_pid().to_string()).unwrap();
    exhaust(sandbox, &mut hog);

    let (status, report) = run(&mut sandbox.line("limits"));
    assert!(
        status == 1 && report.contains(&format!("{name} is exhausted: 25 of 25 tasks")),
        "{report}"
    );
    assert!(
        report.contains("Refused  1 fork so far")
            && report.contains(&format!("{}/pids.max", outer.0.display())),
        "{report}"
    );
    let nearest = &json_report(&mut sandbox.line(&format!("limits -p {}", hog.pid())))["limits"][0];
    assert!(
        nearest["limit"] == "pids.max" && nearest["consumers"][0]["pid"] == hog.pid(),
        "{nearest}"
    );
    assert!(
        !run(&mut sandbox.line("limits --all -p 1"))
            .1
            .contains(&name)
    );

    hog.reap().unwrap();
    assert!(
        run(&mut sandbox.line("limits"))
            .1
            .contains(&format!("{name} was reached earlier"))
    );
    let path = outer.0.clone();
    drop((inner, outer));
    assert!(!path.exists());
}

fn mappings_are_counted_as_the_kernel_counts_them(sandbox: &Sandbox) {
    let pid = ShortLived::start(sandbox.namespace).unwrap().pid();
    wait_until_idle(sandbox.namespace).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let own = json_report(&mut sandbox.line(&format!("limits -p {pid}")));
    let count = maps
        .lines()
        .filter(|line| !line.ends_with("[vsyscall]"))
        .count();
    assert_eq!(
        find_by(&own["limits"], "limit", "max_map_count")["used"],
        count
    );
}

#[test]
fn system_v_objects_are_counted_in_a_private_namespace() {
    require!(Need::File("/usr/bin/ipcmk"), Need::File("/usr/bin/unshare"));
    Sandbox::run(Reader::Proc, |sandbox| {
        let script = format!(
            "echo 2 >/proc/sys/kernel/msgmni && (ipcmk -Q && ipcmk -Q && ipcmk -S 7 && ipcmk -M 4097) >/dev/null && {} limits --json",
            sandbox.throng().get_program().display()
        );
        let (status, report) =
            run(command("/usr/bin/unshare", sandbox.reader).args(["--ipc", "sh", "-ec", &script]));
        let limits = &objects(&report)[0]["limits"];
        let used = ["msgmni", "semmni", "semmns", "shmmni", "shmall"]
            .map(|name| &find_by(limits, "limit", name)["used"]);
        assert_eq!(
            (status, used.map(|used| used.as_u64().unwrap())),
            (1, [2, 1, 7, 1, 2])
        );
        assert_eq!(
            find_by(limits, "limit", "msgmni")["consumers"][0]["name"],
            "root"
        );
    });
}

/// A host with cgroups of version 2, of which 40 have limits and odd names.
pub fn fake_host(directory: &Path) -> (FakeProc, impl Fn() -> Command) {
    let fake = FakeProc::new(directory.join("proc"));
    let cgroups = directory.join("sys/fs/cgroup");
    write(&cgroups.join("cgroup.controllers"), "cpu pids\n");
    fake.add(1, PLAIN);
    for number in 10..50 {
        let name = [b"/a\"b\\c \x1b\xfe", &[0x80 + number as u8][..]].concat();
        let cgroup = cgroups.join(std::ffi::OsStr::from_bytes(&name[1..]));
        for (file, contents) in [
            ("max", "100"),
            ("current", &number.to_string()),
            ("events", "max 9"),
            ("events.local", "max 0"),
        ] {
            write(
                &cgroup.join(format!("pids.{file}")),
                format!("{contents}\n"),
            );
        }
        fake.add(
            number,
            Process {
                name: b"w\n\xff",
                user: 70_000 + number,
                threads: number,
                task_limit: "200",
                cgroup: &name,
                ..PLAIN
            },
        );
    }
    let root = fake.root.clone();
    (fake, move || {
        let mut limits = command(THRONG, Reader::Automatic);
        limits.args(["limits", "--proc"]).arg(&root);
        limits
    })
}

#[test]
fn the_status_is_1_only_over_90_percent_and_what_is_missing_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let (fake, limits) = fake_host(directory.path());
    let (status, report) = run(&mut limits());
    assert!(
        status == 0 && rows(&report)[1].starts_with("49% 49 100 pids.max cgroup /a\"b"),
        "{report}"
    );
    assert!(
        report.contains("sysvipc/sem\" cannot be read") && !report.contains("Refused"),
        "{report}"
    );
    for (tasks, expected) in [(90_000, 0), (90_001, 1)] {
        fake.set("sys/kernel/pid_max", "4194304\n");
        fake.set("loadavg", format!("0 0 0 1/{tasks} 5\n"));
        let (status, report) = run(&mut limits());
        assert!(
            status == expected && report.contains("sysctl kernel.threads-max"),
            "{report}"
        );
    }
    for usage_error in [
        ["-p", "99999"],
        ["-p", "x"],
        ["--cgroups", "/nonesuch"],
        ["--json", "--prometheus"],
    ] {
        assert_eq!(
            limits().args(usage_error).output().unwrap().status.code(),
            Some(2),
            "{usage_error:?}"
        );
    }
}

#[test]
fn free_pids_below_300_do_not_count_toward_pid_max() {
    let directory = tempfile::tempdir().unwrap();
    let fake = FakeProc::new(directory.path().into());
    fake.add(1, PLAIN);
    fake.add(
        300,
        Process {
            threads: 700,
            ..PLAIN
        },
    );
    fake.set("sys/kernel/pid_max", "1000\n");
    let report = json_report(
        command(THRONG, Reader::Automatic)
            .args(["limits", "--proc"])
            .arg(&fake.root),
    );
    assert!(
        report["limits"][0]["limit"] == "pid_max" && report["limits"][0]["used"] == 1000,
        "{report}"
    );
}

#[test]
fn promtool_accepts_the_metrics_which_are_few_and_name_no_pid() {
    require!(Need::File(PROMTOOL));
    let directory = tempfile::tempdir().unwrap();
    let (_fake, limits) = fake_host(directory.path());
    let (_, odd) = run(limits().arg("--prometheus"));
    let ratios: Vec<_> = odd
        .lines()
        .filter(|line| line.starts_with("throng_limit_usage_ratio"))
        .collect();
    assert_eq!(ratios.len(), 10 + 10 + 2, "{odd}");
    assert_eq!(
        ratios[0],
        r#"throng_limit_usage_ratio{limit="pids.max",scope="/a\"b\\c \\x1b\\xfe\\xb1"} 0.490000"#
    );
    assert!(!odd.contains("pid=\""));

    let live = command(THRONG, Reader::Automatic)
        .args(["limits", "--prometheus"])
        .output()
        .unwrap();
    for metrics in [odd, text(&live.stdout)] {
        let mut promtool = Command::new(PROMTOOL)
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        promtool
            .stdin
            .take()
            .unwrap()
            .write_all(metrics.as_bytes())
            .unwrap();
        assert!(
            promtool.wait().unwrap().success() && metrics.contains("threads-max"),
            "{metrics}"
        );
    }
}

#[test]
fn a_failed_fork_is_attributed_to_the_limit_reached_and_a_limit_of_0_is_exhausted() {
    let directory = tempfile::tempdir().unwrap();
    let (fake, limits) = fake_host(directory.path());
    let cgroups = directory.path().join("version-1");
    for (file, contents) in [
        ("max", "10"),
        ("current", "4"),
        ("peak", "10"),
        ("child/max", "99"),
        ("child/current", "4"),
        ("child/events", "max 7"),
    ] {
        let (inner, name) = file.rsplit_once('/').unwrap_or(("", file));
        write(
            &cgroups
                .join("pids/service")
                .join(inner)
                .join(format!("pids.{name}")),
            contents,
        );
    }
    fake.set("sys/kernel/msgmni", "0\n");
    fake.set("sysvipc/msg", "key uid\n");
    let (status, report) = run(limits().arg("--cgroups").arg(cgroups));
    assert!(
        report.contains("cgroup /service was reached earlier") && !report.contains("child was"),
        "{report}"
    );
    assert!(
        status == 1 && report.contains("msgmni is exhausted"),
        "{report}"
    );
}

#[test]
fn a_child_whose_limit_was_lifted_does_not_blame_its_ancestor() {
    let directory = tempfile::tempdir().unwrap();
    let (_fake, limits) = fake_host(directory.path());
    let failures = |top: &str, events: &str| {
        let top = directory.path().join(top);
        for (file, contents) in [
            ("pids.max", "1000"),
            ("pids.current", "4"),
            ("pids.peak", "12"),
            (events, "max 0"),
            ("child/pids.max", "max"),
            ("child/pids.peak", "10"),
            (&format!("child/{events}"), "max 7"),
        ] {
            write(&top.join("service").join(file), contents);
        }
        let mut limits = limits();
        if top.ends_with("pids") {
            limits.arg("--cgroups").arg(top.parent().unwrap());
        }
        find_by(&json_report(&mut limits)["limits"], "scope", "/service")["failures"].clone()
    };
    assert_eq!(failures("sys/fs/cgroup", "pids.events.local"), 0);
    assert_eq!(failures("version-1/pids", "pids.events"), 0);
}

#[test]
fn no_counter_falls_when_a_child_cgroup_is_removed() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let _alone = throng_testkit::CrowdLock::acquire().unwrap();
        let name = format!("throng-test-counter-{}", std::process::id());
        let Some(outer) = Cgroup::make(&name) else {
            return skip("needs to make a cgroup with the pids controller");
        };
        let _ = fs::write(outer.0.join("cgroup.subtree_control"), "+pids");
        let inner = Cgroup::make(&format!("{name}/inner")).unwrap();
        outer.set([("pids.max", 5)]);
        let arguments = |command: &mut Command| _ = command.args(["0", "hog"]);
        let mut hog = Workload::start(sandbox.namespace, "hog", arguments).unwrap();
        inner.add(hog.outer_pid());
        exhaust(sandbox, &mut hog);
        let counters = || -> BTreeMap<String, u64> {
            let metrics = run(&mut sandbox.line("limits -d0 --prometheus")).1;
            (metrics.lines())
                .filter(|line| {
                    line.starts_with("throng_limit_failures_total") && line.contains(&name)
                })
                .filter_map(|line| line.rsplit_once(' '))
                .map(|(series, count)| (series.into(), count.parse().unwrap()))
                .collect()
        };
        let before = counters();
        hog.reap().unwrap();
        drop(inner);
        let after = counters();
        assert_eq!(
            (before.values().sum::<u64>(), after.len()),
            (1, 1),
            "{before:?} {after:?}"
        );
        assert!(
            after.iter().all(|(series, count)| *count == before[series]),
            "{before:?} {after:?}"
        );
    });
}
