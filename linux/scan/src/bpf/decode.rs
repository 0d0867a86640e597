//! Reading raw values from rows, and the calculations that `/proc` applies to them.

use throng_procfs::{CpuTime, Fields, State, Ticks};

use super::fields::{PF_DUMPCORE, PF_EXITING, PF_POSTCOREDUMP, SOURCES, Value};
use super::row::{Layout, NAME_BYTES, Part};

pub(super) const NANOSECONDS_PER_TICK: u64 = 1_000_000_000 / Ticks::PER_SECOND;

/// The fields that [`Layout::in_doubt`] can return.
pub(super) const SOMETIMES_IN_DOUBT: Fields = Fields::ADDRESSES
    .union(Fields::OOM)
    .union(Fields::DESCRIPTORS);

/// `OOM_SCORE_ADJ_MIN`, which exempts a process from the OOM killer.
const OOM_EXEMPT: i64 = -1000;

impl Layout {
    /// The fields that must be read from `/proc` for the task with this thread's row and this
    /// process's row, because it is in a state that the decoding does not cover.
    pub(super) fn in_doubt(&self, [thread, process]: [&[u8]; 2]) -> Fields {
        use Value::*;
        let raw = Raw {
            layout: self,
            thread,
            process,
        };
        let has_mm = raw.get(VirtualPages) != 0;
        let mut fields = Fields::empty();
        // `stat` shows the registers of a thread that is exiting or dumping core.
        if has_mm && raw.get(Flags) & (PF_EXITING | PF_POSTCOREDUMP | PF_DUMPCORE) != 0 {
            fields |= Fields::ADDRESSES;
        }
        if raw.get(DescriptorSlots) > u64::BITS.into() {
            fields |= Fields::DESCRIPTORS;
        }
        if self.fields.contains(Fields::OOM) {
            // Kernels differ in whether the score counts the per-CPU parts of the resident size.
            let is_borderline =
                raw.oom_score([FileCount, ShmemCount, AnonymousCount, SwappedCount])
                    != raw.oom_score([FilePages, ShmemPages, AnonymousPages, SwappedPages]);
            let may_be_exempt = raw.get(OomVictim) != 0 || raw.get(InVfork) != 0;
            // A leader that has exited has the score of its other threads.
            fields.set(
                Fields::OOM,
                if has_mm {
                    is_borderline || may_be_exempt
                } else {
                    raw.get(Threads) > 1
                },
            );
        }
        fields & self.fields
    }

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

    /// A value of two words.
    pub(super) fn pair(&self, row: &[u8], value: Value) -> [u64; 2] {
        let (words, _) = row[usize::from(self.slots[value as usize].offset)..].as_chunks();
        [words[0], words[1]].map(u64::from_ne_bytes)
    }

    /// Adds to a 64-bit value, if the rows hold it.
    pub(super) fn add(&self, row: &mut [u8], value: Value, amount: u64) {
        let slot = self.slots[value as usize];
        if slot.bytes == 8 {
            let sum = self.get(row, value).wrapping_add(amount);
            row[usize::from(slot.offset)..][..8].copy_from_slice(&sum.to_ne_bytes());
        }
    }

    /// The row's `comm`, up to its NUL.
    pub(super) fn name<'a>(&self, row: &'a [u8]) -> &'a [u8] {
        const ONES: u128 = u128::MAX / 0xff;
        let name = &row[usize::from(self.slots[Value::Comm as usize].offset)..];
        let bytes = name
            .first_chunk()
            .map_or(0, |bytes| u128::from_le_bytes(*bytes));
        // The lowest bit set here is in the first zero byte.
        let zeros = bytes.wrapping_sub(ONES) & !bytes & (ONES << 7);
        &name[..(zeros.trailing_zeros() as usize / 8).min(NAME_BYTES - 1)]
    }
}

/// The raw values of one task: its thread's row, and the row that holds the other [`Part`]s, which
/// is usually its leader's.
pub(super) struct Raw<'l, 't, 'p> {
    pub layout: &'l Layout,
    pub thread: &'t [u8],
    pub process: &'p [u8],
}

