//! The files about the whole machine.

use super::{Hundredths, Sink};
use crate::{Pid, Ticks};

/// The data for `stat`, `uptime`, `loadavg`, `meminfo` and `sys/kernel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine<'a> {
    /// For `stat` and `uptime`.
    pub activity: Activity,
    /// For `loadavg`, and the `procs_running` and `procs_blocked` lines of `stat`.
    pub load: Load,
    /// For `meminfo`.
    pub memory: MemoryInfo,
    /// For `sys/kernel`.
    pub settings: Settings<'a>,
}

/// The machine's clock and counters since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// When it booted, in seconds since 1970.
    pub boot_time: i64,
    /// The time since boot.
    pub uptime: Ticks,
    /// Interrupts served.
    pub interrupts: u64,
    /// Context switches.
    pub context_switches: u64,
    /// Processes and threads created: the `processes` line.
    pub forks: u64,
}

/// One CPU, and the time that it has spent in each state since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu<'a> {
    /// Its number.
    pub number: u32,
    /// Its model's name.
    pub model: &'a str,
    /// Its clock rate.
    pub megahertz: u32,
    /// In user mode.
    pub user: Ticks,
    /// In user mode, with a nice value above 0.
    pub nice: Ticks,
    /// In the kernel.
    pub system: Ticks,
    /// With nothing to do.
    pub idle: Ticks,
    /// Idle, while a task that last ran there waited for I/O.
    pub io_wait: Ticks,
    /// In hardware interrupt handlers.
    pub interrupt: Ticks,
    /// In softirqs.
    pub soft_interrupt: Ticks,
    /// Steal time: taken by a hypervisor.
    pub stolen: Ticks,
}

/// How busy the machine is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// The load averages over 1, 5 and 15 minutes, in hundredths.
    pub averages: [u32; 3],
    /// Threads that are running or runnable.
    pub running: u32,
    /// Threads that wait for I/O.
    pub blocked: u32,
    /// All threads.
    pub threads: u32,
    /// The PID most recently allocated in the reader's namespace.
    pub last_pid: Pid,
}

/// The machine's memory; see `proc_meminfo(5)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// `MemTotal`: all usable memory.
    pub total_kib: u64,
    /// `MemFree`: unused memory.
    pub free_kib: u64,
    /// `MemAvailable`: what a new program could have without swapping.
    pub available_kib: u64,
    /// `Buffers`: cached blocks of devices.
    pub buffers_kib: u64,
    /// `Cached`: cached pages of files.
    pub cached_kib: u64,
    /// `Active`: pages that were used recently.
    pub active_kib: u64,
    /// `Inactive`: pages that were not used recently.
    pub inactive_kib: u64,
    /// `SwapTotal`: all swap space.
    pub swap_total_kib: u64,
    /// `SwapFree`: unused swap space.
    pub swap_free_kib: u64,
    /// `Shmem`: shared memory and tmpfs.
    pub shared_kib: u64,
    /// `SReclaimable`: slab memory that can be reclaimed.
    pub reclaimable_slab_kib: u64,
    /// `SUnreclaim`: slab memory that cannot be reclaimed.
    pub unreclaimable_slab_kib: u64,
}

/// The files of `sys/kernel`. By default they describe Linux 6.1.0, with Linux's default limits on
/// PIDs and System V objects. `threads-max`, which Linux computes from the size of memory, is 2^22.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// `ostype`.
    pub system: &'a str,
    /// `osrelease`. procps needs it to start with a version of Linux.
    pub release: &'a str,
    /// `hostname`.
    pub host_name: &'a [u8],
    /// `pid_max`: one more than the highest PID allowed.
    pub pid_max: u32,
    /// `threads-max`.
    pub threads_max: u64,
    /// `sem`: `SEMMSL`, `SEMMNS`, `SEMOPM` and `SEMMNI`.
    pub sets: [u64; 4],
    /// `msgmax`, `msgmnb` and `msgmni`.
    pub queues: [u64; 3],
    /// `shmmax`, `shmall` and `shmmni`.
    pub segments: [u64; 3],
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            system: "Linux",
            release: "6.1.0",
            host_name: b"(none)",
            pid_max: 32_768,
            threads_max: 1 << 22,
            sets: [32_000, 1_024_000_000, 500, 32_000],
            queues: [8_192, 16_384, 32_000],
            segments: [u64::MAX - (1 << 24), u64::MAX - (1 << 24), 4_096],
        }
    }
}

/// One slab cache: a row of `slabinfo`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slab<'a> {
    /// Its name, without spaces.
    pub name: &'a str,
    /// Objects in use.
    pub in_use: usize,
    /// The size of one object.
    pub object_bytes: usize,
    /// How many objects a slab holds.
    pub objects_per_slab: usize,
    /// The size of a slab.
    pub slab_bytes: usize,
    /// How many slabs there are.
    pub slabs: usize,
}

