//! An open file, of any kind. A read or a write that would block gives `EAGAIN`.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use spin::Mutex;
use throng_kernel::ProcFile;
use throng_kernel::procfs::Device;
use throng_kernel::syscall::Pidfd;

use super::path::{Node, Place};
use super::pipe::PipeEnd;
use super::tree::{Inode, URANDOM, ZERO};
use super::tty::Tty;
use crate::errno::*;
use crate::glue::heap::Object;
use crate::glue::{KERNEL, Task};
use crate::memory::frame::PageCache;
use crate::process::Current;
use crate::wait::Channel;

pub struct File {
    pub flags: AtomicU32,
    pub kind: Kind,
}

pub enum Kind {
    /// A file, a directory, or a device other than a terminal.
    Place(Place, Mutex<Position>),
    Tty(&'static Tty, Place),
    Pipe(PipeEnd),
    Socket(Object<Socket>),
    Pidfd(Pidfd),
}

#[derive(Default)]
pub struct Position {
    pub offset: u64,
    /// The contents of a file of `/proc`, once it has been read.
    pub proc_file: Option<ProcFile>,
}

/// An `AF_UNIX` socket. It can be made and closed, but not connected.
pub struct Socket {
    pub inode: u64,
}

/// The members of a `struct stat` that have a value here.
#[derive(Default)]
pub struct Status {
    /// Its file system's magic number, which also serves as `st_dev`.
    pub file_system: u64,
    pub inode: u64,
    pub mode: u32,
    pub owners: [u32; 2],
    pub device: Device,
    pub size: u64,
}

impl Status {
    pub fn of(place: &Place, reader: &Task) -> Result<Self> {
        match &place.node {
            Node::Proc(inode) => inode.status(reader),
            Node::Tree(inode) => Ok(Self {
                file_system: RAMFS_MAGIC.into(),
                inode: inode.number,
                mode: inode.mode.load(Relaxed) as u32,
                owners: [0; 2],
                device: inode.device,
                size: inode.data.lock().1,
            }),
        }
    }
}

impl File {
    pub fn new(kind: Kind, flags: u32) -> Arc<Self> {
        let flags = (flags & (O_ACCMODE | O_APPEND | O_NONBLOCK)).into();
        Arc::new(Self { flags, kind })
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    pub fn is_readable(&self) -> bool {
        !self.has(O_WRONLY)
    }

    pub fn is_writable(&self) -> bool {
        self.has(O_WRONLY | O_RDWR)
    }

    fn regular(&self) -> Option<&Inode> {
        match &self.kind {
            Kind::Place(
                Place {
                    node: Node::Tree(inode),
                    ..
                },
                _,
            ) if inode.kind() == S_IFREG => Some(inode),
            _ => None,
        }
    }

    pub fn page_cache(&self) -> Option<Arc<PageCache>> {
        self.regular().map(|it| it.data.lock().0.clone())
    }

    /// It reads at the file's own offset unless it is given one, and so does `write`.
    pub fn read(&self, reader: &Current<'_>, at: Option<u64>, buffer: &mut [u8]) -> Result<usize> {
        let (place, position) = match &self.kind {
            Kind::Place(place, position) => (place, &mut *position.lock()),
            _ if at.is_some() => return Err(ESPIPE),
            Kind::Tty(tty, _) => return tty.read(reader, buffer),
            Kind::Pipe(end) => return end.read(buffer),
            Kind::Socket(_) | Kind::Pidfd(_) => return Err(EINVAL),
        };
        ensure(place.kind() != S_IFDIR, EISDIR)?;
        let offset = at.unwrap_or(position.offset);
        let length = match &place.node {
            Node::Proc(inode) => {
                inode.read(reader.task, &mut position.proc_file, offset, buffer)?
            }
            Node::Tree(inode) if inode.device == ZERO => {
                buffer.fill(0);
                buffer.len()
            }
            Node::Tree(inode) if inode.device == URANDOM => {
                buffer.fill_with(|| crate::arch::random() as u8);
                buffer.len()
            }
            Node::Tree(inode) => inode.read(offset, buffer)?,
        };
        position.offset += at.map_or(length as u64, |_| 0);
        Ok(length)
    }

    pub fn write(&self, writer: &Task, at: Option<u64>, bytes: &[u8]) -> Result<usize> {
        match (&self.kind, self.regular()) {
            (Kind::Place(_, position), Some(inode)) => {
                let position = &mut *position.lock();
                let offset = at.unwrap_or(position.offset);
                let end = inode.write((!self.has(O_APPEND)).then_some(offset), bytes)?;
                position.offset = at.map_or(end, |_| position.offset);
            }
            (
                Kind::Place(
                    Place {
                        node: Node::Proc(inode),
                        ..
                    },
                    _,
                ),
                _,
            ) => inode.write(writer, bytes)?,
            (Kind::Place(..), _) => {}
            _ if at.is_some() => return Err(ESPIPE),
            (Kind::Tty(tty, _), _) => tty.write(bytes),
            (Kind::Pipe(end), _) => return end.write(bytes),
            (Kind::Socket(_), _) => return Err(ENOTCONN),
            (Kind::Pidfd(_), _) => return Err(EINVAL),
        }
        Ok(bytes.len())
    }

    /// The events that are ready, and the channel that is woken when they change.
    pub fn poll(&self) -> (u32, Option<Channel>) {
        match &self.kind {
            Kind::Place(..) => (POLLIN | POLLOUT, None),
            Kind::Tty(tty, _) => (tty.poll(), Some(tty.channel())),
            Kind::Pipe(end) => (end.poll(), Some(end.channel())),
            Kind::Socket(_) => (POLLOUT | POLLHUP, None),
            Kind::Pidfd(it) => (
                POLLIN * u32::from(KERNEL.has_exited(it.process)),
                Some(Channel::Exit),
            ),
        }
    }

    pub fn status(&self, reader: &Task) -> Result<Status> {
        let (mode, inode) = match &self.kind {
            Kind::Place(place, _) | Kind::Tty(_, place) => return Status::of(place, reader),
            Kind::Pipe(end) => (S_IFIFO | 0o600, end.inode()),
            Kind::Socket(socket) => (S_IFSOCK | 0o777, socket.inode),
            Kind::Pidfd(_) => (0o600, 0),
        };
        Ok(Status {
            mode,
            inode,
            ..Status::default()
        })
    }
}
