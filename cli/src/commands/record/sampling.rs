//! The recorder's loop. Every thread that it needs is started before the first sample.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use throng_analysis::record::{Recorder, Taken};
use throng_archive::recording::{self, Recording, Retention, Writer};
use throng_scan::{DataSource, Pid, helpers};

use super::Options;
use super::names::Names;
use super::waiting::{Waiter, Wake};
use crate::view::locale::Locale;
use crate::view::origin::{NumaCpus, Origin};
use crate::view::output::warn;
use crate::view::recording::Recorders;
use crate::view::text::quote;
use crate::view::{Failure, descriptors, malloc};

/// Each process that is stuck can hold one.
const HELPERS: usize = 12;
/// Through `/proc`, the interval is at least this many times the CPU time of a sample.
const INTERVAL_PER_COST: u32 = 20;
/// A power cut loses the samples of at most this long, and of the time that the disk takes.
const SYNC_PERIOD: Duration = Duration::from_secs(5);
/// The first sample, and any burst of tasks, takes memory that is given back once in this many samples.
const TRIM_PERIOD: u64 = 300;

type Files = Vec<Arc<File>>;

struct Loop<'a> {
    options: &'a Options,
    recorder: Recorder,
    names: Names,
    origin: recording::Origin,
    numa_nodes: Vec<NumaCpus>,
    locale: Locale,
    syncer: SyncSender<Files>,
    /// What the syncing thread was too busy to take, and when it was last given something.
    unsynced: Files,
    synced: Instant,
    /// This process's CPU time at the last sample.
    cpu: Duration,
    /// Why the last sample was not written, and how many events have been lost that way.
    failure: Option<String>,
    lost: u32,
    has_written: bool,
    has_lengthened: bool,
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().unwrap_or_default()
}

pub fn run(options: &Options) -> Result<(), Failure> {
    descriptors::raise_limit();
    descriptors::check()?;
    let cannot_start = |error: io::Error| format!("cannot start the recorder: {error}");
    let waiter = Waiter::new().map_err(cannot_start)?;
    let mut state = Loop::new(options)?;
    helpers::reserve(HELPERS).map_err(cannot_start)?;

    let (mut due, mut samples, mut is_stopping) = (Instant::now(), 0, false);
    loop {
        samples += 1;
        let is_last = is_stopping || options.count == Some(samples);
        if is_last {
            state.recorder.stop_waiting();
        }
        let interval = state.sample()?;
        if is_last {
            return state.finish();
        }
        if samples % TRIM_PERIOD == 1 {
            malloc::trim();
        }
        // After a delay it goes on from now, and does not catch up.
        due = (due + interval).max(Instant::now() + interval / 4);
        is_stopping = loop {
            match waiter.wait(due, state.recorder.events()) {
                Wake::Events => state.recorder.drain(),
                wake => break wake == Wake::Stop,
            }
        };
    }
}

/// Refuses a directory that was most likely meant to be read, since recording would delete its oldest samples.
fn check_is_own(directory: &Path, boot: u128) -> Result<(), String> {
    let Ok(recording) = Recording::open(directory).map(Arc::new) else {
        return Ok(());
    };
    let earlier_boot = recording.last().filter(|last| last.origin.boot != boot);
    let host = Recorders::of(&recording, earlier_boot.as_slice())
        .hosts
        .pop();
    let what = match host.filter(|host| host != rustix::system::uname().nodename().to_bytes()) {
        Some(host) => format!("a recording of the host {}", quote(&host)),
        None if recording.is_export() => "a copy that --export made".into(),
        None => return Ok(()),
    };
    Err(format!(
        "{directory:?} is {what} (--status describes it, and --force appends to it and may delete its oldest samples)"
    ))
}

impl<'a> Loop<'a> {
    fn new(options: &'a Options) -> Result<Self, Failure> {
        let (local, locale) = (Origin::local(), Locale::from_environment());
        if !local.is_real_procfs() {
            return Err(
                "/proc is not the running kernel's, so there is nothing to record"
                    .to_owned()
                    .into(),
            );
        }
        let boot = local
            .text("sys/kernel/random/boot_id")
            .unwrap_or_default()
            .replace('-', "");
        let uptime = clock(ClockId::Boottime);
        let origin = recording::Origin {
            boot: u128::from_str_radix(boot.trim(), 16).unwrap_or_default(),
            run: uptime.as_nanos() as u64,
        };
        if !options.force {
            check_is_own(&options.dir, origin.boot)?;
        }
        let retention = Retention {
            max_bytes: options.max_size,
            max_age: options.max_age,
        };
        let writer = Writer::open(&options.dir, retention, origin, SystemTime::now() - uptime);
        let writer =
            writer.map_err(|error| format!("cannot record to {:?}: {error}", options.dir))?;
        let recorder = Recorder::new(writer, !options.no_args)?;
        if let Some(cause) = recorder.why_no_events() {
            warn(format_args!(
                "the tasks that no sample shows, and exit statuses, are not recorded: BPF cannot be used, because {cause}"
            ));
        }
        if !rustix::process::geteuid().is_root() && recorder.why_no_bpf().is_some() {
            warn(
                "kernel stacks, and the system calls, I/O and locks of other users' tasks, are not recorded (run as root)",
            );
        }

        let cannot_start = |error: io::Error| format!("cannot start the recorder: {error}");
        let (syncer, to_sync) = sync_channel::<Files>(1);
        let sync_all = move || {
            to_sync
                .iter()
                .flatten()
                .for_each(|file| drop(file.sync_data()))
        };
        std::thread::Builder::new()
            .name("sync".into())
            .spawn(sync_all)
            .map_err(cannot_start)?;
        Ok(Self {
            options,
            recorder,
            names: Names::start().map_err(cannot_start)?,
            origin,
            numa_nodes: local.numa_nodes(),
            locale,
            syncer,
            unsynced: Vec::new(),
            synced: Instant::now(),
            cpu: clock(ClockId::ProcessCPUTime),
            failure: None,
            lost: 0,
            has_written: false,
            has_lengthened: false,
        })
    }

