//! `throng run --limit`, and `throng ipcs -l`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use throng_sysv::Namespace;
use throng_testkit::{Need, require};

use crate::test_dir::{
    TestDir, fail, scenario_program, succeed, wait_until, with_private_kernel_ipc,
};

/// A scenario with its arguments, in a run that has these limits, each as `NAME=VALUE`.
pub fn in_a_run(dir: &TestDir, limits: &[&str], scenario: &[&str]) -> Command {
    let mut command = dir.throng(&["run"]);
    command.args(limits.iter().flat_map(|limit| ["--limit", limit]));
    command.arg(scenario_program()).args(scenario);
    command
}

/// The same, in a new IPC namespace of the kernel's.
pub fn on_the_kernel(dir: &TestDir, limits: &[&str], scenario: &[&str]) -> Command {
    let write = |limit: &&str| {
        let (name, value) = limit.split_once('=').unwrap();
        format!("echo {value} >/proc/sys/kernel/{name}; ")
    };
    let script = limits.iter().map(write).collect::<String>() + "exec \"$@\"";
    let mut command = dir.command("sh");
    command.args(["-ec", &script, "sh"]);
    with_private_kernel_ipc(command.arg(scenario_program()).args(scenario));
    command
}

fn limits_of(dir: &TestDir, options: &str) -> Value {
    let script = format!("$throng ipcs --namespace ipc -l --json {options}");
    serde_json::from_str(&succeed(&mut dir.shell(&script))).unwrap()
}

#[test]
fn a_message_of_64_kib_goes_through_once_the_limits_allow_it() {
    let (dir, scenario) = (TestDir::new(), ["a_message_of_64_kib_goes_through"]);
    for start in [in_a_run, on_the_kernel] {
        let mut only_msgmax = start(&dir, &["msgmax=65536"], &scenario);
        fail(&mut only_msgmax, 1, "temporarily unavailable");
        fail(&mut start(&dir, &[], &scenario), 1, "Invalid argument");
        let both = ["msgmax=65536", "msgmnb=65536"];
        succeed(&mut start(&dir, &both, &scenario));
        require!(Need::Root);
    }
}

#[test]
fn limits_last_in_a_named_namespace_and_later_runs_change_only_those_they_name() {
    let dir = TestDir::new();
    succeed(&mut dir.shell(
        "run() { $throng run --namespace ipc \"$@\" true; }
        run --limit 'kernel.sem = 1 2\t3 4' --limit msgmax=1 --limit msgmax=5 --limit shmmni=0
        run --limit SEMOPM=6 --limit kernel.shmmax=18446744073709551615
        run",
    ));
    let expected = json!({
        "semmsl": 1, "semmns": 2, "semopm": 6, "semmni": 4,
        "msgmax": 5, "msgmnb": 16_384, "msgmni": 32_000,
        "shmmax": u64::MAX, "shmall": u64::MAX - (1 << 24), "shmmni": 0,
    });
    assert_eq!(limits_of(&dir, ""), expected);
    assert_eq!(
        succeed(&mut dir.throng(&["ipcs", "--namespace=ipc", "-lq"])),
        "------ Message Queue Limits --------\n\
         msgmax                    5 bytes in a message\n\
         msgmnb                16384 bytes in a new queue\n\
         msgmni                32000 queues\n"
    );
    let mut make = dir.throng(&["run", "--namespace=ipc", "ipcmk", "-M", "1"]);
    fail(make.env("LC_ALL", "C"), 1, "No space left");
}

/// The test plays a run that is in the middle of changing another limit.
#[test]
fn runs_that_set_different_limits_at_once_keep_each_others() {
    let dir = TestDir::new();
    let namespace = Namespace::open(dir.path("ipc")).unwrap();
    let mut member = namespace.join().unwrap();
    let turn = File::open(dir.path("ipc")).unwrap();
    turn.lock().unwrap();
    let mut limits = member.ipc().limits();

    let mut run = dir.throng(&["run", "--namespace=ipc", "--limit=msgmax=1", "true"]);
    let mut run = run.spawn().unwrap();
    let (call, in_flock) = (
        format!("/proc/{}/syscall", run.id()),
        format!("{} ", libc::SYS_flock),
    );
    wait_until(|| fs::read_to_string(&call).unwrap().starts_with(&in_flock));
    limits.msgmnb = 2;
    member.ipc().set_limits(limits).unwrap();
    turn.unlock().unwrap();
    assert!(run.wait().unwrap().success());
    let expected = json!({"msgmax": 1, "msgmnb": 2, "msgmni": 32_000});
    assert_eq!(limits_of(&dir, "-q"), expected);
}

#[test]
fn a_nested_run_has_limits_of_its_own() {
    let script = "$throng run --limit sem=1,2,3,4 sh -c '
        $throng run --limit semmni=5 cat /proc/sys/kernel/sem; cat /proc/sys/kernel/sem'";
    assert_eq!(
        succeed(&mut TestDir::new().shell(script)),
        "32000\t1024000000\t500\t5\n1\t2\t3\t4\n"
    );
}

#[test]
fn a_bad_limit_is_explained_before_anything_is_made_or_started() {
    let dir = TestDir::new();
    for (limit, cause) in [
        ("msgmax", "NAME=VALUE"),
        ("msgmx=1", "\"msgmx\" (the names are sem, semmsl,"),
        ("=1", "no limit is named"),
        ("msgmax=", "one number"),
        ("msgmax=65,536", "one number"),
        ("sem=1 2 3", "four numbers: semmsl,semmns,semopm,semmni"),
        (
            "sem=1 2 65537 4",
            "semopm must be a decimal number from 0 to 65536",
        ),
        ("msgmax=67108865", "from 0 to 67108864"),
        ("msgmax=64K", "no unit"),
        ("msgmax=-1", "from 0 to"),
        ("msgmax=010", "leading zero"),
        ("shmmax=18446744073709551616", "from 0 to"),
    ] {
        let mut run = dir.throng(&["run", "--namespace=ipc", "--limit=msgmni=1", "--limit"]);
        fail(run.args([limit, "touch", "started"]), 125, cause);
    }
    assert!(!dir.path("ipc").exists() && !dir.path("started").exists());
}
