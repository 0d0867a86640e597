//! Appending samples, and deleting the oldest.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_scan::{Task, Tid};

use super::lines::Lines;
use super::segment::{BLOCK_HEADER_BYTES, BlockEncoder, HEADER_BYTES, Origin, Summary};
use super::{ExitList, Note, Table, directory, notes};
use crate::{Metadata, header, host_lines, json, limit_lines};

/// A segment ends after this many samples, or once its deltas inflate to this size. Both bound the time
/// that it takes to rebuild a sample.
const SEGMENT_SAMPLES: u32 = 300;
const SEGMENT_DELTA_BYTES: usize = 24 << 20;
/// It also ends at this fraction of the size or the age that is kept, since it is deleted whole.
const MIN_SEGMENTS: u32 = 8;

/// How much of a recording is kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The most that its files may add up to.
    pub max_bytes: u64,
    /// A segment is deleted once its last sample is this old.
    pub max_age: Duration,
}

/// What a sample holds besides its living tasks.
pub struct Contents<'a> {
    /// Its `counts` and `exits` are filled in when it is written.
    pub summary: Summary,
    /// The clocks in its `host` are taken from the summary.
    pub metadata: &'a Metadata,
    /// See [`Note`].
    pub notes: &'a [Note],
    /// The tasks that have ended since the last sample.
    pub exits: &'a ExitList,
}

/// Appends to a recording. While it exists, no other can be opened on the same directory.
pub struct Writer {
    path: PathBuf,
    /// It holds the lock.
    directory: Arc<File>,
    retention: Retention,
    origin: Origin,
    /// The segments that are complete, oldest first.
    closed: VecDeque<Closed>,
    open: Option<Open>,
    next_number: u64,
    /// The size of all segments, and the most that it has been.
    bytes: u64,
    peak_bytes: u64,
    /// Files that have been written to since [`take_unsynced`](Self::take_unsynced).
    unsynced: Vec<Arc<File>>,

    table: Table,
    /// The changes to `table` that no block has yet.
    changes: Vec<u8>,
    /// The metadata and the notes of the last block.
    lines: [Lines; 2],
    encoder: BlockEncoder,
}

struct Closed {
    number: u64,
    bytes: u64,
    /// When it was last written to, counted from boot. That is negative for an earlier boot, and does
    /// not change if the wall clock is set.
    written: f64,
}

struct Open {
    file: Arc<File>,
    closed: Closed,
    key_frame_bytes: u64,
    samples: u32,
    delta_bytes: usize,
    first: Summary,
    last: Summary,
}

