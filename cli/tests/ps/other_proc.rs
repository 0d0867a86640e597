//! A procfs that is not the viewer's own.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use throng_testkit::{Launch, NestedProc, ShortLived};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, host_ps, is_one_line, numbers, rows, text};

const STABLE_COLUMNS: &str = "-o pid,tid,ppid,user,stat,ni,nlwp,rss,vsz,lstart,time,comm,args";

/// Copies the files that describe the sandbox's processes into a plain directory.
pub fn copy_proc(sandbox: &Sandbox) -> PathBuf {
    let root = sandbox.namespace.scratch().join("copy");
    let copy = |file: &Path| {
        let (from, to) = (Path::new("/proc").join(file), root.join(file));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(&to, fs::read(&from).unwrap()).unwrap();
        // A task's owner is read from the owner of its files.
        for (from, to) in from.ancestors().zip(to.ancestors()).take(2) {
            let owner = fs::metadata(from).unwrap();
            chown(to, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
    };
    for file in ["stat", "uptime", "meminfo", "loadavg", "sys/kernel/pid_max"] {
        copy(Path::new(file));
    }
    // `pid_max` depends on the PID namespace of its reader, and this thread is outside the sandbox's.
    let pid_max = Command::new("cat")
        .arg("/proc/sys/kernel/pid_max")
        .listing();
    fs::write(root.join("sys/kernel/pid_max"), pid_max).unwrap();
    for task in sandbox.namespace.tasks() {
        for directory in [
            format!("{}", task.pid),
            format!("{}/task/{}", task.pid, task.tid),
        ] {
            for file in ["stat", "statm", "status", "comm", "cmdline", "cgroup"] {
                copy(&Path::new(&directory).join(file));
            }
        }
    }
    root
}

#[test]
fn a_directory_of_copied_files_lists_as_the_original_did() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["names", "arguments", "zombie", "threads", "users"]);
        let copy = copy_proc(sandbox);
        let live = ["", "-L"].map(|mode| {
            (
                mode,
                sandbox
                    .ps(&format!("-N -C throng {mode} {STABLE_COLUMNS}"))
                    .listing(),
            )
        });
        // The crowd is not in the copy, so it would show if the live host were read by mistake.
        sandbox.with_crowd(LARGE, |_| {
            for (mode, live) in live {
                let arguments = format!("-e {mode} {STABLE_COLUMNS} --proc {}", copy.display());
                assert_eq!(sandbox.ps(&arguments).listing(), live, "ps {arguments}");
            }
        });
    });
}

#[test]
fn a_container_can_list_its_hosts_proc() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["threads", "users"]);
        let host = sandbox.namespace.scratch().join("host");
        sandbox.namespace.bind_proc(&host).unwrap();
        let inside = |arguments: &str| sandbox.ps(arguments).nested(NestedProc::Own).listing();
        assert_eq!(numbers(&inside("-e -o pid=")), [1]);

        sandbox.with_crowd(LARGE, |_| {
            throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
            // PID 1 is the viewer's number in its own namespace, and another process's here.
            let arguments = format!("-L -p 1,2 -C crowd,guest,threads {STABLE_COLUMNS}");
            let outside = sandbox.ps(&arguments).listing();
            assert!(outside.lines().count() > LARGE.tasks() as usize);
            assert_eq!(
                inside(&format!("{arguments} --proc {}", host.display())),
                outside
            );
        });
    });
}

#[test]
fn a_proc_of_another_pid_namespace_is_listed_with_that_namespaces_pids() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            // The viewer's parent in the outer namespace, then the viewer.
            let mut expected = sandbox.namespace.processes();
            expected.extend([9000, 9001]);
            sandbox.namespace.set_next_pid(9000).unwrap();
            let listing = sandbox.ps("-e -o pid=").nested(NestedProc::Outer).listing();
            assert_eq!(numbers(&listing), expected);
        });
    });
}

#[test]
fn a_missing_proc_directory_is_an_error() {
    let error_line = host_ps("-e --proc /no/such/procfs").error_line();
    assert!(error_line.contains("/no/such/procfs"), "{error_line}");
}

