//! Attachments follow mappings.

use std::sync::atomic::Ordering::SeqCst;

use throng_kernel::flags::*;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::{Error, Exit};

use crate::stage::*;

const PAGE: u64 = 4_096;

#[test]
fn fork_copies_them_and_threads_share_them_until_exec_or_the_last_exit() {
    let stage = Stage::new();
    let (segment, parent) = (stage.segment(1), stage.child());
    let thread = stage.clone_of(&parent, THREAD);
    stage.attach(&thread, segment, PAGE).unwrap();
    let (child, borrower) = (
        stage.clone_of(&parent, SIGCHLD),
        stage.clone_of(&parent, CLONE_VM | SIGCHLD),
    );
    assert_eq!(stage.attachments(segment), Some(2));
    assert!(
        stage.exec(&borrower, || {}).unwrap().is_ready() && stage.attachments(segment) == Some(2)
    );
    assert!(stage.exec(&child, || {}).unwrap().is_ready() && stage.attachments(segment) == Some(1));

    stage
        .ipc(&stage.init, |ipc| ipc.remove(Kind::Segment, segment))
        .unwrap();
    stage.exit(&thread, Exit::Code(0)).unwrap();
    assert_eq!(
        (
            stage.attachments(segment),
            stage.host().released.load(SeqCst)
        ),
        (Some(1), 0)
    );
    stage.exit(&parent, Exit::Code(0)).unwrap();
    assert_eq!(
        (
            stage.attachments(segment),
            stage.host().released.load(SeqCst)
        ),
        (None, 1)
    );
}

#[test]
fn unmapping_splitting_and_replacing_count_as_on_linux() {
    let stage = Stage::new();
    let (segment, small, init) = (stage.segment(6), stage.segment(1), &stage.init);
    let page = |number: u64| (16 + number) * PAGE;
    stage.attach(init, segment, page(0)).unwrap();
    stage.munmap(init, page(1)..page(2), || Ok(())).unwrap();
    stage.split_mapping(init, page(3)).unwrap();
    stage.split_mapping(init, page(3)).unwrap();
    stage.attach(init, small, page(4)).unwrap();
    assert_eq!(stage.attachments(segment), Some(4));
    stage.munmap(init, 0..page(1), || Ok(())).unwrap();

    let mut unmapped = Vec::new();
    stage
        .shmdt(init, page(0), |range| unmapped.push(range))
        .unwrap();
    assert_eq!(
        unmapped,
        [page(2)..page(3), page(3)..page(4), page(5)..page(6)]
    );
    assert_eq!(
        (stage.attachments(segment), stage.attachments(small)),
        (Some(0), Some(1))
    );
    assert_eq!(
        stage
            .shmdt(init, page(0), |_| panic!())
            .map_err(Error::errno),
        Err(22)
    );
}

#[test]
fn a_failed_mapping_and_an_aborted_fork_leave_none() {
    let stage = Stage::new();
    let segment = stage.segment(1);
    assert_eq!(
        stage.shmat(&stage.init, segment, 0, 0, |_, _| Err(12)),
        Err(Error::Host(12))
    );
    stage.attach(&stage.init, segment, PAGE).unwrap();
    let (before, birth) = (
        stage.census(),
        stage.begin_clone(&stage.init, SIGCHLD, root()).unwrap(),
    );
    assert_eq!(stage.attachments(segment), Some(2));
    stage.abort_clone(birth);
    assert_eq!(
        (stage.attachments(segment), stage.census()),
        (Some(1), before)
    );
}

#[test]
fn a_namespace_ends_with_its_last_thread_or_attachment() {
    let stage = Stage::new();
    let task = stage.clone_of(&stage.init, CLONE_NEWIPC | SIGCHLD);
    let segment = stage.shmget(&task, Key(7), 1, 0o1600).unwrap();
    assert_eq!(
        stage
            .shmget(&stage.init, Key(7), 1, 0)
            .map_err(Error::errno),
        Err(2)
    );
    stage.attach(&task, segment, PAGE).unwrap();
    stage.unshare(&task, CLONE_NEWIPC).unwrap();
    assert_eq!(
        (
            stage.census().ipc_namespaces,
            stage.host().released.load(SeqCst)
        ),
        (3, 0)
    );
    stage.shmdt(&task, PAGE, drop).unwrap();
    assert_eq!(
        (
            stage.census().ipc_namespaces,
            stage.host().released.load(SeqCst)
        ),
        (2, 1)
    );
}

#[test]
fn a_segment_is_released_only_after_the_host_has_unmapped_it() {
    let stage = Stage::new();
    let (task, released) = (stage.child(), || stage.host().released.load(SeqCst));
    for (segment, address) in [(stage.segment(1), PAGE), (stage.segment(1), 9 * PAGE)] {
        stage
            .attach(&task, segment, address)
            .and_then(|_| stage.ipc(&task, |ipc| ipc.remove(Kind::Segment, segment)))
            .unwrap();
    }
    assert_eq!(
        stage.munmap(&task, 0..2 * PAGE, || Err(22)),
        Err(Error::Host(22))
    );
    stage
        .munmap(&task, 0..2 * PAGE, || {
            if released() == 0 { Ok(()) } else { Err(1) }
        })
        .unwrap();
    assert!(
        stage
            .exec(&task, || assert_eq!(released(), 1))
            .unwrap()
            .is_ready()
            && released() == 2
    );
}
