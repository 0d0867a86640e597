//! The programs at the tracepoints `sched_process_fork`, `sched_process_exec` and
//! `sched_process_exit`, and the decoding of their records into [`Event`]s.
//!
//! A record is a row of 64-bit words, the task's name, and for an exec its arguments. A task that
//! has no ID in the caller's PID namespace makes no record.

use std::os::fd::AsFd;
use std::time::Duration;

use throng_procfs::{Fields, Pid, Tid};

use super::asm::{Helper, Op, R0, R1, R2, R3, R6, R7, R9, Test, Width};
use super::btf::{Btf, Name};
use super::code::{Code, FREE_STACK};
use super::kernel::Kernel;
use super::sys::ring::Ring;
use super::sys::{BtfData, Program, Trigger};
use super::{Unsupported, access, asm};
use crate::events::{Change, Event, Exit, MAX_ARGUMENT_BYTES};
use crate::files::Root;

/// `BPF_RB_NO_WAKEUP`. The consumer never sleeps on the buffer.
const NO_WAKEUP: i32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracepoint {
    Fork,
    Exec,
    Exit,
}

// Offsets in a record.
const TRACEPOINT: i32 = 0;
const TIME: i32 = 8;
const TID: i32 = 16;
const PID: i32 = 24;
const PARENT: i32 = 32;
const NAME: i32 = 40;
const NAME_BYTES: i32 = 16;
/// For an exit, the values of [`EXIT_VALUES`]. For an exec, the length of the arguments, and then
/// their text.
const REST: i32 = NAME + NAME_BYTES;

/// What an exit's record holds, as paths from the `task_struct`. A member that this kernel lacks
/// is 0.
const EXIT_VALUES: [&str; 8] = [
    "start_boottime",
    "se.sum_exec_runtime",
    "utime",
    "stime",
    "sched_info.run_delay",
    "exit_code",
    "ioac.read_bytes",
    "ioac.write_bytes",
];

/// The attached programs, and their buffer.
pub(crate) struct Tracepoints {
    _programs: Vec<Program>,
    ring: Ring,
    boot_offset_ns: u64,
    /// Whether `/proc` would show the caller every task's exit status and I/O counters.
    may_trace: bool,
}

impl Tracepoints {
    pub fn attach(root: &Root, buffer_bytes: usize) -> Result<Self, Unsupported> {
        let kernel = super::open(root, Fields::empty(), None)?;
        let btf = BtfData::open().map_err(|error| format!("the kernel has no BTF: {error}"))?;
        let names = [
            "btf_trace_sched_process_fork",
            "btf_trace_sched_process_exec",
            "btf_trace_sched_process_exit",
        ];
        let (_, targets) = Btf::new(btf, names.map(Name::Typedef))?;
        let ring = Ring::new(buffer_bytes)?;
        let load = |tracepoint: Tracepoint| {
            let target = targets[tracepoint as usize].ok_or("this kernel has no tracepoints")?;
            program(&kernel, &ring, tracepoint)?
                .load_program(Trigger::Tracepoint { target: target.0 })
        };
        // In this order, a task whose fork is seen also has its exec and its exit seen.
        let order = [Tracepoint::Exit, Tracepoint::Exec, Tracepoint::Fork];
        Ok(Self {
            _programs: order.into_iter().map(load).collect::<Result<_, _>>()?,
            boot_offset_ns: kernel.boot_offset_ns,
            may_trace: !access::permitted(root, Fields::IO).is_empty(),
            ring,
        })
    }

