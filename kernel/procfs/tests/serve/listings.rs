//! Listings while tasks are created and exit. This includes the cases that break a cursor which
//! remembers a task, as the one in Ingo Molnar's 2003 patch for threads in `/proc` did: the task
//! exits, or its ID is reused.

use std::collections::HashSet;

use throng_procfs::{Cursor, Layout, Node, Pid, Procfs, TaskId};

use crate::model::*;

/// A cursor past the root's `.`, `..`, built-in entries and extra.
fn at_first_process(proc: &Proc) -> Cursor {
    let mut cursor = Cursor::START;
    assert!(names(proc, "", &mut cursor, 13).ends_with("self thread-self mine"));
    cursor
}

#[test]
fn the_root_lists_leaders_and_visits_no_thread() {
    let proc = small_procfs(Layout::Linux);
    assert_eq!(names(&proc, "", &mut at_first_process(&proc), 9), "1 7 20");
    assert_eq!(proc.view().thread_visits.get(), 0);
    assert_eq!(names(&proc, "7/task", &mut Cursor(0), 9), ". .. 7 9 8");
}

#[test]
fn the_dotted_root_has_threads_after_their_leader() {
    let proc = small_procfs(Layout::Dotted);
    assert_eq!(
        names(&proc, "", &mut at_first_process(&proc), 9),
        "1 7 .9 .8 20"
    );
}

#[test]
fn the_cursor_outlives_the_task_that_it_stopped_at() {
    for victim in [9, 8] {
        let (proc, mut cursor) = (small_procfs(Layout::Linux), Cursor::START);
        proc.view().add(7, 5);
        assert_eq!(names(&proc, "7/task", &mut cursor, 4), ". .. 7 9");
        proc.view().remove(victim);
        assert_eq!(
            names(&proc, "7/task", &mut cursor, 9),
            if victim == 8 { "5" } else { "8 5" }
        );
    }
}

#[test]
fn a_reused_tid_does_not_move_the_cursor() {
    let proc = small_procfs(Layout::Dotted);
    let mut cursor = at_first_process(&proc);
    assert_eq!(names(&proc, "", &mut cursor, 3), "1 7 .9");
    proc.view().remove(9);
    proc.view().add(20, 9);
    assert_eq!(names(&proc, "", &mut cursor, 9), ".8 20 .9");
}

#[test]
fn an_entry_that_does_not_fit_comes_next_time() {
    let proc = small_procfs(Layout::Dotted);
    for path in ["", "7", "7/task", "7/fd", "sys/kernel"] {
        let mut cursor = Cursor::START;
        let mut one = || names(&proc, path, &mut cursor, 0) + &names(&proc, path, &mut cursor, 1);
        let singly: Vec<_> =
            std::iter::from_fn(|| Some(one()).filter(|name| !name.is_empty())).collect();
        assert_eq!(
            singly.join(" "),
            names(&proc, path, &mut Cursor(0), usize::MAX)
        );
    }
}

#[test]
fn a_listing_resumes_from_any_offset() {
    for layout in [Layout::Linux, Layout::Dotted] {
        let proc = small_procfs(layout);
        for directory in [
            Node::ROOT,
            proc.resolve(b"7/task").unwrap(),
            proc.resolve(b"7").unwrap(),
        ] {
            let all = getdents(&proc, directory, &mut Cursor(0), 99);
            for (index, (.., next)) in all.iter().enumerate().rev() {
                assert_eq!(
                    getdents(&proc, directory, &mut next.clone(), 99),
                    all[index + 1..]
                );
            }
            for far in [u64::MAX, i64::MAX as u64] {
                assert_eq!(getdents(&proc, directory, &mut Cursor(far), 99), []);
            }
        }
    }
}

/// Adds or removes a random task. IDs are below 100, so they are reused often. Process 50 is never
/// removed.
fn churn(model: &Model, random: &mut fastrand::Rng) {
    let all: Vec<TaskId> = model.threads.borrow().values().copied().collect();
    match random.u32(1..100) {
        50 => {}
        number if all.iter().any(|task| task.tid.0 == number) => model.remove(number),
        number => {
            _ = model.add(
                [number, 50, all[random.usize(..all.len())].pid.0][random.usize(..3)],
                number,
            )
        }
    }
}

#[test]
fn every_task_that_lives_throughout_a_listing_appears_exactly_once() {
    let mut survivors = 0;
    for seed in 0..3_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (layout, path) = [
            (Layout::Linux, ""),
            (Layout::Dotted, ""),
            (Layout::Linux, "50/task"),
        ][seed as usize % 3];
        let proc = Procfs::new(Model::default()).with_layout(layout);
        proc.view().add(50, 50);
        (0..150).for_each(|_| churn(proc.view(), &mut random));
        let is_here = |task: &TaskId| {
            if path.is_empty() {
                layout == Layout::Dotted || task.is_leader()
            } else {
                task.pid == Pid(50)
            }
        };
        let present = || {
            proc.view()
                .threads
                .borrow()
                .values()
                .copied()
                .filter(is_here)
                .collect::<HashSet<_>>()
        };

        let (before, directory) = (present(), proc.resolve(path.as_bytes()).unwrap());
        let (mut cursor, mut listed) = (Cursor::START, Vec::new());
        loop {
            let entries = getdents(&proc, directory, &mut cursor, random.usize(1..9));
            if entries.is_empty() {
                break;
            }
            listed.extend(entries);
            (0..random.usize(..6)).for_each(|_| churn(proc.view(), &mut random));
            if random.u8(..5) == 0 {
                listed.truncate(listed.len().saturating_sub(random.usize(..9)));
                cursor = listed.last().map_or(Cursor::START, |&(.., next)| next);
            }
        }
        let tasks: Vec<_> = listed
            .iter()
            .filter(|(name, ..)| name.ends_with(char::is_numeric))
            .filter_map(|(_, node, _)| node.task())
            .collect();
        let distinct: HashSet<_> = tasks.iter().copied().collect();
        let lasting = &before & &present();
        assert!(
            distinct.len() == tasks.len() && lasting.is_subset(&distinct),
            "seed {seed}"
        );
        survivors += lasting.len();
    }
    assert!(survivors > 20_000, "{survivors}");
}
