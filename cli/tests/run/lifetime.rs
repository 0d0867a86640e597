//! What lasts as long as a run, and no longer: its helper, its namespace, the library's file and
//! removed segments.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use throng_testkit::{Namespace, Need, SeccompAction, forbid, released_throng, require};

use crate::test_dir::*;

/// A command that prints a line when it is ready, and then waits for input.
struct Paused {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Paused {
    fn start(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let input = child.stdin.take().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert_ne!(output.read_line(&mut String::new()).unwrap(), 0);
        Self {
            child,
            input,
            output,
        }
    }

    /// Ends the input, and returns the rest of the output.
    fn finish(mut self) -> String {
        drop(self.input);
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        self.child.wait().unwrap();
        rest
    }
}

/// The paths under `directory` whose names start with `prefix`.
fn find(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let within = |entry: fs::DirEntry| match entry.file_name().to_str().unwrap() {
        name if name.starts_with(prefix) => vec![entry.path()],
        _ => find(&entry.path(), prefix),
    };
    entries.flat_map(within).collect()
}

/// The live helpers of this directory's runs, which have its library open. Do not call this in
/// `Namespace::run`, where the PIDs in `/proc` are not those that the calling thread signals.
fn helpers(dir: &TestDir) -> Vec<Pid> {
    let helper = |process: fs::DirEntry| {
        (fs::read(process.path().join("comm")).ok()? == b"sysv helper\n").then_some(())?;
        let mut descriptors = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        descriptors
            .find(|fd| fs::read_link(fd.path()).is_ok_and(|to| to.starts_with(dir.path(""))))?;
        Pid::from_raw(process.file_name().to_str()?.parse().ok()?)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(helper).collect()
}

fn only_helper(dir: &TestDir) -> Pid {
    let mut found = Vec::new();
    wait_until(|| {
        found = helpers(dir);
        found.len() == 1
    });
    found[0]
}

fn kill_helper(dir: &TestDir) {
    kill_process(only_helper(dir), Signal::KILL).unwrap();
    wait_until(|| helpers(dir).is_empty());
}

const BOTH_KINDS: [&str; 2] = ["--", "--namespace=ipc"];

#[test]
fn a_removed_segment_is_freed_after_its_last_user_though_no_one_makes_a_call() {
    for (option, end) in BOTH_KINDS
        .into_iter()
        .flat_map(|option| [(option, "killed"), (option, "exits")])
    {
        let dir = TestDir::new();
        let script = format!("exec $throng run {option} $scenario abandon_a_segment {end}");
        let mut run = Paused::start(&mut dir.shell(&script));
        assert_eq!(find(&dir.path(""), "segment-").len(), 1);
        run.input.write_all(b"\n").unwrap();
        wait_until(|| find(&dir.path(""), "segment-").is_empty());
        assert!(run.child.try_wait().unwrap().is_none());
        run.finish();
    }
}

#[test]
fn the_helper_holds_nothing_of_the_callers_and_ends_after_the_last_descendant() {
    for option in BOTH_KINDS {
        let dir = TestDir::new();
        let script = format!(
            "exec $throng run {option} $scenario leave_a_daemon_that_executes $scenario 9>held"
        );
        let mut run = Paused::start(dir.shell(&script).process_group(0));
        let helper = only_helper(&dir);
        let proc = PathBuf::from(format!("/proc/{}", helper.as_raw_pid()));
        wait_until(|| {
            let open = fs::read_dir(proc.join("fd")).unwrap().flatten();
            open.filter_map(|fd| fs::read_link(fd.path()).ok())
                .all(|to| to == Path::new("/dev/null") || to.starts_with(dir.per_user_dir()))
        });
        assert_eq!(fs::read_link(proc.join("cwd")).unwrap(), Path::new("/"));
        assert_eq!(rustix::process::getsid(Some(helper)), Ok(helper));
        assert!(run.child.wait().unwrap().success());
        for signal in [Signal::HUP, Signal::INT, Signal::TERM, Signal::TSTP] {
            kill_process_group(helper, signal).unwrap();
        }

        // The library comes back only if the helper has found the daemon, and has gone on.
        let library = find(&dir.path(""), "libthrong").remove(0);
        fs::remove_file(&library).unwrap();
        wait_until(|| library.exists());
        assert_eq!(run.finish(), "ENOENT\n");
        wait_until(|| helpers(&dir).is_empty() && dir.private_namespaces() == 0);
    }
}

#[test]
fn a_command_that_replaces_throng_has_no_child_to_wait_for() {
    let dir = TestDir::new();
    succeed(&mut dir.shell("$throng run --namespace=ipc $scenario expect_no_child"));
    require!(Need::Root);
    succeed(&mut dir.shell(
        "unshare --pid --fork --kill-child $throng run --namespace=ipc $scenario expect_no_child ordinary",
    ));
}

#[test]
fn a_run_goes_on_without_a_helper() {
    let dir = TestDir::new();
    let mut run = dir.throng(&["run", "--namespace=ipc", "echo", "ran"]);
    let no_fork = || forbid(&[libc::SYS_clone], SeccompAction::Errno(libc::EAGAIN));
    // SAFETY: the hook makes only system calls, so it is safe between `fork` and `exec`.
    assert_eq!(succeed(unsafe { run.pre_exec(no_fork) }), "ran\n");

    // There is room for the supervisor, the probe and one more.
    require!(Need::Root);
    let script = "cp $throng .; chmod 1777 .; id=$((3000000 + $$))
        setpriv --reuid=$id --regid=$id --clear-groups prlimit --nproc=3 ./throng run echo ran";
    assert_eq!(succeed(&mut dir.shell(script)), "ran\n");
}

#[test]
fn a_static_daemon_keeps_the_namespace_even_if_the_helper_is_killed() {
    let dir = TestDir::new();
    compile(&["-static"], &dir.path("static"));
    // Resetting the limit, as PAM does, must not hide the daemon.
    let script = "exec $throng run --quiet bash -c \
        '$scenario make_the_set; ulimit -Sx unlimited; ./static leave_a_daemon_that_executes $scenario'";
    let mut run = Paused::start(&mut dir.shell(script));
    assert!(run.child.wait().unwrap().success());
    kill_helper(&dir);
    succeed(&mut dir.throng(&["run", "true"]));
    assert_eq!(run.finish(), "7\n");
    wait_until(|| {
        succeed(&mut dir.throng(&["run", "true"])).is_empty() && dir.private_namespaces() == 0
    });
}

#[test]
fn a_run_reads_no_other_processs_memory() {
    require!(Need::Root, Need::File("/usr/bin/strace"));
    Namespace::run(|_| {
        let dir = TestDir::new();
        // The copy is a stale namespace, and `sleep` outlives the command, so both need a search.
        let script = "$throng run sh -c 'cp -r $THRONG_NAMESPACE $THRONG_NAMESPACE-copy'
            strace -f -o trace -e trace=%file,process_vm_readv $throng run sh -c 'sleep 0.1 &'; cat trace";
        let trace = succeed(&mut dir.shell(script));
        assert!(trace.contains("/limits\""), "{trace}");
        for file in ["/environ\"", "/cmdline\"", "/mem\"", "process_vm_readv"] {
            assert!(!trace.contains(file), "{trace}");
        }
        assert_eq!(dir.private_namespaces(), 0);
    });
}

#[test]
fn term_and_int_are_answered_whatever_is_locked_or_stopped() {
    for signal in [Signal::TERM, Signal::INT] {
        let dir = TestDir::new();
        succeed(&mut dir.throng(&["run", "true"]));
        let held = File::open(dir.per_user_dir()).unwrap();
        held.lock().unwrap();
        // Tests that a shell starts in the background have `SIGINT` ignored.
        let mut env = dir.command("env");
        env.args([
            "--default-signal",
            env!("CARGO_BIN_EXE_throng"),
            "run",
            "sh",
            "-c",
            "echo; exec cat",
        ]);
        let mut run = Paused::start(&mut env);
        kill_process(only_helper(&dir), Signal::STOP).unwrap();
        kill_process(Pid::from_child(&run.child), signal).unwrap();
        assert_eq!(run.child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!((helpers(&dir).len(), dir.private_namespaces()), (0, 0));
    }
}

#[test]
fn killing_run_kills_a_command_that_has_dropped_privileges() {
    require!(Need::Root);
    let dir = TestDir::new();
    let mut run =
        Paused::start(&mut dir.shell("exec $throng run $scenario drop_privileges_and_wait"));
    run.child.kill().unwrap();
    // The input stays open, so the output ends only if the command is killed.
    let mut rest = String::new();
    run.output.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "");
    assert_eq!(run.finish(), "");
}

#[test]
fn a_deleted_library_is_restored_or_else_nothing_starts() {
    let dir = TestDir::new();
    let script = "$throng run sh -c '$scenario make_the_set; rm $LD_PRELOAD; $scenario print_the_value' 2>&1
        $throng run --namespace=ipc sh -c '$scenario make_the_set; mv throng-* gone; $scenario print_the_value' 2>&1";
    assert_eq!(succeed(&mut dir.shell(script)), "7\n7\n");

    let dir = TestDir::new();
    let script = "exec 2>&1; echo; read line; rm $LD_PRELOAD; /bin/echo started";
    let run = Paused::start(&mut dir.throng(&["run", "--quiet", "sh", "-c", script]));
    kill_helper(&dir);
    let said = run.finish();
    assert!(
        said.starts_with("throng: cannot run /bin/echo") && !said.contains("started"),
        "{said}"
    );
}

/// Runs `body` with a directory that is not on overlayfs, where an old copy would be kept for a week.
fn on_tmpfs(body: impl FnOnce(TestDir) + Send) {
    Namespace::run(|namespace| body(TestDir::new_in(namespace.scratch())));
}

#[test]
fn old_libraries_and_drafts_are_removed_unless_they_are_in_use() {
    require!(Need::Root);
    on_tmpfs(|dir| {
        succeed(&mut dir.throng(&["run", "true"]));
        let names = [
            "libthrong-preload-0.so",
            "draft-0",
            "libthrong-preload-1.so",
            "draft-1",
        ];
        let paths = names.map(|name| dir.per_user_dir().join(name));
        succeed(dir.command("touch").args(&paths));
        let _held = [&paths[2], &paths[3]].map(|path| File::open(path).unwrap());
        succeed(&mut dir.throng(&["run", "true"]));
        assert_eq!(paths.map(|path| path.exists()), [false, false, true, true]);
    });
}

#[test]
fn what_a_run_of_the_release_needs_is_kept_until_it_ends() {
    require!(Need::Root, Need::Released);
    // The first has the library mapped. The second has not, and holds no lock.
    for (option, script) in [
        (
            "--namespace=ipc",
            "echo; read line; $scenario print_the_value",
        ),
        (
            "--",
            "exec 3<&0; kept=$LD_PRELOAD; LD_PRELOAD= sh -c \"echo; read line <&3; LD_PRELOAD=$kept $scenario print_the_value\" &",
        ),
    ] {
        on_tmpfs(|dir| {
            let script = format!("$scenario make_the_set; {script}");
            let mut released = dir.command(released_throng());
            without_kernel_ipc(released.args(["run", option, "sh", "-c", &script]));
            let run = Paused::start(&mut released);
            succeed(&mut dir.throng(&["run", "true"]));
            assert_eq!(run.finish(), "7\n");

            succeed(&mut dir.shell("touch -c -d '2 days ago' throng-*/ipc-*"));
            wait_until(|| {
                succeed(&mut dir.throng(&["run", "true"]));
                (
                    find(&dir.path(""), "libthrong").len(),
                    dir.private_namespaces(),
                ) == (1, 0)
            });
        });
    }
}
