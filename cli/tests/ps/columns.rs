//! The columns that procps 4.0.6 added, `run_delay`, and `lxc`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use throng_testkit::{
    Need, Procps, ShortLived, allowed_cpus, pin_to_cpu, require, wait_until_idle,
};

use crate::json::objects;
use crate::other_proc::copy_proc;
use crate::sandbox::{Reader, Run, Sandbox, command, host_ps, numbers, rows};

const NEWEST: Procps = Procps::V4_0_6;

const CAP_CHOWN: u64 = 1;
const CAP_KILL: u64 = 1 << 5;
const CAP_NET_RAW: u64 = 1 << 13;

on_both_readers!(
    environ_fds_and_pcaps_show_what_a_process_was_given,
    the_new_columns_are_laid_out_and_sorted_as_in_procps,
    cpu_shows_the_processor_only_as_4_0_6,
    run_delay_is_each_threads_own,
    a_snapshot_has_capabilities_and_fds_but_hugetlb_only_with_full,
);

/// A sleeping process of root's.
struct Sleeper(Child);

impl Sleeper {
    /// Starts one with `VALUE` as its whole environment, `descriptors` open, and `capabilities`.
    fn start(
        sandbox: &Sandbox,
        pid: u32,
        value: &str,
        descriptors: u32,
        capabilities: u64,
    ) -> Self {
        let mut sleep = Command::new("/bin/sleep");
        sleep.arg("600").env_clear().env("VALUE", value);
        sleep.stdin(Stdio::null());
        // SAFETY: the closure only makes system calls, and they take no pointers.
        unsafe {
            sleep.pre_exec(move || {
                for inherited in 3..1024 {
                    libc::fcntl(inherited, libc::F_SETFD, libc::FD_CLOEXEC);
                }
                for _ in 3..descriptors {
                    libc::dup(0);
                }
                // `execve` gives root its bounding set as its permitted set.
                for bit in (0..64u64).filter(|bit| capabilities & (1 << bit) == 0) {
                    libc::prctl(libc::PR_CAPBSET_DROP, bit, 0u64, 0u64, 0u64);
                }
                Ok(())
            });
        }
        sandbox.namespace.set_next_pid(pid).unwrap();
        Self(sandbox.namespace.spawn_sleeping(&mut sleep))
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

const SLEEPERS: &str = "-p 71,72,73";

/// Starts the processes that [`SLEEPERS`] selects. Each column puts them in another order.
fn sleepers(sandbox: &Sandbox) -> [Sleeper; 3] {
    let long = format!("two\nlines\x1b {}", "x".repeat(90));
    let all = [
        Sleeper::start(sandbox, 71, "m", 120, CAP_CHOWN | CAP_NET_RAW),
        Sleeper::start(sandbox, 72, &long, 3, 0),
        Sleeper::start(sandbox, 73, "a b", 14, CAP_KILL),
    ];
    wait_until_idle(sandbox.namespace).unwrap();
    all
}

#[track_caller]
fn assert_as_procps(sandbox: &Sandbox, version: Procps, arguments: &str) {
    let mut theirs = command(version.program("ps"), Reader::Automatic);
    let theirs = theirs.args(arguments.split(' ')).listing();
    let mut ours = sandbox.ps(arguments);
    let ours = ours.env("THRONG_PROCPS", version.number()).listing();
    assert_eq!(ours, theirs, "{version:?}: ps {arguments}");
}

/// Starts a process for each text, and mounts that text over its `/proc/PID/file`. Returns the
/// option that selects the processes. `text` is given the file's true contents.
pub fn processes_with<T>(
    sandbox: &Sandbox,
    file: &str,
    cases: &[T],
    text: impl Fn(&T, &str) -> String,
) -> String {
    let start = |case| {
        let pid = ShortLived::start(sandbox.namespace).unwrap().pid();
        let path = format!("/proc/{pid}/{file}");
        let contents = text(case, &fs::read_to_string(&path).unwrap());
        sandbox.namespace.cover(&path, &contents).unwrap();
        pid.to_string()
    };
    format!(
        "-p {}",
        cases.iter().map(start).collect::<Vec<_>>().join(",")
    )
}

fn environ_fds_and_pcaps_show_what_a_process_was_given(sandbox: &Sandbox) {
    let _sleepers = sleepers(sandbox);
    let listing = sandbox.ps("-p 71,73 -o fds,pcap,pcaps,environ").listing();
    let expected = [
        "FDS PCAP PCAPS ENVIRONMENT",
        "120 0000000000002001 chown,net_raw VALUE=m",
        "14 0000000000000020 kill VALUE=a b",
    ];
    assert_eq!(rows(&listing), expected);
    assert_eq!(
        objects(&mut sandbox.ps("-p 72 -o fds,pcap,pcaps")),
        [json!({"fds": 3, "pcap": "0000000000000000", "pcaps": null})]
    );
    let mut by_user = sandbox.ps("-p 71 -o environ=");
    by_user.env_remove("THRONG_READER");
    assert_eq!(by_user.unprivileged().listing(), "-\n");
}

fn the_new_columns_are_laid_out_and_sorted_as_in_procps(sandbox: &Sandbox) {
    require!(Need::ProcpsVersion(NEWEST));
    let _sleepers = sleepers(sandbox);
    for key in "cpu docker environ fds htprv htshr pcap pcaps".split(' ') {
        for options in [
            format!("-o {key},pid,{key}:2,{key}"),
            format!("-o pid,pid,pid,{key} --cols 20"),
            format!("-m -o {key},s"),
            format!("-L -o {key},s"),
            format!("-o pid --sort {key},pid"),
            format!("-o pid --sort -{key},pid"),
        ] {
            assert_as_procps(sandbox, NEWEST, &format!("{SLEEPERS} {options}"));
        }
    }
}

fn cpu_shows_the_processor_only_as_4_0_6(sandbox: &Sandbox) {
    let _sleepers = sleepers(sandbox);
    for version in Procps::installed() {
        assert_as_procps(sandbox, version, &format!("{SLEEPERS} -o cpu,psr"));
    }
}

fn run_delay_is_each_threads_own(sandbox: &Sandbox) {
    require!(Need::File("/proc/1/schedstat"));
    // With a CPU for each, no thread need ever wait for one.
    pin_to_cpu(allowed_cpus()[0]);
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let in_file = |tid: u32| {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).unwrap();
        let delay: u64 = text.split(' ').nth(1).unwrap().parse().unwrap();
        json!({"tid": tid, "run_delay": delay})
    };
    let tids = numbers(&sandbox.ps(&format!("-L -p {pid} -o tid=")).listing());
    let expected: Vec<_> = tids.into_iter().map(in_file).collect();
    assert!(expected.iter().any(|row| row["run_delay"] != 0));

    let file = save(sandbox, "");
    for origin in ["", &file] {
        let listed =
            |mode| objects(&mut sandbox.ps(&format!("{origin} {mode} -p {pid} -o tid,run_delay")));
        assert_eq!(listed("-L"), expected, "{origin}");
        assert_eq!(listed(""), expected[..1], "{origin}");
    }
}

/// Takes a snapshot, and returns the option that reads it.
pub fn save(sandbox: &Sandbox, options: &str) -> String {
    let file = sandbox
        .namespace
        .scratch()
        .join(format!("snapshot{options}"));
    let mut snapshot = sandbox.line(&format!("snapshot {options} -o {}", file.display()));
    let output = snapshot.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    format!("--from {}", file.display())
}

fn a_snapshot_has_capabilities_and_fds_but_hugetlb_only_with_full(sandbox: &Sandbox) {
    let _sleepers = sleepers(sandbox);
    let (usual, full) = (save(sandbox, ""), save(sandbox, "--full"));
    let ps = |origin: &str, keys: &str| sandbox.ps(&format!("{origin} {SLEEPERS} -o {keys}"));
    assert_eq!(
        ps(&usual, "pcap,fds").listing(),
        ps("", "pcap,fds").listing()
    );
    for key in ["htprv", "htshr"] {
        assert_eq!(ps(&full, key).listing(), ps("", key).listing());
        let error = ps(&usual, key).error_line();
        assert!(error.contains(key) && error.contains("--full"), "{error}");
    }
}

#[test]
fn replay_serves_the_run_delay_and_the_capabilities() {
    require!(Need::Fuse, Need::File("/proc/1/schedstat"));
    Sandbox::run(Reader::Proc, |sandbox| {
        let _sleepers = sleepers(sandbox);
        let script = "cut -d' ' -f2 /proc/71/schedstat; grep ^Cap /proc/71/status";
        let file = save(sandbox, "").replace("--from ", "");
        let mut replay = sandbox.line(&format!("replay {file} -- /bin/sh -c"));
        let mut live = command("/bin/sh", Reader::Automatic);
        assert_eq!(
            replay.arg(script).listing(),
            live.args(["-c", script]).listing()
        );
    });
}

/// Linux before 6.2 and copies of `/proc` do not give the count as the directory's size.
#[test]
fn descriptors_are_counted_if_the_size_of_fd_is_not_their_number() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let copy = copy_proc(sandbox);
        fs::create_dir(copy.join("1/fd")).unwrap();
        for name in ["0", "1", "17", "1024"] {
            fs::write(copy.join("1/fd").join(name), "").unwrap();
        }
        let mut ps = sandbox.ps(&format!("--proc {} -p 1 -o fds=", copy.display()));
        assert_eq!(numbers(&ps.listing()), [4]);
    });
}

