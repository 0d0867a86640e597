//! The whole host's CPUs, memory and load.

use crate::origin::Origin;

/// The uses of a CPU's time, in the order of `/proc/stat`.
pub const USES: [&str; 8] = [
    "user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal",
];
pub const IDLE: usize = 3;
pub const IO_WAIT: usize = 4;

/// One CPU, or with no number all of them.
#[derive(Clone, Copy)]
pub struct Cpu<T> {
    pub number: Option<u32>,
    pub uses: [T; USES.len()],
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub total_kib: u64,
    pub free_kib: u64,
    pub available_kib: u64,
    /// Buffers, cached files and reclaimable slabs.
    pub cache_kib: u64,
    pub swap_total_kib: u64,
    pub swap_free_kib: u64,
}

impl Memory {
    pub fn used_kib(&self) -> u64 {
        self.total_kib.saturating_sub(self.available_kib)
    }

    pub fn swap_used_kib(&self) -> u64 {
        self.swap_total_kib.saturating_sub(self.swap_free_kib)
    }

    fn parse(text: &str) -> Self {
        let kib = |key| {
            text.lines().find_map(|line| {
                line.strip_prefix(key)?
                    .split_whitespace()
                    .next()?
                    .parse::<u64>()
                    .ok()
            })
        };
        let [total_kib, free_kib, swap_total_kib, swap_free_kib] =
            ["MemTotal:", "MemFree:", "SwapTotal:", "SwapFree:"].map(|key| kib(key).unwrap_or(0));
        let caches = ["Buffers:", "Cached:", "SReclaimable:"]
            .into_iter()
            .filter_map(kib);
        Self {
            total_kib,
            free_kib,
            // A container's file can have the host's figure here.
            available_kib: kib("MemAvailable:")
                .filter(|kib| (1..=total_kib).contains(kib))
                .unwrap_or(free_kib),
            cache_kib: caches.fold(0, u64::saturating_add),
            swap_total_kib,
            swap_free_kib,
        }
    }
}

pub struct Machine {
    /// In percent, over the interval, or NaN from a snapshot that has none.
    pub total: Cpu<f32>,
    pub cpus: Vec<Cpu<f32>>,
    pub memory: Memory,
    pub load: [f64; 3],
    pub uptime_seconds: Option<f64>,
}

impl Machine {
    /// `ticks` are those of the last reading, and become this one's.
    pub fn read(origin: &Origin, ticks: &mut Vec<Cpu<u64>>) -> Self {
        let text = |name| origin.text(name).unwrap_or_default();
        let parse = |stat: &str| stat.lines().filter_map(parse_cpu).collect();
        let mut earlier = std::mem::replace(ticks, parse(&text("stat")));
        let interval = origin
            .recording()
            .map(|recording| &recording.facts.interval);
        if let Some(Some(interval)) = interval {
            earlier = std::mem::replace(ticks, parse(&String::from_utf8_lossy(&interval.stat)));
        }
        let mut cpus: Vec<_> = (ticks.iter().enumerate())
            .map(|(index, cpu)| {
                let is_same = |old: &&Cpu<u64>| old.number == cpu.number;
                shares(
                    cpu,
                    earlier
                        .get(index)
                        .filter(is_same)
                        .or_else(|| earlier.iter().find(is_same)),
                )
            })
            .collect();
        if let Some(None) = interval {
            cpus.iter_mut().for_each(|cpu| cpu.uses = [f32::NAN; _]);
        }
        let total = cpus
            .iter()
            .position(|cpu| cpu.number.is_none())
            .map(|index| cpus.remove(index));
        let load = text("loadavg");
        let mut load = load.split_whitespace().map(str::parse);
        Self {
            total: total.unwrap_or_else(|| {
                shares(
                    &Cpu {
                        number: None,
                        uses: [0; _],
                    },
                    None,
                )
            }),
            cpus,
            memory: Memory::parse(&text("meminfo")),
            load: [(); 3].map(|()| load.next().and_then(Result::ok).unwrap_or(0.0)),
            uptime_seconds: origin.value("uptime", 0),
        }
    }
}

fn parse_cpu(line: &str) -> Option<Cpu<u64>> {
    let (number, times) = line.strip_prefix("cpu")?.split_once(' ')?;
    let mut times = times.split_whitespace().map(str::parse);
    Some(Cpu {
        number: number.parse().ok(),
        uses: [(); _].map(|()| times.next().and_then(Result::ok).unwrap_or(0)),
    })
}

/// With no interval, or no tick in it, a CPU counts as idle.
fn shares(now: &Cpu<u64>, earlier: Option<&Cpu<u64>>) -> Cpu<f32> {
    let earlier = earlier.unwrap_or(now);
    let mut ticks: [f32; _] =
        std::array::from_fn(|index| now.uses[index].saturating_sub(earlier.uses[index]) as f32);
    if ticks.iter().all(|&ticks| ticks == 0.0) {
        ticks[IDLE] = 1.0;
    }
    let sum: f32 = ticks.iter().sum();
    Cpu {
        number: now.number,
        uses: ticks.map(|ticks| ticks * 100.0 / sum),
    }
}
