//! The programs at the tracepoints `sched_process_fork`, `_exec`, `_exit` and `_free`, and the decoding
//! of their records into [`Event`]s.
//!
//! A record is a row of 64-bit words, the task's name, and then an exec's arguments or an exit's
//! values. A task that has no ID in the caller's PID namespace makes no record, until it is freed.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::AtFlags;
use throng_procfs::{Device, Fields, Pid, Scheduling, Tid};

use super::asm::{FRAME, Helper, Op, R0, R1, R2, R3, R6, R7, R9, Test, Width};
use super::btf::{Btf, Name};
use super::code::{Code, FREE_STACK};
use super::fields::{DEFAULT_PRIO, MAX_RT_PRIO};
use super::kernel::Kernel;
use super::sys::ring::{MAX_RECORD_BYTES, Ring};
use super::sys::{BtfData, Program, Trigger};
use super::{Unsupported, access};
use crate::events::{CGROUP_NAME_BYTES, CgroupNames, Change, Event, Exit, MAX_ARGUMENT_BYTES};
use crate::files::Root;

/// `BPF_RB_NO_WAKEUP` and `BPF_RB_FORCE_WAKEUP`.
const NO_WAKEUP: i32 = 1;
const FORCE_WAKEUP: i32 = 2;
/// `BPF_RB_AVAIL_DATA`.
const UNCONSUMED_BYTES: i32 = 0;
/// `PROC_CGROUP_INIT_INO`: the inode of the initial cgroup namespace.
const INITIAL_CGROUP_NAMESPACE: u64 = 0xEFFF_FFFB;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracepoint {
    Fork,
    Exec,
    Exit,
    Free,
}

// Offsets in a record.
const TRACEPOINT: i32 = 0;
const TIME: i32 = 8;
const ADDRESS: i32 = 16;
/// A free's record ends with the CPU time in this word.
const TID: i32 = 24;
const PID: i32 = 32;
const PARENT: i32 = 40;
const NAME: i32 = 48;
const NAME_BYTES: i32 = 16;
/// For an exec, the length of the arguments, and then their text. For an exit, [`EXIT_VALUES`].
const REST: i32 = NAME + NAME_BYTES;
const PROCESS_GROUP: i32 = REST + 8 * EXIT_VALUES.len() as i32;
const SESSION: i32 = PROCESS_GROUP + 8;
/// How deep the cgroup is, and then its name and its ancestors'.
const CGROUP_DEPTH: i32 = SESSION + 8;
const CGROUP_NAMES: i32 = CGROUP_DEPTH + 8;
const MAX_CGROUP_DEPTH: i32 = 7;

/// A record's size is fixed when it is reserved, so most execs get one with this much room.
const USUAL_ARGUMENT_BYTES: i32 = 512;

/// What an exit's record holds, as paths from the `task_struct`. A member that this kernel lacks
/// is 0.
const EXIT_VALUES: [&str; 28] = [
    "start_boottime",
    "se.sum_exec_runtime",
    "utime",
    "stime",
    "sched_info.run_delay",
    "exit_code",
    "ioac.read_bytes",
    "ioac.write_bytes",
    "ioac.rchar",
    "ioac.wchar",
    "min_flt",
    "maj_flt",
    "nvcsw",
    "nivcsw",
    "real_cred->uid.val",
    "real_cred->euid.val",
    "real_cred->gid.val",
    "real_cred->egid.val",
    "flags",
    "policy",
    "prio",
    "static_prio",
    "rt_priority",
    "signal->tty->driver->major",
    "signal->tty->driver->minor_start",
    "signal->tty->index",
    "signal->live.counter",
    "cgroups",
];

/// The attached programs, and their buffer.
pub(crate) struct Tracepoints {
    _programs: Vec<Program>,
    ring: Ring,
    decoder: Decoder,
}

struct Decoder {
    boot_offset_ns: u64,
    /// Whether `/proc` would show the caller every task's exit status and I/O counters.
    may_trace: bool,
    /// Whether it would show a cgroup's whole path.
    sees_cgroup_root: bool,
}

