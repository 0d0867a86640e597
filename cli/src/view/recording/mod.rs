//! Choosing samples of a recording by time.

pub mod exited;
pub mod time;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_archive::SnapshotFile;
use throng_archive::recording::{Note, Player, Recording, Sample};

use super::output::warn;
use time::{Day, Time};

/// One sample of a recording, or the tasks that ended in a stretch of it.
pub struct Recorded {
    pub file: SnapshotFile,
    pub recording: Arc<Recording>,
    /// For a stretch, its last sample.
    pub sample: Sample,
    /// It is empty for a sample.
    pub exits: Vec<exited::Exit>,
}

impl std::fmt::Debug for Recorded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}

impl Recorded {
    /// The last sample at or before a time, or else the newest.
    pub fn open(directory: &Path, at: Option<Time>) -> Result<Self, String> {
        let recording = Arc::new(Recording::open(directory)?);
        with_warnings(&recording, || {
            let sample = match at {
                Some(time) => sample_at(&recording, time, warn)?,
                None => recording.last().ok_or_else(|| deleted(&recording))?,
            };
            Self::of(&Player::new(recording.clone(), &sample)?)
        })
    }

    /// The sample that a player holds.
    pub fn of(player: &Player) -> Result<Self, String> {
        let recording = player.recording().clone();
        Ok(Self {
            file: player.snapshot(format!("{:?}", recording.path()))?,
            recording,
            sample: *player.sample(),
            exits: Vec::new(),
        })
    }
}

/// Calls `read`, and then warns of the damage that it met.
pub fn with_warnings<T>(
    recording: &Recording,
    read: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    let result = read();
    let is_error = |warning: &String| result.as_ref().is_err_and(|error| error == warning);
    recording
        .take_warnings()
        .iter()
        .filter(|it| !is_error(it))
        .for_each(warn);
    result
}

fn deleted(recording: &Recording) -> String {
    format!("{:?} has just been deleted", recording.path())
}

/// The earliest sample and the latest.
fn span(recording: &Recording) -> Result<[Sample; 2], String> {
    recording.span().ok_or_else(|| deleted(recording))
}

/// The earliest and the latest time of some samples, of which there is at least one.
pub fn span_of(samples: &[Sample]) -> [SystemTime; 2] {
    let times = samples.iter().map(|one| one.summary.time);
    times.fold([samples[0].summary.time; 2], |[first, last], time| {
        [first.min(time), last.max(time)]
    })
}

/// What the recorders that took some samples say of themselves.
#[derive(Default)]
pub struct Recorders {
    /// The names of their hosts, each once, with the last recorder's last.
    pub hosts: Vec<Vec<u8>>,
    /// Why one of them got no events, and whether another did get them.
    pub no_events: Option<String>,
    pub has_some_events: bool,
}

impl Recorders {
    pub fn of(recording: &Arc<Recording>, samples: &[Sample]) -> Self {
        let mut all = Self::default();
        for run in samples.chunk_by(|earlier, later| earlier.origin == later.origin) {
            // A failure leaves a warning.
            let Ok(player) = Player::new(recording.clone(), &recording.key_frame_of(&run[0]))
            else {
                continue;
            };
            if let Ok(metadata) = player.metadata() {
                all.hosts.retain(|host| *host != metadata.host_name);
                all.hosts.push(metadata.host_name);
            }
            let cause = player.notes().find_map(|note| match note {
                Note::NoEvents { cause } => Some(cause),
                _ => None,
            });
            all.has_some_events |= cause.is_none();
            all.no_events = cause.or(all.no_events);
        }
        all
    }

    /// Words to follow "could not use BPF".
    pub fn when(&self) -> &'static str {
        if self.has_some_events {
            " for part of the time"
        } else {
            ""
        }
    }
}

/// The times for which there are samples, gaps included.
fn times(recording: &Recording) -> Result<[SystemTime; 2], String> {
    let [first, last] = span(recording)?;
    Ok([first.summary.time, last.summary.expires()])
}

/// The last sample at or before a time. `warn` is told if the clock showed that time twice.
pub fn sample_at(
    recording: &Recording,
    time: Time,
    warn: impl FnOnce(String),
) -> Result<Sample, String> {
    let time = time.resolve(Day::Within(times(recording)?))?;
    let found = recording.between(time..=time);
    if found.len() > 1 {
        warn(format!(
            "the host's clock was set back, and showed {} more than once: this is the last time (throng top --from steps to the others)",
            time::show(time)
        ));
    }
    found
        .last()
        .copied()
        .ok_or_else(|| nothing_in(recording, [time; 2]))
}

/// Says what a recording has, given a stretch in which it has nothing.
fn nothing_in(recording: &Recording, [since, until]: [SystemTime; 2]) -> String {
    let (before, after) = recording.around(since);
    let [first, last] = match span(recording) {
        Ok(span) => span.map(|sample| sample.summary.time),
        Err(error) => return error,
    };
    let asked = match since == until {
        true => format!("at {}", time::format(since, "%F %T")),
        false => "in that stretch".into(),
    };
    let gap = before.zip(after).map(|(before, after)| {
        format!(
            ", with a gap from {}",
            time::show_span([before, after].map(|it| it.summary.time))
        )
    });
    let (path, span) = (recording.path(), time::show_span([first, last]));
    format!(
        "{path:?} has no sample {asked}: it runs from {span}{}",
        gap.unwrap_or_default()
    )
}

/// The options that choose a stretch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Stretch {
    /// Begin at this time of the recording: 03:14, 2026-12-27 03:14:05, RFC 3339, @UNIX or -10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<Time>,
    /// End at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<Time>,
}

impl Stretch {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Its times, and the samples that stand for them, of which there is at least one.
    pub fn samples(
        &self,
        recording: &Recording,
    ) -> Result<(RangeInclusive<SystemTime>, Vec<Sample>), String> {
        /// Later than any sample.
        const END: Duration = Duration::from_secs(1 << 35);
        let [first, last] = times(recording)?;
        let resolve = |time: Option<Time>, day| time.map(|time| time.resolve(day)).transpose();
        let dated_end = resolve(self.until.filter(|time| time.has_date()), Day::After(first))?;
        let since = resolve(
            self.since,
            Day::Within([first, dated_end.unwrap_or(last).min(last)]),
        )?;
        let until = resolve(
            self.until,
            since.map_or(Day::Within([first, last]), Day::After),
        )?;
        let (since, until) = (
            since.unwrap_or(SystemTime::UNIX_EPOCH),
            until.unwrap_or(SystemTime::UNIX_EPOCH + END),
        );
        if since > until {
            return Err(format!(
                "--since {} is after --until {}",
                time::show(since),
                time::show(until)
            ));
        }
        match recording.between(since..=until) {
            samples if samples.is_empty() => Err(nothing_in(recording, [since, until])),
            samples => Ok((since..=until, samples)),
        }
    }
}
