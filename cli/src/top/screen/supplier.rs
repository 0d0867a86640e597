//! Frames from another thread, or from this one where none can start.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::Failure;
use crate::top::sample::{Frame, Sampler, Wants};

type Answer = Result<Frame, throng_scan::Error>;

struct Desk {
    sampler: Mutex<Sampler>,
    answers: Sender<Answer>,
    bell: OwnedFd,
}

impl Desk {
    fn answer(&self, wants: Wants) {
        let frame = self
            .sampler
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take(wants);
        let _ = self.answers.send(frame);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

pub struct Supplier {
    desk: Arc<Desk>,
    helper: Option<Sender<Wants>>,
    answers: Receiver<Answer>,
    is_busy: bool,
}

impl Supplier {
    pub fn start(sampler: Sampler) -> Result<Self, Failure> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(|errno| format!("cannot make an eventfd: {errno}"))?;
        let (sender, answers) = channel();
        let desk = Desk {
            sampler: Mutex::new(sampler),
            answers: sender,
            bell,
        };
        Ok(Self {
            desk: Arc::new(desk),
            helper: None,
            answers,
            is_busy: false,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Readable once a frame is there to [`take`](Self::take).
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.desk.bell.as_fd()
    }

    pub fn ask(&mut self, wants: Wants) {
        self.is_busy = true;
        // A host that had no PID to spare may have one by now.
        if self.helper.is_none() {
            let ((sender, requests), desk) = (channel(), self.desk.clone());
            let started = std::thread::Builder::new()
                .spawn(move || requests.into_iter().for_each(|wants| desk.answer(wants)));
            self.helper = started.ok().map(|_| sender);
        }
        if self
            .helper
            .as_ref()
            .is_none_or(|helper| helper.send(wants).is_err())
        {
            self.desk.answer(wants);
        }
    }

    pub fn take(&mut self) -> Answer {
        self.is_busy = false;
        let _ = rustix::io::read(&self.desk.bell, &mut [0; 8]);
        self.answers.recv().expect("the desk keeps a sender")
    }
}
