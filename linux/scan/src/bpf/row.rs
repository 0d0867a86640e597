//! The row that the walk's program writes for a thread: its layout, and the instructions that fill
//! it.
//!
//! A row has the thread's own values and then, for a leader, the values that its process shares;
//! see [`Part`]. It holds only the values behind the fields asked for. [`super::fields`] lists them
//! all.

use throng_procfs::Fields;

use super::Unsupported;
use super::asm::{Label, Op, R0, R1, R2, R6, R7, R9, Reg, Test, Width};
use super::btf::Route;
use super::code::{Code, width_of};
use super::fields::{ALWAYS, FOR_THREAD_ORDER, INPUTS, SOURCES, SUMMED, Value};
use super::kernel::Kernel;
use crate::Scope;

/// The thread whose row is being written, as a typed pointer.
pub(super) const TASK: Reg = R6;
/// Where the row goes.
pub(super) const ROW: Reg = R7;

/// Every row starts with three 32-bit words: its length, the TID and the PID.
pub(super) const LENGTH: i32 = 0;
pub(super) const TID: i32 = 4;
pub(super) const PID: i32 = 8;
const HEAD_BYTES: i32 = 12;

/// `TASK_COMM_LEN`.
pub(super) const NAME_BYTES: usize = 16;

/// Where a raw value comes from.
pub(super) struct Source {
    pub value: Value,
    pub part: Part,
    pub how: How,
}

