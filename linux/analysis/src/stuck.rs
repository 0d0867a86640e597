//! Threads that stay in uninterruptible sleep (state D), grouped by where in the kernel they wait.
//!
//! Most threads leave state D within milliseconds, so it takes two scans to find the *stuck* ones,
//! which are in state D in both:
//!
//! ```
//! use throng_analysis::stuck;
//! use throng_scan::{Fields, Scan};
//!
//! let first = stuck::scan_uninterruptible(Scan::new(stuck::FIRST_FIELDS))?;
//! std::thread::sleep(std::time::Duration::from_millis(100));
//! let second = stuck::scan_uninterruptible(Scan::new(stuck::SECOND_FIELDS))?;
//! let processes = Scan::new(Fields::NAME).pids(second.iter().map(|task| task.pid)).run()?;
//!
//! let threads = stuck::still_uninterruptible(first.iter(), &second);
//! for group in stuck::group(&threads, &second, &processes, std::env::consts::ARCH) {
//!     println!("{} in {:?}", group.threads.len(), group.functions.first());
//! }
//! # Ok::<(), throng_scan::Error>(())
//! ```
//!
//! Reading [`FIRST_FIELDS`] or [`SECOND_FIELDS`] does not take a process's `mmap_lock`, so a stuck
//! process cannot block the scan.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use throng_scan::{DataSource, Fields, Pid, Scan, Scope, Snapshot, State, Task, Tid};

use crate::cgroup::{Frozen, Reader};
use crate::wait::Wait;

/// The time between the two scans that `throng stuck` uses by default.
pub const DEFAULT_DELAY: Duration = Duration::from_secs(1);

/// The fields that [`still_uninterruptible`] needs of both scans.
pub const FIRST_FIELDS: Fields = Fields::STATE
    .union(Fields::START_TIME)
    .union(Fields::SWITCHES);
/// The fields that [`group`] needs of the second scan.
pub const SECOND_FIELDS: Fields = FIRST_FIELDS
    .union(Fields::NAME)
    .union(Fields::FLAGS)
    .union(Fields::CGROUP)
    .union(Fields::WCHAN)
    .union(Fields::KERNEL_STACK)
    .union(Fields::SYSTEM_CALL);

/// The threads that were in state D in both scans. Each TID maps to whether the thread ran in
/// between, if that is known. Like Linux's hung task detector, this compares counts of context
/// switches.
pub type StuckThreads = BTreeMap<Tid, Option<bool>>;

/// Threads that wait at the same place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group<'a> {
    /// Their kernel stack, innermost function first. Where stacks cannot be read it is only their
    /// wait channel (`wchan`), and where that cannot be read either it is empty.
    pub functions: Vec<String>,
    /// The threads, in the order of the snapshot.
    pub threads: Vec<Thread<'a>>,
}

/// A thread that stays in state D.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Thread<'a> {
    /// Its record from the second scan.
    pub task: Task<'a>,
    /// The name of its process, or its own name if the `processes` passed to [`group`] lack that
    /// process.
    pub process: &'a [u8],
    /// The name of the system call that it is in, or the call's number if the name is not known. It
    /// is `None` for a kernel thread, and if the scan found no system call.
    pub system_call: Option<String>,
    /// Whether it ran between the scans, if that is known. If it did, it is slow rather than hung.
    pub has_run: Option<bool>,
}

impl<'a> Thread<'a> {
    /// The functions of its kernel stack, innermost first, such as `nfs_wait [nfs]`.
    pub fn stack(&self) -> Vec<String> {
        crate::wait::stack(&self.task)
    }

    /// Its wait channel, if that could be read.
    pub fn wchan(&self) -> Option<&'a [u8]> {
        Some(self.task.wchan).filter(|name| !name.is_empty())
    }
}

/// Runs a scan for only the threads that are in state D. A thread that leaves that state before its
/// kernel stack is read has its new state, and [`still_uninterruptible`] leaves it out.
///
/// # Errors
/// As for [`Scan::run`].
pub fn scan_uninterruptible(scan: Scan) -> Result<Snapshot, throng_scan::Error> {
    (scan.scope(Scope::Threads))
        .run_where(Fields::STATE, |task| task.state == State::UNINTERRUPTIBLE)
}

