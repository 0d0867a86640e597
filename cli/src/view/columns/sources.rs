//! How columns compute their values from a task.

use throng_analysis::cgroup::{container, lxc};
use throng_scan::{DataSource, Fields as F, State, Subject, Task, Ticks};

use super::systemd::Place;
use super::value::{Command, DurationStyle, TerminalStyle, TimestampStyle, Value, Value::*};
use super::{Context, Source, cgroup};
use crate::view::accounts::AccountKind::{self, Group, User};
use crate::view::procps;
use crate::view::signal::Signal;
use crate::view::text::{ShortStr, parse_numbers};

/// Defines a static [`Source`] for each entry. An entry is the source's name, the fields that it
/// needs in brackets, and a closure that takes the task (`t`) and the [`Context`] (`c`).
macro_rules! sources {
    ($($name:ident [$($field:ident)*] |$task:pat_param, $context:pat_param| $value:expr;)*) => {$(
        pub static $name: Source = Source {
            fields: F::empty()$(.union(F::$field))*,
            read: |$task, $context| $value,
        };
    )*};
}

sources! {
    NOTHING [] |_, _| Absent;

    PID [] |t, _| number(t.pid.0);
    TID [] |t, _| number(t.tid.0);
    INNER_PID [INNER_IDS] |t, _| positive(t.inner_pid.0.into());
    INNER_TID [INNER_IDS] |t, _| positive(t.inner_tid.0.into());
    PARENT [PARENT] |t, _| number(t.parent.0);
    PROCESS_GROUP [SESSION] |t, _| number(t.process_group.0);
    SESSION [SESSION] |t, _| number(t.session.0);
    FOREGROUND [TERMINAL] |t, _| t.foreground_group.map_or(Number(-1), |pid| number(pid.0));
    TERMINAL [TERMINAL] |t, _| Terminal(t.terminal, TerminalStyle::Full);
    SHORT_TERMINAL [TERMINAL] |t, _| Terminal(t.terminal, TerminalStyle::Short);
    THREADS [THREAD_COUNT] |t, _| number(t.threads);

    // The fields that `ARGUMENTS` and `NAME` need depend on `Modifiers`, the options of `ps` that
    // change what a column shows: see `Source::needs`.
    ARGUMENTS [] |_, c| {
        Value::Command(if c.modifiers.name_for_arguments { Command::Name } else { Command::Arguments })
    };
    NAME [] |_, c| {
        Value::Command(if c.modifiers.arguments_for_name { Command::Arguments } else { Command::Name })
    };
    // The next two ignore the modifiers. They also serve as sort keys, and in that role
    // `SHORT_NAME` is not truncated.
    SHORT_NAME [NAME] |_, _| Value::Command(Command::ShortName);
    BARE_ARGUMENTS [NAME STATE CMDLINE] |_, _| Value::Command(Command::Arguments);
    EXE [EXE] |t, _| text(t.exe);
    ENVIRONMENT [ENVIRON] |t, _| if t.environ.is_empty() { Absent } else { Environment(t.environ) };

    STATE [STATE] |t, _| Value::Short(ShortStr::new(&[t.state.0]));
    STATE_WITH_FLAGS [STATE SCHEDULING LOCKED SESSION THREAD_COUNT TERMINAL] |t, _| state_with_flags(t);
    // `PF_FORKNOEXEC` shows as 1, and `PF_SUPERPRIV` as 4.
    FLAGS [FLAGS] |t, _| number((t.flags >> 6) & 7);
    ALL_FLAGS [FLAGS] |t, _| number(t.flags);
    // As procps does, drop a leading dot and leading underscores from the symbol.
    WCHAN [WCHAN] |t, _| {
        let name = t.wchan.strip_prefix(b".").unwrap_or(t.wchan);
        text(&name[name.iter().take_while(|&&byte| byte == b'_').count()..])
    };

    REAL_UID [CREDENTIALS] |t, _| Id(t.user.real);
    EFFECTIVE_UID [EFFECTIVE_USER] |t, _| Id(t.user.effective);
    SAVED_UID [CREDENTIALS] |t, _| Id(t.user.saved);
    FILESYSTEM_UID [CREDENTIALS] |t, _| Id(t.user.filesystem);
    REAL_GID [CREDENTIALS] |t, _| Id(t.group.real);
    EFFECTIVE_GID [CREDENTIALS] |t, _| Id(t.group.effective);
    SAVED_GID [CREDENTIALS] |t, _| Id(t.group.saved);
    FILESYSTEM_GID [CREDENTIALS] |t, _| Id(t.group.filesystem);
    REAL_USER [CREDENTIALS] |t, c| account(User, t.user.real, c);
    EFFECTIVE_USER [EFFECTIVE_USER] |t, c| account(User, t.user.effective, c);
    SAVED_USER [CREDENTIALS] |t, c| account(User, t.user.saved, c);
    FILESYSTEM_USER [CREDENTIALS] |t, c| account(User, t.user.filesystem, c);
    REAL_GROUP [CREDENTIALS] |t, c| account(Group, t.group.real, c);
    EFFECTIVE_GROUP [CREDENTIALS] |t, c| account(Group, t.group.effective, c);
    SAVED_GROUP [CREDENTIALS] |t, c| account(Group, t.group.saved, c);
    FILESYSTEM_GROUP [CREDENTIALS] |t, c| account(Group, t.group.filesystem, c);
    GROUP_IDS [GROUPS] |t, _| Derived(t.groups, |groups, out| {
        out.extend(groups.iter().map(|&byte| if byte == b' ' { b',' } else { byte }));
    });
    GROUP_NAMES [GROUPS] |t, _| if t.groups.is_empty() { Absent } else { GroupNames(t.groups) };
    LOGIN_UID [LOGIN_USER] |t, _| t.login_user.map_or(Absent, Id);
    PERMITTED [CAPABILITIES] |t, _| permitted(t).map_or(Absent, Address);
    PERMITTED_NAMES [CAPABILITIES] |t, _| permitted(t).map_or(Absent, Capabilities);
    LABEL [LABEL] |t, _| Label(t.label);

    CPU_TIME [CPU_TIME] |t, _| Duration(seconds(t.cpu.total().0), DurationStyle::Hours);
    CPU_SECONDS [CPU_TIME] |t, _| number(seconds(t.cpu.total().0));
    CPU_TICKS [CPU_TIME] |t, _| number(t.cpu.total().0);
    USER_TICKS [CPU_TIME] |t, _| number(t.cpu.user.0);
    CHILD_USER_TICKS [CHILD_CPU_TIME] |t, _| number(t.child_cpu.user.0);
    SYSTEM_TICKS [CPU_TIME] |t, _| number(t.cpu.system.0);
    CHILD_SYSTEM_TICKS [CHILD_CPU_TIME] |t, _| number(t.child_cpu.system.0);
    CPU_MINUTES [CPU_TIME] |t, c| Duration(seconds(cpu_ticks(t, c)), DurationStyle::Minutes);
    // The next six are CPU time as a share of the task's age. They differ in unit, in their upper
    // bound, and in whether reaped children count.
    CPU_PERCENT [CPU_TIME START_TIME] |t, c| number((cpu_per_mille(t, c) / 10).min(99));
    CPU_PER_MILLE [CPU_TIME START_TIME] |t, c| number(cpu_per_mille(t, c).min(999));
    CPU_TENTHS [CPU_TIME START_TIME] |t, c| Tenths(cpu_per_mille(t, c));
    CPU_SHARE [CPU_TIME START_TIME] |t, c| FinePercent(percent(t.cpu.total().0, c.age(t)));
    CPU_DECIMAL [CPU_TIME START_TIME] |t, c| FinePercent(percent(t.cpu.total().0, c.age(t)).min(99.999));
    CUMULATIVE_CPU_DECIMAL [CPU_TIME CHILD_CPU_TIME START_TIME] |t, c| {
        FinePercent(percent(cumulative_ticks(t), c.age(t)).min(999.999))
    };
    AGE [START_TIME] |t, c| Duration(seconds(c.age(t)), DurationStyle::Shortest);
    AGE_SECONDS [START_TIME] |t, c| number(seconds(c.age(t)));
    AGE_TICKS [START_TIME] |t, c| number(c.age(t));
    // The start time relative to the scan, which is never positive. It is a sort key, and no column
    // shows it.
    START_TICKS [START_TIME] |t, c| Number((c.since_start(t) as i64).saturating_neg());
    START_FULL [START_TIME] |t, c| Timestamp(c.started(t), TimestampStyle::Full);
    START_SECONDS [START_TIME] |t, c| Timestamp(c.started(t), TimestampStyle::Seconds);
    START_MINUTES [START_TIME] |t, c| Timestamp(c.started(t), TimestampStyle::Minutes);
    START_COARSE [START_TIME] |t, c| Timestamp(c.started(t), TimestampStyle::Coarse);

    // These are meant for `--exited`.
    ENDED [] |t, c| c.exit(t).map_or(Absent, |exit| Timestamp(exit.ended.as_secs() as i64, TimestampStyle::Seconds));
    ENDED_FULL [] |t, c| c.exit(t).map_or(Absent, |exit| Timestamp(exit.ended.as_secs() as i64, TimestampStyle::Full));
    ENDED_ORDER [] |t, c| c.exit(t).map_or(Absent, |exit| microseconds(exit.ended));
    LIFETIME [START_TIME] |t, c| c.exit(t).map_or(of_ticks(c.age(t)), |exit| microseconds(exit.lifetime));
    RUNTIME [CPU_TIME] |t, c| c.exit(t).map_or(of_ticks(t.cpu.total().0), |exit| microseconds(exit.cpu));
    EXIT [] |t, c| c.exit(t).and_then(|exit| exit.status).map_or(Absent, exit_status);
    EXIT_ORDER [] |t, c| c.exit(t).and_then(|exit| exit.status).map_or(Absent, |status| Number((status as u16).swap_bytes().into()));

    POLICY [SCHEDULING] |t, _| number(t.scheduling.policy);
    // procps's abbreviations, indexed by the `SCHED_*` number.
    POLICY_NAME [SCHEDULING] |t, _| {
        let names = ["TS", "FF", "RR", "B", "ISO", "IDL", "DLN", "#7", "#8", "#9"];
        Value::Short(ShortStr::new(names.get(t.scheduling.policy as usize).unwrap_or(&"?").as_bytes()))
    };
    POLICY_ORDER [SCHEDULING] |t, c| match procps::POLICY_SORTS_BY_NAME.get() {
        true => (POLICY_NAME.read)(t, c),
        false => (POLICY.read)(t, c),
    };
    // The nice value applies only to `SCHED_OTHER` and `SCHED_BATCH`.
    NICE [SCHEDULING] |t, _| match t.scheduling.policy {
        0 | 3 => Number(t.scheduling.nice.into()),
        _ => Absent,
    };
    RAW_NICE [SCHEDULING] |t, _| Number(t.scheduling.nice.into());
    REALTIME_PRIORITY [SCHEDULING] |t, _| match t.scheduling.policy {
        0 => Absent,
        _ => number(t.scheduling.realtime_priority),
    };
    RAW_REALTIME_PRIORITY [SCHEDULING] |t, _| number(t.scheduling.realtime_priority);
    // These are all the `priority` field of `/proc/PID/stat`, on the scales of different Unixes.
    // `FROM_N` means that the field's 0, which is nice -20, is shown as N. `HIGH_IS_URGENT` and
    // `API` reverse the scale. `API` shows a real-time task's `sched_priority`, as
    // sched_setscheduler(2) takes it.
    PRIORITY [SCHEDULING] |t, _| Number(priority(t));
    PRIORITY_HIGH_IS_URGENT [SCHEDULING] |t, _| Number(39 - priority(t));
    PRIORITY_API [SCHEDULING] |t, _| Number(-1 - priority(t));
    PRIORITY_FROM_MINUS_20 [SCHEDULING] |t, _| Number(priority(t) - 20);
    PRIORITY_FROM_1 [SCHEDULING] |t, _| Number(priority(t) + 1);
    PRIORITY_FROM_60 [SCHEDULING] |t, _| Number(priority(t) + 60);
    PRIORITY_FROM_100 [SCHEDULING] |t, _| Number(priority(t) + 100);
    PROCESSOR [PROCESSOR] |t, _| number(t.processor);
    PROCESSOR_IF_RUNNING [PROCESSOR STATE] |t, _| match t.state {
        State::RUNNING => number(t.processor),
        _ => Value::Short(ShortStr::new(b"*")),
    };
    NUMA_NODE [PROCESSOR] |t, c| c.numa_node(t.processor).map_or(Number(-1), number);
    AUTOGROUP [AUTOGROUP] |t, _| t.autogroup.map_or(Number(-1), number);
    AUTOGROUP_NICE [AUTOGROUP] |t, _| Number(t.autogroup_nice.into());

    VIRTUAL_KIB [VIRTUAL_SIZE] |t, _| number(t.memory.virtual_kib);
    VIRTUAL_BYTES [VIRTUAL_SIZE] |t, _| number(t.memory.virtual_kib.saturating_mul(1024));
    VIRTUAL_PAGES [VIRTUAL_SIZE] |t, c| number(t.memory.virtual_kib / u64::from(c.origin.page_bytes() / 1024));
    RESIDENT [RESIDENT] |t, _| number(t.memory.resident_kib);
    RESIDENT_TENTHS [RESIDENT] |t, c| match c.host.memory_kib {
        Some(total @ 1..) => Tenths((t.memory.resident_kib.saturating_mul(1000) / total).min(999)),
        _ => Absent,
    };
    RESIDENT_LIMIT [RESIDENT_LIMIT] |t, _| match t.memory.resident_limit_bytes {
        u64::MAX => Unlimited,
        bytes => number(bytes / 1024),
    };
    SHARED [SHARED] |t, _| number(t.memory.shared_kib);
    // The proportional set size (PSS), and then the unique set size (USS).
    PROPORTIONAL [PROPORTIONAL] |t, _| number(t.memory.proportional_kib);
    UNIQUE [PROPORTIONAL] |t, _| number(t.memory.unique_kib);
    PRIVATE_HUGETLB [HUGETLB] |t, _| number(t.memory.private_hugetlb_kib);
    SHARED_HUGETLB [HUGETLB] |t, _| number(t.memory.shared_hugetlb_kib);
    SWAPPED [SEGMENTS] |t, _| number(t.memory.swapped_kib);
    DATA_AND_STACK [SEGMENTS] |t, _| number(t.memory.data_kib.saturating_add(t.memory.stack_kib));
    CODE [VIRTUAL_SIZE ADDRESSES] |t, _| number(code_bytes(t) / 1024);
    DATA_SIZE [VIRTUAL_SIZE ADDRESSES] |t, _| {
        number(t.memory.virtual_kib.saturating_mul(1024).saturating_sub(code_bytes(t)) / 1024)
    };
    STACK_START [ADDRESSES] |t, _| Address(t.addresses.stack_start);
    STACK_POINTER [ADDRESSES] |t, _| Address(t.addresses.stack_pointer);
    INSTRUCTION_POINTER [ADDRESSES] |t, _| Address(t.addresses.instruction_pointer);
    MINOR_FAULTS [FAULTS] |t, c| number(with_children(t.faults.minor, t.child_faults.minor, c));
    MAJOR_FAULTS [FAULTS] |t, c| number(with_children(t.faults.major, t.child_faults.major, c));
    OWN_MINOR_FAULTS [FAULTS] |t, _| number(t.faults.minor);
    OWN_MAJOR_FAULTS [FAULTS] |t, _| number(t.faults.major);
    CUMULATIVE_MINOR_FAULTS [FAULTS] |t, _| number(t.faults.minor.saturating_add(t.child_faults.minor));
    CUMULATIVE_MAJOR_FAULTS [FAULTS] |t, _| number(t.faults.major.saturating_add(t.child_faults.major));
    OOM_SCORE [OOM] |t, _| Number(t.oom_score.into());
    OOM_ADJUST [OOM] |t, _| Number(t.oom_score_adjust.into());

    // A process shows the signals pending for its whole thread group, and a thread only its own.
    PENDING [SIGNALS] |t, _| Signals(match t.subject {
        Subject::Process => t.signals.shared_pending,
        Subject::Thread => t.signals.pending,
    });
    THREAD_PENDING [SIGNALS] |t, _| Signals(t.signals.pending);
    BLOCKED [SIGNALS] |t, _| Signals(t.signals.blocked);
    IGNORED [SIGNALS] |t, _| Signals(t.signals.ignored);
    CAUGHT [SIGNALS] |t, _| Signals(t.signals.caught);

    DESCRIPTORS [DESCRIPTORS] |t, _| number(t.descriptors);
    READ_CHARS [IO] |t, _| number(t.io.read_chars);
    WRITTEN_CHARS [IO] |t, _| number(t.io.written_chars);
    READ_CALLS [IO] |t, _| number(t.io.read_calls);
    WRITE_CALLS [IO] |t, _| number(t.io.write_calls);
    READ_BYTES [IO] |t, _| number(t.io.read_bytes);
    WRITTEN_BYTES [IO] |t, _| number(t.io.written_bytes);
    CANCELLED_BYTES [IO] |t, _| number(t.io.cancelled_bytes);

    CGROUPS [CGROUP] |t, _| Derived(t.cgroup, cgroup::summary);
    NAMED_CGROUPS [CGROUP] |t, _| Derived(t.cgroup, cgroup::named_summary);
    LXC [CGROUP] |t, _| lxc(t.cgroup).map_or(Absent, Label);
    CONTAINER [CGROUP] |t, _| container(t.cgroup).map_or(Absent, Container);
    DOCKER [CGROUP] |t, _| cgroup::docker(t.cgroup).map_or(Absent, Container);
    POD [CGROUP] |t, _| Derived(t.cgroup, cgroup::pod);
    CGROUP_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.cgroup);
    IPC_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.ipc);
    MOUNT_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.mount);
    NETWORK_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.network);
    PID_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.pid);
    TIME_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.time);
    USER_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.user);
    UTS_NAMESPACE [NAMESPACES] |t, _| positive(t.namespaces.uts);

    // procps does not truncate these, so they are labels and not text.
    UNIT [CGROUP] |t, c| c.systemd_place(t).and_then(Place::unit).map_or(Absent, Label);
    USER_UNIT [CGROUP] |t, c| c.systemd_place(t).and_then(Place::user_unit).map_or(Absent, Label);
    SLICE [CGROUP] |t, c| c.systemd_place(t).map(Place::slice).map_or(Absent, Label);
    LOGIN_SESSION [CGROUP] |t, c| c.systemd_place(t).and_then(Place::session).map_or(Absent, Label);
    MACHINE [CGROUP] |t, c| c.systemd_place(t).and_then(Place::unit).map_or(Absent, Machine);
    SEAT [CGROUP] |t, c| c.systemd_place(t).and_then(Place::session).map_or(Absent, Seat);
    OWNER [CGROUP] |t, c| {
        let digits = c.systemd_place(t).and_then(Place::owner);
        digits.and_then(|digits| parse_numbers(digits).next()).map_or(Absent, Id)
    };
    // procps sorts owners as text, so 1000 comes before 999.
    OWNER_TEXT [CGROUP] |t, c| c.systemd_place(t).and_then(Place::owner).map_or(Absent, Label);

    // The values that `top` shows differently from `ps`.
    TOP_CPU [] |_, _| IntervalCpu;
    TOP_TIME [CPU_TIME] |t, _| Value::Ticks(t.cpu.total().0.min(i64::MAX as u64));
    TOP_TIME_WITH_CHILDREN [CPU_TIME CHILD_CPU_TIME] |t, _| Value::Ticks(cumulative_ticks(t).min(i64::MAX as u64));
    TOP_COMMAND [NAME] |_, _| Value::Command(Command::Name);
    TOP_PRIORITY [SCHEDULING] |t, _| match priority(t) {
        ..-99 => Value::Short(ShortStr::new(b"rt")),
        priority => Number(priority),
    };
    TOP_VIRTUAL [VIRTUAL_SIZE] |t, _| Kib(t.memory.virtual_kib);
    TOP_RESIDENT [RESIDENT] |t, _| Kib(t.memory.resident_kib);
    TOP_SHARED [SHARED] |t, _| Kib(t.memory.shared_kib);
    TOP_SWAPPED [SEGMENTS] |t, _| Kib(t.memory.swapped_kib);
    // The pages that the text spans, as in `statm`. `VmExe` is less if some of them have been
    // unmapped, but is known even where the addresses are hidden.
    TOP_CODE [SEGMENTS ADDRESSES] |t, c| {
        let (page, at) = (u64::from(c.origin.page_bytes()), t.addresses);
        let pages = at.code_end.div_ceil(page).saturating_sub(at.code_start / page);
        Kib(t.memory.text_kib.max(pages * (page / 1024)))
    };
    TOP_DATA [SEGMENTS] |t, _| Kib(t.memory.data_kib.saturating_add(t.memory.stack_kib));
    TOP_PROPORTIONAL [PROPORTIONAL] |t, _| Kib(t.memory.proportional_kib);
    TOP_UNIQUE [PROPORTIONAL] |t, _| Kib(t.memory.unique_kib);
    TOP_USED [RESIDENT SEGMENTS] |t, _| Kib(t.memory.resident_kib.saturating_add(t.memory.swapped_kib));
    TOP_LOCKED [LOCKED] |t, _| Kib(t.memory.locked_kib);
    TOP_RESIDENT_ANON [RESIDENT SHARED] |t, _| Kib(t.memory.resident_kib.saturating_sub(t.memory.shared_kib));
    TOP_RESIDENT_FILE [SHARED SHMEM] |t, _| Kib(t.memory.shared_kib.saturating_sub(t.memory.shmem_kib));
    TOP_RESIDENT_SHMEM [SHMEM] |t, _| Kib(t.memory.shmem_kib);
    TOP_PROPORTIONAL_ANON [PROPORTIONAL_PARTS] |t, _| Kib(t.memory.proportional_anon_kib);
    TOP_PROPORTIONAL_FILE [PROPORTIONAL_PARTS] |t, _| Kib(t.memory.proportional_file_kib);
    TOP_PROPORTIONAL_SHMEM [PROPORTIONAL_PARTS] |t, _| Kib(t.memory.proportional_shmem_kib);
    // Linux has reported 0 since 2.6.
    TOP_DIRTY_PAGES [] |_, _| Number(0);
    TOP_CUMULATIVE_CPU [CPU_TIME CHILD_CPU_TIME START_TIME] |t, c| FinePercent(percent(cumulative_ticks(t), c.age(t)));
    // `top` computes these two from the previous frame.
    TOP_NEW_MAJOR_FAULTS [FAULTS] |_, _| Absent;
    TOP_NEW_MINOR_FAULTS [FAULTS] |_, _| Absent;
    TOP_STARTED [START_TIME] |t, c| Value::Ticks(c.uptime.0.saturating_sub(c.age(t)));
    TOP_ELAPSED [START_TIME] |t, c| Value::Ticks(c.age(t));
    TOP_FLAGS [FLAGS] |t, _| Value::Short(ShortStr::new(format!("{:08x}", t.flags).as_bytes()));
    TOP_MEMORY [RESIDENT] |t, c| Percent(percent(t.memory.resident_kib, c.host.memory_kib.unwrap_or(0)));
    // The sort key of %MEM. It gives the same value as `RESIDENT`, the sort key of RES. But `top`
    // finds the sort column by comparing sources, so with one source for both it would highlight
    // both headers.
    TOP_MEMORY_ORDER [RESIDENT] |t, _| number(t.memory.resident_kib);
}

