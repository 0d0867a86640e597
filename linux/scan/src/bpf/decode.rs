//! From raw values to what `/proc` would print.

use throng_procfs::{CpuTime, Device, Fields, Pid, State, Subject, Task, Ticks};

use super::row::{Layout, NAME_BYTES, Value, Value::*};

const NANOSECONDS_PER_TICK: u64 = 1_000_000_000 / Ticks::PER_SECOND;

/// What the kernel adds to a priority and to a nice value to make them one scale.
const PRIORITY_BIAS: i32 = 100;
const NICE_BIAS: i32 = 120;

impl Layout {
    /// A value, or 0 if the rows do not hold it.
    #[inline(always)]
    pub(super) fn get(&self, row: &[u8], value: Value) -> u64 {
        let slot = self.slots[value as usize];
        let bytes = &row[usize::from(slot.offset)..];
        match slot.bytes {
            8 => bytes
                .first_chunk()
                .map_or(0, |bytes| u64::from_ne_bytes(*bytes)),
            4 => bytes
                .first_chunk()
                .map_or(0, |bytes| u32::from_ne_bytes(*bytes).into()),
            _ => 0,
        }
    }

    /// Adds to a 64-bit value, if the rows hold it.
    pub(super) fn add(&self, row: &mut [u8], value: Value, amount: u64) {
        let slot = self.slots[value as usize];
        if slot.bytes == 8 {
            let sum = self.get(row, value).wrapping_add(amount);
            row[usize::from(slot.offset)..][..8].copy_from_slice(&sum.to_ne_bytes());
        }
    }

    pub(super) fn name<'a>(&self, row: &'a [u8]) -> &'a [u8] {
        const ONES: u128 = u128::MAX / 0xff;
        let name = &row[usize::from(self.slots[Comm as usize].offset)..];
        let bytes = name
            .first_chunk()
            .map_or(0, |bytes| u128::from_le_bytes(*bytes));
        // The lowest bit set here is in the first zero byte.
        let zeros = bytes.wrapping_sub(ONES) & !bytes & (ONES << 7);
        &name[..(zeros.trailing_zeros() as usize / 8).min(NAME_BYTES - 1)]
    }

    /// Fills `task`, whose subject is set, from its thread's row and its process's.
    #[inline]
    pub(crate) fn decode<'a>(&self, thread: &'a [u8], process: &[u8], task: &mut Task<'a>) {
        let own = |value| self.get(thread, value);
        let shared = |value| self.get(process, value);
        let has = |fields| self.fields.intersects(fields);
        let total = |value, others| own(value).wrapping_add(shared(others));
        let is_process = task.subject == Subject::Process;
        task.fields = self.fields;

        if has(Fields::NAME) {
            task.name = self.name(thread);
        }
        if has(Fields::STATE) {
            task.state = state(own(RunState) as u32, own(ExitState) as u32);
        }
        if has(Fields::PARENT) {
            task.parent = Pid(shared(Parent) as u32);
        }
        if has(Fields::SESSION) {
            task.process_group = Pid(shared(Group) as u32);
            task.session = Pid(shared(Session) as u32);
        }
        if has(Fields::TERMINAL) && shared(TerminalMajor) != 0 {
            let minor = shared(TerminalFirstMinor) + shared(TerminalIndex);
            task.terminal = Device::new(shared(TerminalMajor) as u32, minor as u32);
            task.foreground_group = Some(Pid(shared(ForegroundGroup) as u32));
        }
        if has(Fields::FLAGS) {
            task.flags = own(Flags) as u32;
        }
        if has(Fields::FAULTS) {
            (task.faults.minor, task.faults.major) = if is_process {
                (
                    total(MinorFaults, TotalMinorFaults),
                    total(MajorFaults, TotalMajorFaults),
                )
            } else {
                (own(MinorFaults), own(MajorFaults))
            };
            task.child_faults.minor = shared(ChildMinorFaults);
            task.child_faults.major = shared(ChildMajorFaults);
        }
        if has(Fields::CPU_TIME) {
            task.cpu = cpu_time(if is_process {
                let sampled = [
                    total(UserTime, TotalUserTime),
                    total(SystemTime, TotalSystemTime),
                ];
                let shown = [shared(ShownTotalUserTime), shared(ShownTotalSystemTime)];
                split(total(Runtime, TotalRuntime), sampled, shown)
            } else {
                let shown = [own(ShownUserTime), own(ShownSystemTime)];
                split(own(Runtime), [own(UserTime), own(SystemTime)], shown)
            });
        }
        if has(Fields::CHILD_CPU_TIME) {
            task.child_cpu = cpu_time([shared(ChildUserTime), shared(ChildSystemTime)]);
        }
        if has(Fields::SCHEDULING) {
            task.scheduling.policy = own(Policy) as u32;
            task.scheduling.priority = (own(Priority) as i32).wrapping_sub(PRIORITY_BIAS);
            task.scheduling.nice = (own(StaticPriority) as i32).wrapping_sub(NICE_BIAS);
            task.scheduling.realtime_priority = own(RealtimePriority) as u32;
        }
        if has(Fields::PROCESSOR) {
            task.processor = own(Processor) as u32;
        }
        if has(Fields::THREAD_COUNT) {
            task.threads = shared(Threads) as u32;
        }
        if has(Fields::START_TIME) {
            let nanoseconds = own(Started).wrapping_add(self.boot_offset_ns);
            task.started = Ticks(nanoseconds / NANOSECONDS_PER_TICK);
        }
        if has(Fields::EFFECTIVE_USER | Fields::CREDENTIALS) {
            task.user.effective = own(EffectiveUser) as u32;
        }
        if has(Fields::CREDENTIALS) {
            task.user.real = own(RealUser) as u32;
            task.user.saved = own(SavedUser) as u32;
            task.user.filesystem = own(FilesystemUser) as u32;
            task.group.real = own(RealGroup) as u32;
            task.group.effective = own(EffectiveGroup) as u32;
            task.group.saved = own(SavedGroup) as u32;
            task.group.filesystem = own(FilesystemGroup) as u32;
        }
        if has(Fields::RESIDENT_LIMIT) {
            task.memory.resident_limit_bytes = shared(ResidentLimit);
        }
        if has(Fields::TASK_LIMIT) {
            task.task_limit = shared(TaskLimit);
        }
        if own(ExitState) == 0 {
            // A count can be negative for a moment, while its parts are in transit.
            let kib = |value| {
                let pages = shared(value).cast_signed().max(0).cast_unsigned();
                pages.saturating_mul(self.page_kib)
            };
            task.memory.virtual_kib = kib(VirtualPages);
            task.memory.locked_kib = kib(LockedPages);
            let shared_kib = kib(FilePages).saturating_add(kib(ShmemPages));
            if has(Fields::MAPPINGS) {
                task.memory.mappings = shared(Mappings) as u32;
            }
            if has(Fields::SHARED) {
                task.memory.shared_kib = shared_kib;
            }
            if has(Fields::RESIDENT) {
                task.memory.resident_kib = shared_kib.saturating_add(kib(AnonymousPages));
            }
        }
    }
}

