//! The keys that move through a recording.

use super::{Mode, Prompt, Viewer};
use crate::commands::top::screen::keys::Key;
use crate::commands::top::screen::scanner::Job;
use crate::commands::top::screen::timeline::Listed;
use crate::view::recording;

impl Viewer {
    /// Handles the keys that move through a recording. Returns whether `key` was one of them.
    pub(super) fn seek(&mut self, key: Key) -> bool {
        let (Some(timeline), Key::Char(key)) = (&mut self.timeline, key) else {
            return false;
        };
        let (first, last) = (
            "This is the first sample.",
            "This is the last sample. Space reads any newer ones.",
        );
        let (is_done, otherwise) = match key {
            '[' => (timeline.step(-1), first),
            ']' => (timeline.step(1), last),
            '{' => (
                timeline.step_column(false) || timeline.step(isize::MIN),
                first,
            ),
            '}' => (
                timeline.step_column(true) || timeline.step(isize::MAX),
                last,
            ),
            'z' => (timeline.zoom(true), "Each column is one sample."),
            'Z' => (timeline.zoom(false), "The whole recording is shown."),
            'p' => {
                timeline.is_playing ^= true;
                return true;
            }
            ' ' => {
                timeline.is_old = true;
                return true;
            }
            'b' => {
                self.mode = Mode::Prompting(Prompt::Time, String::new());
                return true;
            }
            _ => return false,
        };
        timeline.is_playing &= matches!(key, 'z' | 'Z');
        self.message = (!is_done && timeline.listed.is_some()).then(|| otherwise.into());
        true
    }

    /// Goes to the time that was typed at the prompt.
    pub(super) fn jump(&mut self, text: &str) -> Result<(), String> {
        let (Some(timeline), Some(recorded)) = (&mut self.timeline, self.origin.recorded()) else {
            return Ok(());
        };
        let time = text
            .parse()
            .map_err(|forms| format!("Cannot go there: {forms}."))?;
        let recording = timeline
            .listed
            .as_ref()
            .map_or(&recorded.recording, |it| &it.recording);
        timeline.current =
            recording::sample_at(recording, time, |warning| self.message = Some(warning))?;
        timeline.is_playing = false;
        Ok(())
    }

    pub fn is_playing(&self) -> bool {
        self.timeline.as_ref().is_some_and(|it| it.is_playing)
    }

    /// What is to be read of a recording next. `is_due` says whether it is time to play another sample.
    pub fn next_of_recording(&mut self, is_due: bool) -> Option<Job> {
        let (request, is_waiting) = (self.request(), self.is_waiting());
        let (shown, timeline) = (self.origin.recorded()?.sample, self.timeline.as_mut()?);
        if !is_waiting && shown == timeline.current {
            if std::mem::take(&mut timeline.is_old) {
                return Some(Job::Timeline);
            }
            if !(timeline.is_playing && is_due) {
                return None;
            }
            timeline.is_playing = timeline.step(1);
        }
        Some(Job::Sample(Box::new(timeline.current), request))
    }

    pub fn show_timeline(&mut self, listed: Listed) {
        self.message = listed
            .recording
            .take_warnings()
            .pop()
            .or(self.message.take());
        self.timeline
            .iter_mut()
            .zip([listed])
            .for_each(|(timeline, listed)| timeline.listed = Some(listed));
    }

    /// Stays at the sample that is shown, since another cannot be read. It fails if this one cannot be.
    pub fn stay(&mut self, cause: String) -> Result<(), String> {
        let is_waiting = self.is_waiting();
        match (&mut self.timeline, self.origin.recorded()) {
            (Some(timeline), Some(shown)) if !is_waiting || timeline.current != shown.sample => {
                (timeline.current, timeline.is_playing, self.message) =
                    (shown.sample, false, Some(cause));
                Ok(())
            }
            _ => Err(cause),
        }
    }
}
