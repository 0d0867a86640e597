//! Describes the machine that a benchmark ran on.

use std::hint::black_box;
use std::time::Instant;
use std::{fs, thread};

use super::stats::Summary;

/// Two lines: the hardware and kernel, and what a system call costs on them.
///
/// That cost varies severalfold between machines, and a high cost favors whichever subject makes
/// fewer calls, so no ratio should be quoted without it.
pub fn describe() -> String {
    let uname = rustix::system::uname();
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    format!(
        "{}, {cores} {}, Linux {} on {}\nAn empty system call costs {:.0} ns",
        cpu_model(&cpuinfo).unwrap_or("Unnamed CPU"),
        if cores == 1 { "core" } else { "cores" },
        // The release, without the distribution's suffix.
        uname
            .release()
            .to_string_lossy()
            .split(['-', '+'])
            .next()
            .unwrap_or_default(),
        uname.machine().to_string_lossy(),
        system_call_ns(),
    )
}

fn cpu_model(cpuinfo: &str) -> Option<&str> {
    let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let (_, model) = fields.find(|(key, _)| key.trim() == "model name")?;
    Some(model.trim())
}

/// Times `getppid`, which does next to nothing and which no library caches.
fn system_call_ns() -> f64 {
    const BATCHES: u32 = 31;
    // A batch is short enough that most are not preempted.
    const CALLS: u32 = 2_000;
    let batch = |_| {
        let start = Instant::now();
        for _ in 0..CALLS {
            black_box(rustix::process::getppid());
        }
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    Summary::of((0..BATCHES).map(batch)).median
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_the_name_and_not_the_number() {
        let cpuinfo = "processor\t: 0\nmodel\t\t: 106\nmodel name\t: Some CPU @ 2.80GHz\n";
        assert_eq!(cpu_model(cpuinfo), Some("Some CPU @ 2.80GHz"));
        assert_eq!(cpu_model("processor\t: 0\nBogoMIPS\t: 50.00\n"), None);
    }
}
