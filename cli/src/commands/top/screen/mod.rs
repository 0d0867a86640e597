//! The full-screen viewer.
//!
//! One thread waits for keys, signals and frames, and draws. Another scans, so that no key waits for it.

mod draw;
mod help;
mod keys;
mod meters;
mod scanner;
mod terminal;
mod theme;
mod viewer;

use std::time::{Duration, Instant};

use super::options::Options;
use super::sample::{FIRST_INTERVAL, Refresh, Sampler};
use super::settings::Settings;
use crate::view::Failure;
use keys::Keys;
use scanner::Scanner;
use terminal::{Event, Terminal};
use viewer::{Flow, Viewer};

/// With no delay at all the screen could not be read, and keys would starve.
const MIN_DELAY: Duration = Duration::from_millis(10);

pub fn run(options: &Options, settings: Settings, sampler: Sampler) -> Result<(), Failure> {
    let mut terminal = Terminal::enter()?;
    let (mut viewer, mut keys) = (
        Viewer::new(options, &sampler.origin, settings),
        Keys::default(),
    );
    let mut scanner = Scanner::start(sampler)?;
    let (mut frames, mut due) = (0, Instant::now());
    loop {
        let mut request = viewer.request();
        let may_scan = !scanner.is_busy() && !viewer.is_paused;
        if may_scan
            && (Instant::now() >= due
                || viewer
                    .frame
                    .as_ref()
                    .is_some_and(|frame| !frame.satisfies(request)))
        {
            if frames == 0 {
                request.limit = Refresh::Never;
            }
            scanner.ask(request);
            continue;
        }
        let timeout = may_scan.then(|| due.saturating_duration_since(Instant::now()));
        match terminal.wait(
            scanner.ready(),
            keys.timeout().into_iter().chain(timeout).min(),
        )? {
            Event::Input(bytes) => keys.add(&bytes),
            Event::FrameReady => {
                let frame = scanner.take()?;
                due = Instant::now()
                    + if frame.is_first {
                        FIRST_INTERVAL
                    } else {
                        viewer.delay.max(MIN_DELAY)
                    };
                viewer.show(frame);
                frames += 1;
            }
            Event::Timeout if keys.timeout().is_none() => continue,
            Event::Timeout | Event::Redraw => {}
            Event::End => return Ok(()),
        }
        while let Some(key) = keys.next() {
            match viewer.press(key) {
                Flow::Stay => {}
                Flow::Scan => due = Instant::now(),
                Flow::Repaint => terminal.forget(),
                Flow::Quit => return Ok(()),
            }
        }
        terminal.draw(|buffer| draw::all(&mut viewer, buffer))?;
        // The very first frame has no percentages, and does not count.
        if options.iterations.is_some_and(|last| frames > last) {
            return terminal.leave_text();
        }
    }
}
