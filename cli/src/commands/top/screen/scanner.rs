//! Frames from another thread, or from this one where none can start.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::commands::top::sample::{Frame, Request, Sampler};
use crate::view::Failure;

type Answer = Result<Frame, throng_scan::Error>;

struct Shared {
    sampler: Mutex<Sampler>,
    answers: Sender<Answer>,
    ready: OwnedFd,
}

impl Shared {
    fn answer(&self, request: Request) {
        let frame = self
            .sampler
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take(request);
        let _ = self.answers.send(frame);
        let _ = rustix::io::write(&self.ready, &1u64.to_ne_bytes());
    }
}

pub struct Scanner {
    shared: Arc<Shared>,
    helper: Option<Sender<Request>>,
    answers: Receiver<Answer>,
    is_busy: bool,
}

impl Scanner {
    pub fn start(sampler: Sampler) -> Result<Self, Failure> {
        let ready = eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(|errno| format!("cannot make an eventfd: {errno}"))?;
        let (sender, answers) = channel();
        let shared = Shared {
            sampler: Mutex::new(sampler),
            answers: sender,
            ready,
        };
        Ok(Self {
            shared: Arc::new(shared),
            helper: None,
            answers,
            is_busy: false,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Readable once a frame is there to [`take`](Self::take).
    pub fn ready(&self) -> BorrowedFd<'_> {
        self.shared.ready.as_fd()
    }

    pub fn ask(&mut self, request: Request) {
        self.is_busy = true;
        // A host that had no PID to spare may have one by now.
        if self.helper.is_none() {
            let ((sender, requests), shared) = (channel(), self.shared.clone());
            let started = std::thread::Builder::new().spawn(move || {
                requests
                    .into_iter()
                    .for_each(|request| shared.answer(request))
            });
            self.helper = started.ok().map(|_| sender);
        }
        if self
            .helper
            .as_ref()
            .is_none_or(|helper| helper.send(request).is_err())
        {
            self.shared.answer(request);
        }
    }

    pub fn take(&mut self) -> Answer {
        self.is_busy = false;
        let _ = rustix::io::read(&self.shared.ready, &mut [0; 8]);
        self.answers.recv().expect("the shared keeps a sender")
    }
}
