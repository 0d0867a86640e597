//! The progress bar, on standard error.

use indicatif::{ProgressBar, ProgressStyle};

/// A bar that counts finished cases. It redraws only when told, so nothing wakes up while a subject is
/// being timed.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(cases: usize) -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4} [{bar:24}] {pos}/{len} {wide_msg}")
            .expect("the template is well formed")
            .progress_chars("=> ");
        Self(ProgressBar::new(cases as u64).with_style(style))
    }

    /// Says what is happening now. Without a terminal, it prints a plain line instead of the bar.
    pub fn show(&self, doing: &str) {
        if self.0.is_hidden() {
            let cases = self.0.length().unwrap_or(0);
            let seconds = self.0.elapsed().as_secs();
            eprintln!("{seconds:>3}s {}/{cases} {doing}", self.0.position());
        } else {
            self.0.set_message(doing.to_owned());
            self.0.force_draw();
        }
    }

    /// Counts one case as done.
    pub fn advance(&self) {
        self.0.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