#[test]
fn an_incomplete_copy_gives_nulls_errors_or_fewer_rows() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let pid = ShortLived::start(sandbox.namespace).unwrap().pid();
        let copy = copy_proc(sandbox);
        let ps = |format: &str| sandbox.ps(&format!("-e --proc {} {format}", copy.display()));
        let file = |name: &str| copy.join(format!("{pid}/{name}"));

        for name in ["io", "oom_score", "oom_score_adj"] {
            fs::write(file(name), "junk").unwrap();
        }
        let row = format!(r#"{{"pid":{pid},"rbytes":null,"oom":null}}"#);
        assert!(ps("--json -o pid,rbytes,oom").listing().contains(&row));

        fs::remove_file(file("status")).unwrap();
        assert!(
            ps("-o pid,user")
                .error_line()
                .contains(&format!("{pid}/status"))
        );

        // As if the process had exited while the copy was being made.
        fs::write(file("stat"), "").unwrap();
        assert_eq!(numbers(&ps("-o pid= --sort start_time").listing()), [1]);
        fs::remove_file(file("stat")).unwrap();
        assert_eq!(numbers(&ps("-o pid= --sort user").listing()), [1]);

        fs::remove_file(copy.join("uptime")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, copy.join("uptime"), 0o644.into()).unwrap();
        assert_eq!(numbers(&ps("-o pid= --sort start_time").listing()), [1]);
    });
}

/// Copies only these files of each process, and returns the `--proc` option for the copy.
fn partial_copy(sandbox: &Sandbox, files: &[&str]) -> String {
    let root = sandbox.namespace.scratch().join(files.concat());
    for pid in sandbox.namespace.processes() {
        fs::create_dir_all(root.join(pid.to_string())).unwrap();
        for file in files.iter().map(|file| format!("{pid}/{file}")) {
            let text = fs::read(Path::new("/proc").join(&file)).unwrap();
            fs::write(root.join(file), text).unwrap();
        }
    }
    format!("--proc {}", root.display())
}

/// The output of a run that must succeed with one warning, which holds `lack`.
#[track_caller]
fn listing_with_warning(sandbox: &Sandbox, line: &str, lack: &str) -> String {
    let output = sandbox.line(line).output().unwrap();
    let stderr = text(&output.stderr);
    assert!(
        output.status.success() && is_one_line(&output.stderr) && stderr.contains(lack),
        "{line}: {}: {stderr}",
        output.status
    );
    text(&output.stdout)
}

#[test]
fn a_copy_without_stat_shows_what_it_holds_and_says_what_it_lacks() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["names", "arguments", "zombie", "threads", "users"]);
        let pid = ShortLived::start(sandbox.namespace).unwrap().pid();
        throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
        let with_arguments = partial_copy(sandbox, &["status", "cmdline"]);
        let as_sos = partial_copy(sandbox, &["status", "oom_score", "oom_score_adj", "limits"]);
        let from_copy = |line: &str, copy: &str| {
            listing_with_warning(sandbox, &format!("{line} {copy}"), "lacks PID/stat")
        };

        for (columns, copy) in [
            ("pid,comm", &as_sos),
            ("pid,ppid,pgid,sid,user,s,nlwp,vsz,oomadj,comm", &as_sos),
            ("pid,user,args", &with_arguments),
        ] {
            let line = format!("ps -N -C throng -o {columns}");
            assert_eq!(
                rows(&from_copy(&line, copy)),
                rows(&sandbox.line(&line).listing())
            );
        }
        for line in [
            "ps aux",
            "ps -eLf",
            "top -b -c -n 1 -w 200",
            "pgrep -af crowd",
        ] {
            assert!(
                from_copy(line, &with_arguments).contains("testproc crowd"),
                "{line}"
            );
            assert!(from_copy(line, &as_sos).contains("crowd"), "{line}");
        }
        assert_eq!(numbers(&from_copy("pgrep -x crowd", &as_sos)), [pid]);
        assert!(from_copy("limits", &as_sos).contains("RLIMIT_NPROC"));
        let json = from_copy(&format!("ps --json -o pid,time -p {pid}"), &as_sos);
        assert!(json.contains(r#""time":null"#), "{json}");
        listing_with_warning(sandbox, &format!("ps -e {as_sos}"), "cmdline (arguments)");

        let saved = sandbox.namespace.scratch().join("saved.jsonl");
        fs::write(&saved, from_copy("snapshot", &with_arguments)).unwrap();
        let line = "ps -e -o pid,ppid,user,comm,args";
        assert_eq!(
            sandbox.line(line).arg("--from").arg(saved).listing(),
            from_copy(line, &with_arguments)
        );
    });
}

#[test]
fn a_copy_without_stat_or_status_says_so() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let copy = partial_copy(sandbox, &["limits"]);
        let output = sandbox.ps(&format!("-e {copy}")).output().unwrap();
        assert!(text(&output.stderr).contains("lacks both stat and status"));
    });
}