impl Source {
    /// Whether the value is known to be the same for each thread of a process, so that `ps` need
    /// not format it again for the next thread.
    pub fn is_process_wide(&self) -> bool {
        let wide = F::PARENT | F::SESSION | F::TERMINAL | F::THREAD_COUNT;
        *self == PID || (!self.fields.is_empty() && wide.contains(self.fields))
    }

    /// The fields that a scan must read for this source: its `fields`, and any that `modifiers`
    /// add.
    pub fn needs(&self, modifiers: super::Modifiers) -> F {
        let mut fields = self.fields;
        if modifiers.with_children && fields.contains(F::CPU_TIME) {
            fields |= F::CHILD_CPU_TIME;
        }
        let has_arguments = if *self == ARGUMENTS {
            !modifiers.name_for_arguments
        } else if *self == NAME {
            modifiers.arguments_for_name
        } else {
            return fields;
        };
        fields |= if has_arguments {
            BARE_ARGUMENTS.fields
        } else if modifiers.marks_zombie_name {
            F::NAME | F::STATE
        } else {
            F::NAME
        };
        if modifiers.with_environment {
            fields | F::ENVIRON
        } else {
            fields
        }
    }
}

/// An unsigned number as a value, saturating at `i64::MAX`.
pub(super) fn number<'a>(number: impl Into<u64>) -> Value<'a> {
    Number(i64::try_from(number.into()).unwrap_or(i64::MAX))
}

