//! The figures of cgroups, from trees that are laid out as each version lays them out.

use std::fs;
use std::path::Path;
use std::time::Duration;

use throng_analysis::cgroup::{Figures, Reader};
use throng_scan::CgroupFs;

/// Writes the files, and reads a task's figures from them. It also checks that the files which the
/// reader saves give the same.
fn figures(files: &[(&str, &str)], task: &str) -> Figures {
    let top = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = top.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    }
    let read = |reader: &mut Reader<'_>| {
        let limits = (reader.all_cpu_limits(), reader.all_memory_limits());
        (reader.figures(task.as_bytes()), limits, reader.all_frozen())
    };
    let cgroups = CgroupFs::at(top.path());
    let mut reader = Reader::new(&cgroups);
    let found = read(&mut reader);
    drop(top);
    assert_eq!(read(&mut Reader::new(&reader.into_saved())), found);
    found.0
}

const PRESSURE: &str = "some avg10=1.50 avg60=0.00 avg300=0.00 total=2000\nfull avg10=0.25 avg60=0.00 avg300=0.00 total=7";

#[rustfmt::skip]
const VERSION_2: &[(&str, &str)] = &[
    ("cgroup.controllers", "cpu memory pids"),
    ("pod/cpu.max", "25000 50000"),
    ("pod/cpu.stat", "usage_usec 9000\nnr_periods 40\nnr_throttled 10\nthrottled_usec 3000"),
    ("pod/memory.max", "10000"),
    ("pod/memory.current", "9900"),
    ("pod/memory.stat", "file 900\nshmem 800\ninactive_file 60\nactive_file 40"),
    ("pod/cgroup.freeze", "1"),
    ("pod/cgroup.events", "populated 1\nfrozen 1"),
    ("pod/app/cpu.max", "200000 100000"),
    ("pod/app/cpu.stat", "usage_usec 5000\nnr_periods 0\nnr_throttled 0\nthrottled_usec 0"),
    ("pod/app/cpu.pressure", PRESSURE),
    ("pod/app/memory.max", "max"),
    ("pod/app/memory.high", "4000"),
    ("pod/app/memory.current", "3000"),
    ("pod/app/memory.stat", "inactive_file 60\nactive_file 40\nslab_reclaimable 900\npgmajfault 6"),
    ("pod/app/memory.swap.current", "70"),
    ("pod/app/memory.swap.max", "80"),
    ("pod/app/memory.events", "oom 3\noom_kill 2\noom_group_kill 0"),
    ("pod/app/cgroup.freeze", "0"),
];

#[rustfmt::skip]
const HYBRID: &[(&str, &str)] = &[
    ("cpu/pod/cpu.cfs_quota_us", "25000"),
    ("cpu/pod/cpu.cfs_period_us", "50000"),
    ("cpu/pod/cpu.stat", "nr_periods 40\nnr_throttled 10\nthrottled_time 3000000"),
    ("cpu/pod/app/cpu.cfs_quota_us", "-1"),
    ("cpuacct/pod/cpuacct.usage", "9000000"),
    ("memory/other/memory.limit_in_bytes", "10000"),
    ("memory/other/memory.usage_in_bytes", "9900"),
    ("memory/other/memory.stat", "active_file 1\ninactive_file 1\ntotal_inactive_file 60\ntotal_active_file 40"),
    ("memory/other/memory.memsw.limit_in_bytes", "10080"),
    ("memory/other/app/memory.limit_in_bytes", "9223372036854771712"),
    ("memory/other/app/memory.usage_in_bytes", "3000"),
    ("memory/other/app/memory.stat", "total_swap 70\ntotal_pgmajfault 6\ntotal_inactive_file 600\ntotal_active_file 400"),
    ("memory/other/app/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2"),
    ("freezer/pod/freezer.self_freezing", "1"),
    ("freezer/pod/freezer.state", "FROZEN"),
    ("freezer/pod/app/freezer.self_freezing", "0"),
    ("freezer/pod/app/freezer.state", "FROZEN"),
    ("unified/cgroup.controllers", ""),
    ("unified/app/cpu.pressure", PRESSURE),
    ("unified/app/cpu.stat", "usage_usec 5000"),
];

#[test]
fn both_versions_give_the_same_figures_and_the_tightest_limit_of_the_ancestors() {
    let hybrid =
        "6:freezer:/pod/app\n4:memory:/other/app\n2:cpuacct:/pod/app\n1:cpu:/pod/app\n0::/app\n";
    for found in [figures(VERSION_2, "0::/pod/app\n"), figures(HYBRID, hybrid)] {
        let cpu = found.tightest_cpu().unwrap();
        assert_eq!(cpu.path, Path::new("/pod"));
        assert_eq!(
            [cpu.quota_cpus(), cpu.throttled_share()],
            [Some(0.5), Some(0.25)]
        );
        assert_eq!(
            [cpu.usage, cpu.throttled],
            [9, 3].map(|ms| Some(Duration::from_millis(ms)))
        );

        assert_eq!(found.tightest_memory().unwrap().room_bytes(), Some(200));
        let own = found.memory.unwrap();
        assert_eq!(
            [
                own.unreclaimable_bytes(),
                own.max_bytes,
                own.swap_bytes,
                own.major_faults,
                own.oom_kills
            ],
            [Some(2000), None, Some(70), Some(6), Some(2)]
        );
        assert_eq!(found.memory_limits[0].swap_max_bytes, Some(80));

        let pressure = found.pressure.unwrap();
        let cpu = pressure.cpu.unwrap();
        assert_eq!(
            (
                cpu.some.avg10,
                cpu.full.unwrap().total.as_micros(),
                pressure.io
            ),
            (1.5, 7, None)
        );
        let frozen = found.frozen.unwrap();
        assert!(frozen.path == Path::new("/pod") && frozen.is_complete);
    }
}

#[test]
fn a_cgroup_that_the_tree_does_not_show_has_no_figures() {
    for task in [
        "0::/../pod/app\n",
        "0::/pod/../../etc\n",
        "0::/gone\n",
        "garbage",
        &format!("0::/pod{}", "/a".repeat(500_000)),
    ] {
        assert_eq!(figures(VERSION_2, task), Figures::default(), "{task}");
    }
    // The `cpu` controller is in a hierarchy that is not mounted.
    assert_eq!(figures(VERSION_2, "1:cpu:/a\n0::/pod/app\n").cpu, None);
}

#[test]
fn version_1_tells_of_a_memory_limit_above_the_mount_point() {
    let files = [
        ("memory/memory.limit_in_bytes", "9223372036854771712"),
        ("memory/memory.stat", "hierarchical_memory_limit 5000"),
    ];
    assert_eq!(
        figures(&files, "4:memory:/\n").memory_limits[0].max_bytes,
        Some(5000)
    );
}
