//! `throng limits` where user, PID and cgroup namespaces change what a limit means.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;
use throng_testkit::{Cgroup, CrowdLock, Launch, Need, NestedProc, Workload, require, skip};

use crate::find_by;
use crate::limits::{exhaust, json_report};
use crate::python::{PYTHON, Python};
use crate::sandbox::{Reader, Run, Sandbox, command};

on_both_readers!(
    one_users_tasks_in_two_user_namespaces_are_counted_apart,
    a_rootless_container_counts_toward_its_owners_limit,
);

const UNSHARE: &str = "/usr/bin/unshare";

/// Under a soft limit of 30 tasks, forks a child that makes a user namespace and raises its own
/// limit. When its IDs are mapped, the child becomes user 5 there, and starts threads until it has
/// 40 or is refused. Then it says how many it has.
const CONTAINER: &str = "
hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
resource.setrlimit(resource.RLIMIT_NPROC, (30, hard))
if os.fork() == 0:
    assert ctypes.CDLL(None).unshare(0x10000000) == 0
    resource.setrlimit(resource.RLIMIT_NPROC, (500, hard))
    say(os.getpid())
    input()
    os.setuid(5)
    try:
        for _ in range(39): threading.Thread(target=time.sleep, args=[1e6]).start()
    except RuntimeError: pass
    say(threading.active_count())";

/// A user of this test's own, since a user's tasks are counted over the whole machine.
fn own_user(sandbox: &Sandbox, index: u32) -> u32 {
    20_000_000 + 16 * std::process::id() + 2 * index + u32::from(sandbox.reader == Reader::Bpf)
}

/// Starts [`CONTAINER`] as `owner`, with `user` as its user 5. Returns it, and the PID and the
/// number of threads of the process in the namespace.
fn container(owner: u32, user: u32) -> (Python, u64, u64) {
    let mut python = Python::start(CONTAINER, |command| _ = command.uid(owner).gid(owner));
    let pid = python.number();
    fs::write(format!("/proc/{pid}/uid_map"), format!("5 {user} 1")).unwrap();
    let threads = python.step();
    (python, pid, threads)
}

/// The `scope`, `used` and `max` of each `RLIMIT_NPROC`.
fn task_limits(report: &Value) -> Vec<String> {
    let all = report["limits"].as_array().unwrap().iter();
    all.filter(|limit| limit["limit"] == "RLIMIT_NPROC")
        .map(|limit| {
            format!(
                "{} {}/{}",
                limit["scope"].as_str().unwrap(),
                limit["used"],
                limit["max"]
            )
        })
        .collect()
}

fn one_users_tasks_in_two_user_namespaces_are_counted_apart(sandbox: &Sandbox) {
    require!(Need::File(PYTHON), Need::Linux(5, 14));
    let user = own_user(sandbox, 0);
    let (_container, _, threads) = container(0, user);
    let mut hog = Workload::start(sandbox.namespace, "hog", |command| {
        _ = command
            .args(["0", "hog"])
            .uid(user)
            .gid(user)
            .task_limit(20)
    })
    .unwrap();
    let expected = |outside| {
        [
            format!("{user} {outside}/20"),
            format!("{user} {threads}/500"),
        ]
    };
    let mut found = task_limits(&json_report(&mut sandbox.line("limits -d0")));
    found.sort();
    assert_eq!(found, expected(1));

    // The kernel agrees: it lets the process outside start 19 threads.
    exhaust(sandbox, &mut hog);
    assert_eq!(
        task_limits(&json_report(&mut sandbox.line("limits -d0"))),
        expected(20)
    );

    // The user may not open the other namespace, and is told so.
    let mut limits = sandbox.line("limits -d0");
    let report = json_report(limits.env_remove("THRONG_READER").uid(user).gid(user));
    assert!(
        task_limits(&report).contains(&format!("{user} {threads}/500")),
        "{report}"
    );
    find_by(&report["unseen"], "what", "user_namespaces");
}

fn a_rootless_container_counts_toward_its_owners_limit(sandbox: &Sandbox) {
    require!(Need::File(PYTHON), Need::Linux(5, 14));
    let [owner, user] = [1, 2].map(|index| own_user(sandbox, index));
    let (_container, pid, threads) = container(owner, user);
    assert_eq!(threads, 29);
    let file = sandbox.namespace.scratch().join("saved");
    sandbox.line("snapshot -o").arg(&file).listing();
    for origin in ["-d0".into(), format!("--from {}", file.display())] {
        let report = json_report(&mut sandbox.line(&format!("limits {origin} -p {pid}")));
        assert_eq!(
            task_limits(&report),
            [format!("{owner} 30/30"), format!("{user} 29/500")]
        );
        assert_eq!(report["limits"][0]["consumers"][0]["pid"], pid);
    }
}