impl Tracepoints {
    pub fn attach(root: &Root, buffer_bytes: usize) -> Result<Self, Unsupported> {
        let kernel = super::open(root, Fields::empty(), None)?;
        let btf = BtfData::open().map_err(|error| format!("the kernel has no BTF: {error}"))?;
        let names = [
            "btf_trace_sched_process_fork",
            "btf_trace_sched_process_exec",
            "btf_trace_sched_process_exit",
            "btf_trace_sched_process_free",
        ];
        let (_, targets) = Btf::new(btf, names.map(Name::Typedef))?;
        let ring = Ring::new(buffer_bytes)?;
        let load = |tracepoint: Tracepoint| {
            let target = targets[tracepoint as usize].ok_or("this kernel has no tracepoints")?;
            program(&kernel, &ring, tracepoint)?
                .load_program(Trigger::Tracepoint { target: target.0 })
        };
        // In this order, a task of which one event is seen also has its later ones seen.
        let order = [
            Tracepoint::Free,
            Tracepoint::Exit,
            Tracepoint::Exec,
            Tracepoint::Fork,
        ];
        let cgroups = rustix::fs::statat(root, "self/ns/cgroup", AtFlags::empty());
        Ok(Self {
            _programs: order.into_iter().map(load).collect::<Result<_, _>>()?,
            decoder: Decoder {
                boot_offset_ns: kernel.boot_offset_ns,
                may_trace: !access::permitted(root, Fields::IO).is_empty(),
                sees_cgroup_root: cgroups.is_ok_and(|it| it.st_ino == INITIAL_CGROUP_NAMESPACE),
            },
            ring,
        })
    }

    pub fn drain(&mut self, mut take: impl FnMut(Event<'_>)) {
        self.ring.drain(|record| take(self.decoder.decode(record)));
    }

    pub fn dropped(&self) -> u64 {
        self.ring.dropped()
    }
}

impl AsFd for Tracepoints {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

/// Generates the program for a tracepoint. `R6` is the task, and `R7` the record.
fn program<'k>(
    kernel: &'k Kernel,
    ring: &Ring,
    tracepoint: Tracepoint,
) -> Result<Code<'k>, Unsupported> {
    let mut code = Code::new(kernel, 8)?;
    let done = code.label();
    // The arguments of `sched_process_fork` are the parent and the child.
    let task_argument = if tracepoint == Tracepoint::Fork { 8 } else { 0 };
    code.load(Width::U64, R6, R1, task_argument);
    if tracepoint != Tracepoint::Free {
        read_id(&mut code, "thread_pid")?;
        code.jump_if(R0, Test::Equal, 0, done);
        code.store(Width::U64, FRAME, FREE_STACK, R0);
    }
    let submit = |code: &mut Code<'_>, bytes, fill: &dyn Fn(&mut Code<'_>) -> _| {
        record(code, ring, tracepoint, bytes, fill)
    };
    match tracepoint {
        Tracepoint::Fork => submit(&mut code, REST, &store_ids)?,
        Tracepoint::Exec => {
            let long = code.label();
            read_argument_range(&mut code)?;
            code.jump_if(R2, Test::Above, USUAL_ARGUMENT_BYTES, long);
            for room in [USUAL_ARGUMENT_BYTES, MAX_ARGUMENT_BYTES as i32] {
                submit(&mut code, REST + 8 + room, &|code| {
                    store_ids(code)?;
                    copy_arguments(code, room)
                })?;
                if room == USUAL_ARGUMENT_BYTES {
                    code.jump(done);
                    code.bind(long);
                }
            }
        }
        Tracepoint::Exit => {
            let bytes = CGROUP_NAMES + MAX_CGROUP_DEPTH * CGROUP_NAME_BYTES as i32;
            submit(&mut code, bytes, &store_exit)?;
        }
        Tracepoint::Free => submit(&mut code, TID + 8, &|code| {
            code.read_member(R0, R6, kernel.task, "se.sum_exec_runtime")?;
            code.store(Width::U64, R7, TID, R0);
            Ok(())
        })?,
    }
    code.bind(done);
    code.exit_with(0);
    Ok(code)
}