impl Raw<'_, '_, '_> {
    /// A value, from whichever row holds it. `value` is a constant at each call, so the choice is
    /// made at compile time.
    #[inline(always)]
    pub fn get(&self, value: Value) -> u64 {
        match SOURCES[value as usize].part {
            Part::Thread => self.layout.get(self.thread, value),
            // An exited leader has no address space, even while its other threads do.
            Part::Memory if self.layout.get(self.thread, Value::ExitState) != 0 => 0,
            Part::Process | Part::Terminal | Part::Memory => self.layout.get(self.process, value),
        }
    }

    /// The leader's own counter plus the total of its process's other threads.
    #[inline(always)]
    pub fn sum(&self, own: Value, others: Value) -> u64 {
        self.get(own).wrapping_add(self.get(others))
    }

    /// A count of pages, in KiB. A per-CPU counter can be negative for a moment; that reads as 0.
    #[inline(always)]
    pub fn kib(&self, pages: Value) -> u64 {
        let pages = self.get(pages).cast_signed().max(0).cast_unsigned();
        pages.saturating_mul(self.layout.page_kib)
    }

    /// As `proc_oom_score`, given the values that count the resident and swapped pages.
    pub fn oom_score(&self, counters: [Value; 4]) -> i32 {
        let adjustment = i64::from(self.get(Value::OomAdjustment) as i16);
        let is_init = self.get(Value::HostPid) == 1;
        if is_init || adjustment == OOM_EXEMPT || self.get(Value::VirtualPages) == 0 {
            return 0;
        }
        let kib = counters.map(|pages| self.kib(pages)).into_iter();
        let kib = kib.fold(self.get(Value::PageTableBytes) / 1024, u64::saturating_add);
        let total = self.layout.total_pages.max(1).cast_signed();
        let pages = (kib / self.layout.page_kib).cast_signed();
        let badness = pages.saturating_add(adjustment * (total / 1000));
        ((badness.saturating_mul(1000) / total)
            .saturating_add(1000)
            .saturating_mul(2)
            / 3) as i32
    }
}

/// The state's letter, as `task_state_index` chooses it.
#[inline]
pub(super) fn state(run_state: u32, exit_state: u32) -> State {
    /// `TASK_IDLE`: uninterruptible, but not counted in the load average.
    const IDLE: u32 = 0x402;
    /// `TASK_RTLOCK_WAIT` and `TASK_FROZEN`, which both show as uninterruptible.
    const SHOWN_AS_D: u32 = 0x1000 | 0x8000;
    /// The letters for no bit and for each of the seven low bits. The highest bit that is set wins.
    const BY_BIT: &[u8; 8] = b"RSDTtXZP";

    if run_state & SHOWN_AS_D != 0 {
        State::UNINTERRUPTIBLE
    } else if run_state & IDLE == IDLE {
        State::IDLE
    } else {
        let bits = (run_state | exit_state) & 0x7f;
        State(BY_BIT[(u32::BITS - bits.leading_zeros()) as usize])
    }
}

/// As `cputime_adjust`: divides the scheduler's exact `runtime` into user and system time.
/// `sampled` has the user and system times that timer ticks counted, and gives the proportion.
/// `prev` is the kernel's `prev_cputime`: the times that it last reported, which the result must
/// not fall below. All are in nanoseconds.
#[inline]
pub(super) fn cputime_adjust(runtime: u64, sampled: [u64; 2], prev: [u64; 2]) -> [u64; 2] {
    let [prev_user, prev_system] = prev;
    if prev_user.saturating_add(prev_system) >= runtime {
        return prev;
    }
    let share = match sampled.map(u128::from) {
        [_, 0] => 0,
        [user, system] => (u128::from(runtime) * system / (user + system)) as u64,
    };
    let system = share.clamp(prev_system, runtime - prev_user);
    [runtime - system, system]
}

/// Converts user and system time from nanoseconds to ticks.
#[inline]
pub(super) fn cpu_time(nanoseconds: [u64; 2]) -> CpuTime {
    let mut time = CpuTime::default();
    [time.user, time.system] = nanoseconds.map(|time| Ticks(time / NANOSECONDS_PER_TICK));
    time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtime_is_split_as_sampled_and_never_goes_back() {
        assert_eq!(cputime_adjust(100, [30, 10], [0, 0]), [75, 25]);
        assert_eq!(cputime_adjust(100, [0, 0], [0, 0]), [100, 0]);
        assert_eq!(cputime_adjust(100, [0, 4], [0, 0]), [0, 100]);
        assert_eq!(cputime_adjust(100, [30, 10], [0, 40]), [60, 40]);
        assert_eq!(cputime_adjust(100, [30, 10], [90, 0]), [90, 10]);
        assert_eq!(cputime_adjust(100, [30, 10], [70, 35]), [70, 35]);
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
