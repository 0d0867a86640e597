//! The screen's colors, and the styles that replace them when `NO_COLOR` is set.

use ratatui::style::{Color, Style};

#[derive(Clone, Copy)]
pub struct Theme {
    has_color: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self {
            has_color: crate::view::arguments::env_var("NO_COLOR").is_none(),
        }
    }

    /// `colored`, or `plain` under `NO_COLOR`.
    fn or_plain(self, colored: Style, plain: Style) -> Style {
        if self.has_color { colored } else { plain }
    }

    pub fn color(self, color: Color) -> Style {
        self.or_plain(Style::new().fg(color), Style::new())
    }

    pub fn label(self) -> Style {
        self.color(Color::Cyan)
    }

    pub fn dim(self) -> Style {
        Style::new().dim()
    }

    /// The style of something that needs attention, such as a zombie or a nearly exhausted limit.
    pub fn alarm(self) -> Style {
        self.color(Color::LightRed).bold()
    }

    pub fn header(self) -> Style {
        self.or_plain(
            Style::new().fg(Color::Black).bg(Color::Green),
            Style::new().reversed(),
        )
    }

    /// The style of the cursor's row, the sort column's header, prompts and key hints.
    pub fn highlight(self) -> Style {
        self.or_plain(
            Style::new().fg(Color::Black).bg(Color::Cyan),
            Style::new().reversed().bold(),
        )
    }
}
