//! The text of a namespace's files in `/proc`, in Linux's format.

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::pwrite;
use rustix::process::{Resource, getrlimit};
use throng_procfs::{IpcDetail, IpcKind, IpcObject, Pid, RangeSink, Sink};
use throng_sysv::ipc::{Kind, StatTarget};
use throng_sysv::{Descriptor, Member};

use crate::arguments::Errno;
use crate::sysctl::Sysctl;

/// More than the longest line of any file.
const MAX_LINE_BYTES: usize = 256;

/// Returns a file that holds what `path`, one of [`super::PATHS`], shows now. It cannot be changed,
/// and is closed on `exec`.
pub fn of(path: &str, member: &mut Member) -> Result<Descriptor, Errno> {
    let mut file = MemoryFile::create()?;
    match path {
        "/sysvipc/sem" => list(member, (Kind::Set, IpcKind::Set), &mut file),
        "/sysvipc/msg" => list(member, (Kind::Queue, IpcKind::Queue), &mut file),
        "/sysvipc/shm" => list(member, (Kind::Segment, IpcKind::Segment), &mut file),
        _ => {
            let sysctls = path.rsplit('/').next().and_then(Sysctl::named);
            let limits = member.ipc().limits();
            file.add_line(|line| {
                for (index, sysctl) in sysctls.unwrap_or_default().iter().enumerate() {
                    let separator = if index == 0 { "" } else { "\t" };
                    write!(line, "{separator}{}", sysctl.value(limits));
                }
                line.put(b"\n");
            })
        }
    }?;
    fcntl_add_seals(
        &file.fd,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
    )?;
    Ok(file.fd)
}

/// Writes the heading, and a row for each object of one kind.
fn list(
    member: &mut Member,
    (kind, format): (Kind, IpcKind),
    file: &mut MemoryFile,
) -> Result<(), Errno> {
    // A process that was killed still counts as attached until it is reaped.
    member.reap_dead();
    file.add_line(|line| line.put(format.heading().as_bytes()))?;
    (0..=member.ipc().usage(kind).highest_index)
        .filter_map(|index| object_at(member, kind, index))
        .try_for_each(|object| file.add_line(|line| object.write(line)))
}

/// The object at this index of its table, if there is one. Like Linux's files, this ignores its mode.
fn object_at(member: &mut Member, kind: Kind, index: i32) -> Option<IpcObject> {
    let (mut ipc, target) = (member.ipc(), StatTarget::AnyIndex(index));
    let (perm, detail) = match kind {
        Kind::Set => {
            let set = ipc.sem_stat(target).ok()?;
            let (nsems, otime) = (set.nsems, set.otime);
            (set.perm, IpcDetail::Set { nsems, otime })
        }
        Kind::Queue => {
            let queue = ipc.msg_stat(target).ok()?;
            let detail = IpcDetail::Queue {
                cbytes: queue.cbytes,
                qnum: queue.qnum,
                lspid: Pid(queue.lspid),
                lrpid: Pid(queue.lrpid),
                stime: queue.stime,
                rtime: queue.rtime,
            };
            (queue.perm, detail)
        }
        Kind::Segment => {
            let segment = ipc.shm_stat(target).ok()?;
            let detail = IpcDetail::Segment {
                size: segment.segsz,
                cpid: Pid(segment.cpid),
                lpid: Pid(segment.lpid),
                nattch: segment.nattch,
                atime: segment.atime,
                dtime: segment.dtime,
            };
            (segment.perm, detail)
        }
    };
    let mut object = IpcObject::new(perm.key.0, perm.id.0, detail);
    (object.mode, object.ctime) = (perm.mode, perm.ctime);
    object.owners = [perm.uid, perm.gid, perm.cuid, perm.cgid];
    Some(object)
}

/// A memfd whose offset stays 0 while it is filled.
struct MemoryFile {
    fd: Descriptor,
    length: u64,
    /// `RLIMIT_FSIZE`. Writing past it would raise `SIGXFSZ`.
    max_length: u64,
}

impl MemoryFile {
    fn create() -> Result<Self, Errno> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        Ok(Self {
            fd: memfd_create(c"throng", flags)?.into(),
            length: 0,
            max_length: getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX),
        })
    }

    /// Appends the line that `write` produces.
    fn add_line(&mut self, write: impl FnOnce(&mut dyn Sink)) -> Result<(), Errno> {
        let mut buffer = [0; MAX_LINE_BYTES];
        let mut line = RangeSink::new(0, &mut buffer);
        write(&mut line);
        let (line, start) = (line.bytes(), self.length);
        self.length += line.len() as u64;
        if self.length > self.max_length {
            return Err(Errno(libc::EFBIG));
        }
        let is_whole = pwrite(&self.fd, line, start)? == line.len();
        is_whole.then_some(()).ok_or(Errno(libc::ENOMEM))
    }
}
