//! The zoo is as odd as it claims, so that agreeing about it means something.

use std::collections::BTreeSet;
use std::fs;

use throng_testkit::{Namespace, Need, Task, Zoo, require};

#[test]
fn the_zoo_holds_every_resting_state() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        Zoo::with(namespace, &["zombie", "stopped", "traced", "vfork"]).unwrap();
        let tasks = namespace.tasks().into_iter();
        let states: BTreeSet<char> = tasks.filter_map(Task::state).collect();
        assert_eq!(String::from_iter(states), "DSTZt");
    });
}

#[test]
fn arguments_are_as_long_and_as_hidden_as_promised() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let zoo = Zoo::with(namespace, &["long", "moved"]).unwrap();
        let cmdline = |pid: u32| fs::read(format!("/proc/{pid}/cmdline")).unwrap();
        assert_eq!(cmdline(zoo.pid("long") + 2).len(), 4096);
        assert!(cmdline(zoo.pid("long") + 5).len() > 128 << 10);
        assert_eq!(cmdline(zoo.pid("moved") + 1), b"");
        assert_eq!(cmdline(zoo.pid("moved") + 2), b"moved\0elsewhere\0");
    });
}
