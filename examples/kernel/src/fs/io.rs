//! The calls on open files.

use alloc::vec;
use alloc::vec::Vec;

use linux_raw_sys::general::*;
use linux_raw_sys::net::AF_UNIX;
use throng_kernel::Signal;
use throng_kernel::syscall::UserMemory;

use super::file::{File, Kind, Socket};
use super::path::Node;
use super::{pipe, tree};
use crate::errno::*;
use crate::glue::heap::SOCKETS;
use crate::process::Current;
use crate::signal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Current<'_> {
    /// `readv` and `writev`.
    pub fn transfer_vector(
        &mut self,
        direction: Direction,
        fd: u64,
        address: u64,
        count: u64,
    ) -> Result {
        ensure(count <= UIO_MAXIOV.into(), EINVAL)?;
        let mut parts = vec![[0; 2]; count as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut parts))?;
        self.transfer(direction, fd, &parts, None)
    }

    /// Every kind of read and write. Each part is an address and a length.
    pub fn transfer(
        &mut self,
        direction: Direction,
        fd: u64,
        parts: &[[u64; 2]],
        at: Option<u64>,
    ) -> Result {
        let file = self
            .call()
            .file
            .take()
            .map_or_else(|| self.descriptor(fd), Ok)?;
        let is_write = direction == Direction::Write;
        ensure(
            if is_write {
                file.is_writable()
            } else {
                file.is_readable()
            },
            EBADF,
        )?;
        let outcome = self.move_bytes(&file, is_write, parts, at);
        if outcome == Err(EPIPE) {
            signal::send_to_thread(self.task, Signal::new(SIGPIPE as u8));
        }
        let moved = self.call().progress;
        if outcome == Err(EAGAIN)
            && !file.has(O_NONBLOCK)
            && (moved == 0 || is_write && !self.has_signal())
        {
            file.poll().1.inspect(|&channel| self.wait_on(channel));
            self.call().file = Some(file);
            return Err(if moved == 0 {
                BLOCKED
            } else {
                BLOCKED_KILLABLE
            });
        }
        if moved > 0 {
            Ok(moved)
        } else {
            outcome.map(|()| 0)
        }
    }

    /// Goes on from the call's `progress`.
    fn move_bytes(
        &mut self,
        file: &File,
        is_write: bool,
        parts: &[[u64; 2]],
        at: Option<u64>,
    ) -> Result<()> {
        let (mut buffer, mut skipped) = ([0; PIPE_BUF as usize], self.call().progress);
        for &[address, length] in parts {
            let mut done = skipped.min(length);
            skipped -= done;
            while done < length {
                let chunk = &mut buffer[..(length - done).min(PIPE_BUF.into()) as usize];
                let (address, at) = (
                    address.wrapping_add(done),
                    at.map(|it| it.saturating_add(self.call().progress)),
                );
                let moved = if is_write {
                    self.read(address, chunk)?;
                    file.write(self.task, at, chunk)?
                } else {
                    let moved = file.read(self, at, chunk)?;
                    self.write(address, &chunk[..moved]).map(|()| moved)?
                };
                done += moved as u64;
                self.call().progress += moved as u64;
                if moved < chunk.len() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn lseek(&mut self, fd: u64, offset: i64, whence: u32) -> Result {
        let file = self.descriptor(fd)?;
        let Kind::Place(_, position) = &file.kind else {
            return Err(ESPIPE);
        };
        let (size, position) = (file.status(self.task)?.size, &mut *position.lock());
        let base = *[0, position.offset, size]
            .get(whence as usize)
            .ok_or(EINVAL)?;
        position.offset = base
            .checked_add_signed(offset)
            .filter(|&it| it <= i64::MAX as u64)
            .ok_or(EINVAL)?;
        Ok(position.offset)
    }

    pub fn getdents64(&mut self, fd: u64, address: u64, room: u32) -> Result {
        let file = self.descriptor(fd)?;
        let Kind::Place(place, position) = &file.kind else {
            return Err(ENOTDIR);
        };
        ensure(place.kind() == S_IFDIR, ENOTDIR)?;
        let (mut records, mut is_full, offset) = (Vec::new(), false, &mut position.lock().offset);
        // It takes an entry's name, inode number and type, and the offset after it.
        let mut emit = |name: &[u8], inode: u64, kind: u32, next: u64| {
            let (start, length) = (records.len(), (name.len() + 20).next_multiple_of(8));
            is_full = start + length > room.min(32_768) as usize;
            if !is_full {
                let length = (length as u16).to_le_bytes();
                let parts = [
                    &inode.to_le_bytes()[..],
                    &next.to_le_bytes(),
                    &length,
                    &[(kind >> 12) as u8],
                    name,
                ];
                parts
                    .into_iter()
                    .for_each(|it| records.extend_from_slice(it));
                records.resize(start + usize::from(u16::from_le_bytes(length)), 0);
            }
            !is_full
        };
        match &place.node {
            Node::Proc(inode) => inode.list(self.task, offset, &mut emit)?,
            Node::Tree(own) => {
                // An entry's offset is its inode number, so that removing others does not move it.
                let mut entries = tree::list(&place.path);
                entries.retain(|(_, it)| it.number + 2 > *offset);
                entries.sort_by_key(|(_, it)| it.number);
                let dots = [(&b"."[..], own, 1), (b"..", own, 2)]
                    .into_iter()
                    .skip(*offset as usize);
                let all = dots.chain(
                    entries
                        .iter()
                        .map(|(name, it)| (&name[..], it, it.number + 2)),
                );
                let emitted =
                    all.take_while(|&(name, it, next)| emit(name, it.number, it.kind(), next));
                *offset = emitted.last().map_or(*offset, |(.., next)| next);
            }
        }
        ensure(!is_full || !records.is_empty(), EINVAL)?;
        self.write(address, &records).map(|()| records.len() as u64)
    }

    pub fn ioctl(&mut self, fd: u64, request: u32, argument: u64) -> Result {
        match &self.descriptor(fd)?.kind {
            Kind::Tty(tty, _) => tty.ioctl(self, request, argument),
            _ => Err(ENOTTY),
        }
    }

    pub fn poll(&mut self, address: u64, count: u64, timeout: Option<u64>) -> Result {
        ensure(count <= self.process.limit(RLIMIT_NOFILE), EINVAL)?;
        let (mut ready, mut channels) = (0, Vec::new());
        for entry in (0..count).map(|index| address.wrapping_add(8 * index)) {
            let [fd, events] = self.get::<[i32; 2]>(entry)?;
            let (found, channel) = match self.descriptor(fd as u64) {
                _ if fd < 0 => (0, None),
                Ok(file) => file.poll(),
                Err(_) => (POLLNVAL, None),
            };
            let found = found as u16 & (events as u32 | POLLERR | POLLHUP | POLLNVAL) as u16;
            self.put(entry + 6, found)?;
            ready += u64::from(found != 0);
            channels.extend(channel);
        }
        if ready > 0 || self.has_timed_out(timeout) {
            return Ok(ready);
        }
        channels.into_iter().for_each(|it| self.wait_on(it));
        Err(BLOCKED_NO_RESTART)
    }

    pub fn ppoll(&mut self, address: u64, count: u64, timeout: u64, mask: u64) -> Result {
        let timeout = self.timeout(timeout, None)?;
        self.get_optional(mask)?
            .inspect(|&mask| self.set_mask_for_call(mask));
        let result = self.poll(address, count, timeout);
        if result != Err(BLOCKED_NO_RESTART) {
            self.restore_mask();
        }
        result
    }

    pub fn pipe2(&mut self, address: u64, flags: u32) -> Result {
        ensure(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
        let [reader, writer] = pipe::new().map(Kind::Pipe);
        let fds = [
            File::new(reader, flags),
            File::new(writer, flags | O_WRONLY),
        ]
        .map(|it| self.install(it, 0, flags));
        let stored = fds[0].and_then(|first| self.put(address, [first as u32, fds[1]? as u32]));
        stored.inspect_err(|_| {
            fds.iter()
                .flatten()
                .for_each(|&fd| _ = self.process.descriptors.lock().close(fd))
        })
    }

    /// `kind` has the flags `SOCK_CLOEXEC` and `SOCK_NONBLOCK`, which are those of `open`.
    pub fn socket(&mut self, family: u32, kind: u32) -> Result {
        ensure(family == AF_UNIX, EAFNOSUPPORT)?;
        let socket = SOCKETS
            .alloc(Socket {
                inode: tree::next_inode(),
            })
            .map_err(|_| ENOMEM)?;
        self.install(
            File::new(Kind::Socket(socket), O_RDWR | kind & O_NONBLOCK),
            0,
            kind,
        )
    }
}
