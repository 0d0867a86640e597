//! The tasks of one sample, and the encoding of what changed since the sample before.
//!
//! The changes are a list of entries that ends with a 0. An entry is its [kind](Kind) and subject, the
//! difference from the previous entry's TID, and unless the task has gone, a change to a
//! [`Record`]. A new task's entry also has its PID. Its change applies to a copy of the last new record
//! of the same subject, which it mostly resembles.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use throng_scan::changes::KEPT;
use throng_scan::stored::{Builder, INHERITED, Stored};
use throng_scan::table::ADDRESS_SPACE;
use throng_scan::{Fields, Host, Pid, State, Subject, Task, Tid};

use super::Invalid;
use super::record::Record;
use super::varint::{self, Input};
use crate::cycles;

/// The most records in one sample. A writer leaves out those that do not fit.
pub const MAX_RECORDS: usize = 1 << 20;
/// The most that the lengths of all their texts may add up to.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// Beyond this, a writer keeps no more command lines.
const MAX_WRITTEN_TEXT_BYTES: usize = 256 << 20;

/// What all threads of a process share. A thread's record has these only if its leader is a zombie,
/// which has no address space.
const PROCESS_WIDE: Fields = ADDRESS_SPACE
    .union(Fields::THREAD_COUNT)
    .union(Fields::SESSION)
    .union(Fields::TERMINAL)
    .union(Fields::CHILD_CPU_TIME)
    .union(Fields::VIRTUAL_SIZE)
    .union(Fields::RESIDENT_LIMIT)
    .union(Fields::TASK_LIMIT)
    .union(Fields::ADDRESSES)
    .union(Fields::OOM)
    .union(Fields::DESCRIPTORS)
    .union(Fields::DESCRIPTOR_LIMIT);

#[derive(Clone, Copy)]
enum Kind {
    Gone = 1,
    Changed = 2,
    New = 3,
}

/// Identifies a record within a sample: its TID, and in the lowest bit whether it is a thread's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u32);

impl Key {
    fn new(tid: Tid, subject: Subject) -> Self {
        Self(tid.0 << 1 | u32::from(subject == Subject::Thread))
    }

    fn of(task: &Task<'_>) -> Self {
        Self::new(task.tid, task.subject)
    }

    pub fn tid(self) -> Tid {
        Tid(self.0 >> 1)
    }

    pub fn subject(self) -> Subject {
        [Subject::Process, Subject::Thread][self.0 as usize & 1]
    }
}

struct Row {
    record: Record,
    /// Counts the records that were added before it. It gives the order of a process's threads.
    arrival: u32,
}

/// The tasks of one sample.
#[derive(Default)]
pub struct Table {
    rows: HashMap<Key, Box<Row>>,
    arrivals: u32,
    text_bytes: usize,
    /// The numbers of processes and threads, and of threads in states R and D.
    counts: [u32; 4],
}

/// What an entry is relative to, within one list.
#[derive(Default)]
pub struct Context {
    tid: u64,
    /// The last new record of a process, and of a thread.
    last_new: Box<[Record; 2]>,
}

/// The keys that a list of changes named, in its order.
#[derive(Default)]
pub struct Touched {
    /// Each with whether it is a thread's, of which only counters changed.
    pub changed: Vec<(Key, bool)>,
    pub gone: Vec<Key>,
}

impl Table {
    pub(super) fn record(&self, key: Key) -> Option<&Record> {
        Some(&self.rows.get(&key)?.record)
    }

