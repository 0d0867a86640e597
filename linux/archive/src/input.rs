//! Splitting a file into lines, decompressing it if need be, within limits on its size.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;

use crate::MAX_FILE_BYTES;

const MAX_LINE_BYTES: u64 = 64 << 20;
/// The most lines that a file may have, including blank ones.
const MAX_LINES: u32 = 1 << 24;

/// Reading a gzip file may take this much memory, plus [`MEMORY_PER_PACKED_BYTE`] for each byte of
/// it that has been read. gzip can pack text 1,000 to 1, but a real snapshot takes far less than
/// this, because every line has numbers of its own.
const BASE_MEMORY_BYTES: u64 = 64 << 20;
const MEMORY_PER_PACKED_BYTE: u64 = 200;
/// How many copies of a line exist while it is parsed and stored.
const LINE_COPIES: u64 = 4;

const BUFFER_BYTES: usize = 1 << 16;
const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The magic numbers of other kinds of file, each with the error message for such a file.
const OTHER_KINDS: [(&[u8], &str); 6] = [
    (
        b"\xff\xfe",
        "it is UTF-16 (iconv -f UTF-16 -t UTF-8 restores it)",
    ),
    (
        b"\xfe\xff",
        "it is UTF-16 (iconv -f UTF-16 -t UTF-8 restores it)",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "it is packed with zstd, and only gzip is read (unpack it first)",
    ),
    (
        b"\xfd7zXZ",
        "it is packed with xz, and only gzip is read (unpack it first)",
    ),
    (
        b"BZh",
        "it is packed with bzip2, and only gzip is read (unpack it first)",
    ),
    (b"PK\x03\x04", "it is a zip archive (unpack it first)"),
];

/// The error message for a file that is larger than [`MAX_FILE_BYTES`].
pub fn too_large() -> String {
    format!(
        "a snapshot has at most {} GiB, unpacked",
        MAX_FILE_BYTES >> 30
    )
}

/// Counts the bytes that are read through it.
struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        self.1.set(self.1.get() + bytes as u64);
        Ok(bytes)
    }
}

/// A file that is being read a line at a time.
pub struct Input<'a> {
    input: Box<dyn BufRead + 'a>,
    is_compressed: bool,
    line: Vec<u8>,
    /// The number of the current line, or of the line that could not be read.
    pub number: u32,
    /// How many bytes have been read, after decompression.
    bytes: u64,
    /// How many bytes have been read, before decompression.
    packed_bytes: Rc<Cell<u64>>,
}

impl<'a> Input<'a> {
    pub fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        input
            .by_ref()
            .take(GZIP.len() as u64)
            .read_to_end(&mut start)?;
        let is_compressed = start == GZIP;
        let packed_bytes = Rc::default();
        let input = Counted(
            io::Cursor::new(start).chain(input),
            Rc::clone(&packed_bytes),
        );
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        let input: Box<dyn BufRead> = match is_compressed {
            true => Box::new(BufReader::with_capacity(
                BUFFER_BYTES,
                MultiGzDecoder::new(input),
            )),
            false => Box::new(input),
        };
        Ok(Self {
            input,
            is_compressed,
            line: Vec::new(),
            number: 0,
            bytes: 0,
            packed_bytes,
        })
    }

    /// Moves to the next line that is not blank, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool, String> {
        loop {
            self.line.clear();
            let read = self
                .input
                .by_ref()
                .take(MAX_LINE_BYTES + 1)
                .read_until(b'\n', &mut self.line);
            if let Ok(0) = read {
                return Ok(false);
            }
            self.number += 1;
            let length = read.map_err(|error| match error.raw_os_error() {
                None if self.is_compressed => format!("the gzip stream is cut or damaged: {error}"),
                _ => error.to_string(),
            })? as u64;
            self.bytes += length;
            if let Some((_, cause)) = OTHER_KINDS
                .iter()
                .find(|kind| self.number == 1 && self.line.starts_with(kind.0))
            {
                return Err((*cause).into());
            } else if length > MAX_LINE_BYTES {
                return Err(format!("a line has at most {} MiB", MAX_LINE_BYTES >> 20));
            } else if self.bytes > MAX_FILE_BYTES {
                return Err(too_large());
            } else if self.number > MAX_LINES {
                return Err(format!("a snapshot has at most {MAX_LINES} lines"));
            } else if !self.trimmed().is_empty() {
                return Ok(true);
            }
        }
    }

    /// The length of the current line.
    pub fn line_bytes(&self) -> usize {
        self.line.len()
    }

    /// Fails if parsing the current line, with `held` bytes of memory taken by the earlier lines,
    /// would take more memory than the size of a compressed file can justify.
    pub fn check_memory(&self, held: usize) -> Result<(), String> {
        let needed = held as u64 + LINE_COPIES * self.line.len() as u64;
        let allowed = BASE_MEMORY_BYTES + MEMORY_PER_PACKED_BYTE * self.packed_bytes.get();
        if self.is_compressed && needed > allowed {
            return Err(format!(
                "a gzip file may take {} MiB of memory plus {MEMORY_PER_PACKED_BYTE} times its size, and this one needs more (if you trust it, unpack it first)",
                BASE_MEMORY_BYTES >> 20
            ));
        }
        Ok(())
    }

    fn trimmed(&self) -> &[u8] {
        self.line
            .strip_prefix(BYTE_ORDER_MARK.as_bytes())
            .unwrap_or(&self.line)
            .trim_ascii_end()
    }

    /// The current line, without any byte order mark or trailing whitespace.
    pub fn text(&self) -> Result<&str, String> {
        str::from_utf8(self.trimmed())
            .map_err(|error| format!("byte {} is not UTF-8", error.valid_up_to() + 1))
    }

    /// Whether the line ends in a newline. The last line of a truncated file does not.
    pub fn has_newline(&self) -> bool {
        self.line.ends_with(b"\n")
    }
}
