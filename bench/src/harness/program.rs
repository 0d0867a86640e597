//! Measuring a whole process, from its spawn until it is reaped, with its output going to a pipe.
//!
//! A subject can finish in a millisecond, so the timed region holds only `posix_spawn`, reads into
//! one reused buffer, and `wait4`.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};

/// The whole environment of every subject, so that the caller's variables affect none of them.
pub const ENVIRONMENT: [(&str, &str); 2] = [("PATH", "/usr/bin:/bin"), ("LC_ALL", "C")];

/// Four times a pipe's default capacity, so that one read empties the pipe, and small enough to stay in
/// the CPU's cache.
const BUFFER_BYTES: usize = 256 << 10;

/// A command line to measure.
#[derive(Clone, Debug)]
pub struct Program {
    /// Its name in the report.
    pub subject: &'static str,
    pub path: PathBuf,
    pub args: Vec<String>,
}

/// What one successful run cost and printed.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub wall: Duration,
    /// User and system time, over all threads.
    pub cpu: Duration,
    pub lines: usize,
    /// `ru_maxrss`. It may be this process's peak instead of the program's: see [`Runner::peaks_mib`].
    max_rss_kib: u64,
}

/// Runs programs with the calling thread's credentials.
pub struct Runner {
    buffer: Vec<u8>,
    /// Standard error of the latest run. Unlike a second pipe, a file needs no draining.
    errors: File,
}

/// Whether a program is started with `posix_spawn` or with `fork` and `exec`.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Spawn,
    Fork,
}

impl Runner {
    pub fn new() -> Result<Self> {
        Ok(Self {
            buffer: vec![0; BUFFER_BYTES],
            errors: memfd_create("stderr", MemfdFlags::CLOEXEC)?.into(),
        })
    }

    /// Runs `program` once. Any exit status but 0 is an error.
    pub fn time(&mut self, program: &Program) -> Result<Run> {
        self.run(program, Start::Spawn)
    }

    /// Samples of the peak resident size of `program`, in MiB. `timed` are runs of it from [`Self::time`].
    ///
    /// A child's `ru_maxrss` includes the peak of the address space that it had before `exec`, and
    /// under `posix_spawn` that address space is this process's. So the timed runs are used only if
    /// their peaks are all well above this process's. Otherwise the program runs again, untimed,
    /// through `fork`. A forked child's resident size starts with only this process's anonymous pages,
    /// so the caller must not hold many.
    pub fn peaks_mib(&mut self, program: &Program, timed: &[Run]) -> Result<Vec<f64>> {
        const FORKED_RUNS: usize = 5;
        const FORKED_TIME: Duration = Duration::from_millis(200);
        let mib = |run: &Run| run.max_rss_kib as f64 / 1024.0;

        let ours = own_peak_kib()?;
        if timed.iter().all(|run| run.max_rss_kib > ours + ours / 2) {
            return Ok(timed.iter().map(mib).collect());
        }
        let start = Instant::now();
        let mut peaks = Vec::new();
        while peaks.is_empty() || (peaks.len() < FORKED_RUNS && start.elapsed() < FORKED_TIME) {
            peaks.push(mib(&self.run(program, Start::Fork)?));
        }
        Ok(peaks)
    }

    fn run(&mut self, program: &Program, how: Start) -> Result<Run> {
        self.errors.set_len(0)?;
        self.errors.rewind()?;
        let (output, input) = io::pipe()?;
        let mut command = Command::new(&program.path);
        command.args(&program.args).env_clear().envs(ENVIRONMENT);
        command.stdin(Stdio::from(File::open("/dev/null")?));
        command.stdout(input).stderr(self.errors.try_clone()?);
        if how == Start::Fork {
            // SAFETY: the hook does nothing. Having one is what makes `Command` use `fork`.
            unsafe { command.pre_exec(|| Ok(())) };
        }

        let start = Instant::now();
        let child = command
            .spawn()
            .with_context(|| format!("cannot start `{program}`"))?;
        // `command` holds our copy of the pipe's writing end, which would keep end-of-file from coming.
        drop(command);
        let lines = self.count_lines(output);
        let (status, usage) = reap(child.id())?;
        let wall = start.elapsed();

        if !status.success() {
            match self.last_errors()?.trim_end() {
                "" => bail!("`{program}` failed ({status})"),
                errors => bail!("`{program}` failed ({status}): {errors}"),
            }
        }
        Ok(Run {
            wall,
            cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
            lines: lines?,
            max_rss_kib: usage.ru_maxrss as u64,
        })
    }

