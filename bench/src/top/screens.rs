//! Measuring a full-screen program from the other end of its terminal.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use throng_testkit::VirtualTerminal;

use crate::harness::program::{ENVIRONMENT, Program};

/// A refresh is complete when the program has written nothing for this long.
const QUIET: Duration = Duration::from_millis(150);
const TIMEOUT: Duration = Duration::from_secs(60);

/// The command for htop with one second between refreshes, and htop's version. htop shows threads by
/// default.
pub fn htop() -> Option<(Program, String)> {
    let path = "/usr/bin/htop";
    let version =
        String::from_utf8(Command::new(path).arg("--version").output().ok()?.stdout).ok()?;
    let program = Program {
        subject: "htop",
        path: path.into(),
        args: vec!["--delay=10".into(), "--readonly".into()],
    };
    Some((program, version.trim().into()))
}

fn open(program: &Program) -> Result<VirtualTerminal> {
    let mut command = Command::new(&program.path);
    // Without a home directory, neither peer loads or saves settings.
    command
        .args(&program.args)
        .env_clear()
        .envs(ENVIRONMENT)
        .env("HOME", "/proc/nowhere");
    VirtualTerminal::open(command, 160, 50).with_context(|| format!("cannot start `{program}`"))
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The CPU time of all the program's threads, including those that have exited.
fn cpu_time(terminal: &VirtualTerminal) -> Result<Duration> {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: both pointers are to live locals.
    let is_read = unsafe {
        libc::clock_getcpuclockid(terminal.id() as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(
        is_read,
        "cannot read the CPU clock of process {}",
        terminal.id()
    );
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Waits for the next refresh to start, and then to finish.
fn await_refresh(terminal: &mut VirtualTerminal) -> Result<()> {
    ensure!(
        terminal.read(TIMEOUT),
        "the screen does not refresh:\n{}",
        terminal.text()
    );
    while terminal.read(QUIET) {}
    Ok(())
}

/// What [`watch`] measured.
pub struct Watch {
    pub first_screen_ms: f64,
    /// The mean CPU time of a refresh.
    pub cpu_ms: f64,
}

/// Times the first screen, and then the CPU used by `refreshes` refreshes. A refresh is seen by its
/// output: each one changes the screen, if only in the clock or in the program's own row.
pub fn watch(program: &Program, threads: u32, refreshes: u32) -> Result<Watch> {
    let start = Instant::now();
    let mut terminal = open(program)?;
    terminal.until_it_shows("crowd");
    let first_screen_ms = ms(start.elapsed());
    while terminal.read(QUIET) {}
    await_refresh(&mut terminal)?;

    let before = cpu_time(&terminal)?;
    (0..refreshes).try_for_each(|_| await_refresh(&mut terminal))?;
    let cpu_ms = ms(cpu_time(&terminal)? - before) / f64::from(refreshes);

    // Check that the program saw every thread. htop does not count main threads, so allow 2%.
    let text = terminal.text();
    let counts = text
        .lines()
        .filter(|line| line.contains("Threads") || line.contains(" thr"));
    let mut numbers = counts
        .flat_map(|line| line.split(|c: char| !c.is_ascii_digit()))
        .filter_map(|word| word.parse::<u32>().ok());
    ensure!(
        numbers.any(|count| count.abs_diff(threads) < threads / 50),
        "`{program}` does not count the threads:\n{text}"
    );
    Ok(Watch {
        first_screen_ms,
        cpu_ms,
    })
}

/// Presses `count` keys that re-sort every row, and times each until the screen shows the new order.
pub fn key_delays_ms(throng: &Program, count: usize) -> Result<Vec<f64>> {
    let mut terminal = open(throng)?;
    terminal.until_it_shows("% of ");
    // Each key, and the column heading that shows it has taken effect: `v` marks the sort column.
    let keys = [
        ("N", "PIDv"),
        ("P", "%CPUv"),
        ("T", "TIME+v"),
        ("M", "RESv"),
    ];
    let time = |(key, shown)| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(10..50)));
        let start = Instant::now();
        terminal.press(key);
        terminal.until_it_shows(shown);
        ms(start.elapsed())
    };
    Ok(keys.into_iter().cycle().take(count).map(time).collect())
}

/// Runs the program until it exits. Returns its highest resident size in the second fifth of that
/// time, which is after it has warmed up, and in the last fifth.
pub fn resident_mib(throng: &Program) -> Result<(f64, f64)> {
    let mut terminal = open(throng)?;
    let status = format!("/proc/{}/status", terminal.id());
    let resident_kib = || {
        let text = std::fs::read_to_string(&status).ok()?;
        text.split_once("VmRSS:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    let mut sizes = Vec::new();
    while let Some(kib) = resident_kib() {
        sizes.push(kib / 1024.0);
        std::thread::sleep(Duration::from_millis(20));
        while terminal.read(Duration::ZERO) {}
    }
    ensure!(
        terminal.end().success() && sizes.len() >= 5,
        "`{throng}` failed:\n{}",
        terminal.text()
    );
    let fifth = sizes.len() / 5;
    let peak = |sizes: &[f64]| sizes.iter().copied().fold(0.0, f64::max);
    Ok((
        peak(&sizes[fifth..2 * fifth]),
        peak(&sizes[sizes.len() - fifth..]),
    ))
}