/// `throng`, run by `unshare` with these options.
fn unshared(sandbox: &Sandbox, options: &str, line: &str) -> Command {
    let mut unshare = command(UNSHARE, sandbox.reader);
    unshare.arg(options).arg(sandbox.throng().get_program());
    unshare.args(line.split(' '));
    unshare
}

#[test]
fn root_in_a_rootless_container_has_a_limit() {
    require!(Need::File(UNSHARE));
    Sandbox::run(Reader::Proc, |sandbox| {
        let user = own_user(sandbox, 3);
        let mut limits = unshared(sandbox, "-Ur", "limits -d0");
        let report = json_report(limits.uid(user).gid(user).task_limit(77));
        assert_eq!(find_by(&report["limits"], "max", 77)["scope"], "root");
        find_by(&report["unseen"], "what", "user_namespaces");
    });
}

#[test]
fn a_containers_pid_max_is_not_taken_for_the_hosts() {
    let is_per_namespace = Need::Linux(6, 14).check().is_ok();
    Sandbox::run(Reader::Proc, |sandbox| {
        let [host, file] = ["proc", "saved"].map(|name| sandbox.namespace.scratch().join(name));
        sandbox.namespace.bind_proc(&host).unwrap();
        let from_container = |line| {
            let mut command = sandbox.line(line);
            command.arg("--proc").arg(&host).nested(NestedProc::Own);
            command
        };
        let has_pid_max = |report: &Value| {
            let mut all = report["limits"].as_array().unwrap().iter();
            all.any(|limit| limit["limit"] == "pid_max")
        };
        assert!(has_pid_max(&json_report(
            sandbox.line("limits -d0 --proc").arg(&host)
        )));
        from_container("snapshot").arg("-o").arg(&file).listing();
        for report in [
            json_report(&mut from_container("limits -d0")),
            json_report(sandbox.line("limits --from").arg(&file)),
        ] {
            let is_unseen = report["unseen"].to_string().contains(r#""what":"pid_max""#);
            assert_eq!(
                [!has_pid_max(&report), is_unseen],
                [is_per_namespace; 2],
                "{report}"
            );
        }
    });
}

#[test]
fn a_limit_above_a_private_cgroup_namespace_is_found_or_said_to_be_unseen() {
    require!(Need::File(UNSHARE));
    Sandbox::run(Reader::Proc, |sandbox| {
        let _alone = CrowdLock::acquire().unwrap();
        let name = format!("throng-test-namespace-{}", std::process::id());
        let Some(outer) = Cgroup::make(&name) else {
            return skip("needs to make a cgroup with the pids controller");
        };
        let _ = fs::write(outer.0.join("cgroup.subtree_control"), "+pids");
        let inner = Cgroup::make(&format!("{name}/inner")).unwrap();
        outer.set([("pids.max", 25)]);
        // Runs `before`, and then `limits` on itself, in a namespace whose root is `inner`.
        let report = |before: &str, options: &str| {
            let script = format!(
                "echo 0 >$1/cgroup.procs && exec {UNSHARE} -Cm sh -ec '{before}; exec $0 limits -d0 -p $$ {options} --json' $0 $1"
            );
            let mut shell = command("/bin/sh", sandbox.reader);
            shell
                .args(["-c", &script])
                .arg(sandbox.throng().get_program())
                .arg(&inner.0);
            crate::objects(&crate::limits::run(&mut shell).1).remove(0)
        };
        for options in ["", "--cgroups /sys/fs/cgroup"] {
            let whole = report(":", options);
            let limit = find_by(&whole["limits"], "max", 25);
            let scope = limit["scope"].as_str().unwrap();
            assert!(scope.ends_with(&name) && !scope.contains(".."), "{limit}");
            assert_eq!(limit["consumers"][0]["name"], "throng");
        }
        let only_own =
            "mkdir -p ${0%/*}/own; mount --bind $1 ${0%/*}/own; umount -l /sys/fs/cgroup";
        find_by(&report(only_own, "")["unseen"], "what", "cgroups");
    });
}
