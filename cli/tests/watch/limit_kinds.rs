//! `throng limits` on descriptors and on cgroups' memory and CPU, each really used up.

use std::fs;

use serde_json::Value;
use throng_testkit::{Call, Cgroup, CrowdLock, Need, Shape, require, skip};

use crate::fake_proc::write;
use crate::find_by;
use crate::limits::{fake_host, json_report, run};
use crate::python::{PYTHON, Python};
use crate::sandbox::{Reader, Run, Sandbox, rows};

on_both_readers!(
    a_process_out_of_descriptors_is_named_and_a_sandbox_is_not,
    page_cache_is_no_alarm_and_anonymous_memory_is,
);

/// Opens files until the limit that its argument gives refuses, and says the error number.
const FILL_DESCRIPTORS: &str = "
limit = int(sys.argv[1])
os.closerange(3, 4096)
resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
try:
    while True: os.dup(0)
except OSError as error: say(error.errno)";

fn a_process_out_of_descriptors_is_named_and_a_sandbox_is_not(sandbox: &Sandbox) {
    require!(Need::File(PYTHON));
    let idle = json_report(&mut sandbox.line("limits -d0"));
    assert_eq!(
        find_by(&idle["limits"], "limit", "RLIMIT_NOFILE")["binds"][0],
        1
    );

    // A table starts with room for 64.
    let [_sandboxed, small, large] = ["1", "50", "700"].map(|limit| {
        let mut python = Python::start(FILL_DESCRIPTORS, |command| _ = command.arg(limit));
        assert_eq!(python.number(), libc::EMFILE as u64);
        python
    });
    let (status, report) = run(&mut sandbox.line("limits -d0"));
    let mut found = rows(&report);
    found.retain(|row| row.contains("% ") && row.contains("RLIMIT_NOFILE"));
    let expected = [(50, small.pid), (700, large.pid)]
        .map(|(max, pid)| format!("100% {max} {max} RLIMIT_NOFILE python3 (pid {pid})"));
    assert_eq!((status, found), (1, expected.into()), "{report}");

    let file = sandbox.namespace.scratch().join("saved");
    sandbox.line("snapshot -o").arg(&file).listing();
    for origin in ["-d0".into(), format!("--from {}", file.display())] {
        let report = json_report(&mut sandbox.line(&format!("limits {origin} -p {}", large.pid)));
        let own = find_by(&report["limits"], "limit", "RLIMIT_NOFILE");
        assert_eq!([&own["used"], &own["binds"][0]], [700, large.pid]);
        let host = find_by(&report["limits"], "limit", "file-max");
        let max = fs::read_to_string("/proc/sys/fs/file-max").unwrap();
        assert_eq!(host["max"].to_string(), max.trim());
        assert_eq!(host["consumers"][0]["amount"], 753);
    }
    let metrics = run(&mut sandbox.line("limits -d0 --prometheus")).1;
    let series = "throng_limit_usage_ratio{limit=\"RLIMIT_NOFILE\",scope=\"\"} 1.000000\n";
    assert_eq!(metrics.matches(series).count(), 1, "{metrics}");
}

#[test]
fn with_bpf_counting_descriptors_opens_no_file_for_each_process() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let (processes, threads) = (1000, 1);
        sandbox.with_crowd(Shape { processes, threads }, |_| {
            let (mut limits, mut calls) = (sandbox.line("ps -eo fds="), Vec::<Call>::new());
            let output = sandbox
                .namespace
                .trace(&mut limits, |call| calls.push(call));
            let counts = crate::sandbox::listing_of(&limits, &output.unwrap());
            assert!(
                counts.lines().count() > 1000 && calls.len() < 1000,
                "{}",
                calls.len()
            );
        });
    });
}

/// The limit of this name that binds a process most tightly.
fn limit_of(sandbox: &Sandbox, options: &str, pid: u32, name: &str) -> Value {
    let report = json_report(&mut sandbox.line(&format!("limits {options} -p {pid}")));
    find_by(&report["limits"], "limit", name).clone()
}

/// Fills the page cache from a sparse file, which needs no I/O. Then it takes 95% of its cgroup's
/// limit as anonymous memory.
const FILL_MEMORY: &str = "
import mmap
input()
with open(sys.argv[1], 'rb', buffering=0) as file:
    for _ in range(256): file.read(1 << 20)
