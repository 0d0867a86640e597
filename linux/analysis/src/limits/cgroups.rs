//! The limits that cgroups set: on the number of tasks, on memory, and on CPU time.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use throng_scan::{CgroupFs, Cgroups, Fields, Snapshot, Task, Ticks};

use super::consumers::Usage;
use super::{Error, Input, Kind, Limit, Report};
use crate::cgroup::{self, Cpu, Memory, Reader};

/// The fields that measuring each process's use of CPU needs.
const CPU_FIELDS: Fields = Fields::CPU_TIME.union(Fields::START_TIME);

const MILLICORES_PER_CPU: f64 = 1000.0;

/// Adds a limit for each cgroup that has a `pids.max`. With a target process, here and below, only
/// its cgroup and that cgroup's ancestors count.
pub fn add_tasks(report: &mut Report, cgroups: &Cgroups, input: Input<'_>) {
    let paths = cgroups.limited.iter().map(|cgroup| &*cgroup.path);
    let usage = usage_by_cgroup(input, "pids", paths, |task| task.threads.into());
    for cgroup in &cgroups.limited {
        let Some(usage) = usage.get(&*cgroup.path) else {
            continue;
        };
        let remedy = remedy(&cgroup.directory.join("pids.max"), "TasksMax", "PIDs");
        report.limits.push(Limit {
            applies_to: cgroup.path.as_os_str().as_bytes().into(),
            failures: cgroup.failures,
            failures_by_cgroup: cgroup.failures_by_cgroup.clone(),
            consumers: usage.largest(),
            ..Limit::new(Kind::CgroupTasks, cgroup.current, cgroup.max, remedy)
        });
    }
    report
        .unseen
        .extend(cgroups.unseen.iter().map(|note| ("cgroups", note.clone())));
    if let Some(target) = input.target
        && let Some(hierarchy) = input.cgroup_fs.hierarchy("pids")
        && cgroup::ancestry(hierarchy, "pids", target.cgroup).is_empty()
    {
        let note = format!(
            "the cgroup of pid {} is not among those that are mounted here (run on the host)",
            target.pid
        );
        report.unseen.push(("cgroups", note));
    }
}

/// Adds `memory.max` and `memory.high`. What counts as used leaves out the page cache, which fills
/// any cgroup that reads files, and which the kernel frees before it refuses anything.
pub fn add_memory(report: &mut Report, cgroups: &[Memory], input: Input<'_>) {
    let paths = cgroups.iter().map(|memory| &*memory.path);
    let resident = |task: &Task<'_>| task.memory.resident_kib.saturating_mul(1024);
    let usage = usage_by_cgroup(input, "memory", paths, resident);
    for memory in cgroups {
        let Some(usage) = usage.get(&*memory.path) else {
            continue;
        };
        let Some(used) = memory.unreclaimable_bytes() else {
            let note = format!("the memory in use in {:?} cannot be read", memory.path);
            report.unseen.push(("cgroups", note));
            continue;
        };
        let high_file = memory.max_file.with_file_name("memory.high");
        for (kind, max, file, setting) in [
            (
                Kind::CgroupMemory,
                memory.max_bytes,
                &memory.max_file,
                "MemoryMax",
            ),
            (
                Kind::CgroupMemoryHigh,
                memory.high_bytes,
                &high_file,
                "MemoryHigh",
            ),
        ] {
            report.limits.extend(max.map(|max| Limit {
                applies_to: memory.path.as_os_str().as_bytes().into(),
                consumers: usage.largest(),
                memory: Some(memory.clone()),
                ..Limit::new(kind, used, max, remedy(file, setting, "memory"))
            }));
        }
    }
}

/// The cgroups that have a CPU quota, and when they were read.
pub struct Quotas {
    cgroups: Vec<Cpu>,
    read_at: Instant,
}

