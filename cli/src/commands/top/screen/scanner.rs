//! Scanning on a background thread.
//!
//! If no thread can be started, as on a host that has run out of PIDs, the calling thread scans
//! instead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::commands::top::sample::{Frame, Request, Sampler};
use crate::view::Failure;

type ScanResult = Result<Frame, throng_scan::Error>;

/// The state that both threads use.
struct Shared {
    sampler: Mutex<Sampler>,
    results: Sender<ScanResult>,
    /// An eventfd that is signalled after each frame is sent.
    ready: OwnedFd,
}

impl Shared {
    /// Scans, sends the result, and wakes the main thread.
    fn scan(&self, request: Request) {
        let frame = self
            .sampler
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take(request);
        let _ = self.results.send(frame);
        let _ = rustix::io::write(&self.ready, &1u64.to_ne_bytes());
    }
}

/// Runs one scan at a time, and signals its completion through a descriptor that can be polled.
pub struct Scanner {
    shared: Arc<Shared>,
    /// The channel to the background thread, if that has been started.
    worker: Option<Sender<Request>>,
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

    /// Whether a frame has been requested and not yet taken.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// A descriptor that becomes readable when there is a frame to [`take`](Self::take).
    pub fn ready(&self) -> BorrowedFd<'_> {
        self.shared.ready.as_fd()
    }

    /// Starts a scan. If there is no background thread, it returns only when the scan is done.
    pub fn request(&mut self, request: Request) {
        self.is_busy = true;
        // Try again on every request, because a host that was out of PIDs may have a free PID by
        // now.
        if self.worker.is_none() {
            let ((sender, requests), shared) = (channel(), self.shared.clone());
            let started = std::thread::Builder::new().spawn(move || {
                requests
                    .into_iter()
                    .for_each(|request| shared.scan(request))
            });
            self.worker = started.ok().map(|_| sender);
        }
        if self
            .worker
            .as_ref()
            .is_none_or(|worker| worker.send(request).is_err())
        {
            self.shared.scan(request);
        }
    }

    /// Returns the requested frame, waiting for it if it is not ready.
    pub fn take(&mut self) -> ScanResult {
        self.is_busy = false;
        let _ = rustix::io::read(&self.shared.ready, &mut [0; 8]);
        self.results.recv().expect("`Shared` holds a sender")
    }
}