/// Emits the code that reserves a record, has `fill` write it from [`TID`] on, and submits it. If the
/// buffer is full, that code counts the record as dropped.
fn record(
    code: &mut Code<'_>,
    ring: &Ring,
    tracepoint: Tracepoint,
    bytes: i32,
    fill: &dyn Fn(&mut Code<'_>) -> Result<(), Unsupported>,
) -> Result<(), Unsupported> {
    assert!(bytes as usize <= MAX_RECORD_BYTES - 8);
    let [full, submit, done] = [(); 3].map(|()| code.label());
    code.set_map(R1, ring.as_fd());
    code.set(R2, bytes);
    code.set(R3, 0);
    code.call(Helper::RingbufReserve);
    code.jump_if(R0, Test::Equal, 0, full);
    code.set(R7, R0);
    code.store(Width::U64, R7, TRACEPOINT, tracepoint as i32);
    code.store(Width::U64, R7, ADDRESS, R6);
    code.call(Helper::KtimeGetBootNs);
    code.store(Width::U64, R7, TIME, R0);
    fill(code)?;

    code.set_map(R1, ring.as_fd());
    code.set(R2, UNCONSUMED_BYTES);
    code.call(Helper::RingbufQuery);
    code.set(R2, NO_WAKEUP);
    code.jump_if(R0, Test::Below, (ring.data_bytes() / 4) as i32, submit);
    code.set(R2, FORCE_WAKEUP);
    code.bind(submit);
    code.set(R1, R7);
    code.call(Helper::RingbufSubmit);
    code.jump(done);

    code.bind(full);
    code.set_map_value(R1, ring.drop_counter());
    code.set(R2, 1);
    code.atomic_add(R1, 0, R2);
    code.bind(done);
    Ok(())
}

/// Sets `R0` to the number of the task's `struct pid` at `path`.
fn read_id(code: &mut Code<'_>, path: &str) -> Result<(), Unsupported> {
    code.read_member(R9, R6, code.kernel.task, path)?;
    code.pid_nr_ns()
}

/// Stores the TID, which is on the stack, the PID, the parent and the name.
fn store_ids(code: &mut Code<'_>) -> Result<(), Unsupported> {
    code.load(Width::U64, R0, FRAME, FREE_STACK);
    code.store(Width::U64, R7, TID, R0);
    for (offset, path) in [
        (PID, "signal->pids[PIDTYPE_TGID]"),
        (PARENT, "real_parent->signal->pids[PIDTYPE_TGID]"),
    ] {
        read_id(code, path)?;
        code.store(Width::U64, R7, offset, R0);
    }
    let name = code.kernel.btf.route(code.kernel.task, "comm")?.offset;
    for half in [0, 8] {
        code.read_at(Width::U64, R0, R6, name + half);
        code.store(Width::U64, R7, NAME + half, R0);
    }
    Ok(())
}

/// Sets `R9` to the address of the arguments, and `R2` to their length.
fn read_argument_range(code: &mut Code<'_>) -> Result<(), Unsupported> {
    code.read_member(R9, R6, code.kernel.task, "mm->arg_start")?;
    code.read_member(R2, R6, code.kernel.task, "mm->arg_end")?;
    code.op(Op::Sub, R2, R9);
    Ok(())
}

/// Copies up to `room` bytes of the new program's arguments. The kernel has just written them, so they
/// are in memory, and the copy takes no lock.
fn copy_arguments(code: &mut Code<'_>, room: i32) -> Result<(), Unsupported> {
    let fits = code.label();
    read_argument_range(code)?;
    code.jump_if(R2, Test::Below, room, fits);
    code.set(R2, room);
    code.bind(fits);
    code.store(Width::U64, R7, REST, R2);
    code.set_sum(R1, R7, REST + 8);
    code.set(R3, R9);
    code.call(Helper::ProbeReadUser);
    Ok(())
}

fn store_exit(code: &mut Code<'_>) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    store_ids(code)?;
    for (path, offset) in EXIT_VALUES.into_iter().zip((REST..).step_by(8)) {
        match kernel.btf.route(kernel.task, path) {
            Ok(route) => code.read_route(R0, R6, &route)?,
            Err(_) => code.set(R0, 0),
        }
        code.store(Width::U64, R7, offset, R0);
    }
    for (offset, path) in [
        (PROCESS_GROUP, "signal->pids[PIDTYPE_PGID]"),
        (SESSION, "signal->pids[PIDTYPE_SID]"),
    ] {
        read_id(code, path)?;
        code.store(Width::U64, R7, offset, R0);
    }
    copy_cgroup_names(code)
}

/// Copies the names of the `kernfs_node`s from the task's version 2 cgroup up to the root. The cgroup
/// may have been removed by the time that the event is read.
fn copy_cgroup_names(code: &mut Code<'_>) -> Result<(), Unsupported> {
    const NODE: &str = "cgroups->dfl_cgrp->kn";
    let route = |path: &str| code.kernel.btf.route(code.kernel.task, path);
    // Linux 6.15 renamed the member.
    let parent = route(&format!("{NODE}->__parent|{NODE}->parent"));
    let routes = (route(NODE), parent, route(&format!("{NODE}->name")));
    let done = code.label();
    if let (Ok(node), Ok(parent), Ok(name)) = routes {
        code.read_route(R9, R6, &node)?;
        for depth in 0..=MAX_CGROUP_DEPTH {
            code.store(Width::U64, R7, CGROUP_DEPTH, depth);
            code.read_at(Width::U64, R0, R9, parent.offset);
            code.jump_if(R0, Test::Equal, 0, done);
            if depth < MAX_CGROUP_DEPTH {
                code.store(Width::U64, FRAME, FREE_STACK, R0);
                code.read_at(Width::U64, R3, R9, name.offset);
                code.set_sum(R1, R7, CGROUP_NAMES + depth * CGROUP_NAME_BYTES as i32);
                code.set(R2, CGROUP_NAME_BYTES as i32);
                code.call(Helper::ProbeReadKernelStr);
                code.load(Width::U64, R9, FRAME, FREE_STACK);
            }
        }
    }
    code.store(Width::U64, R7, CGROUP_DEPTH, MAX_CGROUP_DEPTH + 1);
    code.bind(done);
    Ok(())
}

fn word(record: &[u8], offset: i32) -> u64 {
    let bytes = record[offset as usize..].first_chunk();
    u64::from_ne_bytes(*bytes.expect("the program reserved room for every word"))
}

impl Decoder {
    fn since_boot(&self, nanoseconds: u64) -> Duration {
        Duration::from_nanos(nanoseconds.wrapping_add(self.boot_offset_ns))
    }

    fn decode<'a>(&self, record: &'a [u8]) -> Event<'a> {
        let word = |offset| word(record, offset);
        let mut event = Event {
            time: self.since_boot(word(TIME)),
            address: word(ADDRESS),
            pid: Pid(0),
            tid: Tid(0),
            parent: Pid(0),
            name: b"",
            cgroup: CgroupNames(None),
            change: Change::Free {
                cpu: Duration::from_nanos(word(TID)),
            },
        };
        event.change = match word(TRACEPOINT) {
            kind if kind == Tracepoint::Free as u64 => return event,
            kind if kind == Tracepoint::Fork as u64 => Change::Fork,
            kind if kind == Tracepoint::Exec as u64 => Change::Exec {
                cmdline: &record[REST as usize + 8..][..word(REST) as usize],
            },
            _ => {
                let (names, _) = record[CGROUP_NAMES as usize..].as_chunks();
                let names = names.get(..word(CGROUP_DEPTH) as usize);
                event.cgroup = CgroupNames(names.filter(|_| self.sees_cgroup_root));
                Change::Exit(self.decode_exit(record))
            }
        };
        let name = &record[NAME as usize..REST as usize];
        event.name = &name[..memchr::memchr(0, name).unwrap_or(name.len())];
        (event.pid, event.tid) = (Pid(word(PID) as u32), Tid(word(TID) as u32));
        event.parent = Pid(word(PARENT) as u32);
        event
    }

    fn decode_exit(&self, record: &[u8]) -> Exit {
        let values: [u64; EXIT_VALUES.len()] =
            std::array::from_fn(|index| word(record, REST + 8 * index as i32));
        let [started, runtime, user, system, delay, status, rest @ ..] = values;
        let [
            read,
            written,
            rchar,
            wchar,
            minor,
            major,
            nvcsw,
            nivcsw,
            rest @ ..,
        ] = rest;
        let [uid, euid, gid, egid, flags, rest @ ..] = rest;
        let [policy, priority, static_priority, realtime, rest @ ..] = rest;
        let [major_number, first_minor, index, live, css_set] = rest;
        let mut scheduling = Scheduling::default();
        (scheduling.policy, scheduling.realtime_priority) = (policy as u32, realtime as u32);
        scheduling.priority = (priority as i32).wrapping_sub(MAX_RT_PRIO);
        scheduling.nice = (static_priority as i32).wrapping_sub(DEFAULT_PRIO);
        // `utime` and `stime` are sampled at clock ticks, so they give only the proportion.
        let in_kernel = u128::from(runtime) * u128::from(system)
            / (u128::from(user) + u128::from(system)).max(1);
        Exit {
            started: self.since_boot(started),
            cpu: Duration::from_nanos(runtime),
            system: Duration::from_nanos(in_kernel as u64),
            run_delay: Duration::from_nanos(delay),
            status: self.may_trace.then_some(status as i32),
            storage_bytes: self.may_trace.then_some([read, written]),
            chars: self.may_trace.then_some([rchar, wchar]),
            faults: [minor, major],
            switches: [nvcsw, nivcsw],
            users: [uid as u32, euid as u32],
            groups: [gid as u32, egid as u32],
            flags: flags as u32,
            scheduling,
            terminal: Device::new(major_number as u32, first_minor.wrapping_add(index) as u32),
            session: [PROCESS_GROUP, SESSION].map(|offset| Pid(word(record, offset) as u32)),
            is_last: live as u32 == 0,
            css_set,
        }
    }
}
