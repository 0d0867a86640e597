//! The layout of the row that the walk's program writes for a thread.
//!
//! A row has the thread's own values and then, for a leader, the values that its process shares;
//! see [`Part`]. It holds only the values behind the fields asked for. [`super::fields`] lists them
//! all.

use throng_procfs::Fields;

use super::Unsupported;
use super::asm::Width;
use super::btf::Route;
use super::code::width_of;
use super::fields::{ALWAYS, FOR_THREAD_ORDER, INPUTS, KEYED, SOURCES, SUMMED, Value};
use super::kernel::Kernel;
use crate::Scope;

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
    /// As `Load`, for a member that the verifier does not take for a number, such as a struct of 8
    /// bytes. It is slower.
    Read(&'static str),
    /// The address of the member.
    Address(&'static str),
    /// A string of [`NAME_BYTES`].
    Name(&'static str),
    /// The number of a `struct pid` in the caller's PID namespace, as `pid_nr_ns`.
    PidNumber(&'static str),
    /// A member of the `struct upid` that a `struct pid` has in its own PID namespace.
    OwnUpid(&'static str, &'static str),
    /// The counter with this index in `mm->rss_stat`, without its per-CPU parts.
    RssCount(&'static str),
    /// The same counter as `status` shows it: with its per-CPU parts, if this kernel adds them.
    RssSum(&'static str),
    /// A pair of signal sets: those whose handler is neither `SIG_DFL` nor `SIG_IGN`, and those whose
    /// handler is an odd number, as `SIG_IGN` is and `SIG_DFL` is not.
    SignalHandlers,
    /// The address that `wchan` names, or 0.
    WaitChannel,
    /// This member of the `pt_regs` of a thread that is blocked, or else -1.
    Register(&'static str),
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

/// One value to gather.
#[derive(Clone)]
pub(super) struct Step {
    pub part: Part,
    pub how: How,
    /// The resolved path of `how`; see [`route_of`].
    pub route: Route,
    pub slot: Slot,
}

/// The layout of the rows of one scan.
#[derive(Clone)]
pub(crate) struct Layout {
    /// The fields that the rows provide: those asked for, less those that BPF cannot read, or whose
    /// members were not found in this kernel's BTF.
    pub fields: Fields,
    /// The fields for which the rows hold only a key; see [`super::keyed`].
    pub keyed: Fields,
    /// The position of each value, indexed by [`Value`].
    pub(super) slots: [Slot; SOURCES.len()],
    /// The length of a row that has only the thread's part.
    pub(super) thread_row_bytes: i32,
    /// The length of a row that has every part.
    pub(super) full_row_bytes: i32,
    /// A copy of [`Kernel::boot_offset_ns`], for decoding start times.
    pub(super) boot_offset_ns: u64,
    pub(super) page_kib: u64,
    /// The pages of memory and swap, which OOM scores are relative to. 0 unless those are wanted.
    pub(super) total_pages: u64,
    /// Whether threads other than leaders have rows.
    pub(super) has_other_threads: bool,
    /// Whether the threads' counters must be added up for their processes' records.
    pub(super) has_totals: bool,
    /// The values to gather, in the order of the row.
    pub(super) steps: Vec<Step>,
}

/// Resolves the path of a value for this kernel. For a value that has none, it resolves the member
/// that the code for that value in [`super::gather`] starts from.
fn route_of(kernel: &Kernel, how: How) -> Result<Route, Unsupported> {
    let route = |path: &str| kernel.btf.route(kernel.task, path);
    match how {
        How::Load(path)
        | How::Read(path)
        | How::Address(path)
        | How::Name(path)
        | How::PidNumber(path) => route(path),
        How::OwnUpid(path, member) => {
            route(&format!("{path}->numbers[0].{member}")).and_then(|_| route(path))
        }
        // `rss_stat` is an array of `percpu_counter`s since Linux 6.2, and a struct before that.
        How::RssCount(n) | How::RssSum(n) => route(&format!(
            "mm->rss_stat[{n}].count|mm->rss_stat.count[{n}].counter"
        )),
        How::SignalHandlers => route("sighand->action"),
        How::WaitChannel => route("on_rq"),
        How::Register(name) => kernel.btf.route(kernel.types.registers.get()?, name),
    }
}

impl Layout {
    /// Gives a slot to each value that `wanted` and `scope` need.
    pub(super) fn new(kernel: &Kernel, wanted: Fields, scope: Scope) -> Result<Self, Unsupported> {
        let required = if scope.has_threads() {
            FOR_THREAD_ORDER
        } else {
            &[]
        };
        Self::with(kernel, wanted, scope, required)
    }

    /// A layout for every thread, whose rows are compared and never decoded. They have the values
    /// behind `wanted`, and `values`.
    pub(super) fn for_comparing(
        kernel: &Kernel,
        wanted: Fields,
        values: &[Value],
    ) -> Result<Self, Unsupported> {
        Self::with(kernel, wanted, Scope::Threads, values)
    }

    fn with(
        kernel: &Kernel,
        wanted: Fields,
        scope: Scope,
        required: &[Value],
    ) -> Result<Self, Unsupported> {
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
                || required.contains(&value)
                || (wanted.contains(Fields::CMDLINE) && value == Value::TaskAddress);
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
                How::PidNumber(_) | How::OwnUpid(..) => 4,
                How::Load(_) | How::Read(_) => width_of(&route)?.bytes().max(4),
                How::SignalHandlers => 16,
                _ => 8,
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
            steps.push(Step {
                part,
                how,
                route,
                slot: *slot,
            });
        }

        let fields = (wanted & found) - unknown;
        // A row's length tells whether it has the process's parts. So a leader's row must be
        // longer, even when those parts would fit in the padding.
        let full_row_bytes = aligned(end, 8).max(aligned(thread_row_bytes, 8) + 8);
        let page_bytes = rustix::param::page_size() as u64;
        let total_pages = fields.contains(Fields::OOM).then(|| {
            let host = rustix::system::sysinfo();
            (host.totalram + host.totalswap) as u64 * u64::from(host.mem_unit) / page_bytes
        });
        let has_totals = scope.has_processes() && fields.intersects(SUMMED);
        Ok(Self {
            fields: fields - KEYED,
            keyed: fields & KEYED,
            slots,
            thread_row_bytes: aligned(thread_row_bytes, 8),
            full_row_bytes,
            boot_offset_ns: kernel.boot_offset_ns,
            page_kib: page_bytes / 1024,
            total_pages: total_pages.unwrap_or(0),
            has_other_threads: scope.has_threads() || has_totals,
            has_totals,
            steps,
        })
    }

    /// The length of a row that has the process's parts, or of one that does not.
    pub(super) fn row_bytes(&self, is_full: bool) -> usize {
        (if is_full {
            self.full_row_bytes
        } else {
            self.thread_row_bytes
        }) as usize
    }

    /// A full row that has zeros in its padding, and ones elsewhere.
    pub(super) fn mask(&self) -> Vec<u8> {
        let mut mask = vec![0; self.row_bytes(true)];
        mask[..HEAD_BYTES as usize].fill(!0);
        for Step { slot, .. } in &self.steps {
            mask[slot.offset.into()..][..slot.bytes.into()].fill(!0);
        }
        mask
    }

    /// The keyed fields, other than the wait channel, that may differ between two rows of one thread.
    pub(super) fn changed_keys(&self, old: &[u8], new: &[u8]) -> Fields {
        if old.len() != new.len() {
            return self.keyed;
        }
        let is_full = new.len() == self.row_bytes(true);
        const KEPT: [Fields; 4] = [Fields::CGROUP, Fields::GROUPS, Fields::LABEL, Fields::EXE];
        (KEPT.into_iter())
            .filter(|&field| self.keyed.contains(field) && (is_full || field != Fields::EXE))
            .filter(|&field| self.key(field, [old, old]) != self.key(field, [new, new]))
            .collect()
    }

    /// The routes by which values are loaded from a `task_struct`.
    pub(super) fn routes_from_task(&self) -> impl Iterator<Item = &Route> {
        let is_loaded = |step: &&Step| {
            matches!(
                step.how,
                How::Load(_) | How::Name(_) | How::PidNumber(_) | How::RssSum(_)
            )
        };
        self.steps.iter().filter(is_loaded).map(|step| &step.route)
    }
}

impl Slot {
    pub fn width(self) -> Width {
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
