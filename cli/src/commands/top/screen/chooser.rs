//! The page on which columns are chosen: its list, and how keys change it and the settings.

use throng_scan::{Fields, Scope};

use super::keys::Key;
use crate::commands::top::settings::Settings;
use crate::commands::top::{catalog, layout};
use crate::view::columns::Column;
use crate::view::origin::Origin;

#[derive(Clone)]
pub struct Chooser {
    /// Every column, starting with those that were shown when the page opened.
    all: Vec<&'static Column>,
    /// The text that the listed columns must have, in lower case.
    pub filter: String,
    /// An index into [`listed`](Self::listed).
    pub cursor: usize,
}

impl Chooser {
    pub fn new(settings: &Settings) -> Self {
        let shown = &settings.appearance.columns;
        let others = (catalog::columns().into_iter()).filter(|column| !shown.contains(column));
        Self {
            all: shown.iter().copied().chain(others).collect(),
            filter: String::new(),
            cursor: 0,
        }
    }

    /// The columns that pass the filter. One that has exactly that name comes first.
    pub fn listed(&self) -> Vec<&'static Column> {
        let passes = |&column: &&'static Column| {
            let has_text = |text: &str| text.to_lowercase().contains(&self.filter);
            column.keywords().chain([column.header]).any(has_text)
                || has_text(&catalog::description(column))
        };
        let mut listed: Vec<_> = self.all.iter().copied().filter(passes).collect();
        let named = catalog::find_to_show(&self.filter).ok();
        listed.sort_by_key(|&column| Some(column) != named);
        listed
    }

    /// Handles a key. An error is a message for the user.
    pub fn press(
        &mut self,
        key: Key,
        page_rows: usize,
        settings: &mut Settings,
        origin: &Origin,
    ) -> Result<(), String> {
        let listed = self.listed();
        match (key, listed.get(self.cursor).copied()) {
            (Key::Up, _) => self.cursor = self.cursor.saturating_sub(1),
            (Key::Down, _) => self.cursor += 1,
            (Key::PageUp, _) => self.cursor = self.cursor.saturating_sub(page_rows),
            (Key::PageDown, _) => self.cursor += page_rows,
            (Key::Home, _) => self.cursor = 0,
            (Key::End, _) => self.cursor = usize::MAX,
            (Key::Char(' ') | Key::Enter, Some(column)) => toggle(column, settings, origin)?,
            (Key::Char('>'), Some(column)) => {
                catalog::find_to_sort(catalog::name(column))?;
                if !settings.appearance.columns.contains(&column) {
                    toggle(column, settings, origin)?;
                }
                settings.order = (column, layout::is_text(column));
            }
            (Key::Left, Some(column)) => shift(column, -1, settings),
            (Key::Right, Some(column)) => shift(column, 1, settings),
            (Key::Char(character) | Key::Pasted(character), _) => {
                self.filter.extend(character.to_lowercase());
                self.cursor = 0;
            }
            (Key::Backspace, _) => drop(self.filter.pop()),
            (Key::Control('u'), _) => self.filter.clear(),
            _ => {}
        }
        self.cursor = self.cursor.min(self.listed().len().saturating_sub(1));
        Ok(())
    }
}

/// Shows a column before the command, or hides it.
fn toggle(column: &'static Column, settings: &mut Settings, origin: &Origin) -> Result<(), String> {
    let columns = &mut settings.appearance.columns;
    if !columns.contains(&column) {
        catalog::check_not_live_only(column, origin)?;
        // Names stand in for missing command lines, with a warning that would spoil the screen.
        origin.check_fields(column.source.fields - Fields::CMDLINE, Scope::Processes)?;
        (settings.extra_columns).push((catalog::name(column).into(), column));
        settings.place_extra_columns();
        return Ok(());
    }
    if columns.len() == 1 {
        return Err("The last column cannot be hidden.".into());
    }
    columns.retain(|&other| other != column);
    settings.extra_columns.retain(|extra| extra.1 != column);
    // The table always shows what it is sorted by.
    if settings.order.0.order == column.order {
        let (usual, _) = Settings::default().order;
        let next = Some(usual)
            .filter(|usual| columns.contains(usual))
            .unwrap_or(columns[0]);
        settings.order = (next, layout::is_text(next));
    }
    Ok(())
}

/// Moves a shown column one place to the left or right.
fn shift(column: &'static Column, step: isize, settings: &mut Settings) {
    let columns = &mut settings.appearance.columns;
    if let Some(from) = columns.iter().position(|&other| other == column) {
        let to = from.saturating_add_signed(step).min(columns.len() - 1);
        columns.swap(from, to);
    }
}
