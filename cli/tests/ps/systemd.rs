//! The columns for systemd's units, slices, sessions and machines.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::mount::{MountFlags, mount};
use serde_json::json;
use throng_testkit::{Need, procps, require, skip};

use crate::columns::{processes_with, save};
use crate::json::objects;
use crate::sandbox::{Reader, Run, Sandbox, command, rows};

const KEYS: &str = "unit uunit slice lsession ouid machine seat";

/// A cgroup's path, and its `unit`, `uunit`, `slice`, `lsession` and `ouid`.
#[rustfmt::skip]
const CASES: [(&str, &str); 24] = [
    ("/", "- - -.slice - -"),
    ("/init.scope", "init.scope - -.slice - -"),
    ("/system.slice", "- - system.slice - -"),
    ("/system.slice/ssh.service", "ssh.service - system.slice - -"),
    ("/system.slice/a.service/b.slice/c.service", "a.service - system.slice - -"),
    ("/system.slice/system-getty.slice/getty@tty1.service", "getty@tty1.service - system-getty.slice - -"),
    ("/_cpu.slice/_memory.service", "memory.service - cpu.slice - -"),
    (r"/system.slice/dev-disk-by\x2duuid-0123456789\x2dabcdef.swap", r"dev-disk-by\x2duuid-0123456789\x2dabcdef.swap - system.slice - -"),
    ("/user.slice/user-1000.slice/session-c2.scope", "session-c2.scope - user-1000.slice c2 1000"),
    ("/user.slice/user-999.slice/session-7.scope/x.service", "session-7.scope x.service user-999.slice 7 999"),
    ("/user.slice/user-0.slice/user@0.service", "user@0.service - user-0.slice - 0"),
    ("/user.slice/user-0.slice/user@0.service/init.scope", "user@0.service init.scope user-0.slice - 0"),
    ("/user.slice/user-5.slice/user@5.service/app.slice/a-b.slice/_io.service/w", "user@5.service io.service user-5.slice - 5"),
    ("/user.slice/user-05.slice/user@05.service/a.service", "user@05.service - user-05.slice - -"),
    ("/user.slice/user-65535.slice/session-a_b.scope/a.service", "session-a_b.scope - user-65535.slice - -"),
    ("/user.slice/user-5.slice/more.slice/a.scope", "a.scope - more.slice - -"),
    (r"/machine.slice/machine-qemu\x2d1\x2dweb.scope/libvirt", r"machine-qemu\x2d1\x2dweb.scope - machine.slice - -"),
    ("/machine.slice/systemd-nspawn@db.service/payload/system.slice/x.service", "systemd-nspawn@db.service - machine.slice - -"),
    ("/docker/abc/system.slice/a.service", "- - -.slice - -"),
    ("/system.slice/template@.service", "- - system.slice - -"),
    ("/system.slice/@a.service", "- - system.slice - -"),
    ("/system.slice/a b.service", "- - system.slice - -"),
    ("/system.slice/a.other", "- - system.slice - -"),
    ("/a@b.slice/c.service", "- - -.slice - -"),
];

/// The text of `cgroup`, with `PATH` for the path, on hosts with cgroup v2, v1 and both.
const UNIFIED: &str = "0::PATH\n";
const LEGACY: &str = "2:cpu:/other.service\n1:name=systemd:PATH\n0::/\n";
const HYBRID: &str = "2:cpu:/other.service\n1:name=systemd:PATH\n0::PATH\n";

/// Puts PID 1 in `root/init.scope`, and a process in each of [`CASES`] below `root`. Returns the
/// option that selects those processes.
fn populate(sandbox: &Sandbox, layout: &str, root: &str) -> String {
    let text = |path: &str| layout.replace("PATH", &format!("{root}{path}"));
    let init = text("/init.scope");
    sandbox.namespace.cover("/proc/1/cgroup", &init).unwrap();
    processes_with(sandbox, "cgroup", &CASES, |(path, _), _| text(path))
}

/// Gives the sandbox its own `/run`, with one machine and one seat.
fn fill_run() {
    mount("tmpfs", "/run", "tmpfs", MountFlags::empty(), None).unwrap();
    fs::create_dir_all("/run/systemd/machines").unwrap();
    fs::create_dir_all("/run/systemd/sessions").unwrap();
    let link = r"/run/systemd/machines/unit:machine-qemu\x2d1\x2dweb.scope";
    symlink("registered", link).unwrap();
    fs::write("/run/systemd/sessions/c2", "UID=1000\nSEAT=seat0\n").unwrap();
    fs::write("/run/systemd/sessions/7", "UID=999\nREMOTE=1\n").unwrap();
}

#[test]
fn units_slices_and_owners_come_from_the_cgroup_path() {
    for (layout, root) in [
        (UNIFIED, ""),
        (LEGACY, ""),
        (HYBRID, ""),
        (LEGACY, "/lxc/guest"),
    ] {
        Sandbox::run(Reader::Proc, |sandbox| {
            let pids = populate(sandbox, layout, root);
            for origin in [String::new(), save(sandbox, "")] {
                let format = "unit=,uunit=,slice=,lsession=,ouid=";
                let listing = sandbox
                    .ps(&format!("{origin} {pids} -o {format}"))
                    .listing();
                assert_eq!(
                    rows(&listing),
                    CASES.map(|case| case.1),
                    "{layout}{root} {origin}"
                );
            }
        });
    }
}

#[test]
fn machines_and_seats_come_from_run_only_for_this_host() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let pids = populate(sandbox, UNIFIED, "");
        fill_run();
        let known = |origin: &str| {
            let mut all =
                objects(&mut sandbox.ps(&format!("{origin} {pids} -o machine,seat,ouid")));
            all.retain(|row| !row["machine"].is_null() || !row["seat"].is_null());
            all
        };
        let machine = |name| json!({"machine": name, "seat": null, "ouid": null});
        let seated = json!({"machine": null, "seat": "seat0", "ouid": 1000});
        assert_eq!(known(""), [seated, machine("registered")]);
        assert_eq!(
            known(&save(sandbox, "")),
            [machine("qemu-1-web"), machine("db")]
        );
    });
}

#[test]
fn the_columns_are_those_of_a_procps_that_has_libsystemd() {
    require!(Need::Procps);
    for root in ["", "/lxc/guest"] {
        Sandbox::run(Reader::Proc, |sandbox| {
            let pids = populate(sandbox, HYBRID, root);
            fill_run();
            let theirs = |arguments: &str| {
                let mut ps = command(procps().unwrap(), Reader::Automatic);
                ps.args(arguments.split(' ')).listing()
            };
            if theirs("-p 1 -o unit=") != "init.scope\n" {
                return skip("needs a procps with libsystemd, and cgroups in /sys/fs/cgroup");
            }
            for key in KEYS.split(' ') {
                for options in [
                    format!("-o {key},pid,{key}:2,{key} --sort {key},pid"),
                    format!("-o pid,{key} --cols 20"),
                ] {
                    let arguments = format!("{pids} {options}");
                    assert_eq!(
                        sandbox.ps(&arguments).listing(),
                        theirs(&arguments),
                        "{root} {options}"
                    );
                }
            }
        });
    }
}
