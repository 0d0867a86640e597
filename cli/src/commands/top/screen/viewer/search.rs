//! Moving the cursor to a row that has some text.

use throng_scan::Fields;

use super::{Mode, Prompt, Viewer};
use crate::commands::top::groups;
use crate::commands::top::rows::{self, Listing};
use crate::commands::top::search::Matcher;

#[derive(Default)]
pub struct Search {
    /// In lower case.
    pub text: String,
    /// Where a search starts that waits for a frame with command lines, as for [`Viewer::find`].
    pub pending: Option<usize>,
}

impl Viewer {
    /// Whether scans must read command lines for a search.
    pub(super) fn is_searching_tasks(&self) -> bool {
        let is_typing = matches!(
            self.mode,
            Mode::Prompting(Prompt::Search | Prompt::Filter, _)
        );
        self.settings.by.is_none() && (is_typing || self.search.pending.is_some())
    }

    /// Moves the cursor to the first row that contains the search text, starting `skip` rows below
    /// the cursor and wrapping around.
    pub(super) fn find(&mut self, skip: usize) {
        self.search.pending = None;
        let text = &self.search.text;
        let Some(frame) = self.frame.as_ref().filter(|_| !text.is_empty()) else {
            return;
        };
        let order =
            |start: usize, len: usize| (0..len).map(move |step| (start + skip + step) % len);
        let has_arguments = frame.request.fields.contains(Fields::CMDLINE);
        let mut message = "No row has that.";
        match &self.listing {
            Listing::Groups(groups) => {
                let has_text = |&row: &usize| groups::matches_text(&groups[row], text);
                if let Some(row) = order(self.cursor, groups.len()).find(has_text) {
                    return self.move_to(row);
                }
            }
            Listing::Tasks(_) if !has_arguments && !self.is_paused => {
                self.search.pending = Some(skip);
                return;
            }
            Listing::Tasks(shown) => {
                let (all, mut matcher) = (
                    rows::unfolded(&self.settings, frame),
                    Matcher::new(text, frame),
                );
                let cursor = shown.get(self.cursor).map(|row| row.index);
                let start = all.iter().position(|row| Some(row.index) == cursor);
                let has_text = |&row: &usize| matcher.matches(all[row].index);
                if let Some(row) = order(start.unwrap_or(0), all.len()).find(has_text) {
                    return self.reveal(&all, row);
                }
                if !has_arguments {
                    message = "No name has that. To search command lines too, resume with p.";
                }
            }
        }
        self.message = Some(message.into());
    }
}
