//! The formatters, against the parsers and against the running kernel's text.

use std::fs;
use std::process::Command;

use proptest::prelude::*;
use throng_procfs::*;
use throng_testkit::{Need, require, seeded};

use crate::model::text;

/// The task's `stat`, `statm` and `status`.
fn files(task: Task, page_bytes: usize) -> [Vec<u8>; 3] {
    let info = TaskInfo::from(task);
    [
        text(|out| info.write_stat(page_bytes, None, out)),
        text(|out| info.write_statm(page_bytes, out)),
        text(|out| info.write_status(out)),
    ]
}

fn parse([stat, statm, status]: &[Vec<u8>; 3], page_bytes: usize) -> Task<'_> {
    let mut task = Task::default();
    task.parse_stat(stat)
        .and(task.parse_status(status))
        .and(task.parse_statm(statm, page_bytes))
        .unwrap();
    task
}

/// A task with a random value in every member that the three files hold.
fn random_record<'a>(random: &mut fastrand::Rng, name: &'a [u8], page_kib: u64) -> Task<'a> {
    let mut task = Task::default();
    (task.fields, task.name, task.groups) = (
        Fields::STAT | Fields::STATUS,
        name,
        [&b""[..], b"4", b"4 24 4294967294"][random.usize(..3)],
    );
    task.state = State(b"RSDTtXZPI"[random.usize(..9)]);
    for pid in [
        &mut task.pid.0,
        &mut task.tid.0,
        &mut task.parent.0,
        &mut task.process_group.0,
        &mut task.session.0,
        &mut task.inner_pid.0,
        &mut task.inner_tid.0,
    ] {
        *pid = random.u32(1..1 << 22);
    }
    task.foreground_group = random.bool().then(|| Pid(random.u32(..1 << 22)));
    let Task {
        user,
        group,
        scheduling,
        signals,
        addresses: at,
        memory,
        cpu,
        child_cpu,
        faults,
        child_faults,
        ..
    } = &mut task;
    for ids in [user, group] {
        [ids.real, ids.effective, ids.saved, ids.filesystem] = [(); 4].map(|()| random.u32(..));
    }
    [scheduling.policy, scheduling.realtime_priority] = [(); 2].map(|()| random.u32(..100));
    [scheduling.priority, scheduling.nice] = [(); 2].map(|()| random.i32(-100..40));
    let mut wide = || random.u64(..) >> random.u32(..64);
    [
        signals.pending,
        signals.shared_pending,
        signals.blocked,
        signals.ignored,
        signals.caught,
    ] = [(); 5].map(|()| wide());
    [
        at.code_start,
        at.code_end,
        at.stack_start,
        at.stack_pointer,
        at.instruction_pointer,
        memory.resident_limit_bytes,
    ] = [(); 6].map(|()| wide());
    [cpu.user, cpu.system, child_cpu.user, child_cpu.system] = [(); 4].map(|()| Ticks(wide()));
    [
        faults.minor,
        faults.major,
        child_faults.minor,
        child_faults.major,
    ] = [(); 4].map(|()| wide());
    [
        memory.virtual_kib,
        memory.resident_kib,
        memory.shared_kib,
        memory.locked_kib,
    ] = [(); 4].map(|()| (wide() >> 20) * page_kib);
    [
        memory.data_kib,
        memory.stack_kib,
        memory.text_kib,
        memory.library_kib,
        memory.swapped_kib,
    ] = [(); 5].map(|()| wide());
    memory.shmem_kib = memory.shared_kib / 3;
    task.started = Ticks(wide());
    let c = &mut task.capabilities;
    [
        c.inheritable,
        c.permitted,
        c.effective,
        c.bounding,
        c.ambient,
    ] = [(); 5].map(|()| wide());
    let counts = &mut task.context_switches;
    [counts.voluntary, counts.involuntary] = [(); 2].map(|()| wide());
    task.switches = counts.voluntary.saturating_add(counts.involuntary);
    [task.terminal.0, task.flags, task.processor, task.threads] = [(); 4].map(|()| random.u32(..));
    task
}

proptest! {
    #![proptest_config(seeded!(2_000))]

    #[test]
    fn parsing_what_was_formatted_gives_the_record_back(
        seed: u64,
        name in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"() \n\\:\tS1"[..])], 0..64),
        page_kib in prop::sample::select(&[4u64, 16, 64][..]),
    ) {
        let task = random_record(&mut fastrand::Rng::with_seed(seed), &name, page_kib);
        let files = files(task, page_kib as usize * 1024);
        prop_assert_eq!(parse(&files, page_kib as usize * 1024), task);
    }
}

fn lines(text: &[u8]) -> Vec<&str> {
    str::from_utf8(text).unwrap().lines().collect()
}