impl Writer {
    /// Creates the directory if need be, for its owner alone. `booted` is when the host booted.
    ///
    /// # Errors
    /// The directory cannot be used. The kind is `ResourceBusy` if another writer has it.
    pub fn open(
        path: &Path,
        retention: Retention,
        origin: Origin,
        booted: SystemTime,
    ) -> io::Result<Self> {
        let (directory, closed) = claim(path, booted)?;
        let bytes = closed.iter().map(|one| one.bytes).sum();
        Ok(Self {
            path: path.into(),
            directory: Arc::new(directory),
            retention,
            origin,
            next_number: closed.back().map_or(1, |last| last.number + 1),
            closed,
            open: None,
            bytes,
            peak_bytes: bytes,
            unsynced: Vec::new(),
            table: Table::default(),
            changes: Vec::new(),
            lines: Default::default(),
            encoder: BlockEncoder::default(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Starts afresh if the directory has been removed or renamed, since the lock has gone with it.
    fn follow_path(&mut self, summary: &Summary) -> io::Result<()> {
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        if self.path.metadata().map(identity).ok() != Some(identity(self.directory.metadata()?)) {
            self.begin_segment(self.origin);
            let (directory, closed) = claim(&self.path, summary.time_of(Duration::ZERO))?;
            self.next_number = closed.back().map_or(1, |last| last.number + 1);
            self.bytes = closed.iter().map(|one| one.bytes).sum();
            (self.directory, self.closed, self.peak_bytes) = (directory.into(), closed, self.bytes);
        }
        Ok(())
    }

    /// Makes the next sample a key frame, of this origin.
    pub fn begin_segment(&mut self, origin: Origin) {
        self.closed.extend(self.open.take().map(|open| open.closed));
        self.origin = origin;
    }

    /// The living tasks, as of the last [`update`](Self::update).
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Sets the next sample's tasks, from what a [scan](throng_scan::changes::Update) found.
    pub fn update<'a>(&mut self, changed: impl Iterator<Item = Task<'a>>, gone: &[Tid]) {
        if !std::mem::take(&mut self.changes).is_empty() {
            // No block has the changes before these.
            self.begin_segment(self.origin);
        }
        self.table.update(changed, gone, &mut self.changes);
    }

    /// Writes a sample with one `pwrite`, after deleting what is too old or leaves it no room.
    ///
    /// If the disk is full, it deletes the oldest segments, but keeps half of what the recording has
    /// had: whatever fills the disk would take the freed space too.
    ///
    /// # Errors
    /// The sample was not written, and the next will be a key frame. The kind is `InvalidInput` if
    /// a key frame is larger than the whole recording may be.
    pub fn append(&mut self, contents: &Contents<'_>) -> io::Result<()> {
        self.follow_path(&contents.summary)?;
        let summary = Summary {
            counts: self.table.counts(),
            exits: contents.exits.count(),
            ..contents.summary
        };
        let lines = [
            encode_metadata(contents.metadata),
            notes::encode(contents.notes),
        ]
        .map(|text| Lines::parse(&text));
        let mut exits = Vec::new();
        contents.exits.encode(
            [&contents.metadata.users, &contents.metadata.groups],
            &mut exits,
        );

        let (mut block, mut state) = (Vec::new(), std::mem::take(&mut self.changes));
        if self
            .open
            .as_ref()
            .is_some_and(|open| self.can_continue(open, &summary))
        {
            if state.is_empty() {
                state.push(0);
            }
            lines
                .iter()
                .zip(&self.lines)
                .for_each(|(new, old)| new.encode(old, &mut state));
            self.encoder.encode(&summary, [&state, &exits], &mut block);
        }
        let open_bytes = self.open.as_ref().map_or(0, |open| open.closed.bytes);
        if block.is_empty() || open_bytes + block.len() as u64 > self.retention.max_bytes {
            self.begin_segment(self.origin);
            (block, state) = Default::default();
            self.table.encode_all(&mut state);
            lines
                .iter()
                .for_each(|new| new.encode(&Lines::default(), &mut state));
            self.origin.encode(&mut block);
            self.encoder.encode(&summary, [&state, &exits], &mut block);
        }
        self.lines = lines;
        let result = self.store(&block, state.len(), &summary);
        if result.is_err() {
            self.begin_segment(self.origin);
        }
        result
    }

    /// The files to pass to `fdatasync`, so that a power cut loses none of the samples so far.
    pub fn take_unsynced(&mut self) -> Vec<Arc<File>> {
        std::mem::take(&mut self.unsynced)
    }

    /// Whether the next sample can be a delta in this segment.
    fn can_continue(&self, open: &Open, next: &Summary) -> bool {
        let max_bytes =
            (self.retention.max_bytes / u64::from(MIN_SEGMENTS)).max(2 * open.key_frame_bytes);
        let is_deleted = || open.file.metadata().is_ok_and(|file| file.nlink() == 0);
        open.samples < SEGMENT_SAMPLES
            && open.delta_bytes < SEGMENT_DELTA_BYTES
            && open.closed.bytes < max_bytes.min(SEGMENT_DELTA_BYTES as u64)
            && next.uptime.saturating_sub(open.first.uptime) < self.retention.max_age / MIN_SEGMENTS
            && next.time > open.last.time
            && next.uptime > open.last.uptime
            && !next.has_clock_stepped(&open.last)
            && !is_deleted()
    }

    fn store(&mut self, block: &[u8], state_bytes: usize, summary: &Summary) -> io::Result<()> {
        let (len, now) = (block.len() as u64, summary.uptime.as_secs_f64());
        if len > self.retention.max_bytes {
            let cause =
                format!("one sample takes {len} bytes, which is more than the size to keep");
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let is_old =
            |segment: &Closed, max_age: Duration| now - segment.written > max_age.as_secs_f64();
        while (self.closed.front()).is_some_and(|oldest| {
            self.bytes + len > self.retention.max_bytes || is_old(oldest, self.retention.max_age)
        }) {
            self.delete_oldest()?;
        }
        loop {
            match self.write(block, summary) {
                Ok(()) => break,
                Err(error) => {
                    let is_full = matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    );
                    let can_go = |oldest: &Closed| self.bytes - oldest.bytes >= self.peak_bytes / 2;
                    if !is_full || !self.closed.front().is_some_and(can_go) {
                        return Err(error);
                    }
                    self.delete_oldest()?;
                }
            }
        }
        if let Some(open) = &mut self.open {
            open.delta_bytes += if open.samples > 0 { state_bytes } else { 0 };
            (open.samples, open.last) = (open.samples + 1, *summary);
            (open.closed.bytes, open.closed.written) = (open.closed.bytes + len, now);
            if !self
                .unsynced
                .iter()
                .any(|file| Arc::ptr_eq(file, &open.file))
            {
                self.unsynced.push(open.file.clone());
            }
        }
        self.bytes += len;
        self.peak_bytes = self
            .peak_bytes
            .max(self.bytes)
            .min(self.retention.max_bytes);
        Ok(())
    }

    /// Writes to the open segment, or else to a new one. If that fails, it leaves nothing behind.
    fn write(&mut self, block: &[u8], summary: &Summary) -> io::Result<()> {
        if let Some(Open { file, closed, .. }) = &self.open {
            return (file.write_all_at(block, closed.bytes))
                .inspect_err(|_| drop(file.set_len(closed.bytes)));
        }
        let (number, path) = (
            self.next_number,
            directory::path_of(&self.path, self.next_number),
        );
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        self.next_number += u64::from(
            file.as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists),
        );
        let file = file?;
        file.write_all_at(block, 0)
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        debug_assert!(block.len() > HEADER_BYTES + BLOCK_HEADER_BYTES);
        self.next_number += 1;
        // Only the last segment and the one before it are left to sync, even if nobody takes them.
        self.unsynced.drain(..self.unsynced.len().saturating_sub(1));
        self.unsynced.insert(0, self.directory.clone());
        self.open = Some(Open {
            file: Arc::new(file),
            closed: Closed {
                number,
                bytes: 0,
                written: 0.0,
            },
            key_frame_bytes: block.len() as u64,
            samples: 0,
            delta_bytes: 0,
            first: *summary,
            last: *summary,
        });
        Ok(())
    }

    fn delete_oldest(&mut self) -> io::Result<()> {
        if let Some(oldest) = self.closed.front() {
            match fs::remove_file(directory::path_of(&self.path, oldest.number)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.bytes -= oldest.bytes,
            }
            self.closed.pop_front();
        }
        Ok(())
    }
}

/// Creates and locks a directory, and lists its segments.
fn claim(path: &Path, booted: SystemTime) -> io::Result<(File, VecDeque<Closed>)> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
    let directory = File::open(path)?;
    directory.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::new(ErrorKind::ResourceBusy, "another recorder is using it")
        }
        TryLockError::Error(error) => error,
    })?;
    let mut closed = VecDeque::new();
    for number in directory::segments(path)? {
        let file = directory::path_of(path, number).metadata()?;
        let written = match file.modified()?.duration_since(booted) {
            Ok(after) => after.as_secs_f64(),
            Err(before) => -before.duration().as_secs_f64(),
        };
        closed.push_back(Closed {
            number,
            bytes: file.len(),
            written,
        });
    }
    Ok((directory, closed))
}

/// The lines of a snapshot file, other than its tasks and its last. The clocks are 0, so that the
/// header seldom changes.
fn encode_metadata(metadata: &Metadata) -> Vec<u8> {
    let mut text = Vec::new();
    json::push_line(&mut text, |object| {
        header::encode_at(metadata, [0.0; 2], object)
    });
    host_lines::encode(metadata, &mut text);
    limit_lines::encode(metadata, &mut text);
    text
}
