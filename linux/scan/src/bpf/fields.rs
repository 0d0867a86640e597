//! The fields that BPF can read: for each, the kernel's raw values and how to turn them into what
//! `/proc` prints.
//!
//! To add a field, add one entry to the table below. It has the form
//!
//! ```text
//! FIELD uses [values that other entries declare] {
//!     Value: Part, How("path from the task_struct");
//! } => { statements that set the field's members of `task` from `raw` }
//! ```
//!
//! `Value` names a raw value, [`Part`] says what it belongs to, and [`How`] says how it is read.
//! The statements get the values from a [`Raw`]. A path may give alternatives for different
//! kernels, as in `__state|state`. If this kernel has none of them, the field is read from `/proc`.

use throng_procfs::{Device, Fields, Pid, Subject, Task, Ticks};

use super::decode::{NANOSECONDS_PER_TICK, Raw, cpu_time, cputime_adjust, state};
use super::row::{How, Layout, Part, Source};

/// `MAX_RT_PRIO`, which `task_prio` subtracts from `prio`.
const MAX_RT_PRIO: i32 = 100;
/// `DEFAULT_PRIO`, which `task_nice` subtracts from `static_prio`.
const DEFAULT_PRIO: i32 = 120;

/// Expands the table into `Value`, `SOURCES`, `INPUTS` and `Layout::decode`.
macro_rules! bpf_fields {
    (
        |$task:ident, $raw:ident|
        $($field:ident $(uses [$($used:ident),+])? {
            $($value:ident: $part:ident, $how:expr;)*
        } => $decode:block)*
        _ { $($extra:ident: $extra_part:ident, $extra_how:expr;)* }
    ) => {
        /// A raw value of the kernel's. It is an index into [`SOURCES`].
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Value { $($($value,)*)* $($extra,)* }

        /// Where each value comes from.
        pub(super) const SOURCES: &[Source] = {
            use How::*;
            &[
                $($(Source { value: Value::$value, part: Part::$part, how: $how },)*)*
                $(Source { value: Value::$extra, part: Part::$extra_part, how: $extra_how },)*
            ]
        };

        /// The values that each field is computed from.
        pub(super) const INPUTS: &[(Fields, &[Value])] = &[
            $((Fields::$field, &[$(Value::$value,)* $($(Value::$used,)+)?]),)*
        ];

        impl Layout {
            /// Fills `task`, whose subject is set, from its thread's row and its process's row.
            #[inline]
            pub(crate) fn decode<'a>(
                &self,
                thread: &'a [u8],
                process: &[u8],
                $task: &mut Task<'a>,
            ) {
                use Value::*;
                let $raw = Raw { layout: self, thread, process };
                $task.fields = self.fields;
                $(if self.fields.contains(Fields::$field) $decode)*
            }
        }
    };
}

/// The values that every scan gathers, because building the records needs them.
pub(super) const ALWAYS: &[Value] = &[Value::RunState, Value::ExitState, Value::Threads];

/// The values that a scan of threads gathers, to list them in the order of creation.
pub(super) const FOR_THREAD_ORDER: &[Value] =
    &[Value::ThreadNode, Value::PreviousThreadNode, Value::Started];

/// Each per-thread counter, and the total of the process that it is added to.
///
/// The kernel's totals cover exited threads only. `records::build` adds the live threads other than
/// the leader, and the entries for `CPU_TIME` and `FAULTS` add the leader.
pub(super) const TOTALS: [(Value, Value); 5] = [
    (Value::UserTime, Value::TotalUserTime),
    (Value::SystemTime, Value::TotalSystemTime),
    (Value::Runtime, Value::TotalRuntime),
    (Value::MinorFaults, Value::TotalMinorFaults),
    (Value::MajorFaults, Value::TotalMajorFaults),
];

/// The fields that are computed from [`TOTALS`], and so need every thread of a process visited.
pub(super) const SUMMED: Fields = Fields::CPU_TIME.union(Fields::FAULTS);

