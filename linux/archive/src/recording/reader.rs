//! Finding a recording's samples by time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use flate2::Decompress;

use super::segment::{Fault, MAX_BYTES, Origin, Part, Segment, Summary};
use super::{Exited, Invalid, directory};

/// A recording that is open for reading. A recorder may go on appending to it and deleting from it.
pub struct Recording {
    path: PathBuf,
    /// Each segment's key frame, in the order of writing.
    key_frames: Vec<Sample>,
    /// The number of the last segment, which may still be being written.
    newest: u64,
    bytes: u64,
    /// A message about each segment that was found damaged, and whether it has been taken.
    warnings: Mutex<BTreeMap<u64, Option<String>>>,
}

/// Where a sample is. Positions are in the order of writing, whatever the clocks did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub(super) segment: u64,
    pub(super) block: usize,
}

/// One sample, without its tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Where it is.
    pub position: Position,
    /// Who wrote it.
    pub origin: Origin,
    /// Its time and its figures.
    pub summary: Summary,
}

impl Sample {
    /// Whether the same recorder took it after `earlier`, and not much later than it meant to.
    pub fn follows(&self, earlier: &Self) -> bool {
        /// On a host that is in trouble, the recorder too can be kept waiting.
        const MAX_DELAY: Duration = Duration::from_secs(30);
        let (now, then) = (&self.summary, &earlier.summary);
        self.origin == earlier.origin
            && self.position.segment <= earlier.position.segment + 1
            && now.uptime > then.uptime
            && now.uptime <= then.uptime + then.interval + MAX_DELAY
    }
}

impl Recording {
    /// Lists the segments in a directory.
    ///
    /// # Errors
    /// The directory or a segment cannot be read, there is no intact sample, or a segment has a newer
    /// version than this crate knows. The text names the directory and the cause.
    pub fn open(path: &Path) -> Result<Self, String> {
        let failed = |path: &Path, error: io::Error| format!("cannot read {path:?}: {error}");
        let (numbers, renamed) = directory::list(path).map_err(|error| failed(path, error))?;
        let mut recording = Self {
            path: path.into(),
            key_frames: Vec::new(),
            newest: numbers.last().copied().unwrap_or(0),
            bytes: 0,
            warnings: Mutex::default(),
        };
        for (number, path) in renamed {
            if numbers.binary_search(&number).is_err() {
                let name = path.file_name().unwrap_or_default();
                let what = format_args!(
                    "is missing, and {name:?} is not read (decompress it, or rename it)"
                );
                recording.warn(number, what);
            }
        }
        let mut previous = None;
        for &number in &numbers {
            let path = directory::path_of(path, number);
            let peeked = File::open(&path)
                .and_then(|file| Ok((file.metadata()?.len(), Segment::peek(file)?)));
            let (bytes, peeked) = match peeked {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                peeked => peeked.map_err(|error| failed(&path, error))?,
            };
            recording.bytes += bytes;
            if let Some(previous) = previous.replace(number).filter(|&it| it + 1 < number) {
                let what = match number - previous - 2 {
                    0 => "is missing".into(),
                    more => format!("and the {more} after it are missing"),
                };
                recording.warn(previous + 1, what);
            }
            match peeked {
                Ok((origin, summary)) => {
                    let position = Position {
                        segment: number,
                        block: 0,
                    };
                    recording.key_frames.push(Sample {
                        position,
                        origin,
                        summary,
                    });
                }
                Err(Fault::NewerVersion(version)) => {
                    return Err(format!(
                        "{path:?} has version {version}, which is newer than this throng (upgrade it)"
                    ));
                }
                Err(fault) => recording.note_fault(number, 0, fault),
            }
        }
        match (recording.last(), recording.untaken_warnings().pop()) {
            (Some(_), _) => Ok(recording),
            (None, Some(warning)) => Err(format!("{path:?} has no intact sample: {warning}")),
            (None, None) if numbers.is_empty() => Err(format!(
                "{path:?} holds no recording: it has no file named throng-*.rec"
            )),
            (None, None) => Err(format!("{path:?} has no sample yet")),
        }
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of its files when it was opened.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A message about each damaged segment that has been met since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.values_mut().filter_map(Option::take).collect()
    }