say(0)
input()
kept = mmap.mmap(-1, 121 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
ctypes.CDLL(None).mlock(ctypes.byref(ctypes.c_char.from_buffer(kept)), ctypes.c_size_t(121 << 20))
say(0)";

fn page_cache_is_no_alarm_and_anonymous_memory_is(sandbox: &Sandbox) {
    require!(Need::File(PYTHON));
    const MAX: u64 = 128 << 20;
    let _alone = CrowdLock::acquire().unwrap();
    let name = format!("throng-test-memory-{}", std::process::id());
    let Some(cgroup) = Cgroup::make_for("memory", &name) else {
        return skip("needs to make a cgroup with the memory controller");
    };
    cgroup.set([("memory.max", MAX), ("memory.limit_in_bytes", MAX)]);
    // `/tmp` may be a tmpfs, whose pages are not reclaimable.
    let sparse = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    sparse.as_file().set_len(2 * MAX).unwrap();
    let mut python = Python::start(FILL_MEMORY, |command| _ = command.arg(sparse.path()));
    cgroup.add(python.outer_pid());

    python.step();
    let limit = limit_of(sandbox, "-d0", python.pid, "memory.max");
    let [used, cache] = ["used", "reclaimable"].map(|key| limit[key].as_u64().unwrap());
    assert!(
        limit["max"] == MAX && used < MAX / 4 && cache > MAX / 4,
        "{limit}"
    );

    python.step();
    let (status, report) = run(&mut sandbox.line(&format!("limits -d0 -p {}", python.pid)));
    assert!(
        status == 1 && report.contains(&format!("{name} is nearly exhausted: 12")),
        "{report}"
    );
    let file = sandbox.namespace.scratch().join("saved");
    sandbox.line("snapshot -o").arg(&file).listing();
    let saved = limit_of(
        sandbox,
        &format!("--from {}", file.display()),
        python.pid,
        "memory.max",
    );
    assert!(
        saved["ratio"].as_f64() > Some(0.9) && saved["consumers"][0]["pid"] == python.pid,
        "{saved}"
    );
}

#[test]
fn a_cpu_quota_is_full_while_it_throttles_and_empty_when_idle() {
    require!(Need::File(PYTHON));
    Sandbox::run(Reader::Proc, |sandbox| {
        let _alone = CrowdLock::acquire().unwrap();
        let name = format!("throng-test-cpu-{}", std::process::id());
        let Some(cgroup) = Cgroup::make_for("cpu", &name) else {
            return skip("needs to make a cgroup with the cpu controller");
        };
        cgroup.set([("cpu.max", 5000), ("cpu.cfs_quota_us", 5000)]);
        let mut python = Python::start("input(); say(0)\nwhile True: pass", |_| {});
        cgroup.add(python.outer_pid());
        let pid = python.pid;
        throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
        let idle = limit_of(sandbox, "-d0.1", pid, "cpu.max");
        assert!(idle["used"] == 0 && idle["max"] == 50, "{idle}");

        python.step();
        // On a busy machine the process may not get its quota in every period.
        let is_full = |limit: &Value| {
            limit["ratio"].as_f64() > Some(0.9) && limit["consumers"][0]["pid"] == pid
        };
        let full = (0..100)
            .map(|_| limit_of(sandbox, "-d0.5", pid, "cpu.max"))
            .find(is_full);
        assert!(full.unwrap()["throttled_periods"].as_u64() > Some(0));
    });
}

#[test]
fn a_copy_of_version_2_gives_memory_and_the_average_use_of_a_quota() {
    let directory = tempfile::tempdir().unwrap();
    let (_fake, limits) = fake_host(directory.path());
    for (file, contents) in [
        ("memory.max", "4294967296"),
        ("memory.high", "2147483648"),
        ("memory.current", "2147483648"),
        ("memory.stat", "active_file 536870912\ninactive_file 0"),
        ("memory.events", "oom_kill 3"),
        ("cpu.max", "150000 100000"),
        (
            "cpu.stat",
            "usage_usec 12000000\nnr_periods 100\nnr_throttled 25",
        ),
    ] {
        write(
            &directory.path().join("sys/fs/cgroup/db").join(file),
            contents,
        );
    }
    let (status, report) = run(limits().arg("--all"));
    for line in [
        "80% 1.200 1.500 cpu.max cgroup /db",
        "Periods 25 of 100 throttled so far; the use is their average",
        "75% 1.5G 2.0G memory.high cgroup /db",
        "memory.max of cgroup /db may have been reached earlier: 1.5G of 4.0G",
        "Cache 512.0M more, which the kernel can reclaim",
        "Killed 3 OOM kills so far",
    ] {
        assert!(
            status == 0 && rows(&report).contains(&line.into()),
            "{line}\n{report}"
        );
    }
    let metrics = run(limits().arg("--prometheus")).1;
    for series in [
        "throng_limit_used{limit=\"memory.max\",scope=\"/db\"} 1610612736\n",
        "throng_limit_oom_kills_total{limit=\"memory.max\",scope=\"/db\"} 3\n",
        "throng_limit_throttled_ratio{limit=\"cpu.max\",scope=\"/db\"} 0.250000\n",
    ] {
        assert!(metrics.contains(series), "{series}{metrics}");
    }
}
