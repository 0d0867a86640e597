//! The kernel's limits on System V objects, in the IPC namespace of the process that reads `/proc`.

use std::collections::BTreeMap;

use super::consumers::{self, Consumer};
use super::{Input, Kind, Limit, Report};

/// Where to read one limit and its usage.
struct IpcLimit {
    kind: Kind,
    /// The file in `/proc/sysvipc` that lists its objects.
    table: &'static str,
    /// The column of that file that says how much each object uses, or `None` if each counts as 1.
    column: Option<&'static str>,
    /// The file in `/proc/sys/kernel` that holds the limit.
    setting: &'static str,
    /// The index of the limit among the values in that file.
    index: usize,
}

const LIMITS: [IpcLimit; 5] = [
    IpcLimit {
        kind: Kind::Sets,
        table: "sem",
        column: None,
        setting: "sem",
        index: 3,
    },
    IpcLimit {
        kind: Kind::Semaphores,
        table: "sem",
        column: Some("nsems"),
        setting: "sem",
        index: 1,
    },
    IpcLimit {
        kind: Kind::Queues,
        table: "msg",
        column: None,
        setting: "msgmni",
        index: 0,
    },
    IpcLimit {
        kind: Kind::Segments,
        table: "shm",
        column: None,
        setting: "shmmni",
        index: 0,
    },
    IpcLimit {
        kind: Kind::SharedPages,
        table: "shm",
        column: Some("size"),
        setting: "shmall",
        index: 0,
    },
];

/// Adds each limit, with the users who own the most as its consumers.
pub fn add(report: &mut Report, input: Input<'_>) {
    let source = input.source;
    for IpcLimit {
        kind,
        table,
        column,
        setting,
        index,
    } in LIMITS
    {
        let table = format!("sysvipc/{table}");
        let unit = if kind == Kind::SharedPages {
            source.page_bytes().into()
        } else {
            1
        };
        let Some(by_user) = source
            .text(&table)
            .and_then(|text| usage_by_user(&text, column, unit))
        else {
            report.note_unreadable(source, &table);
            continue;
        };
        let Some(max) = report.setting(source, &format!("sys/kernel/{setting}"), index) else {
            continue;
        };
        let which_value = if setting == "sem" {
            format!(" (value {} of 4)", index + 1)
        } else {
            String::new()
        };
        let remedy =
            format!("sysctl kernel.{setting}{which_value}, or remove unused objects with ipcrm");
        let consumer = |(&user, &amount)| Consumer {
            name: (input.user_name)(user),
            amount,
            ..Consumer::default()
        };
        let used = by_user.values().copied().fold(0, u64::saturating_add);
        report.limits.push(Limit {
            consumers: consumers::largest(by_user.iter().map(consumer)),
            ..Limit::new(kind, used, max, remedy)
        });
    }
}

/// The IDs of the users who own the objects in a file of `/proc/sysvipc`, given its text.
pub fn ipc_owners(table: &str) -> impl Iterator<Item = u32> + use<> {
    usage_by_user(table, None, 1)
        .unwrap_or_default()
        .into_keys()
}

/// Sums `column` for each owner, with each value divided by `unit` and rounded up.
fn usage_by_user(table: &str, column: Option<&str>, unit: u64) -> Option<BTreeMap<u32, u64>> {
    let mut lines = table.lines().filter(|line| !line.trim().is_empty());
    let heading = lines.next()?;
    let read = |line: &str, name| {
        let mut cells = heading.split_whitespace().zip(line.split_whitespace());
        cells.find(|cell| cell.0 == name)?.1.parse::<u64>().ok()
    };
    let mut by_user = BTreeMap::new();
    for line in lines {
        let part = column.map_or(Some(1), |name| read(line, name))?;
        let sum: &mut u64 = by_user.entry(read(line, "uid")? as u32).or_default();
        *sum = sum.saturating_add(part.div_ceil(unit));
    }
    Some(by_user)
}
