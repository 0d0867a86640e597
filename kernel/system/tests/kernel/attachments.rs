//! Shared memory attachments, through `fork`, `exec`, exit and changes to mappings.

use std::sync::atomic::Ordering::SeqCst;

use throng_kernel::flags::*;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::{Error, Exit};

use crate::fixture::*;

const PAGE: u64 = 4_096;

#[test]
fn fork_copies_attachments_and_threads_share_them_until_exec_or_the_last_exit() {
    let kernel = Fixture::new();
    let (segment, parent) = (kernel.segment(1), kernel.child());
    let thread = kernel.clone_of(&parent, THREAD);
    kernel.attach(&thread, segment, PAGE).unwrap();
    let (child, vfork_child) = (
        kernel.clone_of(&parent, SIGCHLD),
        kernel.clone_of(&parent, CLONE_VM | SIGCHLD),
    );
    assert_eq!(kernel.attachments(segment), Some(2));
    assert!(
        kernel.exec(&vfork_child, || {}).unwrap().is_ready()
            && kernel.attachments(segment) == Some(2)
    );
    assert!(
        kernel.exec(&child, || {}).unwrap().is_ready() && kernel.attachments(segment) == Some(1)
    );

    kernel
        .ipc(&kernel.init, |ipc| ipc.remove(Kind::Segment, segment))
        .unwrap();
    kernel.exit(&thread, Exit::Code(0)).unwrap();
    assert_eq!(
        (
            kernel.attachments(segment),
            kernel.host().released.load(SeqCst)
        ),
        (Some(1), 0)
    );
    kernel.exit(&parent, Exit::Code(0)).unwrap();
    assert_eq!(
        (
            kernel.attachments(segment),
            kernel.host().released.load(SeqCst)
        ),
        (None, 1)
    );
}

#[test]
fn unmapping_splitting_and_replacing_count_as_on_linux() {
    let kernel = Fixture::new();
    let (segment, small, init) = (kernel.segment(6), kernel.segment(1), &kernel.init);
    let page = |number: u64| (16 + number) * PAGE;
    kernel.attach(init, segment, page(0)).unwrap();
    kernel.munmap(init, page(1)..page(2), || Ok(())).unwrap();
    kernel.split_mapping(init, page(3)).unwrap();
    kernel.split_mapping(init, page(3)).unwrap();
    kernel.attach(init, small, page(4)).unwrap();
    assert_eq!(kernel.attachments(segment), Some(4));
    kernel.munmap(init, 0..page(1), || Ok(())).unwrap();

    let mut unmapped = Vec::new();
    kernel
        .shmdt(init, page(0), |range| unmapped.push(range))
        .unwrap();
    assert_eq!(
        unmapped,
        [page(2)..page(3), page(3)..page(4), page(5)..page(6)]
    );
    assert_eq!(
        (kernel.attachments(segment), kernel.attachments(small)),
        (Some(0), Some(1))
    );
    assert_eq!(
        kernel
            .shmdt(init, page(0), |_| panic!())
            .map_err(Error::errno),
        Err(22)
    );
}

#[test]
fn a_failed_mapping_and_an_aborted_fork_leave_no_attachment() {
    let kernel = Fixture::new();
    let segment = kernel.segment(1);
    assert_eq!(
        kernel.shmat(&kernel.init, segment, 0, 0, |_, _| Err(12)),
        Err(Error::Host(12))
    );
    kernel.attach(&kernel.init, segment, PAGE).unwrap();
    let (before, pending) = (
        kernel.counts(),
        kernel.begin_clone(&kernel.init, SIGCHLD, root()).unwrap(),
    );
    assert_eq!(kernel.attachments(segment), Some(2));
    kernel.abort_clone(pending);
    assert_eq!(
        (kernel.attachments(segment), kernel.counts()),
        (Some(1), before)
    );
}