#[test]
fn htprv_and_htshr_are_the_hugetlb_lines_of_smaps_rollup() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let sizes = [(4096, 2048), (1 << 20, 0), (2048, 6144)];
        let pids = processes_with(
            sandbox,
            "smaps_rollup",
            &sizes,
            |(private, shared), text| {
                let replace = |line: &str| match line.split(':').next() {
                    Some("Private_Hugetlb") => format!("Private_Hugetlb: {private} kB\n"),
                    Some("Shared_Hugetlb") => format!("Shared_Hugetlb: {shared} kB\n"),
                    _ => format!("{line}\n"),
                };
                text.lines().map(replace).collect()
            },
        );
        for origin in [String::new(), save(sandbox, "--full")] {
            let mut ps = sandbox.ps(&format!("{origin} {pids} -o htprv=,htshr="));
            assert_eq!(rows(&ps.listing()), ["4096 2048", "1048576 0", "2048 6144"]);
        }
        require!(Need::ProcpsVersion(NEWEST));
        for key in ["htprv", "htshr"] {
            let arguments = format!("{pids} -o htprv,htshr,pid --sort {key}");
            assert_as_procps(sandbox, NEWEST, &arguments);
        }
    });
}

#[test]
fn pcaps_names_any_set_as_procps_does() {
    require!(Need::ProcpsVersion(NEWEST));
    Sandbox::run(Reader::Proc, |sandbox| {
        const FULL: u64 = (1 << 41) - 1;
        let mut random = fastrand::Rng::with_seed(1);
        let mut sets = vec![0, FULL, FULL >> 1, FULL & !0xf_ffff, 0xf_ffff];
        // About half of these have too many names to fit.
        sets.extend((0..60).map(|_| random.u64(..=FULL)));
        let pids = processes_with(sandbox, "status", &sets, |set, text| {
            let line = text.lines().find(|line| line.starts_with("CapPrm:"));
            text.replace(line.unwrap(), &format!("CapPrm:\t{set:016x}"))
        });
        assert_as_procps(
            sandbox,
            NEWEST,
            &format!("{pids} -o pcap,pcaps,pid --sort pcaps"),
        );

        let listed = objects(&mut sandbox.ps(&format!("{pids} -o pcaps")));
        let all_but_one = listed[2]["pcaps"].as_str().unwrap();
        assert!(all_but_one.ends_with(",perfmon,bpf"), "{all_but_one}");
    });
}