/// As [`number`], but 0 means unknown and gives `Absent`.
fn positive<'a>(value: u64) -> Value<'a> {
    if value == 0 { Absent } else { number(value) }
}

fn text(bytes: &[u8]) -> Value<'_> {
    if bytes.is_empty() {
        Absent
    } else {
        Text(bytes)
    }
}

/// The permitted capabilities, if they are known.
fn permitted(task: &Task<'_>) -> Option<u64> {
    (task.fields.contains(F::CAPABILITIES)).then_some(task.capabilities.permitted)
}

/// A user or group: by name, or by ID under `ps n`.
fn account<'a>(kind: AccountKind, id: u32, context: &Context) -> Value<'a> {
    if context.modifiers.numeric {
        number(id)
    } else {
        Account(kind, id)
    }
}

fn microseconds<'a>(time: std::time::Duration) -> Value<'a> {
    Microseconds(time.as_micros() as u64)
}

fn of_ticks<'a>(ticks: u64) -> Value<'a> {
    Microseconds(ticks.saturating_mul(1_000_000 / Ticks::PER_SECOND))
}

/// The exit code, or the name of the signal that killed the task.
fn exit_status<'a>(status: i32) -> Value<'a> {
    let text = match libc::WIFSIGNALED(status) {
        true => Signal(libc::WTERMSIG(status))
            .to_string()
            .replace("SIG", "")
            .replace("signal ", "SIG"),
        false => libc::WEXITSTATUS(status).to_string(),
    };
    ShortStr::if_fits(text.as_bytes()).map_or(Absent, Value::Short)
}

