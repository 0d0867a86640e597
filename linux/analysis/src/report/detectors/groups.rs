//! Taking like processes and threads together, and naming them.

use std::collections::{BTreeMap, BTreeSet};

use crate::groups::names;
use crate::report::history::{History, Process, Thread};
use crate::report::words::{counted, text};

/// Sorts by a measure, the largest first, and drops the items for which it is 0.
pub fn largest_first<T>(
    items: impl Iterator<Item = T>,
    measure: impl Fn(&T) -> f64,
) -> Vec<(T, f64)> {
    let measured = items.map(|item| (measure(&item), item));
    let mut items: Vec<_> = measured
        .filter(|one| one.0 > 0.0)
        .map(|(a, b)| (b, a))
        .collect();
    items.sort_by(|a, b| b.1.total_cmp(&a.1));
    items
}

pub fn sum<T>(items: &[(T, f64)]) -> f64 {
    items.iter().fold(0.0, |sum, item| sum + item.1)
}

/// Groups the processes that do one job, such as a server's workers, so that they make one finding.
/// Each group is sorted by `measure`, the largest first.
///
/// Processes with one name and cgroup are a group if they have one command line, or many. Two
/// command lines are two programs, such as two scripts, and so is one that does far more than the
/// rest.
pub fn families<'a>(
    processes: impl Iterator<Item = &'a Process>,
    measure: impl Fn(&Process) -> f64,
) -> Vec<Vec<(&'a Process, f64)>> {
    const FAR_MORE: f64 = 5.0;
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (process, amount) in largest_first(processes, |process| measure(process)) {
        (by_name.entry((&process.name, &process.cgroup)).or_default()).push((process, amount));
    }
    let mut families = Vec::new();
    for mut rest in by_name.into_values() {
        while let Some(&(first, most)) = rest.first() {
            let is_close = |amount: f64| amount * FAR_MORE >= most;
            let close = rest.iter().take_while(|one| is_close(one.1));
            let are_many = BTreeSet::from_iter(close.map(|one| &one.0.cmdline)).len() > 2;
            let family;
            (family, rest) = (rest.into_iter())
                .partition(|one| is_close(one.1) && (are_many || one.0.cmdline == first.cmdline));
            families.push(family);
        }
    }
    families
}

/// `dd (pid 7)`, or `4 processes named dd`.
pub fn name_family(family: &[(&Process, f64)]) -> String {
    match family {
        [(only, _)] => only.to_string(),
        _ => format!(
            "{} processes named {}",
            family.len(),
            text(&family[0].0.name)
        ),
    }
}

/// A name with `*` for each number, such as `pool-*-thread-*`.
fn pattern(name: &[u8]) -> String {
    text(&names::display(&names::pattern(name))).into_owned()
}

/// The name that most of the threads have, or the pattern that most of their names fit.
pub fn common_name<'a>(threads: impl Iterator<Item = &'a Thread>) -> Option<String> {
    let (mut by_pattern, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for thread in threads {
        by_pattern
            .entry(pattern(&thread.name))
            .or_default()
            .push(&thread.name);
        count += 1;
    }
    let (pattern, names) = by_pattern
        .into_iter()
        .find(|(_, names)| names.len() * 2 > count)?;
    let are_same = names.iter().all(|&name| name == names[0]);
    Some(if are_same {
        text(names[0]).into()
    } else {
        pattern
    })
}

/// Names some threads, as the subject of a sentence: `8 threads named worker-* of java (pid 7)`.
pub fn name_threads(history: &History, threads: &[&Thread]) -> String {
    let [first, rest @ ..] = threads else {
        return "no thread".into();
    };
    let owner = history.owner(first);
    let processes = BTreeSet::from_iter(threads.iter().map(|thread| thread.owner));
    let count = counted(threads.len(), "thread");
    if rest.is_empty() {
        history.label(first)
    } else if processes.len() == 1 {
        match common_name(threads.iter().copied()).filter(|name| *name != text(&owner.name)) {
            Some(name) => format!("{count} named {name} of {owner}"),
            None => format!("{count} of {owner}"),
        }
    } else {
        let who = match rest.iter().all(|one| history.owner(one).name == owner.name) {
            true => format!("{} processes named {}", processes.len(), text(&owner.name)),
            false => format!("{} processes", processes.len()),
        };
        if processes.len() == threads.len() {
            who
        } else {
            format!("{count} of {who}")
        }
    }
}
