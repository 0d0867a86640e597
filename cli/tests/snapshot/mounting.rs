//! `throng replay --mount`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Need, USER_ID, require};

use crate::replay::{save_file, set_fuse_mode, with_fuse};
use crate::sample::{SAMPLE, listing};
use crate::sandbox::{Run, Sandbox};

#[track_caller]
fn wait_for_mount_state(is_mounted: bool, directory: &Path) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while fs::read_to_string("/proc/1/mounts")
        .unwrap()
        .contains(directory.to_str().unwrap())
        != is_mounted
    {
        assert!(Instant::now() < deadline, "mounted is not {is_mounted}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn mount(
    sandbox: &Sandbox,
    options: &str,
    prepare: fn(&mut Command) -> &mut Command,
) -> (Child, PathBuf) {
    let directory = sandbox.namespace.scratch().join("mounted");
    fs::create_dir_all(&directory)
        .and_then(|()| std::os::unix::fs::chown(&directory, Some(USER_ID), None))
        .unwrap();
    let mut command = sandbox.line(&format!("replay {options} --mount"));
    let child = prepare(
        command
            .env("PATH", "/usr/bin:/bin")
            .arg(&directory)
            .arg(save_file(sandbox, SAMPLE)),
    )
    .spawn()
    .unwrap();
    wait_for_mount_state(true, &directory);
    (child, directory)
}

#[test]
fn either_layout_reads_as_the_file_does_and_only_for_its_owner() {
    with_fuse(|sandbox| {
        for layout in ["linux", "dotted"] {
            let (mut child, directory) = mount(sandbox, &format!("--layout {layout}"), |root| root);
            let line = "ps -eL -o pid,tid,uid,stat,rss,time,wchan,pidns,nspid,rchars,exe,args";
            assert_eq!(
                sandbox.line(line).arg("--proc").arg(&directory).listing(),
                listing(line, SAMPLE)
            );
            assert_eq!(directory.join(".1101/stat").exists(), layout == "dotted");
            assert!(
                sandbox
                    .ps("-e --proc")
                    .arg(&directory)
                    .unprivileged()
                    .error_line()
                    .contains("Permission denied")
            );
            let mut second = sandbox.line("replay --mount");
            assert!(
                second
                    .arg(&directory)
                    .arg(save_file(sandbox, SAMPLE))
                    .error_line()
                    .contains("there already")
            );
            rustix::mount::unmount(&directory, rustix::mount::UnmountFlags::DETACH).unwrap();
            assert!(child.wait().unwrap().success());
        }
    });
}

#[test]
fn no_mount_outlives_it_even_while_in_use() {
    require!(Need::File("/usr/bin/fusermount3"));
    with_fuse(|sandbox| {
        sandbox.fixtures(&["zombie"]);
        set_fuse_mode(sandbox, 0o666);
        let users: [fn(&mut Command) -> &mut Command; 2] = [|root| root, Command::unprivileged];
        for (user, signal) in users
            .into_iter()
            .flat_map(|user| [(user, Signal::INT), (user, Signal::KILL)])
        {
            let (mut child, directory) = mount(sandbox, "", user);
            let mut inside = user(&mut Command::new("/bin/sleep"))
                .arg("999")
                .current_dir(directory.join("1"))
                .spawn()
                .unwrap();
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().success(), signal == Signal::INT);
            wait_for_mount_state(false, &directory);
            inside.kill().and_then(|()| inside.wait()).unwrap();
        }
    });
}

#[test]
fn self_is_a_later_threads_own_process_even_if_the_snapshot_has_its_tid() {
    require!(Need::File("/usr/bin/python3"));
    /// Prints the two links as a thread with the TID `sys.argv[1]` sees them.
    const SCRIPT: &str = "
import os, sys, threading
with open('/proc/sys/kernel/ns_last_pid', 'w') as last: last.write(str(int(sys.argv[1]) - 1))
def show():
    os.stat('thread-self/stat')
    print(os.readlink('self'), os.readlink('thread-self'))
threading.Thread(target=show).start()";
    with_fuse(|sandbox| {
        let (_server, directory) = mount(sandbox, "", |root| root);
        // The sample has the process 1100 with the thread 1101, and no ID from 20000 up.
        for (pid, tid, expected) in [
            (20_000, 20_010, "20000 20000/task/20010\n"),
            (20_000, 1101, "20000 20000/task/20000\n"),
            (1100, 1101, "1100 1100/task/1101\n"),
            (1100, 20_010, "1100 1100/task/20010\n"),
        ] {
            sandbox.namespace.set_next_pid(pid).unwrap();
            let mut python = Command::new("/usr/bin/python3");
            python.args(["-I", "-c", SCRIPT, &tid.to_string()]);
            assert_eq!(python.current_dir(&directory).listing(), expected);
        }
    });
}