fn seconds(ticks: u64) -> u64 {
    ticks / Ticks::PER_SECOND
}

fn priority(task: &Task<'_>) -> i64 {
    task.scheduling.priority.into()
}

/// The task's own count, plus that of its reaped children under `ps S`.
fn with_children(own: u64, children: u64, context: &Context) -> u64 {
    if context.modifiers.with_children {
        own.saturating_add(children)
    } else {
        own
    }
}

/// The CPU time of the task and its reaped children, whatever the modifiers.
fn cumulative_ticks(task: &Task<'_>) -> u64 {
    task.cpu.total().0.saturating_add(task.child_cpu.total().0)
}

/// The task's CPU time, plus that of its reaped children under `ps S`.
fn cpu_ticks(task: &Task<'_>, context: &Context) -> u64 {
    with_children(task.cpu.total().0, task.child_cpu.total().0, context)
}

/// CPU time as thousandths of the task's age, which is what `ps` means by %CPU.
fn cpu_per_mille(task: &Task<'_>, context: &Context) -> u64 {
    match cpu_ticks(task, context) {
        0 => 0,
        ticks => ticks
            .saturating_mul(1000)
            .checked_div(context.age(task))
            .unwrap_or(0),
    }
}

fn percent(part: u64, whole: u64) -> f32 {
    if whole == 0 {
        0.0
    } else {
        part as f32 * 100.0 / whole as f32
    }
}

/// The size of the executable's text segment.
fn code_bytes(task: &Task<'_>) -> u64 {
    task.addresses
        .code_end
        .saturating_sub(task.addresses.code_start)
}

/// The state and the BSD flags after it, such as `Ssl+`.
fn state_with_flags<'a>(task: &Task<'_>) -> Value<'a> {
    let mut word = ShortStr::new(&[task.state.0]);
    for (is_set, flag) in [
        (task.scheduling.nice < 0, b'<'),
        (task.scheduling.nice > 0, b'N'),
        (task.memory.locked_kib > 0, b'L'),
        (task.session == task.pid, b's'),
        (task.threads > 1, b'l'),
        (task.foreground_group == Some(task.process_group), b'+'),
    ] {
        if is_set {
            word = word.append(flag);
        }
    }
    Value::Short(word)
}