/// The threads that are in state D in both scans. This includes threads that ran in between, which
/// are slow rather than hung.
pub fn still_uninterruptible<'a>(
    first: impl Iterator<Item = Task<'a>>,
    second: &Snapshot,
) -> StuckThreads {
    let switches = |task: &Task<'_>| {
        task.fields
            .contains(Fields::SWITCHES)
            .then_some(task.switches)
    };
    let is_waiting = |task: &Task<'_>| task.state == State::UNINTERRUPTIBLE;
    let earlier: HashMap<_, _> = first
        .filter(is_waiting)
        .map(|task| ((task.tid, task.started), switches(&task)))
        .collect();
    let in_both = |task: Task<'_>| {
        let before = earlier.get(&(task.tid, task.started))?;
        Some((
            task.tid,
            before
                .zip(switches(&task))
                .map(|(before, now)| before != now),
        ))
    };
    second
        .iter()
        .filter(is_waiting)
        .filter_map(in_both)
        .collect()
}

/// Groups the stuck threads by where they wait, the largest group first.
///
/// `processes` gives the names of their processes. `architecture` is the host's, as
/// [`std::env::consts::ARCH`] names it, and says what system call numbers mean.
pub fn group<'a>(
    stuck: &StuckThreads,
    second: &'a Snapshot,
    processes: &'a Snapshot,
    architecture: &str,
) -> Vec<Group<'a>> {
    let names: HashMap<Pid, _> = processes.iter().map(|task| (task.pid, task.name)).collect();
    let mut by_functions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for task in second.iter() {
        let Some(&has_run) = stuck.get(&task.tid) else {
            continue;
        };
        let thread = Thread {
            task,
            process: names.get(&task.pid).unwrap_or(&task.name),
            system_call: (Wait::of(&task, architecture).system_call).map(|call| call.to_string()),
            has_run,
        };
        let mut functions = thread.stack();
        if functions.is_empty() {
            functions.extend(
                thread
                    .wchan()
                    .map(|name| String::from_utf8_lossy(name).into_owned()),
            );
        }
        by_functions.entry(functions).or_default().push(thread);
    }
    let groups = by_functions
        .into_iter()
        .map(|(functions, threads)| Group { functions, threads });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.threads.len()));
    groups
}

/// The threads that one frozen cgroup stops. Under version 1 they are in state D, but under version
/// 2 they look like any thread that sleeps.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct FrozenGroup {
    /// The cgroup.
    pub cgroup: Frozen,
    /// The PID and TID of each thread.
    pub threads: Vec<(Pid, Tid)>,
}

/// The frozen cgroups that hold a thread of `source`, the largest first. It scans the threads only
/// if some cgroup is frozen.
///
/// # Errors
/// As for [`Scan::run`].
#[doc(hidden)]
pub fn frozen(source: &dyn DataSource) -> Result<Vec<FrozenGroup>, throng_scan::Error> {
    let cgroups = source.cgroup_fs();
    let mut reader = Reader::new(&cgroups);
    let mut groups: Vec<_> = (reader.all_frozen().into_iter())
        .map(|cgroup| FrozenGroup {
            cgroup,
            threads: Vec::new(),
        })
        .collect();
    if groups.is_empty() {
        return Ok(groups);
    }
    let threads = source
        .scan(Fields::CGROUP | Fields::STATE)
        .scope(Scope::Threads)
        .run()?;
    let mut group_of = HashMap::new();
    for task in threads.iter().filter(|task| task.state != State::ZOMBIE) {
        let index = group_of.entry(task.cgroup).or_insert_with(|| {
            let cgroup = reader.frozen(task.cgroup)?;
            groups.iter().position(|group| group.cgroup == cgroup)
        });
        if let Some(index) = *index {
            groups[index].threads.push((task.pid, task.tid));
        }
    }
    groups.retain(|group| !group.threads.is_empty());
    groups.sort_by_key(|group| std::cmp::Reverse(group.threads.len()));
    Ok(groups)
}
