//! Reading everything that goes into a snapshot file.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant, SystemTime};

use throng_analysis::delta::{Delta, Sample};
use throng_analysis::record::FILES;
use throng_analysis::stuck::{self, StuckThreads};
use throng_analysis::{cgroup, limits};
use throng_archive::{Interval, Metadata};
use throng_scan::table::{SAVED_ALWAYS, SAVED_AS_DETAIL};
use throng_scan::{CgroupFs, DataSource, Fields, Scope, Snapshot, State, Subject, Task};

use super::Options;
use crate::view::accounts::Accounts;
use crate::view::locale::Locale;
use crate::view::origin::Origin;
use crate::view::{Failure, text};

/// The maximum number of threads whose details are all saved without `--full` or BPF. *Details* are
/// the fields in [`SAVED_AS_DETAIL`], for which more `/proc` files must be opened for each task.
/// Reading them for more threads would take over 0.1 s. Only the threads of multithreaded processes
/// count toward this maximum.
const MAX_DETAILED_THREADS: usize = 1000;

/// What `limits` needs of each process, beyond what every task gets.
const FOR_LIMITS: Fields = Fields::TASK_LIMIT
    .union(Fields::DESCRIPTOR_LIMIT)
    .union(Fields::DESCRIPTORS);

/// When to sample the threads in state D again, measured from the end of the scan. Most leave that
/// state at once, and sampling stops as soon as none is left.
const RECHECK_DELAYS: [Duration; 4] = [
    Duration::from_millis(5),
    Duration::from_millis(30),
    Duration::from_millis(200),
    stuck::DEFAULT_DELAY,
];

/// Scans every process and thread, and collects the host's metadata. With `--delay` it also
/// measures CPU usage.
pub fn read_host(
    origin: &Origin,
    options: &Options,
    locale: Locale,
) -> Result<(Metadata, Snapshot), Failure> {
    // Read the system-wide files first, so that their counts of tasks, as in `loadavg`, leave out
    // the scan's own helper threads.
    let files = (FILES.iter().flat_map(|paths| paths.split(' ')))
        .filter_map(|path| Some((path.to_owned(), origin.file(path)?)));
    let files: BTreeMap<_, _> = files.collect();
    let cgroups = origin.cgroups();

    let mut fields = SAVED_ALWAYS;
    fields.set(Fields::CMDLINE, !options.no_args);
    fields.set(Fields::PROPORTIONAL | Fields::HUGETLB, options.full);
    let (start, mut has_thread_details) = (Instant::now(), true);
    let tasks = origin
        .scan(fields)
        .scope(Scope::ProcessesAndThreads)
        .if_cheap(SAVED_AS_DETAIL | FOR_LIMITS | Fields::SYSTEM_CALL)
        .run_further(|basic| {
            let threads =
                (0..basic.len()).filter(|&index| basic.subject(index) == Some(Subject::Thread));
            has_thread_details = options.full
                || basic.fields().contains(SAVED_AS_DETAIL)
                || threads.count() <= MAX_DETAILED_THREADS;
            let mut last_zombie = None;
            basic
                .iter_with(Fields::STATE)
                .map(|task| {
                    let follows_zombie = last_zombie == Some(task.pid);
                    last_zombie = (task.state == State::ZOMBIE).then_some(task.pid);
                    extra_fields(&task, follows_zombie, has_thread_details)
                })
                .collect()
        })?;

    let (cgroup_fs, namespaces) = (cgroup_files(origin, &tasks), origin.namespaces(&tasks));

    let interval = options
        .delay
        .map(|delay| measure_cpu(origin, &tasks, start, delay))
        .transpose()?;
    // Find the threads that stay in state D, for `throng stuck`. With `--delay`, measuring CPU
    // usage has already waited that long since the scan began, so one more sample is taken at once.
    let (stuck_delay, stuck) = match options.delay {
        Some(delay) => (delay, hung_tasks(origin, &tasks, &[Duration::ZERO])?),
        None => (
            stuck::DEFAULT_DELAY,
            hung_tasks(origin, &tasks, &RECHECK_DELAYS)?,
        ),
    };
    let text = |path| files.get(path).map_or(&[][..], Vec::as_slice);
    let is_cpu = |line: &&[u8]| matches!(line, [b'c', b'p', b'u', b'0'..=b'9', ..]);
    let mut terminals = BTreeSet::new();
    terminals.extend(tasks.iter_with(Fields::TERMINAL).map(|task| task.terminal));
    let now = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok();
    let mut metadata = Metadata::new(tasks.host().clone());
    metadata.host_name = text("sys/kernel/hostname").trim_ascii_end().into();
    metadata.cpus = text("stat")
        .split(|&byte| byte == b'\n')
        .filter(is_cpu)
        .count() as u32;
    metadata.utc_offset = now
        .and_then(|now| locale.local_time(now.as_secs() as i64))
        .map_or(0, |time| time.tm_gmtoff as i32);
    metadata.taken_by = origin.own_pid();
    metadata.logins = origin.logins();
    metadata.has_arguments = !options.no_args;
    metadata.has_proportional_sizes = options.full;
    metadata.has_thread_details = has_thread_details;
    let (users, groups) = account_ids(&tasks, &files);
    (metadata.users, metadata.groups) =
        (names(origin.users(), users), names(origin.groups(), groups));
    metadata.terminals = terminals
        .into_iter()
        .filter_map(|device| Some((device, origin.devices().name(device)?)))
        .collect();
    metadata.numa_nodes = origin.numa_nodes();
    // The two meanings of "stuck" meet here. `tasks.stuck()` is the processes whose `/proc` files
    // hung, which the file calls `blocked`. `metadata.stuck` is the threads that stayed in state D.
    metadata.blocked = tasks.stuck().into();
    (metadata.files, metadata.cgroups, metadata.interval) = (files, cgroups, interval);
    (metadata.cgroup_fs, metadata.namespaces) = (cgroup_fs, namespaces);
    (metadata.stuck, metadata.stuck_delay) = (stuck, stuck_delay);
    Ok((metadata, tasks))
}

