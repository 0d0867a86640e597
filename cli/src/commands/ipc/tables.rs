//! The default output of `ipcs`: tables with the columns of util-linux's `ipcs`. Under each
//! object's row is a line for each of its waiters, attachments and undo entries.

use std::fmt::Write;

use throng_sysv::ipc::flags::{SHM_DEST, SHM_LOCKED};
use throng_sysv::ipc::{Kind, Link};

use super::inventory::{Object, Stat};
use crate::view::accounts::{AccountKind, Accounts};
use crate::view::text::sanitize_message;

/// How many of a set's semaphore values its row shows.
const MAX_VALUES_SHOWN: usize = 16;

/// The table for one kind of object, with its title and column headers.
pub fn section(kind: Kind, objects: &[Object]) -> String {
    let (title, headers): (_, &[_]) = match kind {
        Kind::Queue => (
            "Message Queues",
            &["key", "msqid", "owner", "perms", "used-bytes", "messages"],
        ),
        Kind::Segment => (
            "Shared Memory Segments",
            &[
                "key", "shmid", "owner", "perms", "bytes", "nattch", "status",
            ],
        ),
        Kind::Set => (
            "Semaphore Arrays",
            &["key", "semid", "owner", "perms", "nsems", "values"],
        ),
    };
    let mut text = format!("------ {title} --------\n");
    push_row(&mut text, headers);
    let mut owners = std::collections::HashMap::new();
    for Object { perm, stat, links } in objects {
        let name = || {
            Accounts::local(AccountKind::User)
                .name_of(perm.uid)
                .map_or_else(
                    || perm.uid.to_string(),
                    |name| sanitize_message(&String::from_utf8_lossy(&name)),
                )
        };
        let owner = owners.entry(perm.uid).or_insert_with(name).clone();
        let mut row = vec![
            format!("{:#010x}", perm.key.0),
            perm.id.0.to_string(),
            owner,
            format!("{:o}", perm.mode & 0o777),
        ];
        match stat {
            Stat::Queue(queue) => {
                row.extend([queue.cbytes, queue.qnum].map(|count| count.to_string()))
            }
            Stat::Segment(segment) => {
                let flags = [(SHM_DEST, "dest"), (SHM_LOCKED, "locked")]
                    .into_iter()
                    .filter(|(flag, _)| perm.mode & flag != 0);
                row.extend([
                    segment.segsz.to_string(),
                    segment.nattch.to_string(),
                    flags.map(|(_, word)| word).collect::<Vec<_>>().join(" "),
                ]);
            }
            Stat::Set(set, values) => row.extend([
                set.nsems.to_string(),
                values.as_deref().map_or_else(|| "?".into(), format_values),
            ]),
        }
        push_row(&mut text, &row);
        for &(pid, link) in links {
            let _ = writeln!(text, "    pid {pid} {}", describe(link));
        }
    }
    text
}

fn push_row(text: &mut String, entries: &[impl AsRef<str>]) {
    let row: String = entries
        .iter()
        .map(|entry| format!("{:10} ", entry.as_ref()))
        .collect();
    let _ = writeln!(text, "{}", row.trim_end());
}

/// The first semaphore values of a set, followed by `...` if there are more.
fn format_values(values: &[u16]) -> String {
    let shown = values.iter().take(MAX_VALUES_SHOWN).map(u16::to_string);
    shown
        .chain((values.len() > MAX_VALUES_SHOWN).then(|| "...".into()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// What a process is doing with an object, worded to follow "pid N".
fn describe(link: Link) -> String {
    match link {
        Link::Undo {
            number, adjustment, ..
        } => {
            format!("holds an undo of {adjustment:+} on semaphore {number}")
        }
        Link::Attached(1) => "is attached".into(),
        Link::Attached(count) => format!("is attached {count} times"),
        Link::Operating { op, .. } if op.sem_op == 0 => {
            format!("waits for semaphore {} to be 0", op.sem_num)
        }
        Link::Operating { op, .. } => format!(
            "waits to take {} from semaphore {}",
            op.sem_op.unsigned_abs(),
            op.sem_num
        ),
        Link::Sending { length, .. } => format!("waits to send {length} bytes"),
        Link::Receiving { wanted: 0, .. } => "waits to receive any type".into(),
        Link::Receiving {
            wanted: wanted @ ..0,
            ..
        } => format!("waits to receive a type up to {}", wanted.unsigned_abs()),
        Link::Receiving {
            wanted,
            is_except: true,
            ..
        } => format!("waits to receive any type but {wanted}"),
        Link::Receiving { wanted, .. } => format!("waits to receive type {wanted}"),
        other => format!("{other:?}"),
    }
}