    /// A process's record.
    pub fn process(&self, pid: Pid) -> Option<Task<'_>> {
        self.get(Key::new(Tid(pid.0), Subject::Process))
    }

    /// A thread's record, or its process's if it is the only thread. It lacks what all threads share.
    pub fn thread(&self, tid: Tid) -> Option<Task<'_>> {
        (self.get(Key::new(tid, Subject::Thread))).or_else(|| self.process(Pid(tid.0)))
    }

    /// A process's command line, unless that is empty.
    pub fn cmdline(&self, pid: Pid) -> Option<&Arc<[u8]>> {
        self.record(Key::new(Tid(pid.0), Subject::Process))?
            .cmdline()
    }

    /// The numbers of processes, of threads, of runnable threads and of threads in state D.
    pub fn counts(&self) -> [u32; 4] {
        self.counts
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<Task<'_>> {
        self.record(key).map(Record::task)
    }

    pub(super) fn has(&self, key: Key) -> bool {
        self.rows.contains_key(&key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.rows.keys().copied()
    }

    pub(super) fn keys_in_order(&self) -> Vec<Key> {
        self.in_order()
            .iter()
            .map(|row| Key::of(&row.record.numbers))
            .collect()
    }

    /// Every record, in the order of a scan. Threads lack what they share with their process.
    pub fn tasks(&self) -> impl Iterator<Item = Task<'_>> {
        self.in_order().into_iter().map(|row| row.record.task())
    }

    /// Every record, in no order, which is quicker. Their texts are empty.
    pub fn numbers(&self) -> impl Iterator<Item = &Task<'static>> {
        self.rows.values().map(|row| &row.record.numbers)
    }

    /// The records of processes, in no order.
    pub fn processes(&self) -> impl Iterator<Item = Task<'_>> {
        let rows = self
            .rows
            .iter()
            .filter(|(key, _)| key.subject() == Subject::Process);
        rows.map(|(_, row)| row.record.task())
    }

    fn in_order(&self) -> Vec<&Row> {
        let mut rows = Vec::from_iter(self.rows.values().map(|row| &**row));
        rows.sort_by_cached_key(|row| {
            let task = &row.record.numbers;
            let is_thread = task.subject == Subject::Thread;
            (task.pid, is_thread, task.tid.0 != task.pid.0, row.arrival)
        });
        rows
    }

    /// The records in the form that scans run over.
    pub(super) fn stored(&self, host: Host, blocked: Vec<Pid>, has_threads: bool) -> Stored {
        let rows = self
            .rows
            .iter()
            .filter(|(key, _)| key.subject() == Subject::Process);
        let mut parents = Vec::from_iter(
            rows.map(|(_, row)| (row.record.numbers.pid, row.record.numbers.parent)),
        );
        parents.sort_unstable();
        let mut in_cycles = cycles::find(&parents);
        in_cycles.sort_unstable();

        let (mut builder, mut survivors) = (Builder::default(), HashMap::default());
        for (key, row) in &self.rows {
            let (own, is_thread) = (&row.record, key.subject() == Subject::Thread);
            if is_thread && !has_threads {
                continue;
            }
            let (pid, tid) = (own.numbers.pid, own.numbers.tid);
            let process = self.record(Key::new(Tid(pid.0), Subject::Process));
            let is_duplicate = tid.0 != pid.0 && self.has(Key::new(tid, Subject::Process));
            let Some(process) =
                process.filter(|it| it.is_usable() && own.is_usable() && !is_duplicate)
            else {
                continue;
            };
            let mut task = own.task();
            copy_shared_values(&process.numbers, &mut task);
            if in_cycles.binary_search(&pid).is_ok() {
                task.parent = Pid(0);
            }
            builder.push(&task, row.arrival);
            // Only the threads of a zombie leader are written with the process-wide fields.
            if tid.0 != pid.0
                && process.numbers.state == State::ZOMBIE
                && task.fields.contains(Fields::VIRTUAL_SIZE)
            {
                let inherited = (task.fields & INHERITED).bits().count_ones();
                let rank = (inherited, Reverse(row.arrival));
                if survivors.get(&pid).is_none_or(|(best, _)| rank > *best) {
                    survivors.insert(pid, (rank, task));
                }
            }
        }
        // Some fields are read for only one such thread. The others inherit from it, not the zombie.
        for (_, task) in survivors.values() {
            builder.push_thread_defaults(task);
        }
        builder.finish(host, blocked)
    }

    /// Applies what a scan found, as [`throng_scan::changes::Update`] describes it, and appends the
    /// list of changes.
    pub(super) fn update<'a>(
        &mut self,
        tasks: impl Iterator<Item = Task<'a>>,
        gone: &[Tid],
        out: &mut Vec<u8>,
    ) {
        let mut context = Context::default();
        for &tid in gone {
            for subject in [Subject::Process, Subject::Thread] {
                self.remove_and_encode(Key::new(tid, subject), &mut context, out);
            }
        }
        let (mut thread_fields, mut leader) = (Fields::all(), None);
        for mut task in tasks {
            // A process that is left with one thread has no record of that thread.
            if let Some(key) = leader.take().filter(|&key| key != Key::of(&task)) {
                self.remove_and_encode(key, &mut context, out);
            }
            let mut fields = Fields::all();
            if task.subject == Subject::Process {
                leader = Some(Key::new(task.tid, Subject::Thread));
                thread_fields.set(PROCESS_WIDE, task.state == State::ZOMBIE);
            } else {
                copy_shared_values(&Task::default(), &mut task);
                fields = thread_fields;
            }
            if self.text_bytes > MAX_WRITTEN_TEXT_BYTES {
                fields -= Fields::CMDLINE;
            }
            self.update_and_encode(&task, fields, &mut context, out);
        }
        if let Some(key) = leader {
            self.remove_and_encode(key, &mut context, out);
        }
        out.push(0);
    }

    fn remove_and_encode(&mut self, key: Key, context: &mut Context, out: &mut Vec<u8>) {
        if self.remove(key) {
            put_key(Kind::Gone, key, context.tid, out);
            context.tid = key.tid().0.into();
        }
    }

    fn update_and_encode(
        &mut self,
        task: &Task<'_>,
        fields: Fields,
        context: &mut Context,
        out: &mut Vec<u8>,
    ) {
        let (key, start) = (Key::of(task), out.len());
        let is_same_task = |old: &&Record| {
            let old = &old.numbers;
            old.pid == task.pid
                && (old.started == task.started || !task.fields.contains(Fields::START_TIME))
        };
        if let Some(old) = self.record(key).filter(is_same_task) {
            put_key(Kind::Changed, key, context.tid, out);
            if !old.encode_change(task, fields, KEPT | Fields::START_TIME, out) {
                return out.truncate(start);
            }
        } else if self.rows.len() < MAX_RECORDS && self.text_bytes < MAX_TEXT_BYTES / 2 {
            encode_new(task, fields, context, out);
        } else {
            return;
        }
        let decoded = self.decode_entry(&mut Input(&out[start..]), context);
        decoded.expect("what has just been encoded is valid");
    }

    /// Appends the list of changes that makes this table from an empty one.
    pub(super) fn encode_all(&self, out: &mut Vec<u8>) {
        let mut context = Context::default();
        for Row { record, .. } in self.in_order() {
            let task = record.task();
            encode_new(&task, Fields::all(), &context, out);
            context.tid = task.tid.0.into();
            context.last_new[task.subject as usize].clone_from(record);
        }
        out.push(0);
    }

    /// Applies a list of changes.
    pub(super) fn decode(
        &mut self,
        input: &mut Input<'_>,
        touched: &mut Touched,
    ) -> Result<(), Invalid> {
        let (mut context, mut ahead) = (Context::default(), 0);
        loop {
            if ahead == 0 {
                ahead = self.prefetch(Input(input.0), context.tid).max(1);
            }
            ahead -= 1;
            let Some((kind, key, only_counters)) = self.decode_entry(input, &mut context)? else {
                return Ok(());
            };
            match kind {
                Kind::Gone => touched.gone.push(key),
                Kind::Changed | Kind::New => touched
                    .changed
                    .push((key, only_counters && key.subject() == Subject::Thread)),
            }
            if touched.gone.len().max(touched.changed.len()) > 2 * MAX_RECORDS {
                return Err("a sample has too many changes");
            }
        }
    }

    /// Loads into the CPU's cache the records that the next few entries change, and returns their number.
    /// Decoding would wait for each record in turn, but here the waits overlap.
    fn prefetch(&self, mut input: Input<'_>, mut tid: u64) -> usize {
        let mut next_key = || {
            let code = input
                .number()
                .ok()
                .filter(|code| code >> 1 == Kind::Changed as u64)?;
            tid = input.after(tid).ok()?;
            Record::skip_change(&mut input).ok()?;
            Some(Key((tid as u32) << 1 | (code & 1) as u32))
        };
        let keys: [_; 32] = std::array::from_fn(|_| next_key());
        let count = keys.iter().take_while(|key| key.is_some()).count();
        for record in keys.map(|key| self.record(key?)).into_iter().flatten() {
            record.prefetch();
        }
        count
    }

    /// Also returns whether only counters changed.
    fn decode_entry(
        &mut self,
        input: &mut Input<'_>,
        context: &mut Context,
    ) -> Result<Option<(Kind, Key, bool)>, Invalid> {
        let code = input.number()?;
        let kind = match code >> 1 {
            0 => return Ok(None),
            1 => Kind::Gone,
            2 => Kind::Changed,
            3 => Kind::New,
            _ => return Err("a task's entry is of an unknown kind"),
        };
        context.tid = input.after(context.tid)?;
        let key = Key(id(context.tid)? << 1 | (code & 1) as u32);
        let mut only_counters = false;
        match kind {
            Kind::Gone => drop(self.remove(key)),
            Kind::Changed => {
                let row = self
                    .rows
                    .get_mut(&key)
                    .ok_or("a task that changed is not there")?;
                let (counts, text_bytes) = (counted(&row.record), row.record.text_bytes());
                only_counters = row.record.decode_change(input)?;
                self.text_bytes = self.text_bytes - text_bytes + row.record.text_bytes();
                let now = counted(&row.record);
                self.counts = std::array::from_fn(|i| self.counts[i] + now[i] - counts[i]);
            }
            Kind::New => {
                let pid = Pid(id(input.after(context.tid)?)?);
                if key.subject() == Subject::Process && pid.0 != key.tid().0 {
                    return Err("a process has another's TID");
                }
                let last = &mut context.last_new[key.subject() as usize];
                last.decode_change(input)?;
                let mut record = last.clone();
                let task = &mut record.numbers;
                (task.pid, task.tid, task.subject) = (pid, key.tid(), key.subject());
                self.insert(key, record);
            }
        }
        if self.rows.len() > MAX_RECORDS || self.text_bytes > MAX_TEXT_BYTES {
            return Err("a sample has too many tasks, or too much text");
        }
        Ok(Some((kind, key, only_counters)))
    }

    fn insert(&mut self, key: Key, record: Record) {
        self.remove(key);
        let counts = counted(&record);
        self.counts = std::array::from_fn(|i| self.counts[i] + counts[i]);
        self.text_bytes += record.text_bytes();
        if self.arrivals == u32::MAX {
            self.renumber();
        }
        self.arrivals += 1;
        let arrival = self.arrivals;
        self.rows.insert(key, Box::new(Row { record, arrival }));
    }

    #[cold]
    fn renumber(&mut self) {
        let mut rows = Vec::from_iter(self.rows.values_mut());
        rows.sort_unstable_by_key(|row| row.arrival);
        self.arrivals = rows.len() as u32;
        rows.into_iter()
            .zip(0..)
            .for_each(|(row, arrival)| row.arrival = arrival);
    }

    fn remove(&mut self, key: Key) -> bool {
        let Some(row) = self.rows.remove(&key) else {
            return false;
        };
        let counts = counted(&row.record);
        self.counts = std::array::from_fn(|i| self.counts[i] - counts[i]);
        self.text_bytes -= row.record.text_bytes();
        true
    }
}

