//! A segment's header and blocks, with their checksums and compression.

use std::io::{self, Read};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use flate2::{Compress, Compression, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::Invalid;

const MAGIC: [u8; 16] = *b"throng-recording";
const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 48;
pub const BLOCK_HEADER_BYTES: usize = 88;
/// The most that a segment may take, and that either part of a block may inflate to.
pub const MAX_BYTES: usize = 512 << 20;
/// A share that is not known.
const UNKNOWN: u16 = u16::MAX;

/// Who wrote a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The host's `boot_id`.
    pub boot: u128,
    /// A number that is the same for as long as one recorder runs.
    pub run: u64,
}

/// What a block says of its sample without being inflated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The time on the wall clock.
    pub time: SystemTime,
    /// The time since boot.
    pub uptime: Duration,
    /// How long after it the recorder meant to take the next.
    pub interval: Duration,
    /// The CPU time that the recorder has used since the sample before.
    pub cost: Duration,
    /// The recorder's resident size.
    pub resident_kib: u32,
    /// How many events have been lost since the sample before.
    pub dropped: u32,
    /// How many records of ended tasks it has.
    pub exits: u32,
    /// The numbers of processes, of threads, of runnable threads and of threads in state D.
    pub counts: [u32; 4],
    /// Since the sample before, the percentage of the CPUs' time that was not idle, and of the time in
    /// which some task waited for a CPU, for memory and for I/O.
    pub percents: [Option<f32>; 4],
}

/// One sample within the bytes of a segment.
#[derive(Clone)]
pub struct Block {
    pub summary: Summary,
    /// Where its state and its exits are, and what each inflates to.
    parts: [(Range<usize>, usize); 2],
    checksum: u32,
}

#[derive(Clone, Copy)]
pub enum Part {
    State,
    Exits,
}

/// The intact start of a segment.
#[derive(Default)]
pub struct Segment {
    pub origin: Origin,
    pub blocks: Vec<Block>,
    bytes: Vec<u8>,
    /// Why there are no more blocks, unless the file ends after the last.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The file ends within a block, as it can while that is being written.
    CutShort,
    Damaged,
    NewerVersion(u32),
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Takes `N` bytes that end with the checksum of the others, and returns those.
fn checked<const N: usize>(bytes: &[u8]) -> Result<Fixed<'_>, Fault> {
    let header = bytes.first_chunk::<N>().ok_or(Fault::CutShort)?;
    let (fields, sum) = header.split_at(N - size_of::<u32>());
    (checksum(fields).to_le_bytes() == sum)
        .then_some(Fixed(fields))
        .ok_or(Fault::Damaged)
}

/// The rest of a header, whose length is known to suffice.
struct Fixed<'a>(&'a [u8]);

impl Fixed<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (bytes, rest) = self
            .0
            .split_first_chunk()
            .expect("a header has all its fields");
        self.0 = rest;
        *bytes
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }

    fn nanoseconds(&mut self) -> Duration {
        Duration::from_nanos(u64::from_le_bytes(self.take()))
    }
}

/// Whether a file that starts with these bytes is part of a recording.
pub fn is_segment(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

impl Origin {
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(MAGIC);
        out.extend(VERSION.to_le_bytes());
        out.extend(self.boot.to_be_bytes());
        out.extend(self.run.to_le_bytes());
        out.extend(checksum(&out[start..]).to_le_bytes());
    }

    /// Every version has a header of this length, which starts and ends as this one does.
    fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut header = checked::<HEADER_BYTES>(bytes)?;
        match (header.take(), header.u32()) {
            (MAGIC, VERSION) => Ok(Self {
                boot: u128::from_be_bytes(header.take()),
                run: u64::from_le_bytes(header.take()),
            }),
            (MAGIC, version @ VERSION..) => Err(Fault::NewerVersion(version)),
            _ => Err(Fault::Damaged),
        }
    }
}

impl Summary {
    /// A summary in which only the clocks are known.
    pub fn at(time: SystemTime, uptime: Duration, interval: Duration) -> Self {
        Self {
            time,
            uptime,
            interval,
            cost: Duration::ZERO,
            resident_kib: 0,
            dropped: 0,
            exits: 0,
            counts: [0; 4],
            percents: [None; 4],
        }
    }

    /// When the next sample would be overdue. From then on, this one no longer stands for the host.
    pub fn expires(&self) -> SystemTime {
        self.time + self.interval + self.interval.max(Duration::from_secs(1))
    }

    /// The time on the wall clock of something that happened at `uptime`, in the same boot.
    pub fn time_of(&self, uptime: Duration) -> SystemTime {
        self.time - self.uptime + uptime
    }

    /// Whether the wall clock was set between an earlier sample of the same boot and this one.
    pub fn has_clock_stepped(&self, earlier: &Self) -> bool {
        let difference = self.time.duration_since(earlier.time_of(self.uptime));
        difference.unwrap_or_else(|back| back.duration()) > Duration::from_millis(500)
    }
}

/// Compresses parts and writes blocks.
pub struct BlockEncoder(Compress);

impl Default for BlockEncoder {
    fn default() -> Self {
        Self(Compress::new(Compression::fast(), false))
    }
}

