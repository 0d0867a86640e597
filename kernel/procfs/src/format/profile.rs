//! A task's files.

use super::Sink;
use crate::{Addresses, CpuTime, Ids, Pid, State, Task, Tid};

const PF_KTHREAD: u32 = 0x20_0000;
const SIGCHLD: i32 = 17;

/// A task's numbers in one PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbers {
    /// Its process.
    pub pid: Pid,
    /// Itself.
    pub tid: Tid,
    /// Its process group.
    pub process_group: Pid,
    /// Its session.
    pub session: Pid,
}

/// A record, with what its files show beyond what a record keeps. What neither has is written as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile<'a> {
    /// The record. Its `fields` are not consulted.
    pub task: Task<'a>,
    /// The thread that traces it, or 0.
    pub tracer: Tid,
    /// What its parent is sent when it exits. -1 for a thread that is not a leader.
    pub exit_signal: i32,
    /// Once it has exited, the status that `wait4` would store.
    pub exit_status: i32,
    /// Its numbers in each PID namespace below the reader's, down to its own. If there are none, the
    /// record's inner IDs stand for them.
    pub nesting: &'a [Numbers],
}

impl<'a> From<Task<'a>> for Profile<'a> {
    fn from(task: Task<'a>) -> Self {
        Self {
            task,
            exit_signal: if task.tid.0 == task.pid.0 {
                SIGCHLD
            } else {
                -1
            },
            ..Self::default()
        }
    }
}

