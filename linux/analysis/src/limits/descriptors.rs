//! The limits on open files: each process's `RLIMIT_NOFILE`, and the host's `fs.file-max`.

use throng_scan::{Fields, Pid, State, Task};

use super::consumers::Usage;
use super::{Input, Kind, Limit, Report, count_processes};
use crate::is_kernel_thread;

/// The fields that [`add`] needs.
pub const FIELDS: Fields = Fields::DESCRIPTORS.union(Fields::DESCRIPTOR_LIMIT);

/// A limit that leaves no room beyond the standard streams is on purpose: sandboxes, such as that of
/// `sshd`, set it to forbid opening files.
const SANDBOX_LIMIT: u64 = 3;

/// Adds `RLIMIT_NOFILE` for the process that is closest to it, and for every other that uses more
/// than half. It leaves out the `observer`. Then adds `file-max`.
pub fn add(report: &mut Report, input: Input<'_>, observer: Option<Pid>) {
    // A snapshot of the first release has neither limit.
    let has_limit = |task: Task<'_>| task.fields.contains(Fields::DESCRIPTOR_LIMIT);
    if !input.processes.iter().any(has_limit) {
        return;
    }
    let (mut usage, mut unread) = (Usage::default(), 0);
    let (mut fullest, mut over_half): (Option<Task<'_>>, _) = (None, Vec::new());
    let ratio = |task: &Task<'_>| f64::from(task.descriptors) / task.descriptor_limit.max(1) as f64;
    for task in input.processes.iter() {
        if task.descriptors > 0 {
            usage.add(&task, task.descriptors.into());
        }
        let is_wanted = match input.target {
            Some(target) if target.pid != task.pid => continue,
            Some(_) => true,
            None if Some(task.pid) == observer => continue,
            // These have no descriptors, but only root may see that.
            None if is_kernel_thread(&task) || task.state == State::ZOMBIE => continue,
            None => task.descriptor_limit > SANDBOX_LIMIT && task.descriptors > 0,
        };
        if !task.fields.contains(FIELDS) {
            unread += 1;
        } else if is_wanted && ratio(&task) > 0.5 {
            over_half.push(of_process(&task));
        } else if is_wanted
            && fullest
                .as_ref()
                .is_none_or(|other| ratio(&task) > ratio(other))
        {
            fullest = Some(task);
        }
    }
    let fullest = fullest.filter(|_| over_half.is_empty());
    report.limits.extend(fullest.as_ref().map(of_process));
    report.limits.append(&mut over_half);
    if unread > 0 {
        let note = format!(
            "the descriptors of {} cannot be counted (others' take root)",
            count_processes(unread)
        );
        report.unseen.push(("descriptors", note));
    }

    // The file has the number of open files, a 0, and the limit.
    let mut file_nr = |index| report.setting(input.source, "sys/fs/file-nr", index);
    if let Some((used, max)) = file_nr(0).zip(file_nr(2)) {
        report.limits.push(Limit {
            consumers: usage.largest(),
            ..Limit::new(Kind::Files, used, max, "sysctl fs.file-max")
        });
    }
}

fn of_process(task: &Task<'_>) -> Limit {
    let remedy = format!(
        "prlimit --pid {} --nofile=N: now, or N:N past its hard limit; to last, LimitNOFILE= in its unit, or nofile in /etc/security/limits.conf",
        task.pid
    );
    let (used, max) = (task.descriptors.into(), task.descriptor_limit);
    Limit {
        applies_to: task.name.into(),
        processes: vec![(task.pid, task.name.into())],
        ..Limit::new(Kind::Descriptors, used, max, remedy)
    }
}
