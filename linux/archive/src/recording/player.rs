//! Rebuilding samples from their blocks.

use std::sync::Arc;
use std::time::SystemTime;

use flate2::Decompress;
use throng_scan::{Pid, Subject, Task, Tid, stored};

use super::lines::Lines;
use super::segment::{Part, Segment};
use super::table::Touched;
use super::varint::Input;
use super::{Exited, Invalid, Note, Position, Recording, Sample, Table, notes};
use crate::line::Line;
use crate::{Metadata, SnapshotFile, header, host_lines, limit_lines};

/// Holds one sample of a recording at a time. Moving to the next costs only what changed.
pub struct Player {
    recording: Arc<Recording>,
    segment: Segment,
    /// The sample that the members below hold.
    sample: Sample,
    /// False after an error, which can leave them half changed.
    is_valid: bool,
    table: Table,
    /// The metadata and the notes.
    lines: [Lines; 2],
    /// What the last move changed.
    touched: Touched,
    inflater: Decompress,
    buffer: Vec<u8>,
}

impl Player {
    /// Rebuilds a sample. All its tasks count as changed.
    ///
    /// # Errors
    /// As for [`go_to`](Self::go_to).
    pub fn new(recording: Arc<Recording>, sample: &Sample) -> Result<Self, String> {
        let mut player = Self {
            recording,
            segment: Segment::default(),
            sample: *sample,
            is_valid: false,
            table: Table::default(),
            lines: Default::default(),
            touched: Touched::default(),
            inflater: Decompress::new(false),
            buffer: Vec::new(),
        };
        player.go_to(sample)?;
        Ok(player)
    }

    /// Moves to another sample.
    ///
    /// # Errors
    /// It has been deleted since it was listed, or cannot be decoded.
    pub fn go_to(&mut self, sample: &Sample) -> Result<(), String> {
        let (from, to) = (self.sample.position, sample.position);
        let is_in_segment = std::mem::take(&mut self.is_valid) && from.segment == to.segment;
        if !is_in_segment || to.block >= self.segment.blocks.len() {
            self.segment = self.recording.segment(to.segment);
        }
        if to.block >= self.segment.blocks.len() {
            return Err(format!(
                "that sample of {:?} has just been deleted",
                self.recording.path()
            ));
        }
        let first = if is_in_segment && from.block <= to.block {
            from.block + 1
        } else {
            0
        };
        let before = (first != to.block || first == 0).then(|| Vec::from_iter(self.table.keys()));
        if first == 0 {
            (self.table, self.lines) = Default::default();
        }
        for block in first..=to.block {
            let decoded = self.decode(block);
            decoded
                .map_err(|cause| self.recording.note_invalid(Position { block, ..to }, cause))?;
        }
        if let Some(mut before) = before {
            before.retain(|&key| !self.table.has(key));
            self.touched = Touched {
                changed: (self.table.keys_in_order().into_iter())
                    .map(|key| (key, false))
                    .collect(),
                gone: before,
            };
        }
        (self.sample, self.is_valid) = (*sample, true);
        Ok(())
    }

    fn decode(&mut self, block: usize) -> Result<(), Invalid> {
        (self.segment).inflate(block, Part::State, &mut self.inflater, &mut self.buffer)?;
        let mut input = Input(&self.buffer);
        self.touched.changed.clear();
        self.touched.gone.clear();
        self.table.decode(&mut input, &mut self.touched)?;
        self.lines
            .iter_mut()
            .try_for_each(|lines| lines.decode(&mut input))
    }

    /// The recording.
    pub fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    /// The sample that it holds.
    pub fn sample(&self) -> &Sample {
        &self.sample
    }

