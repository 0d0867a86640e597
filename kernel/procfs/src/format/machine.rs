//! The files about the whole machine.

use super::{Hundredths, Sink};
use crate::{Pid, Ticks};

/// The facts behind the small files at the root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine<'a> {
    /// For `stat` and `uptime`.
    pub activity: Activity,
    /// For `loadavg`.
    pub load: Load,
    /// For `meminfo`.
    pub memory: MemoryInfo,
    /// For `sys/kernel`.
    pub settings: Settings<'a>,
}

/// What the machine has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// When that was, in seconds since 1970.
    pub boot_time: i64,
    /// How long ago.
    pub uptime: Ticks,
    /// Interrupts served.
    pub interrupts: u64,
    /// Switches from one thread to another.
    pub context_switches: u64,
    /// Threads created.
    pub forks: u64,
}

/// One CPU, and what it has spent its time on.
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
    /// The same, while I/O was under way.
    pub io_wait: Ticks,
    /// In interrupt handlers.
    pub interrupt: Ticks,
    /// In their deferred work.
    pub soft_interrupt: Ticks,
    /// Taken by a hypervisor.
    pub stolen: Ticks,
}

/// How busy the machine is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// The averages over 1, 5 and 15 minutes, in hundredths.
    pub averages: [u32; 3],
    /// Threads that can run.
    pub running: u32,
    /// Threads that wait for I/O.
    pub blocked: u32,
    /// All threads.
    pub threads: u32,
    /// The number last given in the reader's namespace.
    pub last_pid: Pid,
}

/// The machine's memory; see `proc_meminfo(5)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// All that is usable.
    pub total_kib: u64,
    /// What nothing uses.
    pub free_kib: u64,
    /// What a new program could have without swapping.
    pub available_kib: u64,
    /// Cached blocks of devices.
    pub buffers_kib: u64,
    /// Cached pages of files.
    pub cached_kib: u64,
    /// Pages that were used lately.
    pub active_kib: u64,
    /// Pages that were not.
    pub inactive_kib: u64,
    /// All swap.
    pub swap_total_kib: u64,
    /// The unused part of it.
    pub swap_free_kib: u64,
    /// Shared memory and tmpfs.
    pub shared_kib: u64,
    /// The kernel's objects that could be freed.
    pub reclaimable_slab_kib: u64,
    /// Those that could not.
    pub unreclaimable_slab_kib: u64,
}

/// The files of `sys/kernel`. The defaults are Linux's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// `ostype`.
    pub system: &'a str,
    /// `osrelease`. procps needs it to start with a version of Linux.
    pub release: &'a str,
    /// `hostname`.
    pub host_name: &'a [u8],
    /// One more than the highest PID.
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

/// One cache of objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slab<'a> {
    /// One word.
    pub name: &'a str,
    /// Objects in use.
    pub in_use: usize,
    /// The size of each.
    pub object_bytes: usize,
    /// How many a slab holds.
    pub objects_per_slab: usize,
    /// The size of a slab.
    pub slab_bytes: usize,
    /// How many slabs there are.
    pub slabs: usize,
}

impl Cpu<'_> {
    /// Adds another's times to its own.
    pub fn add_times(&mut self, other: &Cpu<'_>) {
        let mut other = *other;
        for (sum, part) in self.times().into_iter().zip(other.times()) {
            sum.0 = sum.0.saturating_add(part.0);
        }
    }

    /// Its line of `stat`.
    pub fn write_times(&self, out: &mut dyn Sink) {
        write!(out, "cpu{}", self.number);
        self.finish_line(out);
    }

    /// The first line of `stat`, if this is the sum of all.
    pub fn write_total(&self, out: &mut dyn Sink) {
        out.put(b"cpu ");
        self.finish_line(out);
    }

    /// Its part of `cpuinfo`.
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

    fn finish_line(mut self, out: &mut dyn Sink) {
        self.times()
            .into_iter()
            .for_each(|time| write!(out, " {}", time.0));
        out.put(b" 0 0\n");
    }
}

impl Activity {
    /// The lines of `stat` that follow the CPUs'.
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

    /// `uptime`. `idle` is the sum over all CPUs.
    pub fn write_uptime(&self, idle: Ticks, out: &mut dyn Sink) {
        writeln!(out, "{} {}", Hundredths(self.uptime.0), Hundredths(idle.0));
    }
}

impl Load {
    /// `loadavg`.
    pub fn write(&self, out: &mut dyn Sink) {
        self.averages
            .iter()
            .for_each(|&average| write!(out, "{} ", Hundredths(average.into())));
        writeln!(out, "{}/{} {}", self.running, self.threads, self.last_pid);
    }
}

impl MemoryInfo {
    /// `meminfo`.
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

    /// Its line. As with Linux's SLUB, every slab counts as active.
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
