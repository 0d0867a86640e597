//! Calls that block, as futures.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::{Error, Exit};

use crate::fixture::*;

#[derive(Default)]
struct Counter(AtomicU32);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn poll<F: Future + Unpin>(future: &mut F, counter: &Arc<Counter>) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(&Waker::from(counter.clone())))
}

#[test]
fn the_latest_waker_is_woken_and_then_let_go() {
    let (kernel, [old, new]) = (Fixture::new(), [(); 2].map(|()| Arc::<Counter>::default()));
    let child = kernel.child();
    let mut wait = kernel.until_ready(&kernel.init, || kernel.wait4(&kernel.init, -1, 0));
    assert!(poll(&mut wait, &old).is_pending() && poll(&mut wait, &new).is_pending());
    kernel.exit(&child, Exit::Code(0)).unwrap();
    assert_eq!([&old, &new].map(|it| it.0.load(Relaxed)), [0, 1]);
    assert_eq!(
        poll(&mut wait, &new).map_ok(|it| it.unwrap().pid),
        Poll::Ready(Ok(child.getpid()))
    );
    assert_eq!([&old, &new].map(Arc::strong_count), [1, 1]);
}

#[test]
fn a_dropped_future_takes_nothing_and_leaves_the_thread_free() {
    let (kernel, counter) = (Fixture::new(), Arc::default());
    let (task, set, queue) = (
        &kernel.child(),
        kernel.set(0),
        kernel.msgget(&kernel.init, Key::PRIVATE, 0o666).unwrap(),
    );
    let child = kernel.fork(task, root()).unwrap();
    assert!(
        poll(
            &mut kernel.until_ready(task, || kernel.semop(task, set, &[SemOp::new(0, -1, 0)])),
            &counter
        )
        .is_pending()
    );
    assert!(
        poll(
            &mut kernel.until_ready(task, || kernel.msgrcv(task, queue, 0, &mut [], 0)),
            &counter
        )
        .is_pending()
    );
    assert!(
        poll(
            &mut kernel.until_ready(task, || kernel.wait4(task, -1, 0)),
            &counter
        )
        .is_pending()
    );

    assert!(
        kernel.add(&child, set, 1, 0).is_ok() && kernel.msgsnd(&child, queue, 7, b"", 0).is_ok()
    );
    kernel.exit(&child, Exit::Code(0)).unwrap();
    assert_eq!(
        (
            counter.0.load(Relaxed),
            task.data().take_wake(),
            kernel.value(set)
        ),
        (0, false, 1)
    );
    assert_eq!(
        kernel.msgrcv(task, queue, 0, &mut [], 0),
        Ok(Poll::Ready((7, 0)))
    );
    assert_eq!(kernel.reap(task).0, child.getpid().0);
}

#[test]
fn an_interrupted_future_gives_a_result_that_came_in_time() {
    let (kernel, counter) = (Fixture::new(), Arc::default());
    let (task, set) = (&kernel.child(), kernel.set(0));
    for (raise, expected) in [(0, Err(Error::Interrupted)), (1, Ok(()))] {
        let mut take = kernel.until_ready(task, || kernel.add(task, set, -1, 0));
        assert!(poll(&mut take, &counter).is_pending());
        assert!(kernel.add(&kernel.init, set, raise, 0).is_ok());
        assert_eq!((take.interrupt(), kernel.value(set)), (expected, 0));
    }
    assert_eq!(kernel.add(task, set, -1, 0), Ok(Poll::Pending));
}

#[test]
fn killing_a_thread_ends_its_future() {
    let (kernel, counter) = (Fixture::new(), Arc::default());
    let (task, set) = (&kernel.child(), kernel.set(0));
    let mut take = kernel.until_ready(task, || kernel.add(task, set, -1, 0));
    assert!(poll(&mut take, &counter).is_pending());
    kernel.force_kill(task).unwrap();
    assert_eq!(
        (counter.0.load(Relaxed), poll(&mut take, &counter)),
        (1, Poll::Ready(Err(Error::Interrupted)))
    );
}