    /// That sample's tasks.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The records that the last move may have added or changed. A process's precedes its threads'.
    pub fn changed(&self) -> impl Iterator<Item = Task<'_>> {
        self.touched
            .changed
            .iter()
            .filter_map(|&(key, _)| self.table.get(key))
    }

    /// The same, in two sets. The second is the threads of which only counters and the CPU have changed.
    /// Most are such, and they come without their texts, which is much quicker.
    pub fn changed_and_counted(
        &self,
    ) -> (
        impl Iterator<Item = Task<'_>>,
        impl Iterator<Item = &Task<'static>>,
    ) {
        let records = |only_counters| {
            let keys = self
                .touched
                .changed
                .iter()
                .filter(move |it| it.1 == only_counters);
            keys.filter_map(|it| self.table.record(it.0))
        };
        (
            records(false).map(|record| record.task()),
            records(true).map(|record| &record.numbers),
        )
    }

    /// Those of them that are of one process.
    pub fn changed_in(&self, pid: Pid) -> impl Iterator<Item = Task<'_>> {
        let records = self
            .touched
            .changed
            .iter()
            .filter_map(|&(key, _)| self.table.record(key));
        records
            .filter(move |record| record.numbers.pid == pid)
            .map(|record| record.task())
    }

    /// The records that it removed, some of whose TIDs new tasks may have. A process that is left with
    /// one thread loses the record of that thread.
    pub fn gone(&self) -> impl Iterator<Item = (Tid, Subject)> {
        self.touched
            .gone
            .iter()
            .map(|key| (key.tid(), key.subject()))
    }

    /// The sample's notes.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.lines[1]
            .texts()
            .filter_map(|line| notes::decode(&line))
    }

    /// The tasks that the sample lists as having ended.
    ///
    /// # Errors
    /// They cannot be decoded.
    pub fn exits(&mut self) -> Result<Exited<'_>, String> {
        let position = self.sample.position;
        let inflated = self.segment.inflate(
            position.block,
            Part::Exits,
            &mut self.inflater,
            &mut self.buffer,
        );
        (inflated.and_then(|()| Exited::new(&self.buffer)))
            .map_err(|cause| self.recording.note_invalid(position, cause))
    }

    /// The sample's metadata.
    ///
    /// # Errors
    /// It cannot be decoded.
    pub fn metadata(&self) -> Result<Metadata, String> {
        self.decode_metadata()
            .map_err(|cause| self.recording.note_invalid(self.sample.position, cause))
    }

    fn decode_metadata(&self) -> Result<Metadata, String> {
        let mut metadata = None;
        for text in self.lines[0].texts() {
            let text = String::from_utf8(text).map_err(|error| error.to_string())?;
            let line = Line::parse(&text).map_err(|error| error.to_string())?;
            match &mut metadata {
                None => metadata = Some(header::decode(&line)?),
                Some(metadata) => {
                    let kind = line.bytes("type")?;
                    _ = host_lines::decode(kind, &line, metadata)?
                        || limit_lines::decode(kind, &line, metadata)?;
                }
            }
        }
        let (mut metadata, summary) = (metadata.ok_or("it has no header")?, &self.sample.summary);
        let time = summary
            .time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let host = stored::host(
            time,
            summary.uptime,
            metadata.host.memory_kib,
            metadata.host.pid_max,
        );
        metadata.host = host.ok_or("its time is out of range")?;
        Ok(metadata)
    }

    /// The sample as a snapshot file, which is named `name` in messages.
    ///
    /// # Errors
    /// Its metadata cannot be decoded.
    pub fn snapshot(&self, name: String) -> Result<SnapshotFile, String> {
        self.file(name, true)
    }

    /// The same without threads, which is quicker.
    ///
    /// # Errors
    /// As for [`snapshot`](Self::snapshot).
    pub fn processes(&self) -> Result<SnapshotFile, String> {
        self.file(format!("{:?}", self.recording.path()), false)
    }

    fn file(&self, name: String, has_threads: bool) -> Result<SnapshotFile, String> {
        let metadata = self.metadata()?;
        let tasks = self
            .table
            .stored(metadata.host.clone(), metadata.blocked.clone(), has_threads);
        Ok(SnapshotFile::from_parts(name, metadata, tasks))
    }
}
