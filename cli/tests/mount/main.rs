//! Mounts the process table of `throng-kernel` on `/proc` through FUSE, and reads it with the
//! host's own tools and with `throng ps`.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::process::Command;
use std::thread;

use rustix::mount::{MountPropagationFlags, mount_change};
use throng_kernel::flags::THREAD;
use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::procfs::{Layout, Ticks};
use throng_kernel::{Exit, Kernel, Task};
use throng_mount::Mount;
use throng_testkit::{MockHost, MockThread, Need, require};

/// A table with PIDs 1 to 5. The real PIDs of the tools that read it are higher.
fn table() -> (&'static Kernel<MockHost>, Task<MockHost>) {
    let kernel = Box::leak(Box::new(Kernel::new(MockHost::default()).unwrap()));
    let init = kernel.spawn(MockThread::new("init", 0)).unwrap();
    let server = kernel.fork(&init, MockThread::new("server", 1)).unwrap();
    kernel.setsid(&server).unwrap();
    let worker = kernel
        .commit_clone(
            kernel
                .begin_clone(&server, THREAD, MockThread::new("worker", 1))
                .unwrap(),
        )
        .unwrap();
    let [odd, zombie] =
        ["a) b", "zombie"].map(|name| kernel.fork(&server, MockThread::new(name, 1)).unwrap());
    server.charge_user(Ticks(100));
    worker.charge_system(Ticks(6_200));
    let set = kernel.semget(&init, Key(42), 3, 0o1666).unwrap();
    assert!(
        kernel
            .semop(&worker, set, &[SemOp::new(0, -1, 0)])
            .unwrap()
            .is_pending()
    );
    kernel
        .stop(&odd, 19)
        .and_then(|()| kernel.exit(&zombie, Exit::Code(0)))
        .unwrap();
    (kernel, init)
}