impl BlockEncoder {
    /// Appends a block with this state and these exits.
    pub fn encode(&mut self, summary: &Summary, parts: [&[u8]; 2], out: &mut Vec<u8>) {
        let (start, mut header) = (out.len(), Vec::with_capacity(BLOCK_HEADER_BYTES));
        out.resize(start + BLOCK_HEADER_BYTES, 0);
        for part in parts {
            let before = out.len();
            if !part.is_empty() {
                self.0.reset();
                out.reserve(part.len() + part.len() / 4 + 128);
                let status = self.0.compress_vec(part, out, FlushCompress::Finish);
                assert_eq!(
                    status.ok(),
                    Some(Status::StreamEnd),
                    "there is room for any result"
                );
            }
            header.extend(
                [out.len() - before, part.len()]
                    .map(|len| (len as u32).to_le_bytes())
                    .as_flattened(),
            );
        }
        let unix = summary
            .time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        for time in [unix, summary.uptime, summary.interval] {
            header.extend((time.as_nanos() as u64).to_le_bytes());
        }
        let cost = summary.cost.as_micros().try_into().unwrap_or(u32::MAX);
        let counts = [cost, summary.resident_kib, summary.dropped, summary.exits];
        header.extend(
            counts
                .into_iter()
                .chain(summary.counts)
                .flat_map(u32::to_le_bytes),
        );
        let hundredths = |percent: f32| (percent.clamp(0.0, 100.0) * 100.0).round() as u16;
        header.extend(
            summary
                .percents
                .map(|one| one.map_or(UNKNOWN, hundredths).to_le_bytes())
                .as_flattened(),
        );
        header.extend(checksum(&out[start + BLOCK_HEADER_BYTES..]).to_le_bytes());
        header.extend(checksum(&header).to_le_bytes());
        out[start..][..BLOCK_HEADER_BYTES].copy_from_slice(&header);
    }
}

/// Encodes a segment again, after `edit` has changed each block's summary, state and exits. It lets a
/// fuzzer past the checksums.
pub fn rewrite(bytes: &[u8], mut edit: impl FnMut(&mut Summary, &mut [Vec<u8>; 2])) -> Vec<u8> {
    let (segment, mut out) = (Segment::new(bytes.into()), Vec::new());
    let (mut inflater, mut encoder) = (Decompress::new(false), BlockEncoder::default());
    segment.origin.encode(&mut out);
    for (index, block) in segment.blocks.iter().enumerate() {
        let (mut summary, mut parts) = (block.summary, [Vec::new(), Vec::new()]);
        for part in [Part::State, Part::Exits] {
            _ = segment.inflate(index, part, &mut inflater, &mut parts[part as usize]);
        }
        edit(&mut summary, &mut parts);
        encoder.encode(&summary, [&parts[0], &parts[1]], &mut out);
    }
    out
}

impl Block {
    /// Decodes the header of the block at `start`.
    fn decode(bytes: &[u8], start: usize) -> Result<Self, Fault> {
        let mut header = checked::<BLOCK_HEADER_BYTES>(&bytes[start..])?;
        let mut end = start + BLOCK_HEADER_BYTES;
        let parts = [(); 2].map(|()| {
            let start = end;
            end += header.u32() as usize;
            (start..end, header.u32() as usize)
        });
        let summary = Summary {
            time: SystemTime::UNIX_EPOCH + header.nanoseconds(),
            uptime: header.nanoseconds(),
            interval: header.nanoseconds(),
            cost: Duration::from_micros(header.u32().into()),
            resident_kib: header.u32(),
            dropped: header.u32(),
            exits: header.u32(),
            counts: [(); 4].map(|()| header.u32()),
            percents: [(); 4].map(|()| {
                let hundredths = u16::from_le_bytes(header.take());
                (hundredths <= 10_000).then(|| f32::from(hundredths) / 100.0)
            }),
        };
        Ok(Self {
            summary,
            parts,
            checksum: header.u32(),
        })
    }
}

impl Segment {
    /// Reads only the origin and the key frame's summary.
    pub fn peek(file: impl Read) -> io::Result<Result<(Origin, Summary), Fault>> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + BLOCK_HEADER_BYTES);
        file.take(bytes.capacity() as u64).read_to_end(&mut bytes)?;
        let with_summary = |origin| Ok((origin, Block::decode(&bytes, HEADER_BYTES)?.summary));
        Ok(Origin::decode(&bytes).and_then(with_summary))
    }

    /// Finds the blocks, up to the first that is not intact.
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut segment = Self {
            bytes,
            ..Self::default()
        };
        segment.fault = segment.find_blocks().err();
        segment
    }

    fn find_blocks(&mut self) -> Result<(), Fault> {
        self.origin = Origin::decode(&self.bytes)?;
        let mut start = HEADER_BYTES;
        while start < self.bytes.len() {
            let block = Block::decode(&self.bytes, start)?;
            let payload = self
                .bytes
                .get(start + BLOCK_HEADER_BYTES..block.parts[1].0.end);
            let is_in_order = self.blocks.last().is_none_or(|last| {
                last.summary.time < block.summary.time && last.summary.uptime < block.summary.uptime
            });
            if checksum(payload.ok_or(Fault::CutShort)?) != block.checksum || !is_in_order {
                return Err(Fault::Damaged);
            }
            start = block.parts[1].0.end;
            self.blocks.push(block);
        }
        Ok(())
    }

    /// Replaces `out` with one part of a block.
    pub fn inflate(
        &self,
        block: usize,
        part: Part,
        inflater: &mut Decompress,
        out: &mut Vec<u8>,
    ) -> Result<(), Invalid> {
        /// DEFLATE cannot do better.
        const MAX_RATIO: usize = 1032;
        let (range, len) = self.blocks[block].parts[part as usize].clone();
        out.clear();
        if len > MAX_BYTES.min(range.len() * MAX_RATIO) {
            return Err("a block is too large");
        }
        if len > 0 {
            out.resize(len, 0);
            inflater.reset(false);
            let status = inflater.decompress(&self.bytes[range], out, FlushDecompress::Finish);
            if status.ok() != Some(Status::StreamEnd) || inflater.total_out() != len as u64 {
                return Err("a block cannot be inflated");
            }
        }
        Ok(())
    }
}
