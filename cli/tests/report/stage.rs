//! Staging an incident, and reading a report of it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use throng_testkit::{Cgroup, Need, Shape, USER_ID, require};

use crate::sandbox::{Reader, Run, Sandbox, numbers, text};

const PYTHON: &str = "/usr/bin/python3";
pub const JAVA: &str = "/usr/bin/java";
pub const PGBENCH: &str = "/usr/lib/postgresql/15/bin/pgbench";

const INNOCENTS: Shape = Shape {
    processes: 20,
    threads: 100,
};

/// The programs that a report may name as the next to run. The others take long, or stop a process.
const TOOLS: [&str; 7] = ["cat", "dmesg", "grep", "ipcs", "ls", "pmap", "taskset"];

/// Who runs the report. Incidents are an ordinary user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Root,
    User,
}

pub const ROOT: &[Caller] = &[Caller::Root];
pub const USER: &[Caller] = &[Caller::User];
pub const BOTH: &[Caller] = &[Caller::Root, Caller::User];

pub struct Stage<'a> {
    pub sandbox: &'a Sandbox<'a>,
    /// A directory on a disk, in which any user can write.
    pub disk: &'a Path,
}

/// A program that stages an incident. It ends with the namespace.
pub struct Incident {
    /// Its PID, and then any other IDs that it printed.
    pub ids: Vec<u32>,
    pub child: Child,
}

