//! `setns`, chosen PIDs, and the hooks for user namespaces.

use std::sync::atomic::Ordering::Relaxed;

use libc::{EACCES, EEXIST, EINVAL, ENOENT, ENOMEM, EPERM};
use throng_kernel::flags::*;
use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::{Error, Exit, NamespaceKind, Pid};

use crate::full_host::*;

const CONTAINER: u64 = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | SIGCHLD;

fn errno<T>(result: Result<T, Error>) -> i32 {
    result.map_or_else(|it| it.errno(), |_| 0)
}

#[test]
fn an_open_ipc_namespace_outlasts_its_threads_and_entering_it_applies_undo() {
    let kernel = System::boot();
    let (creator, visitor) = (
        kernel.clone_of(&kernel.init, CLONE_NEWIPC),
        kernel.child_of(&kernel.init),
    );
    let inner = kernel.semget(&creator, Key(5), 1, 0o1600).unwrap();
    let namespace = kernel.open_namespace(&creator, NamespaceKind::Ipc).unwrap();
    kernel.exit(&creator, Exit::Code(0)).unwrap();

    let outer = kernel.semget(&visitor, Key::PRIVATE, 1, 0o600).unwrap();
    assert!(
        kernel
            .semop(&visitor, outer, &[SemOp::new(0, 1, SEM_UNDO)])
            .is_ok()
    );
    assert_eq!(errno(kernel.semget(&visitor, Key(5), 1, 0)), ENOENT);
    kernel.setns(&visitor, &namespace).unwrap();
    assert_eq!(kernel.semget(&visitor, Key(5), 1, 0), Ok(inner));
    assert_eq!(kernel.sem_value(&kernel.init, outer, 0).unwrap().0, 0);

    kernel.close_namespace(namespace);
    assert_eq!(kernel.counts().ipc_namespaces, 2);
    kernel
        .setns_of_process(&visitor, kernel.init.process(), CLONE_NEWIPC)
        .unwrap();
    assert_eq!(kernel.counts().ipc_namespaces, 1);
}

#[test]
fn a_pid_namespace_can_be_entered_only_downwards_and_while_it_has_an_init() {
    let kernel = System::boot();
    let (inner, visitor) = (
        kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD),
        kernel.child_of(&kernel.init),
    );
    let [root, child] =
        [&kernel.init, &inner].map(|it| kernel.open_namespace(it, NamespaceKind::Pid).unwrap());
    assert_eq!(errno(kernel.setns(&inner, &root)), EINVAL);
    kernel.exit(&inner, Exit::Code(0)).unwrap();
    assert!(kernel.wait4(&kernel.init, -1, 0).is_ok());
    kernel.setns(&visitor, &child).unwrap();
    [root, child]
        .into_iter()
        .for_each(|it| kernel.close_namespace(it));
    assert_eq!(errno(kernel.fork(&visitor, Thread::default())), ENOMEM);
}

#[test]
fn root_of_a_user_namespace_rules_only_what_that_owns() {
    let kernel = System::boot();
    let user = kernel.clone_as(&kernel.init, SIGCHLD, Thread::of(0, 1_000));
    assert_eq!(
        errno(kernel.begin_clone(&user, CONTAINER & !CLONE_NEWUSER, Thread::default())),
        EPERM
    );
    let (root, bare_root) = (
        kernel.clone_as(&user, CONTAINER, Thread::of(1, 0)),
        kernel.clone_as(&user, CLONE_NEWUSER, Thread::of(1, 0)),
    );
    let member = kernel.clone_as(&root, SIGCHLD, Thread::of(1, 7));

    // A set that only its creator may use.
    let read_anothers = |reader, creator| {
        kernel.sem_value(reader, kernel.semget(creator, Key::PRIVATE, 1, 0o600)?, 0)
    };
    assert_eq!(
        [
            read_anothers(&root, &member),
            read_anothers(&bare_root, &kernel.init)
        ]
        .map(errno),
        [0, EACCES]
    );
    assert_eq!(
        [kernel.kill(&root, 2, 10), kernel.kill(&bare_root, 1, 10)].map(errno),
        [0, EPERM]
    );
    assert_eq!(
        [&root, &member, &bare_root].map(|it| errno(kernel.set_last_pid(it, Pid(50)))),
        [0, EPERM, EPERM]
    );
    let [initial, own] =
        [&kernel.init, &root].map(|it| kernel.open_namespace(it, NamespaceKind::Ipc).unwrap());
    assert_eq!(
        [&initial, &own].map(|it| errno(kernel.setns(&bare_root, it))),
        [EPERM, 0]
    );
    [initial, own]
        .into_iter()
        .for_each(|it| kernel.close_namespace(it));

    let choose = |pids: &[u32]| {
        let pids: Vec<_> = pids.iter().copied().map(Pid).collect();
        let pending = kernel.begin_clone_with_pids(&root, SIGCHLD, &pids, Thread::of(1, 0));
        pending
            .and_then(|it| kernel.commit_clone(it))
            .map(|it| it.getpid().0)
            .map_err(|it| it.errno())
    };
    assert_eq!(
        [&[9][..], &[9], &[10, 99], &[]].map(choose),
        [Ok(9), Err(EEXIST), Err(EPERM), Ok(51)]
    );
}

#[test]
fn user_ids_are_told_as_the_receiver_sees_them() {
    let kernel = System::boot();
    let root = kernel.clone_as(&kernel.init, CONTAINER, Thread::of(1, 0));
    let member = kernel.clone_as(&root, SIGCHLD, Thread::of(1, 7));
    kernel.kill(&kernel.init, 3, 10).unwrap();
    assert_eq!(member.data().last_sender.load(Relaxed), OVERFLOW_ID);
    assert!(
        kernel
            .read(&root, "2/status")
            .unwrap()
            .contains("\nUid:\t7\t7\t7\t7\nGid:\t7\t")
    );
    assert!(
        kernel
            .read(&kernel.init, "3/status")
            .unwrap()
            .contains("\nUid:\t1007\t")
    );
    kernel.exit(&member, Exit::Code(0)).unwrap();
    assert_eq!(root.data().last_sender.load(Relaxed), 7);
    assert_eq!(
        kernel
            .wait4(&root, -1, 0)
            .unwrap()
            .map(|it| it.unwrap().uid),
        7.into()
    );
}
