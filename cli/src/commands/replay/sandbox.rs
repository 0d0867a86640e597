//! The namespaces that a command runs in, and their first process, which serves `/proc`.
//!
//! The command is a child of `replay` itself, which can so pass on signals, stops and the exit status. The server ends
//! when `replay` hangs up or dies, and the kernel then ends all that is left inside.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, path::Path};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::time::{ClockId, clock_gettime};
use throng_mount::procfs::{Layout, Procfs};
use throng_mount::{Mount, Options};
use throng_scan::{Snapshot, Tid};

use super::tree::REAL_PROC;
use super::view::View;
use super::viewers::Viewers;
use super::{accounts, job, owners};
use crate::launch::helper::{self, HelperProcess};
use crate::launch::signals::{self, Signals};
use crate::launch::{
    self,
    seccomp::{self, Refusal},
};
use crate::view::Failure;

/// The numbers that a namespace gives out again and again start here.
const PID_FLOOR: u32 = 300;
const FEWEST_VIEWER_PIDS: usize = 16;

pub fn run(view: View, layout: Layout, command: &[OsString]) -> Result<ExitCode, Failure> {
    let signals = Signals::hold();
    owners::enter_namespaces(&view.tasks)?;
    set_boot_clock(view.metadata.host.uptime);
    let place = std::env::current_dir();

    let server = HelperProcess::start(|line| serve(view, layout, line));
    let server = server.map_err(|error| format!("cannot start the server of /proc: {error}"))?;
    let said = helper::listen(&server.line);
    match said
        .split_once("..")
        .map(|(start, end)| (start.parse(), end.parse()))
    {
        Some((Ok(start), Ok(end))) => refuse_questions_outside(start..end),
        _ if said.is_empty() => return Err("the server of /proc has died".to_owned().into()),
        _ => return Err(said.into()),
    }
    // It would stay on the mount beneath.
    if let Some(place) = place.ok().filter(|place| place.starts_with("/proc")) {
        let _ = std::env::set_current_dir(place).or_else(|_| std::env::set_current_dir("/"));
    }
    let status = job::run(launch::command(&command[0]).args(&command[1..]), &signals);
    drop(server);
    Ok(launch::pass_on(
        status.map_err(|error| launch::cannot_run(&command[0], error))?,
    ))
}

/// Tools ask the kernel itself for a few things. psutil leaves out a process that it says is not there, and keeps one
/// that it is refused.
fn refuse_questions_outside(viewers: Range<u32>) {
    let calls = [
        (libc::SYS_getpriority, 1),
        (libc::SYS_ioprio_get, 1),
        (libc::SYS_sched_getaffinity, 0),
    ];
    if let Some([entrance, _]) = seccomp::ENTRANCES {
        let _ = seccomp::install(calls.map(|(call, pid)| Refusal {
            entrance,
            call,
            errno: libc::EPERM,
            unless: Some((pid, viewers.clone())),
        }));
    }
}

/// Newer tools take ages from this clock, and not from `uptime`. Not every kernel can shift it.
fn set_boot_clock(uptime: Duration) {
    let now = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let offset = uptime.as_nanos() as i128 - now.as_nanos() as i128;
    let (seconds, nanoseconds) = (
        offset.div_euclid(1_000_000_000),
        offset.rem_euclid(1_000_000_000),
    );
    if owners::unshare(libc::CLONE_NEWTIME).is_ok() {
        let _ = fs::write(
            "/proc/self/timens_offsets",
            format!("boottime {seconds} {nanoseconds}"),
        );
    }
}

/// It answers with the viewers' numbers, or with why it cannot serve.
fn serve(view: View, layout: Layout, mut line: UnixStream) {
    // Out of reach of the terminal, with every signal blocked, and with orphans that reap themselves.
    let _ = rustix::process::setsid();
    signals::set_ignored(libc::SIGCHLD, true);
    let mounted = furnish(view, layout);
    let _ = match &mounted {
        Ok((_, viewers)) => write!(line, "{viewers:?}"),
        Err(cause) => write!(line, "{cause}"),
    };
    let _ = line.shutdown(Shutdown::Write);
    helper::listen(&line);
    // It goes with the namespace. Unmounting would wait for whoever still uses it.
    std::mem::forget(mounted);
}

fn mount_real_proc(directory: &Path) -> io::Result<()> {
    Ok(mount(
        "proc",
        directory,
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?)
}

fn furnish(mut view: View, layout: Layout) -> Result<(Mount, Range<u32>), String> {
    let proc = Path::new("/proc");
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .map_err(|errno| {
        format!(
            "cannot make a private mount namespace: {}",
            io::Error::from(errno)
        )
    })?;
    if let Err(error) = accounts::cover(view.metadata, proc) {
        crate::view::output::warn(format_args!(
            "the names of users and groups are this host's: {error}"
        ));
    }
    launch::let_go_of_descriptors();

    // A container that hides parts of its procfs may mount no other.
    let real_proc = mount_real_proc(proc).and_then(|()| {
        Ok(rustix::fs::open(
            proc,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    });
    let numbers = move_pids_aside(&view.tasks)?;
    let first = Tid(numbers.start);
    let has_viewers = real_proc
        .map(|real_proc| view.admit(Viewers { real_proc, first }))
        .is_ok();
    let mount = Options::new()
        .frozen()
        .mount(Procfs::new(view).with_layout(layout), proc);
    let mount = mount.map_err(|error| format!("FUSE is closed: {error}"))?;
    if has_viewers {
        mount_real_proc(&proc.join(REAL_PROC))
            .map_err(|error| format!("cannot mount the viewers' own procfs: {error}"))?;
    }
    Ok((mount, numbers))
}

/// Has the namespace go on from the start of the longest run of numbers that the snapshot does not use.
fn move_pids_aside(tasks: &Snapshot) -> Result<Range<u32>, String> {
    let pid_max = fs::read_to_string("/proc/sys/kernel/pid_max")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let used = tasks.iter().flat_map(|task| {
        [
            task.tid.0,
            task.pid.0,
            task.parent.0,
            task.process_group.0,
            task.session.0,
            task.foreground_group.unwrap_or_default().0,
        ]
    });
    let gap = longest_gap(used, PID_FLOOR..pid_max.unwrap_or(32_768));
    if gap.len() < FEWEST_VIEWER_PIDS {
        return Err(
            "the snapshot leaves no PIDs for the command (raise kernel.pid_max, or use --mount)"
                .into(),
        );
    }
    fs::write("/proc/sys/kernel/ns_last_pid", (gap.start - 1).to_string())
        .map_err(|error| format!("cannot choose the command's PID through kernel.ns_last_pid: {error} (--mount needs none)"))?;
    Ok(gap)
}

fn longest_gap(used: impl Iterator<Item = u32>, within: Range<u32>) -> Range<u32> {
    let mut is_used = vec![false; within.len()];
    used.filter(|number| within.contains(number))
        .for_each(|number| is_used[(number - within.start) as usize] = true);
    let (mut longest, mut start) = (0..0, within.start);
    for run in is_used.chunk_by(|a, b| a == b) {
        if !run[0] && run.len() > longest.len() {
            longest = start..start + run.len() as u32;
        }
        start += run.len() as u32;
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_gap_may_lie_anywhere() {
        let gap = |used: &[u32]| longest_gap(used.iter().copied(), 10..20);
        assert_eq!(
            [gap(&[1, 12, 99]), gap(&[11, 18]), gap(&[17])],
            [13..20, 12..18, 10..17]
        );
        assert!(gap(&Vec::from_iter(0..30)).is_empty());
    }
}