/// The files of the cgroups that the tasks are in, and of every cgroup that has a limit.
fn cgroup_files(origin: &Origin, tasks: &Snapshot) -> CgroupFs {
    let mounted = origin.cgroup_fs();
    let mut reader = cgroup::Reader::new(&mounted);
    let (mut seen, mut last) = (HashSet::new(), None);
    for task in tasks.iter_with(Fields::CGROUP) {
        // Consecutive tasks are mostly in the same cgroups.
        if last.replace(task.cgroup) != Some(task.cgroup) && seen.insert(task.cgroup) {
            reader.figures(task.cgroup);
        }
    }
    reader.all_cpu_limits();
    reader.all_memory_limits();
    reader.into_saved()
}

/// The fields to read for one task beyond [`SAVED_ALWAYS`], which every task gets. Every process
/// gets [`FOR_LIMITS`] and [`SAVED_AS_DETAIL`]. So does a thread that follows a zombie of its own
/// process, because the other threads inherit its values in place of the zombie's. Any other thread
/// gets the details if it is in state D, or if `for_all_threads` is set. A task in state D also gets
/// what `throng stuck` shows, such as its kernel stack.
fn extra_fields(task: &Task<'_>, follows_zombie: bool, for_all_threads: bool) -> Fields {
    let is_waiting = task.state == State::UNINTERRUPTIBLE;
    let is_inherited_from = task.subject == Subject::Process || follows_zombie;
    let mut fields = Fields::empty();
    fields.set(
        SAVED_AS_DETAIL,
        is_inherited_from || for_all_threads || is_waiting,
    );
    fields.set(FOR_LIMITS, is_inherited_from);
    if is_waiting {
        fields | (stuck::SECOND_FIELDS - SAVED_ALWAYS)
    } else {
        fields
    }
}

