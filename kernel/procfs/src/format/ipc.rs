//! The files `sysvipc/sem`, `sysvipc/msg` and `sysvipc/shm`.

use super::Sink;
use crate::Pid;

/// A kind of System V object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IpcKind {
    /// A semaphore set, listed in `sem`.
    Set,
    /// A message queue, listed in `msg`.
    Queue,
    /// A shared memory segment, listed in `shm`.
    Segment,
}

/// One System V object: a row of its file. Times are in seconds since 1970, or 0 for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IpcObject {
    /// Its key.
    pub key: i32,
    /// Its identifier: the `semid`, `msqid` or `shmid`.
    pub id: i32,
    /// Its permission bits and, for a segment, flags such as `SHM_DEST`.
    pub mode: u32,
    /// The columns `uid`, `gid`, `cuid` and `cgid`: its owner, and then its creator.
    pub owners: [u32; 4],
    /// When it was created or last changed.
    pub ctime: i64,
    /// For a segment, the bytes that are in memory.
    pub resident_bytes: u64,
    /// For a segment, the bytes that are in swap.
    pub swapped_bytes: u64,
    /// The columns that depend on its kind.
    pub detail: IpcDetail,
}

/// The columns that only one kind of object has, under their names in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpcDetail {
    /// A set of semaphores.
    Set {
        /// How many semaphores it has.
        nsems: u32,
        /// When it was last operated on, in seconds since 1970, or 0.
        otime: i64,
    },
    /// A message queue.
    Queue {
        /// The bytes in its messages.
        cbytes: u64,
        /// How many messages it holds.
        qnum: u64,
        /// The process that last sent a message.
        lspid: Pid,
        /// The process that last received a message.
        lrpid: Pid,
        /// When it was last sent to, in seconds since 1970, or 0.
        stime: i64,
        /// When it was last received from, in seconds since 1970, or 0.
        rtime: i64,
    },
    /// A segment of shared memory.
    Segment {
        /// Its size in bytes.
        size: u64,
        /// The process that created it.
        cpid: Pid,
        /// The process that last attached or detached it.
        lpid: Pid,
        /// How many attachments it has.
        nattch: u64,
        /// When it was last attached, in seconds since 1970, or 0.
        atime: i64,
        /// When it was last detached, in seconds since 1970, or 0.
        dtime: i64,
    },
}

impl IpcKind {
    /// The first line of this kind's file, which names the columns.
    pub const fn heading(self) -> &'static str {
        match self {
            Self::Set => {
                "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n"
            }
            Self::Queue => {
                "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      stime      rtime      ctime\n"
            }
            Self::Segment => {
                "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      atime      \
                 dtime      ctime                   rss                  swap\n"
            }
        }
    }
}

impl IpcObject {
    /// Creates an object whose other members are zero.
    pub const fn new(key: i32, id: i32, detail: IpcDetail) -> Self {
        Self {
            key,
            id,
            mode: 0,
            owners: [0; 4],
            ctime: 0,
            resident_bytes: 0,
            swapped_bytes: 0,
            detail,
        }
    }

    /// Writes its row, as `sysvipc_sem_proc_show` and its `msg` and `shm` counterparts do.
    pub fn write(&self, out: &mut dyn Sink) {
        let Self {
            key,
            id,
            mode,
            owners: [uid, gid, cuid, cgid],
            ctime,
            ..
        } = self;
        write!(out, "{key:10} {id:10}  {mode:4o} ");
        match self.detail {
            IpcDetail::Set { nsems, otime } => {
                writeln!(
                    out,
                    "{nsems:10} {uid:5} {gid:5} {cuid:5} {cgid:5} {otime:10} {ctime:10}"
                )
            }
            IpcDetail::Queue {
                cbytes,
                qnum,
                lspid,
                lrpid,
                stime,
                rtime,
            } => {
                writeln!(
                    out,
                    " {cbytes:10} {qnum:10} {lspid:5} {lrpid:5} {uid:5} {gid:5} {cuid:5} {cgid:5} {stime:10} {rtime:10} {ctime:10}"
                );
            }
            IpcDetail::Segment {
                size,
                cpid,
                lpid,
                nattch,
                atime,
                dtime,
            } => {
                writeln!(
                    out,
                    "{size:21} {cpid:5} {lpid:5}  {nattch:5} {uid:5} {gid:5} {cuid:5} {cgid:5} {atime:10} {dtime:10} {ctime:10} {:21} {:21}",
                    self.resident_bytes, self.swapped_bytes
                );
            }
        }
    }
}
