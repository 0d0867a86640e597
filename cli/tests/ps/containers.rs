//! What throng adds for containers: PIDs in the innermost PID namespace, container and pod IDs, and
//! selection by cgroup.

use std::fs;

use serde_json::json;
use throng_testkit::ShortLived;

use crate::json::objects;
use crate::other_proc::copy_proc;
use crate::sandbox::{Reader, Run, Sandbox, numbers, rows};

const ID: &str = "3f4e8a1b9c2d7e6f5a4b3c2d1e0f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c4d3e2f";
const POD: &str = "8dbf5a1e-04c3-4b7a-9f26-d1e5c7a3b980";

/// The text of a `cgroup` file. `POD_` is the pod's UID as systemd writes it, with underscores.
/// The columns must show a container where the text has `ID`, and a pod where it has `POD`.
const CGROUPS: [&str; 13] = [
    "0::/docker/ID",
    "0::/system.slice/docker-ID.scope",
    "5:cpu,cpuacct:/docker/ID\n1:name=systemd:/docker/ID\n0::/",
    "9:pids:/\n4:memory:/docker/ID\n0::/",
    "0::/machine.slice/libpod-ID.scope",
    "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
    "0::/kubepods/burstable/podPOD/ID",
    "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podPOD_.slice/cri-containerd-ID.scope",
    "0::/kubepods.slice/kubepods-podPOD_.slice/crio-ID.scope",
    "0::/kubepods.slice/kubepods-podPOD_.slice",
    "0::/",
    "0::/system.slice/docker.service",
    "0::/user.slice/user-1000.slice/session-c0ffee.scope",
];

on_both_readers!(
    nspid_and_nstid_are_the_numbers_in_the_innermost_namespace,
    selection_by_cgroup_reads_the_live_host,
);

fn nspid_and_nstid_are_the_numbers_in_the_innermost_namespace(sandbox: &Sandbox) {
    let outer = sandbox.fixtures(&["nested"]).pid("nested");
    let pids = format!("{outer},{},{},{}", outer + 1, outer + 2, outer + 3);
    let listing = sandbox
        .ps(&format!("-L -o nspid=,nstid=,comm= -p {pids}"))
        .listing();
    let outermost = format!("{outer} {outer} nested");
    let inner = [
        "1 1 inner-init",
        "1 4 inner-thread",
        "2 2 inner-child",
        "1 1 innermost-init",
    ];
    assert_eq!(rows(&listing), [&[outermost.as_str()], &inner[..]].concat());
}

fn selection_by_cgroup_reads_the_live_host(sandbox: &Sandbox) {
    let cgroups = fs::read_to_string("/proc/1/cgroup").unwrap();
    let paths = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));
    let deepest = paths.max_by_key(|path| path.len()).unwrap();
    let listing = sandbox.ps("-o comm= --cgroup").arg(deepest).listing();
    assert_eq!(listing, "testproc\nthrong\n");

    let none = sandbox
        .ps("-o comm= --cgroup /no/such/group")
        .output()
        .unwrap();
    assert_eq!(
        (none.status.code(), none.stdout, none.stderr),
        (Some(1), vec![], vec![])
    );
}

/// Makes a copy of `/proc` with one process in each of `cgroups`, and every other process in the
/// root cgroup. Returns the option that reads it, and the PIDs.
fn proc_with_cgroups(sandbox: &Sandbox, cgroups: &[&str]) -> (String, Vec<u32>) {
    let start = |_| ShortLived::start(sandbox.namespace).unwrap().pid();
    let pids: Vec<u32> = cgroups.iter().map(start).collect();
    let copy = copy_proc(sandbox);
    for task in sandbox.namespace.tasks() {
        let index = pids.iter().position(|&pid| pid == task.pid);
        let text = index
            .map_or("0::/", |index| cgroups[index])
            .replace("ID", ID);
        let text = text
            .replace("POD_", &POD.replace('-', "_"))
            .replace("POD", POD)
            + "\n";
        let process = copy.join(task.pid.to_string());
        fs::write(process.join("cgroup"), &text).unwrap();
        fs::write(process.join(format!("task/{}/cgroup", task.tid)), &text).unwrap();
    }
    (format!("--proc {}", copy.display()), pids)
}

#[test]
fn container_and_pod_are_parsed_from_each_runtimes_cgroup_path() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let (proc, pids) = proc_with_cgroups(sandbox, &CGROUPS);
        for (cgroup, pid) in CGROUPS.iter().zip(pids) {
            let id = cgroup.contains("ID").then_some(ID);
            let pod = cgroup.contains("POD").then_some(POD);
            let row = format!("{} {}", id.map_or("-", |id| &id[..12]), pod.unwrap_or("-"));
            let listing = sandbox
                .ps(&format!("{proc} -p {pid} -o container=,pod="))
                .listing();
            assert_eq!(rows(&listing), [row], "{cgroup}");
            let shown = objects(&mut sandbox.ps(&format!("{proc} -p {pid} -o container,pod")));
            assert_eq!(shown, [json!({"container": id, "pod": pod})], "{cgroup}");
        }
    });
}

#[test]
fn cgroup_selects_tasks_with_any_path_that_starts_with_the_prefix() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let cgroups = [
            "0::/shop/web",
            "4:memory:/other\n3:cpu:/shop/db\n0::/",
            "0::/shopping",
            "0::/mall/shop/web",
        ];
        let (proc, pids) = proc_with_cgroups(sandbox, &cgroups);
        let selected = |selection: &str| {
            numbers(&sandbox.ps(&format!("{proc} -o pid= {selection}")).listing())
        };
        assert_eq!(selected("--cgroup /shop"), pids[..3]);
        assert_eq!(selected("--cgroup=/shop/"), pids[..2]);
        assert_eq!(selected("--cgroup /shop/db -L"), [pids[1], pids[1]]);
        assert_eq!(selected("--cgroup /mall -p 1"), [1, pids[3]]);
        assert_eq!(selected("--cgroup /shop -N"), [1, pids[3]]);
    });
}
