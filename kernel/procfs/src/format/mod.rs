//! Linux's text, from plain structs. Each formatter takes time in proportion to what it writes.

mod ipc;
mod machine;
mod profile;

use core::fmt;

pub use ipc::{IpcDetail, IpcKind, IpcObject};
pub use machine::{Activity, Cpu, Load, Machine, MemoryInfo, Settings, Slab};
pub use profile::{Numbers, Profile};
pub(crate) use profile::{letter, pages, put_all};

/// Where a file's bytes go. Any closure that takes them is one.
pub trait Sink {
    /// Takes the next bytes.
    fn put(&mut self, bytes: &[u8]);

    /// So that `write!` works on it, with no result to check.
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

/// A sink that keeps the part of a file that one `pread` asks for, with no allocation.
#[derive(Debug)]
pub struct Window<'b> {
    to_skip: u64,
    buffer: &'b mut [u8],
    length: usize,
}

impl<'b> Window<'b> {
    /// It fills `buffer` with the bytes from `offset` on.
    pub fn new(offset: u64, buffer: &'b mut [u8]) -> Self {
        Self {
            to_skip: offset,
            buffer,
            length: 0,
        }
    }

    /// What it has kept.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Sink for Window<'_> {
    fn put(&mut self, bytes: &[u8]) {
        let skipped = self.to_skip.min(bytes.len() as u64);
        self.to_skip -= skipped;
        let (bytes, room) = (&bytes[skipped as usize..], &mut self.buffer[self.length..]);
        let length = bytes.len().min(room.len());
        room[..length].copy_from_slice(&bytes[..length]);
        self.length += length;
    }
}

/// Hundredths, as `12.34`.
struct Hundredths(u64);

impl fmt::Display for Hundredths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}
