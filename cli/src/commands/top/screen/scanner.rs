//! Scanning on a background thread.
//!
//! If no thread can be started, as on a host that has run out of PIDs, the calling thread scans
//! instead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use throng_archive::recording::Sample;

use super::timeline::Listed;
use crate::commands::top::details::{Details, TaskId};
use crate::commands::top::sample::{Frame, Request, Sampler};
use crate::view::Failure;

/// What to scan for.
#[derive(Clone)]
pub enum Job {
    Frame(Request),
    Details(TaskId),
    /// The frame of a recording's sample.
    Sample(Box<Sample>, Request),
    /// All the samples of a recording.
    Timeline,
}

/// The result of a [`Job`].
pub enum Output {
    Frame(Box<Frame>),
    Details(Box<Details>),
    Timeline(Listed),
    /// Why that part of a recording cannot be read.
    Unreadable(String),
}

type ScanResult = Result<Output, throng_scan::Error>;

/// The state that both threads use.
struct Shared {
    sampler: Mutex<Sampler>,
    results: Sender<ScanResult>,
    /// An eventfd that is signalled after each result is sent.
    ready: OwnedFd,
}

impl Shared {
    /// Scans, sends the result, and wakes the main thread.
    fn scan(&self, job: Job) {
        let mut sampler = self.sampler.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = self.results.send(match job {
            Job::Frame(request) => sampler.take(request).map(Box::new).map(Output::Frame),
            Job::Details(id) => sampler.take_details(id).map(Box::new).map(Output::Details),
            Job::Sample(sample, request) => Ok(sampler
                .take_recorded(&sample, request)
                .map(Box::new)
                .map_or_else(Output::Unreadable, Output::Frame)),
            Job::Timeline => Ok(sampler
                .reopen()
                .map(Listed::new)
                .map_or_else(Output::Unreadable, Output::Timeline)),
        });
        let _ = rustix::io::write(&self.ready, &1u64.to_ne_bytes());
    }
}

/// Runs one scan at a time, and signals its completion through a descriptor that can be polled.
pub struct Scanner {
    shared: Arc<Shared>,
    /// The channel to the background thread, if that has been started.
    worker: Option<Sender<Job>>,
    results: Receiver<ScanResult>,
    is_busy: bool,
}

impl Scanner {
    pub fn start(sampler: Sampler) -> Result<Self, Failure> {
        let ready = eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(|errno| format!("cannot make an eventfd: {errno}"))?;
        let (sender, results) = channel();
        let shared = Shared {
            sampler: Mutex::new(sampler),
            results: sender,
            ready,
        };
        Ok(Self {
            shared: Arc::new(shared),
            worker: None,
            results,
            is_busy: false,
        })
    }

    /// Whether a scan has been requested and not yet taken.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// A descriptor that becomes readable when there is a result to [`take`](Self::take).
    pub fn ready(&self) -> BorrowedFd<'_> {
        self.shared.ready.as_fd()
    }

    /// Starts a scan. If there is no background thread, it returns only when the scan is done.
    pub fn request(&mut self, job: Job) {
        self.is_busy = true;
        // Try again on every request, because a host that was out of PIDs may have a free PID by
        // now.
        if self.worker.is_none() {
            let ((sender, jobs), shared) = (channel(), self.shared.clone());
            let started = std::thread::Builder::new()
                .spawn(move || jobs.into_iter().for_each(|job| shared.scan(job)));
            self.worker = started.ok().map(|_| sender);
        }
        if self
            .worker
            .as_ref()
            .is_none_or(|worker| worker.send(job.clone()).is_err())
        {
            self.shared.scan(job);
        }
    }

    /// Returns the result, waiting for it if it is not ready.
    pub fn take(&mut self) -> ScanResult {
        self.is_busy = false;
        let _ = rustix::io::read(&self.shared.ready, &mut [0; 8]);
        self.results.recv().expect("`Shared` holds a sender")
    }
}