bpf_fields! {
    |task, raw|

    STATE {
        RunState: Thread, Load("__state|state");
        ExitState: Thread, Load("exit_state");
    } => {
        task.state = state(raw.get(RunState) as u32, raw.get(ExitState) as u32);
    }

    THREAD_COUNT {
        Threads: Process, Load("signal->nr_threads");
    } => {
        task.threads = raw.get(Threads) as u32;
    }

    FLAGS {
        Flags: Thread, Load("flags");
    } => {
        task.flags = raw.get(Flags) as u32;
    }

    // The flags tell `records::build` which kernel threads have longer names in `/proc`.
    NAME uses [Flags] {
        Comm: Thread, Name("comm");
    } => {
        task.name = raw.layout.name(raw.thread);
    }

    PARENT {
        Parent: Process, PidNumber("real_parent->group_leader->thread_pid");
    } => {
        task.parent = Pid(raw.get(Parent) as u32);
    }

    // The indices are `PIDTYPE_PGID` and `PIDTYPE_SID`.
    SESSION {
        Group: Process, PidNumber("signal->pids[2]");
        Session: Process, PidNumber("signal->pids[3]");
    } => {
        task.process_group = Pid(raw.get(Group) as u32);
        task.session = Pid(raw.get(Session) as u32);
    }

    START_TIME {
        Started: Thread, Load("start_boottime");
    } => {
        let nanoseconds = raw.get(Started).wrapping_add(raw.layout.boot_offset_ns);
        task.started = Ticks(nanoseconds / NANOSECONDS_PER_TICK);
    }

    // As `thread_group_cputime_adjusted` for a process, and `task_cputime_adjusted` for a thread.
    // The `Prev` values are the times that the kernel last reported.
    CPU_TIME {
        UserTime: Thread, Load("utime");
        SystemTime: Thread, Load("stime");
        Runtime: Thread, Load("se.sum_exec_runtime");
        PrevUserTime: Thread, Load("prev_cputime.utime");
        PrevSystemTime: Thread, Load("prev_cputime.stime");
        TotalUserTime: Process, Load("signal->utime");
        TotalSystemTime: Process, Load("signal->stime");
        TotalRuntime: Process, Load("signal->sum_sched_runtime");
        PrevTotalUserTime: Process, Load("signal->prev_cputime.utime");
        PrevTotalSystemTime: Process, Load("signal->prev_cputime.stime");
    } => {
        task.cpu = cpu_time(if task.subject == Subject::Process {
            cputime_adjust(
                raw.sum(Runtime, TotalRuntime),
                [raw.sum(UserTime, TotalUserTime), raw.sum(SystemTime, TotalSystemTime)],
                [raw.get(PrevTotalUserTime), raw.get(PrevTotalSystemTime)],
            )
        } else {
            cputime_adjust(
                raw.get(Runtime),
                [raw.get(UserTime), raw.get(SystemTime)],
                [raw.get(PrevUserTime), raw.get(PrevSystemTime)],
            )
        });
    }

    CHILD_CPU_TIME {
        ChildUserTime: Process, Load("signal->cutime");
        ChildSystemTime: Process, Load("signal->cstime");
    } => {
        task.child_cpu = cpu_time([raw.get(ChildUserTime), raw.get(ChildSystemTime)]);
    }

    FAULTS {
        MinorFaults: Thread, Load("min_flt");
        MajorFaults: Thread, Load("maj_flt");
        TotalMinorFaults: Process, Load("signal->min_flt");
        TotalMajorFaults: Process, Load("signal->maj_flt");
        ChildMinorFaults: Process, Load("signal->cmin_flt");
        ChildMajorFaults: Process, Load("signal->cmaj_flt");
    } => {
        (task.faults.minor, task.faults.major) = if task.subject == Subject::Process {
            (raw.sum(MinorFaults, TotalMinorFaults), raw.sum(MajorFaults, TotalMajorFaults))
        } else {
            (raw.get(MinorFaults), raw.get(MajorFaults))
        };
        task.child_faults.minor = raw.get(ChildMinorFaults);
        task.child_faults.major = raw.get(ChildMajorFaults);
    }

    CONTEXT_SWITCHES {
        VoluntarySwitches: Thread, Load("nvcsw");
        InvoluntarySwitches: Thread, Load("nivcsw");
    } => {
        task.context_switches.voluntary = raw.get(VoluntarySwitches);
        task.context_switches.involuntary = raw.get(InvoluntarySwitches);
    }

    SCHEDULING {
        Policy: Thread, Load("policy");
        Priority: Thread, Load("prio");
        StaticPriority: Thread, Load("static_prio");
        RealtimePriority: Thread, Load("rt_priority");
    } => {
        task.scheduling.policy = raw.get(Policy) as u32;
        task.scheduling.priority = (raw.get(Priority) as i32).wrapping_sub(MAX_RT_PRIO);
        task.scheduling.nice = (raw.get(StaticPriority) as i32).wrapping_sub(DEFAULT_PRIO);
        task.scheduling.realtime_priority = raw.get(RealtimePriority) as u32;
    }

    PROCESSOR {
        Processor: Thread, Load("thread_info.cpu|cpu");
    } => {
        task.processor = raw.get(Processor) as u32;
    }

    EFFECTIVE_USER {
        EffectiveUser: Thread, Load("real_cred->euid.val");
    } => {
        task.user.effective = raw.get(EffectiveUser) as u32;
    }

    CREDENTIALS uses [EffectiveUser] {
        RealUser: Thread, Load("real_cred->uid.val");
        SavedUser: Thread, Load("real_cred->suid.val");
        FilesystemUser: Thread, Load("real_cred->fsuid.val");
        EffectiveGroup: Thread, Load("real_cred->egid.val");
        RealGroup: Thread, Load("real_cred->gid.val");
        SavedGroup: Thread, Load("real_cred->sgid.val");
        FilesystemGroup: Thread, Load("real_cred->fsgid.val");
    } => {
        task.user.real = raw.get(RealUser) as u32;
        task.user.effective = raw.get(EffectiveUser) as u32;
        task.user.saved = raw.get(SavedUser) as u32;
        task.user.filesystem = raw.get(FilesystemUser) as u32;
        task.group.real = raw.get(RealGroup) as u32;
        task.group.effective = raw.get(EffectiveGroup) as u32;
        task.group.saved = raw.get(SavedGroup) as u32;
        task.group.filesystem = raw.get(FilesystemGroup) as u32;
    }

    // The index is `RLIMIT_RSS`.
    RESIDENT_LIMIT {
        ResidentLimit: Process, Load("signal->rlim[5].rlim_cur");
    } => {
        task.memory.resident_limit_bytes = raw.get(ResidentLimit);
    }

    // The index is `RLIMIT_NPROC`.
    TASK_LIMIT {
        TaskLimit: Process, Load("signal->rlim[6].rlim_cur");
    } => {
        task.task_limit = raw.get(TaskLimit);
    }

    TERMINAL {
        TerminalMajor: Terminal, Load("signal->tty->driver->major");
        TerminalFirstMinor: Terminal, Load("signal->tty->driver->minor_start");
        TerminalIndex: Terminal, Load("signal->tty->index");
        ForegroundGroup: Terminal, PidNumber("signal->tty->ctrl.pgrp");
    } => {
        if raw.get(TerminalMajor) != 0 {
            let minor = raw.get(TerminalFirstMinor) + raw.get(TerminalIndex);
            task.terminal = Device::new(raw.get(TerminalMajor) as u32, minor as u32);
            task.foreground_group = Some(Pid(raw.get(ForegroundGroup) as u32));
        }
    }

    VIRTUAL_SIZE {
        VirtualPages: Memory, Load("mm->total_vm");
    } => {
        task.memory.virtual_kib = raw.kib(VirtualPages);
    }

    LOCKED {
        LockedPages: Memory, Load("mm->locked_vm");
    } => {
        task.memory.locked_kib = raw.kib(LockedPages);
    }

    MAPPINGS {
        Mappings: Memory, Load("mm->map_count");
    } => {
        task.memory.mappings = raw.get(Mappings) as u32;
    }

    // The indices are `MM_FILEPAGES` and `MM_SHMEMPAGES`.
    SHARED {
        FilePages: Memory, RssCounter(0);
        ShmemPages: Memory, RssCounter(3);
    } => {
        task.memory.shared_kib = raw.kib(FilePages).saturating_add(raw.kib(ShmemPages));
    }

    // The index is `MM_ANONPAGES`.
    RESIDENT uses [FilePages, ShmemPages] {
        AnonymousPages: Memory, RssCounter(1);
    } => {
        let shared_kib = raw.kib(FilePages).saturating_add(raw.kib(ShmemPages));
        task.memory.resident_kib = shared_kib.saturating_add(raw.kib(AnonymousPages));
    }

    // Values that belong to no field: a thread's node in its process's list of threads, and the
    // previous node.
    _ {
        ThreadNode: Thread, Address("thread_node");
        PreviousThreadNode: Thread, Load("thread_node.prev");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summed_fields_are_those_that_use_a_total() {
        let is_total = |value: &Value| TOTALS.iter().any(|(_, total)| total == value);
        let using_totals = INPUTS
            .iter()
            .filter(|(_, values)| values.iter().any(is_total));
        assert_eq!(
            using_totals.map(|(field, _)| *field).collect::<Fields>(),
            SUMMED
        );
    }
}