    fn count_lines(&mut self, mut output: impl Read) -> io::Result<usize> {
        let mut lines = 0;
        loop {
            match output.read(&mut self.buffer) {
                Ok(0) => return Ok(lines),
                Ok(length) => lines += memchr::memchr_iter(b'\n', &self.buffer[..length]).count(),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn last_errors(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.errors.rewind()?;
        self.errors.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Program {
    /// The same program with other arguments.
    pub fn with_args(&self, args: &[&str]) -> Self {
        Self {
            args: args.iter().map(|&arg| arg.into()).collect(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.path.file_name().unwrap_or_default();
        write!(f, "{} {}", name.display(), self.args.join(" "))
    }
}

fn reap(pid: u32) -> io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers, for which zero is a valid value.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the types that `wait4` writes.
    while unsafe { libc::wait4(pid as libc::pid_t, &mut status, 0, &mut usage) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok((ExitStatus::from_raw(status), usage))
}

fn duration(time: libc::timeval) -> Duration {
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}

/// This process's peak resident size since its `exec`. Its `ru_maxrss` would also include the peak of
/// cargo, which started it: see [`Runner::peaks_mib`].
fn own_peak_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = field.and_then(|field| field.trim_end_matches("kB").trim().parse().ok());
    kib.context("/proc/self/status has no VmHWM")
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn shell(script: &str) -> Program {
        Program {
            subject: "sh",
            path: "/bin/sh".into(),
            args: vec!["-c".into(), script.into()],
        }
    }

    #[test]
    fn lines_are_counted_across_many_reads() {
        let run = Runner::new().unwrap().time(&shell("seq 200000")).unwrap();
        assert_eq!(run.lines, 200_000);
    }

    #[test]
    fn wall_time_runs_past_the_end_of_output_and_cpu_time_leaves_out_sleep() {
        let run = Runner::new()
            .unwrap()
            .time(&shell("exec sleep 0.2 >/dev/null"))
            .unwrap();
        assert!(run.wall >= Duration::from_millis(200), "{run:?}");
        assert!(
            run.cpu > Duration::ZERO && run.cpu < run.wall / 2,
            "{run:?}"
        );
    }

    #[test]
    fn a_failure_is_an_error_that_quotes_only_its_own_stderr() {
        let mut runner = Runner::new().unwrap();
        runner
            .time(&shell("echo an earlier, longer warning >&2"))
            .unwrap();
        let error = runner
            .time(&shell("echo broken >&2; exit 3"))
            .unwrap_err()
            .to_string();
        assert!(error.ends_with("(exit status: 3): broken"), "{error}");
    }

    #[test]
    fn the_callers_environment_does_not_reach_a_subject() {
        let env = Program {
            subject: "env",
            path: "/usr/bin/env".into(),
            args: Vec::new(),
        };
        assert_eq!(
            Runner::new().unwrap().time(&env).unwrap().lines,
            ENVIRONMENT.len()
        );
    }

    #[test]
    fn peak_memory_is_the_programs_and_not_the_harnesss() {
        drop(black_box(vec![1u8; 64 << 20]));
        let mut runner = Runner::new().unwrap();
        let mut peak = |script| {
            let program = shell(script);
            let timed = [runner.time(&program).unwrap()];
            runner.peaks_mib(&program, &timed).unwrap()[0]
        };
        let small = peak("exit");
        assert!(small < 16.0, "{small}");
        let large = peak("exec dd if=/dev/zero of=/dev/null bs=32M count=1");
        assert!((32.0..48.0).contains(&large), "{large}");
    }
}
