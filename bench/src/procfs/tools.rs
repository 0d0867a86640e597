//! The three commands of Molnar's experiment. They are procps's, and their `/proc` is a FUSE mount of
//! an in-memory `throng-kernel`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use throng_mount::Mount;
use throng_testkit::{Namespace, Need};

use super::{MAX_GROWTH, kernel_with_threads};
use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, OURS, TIME};
use crate::harness::rounds::Budget;

/// The one command that lists every thread. It is slow, so it gets fewer rounds, and its time is
/// expected to grow with the size.
const WITH_THREADS: &str = "ps axm";
pub const COMMANDS: [&str; 3] = ["ps -e", WITH_THREADS, "top -b -n1"];
const SIZES: [usize; 5] = [1_000, 2_000, 4_000, 8_000, 16_000];

/// Checks for FUSE and procps, and enters a private namespace. The caller must be single-threaded.
pub fn prepare() -> Result<Namespace> {
    // Checking for root starts a short-lived thread, which must be gone before the namespace is entered.
    [Need::Fuse, Need::Procps]
        .into_iter()
        .try_for_each(Need::check)
        .map_err(anyhow::Error::msg)?;
    while fs::read_dir("/proc/self/task")?.count() > 1 {
        std::thread::yield_now();
    }
    Namespace::enter().context("cannot create a private namespace")
}

pub fn compare(
    namespace: &Namespace,
    commands: &[&'static str],
    options: &Options,
    budget: Budget,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    let sizes = if options.quick {
        vec![SIZES[0], SIZES[4]]
    } else {
        SIZES.into()
    };
    let scratch = namespace.scratch();
    let mount_point = move |size: usize| scratch.join(size.to_string());
    let mount = |&size: &usize| -> Result<Mount> {
        fs::create_dir(mount_point(size))?;
        Ok(Mount::new(
            kernel_with_threads(size)?.procfs(None),
            mount_point(size),
        )?)
    };
    let _mounts = sizes.iter().map(mount).collect::<Result<Vec<_>>>()?;
    let mut all = Vec::new();
    for &command in commands {
        let sampler = |&size: &usize| Sampler {
            subject: OURS,
            size,
            sample: Box::new(move || {
                time(command, size, &mount_point(size)).map(|time| [Some(time)])
            }),
        };
        let budget = Budget {
            rounds: if command == WITH_THREADS {
                budget.rounds / 2
            } else {
                5 * budget.rounds
            },
            ..budget
        };
        let comparisons = by_size::compare(
            command,
            [(TIME, "ms")],
            sizes.iter().map(sampler).collect(),
            budget,
            progress,
        )?;
        let growth = by_size::growth(&comparisons, MAX_GROWTH).filter(|_| command != WITH_THREADS);
        all.extend(comparisons.into_iter().chain(growth));
    }
    Ok(all)
}

/// The milliseconds that the command `line` takes with `mount`, which has `size` threads, as its
/// `/proc`.
fn time(line: &str, size: usize, mount: &Path) -> Result<f64> {
    let (mut words, mount) = (line.split(' '), mount.to_owned());
    let mut command = Command::new(words.next().unwrap_or_default());
    let mount_over_proc = move || {
        // SAFETY: it takes no pointer.
        if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
            return Err(std::io::Error::last_os_error());
        }
        Ok(rustix::mount::mount_bind(&mount, "/proc")?)
    };
    // SAFETY: the closure makes only system calls, and a path this short needs no allocation.
    unsafe {
        command
            .args(words)
            .env("LC_ALL", "C")
            .pre_exec(mount_over_proc)
    };
    let start = Instant::now();
    let output = command.output()?;
    let (took, text) = (start.elapsed(), String::from_utf8_lossy(&output.stdout));
    let is_right =
        text.contains("crowd") && (line != WITH_THREADS || text.lines().count() == size + 2);
    ensure!(
        output.status.success() && is_right,
        "{line} printed the wrong thing: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(took.as_secs_f64() * 1e3)
}
