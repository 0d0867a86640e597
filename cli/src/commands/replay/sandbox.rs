//! The sandbox that the command runs in: new namespaces whose PID 1 is the FUSE server for `/proc`.
//!
//! The command is a child of `replay`, not of the server, so that `replay` can forward signals to
//! it and see it stop or exit. The server exits when `replay` closes their socket or dies. As the
//! server is PID 1, the kernel then kills every process that is left in the namespace.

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

use super::host_files::REAL_PROC;
use super::live_tasks::LiveTasks;
use super::snapshot_view::SnapshotView;
use super::{accounts, job, namespaces};
use crate::launch::helper::{self, HelperProcess};
use crate::launch::signals::{self, SavedSignals};
use crate::launch::{
    self,
    seccomp::{self, DenyRule},
};
use crate::view::Failure;

/// As Linux's `RESERVED_PIDS`: when PID allocation wraps around, it restarts here.
const RESERVED_PIDS: u32 = 300;
/// The fewest consecutive PIDs that the snapshot must leave free for the command and its
/// descendants.
const MIN_LIVE_PIDS: usize = 16;

/// Runs `command` with `view` as its `/proc`, and returns its exit status.
pub fn run(view: SnapshotView, layout: Layout, command: &[OsString]) -> Result<ExitCode, Failure> {
    let saved_signals = SavedSignals::block_all();
    namespaces::enter_namespaces(&view.tasks)?;
    set_boot_clock(view.metadata.host.uptime);
    let cwd = std::env::current_dir();

    let server = HelperProcess::start(|socket| serve(view, layout, socket));
    let server = server.map_err(|error| format!("cannot start the server of /proc: {error}"))?;
    let reply = helper::read_until_eof(&server.socket);
    match reply
        .split_once("..")
        .map(|(start, end)| (start.parse(), end.parse()))
    {
        Some((Ok(start), Ok(end))) => deny_queries_outside(start..end),
        _ if reply.is_empty() => return Err("the server of /proc has died".to_owned().into()),
        _ => return Err(reply.into()),
    }
    // A working directory under `/proc` still refers to the host's procfs, beneath the new mount.
    // Look its path up again.
    if let Some(cwd) = cwd.ok().filter(|cwd| cwd.starts_with("/proc")) {
        let _ = std::env::set_current_dir(cwd).or_else(|_| std::env::set_current_dir("/"));
    }
    let status = job::run(
        launch::command(&command[0]).args(&command[1..]),
        &saved_signals,
    );
    drop(server);
    Ok(launch::propagate_status(
        status.map_err(|error| launch::cannot_run(&command[0], error))?,
    ))
}

/// Makes the system calls that query a process's priority or CPU affinity fail with `EPERM`, for
/// any PID but 0 and those in `live_pids`, the range from which the command and its descendants get
/// their PIDs.
///
/// The kernel does not know the snapshot's PIDs, and would fail with `ESRCH`. Python's psutil then
/// omits the process as having exited, but it keeps a process for which the error is `EPERM`.
fn deny_queries_outside(live_pids: Range<u32>) {
    // Each call with the index of its PID argument.
    let syscalls = [
        (libc::SYS_getpriority, 1),
        (libc::SYS_ioprio_get, 1),
        (libc::SYS_sched_getaffinity, 0),
    ];
    if let Some([arch, _]) = seccomp::AUDIT_ARCHES {
        let _ = seccomp::install(syscalls.map(|(syscall, pid_index)| DenyRule {
            arch,
            syscall,
            errno: libc::EPERM,
            except: Some((pid_index, live_pids.clone())),
        }));
    }
}

/// Creates a time namespace for later children, in which `CLOCK_BOOTTIME` starts at the snapshot's
/// uptime. Newer tools compute a process's age from that clock, not from `/proc/uptime`. On a
/// kernel without time namespaces it does nothing.
fn set_boot_clock(uptime: Duration) {
    let now = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let offset = uptime.as_nanos() as i128 - now.as_nanos() as i128;
    let (seconds, nanoseconds) = (
        offset.div_euclid(1_000_000_000),
        offset.rem_euclid(1_000_000_000),
    );
    if namespaces::unshare(libc::CLONE_NEWTIME).is_ok() {
        let _ = fs::write(
            "/proc/self/timens_offsets",
            format!("boottime {seconds} {nanoseconds}"),
        );
    }
}

