//! Reading all that a file is to hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant, SystemTime};

use throng_scan::{Fields, Scope, Snapshot, State, Subject, Task, Ticks};

use super::Options;
use crate::locale::{self, Accounts, Names};
use crate::origin::Origin;
use crate::recording::{DETAILS, Facts, Interval, Stayers};
use crate::{Failure, limits, stuck, text};

/// What BPF gives, or else two files of each thread.
const CENSUS: Fields = Fields::STAT
    .difference(Fields::ADDRESSES)
    .union(Fields::STATM)
    .union(Fields::LOCKED)
    .union(Fields::MAPPINGS)
    .union(Fields::CREDENTIALS);

/// Beyond these, the threads that lead no process would cost more than a tenth of a second.
const MOST_DETAILED_THREADS: usize = 1000;

/// Those that `top`, `limits` and the stock tools read.
const FILES: &str = "stat meminfo loadavg uptime vmstat version tty/drivers pressure/cpu pressure/io pressure/memory \
    sys/kernel/ostype sys/kernel/osrelease sys/kernel/hostname sys/kernel/pid_max sys/kernel/threads-max sys/kernel/sem \
    sys/kernel/msgmax sys/kernel/msgmnb sys/kernel/msgmni sys/kernel/shmmax sys/kernel/shmall sys/kernel/shmmni \
    sys/vm/max_map_count sys/fs/file-nr sysvipc/sem sysvipc/msg sysvipc/shm";

/// When threads in state D are looked at again, until none is left. Most leave it at once.
const LOOKS: [Duration; 4] = [
    Duration::from_millis(5),
    Duration::from_millis(30),
    Duration::from_millis(200),
    stuck::USUAL_DELAY,
];

pub fn take(origin: &Origin, options: &Options) -> Result<(Facts, Snapshot), Failure> {
    // Before any helper starts that they would count.
    let files = FILES
        .split(' ')
        .filter_map(|path| Some((path.to_owned(), origin.bytes(path)?)));
    let files: BTreeMap<_, _> = files.collect();
    let cgroups = limits::cgroups(origin);

    let mut fields = CENSUS;
    fields.set(Fields::CMDLINE, !options.no_args);
    fields.set(Fields::PROPORTIONAL, options.full);
    let (began, mut has_thread_details) = (Instant::now(), true);
    let tasks = origin
        .scan(fields)
        .scope(Scope::ProcessesAndThreads)
        .run_further(|census| {
            let threads =
                (0..census.len()).filter(|&index| census.subject(index) == Some(Subject::Thread));
            has_thread_details = options.full || threads.count() <= MOST_DETAILED_THREADS;
            census
                .iter()
                .map(|task| details(&task, has_thread_details))
                .collect()
        })?;

    let interval = options
        .delay
        .map(|delay| measure(origin, &tasks, began, delay))
        .transpose()?;
    let (watched, stuck) = match options.delay {
        Some(delay) => (delay, watch(origin, &tasks, &[Duration::ZERO])?),
        None => (stuck::USUAL_DELAY, watch(origin, &tasks, &LOOKS)?),
    };
    let text = |path| files.get(path).map_or(&[][..], Vec::as_slice);
    let is_cpu = |line: &&[u8]| matches!(line, [b'c', b'p', b'u', b'0'..=b'9', ..]);
    let processes =
        (0..tasks.len()).filter(|&index| tasks.subject(index) == Some(Subject::Process));
    let terminals: BTreeSet<_> = processes
        .filter_map(|index| Some(tasks.get(index)?.terminal))
        .collect();
    let now = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok();
    let facts = Facts {
        host: tasks.host().clone(),
        host_name: text("sys/kernel/hostname").trim_ascii_end().into(),
        cpus: text("stat")
            .split(|&byte| byte == b'\n')
            .filter(is_cpu)
            .count() as u32,
        architecture: std::env::consts::ARCH.into(),
        utc_offset: now
            .and_then(|now| locale::local_time(now.as_secs() as i64))
            .map_or(0, |time| time.tm_gmtoff as i32),
        page_bytes: origin.page_bytes(),
        taker: origin.own_pid(),
        logins: origin.logins(),
        has_arguments: !options.no_args,
        has_proportional_sizes: options.full,
        has_thread_details,
        names: names(&tasks, &files),
        terminals: terminals
            .into_iter()
            .filter_map(|device| Some((device, origin.devices().name(device)?)))
            .collect(),
        numa_nodes: origin.numa_nodes(),
        blocked: tasks.stuck().into(),
        files,
        cgroups,
        watched,
        stuck,
        interval,
    };
    Ok((facts, tasks))
}