impl Quotas {
    pub fn read(fs: &CgroupFs) -> Self {
        Self {
            read_at: Instant::now(),
            cgroups: Reader::new(fs).all_cpu_limits(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cgroups.is_empty()
    }
}

/// Adds `cpu.max`. With an `interval`, it waits until that long after `first`, and takes the use in
/// between. Without one, it takes the average over the periods in which each cgroup had work.
pub fn add_cpu(
    report: &mut Report,
    first: &Quotas,
    interval: Option<Duration>,
    input: Input<'_>,
) -> Result<(), Error> {
    let paths = || first.cgroups.iter().map(|cpu| &*cpu.path);
    let wanted = usage_by_cgroup(input, "cpu", paths(), |_| 0);
    let Some(interval) = interval.filter(|_| !wanted.is_empty()) else {
        for cpu in (first.cgroups.iter()).filter(|cpu| wanted.contains_key(&*cpu.path)) {
            let limit = cpu_limit(cpu, average_cpus(cpu).unwrap_or(0.0));
            report.limits.extend(limit);
        }
        return Ok(());
    };
    let scanned_at = Instant::now();
    std::thread::sleep(
        interval
            .saturating_sub(first.read_at.elapsed())
            .max(interval / 2),
    );
    let second = Quotas::read(input.cgroup_fs);
    let elapsed = second.read_at - first.read_at;
    let between_scans = scanned_at.elapsed();
    let ticks = cpu_ticks(&input.source.scan(CPU_FIELDS).run()?);
    let millicores = |task: &Task<'_>| {
        let later = ticks.get(&(task.pid.0, task.started)).unwrap_or(&0);
        let seconds = later.saturating_sub(task.cpu.total().0) as f64 / Ticks::PER_SECOND as f64;
        (seconds / between_scans.as_secs_f64() * MILLICORES_PER_CPU) as u64
    };
    let usage = usage_by_cgroup(input, "cpu", paths(), millicores);
    let earlier: HashMap<_, _> = paths().zip(&first.cgroups).collect();
    for cpu in &second.cgroups {
        let Some(usage) = usage.get(&*cpu.path) else {
            continue;
        };
        let change = cpu.since(earlier[&*cpu.path]);
        let counted = (change.usage).map_or(usage.total as f64 / MILLICORES_PER_CPU, |time| {
            time.div_duration_f64(elapsed)
        });
        // Under version 1 the count can miss tasks. But each throttled period used a whole quota.
        let throttled = (cpu.quota.zip(change.throttled_periods))
            .map_or(0.0, |(quota, periods)| {
                quota.div_duration_f64(elapsed) * periods as f64
            });
        let limit = cpu_limit(&change, counted.max(throttled));
        report.limits.extend(limit.map(|limit| Limit {
            consumers: usage.largest(),
            interval: Some(elapsed),
            ..limit
        }));
    }
    Ok(())
}

fn cpu_ticks(processes: &Snapshot) -> HashMap<(u32, Ticks), u64> {
    let entry = |task: Task<'_>| ((task.pid.0, task.started), task.cpu.total().0);
    processes.iter().map(entry).collect()
}

/// How many CPUs a cgroup has used on average, in the periods in which it had work.
fn average_cpus(cpu: &Cpu) -> Option<f64> {
    let quota = cpu.quota_cpus()?;
    let busy_seconds = cpu.period?.as_secs_f64() * cpu.periods? as f64;
    // More than the quota means that the usage includes time from before the quota was set.
    let counted =
        (cpu.usage.map(|usage| usage.as_secs_f64() / busy_seconds)).filter(|&cpus| cpus <= quota);
    Some(counted.unwrap_or(0.0).max(quota * cpu.throttled_share()?))
}

fn cpu_limit(cpu: &Cpu, used_cpus: f64) -> Option<Limit> {
    let quota = cpu.quota_cpus()?;
    // An interval that does not start with a period can hold a little more than its share.
    let [used, max] =
        [used_cpus.min(quota), quota].map(|cpus| (cpus * MILLICORES_PER_CPU).round() as u64);
    Some(Limit {
        applies_to: cpu.path.as_os_str().as_bytes().into(),
        cpu: Some(cpu.clone()),
        ..Limit::new(
            Kind::CgroupCpu,
            used,
            max,
            remedy(&cpu.quota_file, "CPUQuota", "CPU"),
        )
    })
}

fn remedy(file: &Path, setting: &str, resource: &str) -> Vec<u8> {
    let lasting =
        format!(" now; to last, {setting}= in its unit, or its container's limit on {resource}");
    [file.as_os_str().as_bytes(), lasting.as_bytes()].concat()
}

/// Sums `amount` over the processes in and beneath each cgroup of `paths`. With a target process,
/// it leaves out the cgroups that do not hold it.
fn usage_by_cgroup<'a>(
    input: Input<'a>,
    controller: &str,
    paths: impl Iterator<Item = &'a Path>,
    amount: impl Fn(&Task<'_>) -> u64,
) -> HashMap<&'a Path, Usage<'a>> {
    let mut usage: HashMap<_, _> = paths.map(|path| (path, Usage::default())).collect();
    let holders = |file| cgroup_and_ancestors(input.cgroup_fs, controller, file);
    if let Some(target) = input.target {
        let holders = holders(target.cgroup);
        usage.retain(|path, _| holders.iter().any(|holder| holder == path));
    }
    if usage.is_empty() {
        return usage;
    }
    let mut known = HashMap::new();
    for task in input.processes.iter() {
        let amount = amount(&task);
        if amount == 0 {
            continue;
        }
        let paths = known.entry(task.cgroup).or_insert_with(|| {
            let limited = |path: PathBuf| Some(*usage.get_key_value(&*path)?.0);
            Vec::from_iter(holders(task.cgroup).into_iter().filter_map(limited))
        });
        for &path in paths.iter() {
            usage.entry(path).or_default().add(&task, amount);
        }
    }
    usage
}

/// The paths of a task's cgroup and of those above it, given its `/proc/PID/cgroup`.
fn cgroup_and_ancestors(fs: &CgroupFs, controller: &str, file: &[u8]) -> Vec<PathBuf> {
    // A snapshot of the first release has its cgroups' paths, but not where they were mounted.
    let as_given;
    let hierarchy = match fs.hierarchy(controller) {
        Some(hierarchy) => hierarchy,
        None => {
            let is_version_1 = cgroup::path_for_controller(file, controller).is_some();
            let controllers = Vec::from_iter(is_version_1.then_some(controller));
            as_given = throng_scan::cgroup_fs::Hierarchy::whole(&controllers, PathBuf::new());
            &as_given
        }
    };
    let ancestry = cgroup::ancestry(hierarchy, controller, file);
    ancestry.into_iter().map(|cgroup| cgroup.path).collect()
}
