//! What `/proc` shows of the kernel.

use throng_kernel::flags::*;
use throng_kernel::ipc::{Key, Pick};
use throng_kernel::procfs::Ticks;
use throng_kernel::{Exit, ProcFile};

use crate::stage::*;

const TIMES: &[usize] = &[14, 15, 16, 17];

#[test]
fn totals_charged_from_several_cpus_lose_nothing() {
    let stage = Stage::new();
    std::thread::scope(|scope| {
        for thread in [(); 4].map(|()| stage.clone_of(&stage.init, THREAD)) {
            scope.spawn(move || {
                (0..500_000)
                    .for_each(|_| (thread.charge_user(Ticks(1)), thread.charge_system(Ticks(2))).0)
            });
        }
    });
    assert_eq!(
        [
            stage.stat(&stage.init, "1", TIMES),
            stage.stat(&stage.init, "1/task/2", TIMES)
        ],
        ["2000000 4000000 0 0", "500000 1000000 0 0"]
    );
}

#[test]
fn totals_and_open_files_outlast_an_exec_by_another_thread() {
    let stage = Stage::new();
    let leader = stage.child();
    let (thread, child) = (
        stage.clone_of(&leader, THREAD),
        stage.clone_of(&leader, SIGCHLD),
    );
    [(&leader, 1), (&thread, 20), (&child, 300)]
        .iter()
        .for_each(|(task, ticks)| task.charge_user(Ticks(*ticks)));
    stage.exit(&child, Exit::Code(0)).unwrap();
    stage.reap(&leader);
    let proc = stage.procfs(None);
    let node = proc.resolve(b"2/stat").unwrap();

    assert!(
        stage.exec(&thread, || {}).is_ok()
            && stage.exit(&leader, Exit::Code(0)).is_ok()
            && stage.exec(&thread, || {}).unwrap().is_ready()
    );
    assert_eq!(
        (stage.stat(&thread, "self", TIMES), proc.resolve(b"2/stat")),
        ("21 0 300 0".into(), Ok(node))
    );
}

#[test]
fn everything_is_numbered_as_the_reader_numbers_it() {
    let stage = Stage::new();
    let (outsider, middle) = (
        stage.child(),
        stage.clone_of(&stage.init, CLONE_NEWPID | SIGCHLD),
    );
    let inner = stage.clone_of(&middle, CLONE_NEWPID | SIGCHLD);
    assert!(
        stage
            .read(&outsider, "4/status")
            .contains("NStgid:\t4\t2\t1\nNSpid:\t4\t2\t1\n")
    );
    assert_eq!(
        [&outsider, &middle, &inner].map(|reader| stage.read(reader, "self")),
        ["2", "1", "1"]
    );
    assert_eq!(
        (
            stage.stat(&middle, "2", &[1, 4]),
            stage.stat(&middle, "1", &[4])
        ),
        ("2 1".into(), "0".into())
    );
    assert!(
        stage.procfs(Some(&middle)).resolve(b"3").is_err()
            && stage.read(&middle, "loadavg").ends_with("/4 2\n")
    );

    let segment = stage.shmget(&inner, Key(7), 9, 0o1600).unwrap();
    stage.attach(&outsider, segment, 4_096).unwrap();
    let row = |reader| {
        stage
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
        stage
            .shm_stat(&inner, Pick::Id(segment))
            .map(|stat| (stat.cpid, stat.lpid)),
        Ok((1, 0))
    );
    stage.unshare(&inner, CLONE_NEWIPC).unwrap();
    assert_eq!(row(&inner), None);
}

#[test]
fn waits_zombies_and_limits_show() {
    let stage = Stage::new();
    let (waiter, zombie) = (stage.child(), stage.child());
    assert!(
        stage.add(&waiter, stage.set(0), -1, 0).is_ok()
            && stage.exit(&zombie, Exit::Code(2)).is_ok()
    );
    assert_eq!(
        (
            stage.read(&waiter, "2/wchan"),
            stage.stat(&waiter, "3", &[3, 38, 52])
        ),
        ("semop".into(), "Z 17 512".into())
    );
    stage
        .set_pid_bounds(None, throng_kernel::id::Bounds::MAX_PIDS)
        .unwrap();
    let mut limits = stage.ipc(&stage.init, |ipc| Ok(ipc.limits())).unwrap();
    limits.msgmnb = 99;
    stage
        .ipc(&stage.init, |ipc| ipc.set_limits(limits))
        .unwrap();
    assert_eq!(
        ["pid_max", "msgmnb"].map(|name| stage.read(&waiter, &format!("sys/kernel/{name}"))),
        ["4194304\n", "99\n"]
    );
    assert!(
        stage
            .read(&waiter, "stat")
            .contains("\nbtime 1700000000\nprocesses 3\n")
    );
}

#[test]
fn an_open_file_is_one_version_until_it_is_rewound() {
    let stage = Stage::new();
    let (proc, mut buffer) = (stage.procfs(None), [0; 99]);
    let mut file = ProcFile::new(proc.resolve(b"loadavg").unwrap());
    let mut read = |offset| {
        file.read_at(&proc, offset, &mut buffer)
            .map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
            .unwrap()
    };
    assert_eq!(read(0), "1.50 0.75 0.05 0/1 1\n");
    stage.child();
    assert_eq!(
        [read(15), read(500), read(0)],
        ["0/1 1\n", "", "1.50 0.75 0.05 0/2 2\n"]
    );
}

#[test]
fn a_mount_keeps_its_numbers_whoever_reads() {
    let stage = Stage::new();
    let (mount, inner) = (
        stage.procfs(None),
        stage.clone_of(&stage.init, CLONE_NEWPID | SIGCHLD),
    );
    assert_eq!(
        mount.view().for_reader(Some(&inner)).resolve(b"self/stat"),
        Ok(mount.resolve(b"2/stat").unwrap())
    );
    assert!(
        stage
            .procfs(Some(&inner))
            .view()
            .for_reader(Some(&stage.init))
            .resolve(b"self/stat")
            .is_err()
    );
}
