//! The interactive, full-screen mode of `top`.
//!
//! The main thread waits for keys, signals and frames, and draws. A second thread scans, so that a
//! slow scan does not delay the response to a key.
//!
//! [`terminal`] owns the terminal, [`keys`] decodes its input, [`viewer`] holds the state that keys
//! change, and [`draw`] renders that state. For a recording, that state includes a [`timeline`].

mod chooser;
mod draw;
mod help;
mod keys;
mod meters;
mod scanner;
mod terminal;
mod theme;
mod timeline;
mod viewer;

use std::time::{Duration, Instant};

use super::options::Options;
use super::sample::{FIRST_INTERVAL, Refresh, Sampler};
use super::settings::Settings;
use crate::view::Failure;
use keys::KeyDecoder;
use scanner::{Job, Output, Scanner};
use terminal::{Event, Terminal};
use viewer::{AfterKey, Viewer};

/// The shortest time between frames. Without this minimum, the screen would be unreadable and scans
/// would leave no time to handle keys.
const MIN_DELAY: Duration = Duration::from_millis(10);
/// The time between the samples of a recording that plays.
const PLAYING_DELAY: Duration = Duration::from_millis(250);

/// Runs the event loop until the user quits, the terminal hangs up, or as many frames as `-n` asks
/// for have been shown.
pub fn run(options: &Options, settings: Settings, sampler: Sampler) -> Result<(), Failure> {
    let mut terminal = Terminal::enter()?;
    let (mut viewer, mut keys) = (
        Viewer::new(&sampler.origin, settings),
        KeyDecoder::default(),
    );
    let mut scanner = Scanner::start(sampler)?;
    let (mut frames, mut due) = (0, Instant::now());
    if let Some(timeline) = &mut viewer.timeline {
        viewer.settings.delay = options.delay.unwrap_or(PLAYING_DELAY);
        // Its first frame has %CPU.
        (frames, timeline.is_playing) = (1, options.iterations.is_some());
    }
    loop {
        if let Some(id) = viewer.wanted_details().filter(|_| !scanner.is_busy()) {
            scanner.request(Job::Details(id));
        }
        if !scanner.is_busy()
            && let Some(job) = viewer.next_of_recording(Instant::now() >= due)
        {
            scanner.request(job);
        }
        let may_scan = !scanner.is_busy() && !viewer.is_paused && viewer.timeline.is_none();
        if may_scan && (Instant::now() >= due || viewer.is_waiting()) {
            let mut request = viewer.next_request();
            // Skip the costly search for the limit closest to being reached, so that the first
            // screen appears quickly.
            if frames == 0 {
                request.limit = Refresh::Never;
            }
            scanner.request(Job::Frame(request));
            continue;
        }
        let is_timed = may_scan || (!scanner.is_busy() && viewer.is_playing());
        let timeout = is_timed.then(|| due.saturating_duration_since(Instant::now()));
        match terminal.wait(
            scanner.ready(),
            keys.timeout().into_iter().chain(timeout).min(),
        )? {
            Event::Input(bytes) => keys.add(&bytes),
            Event::FrameReady => match scanner.take()? {
                Output::Frame(frame) => {
                    let delay = viewer.settings.delay.max(MIN_DELAY);
                    due = Instant::now()
                        + if frame.is_first {
                            FIRST_INTERVAL
                        } else {
                            delay
                        };
                    viewer.show(*frame);
                    frames += 1;
                }
                Output::Details(details) => viewer.show_details(*details),
                Output::Timeline(listed) => viewer.show_timeline(listed),
                Output::Unreadable(cause) => viewer.stay(cause)?,
            },
            Event::Timeout if keys.timeout().is_none() => continue,
            Event::Timeout | Event::Redraw => {}
            Event::Hangup => return Ok(()),
        }
        while let Some(key) = keys.next() {
            match viewer.press(key) {
                AfterKey::Continue => {}
                AfterKey::Scan => due = Instant::now(),
                AfterKey::Repaint => terminal.invalidate(),
                AfterKey::Quit => return Ok(()),
            }
        }
        terminal.draw(|buffer| draw::screen(&mut viewer, buffer))?;
        // The first frame has no %CPU, so it does not count toward `-n`.
        let lacks_timeline = viewer
            .timeline
            .as_ref()
            .is_some_and(|it| it.listed.is_none());
        if options.iterations.is_some_and(|last| frames > last)
            && viewer.wanted_details().is_none()
            && !lacks_timeline
        {
            return terminal.exit_leaving_text();
        }
    }
}
