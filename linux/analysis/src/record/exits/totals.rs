//! What a task had used when it ended.

use std::time::Duration;

use throng_scan::events::Exit;
use throng_scan::{Fields, Task, Ticks};

const TICK_NS: u64 = 1_000_000_000 / Ticks::PER_SECOND;

/// The CPU time, the part of it in the kernel and the run delay, in nanoseconds. Then pairs: of bytes
/// to and from storage, of bytes through calls, of page faults and of context switches.
#[derive(Clone, Copy, Default)]
pub struct Totals([u64; 11]);

pub fn ticks(time: Duration) -> Ticks {
    Ticks(time.as_nanos() as u64 / TICK_NS)
}

pub fn duration(ticks: Ticks) -> Duration {
    Duration::from_nanos(ticks.0.saturating_mul(TICK_NS))
}

impl Totals {
    fn new(times: [u64; 3], pairs: [[u64; 2]; 4]) -> Self {
        let mut all = times.into_iter().chain(pairs.into_iter().flatten());
        Self([(); _].map(|()| all.next().unwrap_or_default()))
    }

    pub fn of_exit(exit: &Exit) -> Self {
        let times = [exit.cpu, exit.system, exit.run_delay].map(|time| time.as_nanos() as u64);
        let [storage, chars] = [exit.storage_bytes, exit.chars].map(Option::unwrap_or_default);
        Self::new(times, [storage, chars, exit.faults, exit.switches])
    }

    /// The totals in a process's record. Those of I/O are left out, because they include its children's.
    pub fn of_process(task: &Task<'_>) -> Self {
        let [cpu, system] =
            [task.cpu.total(), task.cpu.system].map(|it| it.0.saturating_mul(TICK_NS));
        let switches = [
            task.context_switches.voluntary,
            task.context_switches.involuntary,
        ];
        let faults = [task.faults.minor, task.faults.major];
        Self::new(
            [cpu, system, task.run_delay_ns],
            [[0; 2], [0; 2], faults, switches],
        )
    }

    pub fn cpu(&self) -> Duration {
        Duration::from_nanos(self.0[0])
    }

    /// Raises the CPU time by what exiting took, which was spent in the kernel.
    pub fn raise_cpu(&mut self, cpu: Duration) {
        let more = (cpu.as_nanos() as u64).saturating_sub(self.0[0]);
        self.0[..2].iter_mut().for_each(|time| *time += more);
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].saturating_add(other.0[index])
        }))
    }

    pub fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].max(other.0[index])
        }))
    }

    /// Sets a record's values. `has_io` says whether those of I/O are known.
    pub fn store(self, task: &mut Task<'_>, has_io: bool) {
        let (io, switches) = (&mut task.io, &mut task.context_switches);
        let (cpu, system);
        [
            cpu,
            system,
            task.run_delay_ns,
            io.read_bytes,
            io.written_bytes,
            io.read_chars,
            io.written_chars,
            task.faults.minor,
            task.faults.major,
            switches.voluntary,
            switches.involuntary,
        ] = self.0;
        task.cpu.system = Ticks(system.min(cpu) / TICK_NS);
        task.cpu.user = Ticks(cpu / TICK_NS - task.cpu.system.0);
        task.fields |=
            Fields::CPU_TIME | Fields::RUN_DELAY | Fields::FAULTS | Fields::CONTEXT_SWITCHES;
        task.fields.set(Fields::IO, has_io);
    }
}
