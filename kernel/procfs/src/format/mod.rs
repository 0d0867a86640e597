//! Formatters for the files of `/proc`, from plain structs. Each takes time in proportion to what
//! it writes. The formatters for a task's `stat`, `statm` and `status` are in the same modules as
//! their parsers.

mod files;
mod ipc;
mod machine;
mod task_info;

use core::fmt;

pub use files::{LinkTarget, Mapping, Mount, NamespaceName};
pub use ipc::{IpcDetail, IpcKind, IpcObject};
pub use machine::{Activity, Cpu, Load, Machine, MemoryInfo, Settings, Slab};
pub use task_info::{NamespaceIds, TaskInfo};
pub(crate) use task_info::{letter, pages, put_all};

/// Receives the bytes of a file as they are printed. Any `FnMut(&[u8])` is a sink.
pub trait Sink {
    /// Appends `bytes`.
    fn put(&mut self, bytes: &[u8]);

    /// Lets `write!` be used on a sink, with no result to check.
    fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        struct Adapter<'s, S: ?Sized>(&'s mut S);
        impl<S: Sink + ?Sized> fmt::Write for Adapter<'_, S> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.put(text.as_bytes());
                Ok(())
            }
        }
        let _ = fmt::write(&mut Adapter(self), text);
    }
}

impl<F: FnMut(&[u8])> Sink for F {
    fn put(&mut self, bytes: &[u8]) {
        self(bytes);
    }
}

/// A sink that keeps only the byte range that one `pread` asks for, without allocating.
#[derive(Debug)]
pub struct RangeSink<'b> {
    /// How many more bytes come before the range.
    to_skip: u64,
    buffer: &'b mut [u8],
    /// How much of `buffer` is filled.
    length: usize,
}

impl<'b> RangeSink<'b> {
    /// Creates a sink that fills `buffer` with the file's bytes from `offset` on.
    pub fn new(offset: u64, buffer: &'b mut [u8]) -> Self {
        Self {
            to_skip: offset,
            buffer,
            length: 0,
        }
    }

    /// The bytes kept so far.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Sink for RangeSink<'_> {
    fn put(&mut self, bytes: &[u8]) {
        let skipped = self.to_skip.min(bytes.len() as u64);
        self.to_skip -= skipped;
        let (bytes, room) = (&bytes[skipped as usize..], &mut self.buffer[self.length..]);
        let length = bytes.len().min(room.len());
        room[..length].copy_from_slice(&bytes[..length]);
        self.length += length;
    }
}

/// A count of hundredths, displayed as `12.34`.
struct Hundredths(u64);

impl fmt::Display for Hundredths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}
