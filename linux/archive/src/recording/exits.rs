//! The tasks that ended between two samples. They can be decoded without any other block.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use throng_scan::{Fields, Pid, Subject, Task, Tid};

use super::Invalid;
use super::record::Record;
use super::table::id;
use super::varint::{self, Input};

/// A list that has grown to this size takes no more.
const MAX_BYTES: usize = 16 << 20;

/// How a task ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// When, counted from boot. Without an event, it is the time of the first sample that lacked it.
    pub ended: Duration,
    /// How long it had lived by then.
    pub lifetime: Duration,
    /// Its CPU time, which the task's record has only in clock ticks.
    pub cpu: Duration,
    /// Its status as `wait` encodes it, if that is known.
    pub status: Option<i32>,
}

/// A list that is being written.
#[derive(Default)]
pub struct ExitList {
    bytes: Vec<u8>,
    context: Context,
    len: u32,
    users: BTreeSet<u32>,
    groups: BTreeSet<u32>,
}

/// What an entry is relative to: the one before it.
#[derive(Default)]
struct Context {
    record: Box<Record>,
    ended_us: u64,
}

/// A list that is being read.
pub struct Exited<'a> {
    /// The names of its tasks' users.
    pub users: BTreeMap<u32, Vec<u8>>,
    /// The names of their groups.
    pub groups: BTreeMap<u32, Vec<u8>>,
    input: Input<'a>,
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

impl ExitList {
    /// Adds a process or a thread. Returns false if the list is full.
    #[must_use]
    pub fn push(&mut self, task: &Task<'_>, exit: &Exit) -> bool {
        let (out, last) = (&mut self.bytes, &self.context.record);
        let start = out.len();
        if start >= MAX_BYTES {
            return false;
        }
        out.push(u8::from(task.subject == Subject::Thread));
        varint::put(
            out,
            varint::difference(last.numbers.tid.0.into(), task.tid.0.into()),
        );
        varint::put(
            out,
            varint::difference(task.tid.0.into(), task.pid.0.into()),
        );
        varint::put(
            out,
            varint::difference(self.context.ended_us, micros(exit.ended)),
        );
        varint::put(out, micros(exit.lifetime));
        varint::put(out, micros(exit.cpu));
        varint::put(
            out,
            exit.status.map_or(0, |status| u64::from(status as u32) + 1),
        );
        last.encode_change(task, Fields::all(), Fields::empty(), out);
        let decoded = self.context.decode(&mut Input(&out[start..]));
        decoded.expect("what has just been encoded is valid");
        self.users.extend([task.user.real, task.user.effective]);
        self.groups.extend([task.group.real, task.group.effective]);
        self.len += 1;
        true
    }

    /// How many tasks it has.
    pub fn count(&self) -> u32 {
        self.len
    }

    /// Its tasks' user IDs, and their group IDs.
    pub fn accounts(&self) -> [&BTreeSet<u32>; 2] {
        [&self.users, &self.groups]
    }

    /// Appends the names of its users and of its groups, and then its entries.
    pub(super) fn encode(&self, names: [&BTreeMap<u32, Vec<u8>>; 2], out: &mut Vec<u8>) {
        if self.len == 0 {
            return;
        }
        for (ids, names) in self.accounts().into_iter().zip(names) {
            let named = ids.iter().filter_map(|id| names.get_key_value(id));
            varint::put(out, named.clone().count() as u64);
            for (&id, name) in named {
                varint::put(out, id.into());
                varint::put_bytes(out, name);
            }
        }
        out.extend_from_slice(&self.bytes);
    }
}

impl Context {
    fn decode(&mut self, input: &mut Input<'_>) -> Result<Exit, Invalid> {
        let task = &mut self.record.numbers;
        task.subject = [Subject::Process, Subject::Thread][input.number()? as usize & 1];
        task.tid = Tid(id(input.after(task.tid.0.into())?)?);
        task.pid = Pid(id(input.after(task.tid.0.into())?)?);
        self.ended_us = input.after(self.ended_us)?;
        let exit = Exit {
            ended: Duration::from_micros(self.ended_us),
            lifetime: Duration::from_micros(input.number()?),
            cpu: Duration::from_micros(input.number()?),
            status: input.number()?.checked_sub(1).map(|status| status as i32),
        };
        self.record.decode_change(input)?;
        Ok(exit)
    }
}

impl<'a> Exited<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let mut input = Input(bytes);
        let mut names = || {
            let count = if bytes.is_empty() { 0 } else { input.number()? };
            (0..count)
                .map(|_| Ok((input.number()? as u32, input.bytes()?.into())))
                .collect::<Result<_, Invalid>>()
        };
        Ok(Self {
            users: names()?,
            groups: names()?,
            input,
        })
    }

    /// Calls `visit` on each task, in the order in which the recorder learnt all about them. It stops
    /// at an entry that cannot be decoded.
    pub fn for_each(&self, mut visit: impl FnMut(&Task<'_>, &Exit)) {
        let (mut input, mut context) = (Input(self.input.0), Context::default());
        while let Ok(exit) = context.decode(&mut input) {
            if context.record.is_usable() {
                visit(&context.record.task(), &exit);
            }
        }
    }
}
