//! The kernel's limits on System V objects, in the reader's IPC namespace.

use std::collections::BTreeMap;

use super::consumers::{self, Consumer};
use super::{Kind, Limit, Survey};
use crate::locale::Accounts;
use crate::origin::Origin;

/// The limit, the table of its objects, the column that has each one's part if that is not 1, its setting, and
/// which word of that.
const LIMITS: [(Kind, &str, Option<&str>, &str, usize); 5] = [
    (Kind::Sets, "sem", None, "sem", 3),
    (Kind::Semaphores, "sem", Some("nsems"), "sem", 1),
    (Kind::Queues, "msg", None, "msgmni", 0),
    (Kind::Segments, "shm", None, "shmmni", 0),
    (Kind::SharedPages, "shm", Some("size"), "shmall", 0),
];

pub fn add(survey: &mut Survey, origin: &Origin) {
    for (kind, table, column, setting, word) in LIMITS {
        let table = format!("sysvipc/{table}");
        let unit = if kind == Kind::SharedPages {
            origin.page_bytes().into()
        } else {
            1
        };
        let Some(by_user) = origin
            .text(&table)
            .and_then(|text| use_by_user(&text, column, unit))
        else {
            survey.lacks(origin, &table);
            continue;
        };
        let Some(most) = survey.setting(origin, &format!("sys/kernel/{setting}"), word) else {
            continue;
        };
        let place = if setting == "sem" {
            format!(" (value {} of 4)", word + 1)
        } else {
            String::new()
        };
        let remedy = format!("sysctl kernel.{setting}{place}, or remove unused objects with ipcrm");
        let consumer = |(&user, &amount)| Consumer {
            name: Accounts::Users.label_of(user),
            amount,
            ..Consumer::default()
        };
        let used = by_user.values().copied().fold(0, u64::saturating_add);
        survey.limits.push(Limit {
            consumers: consumers::largest(by_user.iter().map(consumer)),
            ..Limit::new(kind, used, most, remedy)
        });
    }
}

/// The users who own the objects in a table of `sysvipc`.
pub fn owners_in(table: &str) -> impl Iterator<Item = u32> + use<> {
    use_by_user(table, None, 1).unwrap_or_default().into_keys()
}

fn use_by_user(table: &str, column: Option<&str>, unit: u64) -> Option<BTreeMap<u32, u64>> {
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
