//! Pipes.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use linux_raw_sys::general::{PIPE_BUF, POLLERR, POLLHUP, POLLIN, POLLOUT};
use spin::Mutex;

use crate::errno::*;
use crate::wait::{self, Channel};

const CAPACITY: usize = 65_536;

struct Pipe {
    bytes: VecDeque<u8>,
    /// Whether either end has been closed.
    is_broken: bool,
    inode: u64,
}

pub struct PipeEnd {
    pipe: Arc<Mutex<Pipe>>,
    is_for_writing: bool,
}

/// The end for reading, and the end for writing.
pub fn new() -> [PipeEnd; 2] {
    let (bytes, inode) = (VecDeque::new(), super::tree::next_inode());
    let pipe = Arc::new(Mutex::new(Pipe {
        bytes,
        is_broken: false,
        inode,
    }));
    [false, true].map(|is_for_writing| PipeEnd {
        pipe: pipe.clone(),
        is_for_writing,
    })
}

impl PipeEnd {
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let pipe = &mut *self.pipe.lock();
        ensure(!pipe.bytes.is_empty() || pipe.is_broken, EAGAIN)?;
        let length = buffer.len().min(pipe.bytes.len());
        (buffer.iter_mut().zip(pipe.bytes.drain(..length))).for_each(|(slot, byte)| *slot = byte);
        wait::wake_all(self.channel());
        Ok(length)
    }

    /// It writes all the bytes or none. They are never more than `PIPE_BUF`.
    pub fn write(&self, bytes: &[u8]) -> Result<usize> {
        let pipe = &mut *self.pipe.lock();
        ensure(!pipe.is_broken, EPIPE)?;
        ensure(pipe.bytes.len() + bytes.len() <= CAPACITY, EAGAIN)?;
        pipe.bytes.extend(bytes);
        wait::wake_all(self.channel());
        Ok(bytes.len())
    }

    pub fn poll(&self) -> u32 {
        let pipe = self.pipe.lock();
        let (is_ready, ready, broken) = match self.is_for_writing {
            true => (
                pipe.bytes.len() + PIPE_BUF as usize <= CAPACITY,
                POLLOUT,
                POLLERR,
            ),
            false => (!pipe.bytes.is_empty(), POLLIN, POLLHUP),
        };
        (ready * u32::from(is_ready)) | (broken * u32::from(pipe.is_broken))
    }

    pub fn channel(&self) -> Channel {
        Channel::Object(Arc::as_ptr(&self.pipe).addr())
    }

    pub fn inode(&self) -> u64 {
        self.pipe.lock().inode
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.pipe.lock().is_broken = true;
        wait::wake_all(self.channel());
    }
}