#[test]
fn docker_follows_procpss_rule() {
    let cases = [
        ("0::/docker/@", "aaaaaaaaaaaa"),
        ("0::/system.slice/docker-%.scope", "bbbbbbbbbbbb"),
        ("2:cpu:/docker/%\n0::/docker/@", "bbbbbbbbbbbb"),
        ("0::/docker/@/docker/%", "aaaaaaaaaaaa"),
        ("0::/docker-@.scope/docker-%.scope", "aaaaaaaaaaaa"),
        ("0::/docker/@/x/docker-%.scope", "bbbbbbbbbbbb"),
        ("0::/docker-x/docker/@", "-"),
        ("0::/docker/@0", "-"),
        ("0::/docker/abc", "-"),
        ("0::/machine.slice/libpod-@.scope", "-"),
    ];
    Sandbox::run(Reader::Proc, |sandbox| {
        let pids = processes_with(sandbox, "cgroup", &cases, |(text, _), _| {
            (text.replace('@', &"a".repeat(64))).replace('%', &"b".repeat(64)) + "\n"
        });
        let listing = sandbox.ps(&format!("{pids} -o docker=")).listing();
        assert_eq!(rows(&listing), cases.map(|(_, id)| id));
        require!(Need::ProcpsVersion(NEWEST));
        assert_as_procps(
            sandbox,
            NEWEST,
            &format!("{pids} -o docker,pid --sort -docker,pid"),
        );
    });
}

#[test]
fn a_long_lxc_name_overflows_its_column() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let cgroup = ["0::/lxc.payload.web-frontend-1/init.scope\n"];
        let pid = processes_with(sandbox, "cgroup", &cgroup, |&text, _| text.into());
        let arguments = format!("{pid} -o lxc=,s=");
        wait_until_idle(sandbox.namespace).unwrap();
        assert_eq!(sandbox.ps(&arguments).listing(), "web-frontend-1 S\n");
        require!(Need::Procps);
        assert_as_procps(sandbox, Procps::V4_0_2, &arguments);
    });
}

#[test]
fn every_keyword_of_each_version_is_listed_with_its_header() {
    for version in Procps::installed() {
        let ours = host_ps("L")
            .env("THRONG_PROCPS", version.number())
            .listing();
        let ours = rows(&ours);
        let mut theirs = command(version.program("ps"), Reader::Automatic);
        // procps cuts a header to eight characters here. Keywords with `_` first test its layout.
        for row in rows(&theirs.arg("L").listing()) {
            let is_listed = ours.iter().any(|own| own.starts_with(&row));
            assert!(is_listed || row.starts_with('_'), "{version:?}: {row}");
        }
    }
}
