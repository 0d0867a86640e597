//! The limits whose use is counted from the processes themselves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use throng_scan::{Fields, Pid, Scope, State, Task};

use super::consumers::{self, Consumer};
use super::{Census, Kind, Limit, Survey, Tally};
use crate::Failure;
use crate::locale::Accounts;
use crate::select::is_kernel_thread;
use crate::text::counted;

/// Once PIDs have passed this, the kernel gives out none beneath it.
const PID_FLOOR: u32 = 300;

/// `pid_max` and `threads-max`.
pub fn add_host(survey: &mut Survey, census: Census<'_>) -> Result<(), Failure> {
    let Census {
        origin, processes, ..
    } = census;
    let mut tally = Tally::default();
    processes.iter().for_each(|task| tally.add(&task));
    let is_partial = processes.get(0).is_none_or(|first| first.pid != Pid(1));
    let is_nested = !is_partial && !processes.iter().any(|task| is_kernel_thread(&task));
    if is_partial {
        survey.unseen.push((
            "processes",
            "other users' processes are hidden, and so are their limits (run as root)".into(),
        ));
    } else if is_nested {
        let note = "this is a nested PID namespace: the tasks outside it count toward a user's limit too, and the \
            outer pid_max also binds (run on the host)";
        survey.unseen.push(("namespace", note.into()));
    }
    // This counts the whole kernel's, in any namespace.
    let load = origin.value::<String>("loadavg", 3);
    let on_host = load.and_then(|tasks| tasks.split_once('/')?.1.parse::<u64>().ok());
    let on_host = on_host.unwrap_or_else(|| {
        survey.lacks(origin, "loadavg");
        0
    });
    let on_host = on_host.max(tally.tasks);

    let mut add = |kind, setting: &str, used: &dyn Fn(u64) -> Result<u64, Failure>| {
        if let Some(most) = survey.setting(origin, &format!("sys/kernel/{setting}"), 0) {
            survey.limits.push(Limit {
                consumers: tally.largest(),
                ..Limit::new(kind, used(most)?, most, format!("sysctl kernel.{setting}"))
            });
        }
        Ok::<_, Failure>(())
    };
    add(Kind::PidMax, "pid_max", &|most| {
        let has_own =
            is_nested && has_pid_max_for_each_namespace(origin.text("sys/kernel/osrelease"));
        let used = if has_own { tally.tasks } else { on_host } + orphaned_numbers(census);
        // Where they could matter, the idle numbers beneath the floor are as good as used.
        if used.saturating_add(PID_FLOOR.into()) > most / 2 {
            let threads = origin.scan(Fields::empty()).scope(Scope::Threads).run()?;
            let low = threads.iter().filter(|task| task.tid.0 < PID_FLOOR).count() as u64;
            return Ok((used + u64::from(PID_FLOOR))
                .saturating_sub(low)
                .min(most.max(used)));
        }
        Ok(used)
    })?;
    add(Kind::ThreadsMax, "threads-max", &|_| Ok(on_host))
}

fn has_pid_max_for_each_namespace(release: Option<String>) -> bool {
    let release = release.unwrap_or_default();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2);
    numbers
        .filter_map(|number| number.parse::<u32>().ok())
        .ge([6, 14])
}

/// How many numbers are kept by a process group or a session whose leader has gone.
fn orphaned_numbers(census: Census<'_>) -> u64 {
    let all = census
        .processes
        .iter()
        .flat_map(|task| [task.process_group, task.session]);
    let mut numbers: BTreeSet<_> = all.filter(|&number| number != Pid(0)).collect();
    for task in census.processes.iter() {
        numbers.remove(&task.pid);
    }
    numbers.len() as u64
}

