//! A series of scans of every thread, each of which gives only the tasks that may have changed.
//!
//! With BPF the cost of a scan is one short visit to each thread, plus a full reading of those that
//! changed; see `bpf/changes.rs`. Through `/proc` every task is given every time.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use throng_procfs::table::{SAVED_ALWAYS, SAVED_AS_DETAIL};
use throng_procfs::{Fields, State, Subject, Tid};

use crate::bpf::{self, Unsupported};
use crate::files::Root;
use crate::snapshot::first_survivors;
use crate::{Error, Host, Reader, Scan, Scope, Snapshot, choice, second_pass};

/// The fields that a record lacks if they are as they last were.
pub const KEPT: Fields = Fields::CMDLINE
    .union(Fields::CGROUP)
    .union(Fields::GROUPS)
    .union(Fields::LABEL)
    .union(Fields::EXE);

/// The fields of every record, as far as the caller may read them. A thread in state D also has its
/// kernel stack.
const FIELDS: Fields = SAVED_ALWAYS
    .union(SAVED_AS_DETAIL)
    .union(Fields::TASK_LIMIT)
    .union(Fields::DESCRIPTOR_LIMIT)
    .union(Fields::DESCRIPTORS)
    .union(Fields::SYSTEM_CALL)
    .union(Fields::SYSTEM_CALL_ARGUMENT)
    .union(Fields::LATER_ARGUMENTS);

/// Through `/proc` each of these is another file, so only processes get them, and the first
/// living thread of a zombie leader.
const OF_PROCESSES: Fields = Fields::TASK_LIMIT
    .union(Fields::DESCRIPTOR_LIMIT)
    .union(Fields::DESCRIPTORS)
    .union(Fields::OOM)
    .union(Fields::AUTOGROUP)
    .union(Fields::LOGIN_USER)
    .union(Fields::NAMESPACES)
    .union(Fields::LABEL)
    .union(Fields::CGROUP);

/// The series. It uses one core.
pub struct Tracker {
    root: Arc<Root>,
    fields: Fields,
    /// The BPF reader, or why it is not used.
    bpf: Result<bpf::Changes, String>,
    last: Option<Snapshot>,
}

/// What one scan of the series found.
pub struct Update<'a> {
    /// The records that are new or may have changed, in the order of
    /// [`Scope::ProcessesAndThreads`]. A thread's record always follows its process's. So does the
    /// leader's thread record, if the process has several threads.
    pub changed: &'a Snapshot,
    /// The threads that have gone, or whose TID another process now has.
    pub gone: Vec<Tid>,
}

impl Tracker {
    /// Begins a series, with BPF if that can be used.
    ///
    /// # Errors
    /// As for [`Scan::run`].
    pub fn new(has_cmdlines: bool) -> Result<Self, Error> {
        let root = Arc::new(Root::open(Path::new("/proc"), 1)?);
        let mut fields = FIELDS - root.unsupported(FIELDS);
        fields.set(Fields::CMDLINE, has_cmdlines);
        let bpf = match choice::forced(&Scan::new(fields))? {
            Some(Reader::Proc) => Err("THRONG_READER is proc".into()),
            forced => match bpf::Changes::load(&root, fields) {
                Err(Unsupported(cause)) if forced.is_some() => return Err(Error::Bpf { cause }),
                loaded => loaded.map_err(|Unsupported(cause)| cause),
            },
        };
        Ok(Self {
            root,
            fields,
            bpf,
            last: None,
        })
    }

    /// Why BPF is not used, or `None` if it is.
    pub fn why_no_bpf(&self) -> Option<&str> {
        self.bpf.as_ref().err().map(String::as_str)
    }

    /// The contents of `/proc/PID/cgroup` for an [exit's](crate::events::Exit::css_set) `css_set`, if
    /// a task had that in one of the last two scans.
    pub fn cgroup(&self, css_set: u64) -> Option<&Arc<[u8]>> {
        self.bpf.as_ref().ok()?.cgroup(css_set)
    }

    /// The records that the last scan gave.
    pub fn changed(&self) -> Option<&Snapshot> {
        self.last.as_ref()
    }

    /// Frees those, unless the next scan needs them.
    pub fn forget_changed(&mut self) {
        self.last.take_if(|_| self.bpf.is_ok());
    }

    /// Scans the host, and returns the threads that have [gone](Update::gone).
    ///
    /// # Errors
    /// As for [`Scan::run`]. The next scan then gives what this one missed.
    pub fn scan(&mut self) -> Result<Vec<Tid>, Error> {
        let (snapshot, gone) = match &mut self.bpf {
            Ok(changes) => {
                self.last = None;
                let (table, gone) = changes.scan(&self.root)?;
                let snapshot = Snapshot {
                    table,
                    host: Host::read(&self.root),
                    reader: Reader::Bpf,
                    fields: self.fields,
                };
                (snapshot, gone)
            }
            Err(_) => self.scan_files()?,
        };
        self.last = Some(snapshot);
        Ok(gone)
    }

    fn scan_files(&self) -> Result<(Snapshot, Vec<Tid>), Error> {
        let scan = (Scan::new(self.fields - OF_PROCESSES).scope(Scope::ProcessesAndThreads))
            .reader(Reader::Proc)
            .cores(1);
        let mut snapshot =
            (self.last.as_ref()).map_or_else(|| scan.run(), |it| scan.run_after(it))?;
        let survivors = first_survivors(&snapshot.table.entries);
        let tasks = snapshot.iter_with(Fields::STATE).enumerate();
        let further = tasks.map(|(index, task)| {
            let is_inherited_from =
                task.subject == Subject::Process || survivors.binary_search(&index).is_ok();
            let mut fields = Fields::empty();
            fields.set(OF_PROCESSES & self.fields, is_inherited_from);
            fields.set(Fields::KERNEL_STACK, task.state == State::UNINTERRUPTIBLE);
            (index, fields)
        });
        let further = further.filter(|(_, fields)| !fields.is_empty());
        let further = further.collect();
        second_pass::read_fields(&mut snapshot.table, &self.root, further)?;
        snapshot.table.sort_stuck();

        let ids = |one: &Snapshot| {
            HashSet::<_>::from_iter(one.table.entries.iter().map(|it| (it.key.pid, it.key.tid)))
        };
        let before = self.last.as_ref().map(ids).unwrap_or_default();
        let gone = before.difference(&ids(&snapshot)).map(|id| id.1).collect();
        Ok((snapshot, gone))
    }
}