fn state(run_state: u32, exit_state: u32) -> State {
    /// Uninterruptible, but not counted as load.
    const IDLE: u32 = 0x402;
    /// Waiting for a real-time lock, or frozen.
    const HELD: u32 = 0x1000 | 0x8000;
    /// The states of the seven low bits, of which the highest set counts.
    const BY_BIT: &[u8; 8] = b"RSDTtXZP";

    if run_state & HELD != 0 {
        State::UNINTERRUPTIBLE
    } else if run_state & IDLE == IDLE {
        State::IDLE
    } else {
        let bits = (run_state | exit_state) & 0x7f;
        State(BY_BIT[(u32::BITS - bits.leading_zeros()) as usize])
    }
}

/// Divides the scheduler's exact `runtime` into user and system time, in the proportion that
/// timer ticks `sampled`, without letting either fall below what `/proc` has already `shown`.
fn split(runtime: u64, sampled: [u64; 2], shown: [u64; 2]) -> [u64; 2] {
    let [shown_user, shown_system] = shown;
    if shown_user.saturating_add(shown_system) >= runtime {
        return shown;
    }
    let share = match sampled.map(u128::from) {
        [_, 0] => 0,
        [user, system] => (u128::from(runtime) * system / (user + system)) as u64,
    };
    let system = share.clamp(shown_system, runtime - shown_user);
    [runtime - system, system]
}

fn cpu_time(nanoseconds: [u64; 2]) -> CpuTime {
    let mut time = CpuTime::default();
    [time.user, time.system] = nanoseconds.map(|time| Ticks(time / NANOSECONDS_PER_TICK));
    time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtime_is_split_as_sampled_and_never_goes_back() {
        assert_eq!(split(100, [30, 10], [0, 0]), [75, 25]);
        assert_eq!(split(100, [0, 0], [0, 0]), [100, 0]);
        assert_eq!(split(100, [0, 4], [0, 0]), [0, 100]);
        assert_eq!(split(100, [30, 10], [0, 40]), [60, 40]);
        assert_eq!(split(100, [30, 10], [90, 0]), [90, 10]);
        assert_eq!(split(100, [30, 10], [70, 35]), [70, 35]);
    }

    #[test]
    fn states_have_the_letters_of_proc() {
        let (killable, freezable) = (0x100, 0x2000);
        assert_eq!(state(0, 0), State::RUNNING);
        assert_eq!(state(1 | freezable, 0), State::SLEEPING);
        assert_eq!(state(2 | killable, 0), State::UNINTERRUPTIBLE);
        assert_eq!(state(4 | killable, 0), State::STOPPED);
        assert_eq!(state(0x402 | freezable, 0), State::IDLE);
        assert_eq!(state(0x80, 0x20), State::ZOMBIE);
        assert_eq!(state(0x8000, 0), State::UNINTERRUPTIBLE);
    }
}
