//! The experiment's three columns: stock tools, whose `/proc` is a mount of the table.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use throng_mount::Mount;
use throng_testkit::{Namespace, Need};

use super::{MOST_GROWTH, crowd};
use crate::harness::field::{self, Entrant};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, OURS, TIME};
use crate::harness::rounds::Effort;

const WITH_THREADS: &str = "ps axm";
pub const COMMANDS: [&str; 3] = ["ps -e", WITH_THREADS, "top -b -n1"];
const SIZES: [usize; 5] = [1_000, 2_000, 4_000, 8_000, 16_000];

/// No thread may have been started.
pub fn prepare() -> Result<Namespace> {
    // Each check of root starts a thread, and ends it.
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
    effort: Effort,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    let sizes = if options.quick {
        vec![SIZES[0], SIZES[4]]
    } else {
        SIZES.into()
    };
    let scratch = namespace.scratch();
    let place = move |size: usize| scratch.join(size.to_string());
    let mount = |&size: &usize| -> Result<Mount> {
        fs::create_dir(place(size))?;
        Ok(Mount::new(crowd(size)?.procfs(None), place(size))?)
    };
    let _mounts = sizes.iter().map(mount).collect::<Result<Vec<_>>>()?;
    let mut all = Vec::new();
    for &command in commands {
        let enter = |&size: &usize| Entrant {
            subject: OURS,
            size,
            sample: Box::new(move || time(command, size, &place(size)).map(|time| [Some(time)])),
        };
        let effort = Effort {
            rounds: if command == WITH_THREADS {
                effort.rounds / 2
            } else {
                5 * effort.rounds
            },
            ..effort
        };
        let comparisons = field::compare(
            command,
            [(TIME, "ms")],
            sizes.iter().map(enter).collect(),
            effort,
            progress,
        )?;
        let growth = field::growth(&comparisons, MOST_GROWTH).filter(|_| command != WITH_THREADS);
        all.extend(comparisons.into_iter().chain(growth));
    }
    Ok(all)
}

fn time(line: &str, size: usize, mount: &Path) -> Result<f64> {
    let (mut words, mount) = (line.split(' '), mount.to_owned());
    let mut command = Command::new(words.next().unwrap_or_default());
    let cover_proc = move || {
        // SAFETY: it takes no pointer.
        if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
            return Err(std::io::Error::last_os_error());
        }
        Ok(rustix::mount::mount_bind(&mount, "/proc")?)
    };
    // SAFETY: the closure makes only system calls, as the path is short.
    unsafe { command.args(words).env("LC_ALL", "C").pre_exec(cover_proc) };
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