/// Samples the threads in state D again after each delay in `rechecks`, counted from now. Returns
/// those that are still in that state at the last sample.
fn hung_tasks(
    origin: &Origin,
    tasks: &Snapshot,
    rechecks: &[Duration],
) -> Result<StuckThreads, Failure> {
    let waiters: Vec<_> = (tasks.iter_with(Fields::STATE).enumerate())
        .filter(|(_, task)| task.state == State::UNINTERRUPTIBLE)
        .filter_map(|(index, _)| tasks.get(index))
        .collect();
    let (start, mut hung) = (Instant::now(), StuckThreads::new());
    for recheck in rechecks.iter().take_while(|_| !waiters.is_empty()) {
        std::thread::sleep(recheck.saturating_sub(start.elapsed()));
        let again = stuck::scan_uninterruptible(
            origin
                .scan(stuck::FIRST_FIELDS)
                .pids(waiters.iter().map(|task| task.pid)),
        )?;
        hung = stuck::still_uninterruptible(waiters.iter().copied(), &again);
        if hung.is_empty() {
            break;
        }
    }
    Ok(hung)
}

/// Measures CPU usage, by scanning again `delay` after `start`, which is when the scan of `tasks`
/// began.
fn measure_cpu(
    origin: &Origin,
    tasks: &Snapshot,
    start: Instant,
    delay: Duration,
) -> Result<Interval, Failure> {
    std::thread::sleep(delay.saturating_sub(start.elapsed()));
    let (stat, second_start) = (origin.file("stat").unwrap_or_default(), Instant::now());
    let scope = Scope::ProcessesAndThreads;
    let later = origin.scan(Delta::FIELDS).scope(scope).run()?;
    let sample = |snapshot, start| Sample::new(snapshot, scope).timed(start, Duration::ZERO);
    let delta = Delta::new(&sample(tasks, start), &sample(&later, second_start));

    // Leave out the tasks that have started since the first scan, because the file has no records
    // for them.
    let identity = |task: &Task<'_>| (task.tid, task.subject, task.started);
    let saved: HashSet<_> = tasks.iter().map(|task| identity(&task)).collect();
    let mut interval = Interval::default();
    (interval.length, interval.stat) = (delta.interval(), stat);
    interval.percents = (later.iter().zip(delta.cpu_percents()))
        .filter(|&(ref task, &percent)| percent > 0.0 && saved.contains(&identity(task)))
        .map(|(task, &percent)| (Interval::key(&task), percent))
        .collect();
    Ok(interval)
}

/// The user IDs and the group IDs of the tasks. The user IDs also include the owners of System V
/// objects, whom `limits` names.
fn account_ids(
    tasks: &Snapshot,
    files: &BTreeMap<String, Vec<u8>>,
) -> (BTreeSet<u32>, BTreeSet<u32>) {
    let (mut users, mut groups, mut last) = (BTreeSet::new(), BTreeSet::new(), None);
    for Task {
        user,
        group,
        groups: supplementary,
        ..
    } in tasks.iter_with(Fields::CREDENTIALS | Fields::GROUPS)
    {
        // Consecutive tasks mostly have the same credentials, which need adding only once.
        if last.replace((user, group, supplementary)) != Some((user, group, supplementary)) {
            users.extend([user.real, user.effective, user.saved, user.filesystem]);
            groups.extend(
                [group.real, group.effective, group.saved, group.filesystem]
                    .into_iter()
                    .chain(text::parse_numbers(supplementary)),
            );
        }
    }
    for (_, table) in files.iter().filter(|file| file.0.starts_with("sysvipc/")) {
        users.extend(limits::ipc_owners(&String::from_utf8_lossy(table)));
    }
    (users, groups)
}

/// Looks up the name of each ID, and leaves out the IDs that have none.
fn names(accounts: Accounts<'_>, ids: BTreeSet<u32>) -> BTreeMap<u32, Vec<u8>> {
    let named = |id| Some((id, accounts.name_of(id)?));
    ids.into_iter().filter_map(named).collect()
}
