//! The files of a task that a record can fill, beyond those that every procfs has.

use throng_mount::procfs::{Directory as ProcDirectory, Error, Extra, Kind, Sink, TaskId};
use throng_scan::{Fields, Namespaces, Subject, Task};

use super::view::View;

/// Which directory an entry is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Task,
    Attributes,
    Namespaces,
}

#[derive(Clone, Copy)]
enum Contents {
    Directory(Within),
    /// It is closed to all unless the record has these fields.
    File(Fields, fn(&Task<'_>, &mut dyn Sink)),
    Exe,
    Namespace(fn(&Namespaces) -> u64),
    /// No snapshot has it. Tools expect to be refused such things, but not to find them missing.
    Closed,
}

/// An entry's id is its index, doubled, and one more in a thread's directory.
const ENTRIES: [(Within, &str, Contents); 31] = {
    use {Contents::*, Fields as F, Within::Task as T};
    [
        (T, "attr", Directory(Within::Attributes)),
        (T, "ns", Directory(Within::Namespaces)),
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
        (T, "cwd", Closed),
        (T, "root", Closed),
        (T, "environ", Closed),
        (T, "fd", Closed),
        (T, "fdinfo", Closed),
        (T, "maps", Closed),
        (T, "smaps", Closed),
        (T, "mountinfo", Closed),
        (T, "mounts", Closed),
        (T, "net", Closed),
        (Within::Attributes, "current", File(F::LABEL, label)),
        (Within::Namespaces, "cgroup", Namespace(|all| all.cgroup)),
        (Within::Namespaces, "ipc", Namespace(|all| all.ipc)),
        (Within::Namespaces, "mnt", Namespace(|all| all.mount)),
        (Within::Namespaces, "net", Namespace(|all| all.network)),
        (Within::Namespaces, "pid", Namespace(|all| all.pid)),
        (Within::Namespaces, "time", Namespace(|all| all.time)),
        (Within::Namespaces, "user", Namespace(|all| all.user)),
        (Within::Namespaces, "uts", Namespace(|all| all.uts)),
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

/// Only the soft limit on tasks is known.
fn limits(task: &Task<'_>, out: &mut dyn Sink) {
    let soft = if task.task_limit == u64::MAX {
        "unlimited".into()
    } else {
        task.task_limit.to_string()
    };
    for [name, soft, hard, unit] in [
        ["Limit", "Soft Limit", "Hard Limit", "Units"],
        ["Max processes", &soft, "unknown", "processes"],
    ] {
        writeln!(out, "{name:25} {soft:20} {hard:20} {unit:10}");
    }
}

fn autogroup(task: &Task<'_>, out: &mut dyn Sink) {
    if let Some(group) = task.autogroup {
        writeln!(out, "/autogroup-{group} nice {}", task.autogroup_nice);
    }
}

fn smaps_rollup(task: &Task<'_>, out: &mut dyn Sink) {
    let memory = task.memory;
    if memory.virtual_kib != 0 {
        out.put(b"00000000-00000000 ---p 00000000 00:00 0 [rollup]\n");
        let sizes = [
            ("Rss:", memory.resident_kib),
            ("Pss:", memory.proportional_kib),
            ("Private_Clean:", 0),
            ("Private_Dirty:", memory.unique_kib),
            ("Swap:", memory.swapped_kib),
        ];
        sizes
            .iter()
            .for_each(|(name, kib)| writeln!(out, "{name:16}{kib:8} kB"));
    }
}

fn label(task: &Task<'_>, out: &mut dyn Sink) {
    out.put(task.label);
    out.put(if task.label.is_empty() { b"" } else { b"\n" });
}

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

fn place(directory: ProcDirectory) -> Option<(Within, Subject)> {
    match directory {
        ProcDirectory::Task(subject) => Some((Within::Task, subject)),
        ProcDirectory::Extra(id) => match entry(id)? {
            (_, Contents::Directory(within), subject) => Some((within, subject)),
            _ => None,
        },
        _ => None,
    }
}

fn entries(
    view: &View,
    directory: ProcDirectory,
    task: TaskId,
) -> Option<impl Iterator<Item = (&'static str, Extra)>> {
    let (within, subject) = place(directory)?;
    let record = view.record(task, subject)?;
    let inside = (0..)
        .zip(ENTRIES)
        .filter(move |(_, entry)| entry.0 == within);
    Some(inside.map(move |(index, (_, name, contents))| {
        let (kind, mode) = match contents {
            Contents::Directory(_) => (Kind::Directory, 0o555),
            Contents::File(fields, _) if record.fields.contains(fields) => (Kind::File, 0o444),
            // A link that cannot be read refuses root too, and at once.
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

pub fn list(view: &View, directory: ProcDirectory, task: TaskId) -> Vec<(&'static str, Extra)> {
    entries(view, directory, task)
        .into_iter()
        .flatten()
        .collect()
}

pub fn find(view: &View, directory: ProcDirectory, task: TaskId, name: &[u8]) -> Option<Extra> {
    let listed = entries(view, directory, task)?.find(|entry| entry.0.as_bytes() == name);
    listed.map(|entry| entry.1).or_else(|| {
        // procps follows `ns/ipc` to `ipc:[NUMBER]`, and takes the inode number of what it finds.
        let number = str::from_utf8(name)
            .ok()?
            .split_once(":[")?
            .1
            .strip_suffix(']')?
            .parse()
            .ok()?;
        (place(directory)?.0 == Within::Namespaces)
            .then(|| Extra::new(u64::MAX, Kind::File, 0o444).with_inode(number))
    })
}

pub fn read(view: &View, id: u64, task: TaskId, out: &mut dyn Sink) -> Result<(), Error> {
    let (name, contents, subject) = entry(id).ok_or(Error::NotFound)?;
    let task = view.record(task, subject).ok_or(Error::Gone)?;
    match contents {
        Contents::File(fields, write) if task.fields.contains(fields) => write(&task, out),
        Contents::Exe if task.memory.virtual_kib == 0 => return Err(Error::NotFound),
        Contents::Exe if !task.exe.is_empty() => out.put(task.exe),
        Contents::Namespace(number) if number(&task.namespaces) != 0 => {
            write!(out, "{name}:[{}]", number(&task.namespaces))
        }
        _ => return Err(Error::Denied),
    }
    Ok(())
}