/// The server process. It mounts `/proc`, and writes to `socket` either the range of PIDs for live
/// tasks (the command and its descendants), as `START..END`, or an error message. Then it waits for
/// `replay` to close the socket, while other threads serve FUSE.
fn serve(view: SnapshotView, layout: Layout, mut socket: UnixStream) {
    // A new session detaches the server from the terminal, and every signal is still blocked from
    // before the fork. As PID 1 the server adopts orphans, which the kernel reaps automatically if
    // `SIGCHLD` is ignored.
    let _ = rustix::process::setsid();
    signals::set_ignored(libc::SIGCHLD, true);
    let mounted = set_up_mounts(view, layout);
    let _ = match &mounted {
        Ok((_, live_pids)) => write!(socket, "{live_pids:?}"),
        Err(cause) => write!(socket, "{cause}"),
    };
    let _ = socket.shutdown(Shutdown::Write);
    helper::read_until_eof(&socket);
    // Dropping the mount would block for as long as any process uses it. The mount disappears with
    // the mount namespace anyway.
    std::mem::forget(mounted);
}

/// Mounts the kernel's procfs for the sandbox's PID namespace.
fn mount_real_proc(directory: &Path) -> io::Result<()> {
    Ok(mount(
        "proc",
        directory,
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?)
}

/// Makes all the sandbox's mounts. Returns the FUSE mount on `/proc`, and the range of PIDs for
/// live tasks.
fn set_up_mounts(mut view: SnapshotView, layout: Layout) -> Result<(Mount, Range<u32>), String> {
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
    if let Err(error) = accounts::mount_over_etc(view.metadata, proc) {
        crate::view::output::warn(format_args!(
            "the names of users and groups are this host's: {error}"
        ));
    }
    launch::close_inherited_descriptors();

    // This fails in a container that masks parts of its `/proc`, where the kernel allows no new
    // procfs mount. The replay then goes on without directories for live tasks.
    let real_proc = mount_real_proc(proc).and_then(|()| {
        Ok(rustix::fs::open(
            proc,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    });
    let live_pids = choose_live_pids(&view.tasks)?;
    let first_tid = Tid(live_pids.start);
    let has_live_tasks = real_proc
        .map(|real_proc| {
            view.add_live_tasks(LiveTasks {
                real_proc,
                first_tid,
            })
        })
        .is_ok();
    // `frozen` lets the kernel cache the files, since a snapshot never changes.
    let mount = Options::new()
        .frozen()
        .mount(Procfs::new(view).with_layout(layout), proc);
    let mount = mount.map_err(|error| format!("FUSE is closed: {error}"))?;
    if has_live_tasks {
        mount_real_proc(&proc.join(REAL_PROC))
            .map_err(|error| format!("cannot mount the viewers' own procfs: {error}"))?;
    }
    Ok((mount, live_pids))
}

/// Finds the longest range of PIDs that the snapshot does not use, and makes the namespace allocate
/// its next PID at the start of it. So the command's PIDs do not collide with the snapshot's. The
/// server must call this, not `replay`, because `ns_last_pid` applies to the PID namespace of the
/// process that writes it.
fn choose_live_pids(tasks: &Snapshot) -> Result<Range<u32>, String> {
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
    let gap = longest_gap(used, RESERVED_PIDS..pid_max.unwrap_or(32_768));
    if gap.len() < MIN_LIVE_PIDS {
        return Err(
            "the snapshot leaves no PIDs for the command (raise kernel.pid_max, or use --mount)"
                .into(),
        );
    }
    fs::write("/proc/sys/kernel/ns_last_pid", (gap.start - 1).to_string())
        .map_err(|error| format!("cannot choose the command's PID through kernel.ns_last_pid: {error} (--mount needs none)"))?;
    Ok(gap)
}

/// The longest range in `within` that contains none of `used`.
fn longest_gap(used: impl Iterator<Item = u32>, within: Range<u32>) -> Range<u32> {
    let mut is_used = vec![false; within.len()];
    used.filter(|pid| within.contains(pid))
        .for_each(|pid| is_used[(pid - within.start) as usize] = true);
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