impl Profile<'_> {
    /// `stat`, with Linux's 52 values. `totals` are the process's own time and its children's, which the dotted
    /// layout adds as values 53 to 56.
    pub fn write_stat(&self, page_bytes: usize, totals: Option<[CpuTime; 2]>, out: &mut dyn Sink) {
        let Task {
            memory,
            addresses: at,
            scheduling,
            signals,
            faults,
            child_faults,
            ..
        } = self.task;
        let task = &self.task;
        write!(out, "{} (", task.tid);
        out.put(task.name);
        let foreground = task.foreground_group.map_or(-1, |group| i64::from(group.0));
        write!(
            out,
            ") {} {} {} {}",
            letter(task.state),
            task.parent,
            task.process_group,
            task.session
        );
        write!(
            out,
            " {} {foreground} {}",
            task.terminal.0.cast_signed(),
            task.flags
        );
        put_all(
            out,
            &[
                faults.minor,
                child_faults.minor,
                faults.major,
                child_faults.major,
            ],
        );
        put_times(out, [task.cpu, task.child_cpu]);
        write!(
            out,
            " {} {} {} 0 {}",
            scheduling.priority, scheduling.nice, task.threads, task.started.0
        );
        put_all(
            out,
            &[
                memory.virtual_kib.saturating_mul(1024),
                pages(memory.resident_kib, page_bytes),
                memory.resident_limit_bytes,
            ],
        );
        put_all(
            out,
            &[
                at.code_start,
                at.code_end,
                at.stack_start,
                at.stack_pointer,
                at.instruction_pointer,
            ],
        );
        put_all(
            out,
            &[
                signals.pending,
                signals.blocked,
                signals.ignored,
                signals.caught,
            ]
            .map(|set| set & 0x7fff_ffff),
        );
        write!(
            out,
            " {} 0 0 {} {}",
            u8::from(task.state != State::RUNNING),
            self.exit_signal,
            task.processor
        );
        write!(
            out,
            " {} {} 0 0 0 0 0 0 0 0 0 0 {}",
            scheduling.realtime_priority, scheduling.policy, self.exit_status
        );
        if let Some(totals) = totals {
            put_times(out, totals);
        }
        out.put(b"\n");
    }

    /// `statm`.
    pub fn write_statm(&self, page_bytes: usize, out: &mut dyn Sink) {
        let memory = self.task.memory;
        write!(out, "{}", pages(memory.virtual_kib, page_bytes));
        // Linux counts the pages that the code spans, even those that are no longer mapped as code.
        let (
            Addresses {
                code_start,
                code_end,
                ..
            },
            page,
        ) = (self.task.addresses, (page_bytes as u64).max(1));
        let text_kib = match code_end > code_start {
            true => (code_end.div_ceil(page) - code_start / page).saturating_mul(page / 1024),
            false => memory.text_kib,
        };
        let data_kib = memory.data_kib.saturating_add(memory.stack_kib);
        put_all(
            out,
            &[
                memory.resident_kib,
                memory.shared_kib,
                text_kib,
                0,
                data_kib,
                0,
            ]
            .map(|kib| pages(kib, page_bytes)),
        );
        out.put(b"\n");
    }

    /// `status`, as far as the signal sets, and then the counts of context switches.
    pub fn write_status(&self, out: &mut dyn Sink) {
        let task = &self.task;
        out.put(b"Name:\t");
        for byte in task.name {
            out.put(match byte {
                b'\n' => b"\\n",
                b'\\' => b"\\\\",
                _ => core::slice::from_ref(byte),
            });
        }
        write!(
            out,
            "\nState:\t{} ({})\n",
            letter(task.state),
            state_name(task.state)
        );
        write!(
            out,
            "Tgid:\t{}\nNgid:\t0\nPid:\t{}\nPPid:\t{}\nTracerPid:\t{}\n",
            task.pid, task.tid, task.parent, self.tracer
        );
        for (
            name,
            Ids {
                real,
                effective,
                saved,
                filesystem,
            },
        ) in [("Uid", task.user), ("Gid", task.group)]
        {
            writeln!(out, "{name}:\t{real}\t{effective}\t{saved}\t{filesystem}");
        }
        out.put(b"FDSize:\t0\nGroups:\t");
        out.put(task.groups);
        out.put(b" \n");
        self.write_nesting(out);
        writeln!(out, "Kthread:\t{}", u8::from(task.flags & PF_KTHREAD != 0));
        self.write_memory(out);
        write!(out, "Threads:\t{}\nSigQ:\t0/0\n", task.threads);
        let sets = task.signals;
        for (name, set) in [
            ("SigPnd", sets.pending),
            ("ShdPnd", sets.shared_pending),
            ("SigBlk", sets.blocked),
            ("SigIgn", sets.ignored),
            ("SigCgt", sets.caught),
        ] {
            writeln!(out, "{name}:\t{set:016x}");
        }
        out.put(b"voluntary_ctxt_switches:\t0\nnonvoluntary_ctxt_switches:\t0\n");
    }

    /// `comm`.
    pub fn write_comm(&self, out: &mut dyn Sink) {
        out.put(self.task.name);
        out.put(b"\n");
    }

    /// `cgroup`. A task with none is in the root of the unified hierarchy.
    pub fn write_cgroup(&self, out: &mut dyn Sink) {
        let lines = self
            .task
            .cgroup
            .strip_suffix(b"\n")
            .unwrap_or(self.task.cgroup);
        out.put(if lines.is_empty() { b"0::/" } else { lines });
        out.put(b"\n");
    }

    /// `wchan`.
    pub fn write_wchan(&self, out: &mut dyn Sink) {
        out.put(if self.task.wchan.is_empty() {
            b"0"
        } else {
            self.task.wchan
        });
    }

    fn write_nesting(&self, out: &mut dyn Sink) {
        let Task {
            pid,
            tid,
            process_group,
            session,
            inner_pid,
            inner_tid,
            ..
        } = self.task;
        let is_inner =
            self.nesting.is_empty() && inner_pid.0 != 0 && (inner_pid, inner_tid) != (pid, tid);
        let inner = is_inner.then(|| Numbers {
            pid: inner_pid,
            tid: inner_tid,
            ..Numbers::default()
        });
        for (column, name) in ["NStgid", "NSpid", "NSpgid", "NSsid"]
            .into_iter()
            .enumerate()
        {
            write!(out, "{name}:");
            for level in [Numbers {
                pid,
                tid,
                process_group,
                session,
            }]
            .iter()
            .chain(self.nesting)
            .chain(&inner)
            {
                write!(
                    out,
                    "\t{}",
                    [
                        level.pid.0,
                        level.tid.0,
                        level.process_group.0,
                        level.session.0
                    ][column]
                );
            }
            out.put(b"\n");
        }
    }

    /// A task with no address space has no such lines.
    fn write_memory(&self, out: &mut dyn Sink) {
        let memory = self.task.memory;
        let sizes = [
            ("VmPeak", memory.virtual_kib),
            ("VmSize", memory.virtual_kib),
            ("VmLck", memory.locked_kib),
            ("VmPin", 0),
            ("VmHWM", memory.resident_kib),
            ("VmRSS", memory.resident_kib),
            (
                "RssAnon",
                memory.resident_kib.saturating_sub(memory.shared_kib),
            ),
            ("RssFile", memory.shared_kib),
            ("RssShmem", 0),
            ("VmData", memory.data_kib),
            ("VmStk", memory.stack_kib),
            ("VmExe", memory.text_kib),
            ("VmLib", memory.library_kib),
            ("VmPTE", 0),
            ("VmSwap", memory.swapped_kib),
        ];
        if sizes.iter().any(|&(_, kib)| kib != 0) {
            sizes
                .iter()
                .for_each(|(name, kib)| writeln!(out, "{name}:\t{kib:8} kB"));
        }
    }
}

fn pages(kib: u64, page_bytes: usize) -> u64 {
    kib / (page_bytes as u64 / 1024).max(1)
}

fn put_all(out: &mut dyn Sink, numbers: &[u64]) {
    numbers.iter().for_each(|number| write!(out, " {number}"));
}

fn put_times(out: &mut dyn Sink, [own, children]: [CpuTime; 2]) {
    put_all(
        out,
        &[own.user.0, own.system.0, children.user.0, children.system.0],
    );
}

/// A record that was given no state must still parse.
fn letter(State(letter): State) -> char {
    if letter.is_ascii_alphabetic() {
        letter.into()
    } else {
        'R'
    }
}

fn state_name(state: State) -> &'static str {
    match letter(state) {
        'R' => "running",
        'S' => "sleeping",
        'D' => "disk sleep",
        'T' => "stopped",
        't' => "tracing stop",
        'X' => "dead",
        'Z' => "zombie",
        'P' => "parked",
        'I' => "idle",
        _ => "unknown",
    }
}
