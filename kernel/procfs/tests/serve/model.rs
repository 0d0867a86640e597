//! A simple model of a task table, and helpers that query a procfs over it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use throng_procfs::*;

#[derive(Default)]
pub struct Model {
    /// Keyed by PID and sequence number.
    pub threads: RefCell<BTreeMap<(u32, u64), TaskId>>,
    /// The last serial given out. A thread other than a leader also uses its serial as its sequence
    /// number.
    serial: Cell<u64>,
    /// How many times `Tasks::threads` has been called.
    pub thread_visits: Cell<usize>,
}

/// The directory `fd`, which every task has. It holds the links `0` to `1999`.
const FD: Extra = Extra::new(1 << 20, Kind::Directory, 0o500);
/// A file that replaces `meminfo` and every `comm`, and is also `mine` in the root and in
/// `sys/kernel`.
const EXTRA_FILE: Extra = Extra::new(1 << 21, Kind::File, 0o444);

fn descriptor(id: u64) -> Extra {
    Extra::new(id, Kind::Link, 0o700)
}

impl Model {
    /// Adds a thread. To add a process, pass its PID as `tid`.
    pub fn add(&self, pid: u32, tid: u32) -> TaskId {
        self.serial.set(self.serial.get() + 1);
        let task = TaskId {
            pid: Pid(pid),
            tid: Tid(tid),
            serial: self.serial.get(),
        };
        self.threads
            .borrow_mut()
            .insert((pid, if pid == tid { 0 } else { task.serial }), task);
        task
    }

    /// Removes a thread, or the whole process if the thread is its leader.
    pub fn remove(&self, number: u32) {
        self.threads
            .borrow_mut()
            .retain(|_, task| task.tid.0 != number && task.pid.0 != number);
    }
}

impl Tasks for Model {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        self.threads
            .borrow()
            .values()
            .copied()
            .find(|task| task.tid == tid)
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.threads
            .borrow()
            .range((from.0, 0)..)
            .all(|(_, &task)| !task.is_leader() || visit(task));
    }

    fn threads(&self, member: TaskId, from: u64, visit: &mut dyn FnMut(u64, TaskId) -> bool) {
        self.thread_visits.set(self.thread_visits.get() + 1);
        self.threads
            .borrow()
            .range((member.pid.0, from)..=(member.pid.0, u64::MAX))
            .all(|(&(_, sequence), &task)| visit(sequence, task));
    }

    fn describe(
        &self,
        id: TaskId,
        subject: Subject,
        _: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        if self.find(id.tid) == Some(id) {
            let mut task = Task::default();
            (task.pid, task.tid, task.user.effective, task.threads) = (id.pid, id.tid, 1_000, 2);
            (task.cpu.user, task.child_cpu.system) = (
                Ticks(if subject == Subject::Process { 30 } else { 10 }),
                Ticks(4),
            );
            show(&task.into());
        }
    }

    fn reader(&self) -> Option<TaskId> {
        self.find(Tid(8))
    }
}

impl SystemInfo for Model {
    fn find_extra(&self, directory: Directory, _: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        match (directory, name) {
            (Directory::Task(_), b"fd") => Some(FD),
            (Directory::Task(_), b"comm")
            | (Directory::Root, b"meminfo" | b"mine")
            | (Directory::SysKernel, b"mine") => Some(EXTRA_FILE),
            (Directory::Extra(_), _) => str::from_utf8(name).ok()?.parse().ok().map(descriptor),
            _ => None,
        }
    }

    fn list_extras(
        &self,
        directory: Directory,
        _: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        let named: &[(&str, Extra)] = match directory {
            Directory::Task(_) => &[("comm", EXTRA_FILE), ("fd", FD)],
            Directory::Root => &[("meminfo", EXTRA_FILE), ("mine", EXTRA_FILE)],
            Directory::Extra(_) => {
                (from..2_000)
                    .all(|number| visit(number, number.to_string().as_bytes(), descriptor(number)));
                &[]
            }
            _ => &[],
        };
        (0..).zip(named).all(|(position, &(name, extra))| {
            position < from || visit(position, name.as_bytes(), extra)
        });
    }

    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        write!(out, "extra {id} of {:?}", task.map(|task| task.tid.0));
        Ok(())
    }
}

pub type Proc = Procfs<Model>;

/// Processes 1, 7 and 20. 7 has threads 9 and 8, in that order.
pub fn small_procfs(layout: Layout) -> Proc {
    let model = Model::default();
    [(1, 1), (7, 7), (7, 9), (7, 8), (20, 20)]
        .into_iter()
        .for_each(|(pid, tid)| _ = model.add(pid, tid));
    Procfs::new(model).with_layout(layout)
}

/// One `getdents` call, with room for `room` entries.
pub fn getdents(
    proc: &Proc,
    directory: Node,
    cursor: &mut Cursor,
    room: usize,
) -> Vec<(String, Node, Cursor)> {
    let mut entries = Vec::new();
    let take = |entry: Entry| {
        let fits = entries.len() < room;
        entries.extend(fits.then(|| {
            (
                String::from_utf8(entry.name.into()).unwrap(),
                entry.node,
                entry.next,
            )
        }));
        fits
    };
    proc.list(directory, cursor, take).unwrap();
    entries
}

/// The names from one `getdents` call, separated by spaces.
pub fn names(proc: &Proc, path: &str, cursor: &mut Cursor, room: usize) -> String {
    let entries = getdents(proc, proc.resolve(path.as_bytes()).unwrap(), cursor, room);
    entries
        .into_iter()
        .map(|(name, ..)| name)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The bytes that `write` puts into a sink.
pub fn text(write: impl FnOnce(&mut dyn Sink)) -> Vec<u8> {
    let mut text = Vec::new();
    write(&mut |bytes: &[u8]| text.extend(bytes));
    text
}

pub fn read(proc: &Proc, path: &str) -> String {
    String::from_utf8(text(|out| {
        proc.read(proc.resolve(path.as_bytes()).unwrap(), out)
            .unwrap()
    }))
    .unwrap()
}
