//! The entries of `/proc/PID` that `throng-procfs` does not provide itself, such as `io`, `limits`
//! and `ns`, filled in from the task's record in the snapshot.

use throng_mount::procfs::{Directory as ProcDirectory, Error, Extra, Kind, Sink, TaskId};
use throng_scan::{Fields, Namespaces, Subject, Task};

use super::snapshot_view::SnapshotView;

/// The directory that an entry is in: `/proc/PID` itself, its `attr`, or its `ns`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    Task,
    Attributes,
    Namespaces,
}

/// What an entry is, and how to produce it.
#[derive(Clone, Copy)]
enum Contents {
    Directory(Parent),
    /// A file and the function that writes it. Access is denied unless the record has these fields.
    File(Fields, fn(&Task<'_>, &mut dyn Sink)),
    /// The link to the executable.
    Exe,
    /// A link in `ns`, and the function that picks the namespace's inode number.
    Namespace(fn(&Namespaces) -> u64),
    /// An entry that snapshots never save. Access is denied, because tools handle `EACCES` on such
    /// entries but do not expect `ENOENT`.
    Denied,
}

/// Every entry. `throng-procfs` knows an entry as an [`Extra`], by an ID. The ID is twice the
/// entry's index here, plus 1 if the entry is under `/proc/PID/task/TID`.
const ENTRIES: [(Parent, &str, Contents); 32] = {
    use {Contents::*, Fields as F, Parent::Task as T};
    [
        (T, "attr", Directory(Parent::Attributes)),
        (T, "ns", Directory(Parent::Namespaces)),
        (T, "exe", Exe),
        (T, "io", File(F::IO, io)),
        (T, "limits", File(F::TASK_LIMIT, limits)),
        (
            T,
            "oom_score",
            File(F::OOM, |t, out| writeln!(out, "{}", t.oom_score)),
        ),
        (
            T,
            "oom_score_adj",
            File(F::OOM, |t, out| writeln!(out, "{}", t.oom_score_adjust)),
        ),
        (
            T,
            "loginuid",
            File(F::LOGIN_USER, |t, out| {
                write!(out, "{}", t.login_user.unwrap_or(u32::MAX))
            }),
        ),
        (T, "autogroup", File(F::AUTOGROUP, autogroup)),
        (T, "schedstat", File(F::RUN_DELAY, schedstat)),
        (T, "smaps_rollup", File(F::PROPORTIONAL, smaps_rollup)),
        (
            T,
            "stack",
            File(F::KERNEL_STACK, |t, out| out.put(t.kernel_stack)),
        ),
        (
            T,
            "syscall",
            File(F::SYSTEM_CALL, |t, out| {
                writeln!(out, "{}", t.system_call.map_or(-1, i64::from))
            }),
        ),
        (T, "cwd", Denied),
        (T, "root", Denied),
        (T, "environ", Denied),
        (T, "fd", Denied),
        (T, "fdinfo", Denied),
        (T, "maps", Denied),
        (T, "smaps", Denied),
        (T, "mountinfo", Denied),
        (T, "mounts", Denied),
        (T, "net", Denied),
        (Parent::Attributes, "current", File(F::LABEL, label)),
        (Parent::Namespaces, "cgroup", Namespace(|all| all.cgroup)),
        (Parent::Namespaces, "ipc", Namespace(|all| all.ipc)),
        (Parent::Namespaces, "mnt", Namespace(|all| all.mount)),
        (Parent::Namespaces, "net", Namespace(|all| all.network)),
        (Parent::Namespaces, "pid", Namespace(|all| all.pid)),
        (Parent::Namespaces, "time", Namespace(|all| all.time)),
        (Parent::Namespaces, "user", Namespace(|all| all.user)),
        (Parent::Namespaces, "uts", Namespace(|all| all.uts)),
    ]
};

fn io(task: &Task<'_>, out: &mut dyn Sink) {
    let io = task.io;
    writeln!(
        out,
        "rchar: {}\nwchar: {}\nsyscr: {}\nsyscw: {}",
        io.read_chars, io.written_chars, io.read_calls, io.write_calls
    );
    writeln!(
        out,
        "read_bytes: {}\nwrite_bytes: {}\ncancelled_write_bytes: {}",
        io.read_bytes, io.written_bytes, io.cancelled_bytes
    );
}

/// Writes `limits` with only the soft limits that the snapshot has.
fn limits(task: &Task<'_>, out: &mut dyn Sink) {
    let mut row = |name: &str, soft: &str, hard: &str, unit: &str| {
        writeln!(out, "{name:25} {soft:20} {hard:20} {unit:10}");
    };
    let soft = |limit| match limit {
        u64::MAX => "unlimited".into(),
        _ => limit.to_string(),
    };
    row("Limit", "Soft Limit", "Hard Limit", "Units");
    row(
        "Max processes",
        &soft(task.task_limit),
        "unknown",
        "processes",
    );
    if task.fields.contains(Fields::DESCRIPTOR_LIMIT) {
        row(
            "Max open files",
            &soft(task.descriptor_limit),
            "unknown",
            "files",
        );
    }
}

fn autogroup(task: &Task<'_>, out: &mut dyn Sink) {
    if let Some(group) = task.autogroup {
        writeln!(out, "/autogroup-{group} nice {}", task.autogroup_nice);
    }
}

/// Writes `schedstat`. Only the run delay is exact. The time on a CPU is rounded to clock ticks,
/// and is the whole process's in `/proc/PID`. The context switches stand in for the time slices.
fn schedstat(task: &Task<'_>, out: &mut dyn Sink) {
    let tick_ns = 1_000_000_000 / throng_scan::Ticks::PER_SECOND;
    let run_ns = task.cpu.total().0.saturating_mul(tick_ns);
    let switches = task.context_switches;
    let slices = switches.voluntary.saturating_add(switches.involuntary);
    writeln!(out, "{run_ns} {} {slices}", task.run_delay_ns);
}

/// Writes `smaps_rollup`. A snapshot has only the sum of private clean and dirty memory, which is
/// all shown as dirty.
fn smaps_rollup(task: &Task<'_>, out: &mut dyn Sink) {
    let memory = task.memory;
    if memory.virtual_kib != 0 {
        out.put(b"00000000-00000000 ---p 00000000 00:00 0 [rollup]\n");
        let sizes = [
            ("Rss:", memory.resident_kib),
            ("Pss:", memory.proportional_kib),
            ("Private_Clean:", 0),
            ("Private_Dirty:", memory.unique_kib),
            ("Shared_Hugetlb:", memory.shared_hugetlb_kib),
            ("Private_Hugetlb:", memory.private_hugetlb_kib),
            ("Swap:", memory.swapped_kib),
        ];
        sizes
            .iter()
            .for_each(|(name, kib)| writeln!(out, "{name:16}{kib:8} kB"));
    }
}

/// Writes `attr/current`, the task's security label.
fn label(task: &Task<'_>, out: &mut dyn Sink) {
    out.put(task.label);
    out.put(if task.label.is_empty() { b"" } else { b"\n" });
}

/// Decodes an entry's ID into its name, its contents, and whether it describes a process or a
/// thread.
fn entry(id: u64) -> Option<(&'static str, Contents, Subject)> {
    let &(_, name, contents) = ENTRIES.get(usize::try_from(id / 2).ok()?)?;
    Some((
        name,
        contents,
        if id.is_multiple_of(2) {
            Subject::Process
        } else {
            Subject::Thread
        },
    ))
}

/// Which of a task's directories this is, and whether it describes a process or a thread.
fn classify(directory: ProcDirectory) -> Option<(Parent, Subject)> {
    match directory {
        ProcDirectory::Task(subject) => Some((Parent::Task, subject)),
        ProcDirectory::Extra(id) => match entry(id)? {
            (_, Contents::Directory(parent), subject) => Some((parent, subject)),
            _ => None,
        },
        _ => None,
    }
}

/// The entries of one of a task's directories, or `None` if the task or the directory is unknown.
fn entries(
    view: &SnapshotView,
    directory: ProcDirectory,
    task: TaskId,
) -> Option<impl Iterator<Item = (&'static str, Extra)>> {
    let (parent, subject) = classify(directory)?;
    let record = view.record(task, subject)?;
    let inside = (0..)
        .zip(ENTRIES)
        .filter(move |(_, entry)| entry.0 == parent);
    Some(inside.map(move |(index, (_, name, contents))| {
        let (kind, mode) = match contents {
            Contents::Directory(_) => (Kind::Directory, 0o555),
            Contents::File(fields, _) if record.fields.contains(fields) => (Kind::File, 0o444),
            // `exe` and the entries of `ns` are links. So is an entry to which access is denied: it
            // is a link whose `readlink` fails. That makes `open` fail even for root, which a file
            // with mode 0 would not.
            _ => (Kind::Link, 0o777),
        };
        (
            name,
            Extra::new(
                2 * index + u64::from(subject == Subject::Thread),
                kind,
                mode,
            ),
        )
    }))
}

/// The entries that `readdir` returns for one of a task's directories.
pub fn list(
    view: &SnapshotView,
    directory: ProcDirectory,
    task: TaskId,
) -> Vec<(&'static str, Extra)> {
    entries(view, directory, task)
        .into_iter()
        .flatten()
        .collect()
}

/// Looks up `name` in one of a task's directories.
pub fn find(
    view: &SnapshotView,
    directory: ProcDirectory,
    task: TaskId,
    name: &[u8],
) -> Option<Extra> {
    let listed = entries(view, directory, task)?.find(|entry| entry.0.as_bytes() == name);
    listed.map(|entry| entry.1).or_else(|| {
        // procps calls `stat` on `ns/ipc`, which follows the link to `ipc:[INODE]`, and uses the
        // inode number of the result. So such a name resolves to a file with that inode number.
        let inode = str::from_utf8(name)
            .ok()?
            .split_once(":[")?
            .1
            .strip_suffix(']')?
            .parse()
            .ok()?;
        (classify(directory)?.0 == Parent::Namespaces)
            .then(|| Extra::new(u64::MAX, Kind::File, 0o444).with_inode(inode))
    })
}

/// Writes the contents of the entry with this `id`, or its target if it is a link.
pub fn read(view: &SnapshotView, id: u64, task: TaskId, out: &mut dyn Sink) -> Result<(), Error> {
    let (name, contents, subject) = entry(id).ok_or(Error::NotFound)?;
    let task = view.record(task, subject).ok_or(Error::Gone)?;
    match contents {
        Contents::File(fields, write) if task.fields.contains(fields) => write(&task, out),
        // A task without memory, such as a kernel thread or a zombie, has no executable.
        Contents::Exe if task.memory.virtual_kib == 0 => return Err(Error::NotFound),
        Contents::Exe if !task.exe.is_empty() => out.put(task.exe),
        Contents::Namespace(inode_of) if inode_of(&task.namespaces) != 0 => {
            write!(out, "{name}:[{}]", inode_of(&task.namespaces))
        }
        _ => return Err(Error::Denied),
    }
    Ok(())
}
