//! The limits that cgroups set on the number of tasks: `pids.max`.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use throng_scan::{Cgroups, Task};

use super::{Input, Kind, Limit, Report, TaskCounts};
use crate::cgroup;

/// Adds a limit for each cgroup that has one. With a target process, only its cgroup and that
/// cgroup's ancestors count.
pub fn add(report: &mut Report, cgroups: &Cgroups, input: Input<'_>) {
    let mut counts: HashMap<&Path, TaskCounts<'_>> = (cgroups.limited.iter())
        .map(|cgroup| (&*cgroup.path, TaskCounts::default()))
        .collect();
    for task in input.processes.iter() {
        for path in cgroup_and_ancestors(&task) {
            counts
                .get_mut(path)
                .into_iter()
                .for_each(|counts| counts.add(&task));
        }
    }
    for cgroup in &cgroups.limited {
        if input
            .target
            .is_some_and(|target| cgroup_and_ancestors(target).all(|path| path != cgroup.path))
        {
            continue;
        }
        let file = cgroup.directory.join("pids.max");
        let how_to_persist: &[u8] =
            b" now; to last, TasksMax= in its unit, or its container's limit on PIDs";
        report.limits.push(Limit {
            applies_to: cgroup.path.as_os_str().as_bytes().into(),
            failures: cgroup.failures,
            consumers: counts[&*cgroup.path].largest(),
            ..Limit::new(
                Kind::CgroupTasks,
                cgroup.current,
                cgroup.max,
                [file.as_os_str().as_bytes(), how_to_persist].concat(),
            )
        });
    }
    report
        .unseen
        .extend(cgroups.unseen.iter().map(|note| ("cgroups", note.clone())));
}

/// The task's cgroup, and those above it.
fn cgroup_and_ancestors<'a>(task: &Task<'a>) -> impl Iterator<Item = &'a Path> + use<'a> {
    let path = cgroup::path_for_controller(task.cgroup, "pids")
        .or(cgroup::path_for_controller(task.cgroup, ""));
    // A path that starts with `/..` is outside the cgroup namespace of the process that read it.
    let path = path
        .map(|path| Path::new(std::ffi::OsStr::from_bytes(path)))
        .filter(|path| !path.starts_with("/.."));
    path.into_iter().flat_map(Path::ancestors)
}
