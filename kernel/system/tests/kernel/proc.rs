//! What `/proc` shows of the kernel.

use throng_kernel::flags::*;
use throng_kernel::ipc::{Key, StatTarget};
use throng_kernel::procfs::Ticks;
use throng_kernel::{Exit, ProcFile};

use crate::fixture::*;

/// The field numbers of `utime`, `stime`, `cutime` and `cstime` in a `stat` file.
const TIMES: &[usize] = &[14, 15, 16, 17];

#[test]
fn totals_charged_from_several_cpus_lose_nothing() {
    let kernel = Fixture::new();
    std::thread::scope(|scope| {
        for thread in [(); 4].map(|()| kernel.clone_of(&kernel.init, THREAD)) {
            scope.spawn(move || {
                (0..500_000)
                    .for_each(|_| (thread.charge_user(Ticks(1)), thread.charge_system(Ticks(2))).0)
            });
        }
    });
    assert_eq!(
        [
            kernel.stat(&kernel.init, "1", TIMES),
            kernel.stat(&kernel.init, "1/task/2", TIMES)
        ],
        ["2000000 4000000 0 0", "500000 1000000 0 0"]
    );
}

#[test]
fn totals_and_open_files_outlast_an_exec_by_another_thread() {
    let kernel = Fixture::new();
    let leader = kernel.child();
    let (thread, child) = (
        kernel.clone_of(&leader, THREAD),
        kernel.clone_of(&leader, SIGCHLD),
    );
    [(&leader, 1), (&thread, 20), (&child, 300)]
        .iter()
        .for_each(|(task, ticks)| task.charge_user(Ticks(*ticks)));
    kernel.exit(&child, Exit::Code(0)).unwrap();
    kernel.reap(&leader);
    let proc = kernel.procfs(None);
    let node = proc.resolve(b"2/stat").unwrap();

    assert!(
        kernel.exec(&thread, || {}).is_ok()
            && kernel.exit(&leader, Exit::Code(0)).is_ok()
            && kernel.exec(&thread, || {}).unwrap().is_ready()
    );
    assert_eq!(
        (kernel.stat(&thread, "self", TIMES), proc.resolve(b"2/stat")),
        ("21 0 300 0".into(), Ok(node))
    );
}

#[test]
fn every_pid_is_in_the_readers_namespace() {
    let kernel = Fixture::new();
    let (outsider, middle) = (
        kernel.child(),
        kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD),
    );
    let inner = kernel.clone_of(&middle, CLONE_NEWPID | SIGCHLD);
    assert!(
        kernel
            .read(&outsider, "4/status")
            .contains("NStgid:\t4\t2\t1\nNSpid:\t4\t2\t1\n")
    );
    assert_eq!(
        [&outsider, &middle, &inner].map(|reader| kernel.read(reader, "self")),
        ["2", "1", "1"]
    );
    assert_eq!(
        (
            kernel.stat(&middle, "2", &[1, 4]),
            kernel.stat(&middle, "1", &[4])
        ),
        ("2 1".into(), "0".into())
    );
    assert!(
        kernel.procfs(Some(&middle)).resolve(b"3").is_err()
            && kernel.read(&middle, "loadavg").ends_with("/4 2\n")
    );

    let segment = kernel.shmget(&inner, Key(7), 9, 0o1600).unwrap();
    kernel.attach(&outsider, segment, 4_096).unwrap();
    let row = |reader| {
        kernel
            .read(reader, "sysvipc/shm")
            .lines()
            .nth(1)
            .map(|row| row.split_whitespace().take(7).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(
        [&outsider, &middle].map(row).map(Option::unwrap),
        ["7 0 600 9 4 2 1", "7 0 600 9 2 0 1"]
    );
    assert_eq!(
        kernel
            .shm_stat(&inner, StatTarget::Id(segment))
            .map(|stat| (stat.cpid, stat.lpid)),
        Ok((1, 0))
    );
    kernel.unshare(&inner, CLONE_NEWIPC).unwrap();
    assert_eq!(row(&inner), None);
}

#[test]
fn proc_shows_waits_zombies_and_limits() {
    let kernel = Fixture::new();
    let (waiter, zombie) = (kernel.child(), kernel.child());
    assert!(
        kernel.add(&waiter, kernel.set(0), -1, 0).is_ok()
            && kernel.exit(&zombie, Exit::Code(2)).is_ok()
    );
    assert_eq!(
        (
            kernel.read(&waiter, "2/wchan"),
            kernel.stat(&waiter, "3", &[3, 38, 52])
        ),
        ("semop".into(), "Z 17 512".into())
    );
    kernel
        .set_pid_bounds(None, throng_kernel::id::Bounds::MAX_PIDS)
        .unwrap();
    let mut limits = kernel.ipc(&kernel.init, |ipc| Ok(ipc.limits())).unwrap();
    limits.msgmnb = 99;
    kernel
        .ipc(&kernel.init, |ipc| ipc.set_limits(limits))
        .unwrap();
    assert_eq!(
        ["pid_max", "msgmnb"].map(|name| kernel.read(&waiter, &format!("sys/kernel/{name}"))),
        ["4194304\n", "99\n"]
    );
    assert!(
        kernel
            .read(&waiter, "stat")
            .contains("\nbtime 1700000000\nprocesses 3\n")
    );
}

#[test]
fn an_open_file_is_one_version_until_it_is_rewound() {
    let kernel = Fixture::new();
    let (proc, mut buffer) = (kernel.procfs(None), [0; 99]);
    let mut file = ProcFile::new(proc.resolve(b"loadavg").unwrap());
    let mut read = |offset| {
        file.read_at(&proc, offset, &mut buffer)
            .map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
            .unwrap()
    };
    assert_eq!(read(0), "1.50 0.75 0.05 0/1 1\n");
    kernel.child();
    assert_eq!(
        [read(15), read(500), read(0)],
        ["0/1 1\n", "", "1.50 0.75 0.05 0/2 2\n"]
    );
}

#[test]
fn a_mount_keeps_its_pid_namespace_for_every_reader() {
    let kernel = Fixture::new();
    let (mount, inner) = (
        kernel.procfs(None),
        kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD),
    );
    assert_eq!(
        mount.view().for_reader(Some(&inner)).resolve(b"self/stat"),
        Ok(mount.resolve(b"2/stat").unwrap())
    );
    assert!(
        kernel
            .procfs(Some(&inner))
            .view()
            .for_reader(Some(&kernel.init))
            .resolve(b"self/stat")
            .is_err()
    );
}