/// Runs `test` once for each [`Layout`] of the threads' directories, on a thread whose `/proc` is
/// that table.
fn mounted(test: impl Fn(&Kernel<MockHost>, &Task<MockHost>, Layout) + Sync) {
    require!(Need::Fuse, Need::Procps);
    for layout in [Layout::Linux, Layout::Dotted] {
        let run = || {
            // SAFETY: it takes no pointer.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
            mount_change(
                "/",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )
            .unwrap();
            let (kernel, init) = table();
            let mount = Mount::new(kernel.procfs(None).with_layout(layout), "/proc").unwrap();
            test(kernel, &init, layout);
            mount.unmount().unwrap();
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// The output of a shell script, with runs of spaces reduced to one.
fn output(script: &str) -> String {
    let mut command = Command::new("sh");
    let output = command
        .args(["-ec", script])
        .env("LC_ALL", "C")
        .env("TZ", "UTC")
        .env("throng", env!("CARGO_BIN_EXE_throng"))
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

#[test]
fn procps_and_throng_print_the_tables_values() {
    mounted(|_, _, _| {
        for ps in ["ps", "$throng ps --proc /proc"] {
            assert_eq!(
                output(&format!(
                    "{ps} -eo pid=,ppid=,sid=,user=,stat=,nlwp=,time=,vsz=,rss=,pmem=,args="
                )),
                "1 0 0 root S 1 00:00:00 8192 2048 0.1 /bin/init --mock\n\
                 2 1 2 daemon Ssl 2 00:01:03 8192 2048 0.1 /bin/server --mock\n\
                 4 2 2 daemon T 1 00:00:00 8192 2048 0.1 /bin/a) b --mock\n\
                 5 2 2 daemon Z 1 00:00:00 0 0 0.0 [zombie] <defunct>\n"
            );
            // On Linux too, procps gives a leader its process's time here.
            assert_eq!(
                output(&format!(
                    "{ps} -eL -o lwp=,time=,wchan=,comm= | sed -n 2,3p"
                )),
                "2 00:01:03 - server\n3 00:01:02 semop worker\n"
            );
            assert_eq!(
                output(&format!("{ps} -p 4 -o lstart=,exe=")),
                "Tue Nov 14 22:15:00 2023 /bin/a) b\n"
            );
        }
    });
}

#[test]
fn top_pgrep_and_ipcs_print_the_tables_values() {
    mounted(|_, _, _| {
        let top = output("top -b -n1 -w200");
        for part in [
            "load average: 1.50, 0.75, 0.05",
            "Tasks: 4 total, 0 running, 2 sleeping, 1 stopped, 1 zombie",
            "1024.0 total, 256.0 free",
            "\n2 daemon 20 0 8192 2048 0 S 0.0 0.2 1:03.00 server\n",
        ] {
            assert!(top.contains(part), "{top}");
        }
        assert!(
            output("top -b -n1 -H")
                .contains("\n3 daemon 20 0 8192 2048 0 S 0.0 0.2 1:02.00 worker\n")
        );
        assert_eq!(
            output("pgrep -l -u daemon; pgrep -w worker; pgrep -f -- 'init --mock'"),
            "2 server\n4 a) b\n5 zombie\n3\n1\n"
        );
        assert!(output("unshare --ipc ipcs -s").contains("\n0x0000002a 0 root 666 3\n"));
    });
}

#[test]
fn psutil_reports_the_tables_values() {
    require!(Need::File("/usr/lib/python3/dist-packages/psutil"));
    mounted(|_, _, _| {
        assert_eq!(
            output(concat!(
                "/usr/bin/python3 ",
                env!("CARGO_MANIFEST_DIR"),
                "/tests/mount/inspect_table.py"
            )),
            "[1, 2, 4, 5] 1700000000.0 1073741824 2\n\
             server 1 daemon sleeping ['/bin/server', '--mock'] /bin/server\n\
             1.0 62.0 2097152 1700000100.0\n\
             [(2, 1.0, 0.0), (3, 0.0, 62.0)]\n\
             [('a) b', 'stopped'), ('zombie', 'zombie')]\n"
        );
    });
}

#[test]
fn the_mount_follows_the_table_and_an_open_file_keeps_its_text_until_rewound() {
    mounted(|kernel, init, layout| {
        assert_eq!(
            output("ls -A /proc | grep '[0-9]' | xargs"),
            if layout == Layout::Dotted {
                ".3 1 2 4 5\n"
            } else {
                "1 2 4 5\n"
            }
        );
        let (mut file, mut start, mut text) =
            (File::open("/proc/loadavg").unwrap(), [0; 15], String::new());
        file.read_exact(&mut start).unwrap();
        let children: Vec<_> = (0..200)
            .map(|_| kernel.fork(init, MockThread::new("child", 0)).unwrap())
            .collect();
        file.read_to_string(&mut text)
            .and_then(|_| file.rewind())
            .and_then(|()| file.read_to_string(&mut text))
            .unwrap();
        assert_eq!(
            (&*text, output("pgrep -c child")),
            ("0/5 5\n1.50 0.75 0.05 0/205 205\n", "200\n".into())
        );

        let mut file = File::open("/proc/6/stat").unwrap();
        assert!(
            kernel.exit(&children[0], Exit::Code(0)).is_ok()
                && kernel.wait4(init, 6, 0).unwrap().is_ready()
        );
        assert_eq!(
            file.read(&mut start).unwrap_err().raw_os_error(),
            Some(libc::ESRCH)
        );
        assert!(!fs::exists("/proc/6").unwrap() && fs::write("/proc/1/comm", "").is_err());
    });
}

#[test]
fn a_later_thread_finds_its_own_process_and_thread() {
    mounted(|_, _, _| {
        let (pid, tid) = (
            std::process::id(),
            rustix::thread::gettid().as_raw_nonzero(),
        );
        let link = |name| fs::read_link(name).unwrap().display().to_string();
        assert_eq!(link("/proc/self"), pid.to_string());
        assert_eq!(link("/proc/thread-self"), format!("{pid}/task/{tid}"));
        for (file, id) in [
            ("/proc/self/status", pid),
            ("/proc/thread-self/status", tid.get() as u32),
        ] {
            let status = fs::read_to_string(file).unwrap();
            assert!(status.contains(&format!("\nTgid:\t{pid}\n")), "{status}");
            assert!(status.contains(&format!("\nPid:\t{id}\n")), "{status}");
        }
        assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 2);
    });
}