    fn untaken_warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.values().flatten().cloned().collect()
    }

    fn warn(&self, number: u64, what: impl std::fmt::Display) {
        let message = || {
            Some(format!(
                "{:?} {what}",
                directory::path_of(&self.path, number)
            ))
        };
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.entry(number).or_insert_with(message);
    }

    fn note_fault(&self, number: u64, intact: usize, fault: Fault) {
        let lost = match intact {
            0 => "all its samples are".into(),
            _ => format!("what follows its sample {intact} is"),
        };
        match fault {
            Fault::CutShort if number == self.newest => {}
            Fault::CutShort => self.warn(number, format_args!("is cut short, so {lost} lost")),
            _ => self.warn(number, format_args!("is damaged, so {lost} lost")),
        }
    }

    /// Notes that a block has the right checksums, and yet cannot be decoded. Returns the message.
    pub(super) fn note_invalid(&self, position: Position, cause: impl std::fmt::Display) -> String {
        let what = format!("is damaged at its sample {}: {cause}", position.block + 1);
        self.warn(position.segment, &what);
        format!(
            "{:?} {what}",
            directory::path_of(&self.path, position.segment)
        )
    }

    /// Reads a segment. One that has been deleted has no blocks.
    pub(super) fn segment(&self, number: u64) -> Segment {
        let mut bytes = Vec::new();
        let read = File::open(directory::path_of(&self.path, number)).and_then(|file| {
            let len = file.metadata()?.len();
            if len > MAX_BYTES as u64 {
                return Err(io::Error::other(format!(
                    "a segment has at most {} MiB",
                    MAX_BYTES >> 20
                )));
            }
            bytes.reserve_exact(len as usize);
            file.take(len).read_to_end(&mut bytes)
        });
        if let Err(error) = read {
            if error.kind() != ErrorKind::NotFound {
                self.warn(number, format_args!("cannot be read: {error}"));
            }
            return Segment::default();
        }
        let segment = Segment::new(bytes);
        segment
            .fault
            .inspect(|&fault| self.note_fault(number, segment.blocks.len(), fault));
        segment
    }

    fn samples_of(&self, key_frame: &Sample) -> Vec<Sample> {
        samples_in(
            key_frame.position.segment,
            &self.segment(key_frame.position.segment),
        )
        .collect()
    }

    /// The first sample that was written.
    pub fn first(&self) -> Option<Sample> {
        self.key_frames
            .iter()
            .find_map(|one| self.samples_of(one).first().copied())
    }

    /// The last sample that was written.
    pub fn last(&self) -> Option<Sample> {
        self.key_frames
            .iter()
            .rev()
            .find_map(|one| self.samples_of(one).pop())
    }

    /// The earliest sample and the latest, by the wall clock.
    pub fn span(&self) -> Option<[Sample; 2]> {
        let time = |one: &Sample| one.summary.time;
        let earliest = self.key_frames.iter().copied().min_by_key(time)?;
        let latest = self.key_frames.iter().copied().max_by_key(time)?;
        let ends = self
            .samples_of(&latest)
            .pop()
            .into_iter()
            .chain(self.last());
        Some([earliest, ends.max_by_key(time)?])
    }

    /// The key frame of a sample's segment, which is the quickest of its samples to rebuild.
    pub fn key_frame_of(&self, sample: &Sample) -> Sample {
        let after = (self.key_frames).partition_point(|one| one.position <= sample.position);
        after
            .checked_sub(1)
            .map_or(*sample, |index| self.key_frames[index])
    }

    /// Whether it was made by [`export`](super::export()).
    pub fn is_export(&self) -> bool {
        self.path.join(directory::EXPORT_MARK).exists()
    }

    /// The sample that was written before this one.
    pub fn before(&self, position: Position) -> Option<Sample> {
        let end = self
            .key_frames
            .partition_point(|one| one.position < position);
        let last_of = |one| {
            self.samples_of(one)
                .into_iter()
                .rfind(|it| it.position < position)
        };
        self.key_frames[..end].iter().rev().find_map(last_of)
    }

    /// The samples that were written after this one.
    pub fn after(&self, position: Position) -> impl Iterator<Item = Sample> {
        let start = self
            .key_frames
            .partition_point(|one| one.position.segment < position.segment);
        self.key_frames[start..]
            .iter()
            .flat_map(|one| self.samples_of(one))
            .filter(move |it| it.position > position)
    }

    /// Every sample, in the order of writing.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.key_frames.iter().flat_map(|one| self.samples_of(one))
    }

    /// The key frames of the segments that may stand for some of these times, and of the next one.
    fn key_frames_for(&self, times: &RangeInclusive<SystemTime>) -> impl Iterator<Item = &Sample> {
        let may_overlap = |index: usize| {
            let own = &self.key_frames[index];
            // A segment ends before the next begins, unless the clock was set back in between.
            let is_over = self.key_frames.get(index + 1).is_some_and(|next| {
                next.origin.boot == own.origin.boot
                    && !next.summary.has_clock_stepped(&own.summary)
                    && next.summary.time <= *times.start()
            });
            own.summary.time <= *times.end() && !is_over
        };
        let is_wanted =
            move |&index: &usize| may_overlap(index) || (index > 0 && may_overlap(index - 1));
        (0..self.key_frames.len())
            .filter(is_wanted)
            .map(|index| &self.key_frames[index])
    }

    /// The samples that stand for some of these times, in the order of writing. A sample stands for the
    /// time from its own until that of the sample which [follows](Sample::follows) it, or else until it
    /// [expires](Summary::expires).
    pub fn between(&self, times: RangeInclusive<SystemTime>) -> Vec<Sample> {
        let mut samples = self
            .key_frames_for(&times)
            .flat_map(|one| self.samples_of(one))
            .peekable();
        let mut found = Vec::new();
        while let Some(sample) = samples.next() {
            let summary = &sample.summary;
            // By this sample's clock, which may have been set since.
            let next = samples
                .peek()
                .filter(|next| next.origin.boot == sample.origin.boot);
            let end = next.map_or(summary.expires(), |next| {
                let time = match next.summary.has_clock_stepped(summary) {
                    true => summary.time_of(next.summary.uptime),
                    false => next.summary.time,
                };
                if next.follows(&sample) {
                    time
                } else {
                    time.min(summary.expires())
                }
            });
            if summary.time <= *times.end()
                && (*times.start() < end || *times.start() <= summary.time)
            {
                found.push(sample);
            }
        }
        found
    }

    /// The last sample before a time, and the first after it.
    pub fn around(&self, time: SystemTime) -> (Option<Sample>, Option<Sample>) {
        let (earlier, later): (Vec<&Sample>, Vec<&Sample>) = self
            .key_frames
            .iter()
            .partition(|one| one.summary.time <= time);
        let by_time = |one: &Sample| one.summary.time;
        let before = earlier
            .into_iter()
            .max_by_key(|one| by_time(one))
            .map(|one| self.samples_of(one));
        let before =
            before.and_then(|samples| samples.into_iter().rfind(|one| by_time(one) <= time));
        (before, later.into_iter().copied().min_by_key(by_time))
    }

    /// Calls `visit` on the lists that may have tasks which ended at these times.
    pub fn exits(
        &self,
        times: &RangeInclusive<SystemTime>,
        mut visit: impl FnMut(&Sample, &Exited<'_>),
    ) {
        let (mut inflater, mut bytes) = (Decompress::new(false), Vec::new());
        for key_frame in self.key_frames_for(times) {
            let segment = self.segment(key_frame.position.segment);
            for sample in samples_in(key_frame.position.segment, &segment) {
                if sample.summary.exits == 0 || sample.summary.expires() < *times.start() {
                    continue;
                }
                let inflated: Result<_, Invalid> = segment.inflate(
                    sample.position.block,
                    Part::Exits,
                    &mut inflater,
                    &mut bytes,
                );
                match inflated.and_then(|()| Exited::new(&bytes)) {
                    Ok(exited) => visit(&sample, &exited),
                    Err(cause) => drop(self.note_invalid(sample.position, cause)),
                }
            }
        }
    }
}

pub fn samples_in(number: u64, segment: &Segment) -> impl Iterator<Item = Sample> {
    segment
        .blocks
        .iter()
        .enumerate()
        .map(move |(block, it)| Sample {
            position: Position {
                segment: number,
                block,
            },
            origin: segment.origin,
            summary: it.summary,
        })
}