    /// Takes and writes a sample, and returns the time until the next. It fails only for what the user must
    /// put right, and only before anything has been written.
    fn sample(&mut self) -> Result<Duration, String> {
        let mut interval = self.options.delay;
        let result = match self.recorder.take() {
            Ok(mut taken) => {
                self.complete(&mut taken);
                interval = taken.summary.interval;
                let written = self.recorder.write(&taken);
                self.lost = written.as_ref().map_or(
                    taken.summary.dropped.saturating_add(taken.exits.count()),
                    |()| 0,
                );
                written.map_err(|error| {
                    let is_full = matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    );
                    (
                        format!("cannot record to {:?}: {error}", self.options.dir),
                        is_full,
                    )
                })
            }
            Err(error) => Err((error.to_string(), false)),
        };
        match result {
            Ok(()) => {
                self.has_written = true;
                self.failure.take().inspect(|_| warn("recording again"));
            }
            Err((cause, false)) if !self.has_written => return Err(cause),
            Err((cause, _)) => {
                if self.failure.as_ref() != Some(&cause) {
                    warn(format_args!("{cause} (the recorder keeps trying)"));
                }
                // So that readers see a gap.
                (self.failure, self.origin.run) = (Some(cause), self.origin.run + 1);
                self.recorder.writer().begin_segment(self.origin);
            }
        }
        if self.synced.elapsed() + interval > SYNC_PERIOD {
            self.sync();
        }
        Ok(interval)
    }

    fn complete(&mut self, taken: &mut Taken) {
        self.names.fill(&self.recorder, taken);
        let Taken {
            metadata, summary, ..
        } = taken;
        let own = Pid(std::process::id());
        let unix = summary
            .time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        metadata.utc_offset = self
            .locale
            .local_time(unix.as_secs() as i64)
            .map_or(0, |time| time.tm_gmtoff as i32);
        metadata.taken_by = Origin::local().own_pid();
        metadata.numa_nodes.clone_from(&self.numa_nodes);

        let resident = self
            .recorder
            .table()
            .process(metadata.taken_by.unwrap_or(own));
        summary.resident_kib = resident.map_or(0, |task| task.memory.resident_kib as u32);
        summary.dropped = summary.dropped.saturating_add(self.lost);
        let cpu = clock(ClockId::ProcessCPUTime);
        summary.cost = cpu.saturating_sub(std::mem::replace(&mut self.cpu, cpu));
        summary.interval = self.options.delay;
        if self.recorder.why_no_bpf().is_some()
            && summary.cost * INTERVAL_PER_COST > summary.interval
        {
            summary.interval = summary.cost * INTERVAL_PER_COST;
            if !std::mem::replace(&mut self.has_lengthened, true) {
                warn(format_args!(
                    "through /proc a sample takes {:.0?}, so the interval is lengthened to stay under {}% of a CPU: it is now {:.1?}",
                    summary.cost,
                    100 / INTERVAL_PER_COST,
                    summary.interval
                ));
            }
        }
    }

    fn sync(&mut self) {
        let mut files = self.recorder.writer().take_unsynced();
        let older = std::mem::take(&mut self.unsynced).into_iter().take(8);
        let older =
            Vec::from_iter(older.filter(|old| !files.iter().any(|new| Arc::ptr_eq(old, new))));
        files.extend(older);
        match self.syncer.try_send(files) {
            Err(TrySendError::Full(files)) => self.unsynced = files,
            _ => self.synced = Instant::now(),
        }
    }

    fn finish(mut self) -> Result<(), Failure> {
        for file in self
            .unsynced
            .iter()
            .chain(&self.recorder.writer().take_unsynced())
        {
            file.sync_data()
                .map_err(|error| format!("cannot record to {:?}: {error}", self.options.dir))?;
        }
        self.failure.map_or(Ok(()), |cause| Err(cause.into()))
    }
}
