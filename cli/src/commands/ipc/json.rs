//! The output of `ipcs --json`.

use serde_json::{Value, json};
use throng_sysv::ipc::Link;
use throng_sysv::ipc::flags::{SHM_DEST, SHM_LOCKED};

use super::inventory::{Object, Stat};

/// One IPC object as a line of JSON: the keys that all kinds share, and then those of its kind.
pub fn line(Object { perm, stat, links }: &Object) -> String {
    let list = |is_wanted: fn(&Link) -> bool| {
        Value::from_iter(
            links
                .iter()
                .filter(|(_, link)| is_wanted(link))
                .map(|&(pid, link)| describe(pid, link)),
        )
    };
    let (kind, kind_fields) = match stat {
        Stat::Queue(queue) => (
            "queue",
            json!({
                "messages": queue.qnum, "bytes": queue.cbytes, "max_bytes": queue.qbytes, "stime": queue.stime, "rtime": queue.rtime,
                "lspid": queue.lspid, "lrpid": queue.lrpid, "waiters": list(|_| true),
            }),
        ),
        Stat::Segment(segment) => (
            "segment",
            json!({
                "bytes": segment.segsz, "nattch": segment.nattch, "atime": segment.atime, "dtime": segment.dtime,
                "cpid": segment.cpid, "lpid": segment.lpid, "removed": perm.mode & SHM_DEST != 0,
                "locked": perm.mode & SHM_LOCKED != 0, "attachments": list(|_| true),
            }),
        ),
        Stat::Set(set, values) => (
            "set",
            json!({
                "nsems": set.nsems, "values": values, "otime": set.otime,
                "waiters": list(|link| !matches!(link, Link::Undo { .. })), "undo": list(|link| matches!(link, Link::Undo { .. })),
            }),
        ),
    };
    let mut object = json!({
        "kind": kind, "id": perm.id.0, "key": perm.key.0, "uid": perm.uid, "gid": perm.gid, "cuid": perm.cuid, "cgid": perm.cgid,
        "mode": perm.mode & 0o777, "ctime": perm.ctime,
    });
    for (key, value) in kind_fields.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    format!("{object}\n")
}

/// A waiter, an attachment or an undo entry as a JSON object.
fn describe(pid: u32, link: Link) -> Value {
    match link {
        Link::Undo {
            number, adjustment, ..
        } => {
            json!({"pid": pid, "semnum": number, "adjustment": adjustment})
        }
        Link::Attached(count) => json!({"pid": pid, "count": count}),
        Link::Operating { op, .. } => {
            json!({"pid": pid, "call": "semop", "semnum": op.sem_num, "op": op.sem_op})
        }
        Link::Sending { length, .. } => json!({"pid": pid, "call": "msgsnd", "bytes": length}),
        Link::Receiving {
            wanted, is_except, ..
        } => json!({"pid": pid, "call": "msgrcv", "type": wanted, "except": is_except}),
        _ => json!({"pid": pid}),
    }
}