impl Stage<'_> {
    /// Runs `test` in private PID and IPC namespaces.
    pub fn alone(test: impl FnOnce(&Stage) + Send) {
        require!(Need::Bpf, Need::File(PYTHON));
        let disk = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&disk, fs::Permissions::from_mode(0o777)).unwrap();
        Sandbox::run(Reader::Automatic, |sandbox| {
            // SAFETY: takes no pointers, and moves only this thread and its later children.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWIPC) }, 0);
            let scratch = sandbox.namespace.scratch();
            for tool in TOOLS {
                symlink(Path::new("/usr/bin").join(tool), scratch.join(tool)).unwrap();
            }
            fs::write(
                scratch.join("incidents.py"),
                include_str!("programs/incidents.py"),
            )
            .unwrap();
            fs::write(
                scratch.join("Pools.java"),
                include_str!("programs/Pools.java"),
            )
            .unwrap();
            test(&Stage {
                sandbox,
                disk: disk.path(),
            });
        });
    }

    /// The same, among 2,000 sleeping threads.
    pub fn run(test: impl FnOnce(&Stage) + Send) {
        Self::alone(|stage| stage.sandbox.with_crowd(INNOCENTS, |_| test(stage)));
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.sandbox.namespace.scratch().join(name)
    }

    fn start(&self, command: &mut Command) -> Incident {
        self.start_as(USER_ID, command)
    }

    /// Starts a program, and waits for its line of IDs.
    fn start_as(&self, user: u32, command: &mut Command) -> Incident {
        command
            .env_clear()
            .env("PATH", "/usr/bin:/usr/lib/postgresql/15/bin");
        command.current_dir(self.disk).uid(user).gid(user);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert!(!line.is_empty(), "{command:?} ended");
        Incident {
            ids: numbers(&line),
            child,
        }
    }

    /// Starts `programs/incidents.py`, with `arguments` split at spaces.
    pub fn python(&self, arguments: &str) -> Incident {
        self.start(
            Command::new(PYTHON)
                .arg(self.scratch("incidents.py"))
                .args(arguments.split(' ')),
        )
    }

    /// The same, in a cgroup from its start.
    pub fn python_in(&self, cgroup: &Cgroup, arguments: &str) -> Incident {
        let procs = cgroup.0.join("cgroup.procs");
        fs::set_permissions(&procs, fs::Permissions::from_mode(0o666)).unwrap();
        let script = self.scratch("incidents.py");
        self.shell(&format!(
            "echo 0 >{procs:?} && exec {PYTHON} {script:?} {arguments}"
        ))
    }

    pub fn shell(&self, script: &str) -> Incident {
        self.start(Command::new("/bin/sh").args(["-c", script]))
    }

    pub fn java(&self, arguments: &[&str]) -> Incident {
        self.start(
            Command::new(JAVA)
                .arg("-XX:-UsePerfData")
                .arg(self.scratch("Pools.java"))
                .args(arguments),
        )
    }

    /// Starts PostgreSQL under a light load, and then runs `script`, which prints the IDs.
    pub fn postgresql(&self, script: &str) -> Incident {
        const NOBODY: u32 = 65534;
        // Its files are in memory, so that other programs' use of the disk cannot make it wait.
        let directory = self.scratch("postgresql");
        fs::create_dir(&directory).unwrap();
        std::os::unix::fs::chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", include_str!("programs/postgresql.sh"), "sh"]);
        self.start_as(NOBODY, shell.arg(directory).arg(script))
    }

    /// `throng`, with `line` split at spaces.
    pub fn throng(&self, caller: Caller, line: &str) -> Command {
        let mut command = self.sandbox.line(line);
        command.env("PATH", self.scratch(""));
        if caller == Caller::User {
            command.unprivileged();
        }
        command
    }

    /// Reports for longer and longer until a report passes, and returns that one. On an overloaded
    /// machine a short report may get too few samples, or the incident too little CPU time.
    ///
    /// What root finds live must then be found in a recording too.
    ///
    /// With `REPORT_RUNS=N` it takes N reports of the default length instead, and each must pass.
    #[track_caller]
    pub fn report_until(&self, caller: Caller, passes: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        if let Ok(runs) = std::env::var("REPORT_RUNS") {
            for _ in 0..runs.parse().unwrap() {
                last = json(&mut self.throng(caller, "report --json"));
                println!("{caller:?}: {} findings", findings(&last).len());
                assert!(passes(&last), "{caller:?}: {last:#}");
            }
            return last;
        }
        for seconds in [0.5, 1.0, 2.0, 4.0, 8.0, 8.0] {
            last = json(&mut self.throng(caller, &format!("report --json -d {seconds}")));
            if passes(&last) {
                if caller == Caller::Root {
                    self.record_until(passes);
                }
                return last;
            }
            println!(
                "{caller:?} tries again after {seconds} s: {}",
                last["findings"]
            );
        }
        panic!("no report passed for {caller:?}. The last: {last:#}");
    }

    /// Records for longer and longer, until a report of the recording passes.
    #[track_caller]
    fn record_until(&self, passes: impl Fn(&Value) -> bool) {
        let (directory, mut last) = (self.scratch("recording"), Value::Null);
        for delay in [0.05, 0.1, 0.2, 0.4, 0.4] {
            let _ = fs::remove_dir_all(&directory);
            let mut record = self.throng(Caller::Root, &format!("record -n 20 -d {delay} --dir"));
            record.arg(&directory).listing();
            last = json(
                self.throng(Caller::Root, "report --json --from")
                    .arg(&directory),
            );
            if passes(&last) {
                return findings(&last)
                    .iter()
                    .take(1)
                    .for_each(|first| self.run_next(Caller::Root, first));
            }
            println!(
                "records again after samples {delay} s apart: {}",
                last["findings"]
            );
        }
        panic!("no report of a recording passed. The last: {last:#}");
    }

    /// For each caller, the first finding must be of this kind, name one of these processes, and pass.
    /// Its next command must run.
    #[track_caller]
    pub fn assert_first(
        &self,
        callers: &[Caller],
        kind: &str,
        pids: &[u32],
        passes: impl Fn(&Value) -> bool,
    ) {
        for &caller in callers {
            let report = self.report_until(caller, |report| {
                let first = &report["findings"][0];
                first["kind"] == kind
                    && pids.iter().any(|&pid| first["pid"] == pid)
                    && passes(first)
            });
            self.run_next(caller, &report["findings"][0]);
        }
    }

    #[track_caller]
    pub fn run_next(&self, caller: Caller, finding: &Value) {
        let next = finding["next"].as_str().unwrap();
        let mut shell = crate::sandbox::command("/bin/bash", Reader::Automatic);
        shell.env("PATH", self.scratch("")).args(["-c", next]);
        if caller == Caller::User {
            shell.unprivileged();
        }
        let output = shell.output().unwrap();
        // `ls` fails for a descriptor that is closed while it lists them.
        let has_run = output.status.success()
            || (output.status.code() == Some(1) && !output.stdout.is_empty());
        assert!(
            has_run,
            "{next}: {}: {}",
            output.status,
            text(&output.stderr)
        );
    }
}

/// Runs a report, checks that its exit status agrees with it, and parses it.
#[track_caller]
pub fn json(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert_eq!(text(&output.stderr), "", "{command:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let status = i32::from(!findings(&report).is_empty());
    assert_eq!(output.status.code(), Some(status), "{report:#}");
    report
}

pub fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().unwrap()
}

/// The `pid` of each finding.
pub fn culprits(report: &Value) -> Vec<&Value> {
    findings(report).iter().map(|one| &one["pid"]).collect()
}

/// A cgroup with this controller and a name that needs quoting.
pub fn cgroup(controller: &str, test: &str) -> Option<Cgroup> {
    let made = Cgroup::make_for(
        controller,
        &format!("throng's {test} {}", std::process::id()),
    );
    if made.is_none() {
        throng_testkit::skip(&format!(
            "cannot make a cgroup with the controller {controller:?}"
        ));
    }
    made
}

pub fn says(finding: &Value, words: &str) -> bool {
    format!("{} {}", finding["summary"], finding["details"]).contains(words)
}
