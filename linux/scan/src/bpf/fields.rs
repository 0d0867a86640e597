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
//!
//! A field that is text goes under `keys`, and its entry ends in an expression for its key; see
//! [`super::keyed`]. A field that `/proc` shows only to some callers must be listed in
//! [`super::access`].

use throng_procfs::{Device, Fields, Pid, Subject, Task, Ticks, Tid};

use super::decode::{NANOSECONDS_PER_TICK, Raw, cpu_time, cputime_adjust, state};
use super::row::{How, Layout, Part, Source};

/// `MAX_RT_PRIO`, which `task_prio` subtracts from `prio`.
pub(super) const MAX_RT_PRIO: i32 = 100;
/// `DEFAULT_PRIO`, which `task_nice` subtracts from `static_prio`.
pub(super) const DEFAULT_PRIO: i32 = 120;

// Bits of a task's flags. They are macros, which BTF lacks, but `stat` shows them to user space.
pub(super) const PF_EXITING: u64 = 0x4;
pub(super) const PF_POSTCOREDUMP: u64 = 0x8;
pub(super) const PF_WQ_WORKER: u64 = 0x20;
pub(super) const PF_DUMPCORE: u64 = 0x200;
pub(super) const PF_KTHREAD: u64 = 0x20_0000;
/// The bit of `thread_info.status` that is set during a 32-bit system call on x86-64.
const TS_COMPAT: u64 = 0x2;

