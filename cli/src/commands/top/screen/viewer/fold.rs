//! Folding the tree: hiding the rows beneath a row.

use throng_scan::{Ticks, Tid};

use super::Viewer;
use crate::commands::top::rows::{self, Listing, Row};
use crate::commands::top::sample::Frame;

fn fold_key(frame: &Frame, row: &Row) -> (Tid, Ticks) {
    let task = frame.task(row.index);
    (task.tid, task.started)
}

impl Viewer {
    /// Folds the cursor's row, or its parent if it has nothing beneath it.
    pub(super) fn fold(&mut self) {
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return;
        };
        let own = (self.cursor < rows.len()).then_some(self.cursor);
        let parent = |own| rows::ancestors(rows, own).next();
        let row = own.filter(|&own| rows::has_children(rows, own));
        if let Some(row) = row.or_else(|| parent(own?)) {
            self.settings.folded.insert(fold_key(frame, &rows[row]));
            self.move_to(row);
        }
    }

    pub(super) fn unfold(&mut self) {
        if let Some(id) = self.cursor_task() {
            self.settings.folded.remove(&(id.tid, id.started));
            self.move_to(self.cursor);
        }
    }

    /// Unfolds everything, or if nothing is folded, folds each child of init, and each other root.
    pub(super) fn toggle_all_folds(&mut self) {
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return;
        };
        self.settings.folded.clear();
        if rows.iter().all(|row| row.folded == 0) {
            let is_init = |row: usize| frame.task(rows[row].index).tid == Tid(1);
            let is_foldable = |&row: &usize| {
                let is_outermost = rows::ancestors(rows, row)
                    .next()
                    .map_or(!is_init(row), is_init);
                is_outermost && rows::has_children(rows, row)
            };
            let keys = (0..rows.len())
                .filter(is_foldable)
                .map(|row| fold_key(frame, &rows[row]));
            self.settings.folded.extend(keys);
        }
    }

    /// Unfolds the rows above `rows[row]`, and moves the cursor to it. `rows` has nothing folded.
    pub(super) fn reveal(&mut self, rows: &[Row], row: usize) {
        let Some(frame) = &self.frame else { return };
        for above in rows::ancestors(rows, row) {
            self.settings.folded.remove(&fold_key(frame, &rows[above]));
        }
        self.followed = Some(self.task_row_id(frame, rows[row].index));
        self.arrange();
    }
}