#[test]
fn an_ipc_namespace_ends_with_its_last_thread_or_attachment() {
    let kernel = Fixture::new();
    let task = kernel.clone_of(&kernel.init, CLONE_NEWIPC | SIGCHLD);
    let segment = kernel.shmget(&task, Key(7), 1, 0o1600).unwrap();
    assert_eq!(
        kernel
            .shmget(&kernel.init, Key(7), 1, 0)
            .map_err(Error::errno),
        Err(2)
    );
    kernel.attach(&task, segment, PAGE).unwrap();
    kernel.unshare(&task, CLONE_NEWIPC).unwrap();
    assert_eq!(
        (
            kernel.counts().ipc_namespaces,
            kernel.host().released.load(SeqCst)
        ),
        (3, 0)
    );
    kernel.shmdt(&task, PAGE, drop).unwrap();
    assert_eq!(
        (
            kernel.counts().ipc_namespaces,
            kernel.host().released.load(SeqCst)
        ),
        (2, 1)
    );
}

#[test]
fn a_segment_is_released_only_after_the_host_has_unmapped_it() {
    let kernel = Fixture::new();
    let (task, released) = (kernel.child(), || kernel.host().released.load(SeqCst));
    for (segment, address) in [(kernel.segment(1), PAGE), (kernel.segment(1), 9 * PAGE)] {
        kernel
            .attach(&task, segment, address)
            .and_then(|_| kernel.ipc(&task, |ipc| ipc.remove(Kind::Segment, segment)))
            .unwrap();
    }
    assert_eq!(
        kernel.munmap(&task, 0..2 * PAGE, || Err(22)),
        Err(Error::Host(22))
    );
    kernel
        .munmap(&task, 0..2 * PAGE, || {
            if released() == 0 { Ok(()) } else { Err(1) }
        })
        .unwrap();
    assert!(
        kernel
            .exec(&task, || assert_eq!(released(), 1))
            .unwrap()
            .is_ready()
            && released() == 2
    );
}

#[test]
fn an_attachment_that_mremap_has_moved_is_detached_at_its_new_address() {
    let kernel = Fixture::new();
    let (init, segment) = (&kernel.init, kernel.segment(3));
    let pages = |first: u64, count: u64| first * PAGE..(first + count) * PAGE;
    kernel.attach(init, segment, 16 * PAGE).unwrap();
    // Only the attachment keeps the segment from here on.
    (kernel.ipc(init, |ipc| ipc.remove(Kind::Segment, segment))).unwrap();
    assert_eq!(
        kernel.mremap(init, pages(16, 3), || Err(12)),
        Err(Error::Host(12))
    );
    for (old, new) in [(pages(16, 3), pages(32, 3)), (pages(32, 3), pages(32, 2))] {
        assert_eq!(kernel.mremap(init, old, || Ok(new.clone())), Ok(new));
        assert_eq!(kernel.attachments(segment), Some(1));
    }
    assert!(kernel.shmdt(init, 16 * PAGE, |_| panic!()).is_err());
    let mut unmapped = Vec::new();
    kernel
        .shmdt(init, 32 * PAGE, |it| unmapped.push(it))
        .unwrap();
    assert_eq!(
        (unmapped, kernel.attachments(segment)),
        (vec![pages(32, 2)], None)
    );
}

#[test]
fn a_child_is_not_attached_to_what_has_madv_dontfork() {
    let kernel = Fixture::new();
    let (init, segment) = (&kernel.init, kernel.segment(3));
    kernel.attach(init, segment, PAGE).unwrap();
    kernel.set_dont_fork(init, PAGE..4 * PAGE, true).unwrap();
    kernel.child();
    assert_eq!(kernel.attachments(segment), Some(1));
    kernel
        .set_dont_fork(init, 2 * PAGE..3 * PAGE, false)
        .unwrap();
    assert_eq!(kernel.attachments(segment), Some(3));
    kernel.child();
    assert_eq!(kernel.attachments(segment), Some(4));
}