/// `RLIMIT_NPROC`: a user's tasks are counted together, against the value of the process that forks.
pub fn add_users(survey: &mut Survey, census: Census<'_>) {
    let mut tallies: HashMap<u32, Tally<'_>> = HashMap::new();
    let mut bound: BTreeMap<(u32, u64), Vec<_>> = BTreeMap::new();
    let mut unread = 0u64;
    // Root is exempt.
    for task in census.processes.iter().filter(|task| task.user.real != 0) {
        tallies.entry(task.user.real).or_default().add(&task);
        let is_wanted = match census.victim {
            Some(victim) => victim.pid == task.pid,
            // A sandbox sets 0 so that it can never fork, and a zombie never will.
            None => task.task_limit != 0 && (task.state != State::ZOMBIE || task.threads > 1),
        };
        if !task.fields.contains(Fields::TASK_LIMIT) {
            unread += 1;
        } else if is_wanted && task.task_limit != u64::MAX {
            let key = (task.user.real, task.task_limit);
            bound
                .entry(key)
                .or_default()
                .push((Reverse(task.threads), task.pid, task.name));
        }
    }
    for ((user, most), mut processes) in bound {
        processes.sort_unstable();
        let remedy = format!(
            "prlimit --pid {} --nproc=N: now, or N:N past its hard limit; to last, LimitNPROC= in its unit, or nproc in /etc/security/limits.conf",
            processes[0].1
        );
        survey.limits.push(Limit {
            scope: Accounts::Users.label_of(user),
            bound: processes
                .into_iter()
                .map(|(_, pid, name)| (pid, name.into()))
                .collect(),
            consumers: tallies[&user].largest(),
            ..Limit::new(Kind::UserTasks, tallies[&user].tasks, most, remedy)
        });
    }
    if unread > 0 {
        let note = format!(
            "RLIMIT_NPROC cannot be read for {}",
            counted(unread, "process")
        );
        survey.unseen.push(("rlimits", note));
    }
}

/// `max_map_count`, for the processes that are nearest to it. Each thread's stack takes two mappings.
pub fn add_mappings(survey: &mut Survey, census: Census<'_>) {
    let Some(most) = survey.setting(census.origin, "sys/vm/max_map_count", 0) else {
        return;
    };
    let wanted = || {
        (census.processes.iter())
            .filter(|task| census.victim.is_none_or(|victim| victim.pid == task.pid))
    };
    let consumer = |task: Task<'_>| Consumer::process(&task, task.memory.mappings.into());
    let largest = consumers::largest(
        wanted()
            .filter(|task| task.memory.mappings > 0)
            .map(consumer),
    );
    for (rank, process) in largest.into_iter().enumerate() {
        let limit = Limit {
            scope: process.name.clone(),
            bound: process
                .largest
                .iter()
                .map(|&(pid, _)| (pid, process.name.clone()))
                .collect(),
            ..Limit::new(
                Kind::Mappings,
                process.amount,
                most,
                "sysctl vm.max_map_count",
            )
        };
        if rank == 0 || limit.share() > 0.5 {
            survey.limits.push(limit);
        }
    }
    let unread = wanted()
        .filter(|task| !task.fields.contains(Fields::MAPPINGS))
        .count();
    if unread > 0 {
        let note = format!(
            "the mappings of {} cannot be read (others' take root)",
            counted(unread, "process")
        );
        survey.unseen.push(("mappings", note));
    }
}

/// A zombie counts toward every limit on tasks until its parent reaps it.
pub fn add_zombies(survey: &mut Survey, census: Census<'_>) {
    let mut counts: HashMap<Pid, u64> = HashMap::new();
    // A leader that has exited before its other threads is not its parent's to reap yet.
    for task in census
        .processes
        .iter()
        .filter(|task| task.state == State::ZOMBIE && task.threads <= 1)
    {
        *counts.entry(task.parent).or_default() += 1;
        survey.zombies += 1;
    }
    let hoarder = |task: Task<'_>| Some(Consumer::process(&task, *counts.get(&task.pid)?));
    survey.hoarders = consumers::largest(census.processes.iter().filter_map(hoarder));
}
