//! The fixtures really have the states and arguments that other tests rely on.

use std::collections::BTreeSet;
use std::fs;

use throng_testkit::{Fixtures, Namespace, Need, Task, require};

#[test]
fn the_fixtures_cover_every_state_but_running() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        Fixtures::start(namespace, &["zombie", "stopped", "traced", "vfork"]).unwrap();
        let tasks = namespace.tasks().into_iter();
        let states: BTreeSet<char> = tasks.filter_map(Task::state).collect();
        assert_eq!(String::from_iter(states), "DSTZt");
    });
}

#[test]
fn long_and_moved_arguments_give_the_expected_cmdline() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let fixtures = Fixtures::start(namespace, &["long", "moved"]).unwrap();
        let cmdline = |pid: u32| fs::read(format!("/proc/{pid}/cmdline")).unwrap();
        assert_eq!(cmdline(fixtures.pid("long") + 2).len(), 4096);
        assert!(cmdline(fixtures.pid("long") + 5).len() > 128 << 10);
        assert_eq!(cmdline(fixtures.pid("moved") + 1), b"");
        assert_eq!(cmdline(fixtures.pid("moved") + 2), b"moved\0elsewhere\0");
    });
}