impl Cpu<'_> {
    /// Adds the times of `other` to this CPU's.
    pub fn add_times(&mut self, other: &Cpu<'_>) {
        let mut other = *other;
        for (sum, part) in self.times().into_iter().zip(other.times()) {
            sum.0 = sum.0.saturating_add(part.0);
        }
    }

    /// Writes this CPU's `cpuN` line of `stat`.
    pub fn write_times(&self, out: &mut dyn Sink) {
        write!(out, "cpu{}", self.number);
        self.finish_line(out);
    }

    /// Writes these times as the `cpu` line of `stat`, which is the sum over all CPUs.
    pub fn write_total(&self, out: &mut dyn Sink) {
        out.put(b"cpu ");
        self.finish_line(out);
    }

    /// Writes this CPU's paragraph of `cpuinfo`.
    pub fn write_info(&self, out: &mut dyn Sink) {
        let Self {
            number,
            model,
            megahertz,
            ..
        } = self;
        write!(
            out,
            "processor\t: {number}\nmodel name\t: {model}\ncpu MHz\t\t: {megahertz}.000\nphysical id\t: 0\ncore id\t\t: {number}\n\n"
        );
    }

    /// The times, in the order of a line of `stat`.
    fn times(&mut self) -> [&mut Ticks; 8] {
        let Self {
            user,
            nice,
            system,
            idle,
            io_wait,
            interrupt,
            soft_interrupt,
            stolen,
            ..
        } = self;
        [
            user,
            nice,
            system,
            idle,
            io_wait,
            interrupt,
            soft_interrupt,
            stolen,
        ]
    }

    /// Writes the times, and then 0 for `guest` and `guest_nice`.
    fn finish_line(mut self, out: &mut dyn Sink) {
        self.times()
            .into_iter()
            .for_each(|time| write!(out, " {}", time.0));
        out.put(b" 0 0\n");
    }
}

impl Activity {
    /// Writes the lines of `stat` that follow the CPUs' lines, as `show_stat` does.
    pub fn write_counts(&self, load: &Load, out: &mut dyn Sink) {
        write!(
            out,
            "intr {}\nctxt {}\nbtime {}\nprocesses {}\n",
            self.interrupts, self.context_switches, self.boot_time, self.forks
        );
        write!(
            out,
            "procs_running {}\nprocs_blocked {}\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n",
            load.running, load.blocked
        );
    }

    /// Writes `uptime`. `idle` is the idle time summed over all CPUs.
    pub fn write_uptime(&self, idle: Ticks, out: &mut dyn Sink) {
        writeln!(out, "{} {}", Hundredths(self.uptime.0), Hundredths(idle.0));
    }
}

impl Load {
    /// Writes `loadavg`, as `loadavg_proc_show` does.
    pub fn write(&self, out: &mut dyn Sink) {
        self.averages
            .iter()
            .for_each(|&average| write!(out, "{} ", Hundredths(average.into())));
        writeln!(out, "{}/{} {}", self.running, self.threads, self.last_pid);
    }
}

impl MemoryInfo {
    /// Writes the lines of `meminfo` that procps and psutil need, in the format of
    /// `meminfo_proc_show`.
    pub fn write(&self, out: &mut dyn Sink) {
        for (name, kib) in [
            ("MemTotal:", self.total_kib),
            ("MemFree:", self.free_kib),
            ("MemAvailable:", self.available_kib),
            ("Buffers:", self.buffers_kib),
            ("Cached:", self.cached_kib),
            ("SwapCached:", 0),
            ("Active:", self.active_kib),
            ("Inactive:", self.inactive_kib),
            ("SwapTotal:", self.swap_total_kib),
            ("SwapFree:", self.swap_free_kib),
            ("Shmem:", self.shared_kib),
            (
                "Slab:",
                self.reclaimable_slab_kib
                    .saturating_add(self.unreclaimable_slab_kib),
            ),
            ("SReclaimable:", self.reclaimable_slab_kib),
            ("SUnreclaim:", self.unreclaimable_slab_kib),
        ] {
            writeln!(out, "{name:16}{kib:8} kB");
        }
    }
}

impl Slab<'_> {
    /// The first two lines of `slabinfo`.
    pub const HEADING: &'static str = "slabinfo - version: 2.1\n\
        # name            <active_objs> <num_objs> <objsize> <objperslab> <pagesperslab> : tunables <limit> <batchcount> \
        <sharedfactor> : slabdata <active_slabs> <num_slabs> <sharedavail>\n";

    /// Writes its row of `slabinfo`. As with Linux's SLUB, every slab counts as active.
    pub fn write(&self, page_bytes: usize, out: &mut dyn Sink) {
        let Self {
            name,
            in_use,
            object_bytes,
            objects_per_slab,
            slabs,
            ..
        } = *self;
        let (objects, pages) = (
            slabs.saturating_mul(objects_per_slab),
            self.slab_bytes.div_ceil(page_bytes.max(1)),
        );
        write!(
            out,
            "{name:17} {in_use:6} {objects:6} {object_bytes:6} {objects_per_slab:4} {pages:4}"
        );
        writeln!(
            out,
            " : tunables    0    0    0 : slabdata {slabs:6} {slabs:6}      0"
        );
    }
}