/// What a record adds to [`Table::counts`]. A leader is counted by its process's record.
#[inline]
fn counted(record: &Record) -> [u32; 4] {
    let task = &record.numbers;
    let is_process = task.subject == Subject::Process;
    let is_thread = is_process || task.tid.0 != task.pid.0;
    let is_in = |state| is_thread && task.state == state;
    [
        is_process,
        is_thread,
        is_in(State::RUNNING),
        is_in(State::UNINTERRUPTIBLE),
    ]
    .map(u32::from)
}

/// Checks a PID or a TID.
pub fn id(number: u64) -> Result<u32, Invalid> {
    let is_valid = (1..=i32::MAX as u64).contains(&number);
    is_valid
        .then_some(number as u32)
        .ok_or("an ID is out of range")
}

fn put_key(kind: Kind, key: Key, previous_tid: u64, out: &mut Vec<u8>) {
    out.push((kind as u8) << 1 | key.0 as u8 & 1);
    varint::put(out, varint::difference(previous_tid, key.tid().0.into()));
}

fn encode_new(task: &Task<'_>, fields: Fields, context: &Context, out: &mut Vec<u8>) {
    put_key(Kind::New, Key::of(task), context.tid, out);
    varint::put(
        out,
        varint::difference(task.tid.0.into(), task.pid.0.into()),
    );
    context.last_new[task.subject as usize].encode_change(task, fields, Fields::empty(), out);
}

/// Copies the values that belong to the whole process, but are in fields that each thread has. They
/// are 0 in a thread's record, so that a sleeping thread's record need not change with them.
fn copy_shared_values(process: &Task<'_>, thread: &mut Task<'_>) {
    (thread.parent, thread.child_faults) = (process.parent, process.child_faults);
    thread.signals.shared_pending = process.signals.shared_pending;
    (thread.signals.ignored, thread.signals.caught) =
        (process.signals.ignored, process.signals.caught);
}
