//! Runs real programs under `throng run`, in a private PID namespace. A seccomp filter kills any
//! that makes one of the kernel's System V calls.

use throng_testkit::{Namespace, Need, require};

use crate::test_dir::{THRONG, TestDir, succeed};

/// The script runs in a directory that any user can write to, and has `throng` on its `PATH`.
fn run(script: &str) -> String {
    Namespace::run(|namespace| {
        namespace.install(THRONG, "throng").unwrap();
        let preamble = format!(
            "PATH={0}:/usr/bin:/bin; export THRONG_TMPDIR={0}; mkdir -m 777 {0}/work; cd {0}/work",
            namespace.scratch().display()
        );
        succeed(
            TestDir::new()
                .shell(&format!("{preamble}\n{script}"))
                .env("LC_ALL", "C"),
        )
    })
}

#[test]
fn postgresql_runs_and_will_not_restart_while_an_old_backend_lives() {
    require!(Need::Root, Need::File("/usr/lib/postgresql/15/bin/pgbench"));
    assert_eq!(
        run(include_str!("programs/postgresql.sh")),
        "refused\n400\n"
    );
}

#[test]
fn fakeroot_builds_a_package() {
    require!(
        Need::Root,
        Need::File("/usr/bin/fakeroot-sysv"),
        Need::File("/usr/bin/dpkg-deb")
    );
    let listing = run(include_str!("programs/fakeroot.sh"));
    let has = |start, name| {
        listing
            .lines()
            .any(|line| line.starts_with(start) && line.ends_with(name))
    };
    assert!(
        has("-rwsr-xr-x root/root", "./tool") && has("crw-r--r-- daemon/mail", "./null"),
        "{listing}"
    );
}

#[test]
fn perl_has_all_three_kinds() {
    require!(Need::Root, Need::File("/usr/share/doc/perl"));
    let script = format!(
        "throng run perl <<'END'\n{}END",
        include_str!("programs/kinds.pl")
    );
    assert_eq!(run(&script), "hello 3 5,0 shared 1\n");
}

#[test]
fn python_has_all_three_kinds() {
    require!(Need::Root, Need::File("/usr/share/doc/python3-sysv-ipc"));
    let script = format!(
        "throng run python3 <<'END'\n{}END",
        include_str!("programs/kinds.py")
    );
    assert_eq!(run(&script), "(b'hello', 3) 1 b'shared' 1\nbusy\n");
}

/// A script that runs `command` in an IPC namespace in which the kernel can make no object.
fn with_no_kernel_objects(command: &str) -> String {
    format!(
        "unshare --ipc sh -ec 'cd /proc/sys/kernel; echo 0 0 0 0 > sem; echo 0 > msgmni; echo 0 > shmmni; exec \"$@\"' - {command}"
    )
}

#[test]
fn php_has_all_three_kinds() {
    require!(Need::Root, Need::File("/usr/bin/php"));
    let script = with_no_kernel_objects("throng run php $programs/kinds.php");
    assert_eq!(run(&script), "hello 3 shared busy\n3\n");
}

#[test]
fn ctypes_finds_throngs_functions_in_libc() {
    require!(Need::Root, Need::File("/usr/bin/python3"));
    let script = with_no_kernel_objects(
        "throng run python3 -c 'import ctypes; c = ctypes.CDLL(\"libc.so.6\")
s = c.semget(42, 1, 0o1600); c.semctl(s, 0, 16, 7); print(c.semctl(s, 0, 12))'",
    );
    assert_eq!(run(&script), "7\n");
}

#[test]
fn stress_ng_verifies_all_three_kinds() {
    require!(Need::Root, Need::File("/usr/bin/stress-ng"));
    for stressor in ["sem-sysv", "msg", "shm-sysv"] {
        let said = run(&format!(
            "throng run -- stress-ng --{stressor} 2 --verify --timeout 2 --metrics-brief 2>&1"
        ));
        let operations = said.lines().find_map(|line| {
            line.split_once(&format!("] {stressor} "))?
                .1
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        });
        assert!(
            said.contains(" successful run completed")
                && !said.contains("fail")
                && !said.contains("skip")
                && operations > Some(0),
            "{said}"
        );
    }
}