#[test]
fn a_tasks_files_are_written_as_linux_writes_them() {
    require!(Need::File("/proc/self/stat"));
    let mut sleeper = Command::new("sleep").arg("60").spawn().unwrap();
    let read = || {
        ["stat", "statm", "status"]
            .map(|name| fs::read(format!("/proc/{}/{name}", sleeper.id())).unwrap())
    };
    let real = std::iter::repeat_with(|| [read(), read()])
        .find(|[first, second]| {
            first[..2] == second[..2] && first[0].windows(10).any(|part| part == b"(sleep) S ")
        })
        .unwrap()[0]
        .clone();
    let _ = (sleeper.kill(), sleeper.wait());
    let ours = files(parse(&real, 4_096), 4_096);

    let [real_stat, our_stat] =
        [&real, &ours].map(|files| lines(&files[0])[0].split(' ').collect::<Vec<_>>());
    assert_eq!(our_stat.len(), 52);
    // All values match except the estimate of the resident size, and those that a `Task` does not
    // hold.
    assert_eq!(
        [&our_stat[..23], &our_stat[24..41]],
        [&real_stat[..23], &real_stat[24..41]]
    );
    assert_eq!(lines(&ours[1])[0].split(' ').count(), 7);

    let mut real_lines = lines(&real[2]).into_iter();
    let unknown = [
        "Ngid", "FDSize", "VmPeak", "VmHWM", "VmPTE", "RssFile", "RssShmem", "SigQ",
    ];
    for line in lines(&ours[2])
        .into_iter()
        .filter(|line| !line.starts_with("Kthread"))
    {
        let key = line.split(':').next().unwrap();
        let real_line = real_lines
            .find(|line| line.split(':').next() == Some(key))
            .expect(key);
        assert!(
            line == real_line || unknown.contains(&key),
            "{line:?} {real_line:?}"
        );
    }
}

#[test]
fn the_machines_files_are_written_as_linux_writes_them() {
    require!(Need::File("/proc/meminfo"));
    // Replaces each number with 9, so that only the format is compared.
    let shape = |text: &[u8]| {
        lines(text)
            .iter()
            .map(|line| line.replace(|c: char| c.is_ascii_digit(), "9"))
            .map(|line| {
                line.split('9')
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join("9")
            })
            .collect::<Vec<_>>()
    };
    let real = |name| fs::read(format!("/proc/{name}")).unwrap();
    let mut machine = Machine::default();
    (machine.load.averages, machine.activity.uptime) = ([1_205, 7, 30], Ticks(5));
    assert_eq!(
        text(|out| machine.load.write(out)),
        b"12.05 0.07 0.30 0/0 0\n"
    );
    assert_eq!(
        shape(&text(|out| machine.load.write(out))),
        shape(&real("loadavg"))
    );
    assert_eq!(
        shape(&text(|out| machine.activity.write_uptime(Ticks(0), out))),
        shape(&real("uptime"))
    );
    let stat = text(|out| {
        Cpu::default().write_total(out);
        Cpu::default().write_times(out);
        machine.activity.write_counts(&machine.load, out);
    });
    assert!(
        shape(&stat)
            .iter()
            .all(|line| line.starts_with("intr") || shape(&real("stat")).contains(line))
    );

    let meminfo = real("meminfo");
    machine.memory.total_kib = lines(&meminfo)[0]
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    let ours = text(|out| machine.memory.write(out));
    assert_eq!(lines(&ours)[0], lines(&meminfo)[0]);
    assert!(
        lines(&ours)
            .iter()
            .all(|line| lines(&meminfo).iter().any(|real| real[..16] == line[..16]))
    );
}

#[test]
fn the_tables_are_written_as_linux_writes_them() {
    require!(
        Need::Root,
        Need::File("/proc/slabinfo"),
        Need::File("/proc/sysvipc/sem")
    );
    let slabinfo = fs::read_to_string("/proc/slabinfo").unwrap();
    let row = slabinfo
        .strip_prefix(Slab::HEADING)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    let (words, mut slab): (Vec<_>, _) = (row.split_whitespace().collect(), Slab::default());
    let number = |index: usize| words[index].parse::<usize>().unwrap();
    (
        slab.name,
        slab.in_use,
        slab.object_bytes,
        slab.objects_per_slab,
        slab.slab_bytes,
        slab.slabs,
    ) = (
        words[0],
        number(1),
        number(3),
        number(4),
        number(5) * 4_096,
        number(14),
    );
    assert_eq!(lines(&text(|out| slab.write(4_096, out))), [row]);

    for (kind, option, file) in [
        (IpcKind::Set, "-S3", "sem"),
        (IpcKind::Queue, "-Q", "msg"),
        (IpcKind::Segment, "-M9", "shm"),
    ] {
        let script = format!("ipcmk {option} >/dev/null; cat /proc/sysvipc/{file}");
        let table = String::from_utf8(
            Command::new("unshare")
                .args(["--ipc", "sh", "-c", &script])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap();
        let row = table.strip_prefix(kind.heading()).unwrap();
        let n: Vec<i64> = row
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        let (ctime, detail) = match kind {
            IpcKind::Set => (n[9], IpcDetail::Set { nsems: 3, otime: 0 }),
            IpcKind::Queue => (
                n[13],
                IpcDetail::Queue {
                    cbytes: 0,
                    qnum: 0,
                    lspid: Pid(0),
                    lrpid: Pid(0),
                    stime: 0,
                    rtime: 0,
                },
            ),
            IpcKind::Segment => (
                n[13],
                IpcDetail::Segment {
                    size: 9,
                    cpid: Pid(n[4] as u32),
                    lpid: Pid(0),
                    nattch: 0,
                    atime: 0,
                    dtime: 0,
                },
            ),
        };
        let mut object = IpcObject::new(n[0] as i32, 0, detail);
        (object.mode, object.ctime) = (0o644, ctime);
        assert_eq!(text(|out| object.write(out)), row.as_bytes());
    }
}