    pub fn drain(&mut self, mut take: impl FnMut(Event<'_>)) {
        let (boot_offset_ns, may_trace) = (self.boot_offset_ns, self.may_trace);
        self.ring
            .drain(|record| take(decode(record, boot_offset_ns, may_trace)));
    }

    pub fn dropped(&self) -> u64 {
        self.ring.dropped()
    }
}

/// Generates the program for a tracepoint. `R6` is the task, and `R7` the record.
fn program<'k>(
    kernel: &'k Kernel,
    ring: &Ring,
    tracepoint: Tracepoint,
) -> Result<Code<'k>, Unsupported> {
    let mut code = Code::new(kernel, 8)?;
    let (full, done) = (code.label(), code.label());
    // The arguments of `sched_process_fork` are the parent and the child.
    let (task_argument, record_bytes) = match tracepoint {
        Tracepoint::Fork => (8, REST),
        Tracepoint::Exec => (0, REST + 8 + MAX_ARGUMENT_BYTES as i32),
        Tracepoint::Exit => (0, REST + 8 * EXIT_VALUES.len() as i32),
    };
    code.load(Width::U64, R6, R1, task_argument);
    let id_of = |code: &mut Code<'_>, path| {
        code.read_member(R9, R6, kernel.task, path)?;
        code.pid_nr_ns()
    };

    id_of(&mut code, "thread_pid")?;
    code.jump_if(R0, Test::Equal, 0, done);
    code.store(Width::U64, asm::FRAME, FREE_STACK, R0);
    code.set_map(R1, ring.as_fd());
    code.set(R2, record_bytes);
    code.set(R3, 0);
    code.call(Helper::RingbufReserve);
    code.jump_if(R0, Test::Equal, 0, full);
    code.set(R7, R0);

    code.store(Width::U64, R7, TRACEPOINT, tracepoint as i32);
    code.load(Width::U64, R0, asm::FRAME, FREE_STACK);
    code.store(Width::U64, R7, TID, R0);
    code.call(Helper::KtimeGetBootNs);
    code.store(Width::U64, R7, TIME, R0);
    for (offset, path) in [
        (PID, "signal->pids[PIDTYPE_TGID]"),
        (PARENT, "real_parent->signal->pids[PIDTYPE_TGID]"),
    ] {
        id_of(&mut code, path)?;
        code.store(Width::U64, R7, offset, R0);
    }
    let name = kernel.btf.route(kernel.task, "comm")?.offset;
    for half in [0, 8] {
        code.read_at(Width::U64, R0, R6, name + half);
        code.store(Width::U64, R7, NAME + half, R0);
    }
    match tracepoint {
        Tracepoint::Fork => {}
        Tracepoint::Exec => copy_arguments(&mut code)?,
        Tracepoint::Exit => {
            for (path, offset) in EXIT_VALUES.into_iter().zip((REST..).step_by(8)) {
                match kernel.btf.route(kernel.task, path) {
                    Ok(route) => code.read_route(R0, R6, &route)?,
                    Err(_) => code.set(R0, 0),
                }
                code.store(Width::U64, R7, offset, R0);
            }
        }
    }
    code.set(R1, R7);
    code.set(R2, NO_WAKEUP);
    code.call(Helper::RingbufSubmit);
    code.jump(done);

    code.bind(full);
    code.set_map_value(R1, ring.drop_counter());
    code.set(R2, 1);
    code.atomic_add(R1, 0, R2);
    code.bind(done);
    code.exit_with(0);
    Ok(code)
}

/// Copies the start of the new program's arguments. The kernel has just written them, so they are
/// in memory, and the copy takes no lock.
fn copy_arguments(code: &mut Code<'_>) -> Result<(), Unsupported> {
    let (task, fits) = (code.kernel.task, code.label());
    code.read_member(R9, R6, task, "mm->arg_start")?;
    code.read_member(R2, R6, task, "mm->arg_end")?;
    code.op(Op::Sub, R2, R9);
    code.jump_if(R2, Test::Below, MAX_ARGUMENT_BYTES as i32, fits);
    code.set(R2, MAX_ARGUMENT_BYTES as i32);
    code.bind(fits);
    code.store(Width::U64, R7, REST, R2);
    code.set_sum(R1, R7, REST + 8);
    code.set(R3, R9);
    code.call(Helper::ProbeReadUser);
    Ok(())
}

fn decode(record: &[u8], boot_offset_ns: u64, may_trace: bool) -> Event<'_> {
    let word = |offset: i32| {
        let bytes = record[offset as usize..].first_chunk();
        u64::from_ne_bytes(*bytes.expect("the program reserved room for every word"))
    };
    let since_boot = |ns: u64| Duration::from_nanos(ns.wrapping_add(boot_offset_ns));
    let name = &record[NAME as usize..REST as usize];
    let change = match word(TRACEPOINT) {
        kind if kind == Tracepoint::Fork as u64 => Change::Fork,
        kind if kind == Tracepoint::Exec as u64 => Change::Exec {
            cmdline: &record[REST as usize + 8..][..word(REST) as usize],
        },
        _ => {
            let [started, runtime, user, system, delay, status, read, written] =
                std::array::from_fn(|index| word(REST + 8 * index as i32));
            // `utime` and `stime` are sampled at clock ticks, so they give only the proportion.
            let in_kernel = u128::from(runtime) * u128::from(system)
                / (u128::from(user) + u128::from(system)).max(1);
            Change::Exit(Exit {
                started: since_boot(started),
                cpu: Duration::from_nanos(runtime),
                system: Duration::from_nanos(in_kernel as u64),
                run_delay: Duration::from_nanos(delay),
                status: may_trace.then_some(status as i32),
                storage_bytes: may_trace.then_some([read, written]),
            })
        }
    };
    Event {
        time: since_boot(word(TIME)),
        pid: Pid(word(PID) as u32),
        tid: Tid(word(TID) as u32),
        parent: Pid(word(PARENT) as u32),
        name: &name[..memchr::memchr(0, name).unwrap_or(name.len())],
        change,
    }
}
