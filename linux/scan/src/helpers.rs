//! Starting helper threads, or lending ones that were started in advance.
//!
//! A program that must keep working when no thread can be created [reserves](reserve) its helpers at
//! its start. From then on, no scan that is limited to one core creates a thread.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

type Work = Box<dyn FnOnce() + Send>;

/// Each reserved helper's stack. Reading a task's files needs a small part of it.
const STACK_BYTES: usize = 256 << 10;

/// A thread that waits for work. It is given itself with the work, to put back afterwards.
struct Reserved(Sender<(Work, Reserved)>);

/// The reserved helpers that have no work, or `None` if helpers are started on demand.
static IDLE: Mutex<Option<Vec<Reserved>>> = Mutex::new(None);

fn idle_helpers() -> MutexGuard<'static, Option<Vec<Reserved>>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts `count` helpers, which last as long as the process. Each process that is stuck can hold one.
/// When all are held, scans leave out the files that can block.
///
/// # Errors
/// A thread cannot be created.
pub fn reserve(count: usize) -> io::Result<()> {
    for _ in 0..count {
        let (sender, receiver) = mpsc::channel::<(Work, Reserved)>();
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.name("helper".into()).spawn(move || {
            for (work, helper) in receiver {
                work();
                idle_helpers().get_or_insert_default().push(helper);
            }
        })?;
        (idle_helpers().get_or_insert_default()).push(Reserved(sender));
    }
    Ok(())
}

/// How many reserved helpers have no work, or `None` if none were reserved.
pub(crate) fn idle() -> Option<usize> {
    idle_helpers().as_ref().map(Vec::len)
}

/// Work that a helper has been given.
pub(crate) struct Started(Option<JoinHandle<()>>);

/// Has a helper do `work`. Returns `None` if there is no helper to be had.
pub(crate) fn start(work: impl FnOnce() + Send + 'static) -> Option<Started> {
    let reserved = idle_helpers().as_mut().map(Vec::pop);
    match reserved {
        None => Some(Started(Some(thread::Builder::new().spawn(work).ok()?))),
        Some(helper) => {
            let helper = helper?;
            let sent = helper.0.clone().send((Box::new(work), helper));
            sent.ok().map(|()| Started(None))
        }
    }
}

impl Started {
    /// Whether its thread has ended, which a reserved helper never does.
    pub fn has_exited(&self) -> bool {
        self.0.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Waits for a thread that was started for the work, and passes on its panic.
    pub fn join(self) {
        if let Some(Err(panic)) = self.0.map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}
