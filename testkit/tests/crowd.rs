//! The limits that keep crowds from harming the machine.

use std::fs::{self, File};

use throng_testkit::{Crowd, CrowdLock, Linkage, Namespace, Need, Shape, require};

fn count_tasks() -> usize {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let processes = entries.filter_map(|entry| fs::read_dir(entry.path().join("task")).ok());
    processes.map(Iterator::count).sum()
}

#[test]
fn a_crowd_has_exactly_its_tasks_and_leaves_none() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let mut lock = CrowdLock::acquire().unwrap();
        let shape = Shape {
            processes: 20,
            threads: 5,
        };
        let crowd = Crowd::start(namespace, &mut lock, shape, Some(1234)).unwrap();
        // The extra task is the namespace's PID 1.
        assert_eq!(count_tasks(), 1 + 100);
        let status = fs::read_to_string(format!("/proc/{}/status", crowd.pid())).unwrap();
        assert!(status.contains("Uid:\t1234\t1234"), "{status}");
        drop(crowd);
        assert_eq!(count_tasks(), 1);
    });
}

#[test]
fn only_a_dynamic_crowd_maps_the_c_library() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let mut lock = CrowdLock::acquire().unwrap();
        let shape = Shape {
            processes: 2,
            threads: 2,
        };
        for linkage in [Linkage::Static, Linkage::Dynamic, Linkage::Static] {
            let crowd = match Crowd::start_linked(namespace, &mut lock, shape, linkage, None) {
                Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
                    return throng_testkit::skip(&error.to_string());
                }
                started => started.unwrap(),
            };
            assert_eq!(count_tasks(), 1 + 4);
            let maps = fs::read_to_string(format!("/proc/{}/maps", crowd.pid())).unwrap();
            assert_eq!(maps.contains(".so"), linkage == Linkage::Dynamic, "{maps}");
        }
    });
}

#[test]
fn a_crowd_over_the_limit_is_refused() {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let mut lock = CrowdLock::acquire().unwrap();
        let shape = Shape {
            processes: 3,
            threads: 6667,
        };
        assert!(Crowd::start(namespace, &mut lock, shape, None).is_err());
    });
}

#[test]
fn the_crowd_lock_keeps_others_out() {
    let _lock = CrowdLock::acquire().unwrap();
    let other = File::open("/tmp/throng-crowd.lock").unwrap();
    assert!(other.try_lock().is_err());
}