/// How a value is read. Each path starts at the `task_struct`.
#[derive(Clone, Copy)]
pub(super) enum How {
    /// The integer or pointer at the end of the path.
    Load(&'static str),
    /// The address of the member.
    Address(&'static str),
    /// A string of [`NAME_BYTES`].
    Name(&'static str),
    /// The number of a `struct pid` in the caller's PID namespace, as `pid_nr_ns`.
    PidNumber(&'static str),
    /// The counter with this index in `mm->rss_stat`.
    RssCounter(u32),
}

/// What a value belongs to. A row holds the parts in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// The thread. Every row has these values. The other three parts, "the process's parts", are in
    /// a leader's row. They are in another thread's row only if the leader has exited.
    Thread,
    /// The process.
    Process,
    /// The controlling terminal. Its values are 0 if there is none.
    Terminal,
    /// The address space. Its values are 0 if there is none.
    Memory,
}

/// A value's position in a row. `bytes` is 0 for a value that the rows do not hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub offset: u16,
    pub bytes: u8,
}

/// The layout of the rows of one scan.
pub(crate) struct Layout {
    /// The fields that the rows provide: those asked for, less those that BPF cannot read, or whose
    /// members were not found in this kernel's BTF.
    pub fields: Fields,
    /// The position of each value, indexed by [`Value`].
    pub(super) slots: [Slot; SOURCES.len()],
    /// The length of a row that has only the thread's part.
    pub(super) thread_row_bytes: i32,
    /// The length of a row that has every part.
    pub(super) full_row_bytes: i32,
    /// A copy of [`Kernel::boot_offset_ns`], for decoding start times.
    pub(super) boot_offset_ns: u64,
    pub(super) page_kib: u64,
    /// Whether threads other than leaders have rows.
    pub(super) has_other_threads: bool,
    /// The values to gather, in the order of the row.
    steps: Vec<(Part, How, Route, Slot)>,
}

/// Resolves the path of a value for this kernel.
fn route_of(kernel: &Kernel, how: How) -> Result<Route, Unsupported> {
    match how {
        How::Load(path) | How::Address(path) | How::Name(path) | How::PidNumber(path) => {
            kernel.btf.route(kernel.task, path)
        }
        How::RssCounter(n) => {
            // `rss_stat` is an array of `percpu_counter`s since Linux 6.2, and a struct before
            // that.
            let paths = format!("mm->rss_stat[{n}].count|mm->rss_stat.count[{n}].counter");
            kernel.btf.route(kernel.task, &paths)
        }
    }
}

impl Layout {
    /// Gives a slot to each value that `wanted` and `scope` need.
    pub(super) fn new(kernel: &Kernel, wanted: Fields, scope: Scope) -> Result<Self, Unsupported> {
        let mut slots = [Slot::default(); SOURCES.len()];
        let mut steps = Vec::new();
        let (mut thread_row_bytes, mut end) = (HEAD_BYTES, HEAD_BYTES);
        // `found`: the fields with at least one raw value in this kernel's BTF. `unknown`: the
        // fields with at least one missing.
        let (mut found, mut unknown) = (Fields::empty(), Fields::empty());

        let mut sources: Vec<_> = SOURCES.iter().collect();
        sources.sort_by_key(|source| source.part);
        for &Source { value, part, how } in sources {
            let is_required = ALWAYS.contains(&value)
                || (scope.has_threads() && FOR_THREAD_ORDER.contains(&value));
            let users = INPUTS.iter().filter(|(_, values)| values.contains(&value));
            let used_by: Fields = users.map(|(field, _)| *field).collect();
            if !is_required && !wanted.intersects(used_by) {
                continue;
            }
            let slot = &mut slots[value as usize];
            let route = match route_of(kernel, how) {
                Ok(route) => route,
                Err(unsupported) if is_required => return Err(unsupported),
                Err(_) => {
                    unknown |= used_by;
                    continue;
                }
            };
            let bytes = match how {
                How::Name(_) => NAME_BYTES as i32,
                How::PidNumber(_) => 4,
                How::Address(_) | How::RssCounter(_) => 8,
                How::Load(_) => width_of(&route)?.bytes().max(4),
            };
            end = aligned(end, bytes.min(8));
            *slot = Slot {
                offset: end as u16,
                bytes: bytes as u8,
            };
            end += bytes;
            if part == Part::Thread {
                thread_row_bytes = end;
            }
            found |= used_by;
            steps.push((part, how, route, *slot));
        }

        let fields = (wanted & found) - unknown;
        Ok(Self {
            fields,
            slots,
            thread_row_bytes: aligned(thread_row_bytes, 8),
            // A row's length tells whether it has the process's parts. So a leader's row must be
            // longer, even when those parts would fit in the padding.
            full_row_bytes: aligned(end, 8).max(aligned(thread_row_bytes, 8) + 8),
            boot_offset_ns: kernel.boot_offset_ns,
            page_kib: rustix::param::page_size() as u64 / 1024,
            has_other_threads: scope.has_threads() || fields.intersects(SUMMED),
            steps,
        })
    }

    /// Emits the code that writes the row of [`TASK`] at [`ROW`], whose [`TID`] is already set.
    /// That code jumps to `no_row` if the thread is not a leader, and either only leaders get rows
    /// or its leader no longer has a PID.
    pub(super) fn emit(&self, code: &mut Code<'_>, no_row: Label) -> Result<(), Unsupported> {
        let route = |path| code.kernel.btf.route(code.kernel.task, path);
        let [tid, pid, leader_pid, leader_memory] = [
            "pid",
            "tgid",
            "group_leader->thread_pid",
            "group_leader->mm",
        ]
        .map(route);
        let (tid, pid, leader_pid, leader_memory) = (tid?, pid?, leader_pid?, leader_memory?);

        // Find the PID in the caller's namespace. A leader, whose `pid` and `tgid` members are
        // equal, reuses the row's TID, which saves a cache miss. Another thread takes it from its
        // leader's `struct pid`.
        let has_pid = code.label();
        code.load_typed(R1, TASK, &tid)?;
        code.load_typed(R2, TASK, &pid)?;
        code.load(Width::U32, R0, ROW, TID);
        code.jump_if(R1, Test::Equal, R2, has_pid);
        if self.has_other_threads {
            code.load_typed(R9, TASK, &leader_pid)?;
            code.pid_nr_unchecked()?;
            code.jump_if(R0, Test::NotEqual, 0, has_pid);
        }
        code.jump(no_row);
        code.bind(has_pid);
        code.store(Width::U32, ROW, PID, R0);
        code.store(Width::U32, ROW, LENGTH, self.thread_row_bytes);

        let done = code.label();
        for steps in self.steps.chunk_by(|a, b| a.0 == b.0) {
            let next_part = code.label();
            match steps[0].0 {
                Part::Thread => {}
                Part::Process => {
                    // A leader that has exited has no `mm`. Each of its threads then gets the
                    // process's parts in its own row.
                    let has_process_parts = code.label();
                    code.load(Width::U32, R0, ROW, PID);
                    code.load(Width::U32, R1, ROW, TID);
                    code.jump_if(R0, Test::Equal, R1, has_process_parts);
                    code.load_typed(R0, TASK, &leader_memory)?;
                    code.jump_if(R0, Test::NotEqual, 0, done);
                    code.bind(has_process_parts);
                    code.store(Width::U32, ROW, LENGTH, self.full_row_bytes);
                }
                part @ (Part::Terminal | Part::Memory) => {
                    for (.., slot) in steps {
                        code.store(slot.width(), ROW, slot.offset.into(), 0);
                    }
                    let pointer = if part == Part::Terminal {
                        "signal->tty"
                    } else {
                        "mm"
                    };
                    let pointer = code.kernel.btf.route(code.kernel.task, pointer)?;
                    code.load_typed(R0, TASK, &pointer)?;
                    code.jump_if(R0, Test::Equal, 0, next_part);
                }
            }
            for (_, how, route, slot) in steps {
                gather(code, *how, route, *slot)?;
            }
            code.bind(next_part);
        }
        code.bind(done);
        Ok(())
    }
}

impl Slot {
    fn width(self) -> Width {
        if self.bytes == 4 {
            Width::U32
        } else {
            Width::U64
        }
    }
}

fn aligned(offset: i32, to: i32) -> i32 {
    (offset + to - 1) / to * to
}

/// Emits the code that reads one value and stores it in its slot.
fn gather(code: &mut Code<'_>, how: How, route: &Route, slot: Slot) -> Result<(), Unsupported> {
    let offset = i32::from(slot.offset);
    match how {
        How::Load(_) => code.load_typed(R0, TASK, route)?,
        How::Address(_) => code.set_sum(R0, TASK, route.offset),
        How::Name(_) => {
            if route.bytes as usize != NAME_BYTES {
                return Err("this kernel's task names have an unknown length".into());
            }
            // Copy the second word here. The first is stored below, like any other value.
            code.load(Width::U64, R0, TASK, route.offset + 8);
            code.store(Width::U64, ROW, offset + 8, R0);
            code.load(Width::U64, R0, TASK, route.offset);
        }
        How::PidNumber(_) => {
            code.load_typed(R9, TASK, route)?;
            code.pid_nr_ns()?;
        }
        How::RssCounter(n) => {
            let kernel = code.kernel;
            if !kernel.cpu_offsets.is_empty() {
                code.read_member(
                    R9,
                    TASK,
                    kernel.task,
                    &format!("mm->rss_stat[{n}].counters"),
                )?;
            }
            if kernel.functions.cast.is_some() {
                code.load_typed(R0, TASK, route)?;
            } else {
                // In Linux 6.1, which has no `bpf_rdonly_cast`, `rss_stat.count` is an array of
                // `atomic_long_t`, and the verifier rejects a direct load from it.
                code.read_route(R0, TASK, route)?;
            }
            // As `percpu_counter_sum`: add each CPU's signed 32-bit count. The running total is
            // kept in the row, because a read clobbers `R0`.
            for &cpu_offset in &kernel.cpu_offsets {
                code.store(Width::U64, ROW, offset, R0);
                code.set_wide(R1, cpu_offset);
                code.op(Op::Add, R1, R9);
                code.read_at(Width::U32, R0, R1, 0);
                code.op(Op::ShiftLeft, R0, 32);
                code.op(Op::ShiftRightSigned, R0, 32);
                code.load(Width::U64, R1, ROW, offset);
                code.op(Op::Add, R0, R1);
            }
        }
    }
    code.store(slot.width(), ROW, offset, R0);
    Ok(())
}