fn details(task: &Task<'_>, of_all: bool) -> Fields {
    let is_waiting = task.state == State::UNINTERRUPTIBLE;
    let mut fields = Fields::empty();
    fields.set(
        DETAILS,
        task.subject == Subject::Process || of_all || is_waiting,
    );
    fields.set(Fields::TASK_LIMIT, task.subject == Subject::Process);
    if is_waiting {
        fields | (stuck::EVIDENCE - CENSUS)
    } else {
        fields
    }
}

/// The threads that are still in state D at the last of these times from now.
fn watch(origin: &Origin, tasks: &Snapshot, looks: &[Duration]) -> Result<Stayers, Failure> {
    let waiters: Vec<_> = tasks
        .iter()
        .filter(|task| task.state == State::UNINTERRUPTIBLE)
        .collect();
    let (began, mut stayers) = (Instant::now(), Stayers::new());
    for look in looks.iter().take_while(|_| !waiters.is_empty()) {
        std::thread::sleep(look.saturating_sub(began.elapsed()));
        let again = stuck::sample(
            origin
                .scan(stuck::IDENTITY)
                .pids(waiters.iter().map(|task| task.pid)),
        )?;
        stayers = stuck::stayers(waiters.iter().copied(), &again);
        if stayers.is_empty() {
            break;
        }
    }
    Ok(stayers)
}

/// Scans the times again, `delay` after the scan that `began` then. That one read them first.
fn measure(
    origin: &Origin,
    tasks: &Snapshot,
    began: Instant,
    delay: Duration,
) -> Result<Interval, Failure> {
    std::thread::sleep(delay.saturating_sub(began.elapsed()));
    let (stat, length) = (origin.bytes("stat").unwrap_or_default(), began.elapsed());
    let later = origin
        .scan(Fields::CPU_TIME | Fields::START_TIME)
        .scope(Scope::ProcessesAndThreads)
        .run()?;
    let identity = |task: &Task<'_>| (task.tid, task.subject, task.started);
    let later: HashMap<_, _> = later
        .iter()
        .map(|task| (identity(&task), task.cpu.total()))
        .collect();
    let share = |task: Task<'_>| {
        let ticks = later
            .get(&identity(&task))?
            .0
            .checked_sub(task.cpu.total().0)
            .filter(|&ticks| ticks > 0)?;
        let thread = (task.subject == Subject::Thread).then_some(task.tid);
        let most = if thread.is_some() {
            1
        } else {
            task.threads.max(1)
        };
        let cpus = ticks as f32 / Ticks::PER_SECOND as f32 / length.as_secs_f32();
        Some(((task.pid, thread), cpus.min(most as f32) * 100.0))
    };
    Ok(Interval {
        length,
        stat,
        percents: tasks.iter().filter_map(share).collect(),
    })
}

/// Of every account that a task or a System V object belongs to.
fn names(tasks: &Snapshot, files: &BTreeMap<String, Vec<u8>>) -> Names {
    let (mut users, mut groups, mut last) = (BTreeSet::new(), BTreeSet::new(), None);
    for Task {
        user,
        group,
        groups: others,
        ..
    } in tasks.iter()
    {
        if last.replace((user, group, others)) != Some((user, group, others)) {
            users.extend([user.real, user.effective, user.saved, user.filesystem]);
            groups.extend(
                [group.real, group.effective, group.saved, group.filesystem]
                    .into_iter()
                    .chain(text::numbers(others)),
            );
        }
    }
    for (_, table) in files.iter().filter(|file| file.0.starts_with("sysvipc/")) {
        users.extend(limits::owners_in(&String::from_utf8_lossy(table)));
    }
    let named = |list: Accounts, ids: BTreeSet<u32>| {
        ids.into_iter()
            .filter_map(|id| Some((id, list.name_of(id)?)))
            .collect()
    };
    Names {
        users: named(Accounts::Users, users),
        groups: named(Accounts::Groups, groups),
    }
}