/// Expands the table into `Value`, `SOURCES`, `INPUTS`, `KEYED`, `Layout::decode` and
/// `Layout::key`.
macro_rules! bpf_fields {
    (
        |$task:ident, $raw:ident|
        values {
            $($field:ident $(uses [$($used:ident),+])? {
                $($value:ident: $part:ident, $how:expr;)*
            } => $decode:block)*
        }
        keys {
            $($keyed:ident $(uses [$($key_used:ident),+])? {
                $($key_value:ident: $key_part:ident, $key_how:expr;)*
            } => $key:expr;)*
        }
        _ { $($extra:ident: $extra_part:ident, $extra_how:expr;)* }
    ) => {
        /// A raw value of the kernel's. It is an index into [`SOURCES`].
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Value { $($($value,)*)* $($($key_value,)*)* $($extra,)* }

        /// Where each value comes from.
        pub(super) const SOURCES: &[Source] = {
            use How::*;
            &[
                $($(Source { value: Value::$value, part: Part::$part, how: $how },)*)*
                $($(Source { value: Value::$key_value, part: Part::$key_part, how: $key_how },)*)*
                $(Source { value: Value::$extra, part: Part::$extra_part, how: $extra_how },)*
            ]
        };

        /// The values that each field is computed from.
        pub(super) const INPUTS: &[(Fields, &[Value])] = &[
            $((Fields::$field, &[$(Value::$value,)* $($(Value::$used,)+)?]),)*
            $((Fields::$keyed, &[$(Value::$key_value,)* $($(Value::$key_used,)+)?]),)*
        ];

        /// The fields of which the walk reads only a key.
        pub(super) const KEYED: Fields = Fields::empty()$(.union(Fields::$keyed))*;

        impl Layout {
            /// Fills `task`, whose subject is set, with those of `fields` that the rows hold. The
            /// rows are its thread's and its process's.
            #[inline]
            pub(crate) fn decode<'a>(
                &self,
                fields: Fields,
                [thread, process]: [&'a [u8]; 2],
                $task: &mut Task<'a>,
            ) {
                let fields = fields & self.fields;
                use Value::*;
                let $raw = Raw { layout: self, thread, process };
                $task.fields = fields;
                $(if fields.contains(Fields::$field) $decode)*
            }

            /// A task's key for one of the [`KEYED`] fields, from its thread's row and its
            /// process's row. It is `None` if the task has no such text.
            pub(super) fn key(&self, field: Fields, rows: [&[u8]; 2]) -> Option<[u64; 2]> {
                use Value::*;
                let $raw = Raw { layout: self, thread: rows[0], process: rows[1] };
                $(if field == Fields::$keyed { return $key; })*
                None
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
/// the leader, and the entries of the [`SUMMED`] fields add the leader.
pub(super) const TOTALS: [(Value, Value); 12] = [
    (Value::UserTime, Value::TotalUserTime),
    (Value::SystemTime, Value::TotalSystemTime),
    (Value::Runtime, Value::TotalRuntime),
    (Value::MinorFaults, Value::TotalMinorFaults),
    (Value::MajorFaults, Value::TotalMajorFaults),
    (Value::ReadChars, Value::TotalReadChars),
    (Value::WrittenChars, Value::TotalWrittenChars),
    (Value::ReadCalls, Value::TotalReadCalls),
    (Value::WriteCalls, Value::TotalWriteCalls),
    (Value::ReadBytes, Value::TotalReadBytes),
    (Value::WrittenBytes, Value::TotalWrittenBytes),
    (Value::CancelledBytes, Value::TotalCancelledBytes),
];

/// The fields that are computed from [`TOTALS`], and so need every thread of a process visited.
pub(super) const SUMMED: Fields = Fields::CPU_TIME.union(Fields::FAULTS).union(Fields::IO);

/// The fields that are computed from a [`How::RssSum`].
pub(super) const FROM_RSS_COUNTERS: Fields =
    (Fields::RESIDENT.union(Fields::SHARED)).union(Fields::SEGMENTS.union(Fields::OOM));

bpf_fields! {
    |task, raw|

    values {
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
            Parent: Process, PidNumber("real_parent->signal->pids[PIDTYPE_TGID]");
        } => {
            task.parent = Pid(raw.get(Parent) as u32);
        }

        SESSION {
            Group: Process, PidNumber("signal->pids[PIDTYPE_PGID]");
            Session: Process, PidNumber("signal->pids[PIDTYPE_SID]");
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

        SWITCHES uses [VoluntarySwitches, InvoluntarySwitches] {} => {
            task.switches = raw.sum(VoluntarySwitches, InvoluntarySwitches);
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

        // The index is `RLIMIT_RSS`, a number of Linux's ABI.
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

        // The index is `RLIMIT_NOFILE`.
        DESCRIPTOR_LIMIT {
            DescriptorLimit: Process, Load("signal->rlim[7].rlim_cur");
        } => {
            task.descriptor_limit = raw.get(DescriptorLimit);
        }

        // This bitmap is in use until the table first grows. For a larger table, see `in_doubt`.
        DESCRIPTORS {
            DescriptorSlots: Thread, Load("files->fdt->max_fds");
            OpenDescriptors: Thread, Load("files->open_fds_init[0]");
        } => {
            if raw.get(DescriptorSlots) <= u64::BITS.into() {
                task.descriptors = raw.get(OpenDescriptors).count_ones();
            } else {
                task.fields -= Fields::DESCRIPTORS;
            }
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

        SHARED {
            FilePages: Memory, RssSum("MM_FILEPAGES");
            ShmemPages: Memory, RssSum("MM_SHMEMPAGES");
        } => {
            task.memory.shared_kib = raw.kib(FilePages).saturating_add(raw.kib(ShmemPages));
        }

        RESIDENT uses [FilePages, ShmemPages] {
            AnonymousPages: Memory, RssSum("MM_ANONPAGES");
        } => {
            let shared_kib = raw.kib(FilePages).saturating_add(raw.kib(ShmemPages));
            task.memory.resident_kib = shared_kib.saturating_add(raw.kib(AnonymousPages));
        }

        // As `task_mem`.
        SEGMENTS uses [CodeStart, CodeEnd] {
            DataPages: Memory, Load("mm->data_vm");
            StackPages: Memory, Load("mm->stack_vm");
            ExecutablePages: Memory, Load("mm->exec_vm");
            SwappedPages: Memory, RssSum("MM_SWAPENTS");
        } => {
            let page_bytes = raw.layout.page_kib * 1024;
            let code_pages = (raw.get(CodeEnd).div_ceil(page_bytes))
                .wrapping_sub(raw.get(CodeStart) / page_bytes);
            task.memory.data_kib = raw.kib(DataPages);
            task.memory.stack_kib = raw.kib(StackPages);
            task.memory.text_kib =
                code_pages.saturating_mul(raw.layout.page_kib).min(raw.kib(ExecutablePages));
            task.memory.library_kib = raw.kib(ExecutablePages) - task.memory.text_kib;
            task.memory.swapped_kib = raw.kib(SwappedPages);
        }

        // The stack and instruction pointers stay 0; see `Layout::in_doubt`.
        ADDRESSES uses [Flags, VirtualPages] {
            CodeStart: Memory, Load("mm->start_code");
            CodeEnd: Memory, Load("mm->end_code");
            StackStart: Memory, Load("mm->start_stack");
        } => {
            task.addresses.code_start = raw.get(CodeStart);
            task.addresses.code_end = raw.get(CodeEnd);
            task.addresses.stack_start = raw.get(StackStart);
        }

        // The values from `FileCount` on are for `Layout::in_doubt`.
        OOM uses [VirtualPages, FilePages, ShmemPages, AnonymousPages, SwappedPages] {
            OomAdjustment: Process, Load("signal->oom_score_adj");
            HostPid: Process, Load("tgid");
            PageTableBytes: Memory, Read("mm->pgtables_bytes");
            FileCount: Memory, RssCount("MM_FILEPAGES");
            ShmemCount: Memory, RssCount("MM_SHMEMPAGES");
            AnonymousCount: Memory, RssCount("MM_ANONPAGES");
            SwappedCount: Memory, RssCount("MM_SWAPENTS");
            OomVictim: Process, Load("signal->oom_mm");
            InVfork: Process, Load("vfork_done");
        } => {
            task.oom_score_adjust = (raw.get(OomAdjustment) as i16).into();
            task.oom_score = raw.oom_score([FilePages, ShmemPages, AnonymousPages, SwappedPages]);
        }

        NAMESPACES {
            CgroupNamespace: Thread, Load("nsproxy->cgroup_ns->ns.inum");
            IpcNamespace: Thread, Load("nsproxy->ipc_ns->ns.inum");
            MountNamespace: Thread, Load("nsproxy->mnt_ns->ns.inum");
            NetworkNamespace: Thread, Load("nsproxy->net_ns->ns.inum");
            PidNamespace: Thread, OwnUpid("thread_pid", "ns->ns.inum");
            TimeNamespace: Thread, Load("nsproxy->time_ns->ns.inum");
            UserNamespace: Thread, Load("real_cred->user_ns->ns.inum");
            UtsNamespace: Thread, Load("nsproxy->uts_ns->ns.inum");
        } => {
            task.namespaces.cgroup = raw.get(CgroupNamespace);
            task.namespaces.ipc = raw.get(IpcNamespace);
            task.namespaces.mount = raw.get(MountNamespace);
            task.namespaces.network = raw.get(NetworkNamespace);
            task.namespaces.pid = raw.get(PidNamespace);
            task.namespaces.time = raw.get(TimeNamespace);
            task.namespaces.user = raw.get(UserNamespace);
            task.namespaces.uts = raw.get(UtsNamespace);
        }

        LOGIN_USER {
            LoginUser: Thread, Load("loginuid.val");
        } => {
            task.login_user = Some(raw.get(LoginUser) as u32).filter(|&uid| uid != u32::MAX);
        }

        // The default autogroup has the ID 0. Only a process's directory has the file.
        AUTOGROUP {
            Autogroup: Process, Load("signal->autogroup->id");
            AutogroupNice: Process, Load("signal->autogroup->nice");
        } => {
            if task.subject == Subject::Thread {
                task.fields -= Fields::AUTOGROUP;
            } else if raw.get(Autogroup) != 0 {
                task.autogroup = Some(raw.get(Autogroup));
                task.autogroup_nice = raw.get(AutogroupNice) as i32;
            }
        }

        INNER_IDS {
            InnerPid: Process, OwnUpid("signal->pids[PIDTYPE_TGID]", "nr");
            InnerTid: Thread, OwnUpid("thread_pid", "nr");
        } => {
            task.inner_pid = Pid(raw.get(InnerPid) as u32);
            task.inner_tid = Tid(raw.get(InnerTid) as u32);
        }

        SIGNALS {
            Pending: Thread, Load("pending.signal.sig[0]");
            Blocked: Thread, Load("blocked.sig[0]");
            SharedPending: Process, Load("signal->shared_pending.signal.sig[0]");
            Handlers: Process, SignalHandlers;
        } => {
            task.signals.pending = raw.get(Pending);
            task.signals.shared_pending = raw.get(SharedPending);
            task.signals.blocked = raw.get(Blocked);
            let [caught, odd] = raw.layout.pair(raw.process, Handlers);
            (task.signals.caught, task.signals.ignored) = (caught, odd & !caught);
        }

        IO {
            ReadChars: Thread, Load("ioac.rchar");
            WrittenChars: Thread, Load("ioac.wchar");
            ReadCalls: Thread, Load("ioac.syscr");
            WriteCalls: Thread, Load("ioac.syscw");
            ReadBytes: Thread, Load("ioac.read_bytes");
            WrittenBytes: Thread, Load("ioac.write_bytes");
            CancelledBytes: Thread, Load("ioac.cancelled_write_bytes");
            TotalReadChars: Process, Load("signal->ioac.rchar");
            TotalWrittenChars: Process, Load("signal->ioac.wchar");
            TotalReadCalls: Process, Load("signal->ioac.syscr");
            TotalWriteCalls: Process, Load("signal->ioac.syscw");
            TotalReadBytes: Process, Load("signal->ioac.read_bytes");
            TotalWrittenBytes: Process, Load("signal->ioac.write_bytes");
            TotalCancelledBytes: Process, Load("signal->ioac.cancelled_write_bytes");
        } => {
            let is_process = task.subject == Subject::Process;
            let count = |own, others| if is_process { raw.sum(own, others) } else { raw.get(own) };
            task.io.read_chars = count(ReadChars, TotalReadChars);
            task.io.written_chars = count(WrittenChars, TotalWrittenChars);
            task.io.read_calls = count(ReadCalls, TotalReadCalls);
            task.io.write_calls = count(WriteCalls, TotalWriteCalls);
            task.io.read_bytes = count(ReadBytes, TotalReadBytes);
            task.io.written_bytes = count(WrittenBytes, TotalWrittenBytes);
            task.io.cancelled_bytes = count(CancelledBytes, TotalCancelledBytes);
        }

        RUN_DELAY {
            RunDelay: Thread, Load("sched_info.run_delay");
        } => {
            task.run_delay_ns = raw.get(RunDelay);
        }

        // A `kernel_cap_t` is two 32-bit words before Linux 6.3.
        CAPABILITIES {
            Inheritable: Thread, Read("real_cred->cap_inheritable");
            Permitted: Thread, Read("real_cred->cap_permitted");
            Effective: Thread, Read("real_cred->cap_effective");
            Bounding: Thread, Read("real_cred->cap_bset");
            Ambient: Thread, Read("real_cred->cap_ambient");
        } => {
            task.capabilities.inheritable = raw.get(Inheritable);
            task.capabilities.permitted = raw.get(Permitted);
            task.capabilities.effective = raw.get(Effective);
            task.capabilities.bounding = raw.get(Bounding);
            task.capabilities.ambient = raw.get(Ambient);
        }

        SYSTEM_CALL {
            SystemCallNumber: Thread, Register("orig_ax");
        } => {
            task.system_call = (raw.get(SystemCallNumber) as i32).try_into().ok();
        }

        // As `syscall_get_arguments`: a 32-bit call has its first argument in another register.
        SYSTEM_CALL_ARGUMENT uses [SystemCallNumber] {
            Argument: Thread, Register("di");
            CompatArgument: Thread, Register("bx");
            ThreadStatus: Thread, Load("thread_info.status");
        } => {
            task.system_call_argument = match raw.get(SystemCallNumber) as i32 {
                ..0 => 0,
                _ if raw.get(ThreadStatus) & TS_COMPAT != 0 => raw.get(CompatArgument),
                _ => raw.get(Argument),
            };
        }

        LATER_ARGUMENTS uses [SystemCallNumber, ThreadStatus] {
            RegisterSi: Thread, Register("si");
            RegisterDx: Thread, Register("dx");
            RegisterR10: Thread, Register("r10");
            RegisterCx: Thread, Register("cx");
        } => {
            if raw.get(SystemCallNumber) as i32 >= 0 {
                let later = &mut task.later_arguments;
                [later.second, later.third, later.fourth] = match raw.get(ThreadStatus) & TS_COMPAT {
                    0 => [RegisterSi, RegisterDx, RegisterR10],
                    _ => [RegisterCx, RegisterDx, RegisterSi],
                }
                .map(|register| raw.get(register));
            }
        }
    }

    keys {
        WCHAN {
            WaitAddress: Thread, WaitChannel;
        } => Some([raw.get(WaitAddress), 0]);

        // In a hierarchy of version 1, an exiting task is shown in the root cgroup.
        CGROUP uses [Flags] {
            CssSet: Thread, Load("cgroups");
        } => Some([raw.get(CssSet), raw.get(Flags) & PF_EXITING]);

        GROUPS {
            GroupInfo: Thread, Load("real_cred->group_info");
        } => Some([raw.get(GroupInfo), 0]);

        LABEL {
            Credentials: Thread, Load("real_cred");
        } => Some([raw.get(Credentials), 0]);

        EXE {
            ExeMount: Memory, Load("mm->exe_file->f_path.mnt");
            ExeEntry: Memory, Load("mm->exe_file->f_path.dentry");
        } => Some([raw.get(ExeMount), raw.get(ExeEntry)]).filter(|&key| key != [0, 0]);
    }

    // Values that belong to no field: the address of the `task_struct`, which is that of its first
    // member; a thread's node in its process's list of threads; the previous node; and whether it is still
    // on a run queue or a CPU, as it can be for a moment after it has gone to sleep.
    _ {
        TaskAddress: Thread, Address("thread_info");
        ThreadNode: Thread, Address("thread_node");
        PreviousThreadNode: Thread, Load("thread_node.prev");
        OnRunQueue: Thread, Load("on_rq");
        OnCpu: Thread, Load("on_cpu|on_rq");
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

    #[test]
    fn the_fields_that_need_cpu_offsets_are_those_that_use_a_sum() {
        let is_sum = |&value: &Value| matches!(SOURCES[value as usize].how, How::RssSum(_));
        let using_sums = INPUTS
            .iter()
            .filter(|(_, values)| values.iter().any(is_sum));
        assert_eq!(
            using_sums.map(|(field, _)| *field).collect::<Fields>(),
            FROM_RSS_COUNTERS
        );
    }
}
